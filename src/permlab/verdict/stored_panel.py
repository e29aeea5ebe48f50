"""The quick learners' results on a sweep's test rows, as they are kept beside the runs for their report."""

import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from permlab.errors import PermlabError
from permlab.runs.folder import write_arrays
from permlab.runs.integrity import is_intact_archive
from permlab.runs.result import Result
from permlab.verdict.comparison import Evidence, Scores

_PREDICTIONS = "predictions of "


@dataclass(frozen=True)
class StoredPanel:
    """Its test rows are in the runs' order."""

    scores: dict[str, Scores]  # by role, and for the second metric as in "bits_blind"
    details: dict[str, Any]  # its findings and cautions, or its "objection"

    @staticmethod
    def path(output_dir: Path, result: Result) -> Path:
        return output_dir / ".panels" / f"{result.panel}.npz"

    @classmethod
    def of(cls, evidence: Evidence, details: dict[str, Any], order: list[int]) -> Self:
        """`order` has the position of each of the runs' test rows among those of the `evidence`."""
        is_dated = evidence.start_times is not None
        scores = {}
        for number, comparison in enumerate(evidence.comparisons):
            prefix = f"{comparison.scorer.name}_" if number else ""
            for role, own in comparison.best.items():
                predictions = own.predictions[order] if is_dated and own.predictions is not None else None
                scores[prefix + role] = Scores(
                    own.name, own.test[:, order], own.shuffled[:, order], own.validation, own.is_blind, predictions
                )
        start_times = np.asarray(evidence.start_times)[order].tolist() if is_dated else None
        return cls(scores, details | {"start_times": start_times, "remarks": evidence.cautions})

    def by_role(self, metric: str | None = None) -> dict[str, Scores]:
        """The scores in the second `metric`, or with None in the first."""
        split = {name: name.rpartition("_") for name in self.scores}
        return {role: self.scores[name] for name, (prefix, _, role) in split.items() if prefix == (metric or "")}

    def write(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        arrays: dict[str, Any] = {}
        for name, scores in self.scores.items():
            arrays[name] = np.stack([scores.test, scores.shuffled])
            if scores.predictions is not None:
                arrays[_PREDICTIONS + name] = scores.predictions
        labels = {name: [each.name, each.validation, each.is_blind] for name, each in self.scores.items()}
        write_arrays(path, arrays | {"rest": json.dumps([labels, self.details])})

    @classmethod
    def read(cls, path: Path) -> Self:
        contents = path.read_bytes()
        if not is_intact_archive(contents):
            raise PermlabError(f"{path} cannot be read: run the sweep's command again.")
        with np.load(io.BytesIO(contents)) as file:
            labels, details = json.loads(file["rest"].item())
            scores = {
                name: Scores(label, *file[name], *rest, predictions=file.get(_PREDICTIONS + name))  # type: ignore[misc]
                for name, (label, *rest) in labels.items()
            }
        return cls(scores, details)
