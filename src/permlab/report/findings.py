"""A test set's results in a few sentences. Nothing is called better or best unless an interval shows it."""

from collections.abc import Iterator

from permlab.report.differences import BETTER, NOT_SHOWN, WORSE, Comparer, Difference
from permlab.report.scores import ORDINARY, TestSet
from permlab.report.setups import Setup
from permlab.report.sweep_tables import blindness, chance_text, interval_text, score_text, signed
from permlab.report.table import number

_NEAR_CHANCE = 0.06  # of the way from chance to a perfect score
_MOST_LISTED = 4


def listed(setups: list[Setup], names: list[str]) -> str:
    labels = [setup.label(names) or setup.label(["model", "pe", "mask", "pool"]) for setup in setups]
    more = f"; and {len(labels) - _MOST_LISTED} more" if labels[_MOST_LISTED:] else ""
    return "; ".join(labels[:_MOST_LISTED]) + more


def findings(test_set: TestSet, comparer: Comparer, differences: list[Difference], against: str) -> str:
    """One paragraph, on the scores at the greatest length. It starts with what no training can mend.

    `against` is the baseline of the differences, such as "pe=rope".
    """
    length = test_set.lengths[-1]
    sentences = [
        *_about_ceilings(test_set),
        (f"at length {length}, " if length else "") + _about_scores(test_set, comparer, length),
        *_about_differences(test_set, [each for each in differences if each.length == length], against),
        *_about_training(test_set),
    ]
    first, *rest = sentences
    rest = [sentence[0].upper() + sentence[1:] for sentence in rest]
    return " ".join([f"On {test_set.title}, {first}", *rest])


def _about_ceilings(test_set: TestSet) -> Iterator[str]:
    for cap in sorted({setup.cap for setup in test_set.setups if setup.cap is not None}):
        capped = [setup for setup in test_set.setups if setup.cap == cap]
        is_by_design = all(setup.all_have("architectural") for setup in capped)
        subject = "a model" if is_by_design else "the trained model"
        limit = ", however long it trains" if is_by_design else ""
        yield (
            f"{subject} with {listed(capped, test_set.names)} cannot pass an accuracy of {number(cap)}{limit}: it is "
            f"blind to {' or '.join(dict.fromkeys(map(blindness, capped)))}, and the labels depend on that."
        )


def _about_scores(test_set: TestSet, comparer: Comparer, length: int) -> str:
    scored = test_set.at(length)
    metric = test_set.metric.name
    title = test_set.title_of(metric)
    absent = [setup for setup in test_set.setups if setup not in scored]
    if not scored:
        return f"no setup has a test {title}."
    low, high = (number(end(line.mean for line in scored.values())) for end in (min, max))
    if len(scored) == 1:
        (only,) = scored
        whose = f" ({only.label(test_set.names)})" if absent else ""
        text = f"the {title} is {score_text(test_set, only, metric, length)}{whose}."
    elif best := comparer.best(length):
        text = f"the best {title} is {score_text(test_set, best, metric, length)}, with {best.label(test_set.names)}."
    else:
        span = f"is {low}" if low == high else f"runs from {low} to {high}"
        has_seeds = any(line.seeds > 1 for line in scored.values())
        text = f"the {title} {span}" + (", and no setup is shown to be the best." if has_seeds else ".")
    if length and (chance := chance_text(test_set, length)):
        text += f" Chance there is {chance}."
    return text + (f" These have no score there: {listed(absent, test_set.names)}." if absent else "")


def _about_differences(test_set: TestSet, differences: list[Difference], against: str) -> Iterator[str]:
    tested = [each for each in differences if each.baseline and interval_text(each)]
    if len(tested) > _MOST_LISTED:
        found = [each.finding for each in tested]
        counts = ", ".join(f"{found.count(finding)} {finding}" for finding in (BETTER, WORSE, NOT_SHOWN))
        yield f"against {against}: {counts}."
        return
    for each in tested:
        assert each.baseline
        option, baseline = (listed([setup], test_set.names) for setup in (each.setup, each.baseline))
        remark = f" ({each.remark})" if each.remark else ""
        size = f"{signed(each.difference)}, with a 95% interval of {interval_text(each)}"
        yield f"against {baseline}, {option} differs by {size}: {each.finding}{remark}."


def _about_training(test_set: TestSet) -> Iterator[str]:
    """What the reader can do something about."""
    stuck = []
    for setup, line in test_set.at(ORDINARY).items():
        room = abs(float(test_set.metric.sign > 0) - line.chance)
        gain = test_set.metric.sign * (line.mean - line.chance)
        # Among many classes, a small score may yet be several times chance.
        if gain < min(_NEAR_CHANCE * room, line.chance) and set(setup.groups) == {"trivial"}:
            stuck.append(setup)
    if stuck:
        yield f"these are near chance though they see order, so train longer: {listed(stuck, test_set.names)}."
    for name in test_set.tuned:
        if at_edge := [setup for setup in test_set.setups if _could_gain(test_set, setup, name)]:
            yield f"the chosen {name} is at the edge of its grid, so widen that for {listed(at_edge, test_set.names)}."


def _could_gain(test_set: TestSet, setup: Setup, name: str) -> bool:
    is_perfect = test_set.validation[setup][0] == 1
    return test_set.is_at_edge(setup, name) and not is_perfect
