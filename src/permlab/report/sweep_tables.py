"""The tables of a sweep's report, and the texts in their cells."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from permlab.phrases import counted
from permlab.report.differences import BASELINE, Difference
from permlab.report.display import display_name
from permlab.report.runs import is_under
from permlab.report.scores import GENERALISES, ORDINARY, TestSet
from permlab.report.setups import TEST_SET_SETTINGS, Setup, varying
from permlab.report.table import Bold, Table, aligned, number
from permlab.runs.result import BLIND_TO
from permlab.scoring.objective import is_skewed

_BLIND_TO = BLIND_TO | {"all": "all order", "blocks": "some swaps", "-": ""}


def score_text(test_set: TestSet, setup: Setup, metric: str, length: int = ORDINARY) -> str:
    """Format a mean over the seeds. Return "n/a" if a seed has no score, and "" if this score was never tested."""
    mean = test_set.means.get((setup, metric, length))
    if mean is None:
        return ""
    if math.isnan(mean.mean):
        return "n/a"
    text = number(mean.mean)
    if mean.seeds > 1:
        text += f" ± {number(mean.sd, like=mean.mean)}"
    if setup.failures:
        text += f" ({setup.failures} failed)"
    elif mean.seeds < len(setup.runs):
        text += f" ({counted(mean.seeds, 'seed')})"
    return text


def main_score(test_set: TestSet, setup: Setup, length: int) -> str:
    """Format a setup's score in the test set's main metric, in bold if it is shown to be the best."""
    text = score_text(test_set, setup, test_set.metric.name, length)
    return Bold(text) if test_set.best.get(length) is setup else text


def chance_text(test_set: TestSet, length: int) -> str:
    """Format the chance level at a length, or return "" if it is not known."""
    return next((number(mean.chance) for mean in test_set.at(length).values() if not math.isnan(mean.chance)), "")


def signed(value: float) -> str:
    """Format a difference with its sign, or return "" for NaN."""
    if math.isnan(value):
        return ""
    rounded = float(f"{value:.2g}") if abs(value) < 0.01 else value
    return ("+" if value > 0 else "") + number(rounded)


def interval_text(difference: Difference) -> str:
    return "" if math.isnan(difference.low) else f"{signed(difference.low)} to {signed(difference.high)}"


def blindness(setup: Setup) -> str:
    """Say in a few words what the setup's runs are blind to."""
    counts = {_BLIND_TO.get(group, group): count for group, count in setup.groups.items()}
    text = ", ".join(f"{word or 'no audit'} ×{count}" if len(counts) > 1 else word for word, count in counts.items())
    audits = [run.symmetry for run in setup.runs]
    blind = [audit for audit in audits if audit.decided and audit.group != "trivial"]
    limits = [audit.only_up_to for audit in blind if audit.only_up_to]
    if limits:
        text += f" up to length {min(limits)}"
    if any(audit.architectural is False for audit in blind):
        text += " (these weights)"
    return text


def condition(test_set: TestSet, length: int) -> str:
    """Return a test set's title, with the length unless that is ORDINARY."""
    return f"{test_set.title} at length {length}" if length else test_set.title


def _heading(test_set: TestSet, metric: str) -> str:
    if metric == "loss":  # which is also the name of a setting
        return "test loss"
    is_chosen = metric in test_set.chosen_metrics and metric != test_set.objective.metric
    return test_set.chosen_metrics[metric].heading if is_chosen else test_set.title_of(metric)


def _other_scores(test_set: TestSet, setup: Setup) -> dict[str, str]:
    """Return by heading the task's own score, those of `metrics=`, and any that an accuracy could mislead without."""
    own = test_set.objective.metric
    metrics = [own, *test_set.chosen_metrics, f"{own}_without_copies"]
    if test_set.objective.sign > 0:
        metrics.append("exact_match")
    if is_skewed(len(setup.result.data.get("classes") or ()), setup.result.chance or 0):
        metrics.append("balanced_accuracy")
    return {
        _heading(test_set, name): score_text(test_set, setup, name) for name in metrics if name != test_set.metric.name
    }


