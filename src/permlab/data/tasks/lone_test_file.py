"""The task that tests a stored run on new files when its training file is gone."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from permlab.data.encoding import batch_of
from permlab.data.lines import FileError
from permlab.data.new_file import NewFile, read_like, targets_for_run
from permlab.data.protocol import DataSettings, Preprocessing, Splits
from permlab.data.row_ids import RowIds
from permlab.data.rows import Rows


@dataclass(frozen=True)
class LoneTestFile:
    """A task that has only test rows, which are read with the schema that a run has stored.

    Attributes:
        paths: The test files.
        preprocessing: The run's spec and encoding.
        given: The user's `task.*` settings, which replace the stored ones.
    """

    paths: list[Path]
    preprocessing: Preprocessing
    given: dict[str, Any]

    def splits(self, settings: DataSettings) -> Splits:
        encoding = self.preprocessing.encoding
        files = [self._read(path) for path in self.paths]
        rows = Rows.joined([file.rows for file in files])
        ids = RowIds.joined([file.row_ids for file in files if file.row_ids])
        if encoding["classes"]:
            targets, unknown = targets_for_run(rows, encoding["classes"])
            if unknown:
                raise FileError(f"{rows.lines.source}: the run has no output for the class {unknown[0]!r}.")
            rows = replace(rows, targets=targets)
        batches = rows.by_length(np.arange(len(rows)))
        no_rows = ids[np.arange(0)]
        return Splits(
            spec=self.preprocessing.spec,
            train=lambda step: iter(()),
            train_rows=0,
            validation=[],
            test=[batch_of(rows, batch) for batch in batches],
            row_ids=[no_rows, no_rows, ids[np.concatenate(batches)]],
            encoding=encoding,
        )

    def _read(self, path: Path) -> NewFile:
        file = read_like(self.preprocessing.encoding, self.preprocessing.spec, path, self.given, with_labels=True)
        if not len(file.rows.targets):
            raise FileError(f"{path} has no column of labels. If its name is its class, restore the training files.")
        return file
