"""The rule that turns test scores into a verdict."""

from typing import NamedTuple

import numpy as np

from permlab.errors import SettingError
from permlab.scoring.intervals import ALPHA, t_margin
from permlab.scoring.metrics import LOG_LOSS, Scorer
from permlab.verdict.comparison import AWARE, BLIND, STRICTLY_AWARE, Comparison, Evidence

_MARGIN_IN_POINTS = 0.03  # for accuracy, F1 and AUROC
_MARGIN_AS_SHARE = 0.05  # of the blind side's error or NDCG, or of the labels' entropy
_MIN_MARGIN = 1e-9  # keeps the margin positive when the blind side makes no error
_POWER_FACTOR = 1.4  # an interval this many times narrower than a distance excludes it with 80% power
_MAX_PERIODS = 20
_MIN_PERIODS = 6
_MIN_ROWS_PER_PERIOD = 10
_PERIOD_ALPHA = 0.01  # stricter than ALPHA, since a sudden change makes one period look like a real gain


class Decision(NamedTuple):
    """A verdict and its reasons.

    Attributes:
        verdict: "helps", "no_gain" or "inconclusive".
        shown_by: The first comparison in which order helps, if there is one.
        main: That comparison, or otherwise the one in the first metric.
        margins: The smallest gain that matters, for each metric that decides.
        unsettled: The comparisons that do not rule out a gain as large as the margin.
        only_tells_the_date: Whether there was a gain, but it vanished within periods of time.
        sufficient: The roles that no richer role beats significantly and by the margin, simplest first.
        rows_needed: About how many examples would settle an inconclusive verdict. None if more would not help.
    """

    verdict: str
    shown_by: Comparison | None
    main: Comparison
    margins: dict[Scorer, float]
    unsettled: list[Comparison]
    only_tells_the_date: bool
    sufficient: list[str]
    rows_needed: int | None


def check_margin(margin: float | None, scorer: Scorer) -> None:
    """Refuse a margin that the metric cannot reach, since it would always give "no_gain"."""
    if margin and margin >= 1 and scorer.is_between_0_and_1:
        raise SettingError(
            f"margin={margin:g} is too large, since {scorer.title} lies between 0 and 1. For {margin:g} points, set "
            f"margin={margin / 100:g}."
        )


def decide(evidence: Evidence, margin: float | None = None) -> Decision:
    """Decide whether order helps.

    `margin` is the smallest gain in the first metric that matters. If it is given, "no_gain" has to rule out a gain in
    that metric only.
    """
    first = evidence.first
    deciding = [first] if evidence.is_metric_named else evidence.comparisons
    margins = {each.scorer: max(_default_margin(each, evidence), _MIN_MARGIN) for each in deciding}
    to_rule_out = deciding
    if margin:
        margins[first.scorer] = float(margin)
        to_rule_out = [first]
    unsettled = [each for each in to_rule_out if each.gain().high >= margins[each.scorer]]

    alpha = ALPHA / len(deciding)  # Bonferroni: the metrics share one false positive rate
    shown_by = next((each for each in deciding if shows_a_gain(each, alpha)), None)
    only_tells_the_date = bool(shown_by) and not _holds_within_periods(evidence)
    if only_tells_the_date:
        shown_by = None

    rows_needed = None
    if shown_by:
        verdict = "helps"
    elif unsettled:
        verdict = "inconclusive"
        if not (evidence.is_sampled or only_tells_the_date):
            rows_needed = _rows_needed(evidence.examples, unsettled, margins)
    else:
        verdict = "no_gain"

    sufficient = []
    for role in first.roles[first.roles.index(BLIND) :]:
        if not any(_is_beaten(role, each, margins[each.scorer]) for each in to_rule_out):
            sufficient.append(role)
    return Decision(
        verdict, shown_by, shown_by or first, margins, unsettled, only_tells_the_date, sufficient, rows_needed
    )


def shows_a_gain(comparison: Comparison, alpha: float = ALPHA) -> bool:
    """Return True if the aware side is significantly better, and scores significantly worse on shuffled rows.

    A gain that survives shuffling comes from something other than order.
    """
    if comparison.best[AWARE].is_blind:
        return False
    return comparison.gain(alpha=alpha).low > 0 and comparison.shuffling_cost(alpha).low > 0


def _default_margin(comparison: Comparison, evidence: Evidence) -> float:
    if comparison.scorer == LOG_LOSS:
        entropy = LOG_LOSS.chance(np.asarray(evidence.targets))
        return _MARGIN_AS_SHARE * entropy
    if comparison.scorer.is_in_points:
        return _MARGIN_IN_POINTS
    return _MARGIN_AS_SHARE * comparison.score(BLIND)


def _holds_within_periods(evidence: Evidence) -> bool:
    """Test whether order still predicts the label among rows of about the same date.

    When a process changes, both the order of its steps and the rate of an outcome may change. Order then predicts the
    outcome only by revealing the date. So each period gives the covariance of the aware side's corrections with the
    blind side's errors, and a t-test checks that their mean is positive. With no dates or few rows, return True.
    """
    starts = evidence.start_times
    if starts is None or len(starts) < _MIN_PERIODS * _MIN_ROWS_PER_PERIOD:
        return True
    # For classes, only the comparison in the second metric, the log loss, keeps the probabilities.
    blind, aware = (np.asarray(evidence.second.best[role].predictions) for role in (BLIND, AWARE))
    truth = np.asarray(evidence.targets)
    if blind.ndim > 1:
        truth = truth[:, None] == np.arange(blind.shape[1])
    corrections = aware - blind
    errors = truth - blind

    periods = min(_MAX_PERIODS, len(starts) // _MIN_ROWS_PER_PERIOD)
    covariances = []
    for period in np.array_split(starts.argsort(kind="stable"), periods):
        centred = corrections[period] - corrections[period].mean(0)
        covariances.append((centred * errors[period]).sum() / len(period))
    return bool(np.mean(covariances) > t_margin(float(np.std(covariances, ddof=1)), periods, _PERIOD_ALPHA))


def _is_beaten(role: str, comparison: Comparison, margin: float) -> bool:
    """Return True if a richer role is significantly better, and better by at least the margin."""
    richer = comparison.roles[comparison.roles.index(role) + 1 :]
    gains = (comparison.gain(each, over=role) for each in richer)
    return any(gain.low > 0 and gain.mean >= margin for gain in gains)


def _rows_needed(examples: int, unsettled: list[Comparison], margins: dict[Scorer, float]) -> int:
    """Estimate, to one significant digit, how many examples would show the gain or rule out the margin."""
    factor = 2.0  # less than twice the rows would seldom change the answer
    for comparison in unsettled:
        # If a blind learner filled both sides, more rows could still show a gain for the best one that uses order.
        gain = max(comparison.gain(role) for role in (AWARE, STRICTLY_AWARE) if role in comparison.best)
        distance = max(gain.mean, margins[comparison.scorer] - gain.mean)
        factor = max(factor, (_POWER_FACTOR * (gain.high - gain.mean) / distance) ** 2)
    return int(float(f"{examples * factor:.1g}"))
