"""From a run's config to its objects: the data, the model, the learner with its loss, and the Trainer."""

import inspect
import itertools
import pickle
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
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
from permlab.data.tasks.protocol import Coding
from permlab.data.usual_order import usual_ranks
from permlab.errors import SettingError, describe
from permlab.nn import Predictor
from permlab.nn.twin import Twin
from permlab.phrases import ONLY_A_SWEEP
from permlab.runs.job import Job
from permlab.runs.log import Reporter
from permlab.runs.machine import least_busy
from permlab.runs.plan import RUN_FOLDER, Plan, digest, leaves, renamed
from permlab.runs.plugins import locate
from permlab.runs.targets import build, build_each, parameters_of, takes
from permlab.runs.writing import write_file
from permlab.spec import UNSCORED, Spec
from permlab.training.callbacks.own_learner import Factory, OwnLearnerChecks
from permlab.training.callbacks.patience import Patience
from permlab.training.callbacks.progress_bar import StepBar
from permlab.training.callbacks.resuming import Resumable, RunCheckpointIO
from permlab.training.datamodule import BatchLayout, TaskData
from permlab.training.losses import Loss
from permlab.training.metrics import is_binary, mismatch_message
from permlab.training.model_builder import build_predictor
from permlab.training.module import Learner
from permlab.training.tensorboard import Board
from permlab.training.trainer_settings import TrainerSettings
from permlab.training.users_datamodule import DataModuleTask

_COORDINATE_SOURCES = {"time": "Use task=file with task.time.", "coupled": "Use task=addition, copy or reverse."}
_BATCHES_FOR_THE_USUAL_ORDER = 500
_MOST_ROWS_COUNTED = 100_000

# The data


