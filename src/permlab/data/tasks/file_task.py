"""The task that reads the user's own files: `task=file`."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import pyarrow

from permlab.data.encoding import encode
from permlab.data.files.dataset import Dataset, build_dataset
from permlab.data.files.reading import read_task_files
from permlab.data.files.settings import FileSettings
from permlab.data.holdouts import holdout_of
from permlab.data.protocol import DataSettings, Splits
from permlab.data.row_ids import RowIds, ids_of_rows
from permlab.data.seen_rows import SeenRows
from permlab.data.splits.stratified import TEST, VALIDATION, VERSION_WITH_WHOLE_GROUPS
from permlab.data.unseen_splits import without_seen_rows
from permlab.errors import SettingError
from permlab.settings import user_path

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
_OWN_SPLIT_ADVICE = (
    "Check task.test_path and task.split. If new data would repeat the training rows too, add "
    "+task._natural_repeats_=true."
)


@dataclass(eq=False)
class FileTask(FileSettings):
    """A task whose sequences and labels come from your own file.

    The arguments are the `task.*` settings of `task=file`, and all but `path` are keywords. These are the main ones.
    conf/task/file.yaml describes the rest.

    Args:
        path: A file, or a list of files. Several files without a label column are one class each.
        test_path: A file, or a list of files, of test rows. By default the test rows are split off from `path`.
        label: The label's column, by name or index. By default, the column with a name such as "label".
        input: The input's column, or a list of columns. By default, all columns that have no other role.
        sequence: In a table with a line for each event, the column that says which sequence an event belongs to.
        time: The column that orders the events of a sequence, or the steps of a series.
        next: Whether each prefix of a sequence is an example, with the next element as its label.
        window: The length of the windows that a long series is cut into.
        group: A column whose value keeps rows together in one split.

    Attributes:
        dataset: The rows and their schema, once `splits` has read them. Until then it is None.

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
        self.dataset: Dataset | None = None

    def read(self, seed: int = 0, stored: dict[str, Any] | None = None) -> Dataset:
        """Read the files, and return their rows before any split.

        Args:
            seed: Fixes the random order of events with equal times.
            stored: The schema that a run on these files has stored. If it is given, nothing is inferred.
        """
        needs_label = self.label is None and not (self.pair or self.makes_windows_or_prefixes or self.label_pattern)
        frames = read_task_files(self._paths, self.read_options, needs_label)
        dataset = build_dataset(frames, self, seed, stored)
        frames.clear()
        pyarrow.default_memory_pool().release_unused()  # or Arrow would hold on to twice the file's size
        return dataset

    def splits(self, settings: DataSettings) -> Splits:
        """Read, split and encode the rows. The vocabulary and the scaling come from the training rows alone."""
        dataset = self.dataset or self.read(settings.seed, settings.schema)
        self.dataset = dataset
        ids = self.row_ids(dataset)
        holdout = holdout_of(dataset, dataset.has_many_items, settings.split_rules)
        if holdout.unavoidable_leak and settings.split_rules >= VERSION_WITH_WHOLE_GROUPS:
            raise SettingError(f"{holdout.source} cannot be split without a leak, since {holdout.unavoidable_leak}")
        subsets = holdout.subsets_or_raise(self.shares, settings.seed, settings.seen.subsets_of(ids))
        splits = encode(dataset, holdout, subsets, ids, settings)
        for subset in (VALIDATION, TEST):
            # A split that the user gave may hold copies of rows in the earlier splits.
            if subset in holdout.given and not settings.keeps_copies:
                earlier_rows = SeenRows().with_run((splits.row_ids or [])[:subset])
                splits = without_seen_rows(splits, subset, earlier_rows, _OWN_SPLIT_ADVICE)
        return splits

    def row_ids(self, dataset: Dataset) -> RowIds:
        """Return the hashes that identify the rows which `read` gave."""
        return ids_of_rows(dataset.rows, [path for paths in self._paths for path in paths], self)


def as_paths(given: Paths) -> list[Path]:
    """Return one path, or a list of them, as a list."""
    if isinstance(given, str | os.PathLike):
        given = [given]
    paths = list(map(user_path, given))
    if not paths:
        raise SettingError("task.path and task.test_path cannot be empty lists. Name a file.")
    return paths
