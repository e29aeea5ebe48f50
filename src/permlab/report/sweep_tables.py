"""The tables of a sweep."""

import math
from collections import defaultdict
from collections.abc import Iterable

from permlab.phrases import counted, those_that_apply
from permlab.report.differences import Comparer, Difference
from permlab.report.display import display_name
from permlab.report.runs import is_under
from permlab.report.scores import GENERALISES, ORDINARY, TestSet
from permlab.report.setups import OF_THE_TEST_SET, Setup, varying
from permlab.report.table import Bold, Table, aligned, number
from permlab.runs.result import BLIND_TO
from permlab.scoring.objective import is_skewed

_BOLD = "Bold is shown to be better than all others on the same rows."
_SEEDS = "Scores are means over the seeds, with their standard deviation."
_EDGE = "(edge): the least or the greatest value that was tried, so a value beyond it may be better."


def score_text(test_set: TestSet, setup: Setup, metric: str, length: int = ORDINARY) -> str:
    """A mean over the seeds. It is "n/a" if a seed has no score, and empty if this was not tested."""
    line = test_set.means.get((setup, metric, length))
    if line is None or math.isnan(line.mean):
        return "n/a" if line else ""
    spread = f" ± {number(line.sd, like=line.mean)}" if line.seeds > 1 else ""
    fewer_seeds = f" ({counted(line.seeds, 'seed')})" if line.seeds < len(setup.runs) else ""
    failures = f" ({test_set.failures[setup]} failed)" if test_set.failures[setup] else ""
    return number(line.mean) + spread + (failures or fewer_seeds)


def _leading_score(test_set: TestSet, comparer: Comparer, setup: Setup, length: int) -> str:
    text = score_text(test_set, setup, test_set.metric.name, length)
    return Bold(text) if comparer.best(length) is setup else text


def _heading(test_set: TestSet, metric: str) -> str:
    if metric == "loss":  # which is also the name of a setting
        return "test loss"
    is_chosen = metric in test_set.chosen_metrics and metric != test_set.objective.metric
    return test_set.chosen_metrics[metric].heading if is_chosen else test_set.title_of(metric)


def _other_scores(test_set: TestSet, setup: Setup) -> dict[str, str]:
    """The task's own score and those of `metrics`, and any that an accuracy would be misread without."""
    own = test_set.objective.metric
    metrics = [own, *test_set.chosen_metrics, f"{own}_without_copies"]
    if test_set.objective.sign > 0:
        metrics.append("exact_match")
    if is_skewed(len(setup.result.data.get("classes") or ()), setup.result.chance or 0):
        metrics.append("balanced_accuracy")
    others = [metric for metric in metrics if metric != test_set.metric.name]
    return {_heading(test_set, metric): score_text(test_set, setup, metric) for metric in others}


def chance_text(test_set: TestSet, length: int) -> str:
    chances = [line.chance for line in test_set.at(length).values() if not math.isnan(line.chance)]
    return number(chances[0]) if chances else ""


def blindness(setup: Setup) -> str:
    """What the setup's runs are blind to, in a few words."""
    words = BLIND_TO | {"all": "all order", "blocks": "some swaps", "-": ""}
    counts = {words.get(name, name): count for name, count in setup.groups.items()}
    text = ", ".join(f"{word or 'no audit'} ×{count}" if len(counts) > 1 else word for word, count in counts.items())
    blind = [run.symmetry for run in setup.runs if run.symmetry.decided and run.symmetry.group != "trivial"]
    if lengths := [symmetry.only_up_to for symmetry in blind if symmetry.only_up_to]:
        text += f" up to length {min(lengths)}"
    return text + (" (these weights)" if any(symmetry.architectural is False for symmetry in blind) else "")


def _ceiling(setup: Setup) -> str:
    if setup.ceiling is None or setup.ceiling == 1:
        return ""
    return number(setup.ceiling) + ("" if setup.all_have("ceiling_informative") else " (loose)")


