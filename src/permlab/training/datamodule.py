"""The LightningDataModule of a task, and the conversion of any loader's batches to `Batch`."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from permlab.data import DataSettings, Splits, Task
from permlab.errors import SettingError
from permlab.settings import Limit
from permlab.spec import Batch, Spec
from permlab.symmetry.inputs.elements import Options
from permlab.symmetry.inputs.padding import padding_in


class TaskData(LightningDataModule):
    """Serve a task's training, validation and test rows as batches of (inputs, valid, target).

    The rows are read or generated in `setup`, or when `spec` or `splits` is first used.

    Args:
        task: Any task, such as `permlab.data.Sorted()` or `permlab.data.FileTask(path)`.
        batch_size: The number of rows in a training batch.
        steps: The number of batches in an epoch of a synthetic task. For a file, an epoch is one pass over its rows.
        settings: Other fields of `permlab.data.DataSettings`, such as `seed`.

    Example:
        >>> data = TaskData(permlab.data.Sorted(), batch_size=64)
        >>> Trainer(max_epochs=2).fit(Learner(permlab.nn.Transformer(data.spec), data.spec), data)
    """

    def __init__(self, task: Task, batch_size: int = 64, *, steps: int = 300, **settings: Any) -> None:
        super().__init__()
        Limit(whole=(1, 65_536)).check("batch_size", batch_size)
        if isinstance(task, type) or not hasattr(task, "splits"):
            raise SettingError(
                f"task: {task!r} is not an object with a `splits` method. Give an instance of a task, such as a "
                "SyntheticTask. In a YAML, `_target_` may also name a LightningDataModule."
            )
        self.task = task
        self.settings = DataSettings(batch_size=batch_size, steps=steps, **settings)
        self._stream: Iterator[Batch] | None = None  # of training batches, which goes on from one epoch to the next
        self._next_step = 0  # the index of the stream's next batch

    def setup(self, stage: str) -> None:
        _ = self.splits

    def teardown(self, stage: str) -> None:
        users_datamodule = getattr(self.task, "module", None)
        if isinstance(users_datamodule, LightningDataModule):
            users_datamodule.teardown(stage)

    @cached_property
    def splits(self) -> Splits:
        """The task's rows."""
        return self.task.splits(self.settings)

    @property
    def spec(self) -> Spec:
        """The shape of the task's inputs and outputs."""
        return self.splits.spec

    @cached_property
    def epoch_batches(self) -> int:
        """The number of batches in an epoch. A run sets it to the number of batches between two validations."""
        return math.ceil(self.splits.train_rows / self.settings.batch_size)

    def train_dataloader(self) -> "BatchLoader":
        _, processes = self._rank_and_processes()
        return BatchLoader(self._epoch, max(1, self.epoch_batches // processes))

    def val_dataloader(self) -> "BatchLoader":
        return _sharded(self.splits.validation, *self._rank_and_processes())

    def test_dataloader(self) -> "BatchLoader":
        return _sharded(self.splits.test, *self._rank_and_processes())

    def predict_dataloader(self) -> "BatchLoader":
        return _sharded(self.splits.test, rank=0, processes=1)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Batch:
        # Apple's GPUs have no float64, so there the predictor moves the inputs after it has standardised them.
        return Batch(*(tensor if device.type == "mps" else tensor.to(device) for tensor in batch))

    def _rank_and_processes(self) -> tuple[int, int]:
        trainer = self.trainer
        return (trainer.global_rank, trainer.world_size) if trainer else (0, 1)

    def _epoch(self) -> Iterator[Batch]:
        """Yield this process's training batches for one epoch. Several processes take batches in turn.

        The epoch starts at the Trainer's own count of batches, so a checkpoint needs no state from this module.
        """
        rank, processes = self._rank_and_processes()
        trainer: Any = self.trainer
        step = self._next_step
        if trainer:
            step = 0 if trainer.overfit_batches else processes * batches_trained(trainer)
        if self._stream is None or step != self._next_step:
            self._stream = self._batches_from(step)
            self._next_step = step
        for _ in range(len(self.train_dataloader())):
            self._next_step += processes
            yield list(islice(self._stream, processes))[rank]

    def _batches_from(self, step: int) -> Iterator[Batch]:
        """Yield the task's training batches without end, starting again whenever they run out."""
        while True:
            for batch in self.splits.train(step):
                step += 1
                yield batch
            if step < self.settings.steps:
                raise SettingError(
                    f"task: its batches ran out after {step} steps. Make `train` yield `settings.steps` of them."
                )
            step %= self.settings.steps

    def __getstate__(self) -> dict[str, Any]:
        # A generator cannot be pickled, so a spawned process starts its own stream.
        return vars(self) | {"splits": self.splits, "task": None, "_stream": None}


def batches_trained(trainer: Any) -> int:
    """Return the number of training batches that this process has taken, including those before a checkpoint."""
    # Lightning has no public name for this. tests/training/test_lightning_internals.py fails if it changes.
    return trainer.fit_loop.epoch_loop.batch_progress.total.processed


@dataclass(frozen=True)
class BatchLoader:
    """A loader of ready-made batches. Lightning would take a plain list for a list of loaders."""

    make_iterator: Callable[[], Iterator[Batch]]
    length: int

    def __iter__(self) -> Iterator[Batch]:
        return self.make_iterator()

    def __len__(self) -> int:
        return self.length


def _sharded(batches: list[Batch], rank: int, processes: int) -> BatchLoader:
    """Deal the rows to the processes in turn, each row once. Every process gets as many batches, some perhaps empty."""
    shards = []
    rows_dealt = 0
    for batch in batches:
        first = (rank - rows_dealt) % processes
        shards.append(Batch(*(tensor[first::processes] for tensor in batch)))
        rows_dealt += batch.rows
    return BatchLoader(shards.__iter__, len(shards))


class BatchLayout(NamedTuple):
    """The `_batch_` entry of a task's YAML: the keys of a batch that is a dict, and the value that pads rows."""

    inputs: str = "input_ids"
    valid: str | None = "attention_mask"
    target: str = "labels"
    pad: Any = "auto"

    @classmethod
    def from_config(cls, entry: Any) -> "BatchLayout":
        has_known_keys = isinstance(entry, dict) and entry.keys() <= set(cls._fields)
        if not has_known_keys or not isinstance(entry.get("pad"), int | float | None):
            raise SettingError("task._batch_ must be like {inputs: KEY, valid: KEY, target: KEY} or {pad: 0}.")
        return cls(**entry)

    def tensors_in(self, batch: Mapping[Any, Any]) -> list[Any]:
        """Return a dict's inputs, its mask if it has one, and its target."""
        keys = [self.inputs, self.valid, self.target]
        is_mask_optional = self.valid in (None, _DEFAULT_LAYOUT.valid)
        if is_mask_optional and self.valid not in batch:
            del keys[1]
        for key in keys:
            if key not in batch:
                raise SettingError(
                    f"task: a batch has no {key!r}. Its keys are {list(batch)}. Name the right ones in the task's "
                    "YAML: `_batch_: {inputs: KEY, valid: KEY, target: KEY}`."
                )
        return [batch[key] for key in keys]


_DEFAULT_LAYOUT = BatchLayout()


def as_batch(parts: Any, layout: BatchLayout = _DEFAULT_LAYOUT) -> Batch:
    """Convert (inputs, target), (inputs, valid, target) or a dict of those tensors to a Batch."""
    if isinstance(parts, Batch):
        return parts
    if isinstance(parts, Mapping):
        parts = layout.tensors_in(parts)
    is_sequence = isinstance(parts, list | tuple) and len(parts) in (2, 3)
    if not (is_sequence and all(isinstance(part, Tensor) for part in parts) and parts[0].ndim > 1):
        found = [getattr(part, "shape", type(part)) for part in parts] if is_sequence else type(parts)
        raise SettingError(
            "task: a batch must hold the tensors (inputs, target) or (inputs, valid, target), with inputs of the shape "
            f"(rows, length, ...). The loader gives {found}."
        )

    inputs, *mask, target = parts
    shape = inputs.shape[:2]
    if mask:
        valid = mask[0].bool()
    elif layout.pad in (None, "auto"):
        valid = inputs.new_ones(shape, dtype=torch.bool)
    else:
        valid = torch.from_numpy(padding_in(inputs.numpy(), Options(pad=layout.pad)).real)
    if valid.shape != shape:
        raise SettingError(
            f"task: `valid` has the shape {tuple(valid.shape)}. Make it (rows, length), here {tuple(shape)}, and true "
            "for real elements."
        )
    if target.shape[1:] == (1,) and shape[1] > 1:  # one target for each row, given as a column
        target = target[:, 0]
    inputs, target = (tensor if tensor.is_floating_point() else tensor.long() for tensor in (inputs, target))
    return Batch(inputs, valid, target)
