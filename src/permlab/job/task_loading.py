"""From a run's config to its DataModule."""

import inspect
import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock
from lightning.pytorch import LightningDataModule

from permlab.data import FileTask
from permlab.data.dataset import Dataset
from permlab.data.tasks.protocol import Coding
from permlab.errors import SettingError
from permlab.phrases import those_that_apply
from permlab.runs.plan import Plan, digest
from permlab.runs.plugins import locate
from permlab.runs.writing import write_file
from permlab.spec import Spec
from permlab.targets import build, parameters_of
from permlab.training import TaskData
from permlab.training.fitting import TrainerSettings
from permlab.training.users_data_module import DataModuleTask

_SOURCES = {"time": "Use task=file with task.time.", "coupled": "Use task=addition, copy or reverse."}


def has_natural_repeats(plan: Plan) -> bool:
    """Return True if the task says that a test row may be a copy of a training row."""
    return bool(plan.config["task"].get("_natural_repeats_"))


def build_data(
    plan: Plan, settings: TrainerSettings, like: Coding | None = None, cache: Path | None = None, **further: Any
) -> TaskData:
    """With `like`, the rows are coded as that run's were. The runs of a sweep read a file once, into `cache`.

    `further` are other fields of DataSettings.
    """
    config, per_step = plan.config, settings.accumulate_grad_batches
    task, size = _task(plan), config["data"]["batch_size"]
    if isinstance(task, FileTask) and cache:
        seed = config["data"]["seed"]
        read = partial(task.read, seed)
        task.dataset = _read_once(read, cache / f"{digest(config['task'])}.dataset")
        if task.dataset.schema.roles.time is not None and task.dataset.schema.seed != seed:  # it orders equal times
            task.dataset = _read_once(read, cache / f"{digest([config['task'], seed])}.dataset")
    wanted = (config.get("positions") or {}).get("_coordinates_")
    steps = settings.max_steps * per_step
    further = {"keeps_copies": has_natural_repeats(plan), "like": like, "coordinates": wanted} | further
    data = TaskData(task, **config["data"], steps=steps, order_seed=config["seed"], **further)
    if wanted and data.spec.coordinates != wanted:
        raise SettingError(
            f"positions={wanted} must come from the task, and this one has none. {_SOURCES.get(wanted, '')}"
        )
    if isinstance(task, DataModuleTask):
        own_size = data.splits.details["batch_size"]
        if "data.batch_size" in plan.changed and own_size != min(size, data.splits.train_rows):
            raise SettingError(
                f"data.batch_size={size} cannot be obeyed, as the DataModule makes batches of {own_size}. Set its own "
                "argument, or write `batch_size: ${data.batch_size}` in its YAML."
            )
        size = own_size
        if unused := [name for name in plan.changed if name.startswith("data.") and name.endswith("_rows")]:
            data.splits.notes.append(f"A DataModule has rows of its own, so there is no effect of {', '.join(unused)}.")
    if like:
        data.spec = _scaled_like(like.spec, data.spec)
        data.splits = replace(data.splits, spec=data.spec)
    counts = data.splits.row_counts()
    steps_per_pass, validation_batches = counts["train_rows"] // (size * per_step), counts["validation_rows"] // size
    data.epoch_batches = per_step * settings.steps_between_validations(steps_per_pass, validation_batches)
    return data


def _task(plan: Plan) -> Any:
    node, settings = plan.config["task"], plan.config["data"]
    kind = locate(node["_target_"], "task")
    is_module = inspect.isclass(kind) and issubclass(kind, LightningDataModule)
    known = {"batch_size": settings["batch_size"]} if is_module and "batch_size" in parameters_of(kind) else {}
    task = build(node, "task", settings["seed"], known)
    if isinstance(task, LightningDataModule) and not callable(getattr(task, "splits", None)):
        return DataModuleTask(task, node.get("_spec_"))
    return task


def _read_once(read: Callable[[], Dataset], kept: Path) -> Dataset:
    with FileLock(kept.with_suffix(".lock")):
        if not kept.exists():
            dataset = read()
            with suppress(OSError):  # on a full disk, each reads for itself
                write_file(kept, pickle.dumps(dataset, pickle.HIGHEST_PROTOCOL), durable=False)
            return dataset
    with kept.open("rb") as file:
        return pickle.load(file)


def _scaled_like(earlier: Spec, spec: Spec) -> Spec:
    if spec.features == earlier.features:
        spec = replace(spec, input_mean=earlier.input_mean, input_scale=earlier.input_scale)
    if spec.regression and earlier.regression:
        spec = replace(spec, target_mean=earlier.target_mean, target_scale=earlier.target_scale)
        spec = replace(spec, level_channel=earlier.level_channel if spec.features == earlier.features else None)
    return spec


def other_inputs(earlier: Coding, data: TaskData) -> str | None:
    """How the rows differ from those that the earlier weights can read, if they do."""
    was, now = _inputs(earlier.spec, earlier.encoding), _inputs(data.spec, data.splits.encoding or {})
    if was != now:
        return f"its inputs are {was}, and these are {now}"
    columns = _columns(earlier.encoding), _columns(data.splits.encoding or {})
    if columns[0] != columns[1] and sorted(columns[0]) == sorted(columns[1]):
        return f"it reads these columns in the order {', '.join(columns[0])}"
    is_same = all(
        earlier.encoding.get(key) == (data.splits.encoding or {}).get(key) for key in ("vocabulary", "characters")
    )
    return None if is_same else "its ids stand for other tokens than these"


def _columns(encoding: dict[str, Any]) -> list[str]:
    """The names of a file's inputs and static columns."""
    names = encoding.get("names")
    return [names[index] for index in (*encoding["inputs"][0], *encoding.get("static", []))] if names else []


def _inputs(spec: Spec, encoding: dict[str, Any]) -> str:
    kind = encoding.get("layout", {}).get("tokens") or "tokens"
    parts = {
        f"{kind} with {' × '.join(map(str, spec.sizes))} ids": spec.sizes,
        f"{spec.features} numbers for each element": spec.features,
    }
    return " and ".join(those_that_apply(parts))


def about_task(plan: Plan) -> str:
    """The start of the task's docstring. A file is described by the notes on what was read."""
    task = locate(plan.config["task"]["_target_"], "task")
    text = "" if inspect.isclass(task) and issubclass(task, FileTask) else inspect.cleandoc(task.__doc__ or "")
    return " ".join(" ".join(text.split("\n\n")[:2]).split())
