"""Building a run's objects from its config: the data, the model, the learner and the Trainer."""

import inspect
import itertools
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import torch
import torchmetrics
from filelock import FileLock
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelSummary, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment

from permlab.data import FileTask, Splits
from permlab.data.files.dataset import Dataset
from permlab.data.files.tokens import SEPARATOR
from permlab.data.protocol import Preprocessing
from permlab.data.usual_order import usual_ranks
from permlab.errors import SettingError, describe, suggestion
from permlab.nn import Predictor
from permlab.nn.wrappers import Twin
from permlab.phrases import NEEDS_ONE_LABEL_PER_ROW
from permlab.runs.job import Job
from permlab.runs.machine import least_busy_gpu
from permlab.runs.plan import RUN_FOLDER, Plan, digest, leaves, renamed
from permlab.runs.plugins import locate
from permlab.runs.progress import Reporter
from permlab.runs.targets import build, build_each, parameters_of, takes
from permlab.runs.writing import write_file
from permlab.spec import UNSCORED, Spec
from permlab.training.datamodule import BatchLayout, TaskData
from permlab.training.model_builder import build_predictor
from permlab.training.module import Learner
from permlab.training.run_callbacks import (
    ConfiguredFactory,
    Patience,
    Resumable,
    RunCheckpointIO,
    StepProgressBar,
    SubclassChecks,
)
from permlab.training.task_metrics import Loss, Metrics, is_binary, task_mismatch
from permlab.training.tensorboard import Board
from permlab.training.users_datamodule import DataModuleTask

