"""The LightningDataModule of a task, and the forms that a batch may take."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DistributedSampler

from permlab.data import DataSettings, Splits, Task
from permlab.errors import SettingError
from permlab.settings import Limit
from permlab.spec import Batch, Spec
from permlab.symmetry.inputs.elements import Options
from permlab.symmetry.inputs.padding import padding_in
from permlab.training.lightning_internals import batches_trained


class TaskData(LightningDataModule):
    """A task's training, validation and test rows, as batches of (inputs, valid, target).

    The rows are read or drawn in `setup`, or when `spec` or `splits` is first used.

    Args:
        task: Any task, such as `permlab.data.Sorted()` or `permlab.data.FileTask(path)`.
        batch_size: Rows in a training batch.
        steps: For a task that draws its rows, the batches in an epoch. For a file, an epoch is one pass.
        settings: Further fields of `permlab.data.DataSettings`, such as `seed`.

    Example:
        >>> data = TaskData(permlab.data.Sorted(), batch_size=64)
        >>> Trainer(max_epochs=2).fit(Learner(permlab.nn.Transformer(data.spec), data.spec), data)
    """

    def __init__(self, task: Task, batch_size: int = 64, *, steps: int = 300, **settings: Any) -> None:
        super().__init__()
        Limit(whole=(1, 65_536)).check("batch_size", batch_size)
        if isinstance(task, type) or not hasattr(task, "splits"):
            raise SettingError(
                f"task: {task!r} has no `splits`; make an instance of a SyntheticTask or a LightningDataModule."
            )
        self.task = task
        self.settings = DataSettings(batch_size=batch_size, steps=steps, **settings)
        self._stream: Iterator[Batch] = iter(())
        self._position = -1  # of the stream's next batch

    def setup(self, stage: str) -> None:
        _ = self.splits

    def teardown(self, stage: str) -> None:
        if isinstance(getattr(self.task, "module", None), LightningDataModule):
            self.task.module.teardown(stage)  # type: ignore[attr-defined]

    @cached_property
    def splits(self) -> Splits:
        return self.task.splits(self.settings)

    @property
    def spec(self) -> Spec:
        return self.splits.spec

    @cached_property
    def epoch_batches(self) -> int:
        """How many batches an epoch has. A run sets it to the batches between two validations."""
        return math.ceil(self.splits.train_rows / self.settings.batch_size)

    def train_dataloader(self) -> "Batches":
        processes = self.trainer.world_size if self.trainer else 1
        return Batches(self._epoch, max(1, self.epoch_batches // processes))

    def val_dataloader(self) -> "Batches":
        return self._share_of(self.splits.validation)

    def test_dataloader(self) -> "Batches":
        return self._share_of(self.splits.test)

    def predict_dataloader(self) -> "Batches":
        return Batches(self.splits.test.__iter__, len(self.splits.test))

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Batch:
        # Apple's GPUs have no float64, so there the predictor moves the inputs, once it has standardised them.
        return Batch(*(part if device.type == "mps" else part.to(device) for part in batch))

    def _share_of(self, batches: list[Batch]) -> "Batches":
        """Rows are dealt to the processes in turn, and none twice. Each gets as many batches, some perhaps empty."""
        if not self.trainer or self.trainer.world_size == 1:
            return Batches(batches.__iter__, len(batches))
        processes, shares = self.trainer.world_size, []
        for batch, start in zip(batches, accumulate((batch.rows for batch in batches), initial=0), strict=False):
            first = (self.trainer.global_rank - start) % processes
            shares.append(Batch(*(part[first::processes] for part in batch)))
        return Batches(shares.__iter__, len(shares))

    def _epoch(self) -> Iterator[Batch]:
        """Goes on from the Trainer's own count, so a checkpoint needs nothing from here. Processes take turns."""
        rank, processes, position = 0, 1, max(0, self._position)
        if self.trainer:
            rank, processes = self.trainer.global_rank, self.trainer.world_size
            position = 0 if self.trainer.overfit_batches else processes * batches_trained(self.trainer)  # type: ignore[attr-defined]
        if position != self._position:
            self._position = position
            self._stream = self._batches_from(position)
        for _ in range(len(self.train_dataloader())):
            self._position += processes
            yield list(islice(self._stream, processes))[rank]

    def _batches_from(self, position: int) -> Iterator[Batch]:
        while True:
            for batch in self.splits.train(position):
                position += 1
                yield batch
            if position < self.settings.steps:
                raise SettingError(
                    f"task: its batches ran out after {position} steps. Make `train` yield `settings.steps` of them."
                )
            position %= self.settings.steps

    def __getstate__(self) -> dict[str, Any]:
        """A generator cannot be sent to another process, which starts its own."""
        return vars(self) | {"splits": self.splits, "task": None, "_position": -1, "_stream": iter(())}


