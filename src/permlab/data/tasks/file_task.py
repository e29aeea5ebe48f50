"""`task=file`."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import pyarrow

from permlab.data.encoding import encode
from permlab.data.files.dataset import Dataset, dataset_of
from permlab.data.files.reading import read_all
from permlab.data.files.settings import FileSettings
from permlab.data.row_ids import RowIds, ids_of_rows
from permlab.data.seen_rows import SeenRows, without_seen_rows
from permlab.data.splits.holdouts import holdout_of
from permlab.data.splits.stratified import KEEPS_ALL_UNITS_WHOLE, TEST, VALIDATION
from permlab.data.tasks.protocol import DataSettings, Splits
from permlab.errors import SettingError
from permlab.settings import user_path

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
_OWN_SPLIT_REMEDY = (
    "Check task.test_path and task.split. If new data would repeat the training rows too, add "
    "+task._natural_repeats_=true."
)


@dataclass(eq=False)
class FileTask(FileSettings):
    """Sequences and labels from a file of your own. The arguments are the `task.*` settings of `task=file`.

    Example:
        >>> task = data.FileTask("examples/data/chases.csv", label="chaser")
        >>> task.splits(data.DataSettings()).spec.outputs
        2
    """

    path: Paths
    _: KW_ONLY
    test_path: Paths | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._paths = [as_paths(each) for each in (self.path, self.test_path) if each is not None]
        self.dataset: Dataset | None = None  # once it has been read

    def read(self, seed: int = 0, stored: dict[str, Any] | None = None) -> Dataset:
        """From the path to a DataFrame, its schema and its rows.

        `seed` orders events with equal times. With the `stored` schema of a run on these files, nothing is inferred.
        """
        frames = read_all(self._paths, self.hints, needs_label=self.label is None and not self._labels_itself)
        dataset = dataset_of(frames, self, seed, stored)
        frames.clear()
        pyarrow.default_memory_pool().release_unused()  # or Arrow would keep twice the file's size
        return dataset

    def splits(self, settings: DataSettings) -> Splits:
        """From the path to batches. The vocabulary and the scaling come from the training rows alone."""
        self.dataset = self.dataset or self.read(settings.seed, settings.schema)
        dataset = self.dataset
        ids = self.row_ids(dataset)
        holdout = holdout_of(dataset, dataset.has_many_items, settings.split_rules)
        if holdout.unavoidable_leak and settings.split_rules >= KEEPS_ALL_UNITS_WHOLE:
            raise SettingError(f"{holdout.source} has no honest split, since {holdout.unavoidable_leak}")
        sides = holdout.all_sides(self.shares, settings.seed, settings.seen.sides_of(ids))
        splits = encode(dataset, holdout, sides, ids, settings)
        for side in (VALIDATION, TEST):
            if side in holdout.given and not settings.keeps_copies:
                earlier_sides = SeenRows().with_run((splits.row_ids or [])[:side])
                splits = without_seen_rows(splits, side, earlier_sides, _OWN_SPLIT_REMEDY)
        return splits

    def row_ids(self, dataset: Dataset) -> RowIds:
        """Identify the rows that `read` gave."""
        return ids_of_rows(dataset.rows, [path for paths in self._paths for path in paths], self)

    @property
    def _labels_itself(self) -> bool:
        return bool(self.pair or self.cuts or self.label_pattern)


def as_paths(given: Paths) -> list[Path]:
    paths = [user_path(each) for each in ([given] if isinstance(given, str | os.PathLike) else given)]
    if not paths:
        raise SettingError("task.path and task.test_path cannot be empty lists: name a file.")
    return paths
