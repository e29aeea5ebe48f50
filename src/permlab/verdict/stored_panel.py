"""The panel's result on a sweep's test rows, as it is kept beside the runs for their report."""

import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from permlab.errors import PermlabError
from permlab.runs.folder import write_arrays
from permlab.runs.integrity import is_intact_archive
from permlab.runs.result import Result
from permlab.verdict.rule import Side


@dataclass(frozen=True)
class StoredPanel:
    sides: dict[str, Side]  # such as "blind" and "bits_aware", with the test rows in the runs' order
    details: dict[str, Any]

    @staticmethod
    def path(output_dir: Path, result: Result) -> Path:
        return output_dir / ".panels" / f"{result.panel}.npz"

    def write(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        scores: dict[str, Any] = {name: np.stack([side.scores, side.shuffled]) for name, side in self.sides.items()}
        labels = {name: [side.label, side.merit, side.is_blind] for name, side in self.sides.items()}
        write_arrays(path, scores | {"rest": json.dumps([labels, self.details])})

    @classmethod
    def read(cls, path: Path) -> "StoredPanel":
        contents = path.read_bytes()
        if not is_intact_archive(contents):
            raise PermlabError(f"{path} cannot be read: run the sweep's command again.")
        with np.load(io.BytesIO(contents)) as file:
            labels, details = json.loads(file["rest"].item())
            sides = {name: Side(label, file[name][0], file[name][1], *rest) for name, (label, *rest) in labels.items()}
            return cls(sides, details)