_TASKS_WITH_COORDINATES = {"time": "Use task=file with task.time.", "coupled": "Use task=addition, copy or reverse."}
_BATCHES_FOR_TOKEN_ORDER = 500
_MAX_ROWS_FOR_CLASS_COUNTS = 100_000


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    """The settings that permlab acts on itself. conf/config.yaml explains them, and has their defaults."""

    max_steps: int
    eval_every: int | None
    patience: int | None
    monitor: str | None
    accumulate_grad_batches: int
    precision: str
    accelerator: str
    devices: int | list[int]
    threads: int
    checkpoint_seconds: float = 5
    others: dict[str, Any] = field(default_factory=dict)  # passed to Lightning's Trainer unchanged

    @classmethod
    def from_config(cls, section: dict[str, Any]) -> "TrainerSettings":
        own_names = {setting.name for setting in fields(cls)} - {"others"}
        known = [*own_names, *inspect.signature(Trainer).parameters]
        own = {}
        others = {}
        for name, value in section.items():
            if name not in known:
                raise SettingError(
                    f"trainer.{name} is not an argument of Lightning's Trainer.{suggestion(name, known)}"
                )
            if name in own_names:
                own[name] = value
            else:
                others[name] = value
        return cls(**own, others=others)

    def device_type(self) -> str:
        """Return "cuda", "mps" or "cpu". `auto` never chooses Apple's GPUs, since they lack float64."""
        gpu_counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 0}
        candidates = {"auto": ["cuda", "cpu"], "gpu": ["cuda", "mps"]}.get(self.accelerator, [self.accelerator])
        kind = next((kind for kind in candidates if gpu_counts[kind] or kind == "cpu"), None)
        if kind is None:
            raise SettingError(f"trainer.accelerator={self.accelerator}: torch finds no such device. Use auto or cpu.")
        if isinstance(self.devices, list) and max(self.devices) >= gpu_counts[kind]:
            raise SettingError(
                f"trainer.devices={self.devices}: the number of GPUs is {gpu_counts[kind]}, and they count from 0. "
                "Name only those, or leave the setting out."
            )
        if kind == "cpu" and self.precision == "16-mixed":
            raise SettingError(f"trainer.precision={self.precision} needs a GPU: use bf16-mixed on a CPU.")
        return kind

    def steps_between_validations(self, steps_per_epoch: int, validation_batches: int) -> int:
        if self.eval_every:
            return self.eval_every
        if not self.patience:
            return min(500, max(1, self.max_steps // 10))
        # Small datasets overfit within a few steps, but validation should not take longer than training.
        return max(10, min(50, steps_per_epoch), validation_batches)


# The data


def build_data(
    plan: Plan, preprocessing: Preprocessing | None = None, cache: Path | None = None, **data_settings: Any
) -> TaskData:
    """Return the run's DataModule, with its rows already read.

    Args:
        plan: The run's plan.
        preprocessing: The vocabulary, classes and scaling of an earlier run, if its weights are to read these rows.
        cache: A folder that the runs of a sweep share, so that a data file is parsed only once.
        data_settings: Other fields of DataSettings.
    """
    config = plan.config
    task = _build_task(config)
    if isinstance(task, FileTask) and cache:
        _read_through_cache(task, config, cache)
    coordinates = (config.get("positions") or {}).get("_coordinates_")
    data_settings.setdefault("keeps_copies", plan.has_natural_repeats)
    data = TaskData(
        task,
        **config["data"],
        steps=config["trainer"]["max_steps"] * config["trainer"]["accumulate_grad_batches"],
        order_seed=config["seed"],
        preprocessing=preprocessing,
        coordinates=coordinates,
        **data_settings,
    )

    spec = data.spec
    if coordinates and spec.coordinates != coordinates:
        remedy = _TASKS_WITH_COORDINATES.get(coordinates, "")
        raise SettingError(f"positions={coordinates} come from the data, and this task has none. {remedy}")
    if spec.per_element and (config.get("twin") or config.get("quick_learners")):
        raise SettingError(NEEDS_ONE_LABEL_PER_ROW)
    if preprocessing:
        data.splits = replace(data.splits, spec=_with_scaling_of(preprocessing.spec, spec))
    if isinstance(task, DataModuleTask):
        _check_data_settings(plan, data.splits)
    return data


def batches_between_validations(data: TaskData, settings: TrainerSettings) -> int:
    splits = data.splits
    batch_size = splits.details["batch_size"] if isinstance(data.task, DataModuleTask) else data.settings.batch_size
    batches_per_step = settings.accumulate_grad_batches
    steps_per_epoch = splits.train_rows // (batch_size * batches_per_step)
    validation_batches = splits.row_counts()["validation_rows"] // batch_size
    return settings.steps_between_validations(steps_per_epoch, validation_batches) * batches_per_step


def _build_task(config: dict[str, Any]) -> Any:
    node = config["task"]
    target = locate(node["_target_"], "task")
    known_arguments = {}
    if inspect.isclass(target) and issubclass(target, LightningDataModule):
        known_arguments["batch_size"] = config["data"]["batch_size"]
    task = build(node, "task", config["data"]["seed"], known_arguments)
    if isinstance(task, LightningDataModule) and not callable(getattr(task, "splits", None)):
        return DataModuleTask(task, node.get("_spec_"), BatchLayout.from_config(node.get("_batch_", {})))
    if "_batch_" in node:
        raise SettingError("task._batch_ applies only to a LightningDataModule: remove it.")
    return task


def _read_through_cache(task: FileTask, config: dict[str, Any], cache: Path) -> None:
    """Give the task its parsed file, from the cache if another run has put it there."""
    seed = config["data"]["seed"]

    def read_once(*key: Any) -> Dataset:
        cached = cache / f"{digest(key)}.dataset"
        with FileLock(cached.with_suffix(".lock")):
            if not cached.exists():
                dataset = task.read(seed)
                with suppress(OSError):  # on a full disk, each run parses the file itself
                    write_file(cached, pickle.dumps(dataset, pickle.HIGHEST_PROTOCOL), durable=False)
                return dataset
        with cached.open("rb") as file:
            return pickle.load(file)

    dataset = read_once(config["task"])
    if dataset.schema.roles.time and dataset.schema.seed != seed:  # the seed orders events with equal times
        dataset = read_once(config["task"], seed)
    task.dataset = dataset


def _check_data_settings(plan: Plan, splits: Splits) -> None:
    """For a user's DataModule: refuse a batch size that it ignores, and note any ignored numbers of rows."""
    requested = plan.config["data"]["batch_size"]
    actual = splits.details["batch_size"]
    if "data.batch_size" in plan.changed and actual != min(requested, splits.train_rows):
        raise SettingError(
            f"data.batch_size={requested} would have no effect, since the DataModule makes batches of {actual}. Set "
            "the DataModule's own argument, or write `batch_size: ${data.batch_size}` in its YAML."
        )
    ignored = [name for name in plan.changed if name.startswith("data.") and name.endswith("_rows")]
    if ignored:
        splits.notes.append(f"A DataModule has its own rows, so these settings have no effect: {', '.join(ignored)}.")


def _with_scaling_of(earlier: Spec, spec: Spec) -> Spec:
    """Return `spec` with the standardisation of an earlier run, for the inputs and the target where they match."""
    has_same_features = spec.features == earlier.features
    if has_same_features:
        spec = replace(spec, input_mean=earlier.input_mean, input_scale=earlier.input_scale)
    if spec.regression and earlier.regression:
        level_channel = earlier.level_channel if has_same_features else None
        spec = replace(
            spec, target_mean=earlier.target_mean, target_scale=earlier.target_scale, level_channel=level_channel
        )
    return spec


# The model


def build_model(plan: Plan, splits: Splits) -> Predictor:
    """Return the untrained model of a run."""
    predictor = build_predictor(plan.config, splits.spec)
    for module in predictor.modules():
        kind = type(module)
        if issubclass(kind, LightningModule) and kind.training_step is not LightningModule.training_step:
            raise SettingError(
                f"model: the training_step of {kind.__name__} would never be called, since model= uses only `forward`. "
                "Put that step in a subclass of permlab.training.Learner, and name it with learner=."
            )
    if isinstance(predictor.model, Twin) and splits.spec.sizes:
        _fit_token_order(predictor.model, splits)
    return predictor


def _fit_token_order(twin: Twin, splits: Splits) -> None:
    """Make a twin sort tokens in the order that they usually have in the training rows."""
    batches = list(itertools.islice(splits.train(0), _BATCHES_FOR_TOKEN_ORDER))
    lengths = torch.cat([batch.valid.sum(1) for batch in batches]).numpy()
    elements = torch.cat([batch.inputs[batch.valid] for batch in batches]).reshape(lengths.sum(), -1).numpy()
    for column, ranks in enumerate(twin.ranks):
        ranks.copy_(torch.from_numpy(usual_ranks(elements[:, column].astype(int), lengths, len(ranks))))
    vocabularies = (splits.encoding or {}).get("vocabulary")
    words = vocabularies[0] if vocabularies else []
    twin.separator.fill_(words.index(SEPARATOR) + 1 if SEPARATOR in words else -1)


# The learner


def build_learner(plan: Plan, predictor: Predictor, splits: Splits, settings: TrainerSettings) -> Learner:
    """Return the LightningModule that `learner=` names, with the run's optimiser, scheduler, metrics and loss."""
    config = plan.config
    node = config["learner"]
    target = node["_target_"]
    learner_class = locate(target, "learner")
    if not (inspect.isclass(learner_class) and issubclass(learner_class, Learner)):
        raise SettingError(f"learner: {target} must be a subclass of permlab.training.Learner.")
    arguments = {
        "model": predictor.model,
        "spec": splits.spec,
        "optimizer": _optimizer_factory(config, settings, predictor),
        "scheduler": _scheduler_factory(plan, settings),
        "metrics": build_metrics(config, splits.spec),
        "loss": _build_loss(config, splits),
        "monitor": settings.monitor,
    }
    for name in arguments:
        if name in node:
            raise SettingError(f"learner.{name}: permlab passes an argument of that name itself. Rename yours.")
        if not takes(learner_class, name):
            raise SettingError(f"learner: {target} must take `{name}`. Pass **kwargs on to Learner.__init__.")
    learner = build(node | arguments, "learner", config["seed"], {})
    if learner.model is not predictor.model:
        raise SettingError(f"learner: {target} replaces its model, so the run could not be loaded later. Use model=.")
    learner.predictor = predictor  # unlike the learner's own, it knows whether this model takes `valid`
    return learner


def build_metrics(config: dict[str, Any], spec: Spec) -> dict[str, torchmetrics.Metric]:
    """Return the metrics of the `metrics` group by name."""
    known_arguments = {"spec": spec, "num_classes": spec.outputs, "task": "multiclass"}
    metrics = {}
    for name, node in (config.get("metrics") or {}).items():
        if node is None:
            continue
        setting = f"metrics.{name}"
        if spec.regression and {"num_classes", "task"} & _parameter_names(node, setting):
            raise task_mismatch(setting, spec, "it is for classes")
        metric = build(node, setting, config["seed"], known_arguments)
        if "_higher_is_better_" in node:  # torchmetrics forbids a plain assignment
            object.__setattr__(metric, "higher_is_better", node["_higher_is_better_"])
        metrics[name] = metric
    return metrics


def positive_class_notes(plan: Plan, metrics: Metrics, splits: Splits) -> list[str]:
    """Return a note on the class that binary metrics score. Raise SettingError if `task.positive` has no effect."""
    binary = [name for name, metric in metrics.items() if is_binary(metric)]
    if binary:
        classes = (splits.encoding or {}).get("classes") or range(2)
        return [f"The positive class of {' and '.join(binary)} is {classes[splits.spec.positive]!r}."]
    # Another task may have its own use for `positive`, and a stored run keeps it when only a new file is scored.
    is_file = "tokens" in splits.details
    if is_file and plan.config["task"].get("positive") is not None:
        raise SettingError("task.positive has no effect without a binary metric: add one, as in metrics=recall.")
    return []


def _parameter_names(node: dict[str, Any], setting: str) -> set[str]:
    return set(parameters_of(locate(node["_target_"], setting)))


def _build_loss(config: dict[str, Any], splits: Splits) -> Loss | None:
    """Return the loss that `loss=` names, or None for the task's default, which is in scoring/objective.py."""
    node = config.get("loss")
    if not node:
        return None
    spec = splits.spec
    known_arguments: dict[str, Any] = {"spec": spec, "num_classes": spec.outputs}
    if "class_counts" in _parameter_names(node, "loss"):
        if spec.regression:
            raise task_mismatch("loss", spec, "it is for classes")
        known_arguments["class_counts"] = _class_counts(splits)
    weight = node.get("weight")
    if isinstance(weight, list):  # torch's losses take class weights only as a tensor
        node = node | {"weight": torch.tensor(weight).float()}
    return build(node, "loss", config["seed"], known_arguments)


def _class_counts(splits: Splits) -> list[int]:
    counts = torch.zeros(splits.spec.outputs, dtype=torch.long)
    for batch in splits.one_pass(_MAX_ROWS_FOR_CLASS_COUNTS):
        target = batch.masked().target
        counts += target[target != UNSCORED].bincount(minlength=len(counts))
    return counts.tolist()


def _optimizer_factory(config: dict[str, Any], settings: TrainerSettings, predictor: Predictor) -> ConfiguredFactory:
    node = dict(config["optimizer"])
    del node["warmup"]  # it goes to the scheduler
    betas = node.get("betas")
    if isinstance(betas, list):
        node["betas"] = tuple(map(float, betas))
    # Lightning cannot clip a fused optimiser's gradients in mixed precision.
    fused = settings.precision.endswith("true") and all(map(torch.is_floating_point, predictor.parameters()))
    return ConfiguredFactory(node, "optimizer", {"fused": fused})


def _scheduler_factory(plan: Plan, settings: TrainerSettings) -> ConfiguredFactory:
    node = plan.config["scheduler"]
    warmup = plan.config["optimizer"]["warmup"]
    if "warmup" in _parameter_names(node, "scheduler") and node.get("warmup") is None:
        node = node | {"warmup": warmup}
    elif "optimizer.warmup" in plan.changed:
        raise SettingError(
            "optimizer.warmup would have no effect, since the scheduler takes no `warmup` or sets its own. Remove it."
        )
    known_arguments = {"steps": settings.max_steps, "warmup": warmup, "patient": bool(settings.patience)}
    return ConfiguredFactory(node, "scheduler", known_arguments)


# The Trainer


@contextmanager
def trainer_settings(job: Job) -> Iterator[TrainerSettings]:
    """Yield the `trainer.*` settings. If they name several GPUs, the least busy one is reserved until exit."""
    section = build(_config_section(job, "trainer"), "trainer", job.plan.config["seed"], {})
    settings = TrainerSettings.from_config(section)
    settings.device_type()  # refuses any missing GPU, even if this run would get another
    torch.set_num_threads(settings.threads)
    if isinstance(settings.devices, list):
        with least_busy_gpu(settings.devices, job.path.parents[1]) as device:
            yield replace(settings, devices=[device])
    else:
        yield settings


def build_callbacks(job: Job, learner: Learner) -> list[Callback]:
    """Return the callbacks of the `callbacks` group, and the checks that a subclass of Learner needs."""
    callbacks = _build_group(job, "callbacks", Callback, spec=learner.spec)
    if type(learner) is not Learner:
        callbacks.append(SubclassChecks(job.plan))
    return callbacks


def build_trainer(
    job: Job, settings: TrainerSettings, learner: Learner, board: Board, callbacks: list[Callback], reporter: Reporter
) -> Trainer:
    """Return the Trainer, with TensorBoard as its first logger, and permlab's callbacks before the given ones."""
    folder = job.folder
    loggers = [board, *_build_group(job, "logger", Logger)]
    board.choose_overview_curves(learner.monitor)

    # Lightning refuses each of these callbacks while its switch is off, and adds its own while the switch is on.
    switched = {
        "enable_checkpointing": Checkpoint,
        "enable_progress_bar": ProgressBar,
        "enable_model_summary": ModelSummary,
    }
    switches = {name: any(isinstance(callback, kind) for callback in callbacks) for name, kind in switched.items()}
    arguments: dict[str, Any] = switches | {"num_sanity_val_steps": 0, "inference_mode": False} | settings.others
    plugins = arguments.pop("plugins", None) or []
    if not isinstance(plugins, list):
        plugins = [plugins]

    own_callbacks = [
        *learner.standard_callbacks,
        Resumable(folder.checkpoint, settings.checkpoint_seconds, board, reporter.progress),
    ]
    if settings.patience:
        own_callbacks.append(Patience(settings.patience, settings.monitor))
    user_chose_bar = switches["enable_progress_bar"] or "enable_progress_bar" in settings.others
    if reporter.bar_stream and not user_chose_bar:
        own_callbacks.append(StepProgressBar(reporter.bar_stream))

    # An earlier run in this process may have turned these on.
    if torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(False)
    torch.backends.cudnn.benchmark = False
    try:
        trainer = Trainer(
            accelerator=settings.device_type(),
            devices=settings.devices,
            precision=settings.precision,  # type: ignore[arg-type]
            accumulate_grad_batches=settings.accumulate_grad_batches,
            max_steps=settings.max_steps,
            logger=loggers,
            callbacks=own_callbacks + callbacks,
            # The plain environment keeps Lightning from using Slurm's ranks, signals and hpc checkpoints.
            plugins=[RunCheckpointIO(folder.checkpoint, learner.spec), LightningEnvironment(), *plugins],
            default_root_dir=folder.path,
            **arguments,
        )
    except Exception as error:
        names = ", ".join(f"trainer.{name}" for name in settings.others) or "the callbacks and the loggers"
        raise SettingError(f"Lightning's Trainer refused its settings ({describe(error)}). Check {names}.") from error
    profiler = trainer.profiler  # type: ignore[attr-defined]
    if settings.others.get("profiler") and not profiler.filename:
        profiler.filename = "profile"  # so that it writes its report in the run's folder
    return trainer


def _build_group(job: Job, name: str, kind: type, **known_arguments: Any) -> list[Any]:
    """Build the callbacks or the loggers. Those that take `save_dir` get the run's folder."""
    known_arguments["save_dir"] = str(job.folder.path)
    return build_each(_config_section(job, name), name, kind, job.plan.config["seed"], known_arguments)


def _config_section(job: Job, name: str) -> Any:
    """Return a section of the config, with the run's folder in place of its placeholder."""
    section = job.plan.config.get(name)
    texts = [value for _, value in leaves(section) if isinstance(value, str)]
    return renamed(section, {text: text.replace(RUN_FOLDER, str(job.folder.path)) for text in texts})