def full_table(comparers: dict[TestSet, Comparer]) -> Table:
    """A line for each setup of these test sets, with its settings as they are typed. What is constant is a note."""
    tuned = dict.fromkeys(name for test_set in comparers for name in test_set.tuned)
    names = varying([setup for test_set in comparers for setup in test_set.setups]) or ["model", "pe", "mask"]
    names = [name for name in names if not is_under(name, [*OF_THE_TEST_SET, *tuned])]
    lengths = sorted({length for test_set in comparers for length in test_set.lengths} - {ORDINARY})
    sections = []
    for test_set, comparer in comparers.items():
        longest = test_set.lengths[-1]
        for setup in test_set.setups:
            further = {f"@{length}": _leading_score(test_set, comparer, setup, length) for length in lengths}
            if longest and test_set.objective.sign > 0:
                further[f"exact @{longest}"] = score_text(test_set, setup, "exact_match", longest)
            seeds = test_set.generalising(setup, longest) if longest > setup.training_length else []
            settings = {name: setup.value(name) for name in (*names, *tuned)} | test_set.tuned_values(setup)
            sections.append(
                [
                    {"task": test_set.title, **settings, "seeds": str(len(setup.runs))},
                    {_heading(test_set, test_set.metric.name): _leading_score(test_set, comparer, setup, ORDINARY)},
                    further,
                    {"generalise": f"{sum(seeds)}/{len(seeds)}" if len(seeds) > 1 else ""},
                    _other_scores(test_set, setup),
                    {"chance": chance_text(test_set, ORDINARY)},
                    {f"chance @{longest}": chance_text(test_set, longest) if longest else ""},
                    {"ceiling": _ceiling(setup), "blind to": blindness(setup)},
                ]
            )
    table = Table(aligned(sections), [])

    constants = []
    for heading in table.headings if len(table.rows) > 1 else []:
        is_a_score = heading not in ("task", "seeds", "blind to") and not heading.startswith("chance")
        if not is_a_score and len({row[heading] for row in table.rows}) == 1:
            constants.append(f"{heading} {table.rows[0][heading]}")
            table = table._replace(rows=[row | {heading: ""} for row in table.rows])
    texts = " ".join(text for row in table.rows for text in row.values())
    notes = {
        f"In every line: {', '.join(constants)}.": constants,
        f"Chosen on validation: {', '.join(tuned)}.": tuned,
        _EDGE: "(edge)" in texts,
        "@N: the score before it, on rows of length N. It is n/a where a model has none.": lengths,
        f"generalise: the seeds that get {GENERALISES:.0%} of the longest rows wholly right.": (
            "generalise" in table.headings
        ),
        "ceiling: the best accuracy on these test rows for any model with that blindness.": "ceiling" in table.headings,
        "version: the runs come from different code.": "version" in names,
    }
    return table._replace(notes=those_that_apply(notes))


def paper_table(test_set: TestSet, comparer: Comparer) -> Table:
    """The leading score at each length, and the other scores."""
    title = test_set.title_of(test_set.metric.name)
    headings = {length: f"Length {length}" for length in test_set.lengths}
    headings[ORDINARY] = "As in training" if len(headings) > 1 else _heading(test_set, test_set.metric.name)
    rows = []
    for setup in test_set.setups:
        row = {"Setup": display_name(setup, test_set.names)}
        row |= {name.removeprefix("optimizer."): text for name, text in test_set.tuned_values(setup).items()}
        row |= {heading: _leading_score(test_set, comparer, setup, length) for length, heading in headings.items()}
        shows_others = len(headings) == 1 or test_set.chosen_metrics
        rows.append(row | _other_scores(test_set, setup) if shows_others else row)
    chances = {heading: chance_text(test_set, length) for length, heading in headings.items()}
    if any(chances.values()):
        rows.append({"Setup": "Chance", **chances})
    seeds = " or ".join(map(str, sorted({len(setup.runs) for setup in test_set.setups})))
    notes = [f"Test {title} on {test_set.title}. Seeds: {seeds}.", _SEEDS, _BOLD]
    return Table(
        rows, [*notes, f"Chosen on validation: {', '.join(test_set.tuned)}.", _EDGE] if test_set.tuned else notes
    )


