"""The one rule that turns test scores into a verdict."""

from typing import NamedTuple

import numpy as np

from permlab.errors import SettingError
from permlab.scoring.intervals import ALPHA
from permlab.scoring.metrics import LOG_LOSS, Scorer
from permlab.verdict.comparison import AWARE, BLIND, RIVAL, Comparison, Evidence
from permlab.verdict.periods import holds_within_periods

_MARGIN_IN_POINTS = 0.03  # of accuracy, F1 or AUROC
_MARGIN_AS_SHARE = 0.05  # of the blind side's error or NDCG, or of the labels' entropy
_SMALLEST_MARGIN = 1e-9  # a blind side with no error leaves none to gain
_FOR_POWER = 1.4  # an interval so many times narrower than the distance excludes it four times in five


class Decision(NamedTuple):
    verdict: str  # "helps", "no_gain" or "inconclusive"
    shown_by: Comparison | None  # the first in which order helps
    margins: dict[Scorer, float]  # the smallest gain that matters, in each metric that decides
    unsettled: list[Comparison]  # those in which a gain of the margin is not ruled out
    only_tells_the_date: bool  # whether a gain was shown, but vanishes within periods of time
    sufficient: list[str]  # the roles that no richer one beats clearly and by the margin, from the simplest on
    rows_needed: int | None  # about how many examples would settle an inconclusive verdict, if more would


def check_margin(margin: float | None, scorer: Scorer) -> None:
    """No share can rise by 1, so such a margin would always give "no_gain"."""
    if margin and margin >= 1 and scorer.is_share:
        raise SettingError(
            f"margin={margin:g} is too large, since {scorer.title} lies between 0 and 1. For {margin:g} points, set "
            f"margin={margin / 100:g}."
        )


def decide(evidence: Evidence, margin: float | None = None) -> Decision:
    """`margin` is the smallest gain in the first metric that matters. If given, it alone has to be ruled out."""
    deciding = evidence.comparisons[:1] if evidence.is_metric_named else evidence.comparisons
    margins = {each.scorer: max(_default_margin(each, evidence), _SMALLEST_MARGIN) for each in deciding}
    if margin:
        margins[deciding[0].scorer] = float(margin)
    to_rule_out = deciding[:1] if margin else deciding
    unsettled = [each for each in to_rule_out if each.gain().high >= margins[each.scorer]]

    error = ALPHA / len(deciding)  # the metrics share one chance of a false "helps"
    shown_by = next((each for each in deciding if shows_a_gain(each, error)), None)
    only_tells_the_date = bool(shown_by) and not holds_within_periods(evidence)
    if only_tells_the_date:
        shown_by = None

    if shown_by:
        verdict = "helps"
    elif unsettled:
        verdict = "inconclusive"
    else:
        verdict = "no_gain"
    roles = deciding[0].roles[deciding[0].roles.index(BLIND) :]
    sufficient = [
        role for role in roles if not any(_is_beaten(role, each, margins[each.scorer]) for each in to_rule_out)
    ]
    would_settle = verdict == "inconclusive" and not (evidence.is_sampled or only_tells_the_date)
    rows_needed = _rows_needed(evidence.examples, unsettled, margins) if would_settle else None
    return Decision(verdict, shown_by, margins, unsettled, only_tells_the_date, sufficient, rows_needed)


def shows_a_gain(comparison: Comparison, error: float = ALPHA) -> bool:
    """A gain counts only if its winner sees order and shuffling costs it. Otherwise it comes from something else."""
    if comparison.best[AWARE].is_blind:
        return False
    return comparison.gain(error=error).low > 0 and comparison.shuffling_cost(error).low > 0


def _default_margin(comparison: Comparison, evidence: Evidence) -> float:
    if comparison.scorer == LOG_LOSS:
        return _MARGIN_AS_SHARE * LOG_LOSS.chance(np.asarray(evidence.targets))  # which is the labels' entropy
    if comparison.scorer.is_in_points:
        return _MARGIN_IN_POINTS
    return _MARGIN_AS_SHARE * comparison.score(BLIND)


def _is_beaten(role: str, comparison: Comparison, margin: float) -> bool:
    richer = comparison.roles[comparison.roles.index(role) + 1 :]
    gains = (comparison.gain(each, over=role) for each in richer)
    return any(gain.low > 0 and gain.mean >= margin for gain in gains)


def _rows_needed(examples: int, unsettled: list[Comparison], margins: dict[Scorer, float]) -> int:
    """How many examples would show the gain or rule out the margin, if the estimates stayed as they are."""
    factors = [2.0]  # fewer further rows would seldom change the answer
    for comparison in unsettled:
        # Where a blind learner won both sides, the rival's gain is the one that more rows could show.
        gain = max(comparison.gain(role) for role in (AWARE, RIVAL) if role in comparison.best)
        distance = max(gain.mean, margins[comparison.scorer] - gain.mean)
        factors.append((_FOR_POWER * (gain.high - gain.mean) / distance) ** 2)
    return int(float(f"{examples * max(factors):.1g}"))