def build_data(
    plan: Plan, settings: TrainerSettings, like: Coding | None = None, cache: Path | None = None, **data_settings: Any
) -> TaskData:
    """The run's DataModule, with its rows read.

    With `like`, tokens, classes and scaling are those of an earlier run. The runs of a sweep read a file once, into the
    folder `cache`. `data_settings` are other fields of DataSettings.
    """
    config = plan.config
    task = _build_task(plan)
    if isinstance(task, FileTask) and cache:
        _read_through_cache(task, config, cache)
    coordinates = (config.get("positions") or {}).get("_coordinates_")
    data_settings = {
        "keeps_copies": has_natural_repeats(plan),
        "like": like,
        "coordinates": coordinates,
    } | data_settings
    batches_per_step = settings.accumulate_grad_batches
    data = TaskData(
        task, **config["data"], steps=settings.max_steps * batches_per_step, order_seed=config["seed"], **data_settings
    )
    if coordinates and data.spec.coordinates != coordinates:
        remedy = _COORDINATE_SOURCES.get(coordinates, "")
        raise SettingError(f"positions={coordinates} must come from the task, and this one has none. {remedy}")
    if data.spec.per_element and (config.get("twin") or config.get("quick_learners")):
        raise SettingError(ONLY_A_SWEEP)
    if like:
        data.splits = replace(data.splits, spec=_with_scaling_of(like.spec, data.spec))

    size = (
        _datamodules_batch_size(plan, data.splits) if isinstance(task, DataModuleTask) else config["data"]["batch_size"]
    )
    counts = data.splits.row_counts()
    steps_per_pass = counts["train_rows"] // (size * batches_per_step)
    steps = settings.steps_between_validations(steps_per_pass, counts["validation_rows"] // size)
    data.epoch_batches = steps * batches_per_step
    return data


def has_natural_repeats(plan: Plan) -> bool:
    """Return True if the task says that a test row may be a copy of a training row."""
    return bool(plan.config["task"].get("_natural_repeats_"))


def about_task(plan: Plan) -> str:
    """The start of the task's docstring. A file is described by the notes on what was read."""
    task = locate(plan.config["task"]["_target_"], "task")
    is_file = inspect.isclass(task) and issubclass(task, FileTask)
    docstring = "" if is_file else inspect.cleandoc(task.__doc__ or "")
    prose = re.split(r"\n(?:Args|Example):", docstring)[0]
    return " ".join(" ".join(prose.split("\n\n")[:2]).split())


def _build_task(plan: Plan) -> Any:
    node, settings = plan.config["task"], plan.config["data"]
    kind = locate(node["_target_"], "task")
    is_module = inspect.isclass(kind) and issubclass(kind, LightningDataModule)
    task = build(node, "task", settings["seed"], {"batch_size": settings["batch_size"]} if is_module else {})
    if isinstance(task, LightningDataModule) and not callable(getattr(task, "splits", None)):
        return DataModuleTask(task, node.get("_spec_"), BatchLayout.of(node.get("_batch_", {})))
    if "_batch_" in node:
        raise SettingError("task._batch_ is for a LightningDataModule: drop it.")
    return task


def _read_through_cache(task: FileTask, config: dict[str, Any], cache: Path) -> None:
    seed = config["data"]["seed"]

    def read_once(*key: Any) -> Dataset:
        kept = cache / f"{digest(key)}.dataset"
        with FileLock(kept.with_suffix(".lock")):
            if not kept.exists():
                dataset = task.read(seed)
                with suppress(OSError):  # on a full disk, each run reads for itself
                    write_file(kept, pickle.dumps(dataset, pickle.HIGHEST_PROTOCOL), durable=False)
                return dataset
        with kept.open("rb") as file:
            return pickle.load(file)

    task.dataset = read_once(config["task"])
    if task.dataset.schema.roles.time and task.dataset.schema.seed != seed:  # it orders equal times
        task.dataset = read_once(config["task"], seed)


def _datamodules_batch_size(plan: Plan, splits: Splits) -> int:
    """Refuse or note the `data.*` settings that a DataModule does not obey."""
    asked, own = plan.config["data"]["batch_size"], splits.details["batch_size"]
    if "data.batch_size" in plan.changed and own != min(asked, splits.train_rows):
        raise SettingError(
            f"data.batch_size={asked} cannot be obeyed, as the DataModule makes batches of {own}. Set its own "
            "argument, or write `batch_size: ${data.batch_size}` in its YAML."
        )
    if unused := [name for name in plan.changed if name.startswith("data.") and name.endswith("_rows")]:
        splits.notes.append(f"A DataModule has rows of its own, so there is no effect of {', '.join(unused)}.")
    return int(own)


def _with_scaling_of(earlier: Spec, spec: Spec) -> Spec:
    has_same_features = spec.features == earlier.features
    if has_same_features:
        spec = replace(spec, input_mean=earlier.input_mean, input_scale=earlier.input_scale)
    if spec.regression and earlier.regression:
        spec = replace(spec, target_mean=earlier.target_mean, target_scale=earlier.target_scale)
        spec = replace(spec, level_channel=earlier.level_channel if has_same_features else None)
    return spec


# The model


def build_model(plan: Plan, splits: Splits, settings: TrainerSettings) -> Predictor:
    """The model that a run starts with."""
    predictor = build_predictor(plan.config, splits.spec)
    for module in predictor.modules():
        if isinstance(module, LightningModule) and type(module).training_step is not LightningModule.training_step:
            raise SettingError(
                f"model: {type(module).__name__} has a training_step, which would never be called, since model= gives "
                "only `forward`. Put that step in a subclass of permlab.training.Learner, and name it with learner=."
            )
    if isinstance(predictor.model, Twin) and splits.spec.sizes:
        _learn_usual_order(predictor.model, splits)
    # The Trainer would do this too, but only after trained weights have been put in.
    return predictor.double() if settings.precision == "64-true" else predictor


def _learn_usual_order(twin: Twin, splits: Splits) -> None:
    """Make a twin sort tokens in the order that the training rows usually have."""
    batches = list(itertools.islice(splits.train(0), _BATCHES_FOR_THE_USUAL_ORDER))
    lengths = torch.cat([batch.valid.sum(1) for batch in batches]).numpy()
    elements = torch.cat([batch.inputs[batch.valid] for batch in batches]).reshape(lengths.sum(), -1).numpy()
    for ranks, codes in zip(twin.ranks, elements.T[: len(twin.ranks)].astype(int), strict=True):
        ranks.copy_(torch.from_numpy(usual_ranks(codes, lengths, len(ranks))))
    words = ((splits.encoding or {}).get("vocabulary") or [[]])[0]
    twin.separator.fill_(words.index(SEPARATOR) + 1 if SEPARATOR in words else -1)


# The learner


def build_learner(plan: Plan, predictor: Predictor, splits: Splits, settings: TrainerSettings) -> Learner:
    """The LightningModule that `learner=` names, with the run's optimiser, schedule, metrics and loss."""
    node = plan.config["learner"]
    kind = locate(node["_target_"], "learner")
    if not (inspect.isclass(kind) and issubclass(kind, Learner)):
        raise SettingError(f"learner: {node['_target_']} must be a subclass of permlab.training.Learner.")
    given = {
        "model": predictor.model,
        "spec": splits.spec,
        "optimizer": _optimizer_factory(plan, settings, predictor),
        "scheduler": _scheduler_factory(plan, settings),
        "metrics": build_metrics(plan.config, splits.spec),
        "loss": _build_loss(plan.config, splits),
        "monitor": settings.monitor,
    }
    if taken := given.keys() & node.keys():
        raise SettingError(
            f"learner.{min(taken)} comes from the run's other settings: give that argument another name."
        )
    if lacking := [name for name in given if not takes(kind, name)]:
        raise SettingError(f"learner: {kind.__name__} must take `{lacking[0]}`. Pass **kwargs on to Learner.__init__.")
    learner = build(node | given, "learner", plan.config["seed"], {})
    if learner.model is not predictor.model:
        raise SettingError(f"learner: {kind.__name__} replaces its model, which could not be loaded again. Use model=.")
    learner.predictor = predictor  # which knows how to call the model
    return learner


def build_metrics(config: dict[str, Any], spec: Spec) -> dict[str, torchmetrics.Metric]:
    metrics = {}
    for name, node in (config.get("metrics") or {}).items():
        if node is None:
            continue
        setting = f"metrics.{name}"
        if spec.regression and {"num_classes", "task"} & parameters_of(locate(node["_target_"], setting)).keys():
            raise SettingError(mismatch_message(setting, spec, "it counts classes"))
        known = {"spec": spec, "num_classes": spec.outputs, "task": "multiclass"}
        metrics[name] = build(node, setting, config["seed"], known)
        if "_higher_is_better_" in node:  # torchmetrics forbids setting it in the usual way
            object.__setattr__(metrics[name], "higher_is_better", node["_higher_is_better_"])
    return metrics


def notes_on_metrics(plan: Plan, metrics: Mapping[str, torchmetrics.Metric], splits: Splits) -> list[str]:
    """Say which class the binary metrics score. Refuse `task.positive` if there are none."""
    binary = [name for name, metric in metrics.items() if is_binary(metric)]
    if not binary and plan.config["task"].get("positive") is not None and "tokens" in splits.details:
        raise SettingError("task.positive has no effect without a binary metric: add one, as in metrics=recall.")
    if not binary:
        return []
    classes = (splits.encoding or {}).get("classes") or range(2)
    return [f"The positive class of {' and '.join(binary)} is {classes[splits.spec.positive]!r}."]


def _build_loss(config: dict[str, Any], splits: Splits) -> Loss | None:
    """None stands for `Objective.loss` in scoring/objective.py: cross-entropy, or the absolute error."""
    node = config.get("loss")
    if not node:
        return None
    known: dict[str, Any] = {"spec": splits.spec, "num_classes": splits.spec.outputs}
    if "class_counts" in parameters_of(locate(node["_target_"], "loss")):
        if splits.spec.regression:
            raise SettingError(mismatch_message("loss", splits.spec, "it weighs classes"))
        known["class_counts"] = _class_counts(splits)
    # A YAML has no tensors, and torch's losses take their weights as nothing else.
    if isinstance(node.get("weight"), list):
        node = node | {"weight": torch.tensor(node["weight"]).float()}
    return build(node, "loss", config["seed"], known)


def _class_counts(splits: Splits) -> list[int]:
    counts = torch.zeros(splits.spec.outputs, dtype=torch.long)
    for batch in splits.one_pass(_MOST_ROWS_COUNTED):
        target = batch.masked().target
        counts += target[target != UNSCORED].bincount(minlength=len(counts))
    return counts.tolist()


def _optimizer_factory(plan: Plan, settings: TrainerSettings, predictor: Predictor) -> Callable[[Any], Any]:
    node = {name: value for name, value in plan.config["optimizer"].items() if name != "warmup"}  # the scheduler's
    if isinstance(node.get("betas"), list):
        node["betas"] = tuple(map(float, node["betas"]))
    # Lightning cannot clip a fused optimiser's gradients in mixed precision.
    fused = settings.precision.endswith("true") and all(map(torch.is_floating_point, predictor.parameters()))
    return Factory(node, "optimizer", {"fused": fused})


def _scheduler_factory(plan: Plan, settings: TrainerSettings) -> Callable[[Any], Any]:
    node = plan.config["scheduler"]
    warmup = plan.config["optimizer"]["warmup"]
    if "warmup" in parameters_of(locate(node["_target_"], "scheduler")) and node.get("warmup") is None:
        node = node | {"warmup": warmup}
    elif "optimizer.warmup" in plan.changed:
        raise SettingError("optimizer.warmup cannot be obeyed, as the scheduler takes no `warmup` or has its own.")
    known = {"steps": settings.max_steps, "warmup": warmup, "patient": bool(settings.patience)}
    return Factory(node, "scheduler", known)


# The Trainer


@contextmanager
def trainer_settings(job: Job) -> Iterator[TrainerSettings]:
    """The `trainer.*` settings. Of several GPUs, one is held for as long as the context lasts."""
    settings = TrainerSettings.of(build(_section(job, "trainer"), "trainer", job.plan.config["seed"], {}))
    settings.device_type()  # refuses a GPU that is not there, also where another run would meet it
    torch.set_num_threads(settings.threads)
    if isinstance(settings.devices, list):
        with least_busy(settings.devices, job.path.parents[1]) as device:
            yield replace(settings, devices=[device])
    else:
        yield settings


def build_callbacks(job: Job, learner: Learner) -> list[Callback]:
    """Those of the `callbacks` group."""
    known = {"save_dir": str(job.folder.path), "spec": learner.spec}
    callbacks = build_each(_section(job, "callbacks"), "callbacks", Callback, job.plan.config["seed"], known)
    if type(learner) is not Learner:
        callbacks.append(OwnLearnerChecks(job.plan))
    return callbacks


def build_trainer(
    job: Job, settings: TrainerSettings, learner: Learner, board: Board, callbacks: list[Callback], reporter: Reporter
) -> Trainer:
    """The Trainer, with TensorBoard as its first logger."""
    folder = job.folder
    known = {"save_dir": str(folder.path)}
    loggers = build_each(_section(job, "logger"), "logger", Logger, job.plan.config["seed"], known)
    board.put_first(learner.monitor)
    own = [
        *learner.standard_callbacks,
        Resumable(folder.checkpoint, settings.checkpoint_seconds, board, reporter.progress),
    ]
    if settings.patience:
        own.append(Patience(settings.patience, settings.monitor))
    has_bar = any(isinstance(each, ProgressBar) for each in callbacks)
    if reporter.bar_stream and not has_bar and settings.others.get("enable_progress_bar", True):
        callbacks = [*callbacks, StepBar(reporter.bar_stream)]

    # Lightning refuses such a callback while its switch is off, and adds one of its own while it is on.
    kinds = {"checkpointing": Checkpoint, "progress_bar": ProgressBar, "model_summary": ModelSummary}
    switches = {f"enable_{name}": any(isinstance(each, kind) for each in callbacks) for name, kind in kinds.items()}
    arguments: dict[str, Any] = switches | {"num_sanity_val_steps": 0, "inference_mode": False} | settings.others
    plugins = arguments.pop("plugins", None) or []
    plugins = plugins if isinstance(plugins, list) else [plugins]
    # An earlier run in this process may have set these.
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
            logger=[board, *loggers],
            callbacks=[*own, *callbacks],
            # The plain environment stops Lightning from taking up Slurm's ranks, signals and hpc checkpoints.
            plugins=[RunCheckpointIO(folder.checkpoint, learner.spec), LightningEnvironment(), *plugins],
            default_root_dir=folder.path,
            **arguments,
        )
    except Exception as error:
        given = ", ".join(f"trainer.{name}" for name in settings.others)
        raise SettingError(f"Lightning's Trainer refused its settings ({describe(error)}). Check {given}.") from error
    profiler = trainer.profiler  # type: ignore[attr-defined]
    if settings.others.get("profiler") and not profiler.filename:
        profiler.filename = "profile"  # in the run's folder
    return trainer


def _section(job: Job, name: str) -> Any:
    """A section of the config, with the run's folder filled in."""
    section = job.plan.config.get(name)
    texts = [text for _, text in leaves(section) if isinstance(text, str)]
    return renamed(section, {text: text.replace(RUN_FOLDER, str(job.folder.path)) for text in texts})
