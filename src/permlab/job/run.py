"""The work of one run: build, fit, test, audit."""

import inspect
import itertools
import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger

from permlab.data import FileTask
from permlab.data.dataset import ONLY_A_SWEEP, Dataset
from permlab.errors import PermlabError, SettingError
from permlab.job.building import build, build_each, build_predictor, take_habit, unused_parts
from permlab.job.dry_run import as_a_note, check_before_training, is_out_of_memory
from permlab.job.scoring import Say, score
from permlab.nn import Predictor
from permlab.nn.twin import Twin
from permlab.runs.atomic import replacing, write_json
from permlab.runs.fingerprint import LIBRARIES
from permlab.runs.plan import RUN_FOLDER, Plan, digest, leaves, renamed
from permlab.runs.plugins import locate
from permlab.runs.result import Result, Training, read_result
from permlab.runs.ticket import Ticket
from permlab.seeds import derive_seed, seed_all
from permlab.training import Learner, TaskData
from permlab.training.board import Board
from permlab.training.fitting import TrainerSettings, fit, new_trainer
from permlab.training.probe import position_probe

_VERSIONS = {name: version(name) for name in LIBRARIES}


def conduct(ticket: Ticket, say: Say, on_progress: Callable[[float], None]) -> Result:
    """Do the run, and return what result.json is to say of it."""
    try:
        return _conduct(ticket, say, on_progress)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        size = ticket.plan.config["data"]["batch_size"]
        raise PermlabError(
            f"The run ran out of memory: lower data.batch_size={size}, perhaps to {max(1, size // 2)}, or else the "
            "length or the model's size."
        ) from error


def _conduct(ticket: Ticket, say: Say, on_progress: Callable[[float], None]) -> Result:
    plan, folder, seed = ticket.plan, ticket.folder, ticket.plan.config["seed"]
    places = {text: text.replace(RUN_FOLDER, str(folder.path)) for _, text in leaves(plan.config) if type(text) is str}
    config = renamed(plan.config, places)
    settings = TrainerSettings.of(build(config["trainer"], "trainer", seed, {}))
    torch.set_num_threads(settings.threads)
    data = _data(ticket, settings, say)
    learner = _learner(plan, data, settings)
    known = {"save_dir": str(folder.path)}
    loggers = build_each(config.get("logger"), "logger", Logger, seed, known)
    callbacks = build_each(config.get("callbacks"), "callbacks", Callback, seed, known | {"spec": data.spec})
    with Board(folder.path, plan, learner.objective, list(data.splits.lengths)) as board:
        trainer = new_trainer(settings, folder.checkpoint, board, loggers, callbacks, on_progress)
        for logger in loggers:
            logger.log_hyperparams(plan.settings)
        seed_all(derive_seed(seed, "training"))
        torch.cuda.manual_seed_all(derive_seed(seed, "training"))  # also where CUDA is yet to start
        training = _take_over(ticket, trainer, learner, say) or _fit(ticket, trainer, learner, data, say)
        seed_all(derive_seed(seed, "testing"))
        ignored = {part: plan.choices[part] for part in unused_parts(data.spec) if plan.choices.get(part)}
        result = score(ticket, trainer, learner, data, say)
        result = replace(result, training=training, versions=_VERSIONS, ignored=ignored, about=_about(plan))
        if config["probe"]:
            with as_a_note("The position probe was left out.", say):
                result = replace(result, probe=position_probe(learner.predictor, data.splits.test))
        _show(result, trainer, board)
        with as_a_note("The pictures for TensorBoard were left out.", say):
            board.show_pictures(learner.predictor, data.splits.test[-1], training.steps)
    trainer.save_checkpoint(folder.checkpoint, weights_only=True)
    return result


def _about(plan: Plan) -> str:
    """The start of the task's docstring. A file is described by the notes on what was read."""
    task = locate(plan.config["task"]["_target_"], "task")
    text = "" if inspect.isclass(task) and issubclass(task, FileTask) else inspect.cleandoc(task.__doc__ or "")
    return " ".join(" ".join(text.split("\n\n")[:2]).split())


def _fit(ticket: Ticket, trainer: Trainer, learner: Learner, data: TaskData, say: Say) -> Training:
    was_saved = ticket.folder.checkpoint.exists()
    training = fit(trainer, learner, data, ticket.folder.checkpoint)
    if was_saved and not training.continued_from:
        say("A run started again, since its checkpoint was damaged, final, or held more than plain data.")
    return training


