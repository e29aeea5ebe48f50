"""What the quick learners' answer shows beside the verdict: where order matters, which patterns do, and some rows."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from permlab.scoring.metrics import LOG_LOSS
from permlab.verdict.comparison import AWARE, BLIND, RIVAL, Comparison
from permlab.verdict.decision import Decision
from permlab.verdict.example_rows import minimal_pairs, rows_with
from permlab.verdict.patterns import patterns_in
from permlab.verdict.periods import start_times
from permlab.verdict.positions import losses_by_position, standing_out
from permlab.verdict.selection import Selection
from permlab.verdict.series_evidence import as_dates, as_json_numbers, forecast, series_by_label

if TYPE_CHECKING:
    from permlab.verdict.quick_learners import QuickLearners

_PERIODS = 6


def findings_of(learners: "QuickLearners", selection: Selection, decision: Decision) -> dict[str, Any]:
    """By their keys in summary.json."""
    sample, tested = learners.sample, learners.folds.tested
    shown = decision.shown_by or selection.comparisons[0]
    found: dict[str, Any] = {"where": [], "patterns": [], "minimal_pairs": minimal_pairs(sample)}
    if sample.schema.forecast_channel is not None:
        found["forecast"] = forecast(sample, tested, shown)
        found["gain_by_period"] = _gain_by_period(learners, shown, sample.rows.moments[tested])
    elif sample.rows.values is not None:
        found["series"] = series_by_label(sample, learners.seed)
    if (starts := start_times(sample.rows.take(tested))) is not None and "forecast" not in found:
        found["gain_by_period"] = _gain_by_period(learners, shown, starts)
    if not decision.shown_by:
        return found

    # The log loss shows a cost that moves no row to another class.
    scorer = selection.comparisons[-1].scorer if learners.classes else shown.scorer
    losses = losses_by_position(learners, scorer, [winners[scorer, RIVAL] for winners in selection.winners])
    patterns = []
    if not selection.usual_winner(scorer, RIVAL).candidate.relative_to:  # where a level has the gain, no token does
        patterns = patterns_in(learners, selection.usual_winner(scorer, BLIND))
    return found | {
        "where": standing_out(losses),
        "where_unit": scorer.title,
        "loss_by_place": losses,
        "patterns": list(map(asdict, patterns)),
        "pattern_rows": [rows_with(sample, each) for each in patterns],
    }


def _gain_by_period(learners: "QuickLearners", comparison: Comparison, times: np.ndarray) -> dict[str, Any]:
    """The two sides' scores among equally many test rows at a time, from the earliest on."""
    scorer, targets = comparison.scorer, learners.targets[learners.folds.tested]
    periods = np.array_split(times.argsort(kind="stable"), _PERIODS)
    gains = []
    for period in periods:
        scores = []
        for role in (BLIND, AWARE):
            predictions = np.asarray(comparison.best[role].predictions)[period]
            if scorer == LOG_LOSS:
                predictions = predictions[np.arange(len(period)), targets[period]]
            scores.append(scorer.score(predictions, targets[period]))
        gains.append(scorer.sign * (scores[1] - scores[0]))
    starts = as_dates(learners.sample, times[[period[0] for period in periods]])
    return {"metric_title": scorer.title, "starts": starts, "gains": as_json_numbers(np.array(gains))}