def _tuned_values(test_set: TestSet, setup: Setup) -> dict[str, str]:
    values = {name: setup.value(name) for name in test_set.tuned}
    for name in test_set.settings_at_edge(setup):
        values[name] += " (edge)"
    return values


def _tuning_notes(rows: list[dict[str, str]], tuned: Iterable[str]) -> Iterator[str]:
    if tuned:
        yield f"Chosen on validation: {', '.join(tuned)}."
    if any("(edge)" in text for row in rows for text in row.values()):
        yield "(edge): the smallest or largest value that was tried. A value beyond it may be better."


def _score_notes(rows: list[dict[str, str]]) -> Iterator[str]:
    cells = [text for row in rows for text in row.values()]
    if "±" in "".join(cells):
        yield "Scores are means over the seeds, ± their standard deviation."
    if Bold in map(type, cells):
        yield "A score in bold is shown to be better than all others on the same rows."


def full_table(test_sets: list[TestSet]) -> Table:
    """Return the main table: a line for each setup, with its settings as they are typed and all its scores."""
    setups = {setup: test_set for test_set in test_sets for setup in test_set.setups}
    tuned = dict.fromkeys(name for test_set in test_sets for name in test_set.tuned)
    names = varying(list(setups)) or ["model", "pe", "mask"]
    names = [name for name in names if not is_under(name, [*TEST_SET_SETTINGS, *tuned])]
    lengths = sorted({length for test_set in test_sets for length in test_set.lengths if length})
    rows = aligned(
        [_sections_of_line(test_set, setup, [*names, *tuned], lengths) for setup, test_set in setups.items()]
    )
    if all(len(setup.runs) == 1 for setup in setups):
        _take_out_column(rows, "seeds")

    shared = []
    for heading in Table(rows, []).headings:
        is_context = heading in ("task", "seeds", "blind to") or heading.startswith("chance")
        if is_context and len(rows) > 1 and len({row[heading] for row in rows}) == 1:
            shared.append(f"{heading} {rows[0][heading]}")
            _take_out_column(rows, heading)
    headings = Table(rows, []).headings
    notes = []
    if shared:
        notes.append(f"All setups: {', '.join(shared)}.")
    if lengths:
        notes.append("@N: the score to its left, on rows of length N. n/a means that a model has no score there.")
    if "generalise" in headings:
        notes.append(f"generalise: how many seeds get {GENERALISES:.0%} of the longest rows entirely right.")
    if "ceiling" in headings:
        notes.append("ceiling: the best accuracy on these test rows for any model with that blindness.")
    if "version" in names:
        notes.append("version: the runs come from different code.")
    return Table(rows, [*notes, *_tuning_notes(rows, tuned)])


def _take_out_column(rows: list[dict[str, str]], heading: str) -> None:
    for row in rows:
        del row[heading]


def _sections_of_line(test_set: TestSet, setup: Setup, names: list[str], lengths: list[int]) -> list[dict[str, str]]:
    """Return a setup's cells in the main table, in sections for `aligned`."""
    longest = test_set.longest
    settings = {name: setup.value(name) for name in names} | _tuned_values(test_set, setup)
    by_length = {f"@{length}": main_score(test_set, setup, length) for length in lengths}
    if longest and test_set.objective.sign > 0:
        by_length[f"exact @{longest}"] = score_text(test_set, setup, "exact_match", longest)
    generalising = test_set.generalising(setup, longest)
    ceiling = ""
    if setup.ceiling not in (None, 1):
        ceiling = number(setup.ceiling) + ("" if setup.all_have("ceiling_informative") else " (loose)")
    return [
        {"task": test_set.title, **settings, "seeds": str(len(setup.runs))},
        {_heading(test_set, test_set.metric.name): main_score(test_set, setup, ORDINARY)},
        by_length,
        {"generalise": f"{sum(generalising)}/{len(generalising)}" if len(generalising) > 1 else ""},
        _other_scores(test_set, setup),
        {"chance": chance_text(test_set, ORDINARY)},
        {f"chance @{longest}": chance_text(test_set, longest) if longest else ""},
        {"ceiling": ceiling, "blind to": blindness(setup)},
    ]


