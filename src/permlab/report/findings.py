"""The sentences of a report: what the scores show, and what to know before trusting them.

No setup is called better or best unless an interval shows it.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath

from permlab.report.differences import BETTER, NOT_SHOWN, WORSE, Difference
from permlab.report.results import Results
from permlab.report.runs import code_digests, disagreements
from permlab.report.scores import ORDINARY, TestSet
from permlab.report.setups import Setup, varying
from permlab.report.sweep_tables import blindness, chance_text, interval_text, main_score, signed
from permlab.report.table import number

_NEAR_CHANCE = 0.06  # as a share of the way from chance to a perfect score
_MAX_LISTED = 4
_MAX_DIFFERENCES = 2  # more are only counted, and the table of differences has them


def listed(setups: list[Setup], names: list[str]) -> str:
    """List setups by their values of the named settings. Beyond the first few, they are only counted."""
    labels = [setup.label(names) or setup.label(["model", "pe", "mask", "pool"]) for setup in setups]
    if len(labels) > _MAX_LISTED:
        labels[_MAX_LISTED:] = [f"and {len(labels) - _MAX_LISTED} more"]
    return "; ".join(labels)


def findings(test_set: TestSet, differences: list[Difference], against: str) -> str:
    """Return a paragraph about the scores at the greatest length. Limits that no training can lift come first.

    `against` names the baseline of the differences, such as "pe=rope".
    """
    first, *rest = (
        *_about_ceilings(test_set),
        *_about_scores(test_set),
        *_about_differences(test_set, differences, against),
        *_advice(test_set),
    )
    capitalised = [sentence[0].upper() + sentence[1:] for sentence in rest]
    return " ".join([f"On {test_set.title}, {first}", *capitalised])


def _about_ceilings(test_set: TestSet) -> Iterator[str]:
    for ceiling in sorted({setup.tight_ceiling for setup in test_set.setups} - {None}):  # type: ignore[type-var]
        capped = [setup for setup in test_set.setups if setup.tight_ceiling == ceiling]
        is_by_design = all(setup.all_have("architectural") for setup in capped)
        subject = "a model" if is_by_design else "the trained model"
        forever = ", however long it trains" if is_by_design else ""
        blind_to = " or ".join(dict.fromkeys(map(blindness, capped)))
        setups = listed(capped, test_set.names)
        if len(capped) > 1:
            setups = f"any of these settings ({setups})"
        yield (
            f"{subject} with {setups} cannot exceed an accuracy of {number(ceiling)}{forever}: "
            f"it is blind to {blind_to}, and the labels depend on that."
        )


def _about_scores(test_set: TestSet) -> Iterator[str]:
    length = test_set.longest
    metric = test_set.metric_title
    where = f"at length {length}, " if length else ""
    means = test_set.at(length)
    if not means:
        yield f"{where}no setup has a test {metric}."
        return
    unscored = [setup for setup in test_set.setups if setup not in means]
    best = test_set.best[length]
    if best:
        yield f"{where}the best {metric} is {main_score(test_set, best, length)}, with {best.label(test_set.names)}."
    elif len(means) == 1:
        (only,) = means
        whose = f" ({only.label(test_set.names)})" if unscored else ""
        yield f"{where}the {metric} is {main_score(test_set, only, length)}{whose}."
    else:
        scores = [mean.mean for mean in means.values()]
        low = number(min(scores))
        high = number(max(scores))
        span = f"is {low}" if low == high else f"ranges from {low} to {high}"
        has_seeds = any(mean.seeds > 1 for mean in means.values())
        no_best = ", and no setup is shown to be the best" if has_seeds else ""
        yield f"{where}the {metric} {span}{no_best}."
    chance = chance_text(test_set, length)
    if length and chance:
        yield f"chance there is {chance}."
    if unscored:
        yield f"these have no score there: {listed(unscored, test_set.names)}."


def _about_differences(test_set: TestSet, differences: list[Difference], against: str) -> Iterator[str]:
    tested = [each for each in differences if each.length == test_set.longest and each.baseline and interval_text(each)]
    if len(tested) > _MAX_DIFFERENCES:
        counts = Counter(each.finding for each in tested)
        yield f"against {against}: {counts[BETTER]} better, {counts[WORSE]} worse, {counts[NOT_SHOWN]} not shown."
        return
    for each in tested:
        assert each.baseline
        option = listed([each.setup], test_set.names)
        baseline = listed([each.baseline], test_set.names)
        size = f"{signed(each.difference)} (95% interval {interval_text(each)})"
        if each.finding == NOT_SHOWN:
            yield f"against {baseline}, {option} differs by {size}. The difference is not shown: {each.remark}."
        else:
            yield f"against {baseline}, {option} is {each.finding}: {size}."


def _advice(test_set: TestSet) -> Iterator[str]:
    """Point out the setups that need more training or a wider grid."""
    sign = test_set.metric.sign
    perfect = 1 if sign > 0 else 0
    stuck = []
    for setup, mean in test_set.at(ORDINARY).items():
        gain = sign * (mean.mean - mean.chance)
        # With many classes, a small score may still be several times chance.
        is_near_chance = gain < min(_NEAR_CHANCE * abs(perfect - mean.chance), mean.chance)
        if is_near_chance and set(setup.groups) == {"trivial"}:
            stuck.append(setup)
    if stuck:
        yield f"these can see order but score near chance, so train them longer: {listed(stuck, test_set.names)}."

    imperfect = [setup for setup in test_set.setups if test_set.validation[setup][0] != 1]
    imperfect = [setup for setup in imperfect if not setup.tight_ceiling]  # no tuning can lift a ceiling
    for name in test_set.tuned:
        at_edge = [setup for setup in imperfect if name in test_set.settings_at_edge(setup)]
        if at_edge:
            setups = listed(at_edge, test_set.names)
            yield f"the best {name} is at the edge of the grid, so try values beyond it for: {setups}."


def warnings_about(results: Results) -> Iterator[str]:
    """Yield what a reader should know before trusting a report's numbers."""
    setups = results.candidates
    faults = {setup: {fault for run in setup.runs for fault in run.symmetry.faults or []} for setup in setups}
    for fault in sorted(set().union(*faults.values())):
        faulty = [setup for setup in setups if fault in faults[setup]]
        yield f"The audit found the fault {fault} in: {listed(faulty, varying(setups))}."
    for test_set in results.test_sets:
        if test_set.cannot_tune:
            yield (
                f"On {test_set.title}, {', '.join(test_set.cannot_tune)} was not tuned, because the validation rows "
                "are the test rows. Each value has a line of its own."
            )

    finished = [run.result for setup in setups for run in setup.runs]
    for name in disagreements(code_digests(result) | result.plan.fingerprint.data for result in finished):
        yield f"These runs come from different versions of {PurePath(name).name}: compare them with care."
    environments = {
        "versions of torch": [result.versions.get("torch") for result in finished],
        "versions of lightning": [result.versions.get("lightning") for result in finished],
        "kinds of device": [result.training.device for result in finished],
    }
    for what, values in environments.items():
        counts = Counter(filter(None, values))
        if len(counts) > 1:
            used = ", ".join(f"{counts[value]} from {value}" for value in sorted(counts))
            yield f"These runs come from different {what} ({used}). They are averaged and compared all the same."
    yield from results.unusable
