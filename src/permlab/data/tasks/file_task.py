"""`task=file`."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from permlab.data.dataset import Dataset, apply_schema
from permlab.data.encoding import encode
from permlab.data.file_settings import FileSettings
from permlab.data.formats.joined_files import read_tables
from permlab.data.holdouts import holdout_of
from permlab.data.inference.inferring import infer_schema
from permlab.data.tasks.protocol import DataSettings, Splits
from permlab.errors import SettingError

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@dataclass(eq=False)
class FileTask(FileSettings):
    """Sequences and labels from a file of your own. The arguments are the `task.*` settings of `task=file`."""

    path: Paths
    _: KW_ONLY
    test_path: Paths | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._paths = [as_paths(each) for each in (self.path, self.test_path) if each is not None]
        self.dataset: Dataset | None = None  # once it has been read

    def read(self, seed: int = 0) -> Dataset:
        """From the path to Table, Schema and Rows. `seed` orders events with equal times."""
        tables = read_tables(self._paths, self.hints, needs_label=self.label is None and not self._labels_itself)
        schema = infer_schema(tables, self, seed)
        return apply_schema(tables, schema)

    def splits(self, settings: DataSettings) -> Splits:
        """From the path to batches. The vocabulary and the scaling come from the training rows alone."""
        self.dataset = self.dataset or self.read(settings.seed)
        # Weights from before release 1.2.0 are scored on the split that they were trained on.
        is_recent = not settings.like or "holdout" in settings.like.encoding.get("selection", {})
        holdout = holdout_of(self.dataset, self.dataset.has_many_items, finds_relatives=is_recent)
        return encode(self.dataset, holdout, holdout.all_sides(self.shares, settings.seed), settings)

    @property
    def _labels_itself(self) -> bool:
        return bool(self.pair or self.cuts or self.label_pattern)


def as_paths(given: Paths) -> list[Path]:
    paths = [Path(each).expanduser() for each in ([given] if isinstance(given, str | os.PathLike) else given)]
    if not paths:
        raise SettingError("task.path and task.test_path cannot be empty lists: name a file.")
    return paths
