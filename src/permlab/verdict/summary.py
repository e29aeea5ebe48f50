"""Turn a decision into the dictionary of numbers and sentences that summary.json stores and every report shows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from permlab.phrases import figure, with_interval
from permlab.scoring.intervals import Interval
from permlab.scoring.metrics import ACCURACY, BALANCED_ACCURACY, LOG_LOSS, MAE, NDCG, Scorer
from permlab.scoring.objective import is_skewed
from permlab.verdict.comparison import (
    AWARE,
    BASELINE,
    BLIND,
    LAST_VALUE,
    SEASONAL,
    STRICTLY_TIMED,
    TIMED,
    Comparison,
    Evidence,
)
from permlab.verdict.decision import Decision, shows_a_gain

_MANY_GROUPS = 30
_MAX_SHARE_OF_GAIN_MISSED = 1 / 3  # by a view that the sentence calls enough
_NOTABLE_SKEW = 0.03  # accuracy minus balanced accuracy
_VIEW_OF_ROLE = {BLIND: "bag", "ends": "ends", "neighbours": "neighbours", AWARE: "everything"}
_BASELINE_NAMES = {"value": "constant", "rank": "popularity"}  # by what the metric reads
_LADDER_KEYS = {
    BASELINE: "no input",
    BLIND: "the bag of elements",
    "ends": "with the first and last",
    "neighbours": "with neighbouring pairs",
    AWARE: "everything",
}
# How "Order helps" continues, by the simplest role that is sufficient.
_ADVICE = {
    BLIND: ", but by less than the margin, so the bag of elements is enough",
    LAST_VALUE: ", but the last value is enough",
    SEASONAL: ", but the seasonal naive forecast is enough",
    "ends": ", but the bag with a row's first and last elements is enough",
    "neighbours": ", but knowing which elements are neighbours is enough",
    AWARE: ", and a model needs to see the whole row",
}


class Timing(NamedTuple):
    """How much a learner gains from the gaps in time between events, beyond what it gains from their order.

    Attributes:
        gain: The gain, in the answer's metric.
        interval: Its 95% interval.
        sentence: The result in words.
        bits: For classes, the gain in log loss, in bits per row.
        bits_interval: Its 95% interval.

    Example:
        >>> low, high = answer.timing.interval
        >>> timing_helps = low > 0
    """

    gain: float
    interval: tuple[float, float]
    sentence: str
    bits: float | None = None
    bits_interval: tuple[float, float] | None = None


def summarise(evidence: Evidence, decision: Decision) -> dict[str, Any]:
    """Return one entry of `comparisons` in summary.json, without the findings."""
    first = evidence.first
    scorer = first.scorer
    gain = first.gain()
    cost = first.shuffling_cost()
    bits = evidence.second.gain() if evidence.second.scorer == LOG_LOSS else None
    return {
        "verdict": decision.verdict,
        "sentence": _sentence(evidence, decision),
        "gains": _gains_in_words(evidence),
        "caveats": list(_cautions(evidence, decision)),
        "shown_by": decision.shown_by and decision.shown_by.scorer.name,
        "enough": _enough(first, decision),
        "margin": decision.margins[scorer],
        "rows_needed": decision.rows_needed,
        "examples": evidence.examples,
        "metric": f"test/{scorer.name}",
        "metric_title": scorer.title,
        "has_classes": scorer.has_classes,
        "gain": gain.mean,
        "interval": gain[1:],
        "bits": bits and bits.mean,
        "bits_interval": bits and bits[1:],
        **{role: {"label": first.best[role].name, "score": first.score(role), "runs": []} for role in (BLIND, AWARE)},
        "loss_on_shuffled_rows": {"mean": cost.mean, "interval": cost[1:]},
        "chance": evidence.chance,
        "test_groups": _count_groups(first),
        "views": {comparison.scorer.name: _table(comparison) for comparison in evidence.comparisons},
        "ladder": _ladder(first),
        "bits_ladder": _ladder(evidence.second) if bits else {},
        "where": None,  # None means that nothing was looked for
        "patterns": None,
    }


def summarise_timing(evidence: Evidence) -> Timing:
    """Report what the gaps in time add, for rows that have times."""
    scorer = evidence.first.scorer
    if STRICTLY_TIMED in evidence.first.best:
        gain, bits = (each.gain(TIMED, AWARE, STRICTLY_TIMED) for each in (evidence.first, evidence.second))
        sentence = f"The gain in {scorer.title} from the events' timing, beyond their order, is {with_interval(*gain)}."
        if evidence.second.scorer == LOG_LOSS:
            sentence += f" In bits per row, it is {with_interval(*bits)}."
        if scorer == NDCG:
            sentence += " The rankers use timing only to give recent items more weight, so they may miss other effects."
    else:
        gain = bits = Interval(0.0, 0.0, 0.0)
        sentence = "The events are evenly spaced, so their timing adds nothing to their order."
    if evidence.second.scorer == LOG_LOSS:
        return Timing(gain.mean, gain[1:], sentence, bits.mean, bits[1:])
    return Timing(gain.mean, gain[1:], sentence)


def _count_groups(comparison: Comparison) -> int:
    return len(np.unique(comparison.paired_test.groups))


def _enough(comparison: Comparison, decision: Decision) -> str | None:
    """Return the simplest view that is sufficient, or None if that is unknown."""
    if decision.verdict == "no_gain":
        return "bag"
    if decision.shown_by and _has_middle_views(comparison):
        return next(_VIEW_OF_ROLE[role] for role in decision.sufficient if role in _VIEW_OF_ROLE)
    return None


def _has_middle_views(comparison: Comparison) -> bool:
    """Return False for trained runs without quick learners, which score no view between the bag and everything."""
    return "ends" in comparison.best


def _ladder(comparison: Comparison) -> dict[str, float]:
    return {key: comparison.score(role) for role, key in _LADDER_KEYS.items() if role in comparison.best}


def _table(comparison: Comparison) -> dict[str, Any]:
    """Return a line for each baseline and view, with its score and its gain over the previous line."""
    scorer = comparison.scorer
    views = _VIEW_OF_ROLE | {BASELINE: _BASELINE_NAMES.get(scorer.reads, "majority class")}
    roles = comparison.roles
    if LAST_VALUE in roles:
        # No naive forecast includes another. They are sorted so that the best comes last, as the one to beat.
        n_naive = roles.index("ends")
        roles[:n_naive] = sorted(roles[:n_naive], key=comparison.score, reverse=True)
    lines = []
    previous = None
    for role in roles:
        line = {"view": views.get(role, role), "learner": comparison.best[role].name, "score": comparison.score(role)}
        if previous:
            line["gain"], line["low"], line["high"] = comparison.gain(role, over=previous, strict_role=None)
        lines.append(line)
        previous = role
    return {"title": scorer.title, "higher_is_better": scorer.sign > 0, "lines": lines}


def _sentence(evidence: Evidence, decision: Decision) -> str:
    first = evidence.first
    shown_by = decision.shown_by
    if decision.verdict == "no_gain":
        margin = _with_unit(decision.margins[first.scorer], first.scorer)
        return f"No gain, so the bag of elements is enough: for these learners, order is worth under {margin}."
    if not shown_by:
        return f"Inconclusive: {_why_inconclusive(decision)}."

    advice = _advice(evidence, decision)
    scorer = shown_by.scorer
    if scorer == LOG_LOSS:
        title = first.scorer.title
        rise = f"and {title} may rise too" if first.gain().low > 0 else f"though {title} does not clearly rise"
        effect = f"adds {figure(shown_by.gain().mean)} bits of information per row, {rise}"
    else:
        verb = "raises" if scorer.sign > 0 else "lowers"
        title = "the mean error" if scorer == MAE else scorer.title
        effect = f"{verb} {title} from {figure(shown_by.score(BLIND))} to {figure(shown_by.score(AWARE))}"
    return f"Order helps{advice} (order {effect})."


def _advice(evidence: Evidence, decision: Decision) -> str:
    """Say which view is enough, unless it misses much of the gain and only seems enough because test rows are few."""
    role = decision.sufficient[0]
    for comparison in evidence.comparisons:
        if not _has_middle_views(comparison):
            return ""
        allowed = decision.margins.get(comparison.scorer)
        if not allowed:  # this metric does not decide
            continue
        if role != BLIND and shows_a_gain(comparison):
            allowed = min(allowed, _MAX_SHARE_OF_GAIN_MISSED * comparison.gain().mean)
        if comparison.gain(over=role).mean >= allowed:
            return ""
    return _ADVICE[role]


def _why_inconclusive(decision: Decision) -> str:
    if decision.only_tells_the_date:
        return (
            "order predicts the label, but not clearly among rows from the same period, so it may only tell the date, "
            "as it would if the process changed at some point"
        )
    comparison = decision.unsettled[0]
    scorer = comparison.scorer
    gain = comparison.gain()
    size = _with_unit(gain.mean, scorer)
    if gain.low > 0 and comparison.shuffling_cost().low <= 0:
        finding = f"the best learner beats the blind one by {size}, but shuffling the rows does not clearly hurt it"
    elif gain.mean >= decision.margins[scorer]:
        finding = f"order seems to gain {size}, but the test rows cannot confirm it"
    else:
        finding = f"a gain of up to {_with_unit(gain.high, scorer)} is neither shown nor ruled out"
    if decision.rows_needed is None:
        return f"{finding}, and more examples would not settle it, since the learners already use only a sample"
    return f"{finding}, and about {decision.rows_needed:,} examples would settle it"


def _with_unit(gain: float, scorer: Scorer) -> str:
    if scorer == LOG_LOSS:
        return f"{figure(gain)} bits per row"
    if scorer.is_in_points:
        return f"{100 * gain:.1f} points of {scorer.title}"
    return f"{figure(gain)} in {scorer.title}"


def _gains_in_words(evidence: Evidence) -> str:
    text = ""
    for comparison in evidence.comparisons:
        unit = "bits per row" if comparison.scorer == LOG_LOSS else comparison.scorer.title
        text += f"In {unit}, order gains {with_interval(*comparison.gain())}. "
    return text + "These learners give a lower bound: a better model may gain more."


def _cautions(evidence: Evidence, decision: Decision) -> Iterator[str]:
    first = evidence.first
    scorer = first.scorer
    targets = evidence.targets
    helps = decision.shown_by is not None
    if decision.only_tells_the_date and decision.verdict == "inconclusive":
        yield "Look for such a change in the report's gain by period, and ask again with only the rows after it."
    if not helps and evidence.second.scorer not in decision.margins and shows_a_gain(evidence.second):
        yield f"Order does lower the log loss, so it tells something that {scorer.title} does not show."
    yield from evidence.cautions
    groups = _count_groups(first)
    if not helps and groups < _MANY_GROUPS:
        yield f"There are only {groups} independent test groups, so only a large effect could show."
    if scorer == ACCURACY and targets is not None and is_skewed(len(np.unique(targets)), evidence.chance):
        weights = BALANCED_ACCURACY.weights(targets)
        blind, aware = (np.average(first.best[role].test.mean(0), weights=weights) for role in (BLIND, AWARE))
        if first.score(AWARE) - aware > _NOTABLE_SKEW:
            yield (
                f"The classes are imbalanced. The same predictions have a balanced accuracy of {figure(blind)} without "
                f"order and {figure(aware)} with it. To favour rare classes, set metric=balanced_accuracy or "
                "metric=auroc."
            )
    best = max(scorer.sign * first.score(role) for role in (BLIND, AWARE))
    if not helps and best <= scorer.sign * evidence.chance + 1e-12:
        yield f"No learner beat the best constant prediction on the test rows, so {scorer.title} says little here."
