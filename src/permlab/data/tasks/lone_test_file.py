"""Test rows for a run whose training file is gone."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from permlab.data.encoding import batch_of
from permlab.data.new_file import read_like, targets_for_run
from permlab.data.rows import Rows
from permlab.data.splitting import OVERLAP
from permlab.data.table import FileError
from permlab.data.tasks.protocol import Coding, DataSettings, Splits


@dataclass(frozen=True)
class LoneTestFile:
    """A task with test rows alone, which are read by the schema that the run has stored."""

    paths: list[Path]
    coding: Coding
    given: dict[str, Any]  # settings that replace the stored ones

    def splits(self, settings: DataSettings) -> Splits:
        spec, encoding = self.coding.spec, self.coding.encoding
        rows = Rows.joined([lot for path in self.paths for lot in self._labelled_lots(path)])
        if classes := encoding["classes"]:
            targets, unknown = targets_for_run(rows, classes)
            if unknown:
                raise FileError(f"{rows.lines.source}: the run has no output for the class {unknown[0]!r}.")
            rows = replace(rows, targets=targets)
        return Splits(
            spec=spec,
            train=lambda step: iter(()),
            train_rows=0,
            validation=[],
            test=[batch_of(rows, piece) for piece in rows.by_length(np.arange(len(rows)))],
            notes=[f"{OVERLAP} not checked. The training file has changed or is gone, and may have held these rows."],
            encoding=encoding,
        )

    def _labelled_lots(self, path: Path) -> list[Rows]:
        lots = read_like(self.coding.encoding, self.coding.spec, path, self.given, with_labels=True).lots
        if not all(len(lot.targets) for lot in lots):
            raise FileError(f"{path} has no column of labels. If its name is the label, restore the training files.")
        return lots