@dataclass(frozen=True)
class Batches:
    """A loader of ready-made batches. Lightning would take a plain list for a list of loaders."""

    start: Callable[[], Iterator[Batch]]
    count: int

    def __iter__(self) -> Iterator[Batch]:
        return self.start()

    def __len__(self) -> int:
        return self.count


class BatchLayout(NamedTuple):
    """What `_batch_` says in a task's YAML: the keys of a batch that is a dict, and the value that pads rows."""

    inputs: str = "input_ids"
    valid: str | None = "attention_mask"
    target: str = "labels"
    pad: Any = "auto"

    @classmethod
    def of(cls, given: Any) -> "BatchLayout":
        is_sound = isinstance(given, dict) and given.keys() <= set(cls._fields)
        if not is_sound or not isinstance(given.get("pad"), int | float | None):
            raise SettingError("task._batch_ must be like {inputs: KEY, valid: KEY, target: KEY} or {pad: 0}.")
        return cls(**given)

    def tensors_in(self, batch: Mapping[str, Any]) -> list[Any]:
        has_valid = self.valid in batch or self.valid not in (None, BatchLayout().valid)
        keys = [self.inputs, str(self.valid), self.target] if has_valid else [self.inputs, self.target]
        if missing := [key for key in keys if key not in batch]:
            raise SettingError(
                f"task: a batch has no {missing[0]!r}, and its keys are {', '.join(map(str, batch)) or 'none'}. Name "
                "the right ones in the task's YAML: `_batch_: {inputs: KEY, valid: KEY, target: KEY}`."
            )
        return [batch[key] for key in keys]


def as_batch(parts: Any, layout: BatchLayout = BatchLayout()) -> Batch:  # noqa: B008
    """Make a Batch of (inputs, target), of (inputs, valid, target), or of a dict that holds those."""
    if isinstance(parts, Batch):
        return parts
    if isinstance(parts, Mapping):
        parts = layout.tensors_in(parts)
    is_listed = isinstance(parts, list | tuple) and len(parts) in (2, 3)
    if not (is_listed and all(isinstance(part, Tensor) for part in parts) and parts[0].ndim > 1):
        found = [tuple(getattr(each, "shape", [type(each).__name__])) for each in parts] if is_listed else None
        raise SettingError(
            "task: a batch must hold the tensors (inputs, target) or (inputs, valid, target), with inputs of the shape "
            f"(rows, length, ...). This gives {found or f'a {type(parts).__name__}'}."
        )
    inputs, *given, target = parts
    if given:
        valid = given[0].bool()
    elif layout.pad in (None, "auto"):
        valid = torch.ones(inputs.shape[:2], dtype=torch.bool, device=inputs.device)
    else:
        valid = torch.from_numpy(padding_in(inputs.numpy(), Options(pad=layout.pad)).real)
    if valid.shape != inputs.shape[:2]:
        raise SettingError(
            f"task: `valid` has the shape {tuple(valid.shape)}. Make it (rows, length), here "
            f"{tuple(inputs.shape[:2])}, and true for real elements."
        )
    if target.shape[1:] == (1,) and inputs.shape[1] > 1:
        target = target[:, 0]
    inputs, target = (part if part.is_floating_point() else part.long() for part in (inputs, target))
    return Batch(inputs, valid, target)


def rows_without_sampler_padding(loader: Any) -> float:
    """How many rows count. A DistributedSampler repeats some at the end, so that all processes get as many."""
    sampler: Any = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
    if not isinstance(sampler, DistributedSampler):
        return math.inf
    return len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))  # type: ignore[arg-type]