def _take_over(ticket: Ticket, trainer: Trainer, learner: Learner, say: Say) -> Training | None:
    """The weights and curves of a finished run that differs only in how it is tested, if there is one."""
    if (other := ticket.folder.trained_alike(ticket.plan)) is None:
        return None
    result = read_result(other.result)
    learner.load_state_dict(torch.load(other.checkpoint, map_location="cpu", weights_only=True)["state_dict"])
    learner.history = result.history
    for row, logger in itertools.product(result.history, trainer.loggers):
        logger.log_metrics({name: value for name, value in row.items() if name != "step"}, int(row["step"]) - 1)
    say("Runs that differ only in how they are tested share one training.")
    return result.training


def _data(ticket: Ticket, settings: TrainerSettings, say: Say) -> TaskData:
    config, per_step = ticket.plan.config, settings.accumulate_grad_batches
    task = build(config["task"], "task", config["data"]["seed"], {})
    if isinstance(task, FileTask):
        seed = config["data"]["seed"] if task.draws_lots else 0
        kept = ticket.path.with_name(f"{digest([config['task'], seed])}.dataset")
        task.dataset = _read_once(partial(task.read, seed), kept)
    data = TaskData(task, **config["data"], steps=settings.max_steps * per_step, order_seed=config["seed"])
    counts, size = data.splits.row_counts(), config["data"]["batch_size"]
    steps_per_pass, validation_batches = counts["train_rows"] // (size * per_step), counts["validation_rows"] // size
    data.epoch_batches = per_step * settings.steps_between_validations(steps_per_pass, validation_batches)
    for note in data.splits.notes:
        say(note)
    if data.splits.encoding:
        write_json(ticket.folder.encoding, data.splits.encoding)
    return data


def _read_once(read: Callable[[], Dataset], kept: Path) -> Dataset:
    """The sweep's first run reads the file, and leaves the dataset in the sweep's working folder for the others."""
    with FileLock(kept.with_suffix(".lock")):
        if not kept.exists():
            dataset = read()
            with suppress(OSError), replacing(kept, durable=False) as file:  # on a full disk, each reads for itself
                pickle.dump(dataset, file, pickle.HIGHEST_PROTOCOL)
            return dataset
    with kept.open("rb") as file:
        return pickle.load(file)


def _learner(plan: Plan, data: TaskData, settings: TrainerSettings) -> Learner:
    config = plan.config
    if data.spec.per_element and (config.get("twin") or config.get("quick_learners")):
        raise SettingError(ONLY_A_SWEEP)
    predictor = build_predictor(config, data.spec)
    if isinstance(predictor.model, Twin) and not data.spec.features:
        take_habit(predictor.model, data.splits)
    check_before_training(predictor, data.splits, on_cpu=settings.device_type() == "cpu")
    scheduler = _scheduler(plan, settings)
    return Learner(predictor, data.spec, optimizer=_optimizer(plan, settings, predictor), scheduler=scheduler)


def _optimizer(plan: Plan, settings: TrainerSettings, predictor: Predictor) -> Callable[[Any], Any]:
    node = {name: value for name, value in plan.config["optimizer"].items() if name != "warmup"}  # the scheduler's
    if isinstance(node.get("betas"), list):
        node["betas"] = tuple(map(float, node["betas"]))
    # Lightning cannot clip a fused optimiser's gradients in mixed precision.
    fused = settings.precision.endswith("true") and all(map(torch.is_floating_point, predictor.parameters()))
    return partial(_build_for, node, "optimizer", {"fused": fused})


def _scheduler(plan: Plan, settings: TrainerSettings) -> Callable[[Any], Any]:
    node, warmup = plan.config["scheduler"], plan.config["optimizer"]["warmup"]
    takes_warmup = "warmup" in inspect.signature(locate(node["_target_"], "scheduler")).parameters
    if takes_warmup and node.get("warmup") is None:
        node = node | {"warmup": warmup}
    elif "optimizer.warmup" in plan.changed:
        raise SettingError("optimizer.warmup cannot be obeyed, as the scheduler takes no `warmup` or has its own.")
    known = {"steps": settings.max_steps, "warmup": warmup, "patient": bool(settings.patience)}
    return partial(_build_for, node, "scheduler", known)


def _build_for(node: dict[str, Any], setting: str, known: dict[str, Any], first_argument: Any) -> Any:
    return build(node | {"_args_": [first_argument]}, setting, None, known)


def _show(result: Result, trainer: Trainer, board: Board) -> None:
    """Give every logger the scores that the Trainer's own test did not."""
    assert result.symmetry
    scores = result.metrics | {"test/ceiling": result.ceiling, "test/related_share": result.symmetry.related_share}
    new = {name: value for name, value in scores.items() if value is not None and name not in trainer.logged_metrics}
    for logger in trainer.loggers:
        logger.log_metrics(new, result.training.steps)
        logger.finalize("success")
    board.show(result.metrics[result.metric], result.symmetry.reading, result.probe, result.training.steps)
