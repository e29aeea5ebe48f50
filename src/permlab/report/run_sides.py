"""A trained setup as a side of the verdict, by any scorer."""

from typing import NamedTuple

import numpy as np

from permlab.report.runs import Run
from permlab.report.setups import Setup
from permlab.scoring.metrics import LOG_LOSS, Scorer
from permlab.verdict.calibration import Outputs, answers_for, best_tuning, merits_of
from permlab.verdict.rule import Side

_OF_TEST_ROWS = ("outputs", "shuffled_outputs")


class _Scored(NamedTuple):
    scores: np.ndarray
    shuffled: np.ndarray
    merit: float


def merit_of(setup: Setup, scorer: Scorer) -> tuple[float, ...]:
    """On the validation rows, with higher being better. The loss breaks a tie."""
    own_score, loss = setup.validation_score(scorer.metric)
    return own_score if scorer.name == setup.objective.metric else side_of(setup, "", scorer).merit, loss


def side_of(setup: Setup, label: str, scorer: Scorer) -> Side:
    scores, shuffled, merits = zip(*(_scored(run, scorer) for run in setup.runs), strict=True)
    return Side(label, np.stack(scores), np.stack(shuffled), float(np.nan_to_num(np.mean(merits))))


def _scored(run: Run, scorer: Scorer) -> _Scored:
    """It is tuned on its validation rows, as a quick learner is on held-out ones."""
    by_row = run.on_disk.test_rows
    if scorer.name == run.result.objective.metric:
        scores, shuffled = (by_row[name].astype(np.float64) for name in ("score", "shuffled"))
        return _Scored(scores, shuffled, run.validation_score(scorer.metric)[0])
    targets, held_out = by_row["target"], by_row["validation_target"]

    def outputs(name: str) -> Outputs:
        values = by_row[name].astype(np.float64)
        return Outputs(values, np.bincount(held_out, minlength=values.shape[1]) if scorer.has_classes else np.empty(0))

    needed = {scorer, LOG_LOSS} if scorer.has_classes else {scorer}
    merits = {each: merits_of(each, outputs("validation_outputs"), held_out) for each in needed}
    answers = (answers_for(scorer, outputs(name), best_tuning(scorer, merits), targets) for name in _OF_TEST_ROWS)
    scores, shuffled = (scorer.by_row(each, targets) for each in answers)
    return _Scored(scores, shuffled, merits[scorer].max())