def _pivot(corner: str, cells: Iterable[tuple[str, str, str]], notes: list[str]) -> Table:
    """A table of (line, column, text)."""
    rows: dict[str, dict[str, str]] = defaultdict(dict)
    for line, column, text in cells:
        rows[line] |= {corner: line, column: text}
    return Table(list(rows.values()), notes)


def condition(test_set: TestSet, length: int) -> str:
    """A test set's title, with a further length."""
    return f"{test_set.title} at length {length}" if length else test_set.title


def overview_table(comparers: dict[TestSet, Comparer]) -> Table:
    """Test sets by setups, each at its greatest length."""
    names = varying([setup for test_set in comparers for setup in test_set.setups])
    names = [name for name in names if any(name in test_set.names for test_set in comparers) or name == "pe"]
    cells = []
    for test_set, comparer in comparers.items():
        length = test_set.lengths[-1]
        line = f"{condition(test_set, length)}, {test_set.title_of(test_set.metric.name)}"
        own_names = list(dict.fromkeys([*names, *test_set.names]))
        for setup in test_set.setups:
            cells.append((line, display_name(setup, own_names), _leading_score(test_set, comparer, setup, length)))
    return _pivot("Task", cells, [_SEEDS, _BOLD])


def grid_table(test_set: TestSet, comparer: Comparer) -> Table:
    """With a column for each value of the last setting that varies, such as PEs by masks, at the greatest length."""
    *down, across = test_set.names
    length = test_set.lengths[-1]
    cells = [
        (display_name(setup, down), setup.label([across]) or "-", _leading_score(test_set, comparer, setup, length))
        for setup in test_set.setups
    ]
    about = f"Test {test_set.title_of(test_set.metric.name)} on {condition(test_set, length)}."
    return _pivot("Setup", cells, [about, _SEEDS, _BOLD])


def tuning_table(test_set: TestSet) -> Table:
    """Each candidate's mean validation score."""
    monitors = dict.fromkeys(setup.result.monitor.name for setup in test_set.setups)
    cells = []
    for best, grid in test_set.grids.items():
        for candidate in grid:
            text = "some seeds failed"
            if candidate in test_set.validation:
                score = candidate.result.monitor.sign * test_set.validation[candidate][0]
                text = number(score) if math.isfinite(score) else "n/a"
            if candidate is best:
                scores = [test_set.validation[each][0] for each in grid if each in test_set.validation]
                text += " (chosen by its loss)" if scores.count(max(scores)) > 1 else " (chosen)"
            cells.append((display_name(best, test_set.names), candidate.label(test_set.tuned), text))
    return _pivot(
        "Setup",
        cells,
        [f"Mean validation {' or '.join(monitors)} on {test_set.title}, over the seeds that a line's values share."],
    )


def signed(value: float) -> str:
    rounded = float(f"{value:.2g}") if abs(value) < 0.01 else value
    return "" if math.isnan(value) else ("+" if value > 0 else "") + number(rounded)


def interval_text(difference: Difference) -> str:
    return "" if math.isnan(difference.low) else f"{signed(difference.low)} to {signed(difference.high)}"


def differences_table(test_set: TestSet, differences: list[Difference]) -> Table:
    rows = [
        {
            "Setup": display_name(each.setup, test_set.names) + (f" at length {each.length}" if each.length else ""),
            "Against": display_name(each.baseline, test_set.names) if each.baseline else "",
            "Difference": signed(each.difference),
            "95% interval": interval_text(each),
            "Finding": each.finding + (f": {each.remark}" if each.remark else ""),
        }
        for each in differences
        if each.finding != "baseline"
    ]
    note = (
        f"Differences in test {test_set.title_of(test_set.metric.name)} on {test_set.title}, paired by seed. The "
        "intervals cover the seeds and the test rows, and at each length are corrected for the number of pairs."
    )
    return Table(rows, [note])
