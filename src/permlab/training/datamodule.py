"""A task's splits, as Lightning wants them."""

from collections.abc import Iterator
from itertools import islice

from lightning.pytorch import LightningDataModule

from permlab.data import Splits
from permlab.spec import Batch

_BATCHES_AT_ONCE = 16


class TaskData(LightningDataModule):
    """An epoch is the `interval` steps between two validations. Batches are made whole, with no DataLoader."""

    def __init__(self, splits: Splits, interval: int) -> None:
        super().__init__()
        self.splits = splits
        self.interval = interval
        self._stream: Iterator[Batch] = iter(())
        self._next_step = -1

    def train_dataloader(self) -> "TaskData":
        return self

    def __iter__(self) -> Iterator[list[Batch]]:
        assert self.trainer is not None
        if self._next_step != self.trainer.global_step:  # at the start, or continuing from a checkpoint
            self._next_step = self.trainer.global_step
            self._stream = iter(self.splits.train(self._next_step))
        epoch = islice(self._stream, min(self.interval, self.trainer.max_steps - self._next_step))
        while batches := list(islice(epoch, _BATCHES_AT_ONCE)):
            self._next_step += len(batches)
            yield batches

    def val_dataloader(self) -> "Batches":
        return Batches(self.splits.validation)

    def test_dataloader(self) -> "Batches":
        return Batches(self.splits.test)


class Batches:
    """Lightning would take a plain list for a list of loaders."""

    def __init__(self, batches: list[Batch]) -> None:
        self.batches = batches

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.batches)

    def __len__(self) -> int:
        return len(self.batches)
