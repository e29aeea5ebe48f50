"""What the quick learners report beside the verdict: the positions at which order matters, and the gain over time."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from permlab.data.holdouts import Split
from permlab.data.rows import Rows
from permlab.scoring.intervals import PairedTest
from permlab.scoring.metrics import LOG_LOSS, Scorer
from permlab.scoring.stretches import Stretch, WindowLoss, costliest, drops_by_position, windows_over
from permlab.seeds import derive_seed
from permlab.verdict import examples
from permlab.verdict.calibration import metric_inputs
from permlab.verdict.comparison import AWARE, BLIND, STRICTLY_AWARE, Comparison, Evidence
from permlab.verdict.decision import Decision
from permlab.verdict.fitting import LearnerFamily
from permlab.verdict.patterns import find_patterns
from permlab.verdict.selection import BestCandidate, Selection
from permlab.verdict.threads import in_threads

_PERIODS = 6
# Limits on the test rows in which each window of positions is reordered.
_MIN_ROWS = 100
_MAX_ROWS = 1500
_MAX_VALUES = 1_000_000  # over all reordered copies
_RETRY_FACTOR = 3  # a window that seems to stand out, but not significantly, is tested on this many times the rows
# A window stands out at this many times the median cost. A pair at random positions already costs twice as much at the
# ends of a row.
_STANDS_OUT = 3


def collect_findings(
    learners: LearnerFamily, selection: Selection, evidence: Evidence, decision: Decision
) -> dict[str, Any]:
    """Return the findings by their keys in summary.json. Positions and patterns are looked for only if order helps."""
    sample = learners.sample
    comparison = decision.main
    findings: dict[str, Any] = {"where": [], "patterns": [], "minimal_pairs": examples.minimal_pairs(sample)}
    times = evidence.start_times
    if sample.schema.forecast_channel is not None:
        test_rows = learners.folds.test_rows
        times = sample.rows.label_times[test_rows]
        findings["forecast"] = examples.forecast(sample, test_rows, comparison)
    elif sample.rows.values is not None:
        findings["series"] = examples.series_by_label(sample, learners.seed)
    if times is not None:
        findings["gain_by_period"] = _gain_by_period(learners, comparison, times)
    if not decision.shown_by:
        return findings

    # Unlike accuracy, the log loss also shows a cost that changes no predicted class.
    scorer = LOG_LOSS if learners.n_classes else comparison.scorer
    costs = _costs_by_position(learners, scorer, [best[scorer, STRICTLY_AWARE] for best in selection.by_split])
    patterns = []
    # If the gain comes from following a level, no pattern of tokens explains it.
    if not selection.most_often_best(scorer, STRICTLY_AWARE).candidate.relative_to:
        patterns = find_patterns(learners, selection.most_often_best(scorer, BLIND))
    return findings | {
        "where": _standing_out(costs),
        "where_unit": scorer.title,
        "loss_by_place": costs,
        "patterns": list(map(asdict, patterns)),
        "pattern_rows": [examples.rows_for_pattern(sample, pattern) for pattern in patterns],
    }


def _gain_by_period(learners: LearnerFamily, comparison: Comparison, times: np.ndarray) -> dict[str, Any]:
    """Cut the test rows into successive periods of equally many rows, and return the gain in each."""
    scorer = comparison.scorer
    targets = learners.targets[learners.folds.test_rows]
    sides = [np.asarray(comparison.best[role].predictions) for role in (BLIND, AWARE)]
    if scorer == LOG_LOSS:
        sides = [probabilities[np.arange(len(targets)), targets] for probabilities in sides]
    periods = np.array_split(times.argsort(kind="stable"), _PERIODS)
    blind, aware = (np.array([scorer.score(side[period], targets[period]) for period in periods]) for side in sides)
    return {
        "metric_title": scorer.title,
        "starts": examples.format_times(learners.sample, times[[period[0] for period in periods]]),
        "gains": examples.json_numbers(scorer.sign * (aware - blind)),
    }


def _costs_by_position(learners: LearnerFamily, scorer: Scorer, selected: list[BestCandidate]) -> list[WindowLoss]:
    """Measure the drop in score when each window of positions is reordered. `selected` has one for each test split."""
    windows = windows_over(learners.rows.lengths)
    all_test_rows = learners.folds.test_rows

    def reorder_and_predict(job: tuple[Split, BestCandidate]) -> np.ndarray:
        """Return the metric's inputs with shape (1 + windows, test rows). The unchanged rows come first."""
        (training, test), (candidate, calibration, _) = job
        rng = np.random.default_rng(derive_seed(learners.seed, "where", int(test[0])))
        original = learners.rows.take(test)
        copies = [original, *(_reordered(original, first, last, rng) for first, last in windows)]
        rows = Rows.joined([learners.rows.take(training), *copies])
        _, predictions = next(learners.fit_and_predict([candidate], training, rows))
        targets = np.tile(learners.targets[test], len(copies))
        return metric_inputs(scorer, predictions, calibration, targets).reshape(-1, len(test))

    def measure(rows_wanted: int) -> list[WindowLoss]:
        rng = np.random.default_rng(derive_seed(learners.seed, "where"))
        jobs: list[tuple[Split, BestCandidate]] = []
        for (training, test), best in zip(learners.folds.test, selected, strict=True):
            if not jobs or rows_wanted > len(test) / 2:  # use as few splits as possible, since each costs a fit
                jobs.append((Split(training, rng.permutation(test)[:rows_wanted]), best))
                rows_wanted -= len(test)
        inputs = np.hstack(in_threads(reorder_and_predict, jobs, learners.fit_size))
        test_rows = np.concatenate([split.held_out for split, _ in jobs])
        scores = np.array([scorer.by_row(copy, learners.targets[test_rows]) for copy in inputs])
        return drops_by_position(
            PairedTest(scorer, learners.groups[all_test_rows.searchsorted(test_rows)]), scores, windows
        )

    row_size = learners.fit_size / len(learners.rows)
    n_rows = int(np.clip(_MAX_VALUES / (row_size * (1 + len(windows))), _MIN_ROWS, _MAX_ROWS))
    costs = measure(n_rows)
    more_rows = min(_RETRY_FACTOR * n_rows, _MAX_ROWS, len(all_test_rows))
    seems_to_stand_out = any(cost.loss > _STANDS_OUT * _median(costs) for cost in costs)
    if more_rows > n_rows and seems_to_stand_out and not _standing_out(costs):
        return measure(more_rows)
    return costs


def _standing_out(costs: list[WindowLoss]) -> list[Stretch]:
    """Return the costliest of the windows that cost far more than the median. If all cost alike, there are none."""
    median = _median(costs)
    return costliest([cost for cost in costs if cost.low > median and cost.loss > _STANDS_OUT * median])


def _median(costs: list[WindowLoss]) -> float:
    return float(np.median([cost.loss for cost in costs] or [0]))


def _reordered(rows: Rows, first: int, last: int, rng: np.random.Generator) -> Rows:
    """Shuffle a window of positions in each row. A window of one position is swapped with a random other position."""
    order = np.arange(rows.size)
    moving = np.flatnonzero((first <= rows.place) & (rows.place <= last))
    owners = rows.owner[moving]
    if first < last:
        order[moving] = moving[(owners + rng.random(len(moving))).argsort()]
    else:
        lengths = rows.lengths[owners]
        partners = rows.starts[owners] + (first + rng.integers(1, np.maximum(lengths, 2))) % lengths
        order[moving] = partners
        order[partners] = moving
    return replace(rows.with_elements(order, rows.lengths), times=rows.times)
