"""The winner of a contest, for the user's own new rows."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from permlab.data.files.dataset import Dataset
from permlab.data.files.in_memory import new_rows_in_memory
from permlab.data.rows import Rows
from permlab.errors import SettingError
from permlab.scoring.metrics import Scorer
from permlab.seeds import derive_seed
from permlab.verdict.calibration import Outputs, Tuning, answers_for, calibrated
from permlab.verdict.entrant_outputs import outputs_of
from permlab.verdict.learner_rows import for_learners
from permlab.verdict.panel import Entrant
from permlab.verdict.threads import in_threads

_MOST_VALUES = 5_000_000


@dataclass(frozen=True)
class BestLearner:
    """A feature is a function of training rows and new ones together, so it is trained at each call."""

    dataset: Dataset
    entrant: Entrant
    tuning: Tuning
    scorer: Scorer
    seed: int

    def predict(self, X: Any) -> Any:
        outputs, index = self._outputs(X)
        if self.scorer.reads in ("value", "class"):
            answers = answers_for(self.scorer, outputs, self.tuning)
        else:
            answers = calibrated(outputs, self.tuning.strength).argmax(1)
        return indexed(as_labels(self.dataset.labels, answers) if self.dataset.labels else answers, index)

    def predict_proba(self, X: Any) -> Any:
        if not self.dataset.labels:
            raise SettingError("These labels are amounts, which have no probabilities: use predict.")
        outputs, index = self._outputs(X)
        return indexed(calibrated(outputs, self.tuning.strength), index, self.dataset.labels)

    def _training_rows(self) -> Rows:
        """All, or of windows and prefixes as many as can be held: at even steps they could all be Mondays."""
        rows = self.dataset.rows
        share = 1 if rows.offsets is None else _MOST_VALUES / (rows.lengths.sum() * sum(rows.widths))
        lots = np.random.default_rng(derive_seed(self.seed, "predict")).random(len(rows))
        return rows.take(np.flatnonzero(lots < share))

    def _outputs(self, X: Any) -> tuple[Outputs, list[Any] | None]:
        known, (new, index) = self._training_rows(), new_rows_in_memory(X, self.dataset)
        rows = for_learners(Rows.joined([known, new]), len(known))
        if (rows.widths[1] if self.entrant.input == "numbers" else np.inf) < for_learners(known, len(known)).widths[1]:
            raise SettingError("X holds a word where the training rows have only numbers: mend it.")
        if unknown := sorted(set(new.tokens or []) - {"", *(known.tokens or [])}):
            warnings.warn(f"X has tokens that training lacks: {len(unknown):,}, such as {unknown[0]!r}.", stacklevel=4)

        def fit(entrant: Entrant) -> Outputs:
            return next(outputs_of([entrant], rows, known.targets, len(self.dataset.labels), self.seed))

        return in_threads(fit, [self.entrant], len(rows.owner))[0], index


def as_labels(labels: list[Any], numbers: np.ndarray) -> np.ndarray:
    return np.array(labels, object if len(set(map(type, labels))) > 1 else None)[numbers]


def indexed(values: np.ndarray, index: list[Any] | None, columns: list[Any] | None = None) -> Any:
    """A table of events has no line for each answer, so its answers go by the names of its sequences."""
    if index is None:
        return values
    import pandas

    return pandas.DataFrame(values, index, columns) if columns else pandas.Series(values, index)