def paper_table(test_set: TestSet) -> Table:
    """Return the table that is exported for a paper: the main score at each length, and the other scores."""
    headings = {length: f"Length {length}" for length in test_set.lengths}
    headings[ORDINARY] = "As in training" if test_set.longest else _heading(test_set, test_set.metric.name)
    rows = []
    for setup in test_set.setups:
        row = {"Setup": display_name(setup, test_set.names)}
        row |= {name.removeprefix("optimizer."): text for name, text in _tuned_values(test_set, setup).items()}
        row |= {headings[length]: main_score(test_set, setup, length) for length in headings}
        if test_set.chosen_metrics or not test_set.longest:
            row |= _other_scores(test_set, setup)
        rows.append(row)
    chance_levels = {headings[length]: chance_text(test_set, length) for length in headings}
    if any(chance_levels.values()):
        rows.append({"Setup": "Chance", **chance_levels})
    seeds = " or ".join(map(str, sorted({len(setup.runs) for setup in test_set.setups})))
    about = f"Test {test_set.metric_title} on {test_set.title}. Seeds: {seeds}."
    return Table(rows, [about, *_score_notes(rows), *_tuning_notes(rows, test_set.tuned)])


def overview_table(test_sets: list[TestSet]) -> Table:
    """Return a table with a line for each test set, at its greatest length, and a column for each setup."""
    names = varying([setup for test_set in test_sets for setup in test_set.setups])
    names = [name for name in names if name == "pe" or any(name in test_set.names for test_set in test_sets)]
    rows = []
    for test_set in test_sets:
        row = {"Task": f"{condition(test_set, test_set.longest)}, {test_set.metric_title}"}
        own_names = list(dict.fromkeys(names + test_set.names))
        for setup in test_set.setups:
            row[display_name(setup, own_names)] = main_score(test_set, setup, test_set.longest)
        rows.append(row)
    return Table(rows, list(_score_notes(rows)))


def grid_table(test_set: TestSet) -> Table:
    """Return the scores at the greatest length, with a column for each value of the last setting that varies."""
    *down, across = test_set.names
    by_name: dict[str, dict[str, str]] = defaultdict(dict)
    for setup in test_set.setups:
        name = display_name(setup, down)
        column = setup.label([across]) or f"without {across}"
        by_name[name] |= {"Setup": name, column: main_score(test_set, setup, test_set.longest)}
    about = f"Test {test_set.metric_title} on {condition(test_set, test_set.longest)}."
    rows = list(by_name.values())
    return Table(rows, [about, *_score_notes(rows)])


def tuning_table(test_set: TestSet) -> Table:
    """Return each candidate's mean validation score, with a line for each setup and a column for each tuned value."""
    rows = []
    for best, grid in test_set.grids.items():
        scores = {setup: test_set.validation[setup][0] for setup in grid if setup in test_set.validation}
        texts = dict.fromkeys(grid, "some seeds failed")
        for setup, score in scores.items():
            texts[setup] = number(setup.result.monitor.sign * score if math.isfinite(score) else None)
        is_tied = list(scores.values()).count(scores[best]) > 1
        texts[best] += " (chosen by its loss)" if is_tied else " (chosen)"
        cells = {setup.label(test_set.tuned): texts[setup] for setup in grid}
        rows.append({"Setup": display_name(best, test_set.names)} | cells)
    monitors = " or ".join(dict.fromkeys(setup.result.monitor.name for setup in test_set.setups))
    return Table(
        rows, [f"Mean validation {monitors} on {test_set.title}, over the seeds that were trained with every value."]
    )


def differences_table(test_set: TestSet, differences: list[Difference]) -> Table:
    rows = [
        {
            "Setup": display_name(each.setup, test_set.names) + (f" at length {each.length}" if each.length else ""),
            "Against": display_name(each.baseline, test_set.names) if each.baseline else "",
            "Difference": signed(each.difference),
            "95% interval": interval_text(each),
            "Finding": f"{each.finding}: {each.remark}" if each.remark else each.finding,
        }
        for each in differences
        if each.finding != BASELINE
    ]
    note = (
        f"Differences in test {test_set.metric_title} on {test_set.title}, paired by seed. The intervals cover both "
        "the seeds and the test rows. They are wider if more than two setups are compared."
    )
    return Table(rows, [note])
