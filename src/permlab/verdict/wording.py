"""A verdict in words: its sentence, its gains and its cautions."""

from collections.abc import Iterator

import numpy as np

from permlab.phrases import figure, with_interval
from permlab.scoring.metrics import ACCURACY, BALANCED_ACCURACY, LOG_LOSS, MAE, Scorer
from permlab.scoring.objective import is_skewed
from permlab.verdict.comparison import AWARE, BLIND, LAST_VALUE, SEASONAL, Comparison, Evidence
from permlab.verdict.decision import Decision, shows_a_gain

_MANY_GROUPS = 30
_MOST_OF_GAIN_MISSED = 1 / 3
_NOTABLE = 0.03  # by which accuracy flatters balanced accuracy
_WHAT_TO_BUILD = {
    BLIND: ", but by less than the margin, so the bag of elements is enough",
    LAST_VALUE: ", but the last value is enough",
    SEASONAL: ", but the seasonal naive forecast is enough",
    "ends": ", but the bag with a row's first and last elements is enough",
    "neighbours": ", but the bag with neighbouring pairs is enough",
    AWARE: ", and it takes a learner that sees the whole row, such as {winner}",
}


def verdict_in_words(evidence: Evidence, decision: Decision) -> str:
    main, shown_by = evidence.comparisons[0], decision.shown_by
    if decision.verdict == "no_gain":
        margin = _with_unit(decision.margins[main.scorer], main.scorer)
        return f"No gain, so the bag of elements is enough: for these learners, order is worth under {margin}."
    if not shown_by:
        return f"Inconclusive: {_why_inconclusive(decision)}."
    start = f"Order helps{_what_to_build(evidence, decision)}"
    scorer = shown_by.scorer
    if scorer == LOG_LOSS:
        accuracy = "and accuracy may rise too" if main.gain().low > 0 else "though accuracy does not clearly rise"
        return f"{start}: order adds {figure(shown_by.gain().mean)} bits of information a row, {accuracy}."
    title = "the mean error" if scorer == MAE else scorer.title
    scores = f"from {figure(shown_by.score(BLIND))} to {figure(shown_by.score(AWARE))}"
    return f"{start}: order {'raises' if scorer.sign > 0 else 'lowers'} {title} {scores}."


def _what_to_build(evidence: Evidence, decision: Decision) -> str:
    """Nothing, where a view seems enough only because the test rows are few, or misses much of the gain."""
    role = decision.sufficient[0]
    for comparison in evidence.comparisons:
        if "ends" not in comparison.best:
            return ""
        margin = decision.margins.get(comparison.scorer)
        if margin and comparison.gain(over=role).mean >= _allowed_shortfall(role, comparison, margin):
            return ""
    shown_by = decision.shown_by or evidence.comparisons[0]
    return _WHAT_TO_BUILD[role].format(winner=shown_by.best[AWARE].name)


def _allowed_shortfall(role: str, comparison: Comparison, margin: float) -> float:
    if role == BLIND or not shows_a_gain(comparison):
        return margin
    return min(margin, _MOST_OF_GAIN_MISSED * comparison.gain().mean)


def _why_inconclusive(decision: Decision) -> str:
    if decision.only_tells_the_date:
        return (
            "order predicts the label, but not clearly among rows of the same period, so it may only tell the date of "
            "a change in the process"
        )
    comparison = decision.unsettled[0]
    gain = comparison.gain()
    if gain.low > 0 and comparison.shuffling_cost().low <= 0:
        lead = _with_unit(gain.mean, comparison.scorer)
        finding = f"the best learner leads the blind one by {lead}, but shuffling the rows does not clearly hurt it"
    elif gain.mean >= decision.margins[comparison.scorer]:
        finding = f"order seems to gain {_with_unit(gain.mean, comparison.scorer)}, but the test rows cannot confirm it"
    else:
        finding = f"a gain of up to {_with_unit(gain.high, comparison.scorer)} is neither shown nor ruled out"
    if decision.rows_needed is None:
        return f"{finding}, and more examples would not settle it, since the learners take a sample"
    return f"{finding}, and about {decision.rows_needed:,} examples would settle it"


def _with_unit(gain: float, scorer: Scorer) -> str:
    if scorer == LOG_LOSS:
        return f"{figure(gain)} bits a row"
    if scorer.is_in_points:
        return f"{100 * gain:.1f} points of {scorer.title}"
    return f"{figure(gain)} in {scorer.title}"


def gains_in_words(evidence: Evidence) -> str:
    gains = [
        f"In {'bits' if each.scorer == LOG_LOSS else each.scorer.title}, order gains {with_interval(*each.gain())}."
        for each in evidence.comparisons
    ]
    return " ".join([*gains, "These learners give a lower bound: a better model may gain more."])


def cautions_about(evidence: Evidence, decision: Decision) -> Iterator[str]:
    main, last = evidence.comparisons[0], evidence.comparisons[-1]
    scorer, targets = main.scorer, evidence.targets
    if decision.only_tells_the_date and decision.verdict == "inconclusive":
        yield "Look for that change in the gain by period, and ask about the rows after it."
    if not decision.shown_by and last.scorer not in decision.margins and shows_a_gain(last):
        yield f"The gain in bits shows that order tells something that {scorer.title} does not show."
    yield from evidence.cautions
    if (groups := len(np.unique(main.paired_test.groups))) < _MANY_GROUPS and not decision.shown_by:
        yield f"There are only {groups} independent test groups, so only a large effect could show."
    if scorer == ACCURACY and targets is not None:
        weights = BALANCED_ACCURACY.weights(targets)
        blind, aware = (np.average(main.best[role].test.mean(0), weights=weights) for role in (BLIND, AWARE))
        if is_skewed(len(np.unique(targets)), evidence.chance) and main.score(AWARE) - aware > _NOTABLE:
            yield (
                f"The classes are skewed. The same answers have a balanced accuracy of {figure(blind)} blind and "
                f"{figure(aware)} with order. To favour the rare classes, set metric=balanced_accuracy or metric=auroc."
            )
    best = max(scorer.sign * main.score(role) for role in (BLIND, AWARE))
    if not decision.shown_by and best <= scorer.sign * evidence.chance + 1e-12:
        yield f"Neither side beat the best constant answer for the test rows, so {scorer.title} says little here."
