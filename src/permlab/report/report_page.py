"""What a sweep's report.html shows."""

from collections import defaultdict
from typing import Any

from permlab.report.differences import Comparer, Difference
from permlab.report.display import colours_of
from permlab.report.figures import Figures
from permlab.report.page_files import PageFiles
from permlab.report.scores import TestSet
from permlab.report.setups import Setup
from permlab.report.sweep_tables import (
    differences_table,
    full_table,
    grid_table,
    overview_table,
    paper_table,
    tuning_table,
)
from permlab.report.verdict_figures import verdict_pictures

_USUAL_SETTINGS = """model pe mask pool model.layers model.width model.heads task.length task.answer
    trainer.max_steps data.batch_size optimizer.lr"""


def page_contents(
    comparers: dict[TestSet, Comparer],
    differences: dict[TestSet, list[Difference]],
    summary: dict[str, Any],
    files: PageFiles,
    has_named_baseline: bool,
) -> dict[str, Any]:
    """The values of the template. Its figures and tables are added to `files`."""
    verdicts = []
    for comparison in summary["comparisons"]:
        pictures = verdict_pictures(comparison)
        files.add_pictures(pictures.values(), comparison["task"], "verdict")
        verdicts.append((comparison, pictures))

    colours = colours_of([setup for test_set in comparers for setup in test_set.setups])
    sections = []
    for test_set, comparer in comparers.items():
        section = _section(test_set, comparer, differences[test_set], files)
        section["pictures"] = Figures(test_set, colours).pictures(differences[test_set] if has_named_baseline else [])
        files.add_pictures(section["pictures"], test_set.title)
        sections.append(section)

    tables = {}
    if len(comparers) > 1:
        table = overview_table(comparers)
        tables["All tasks"] = table, files.add_table(table, "all tasks")
    return {"verdicts": verdicts, "sections": sections, "tables": tables}


def _section(test_set: TestSet, comparer: Comparer, differences: list[Difference], files: PageFiles) -> dict[str, Any]:
    title, setups = test_set.title, test_set.setups
    tables = {}
    if differences:
        tables["Differences"] = differences_table(test_set, differences)
    if len(test_set.names) > 1:
        tables["Grid"] = grid_table(test_set, comparer)
    if test_set.tuned:
        tables["Tuning"] = tuning_table(test_set)

    readings = defaultdict(list)
    for setup in setups:
        for reading in dict.fromkeys(run.symmetry.reading for run in setup.runs if run.symmetry.reading):
            readings[reading].append(setup.label(test_set.names))
    shared = [name for name in _USUAL_SETTINGS.split() if len({each.value(name) for each in test_set.candidates}) == 1]
    return {
        "title": title,
        "about": _about_task(setups[0]),
        "meaning": test_set.objective.meaning if test_set.metric.name == test_set.objective.metric else "",
        "shared": setups[0].label(shared),
        "main": (full_table({test_set: comparer}), files.add_table(paper_table(test_set, comparer), title, "table")),
        "tables": {name: (table, files.add_table(table, title, name)) for name, table in tables.items()},
        "readings": readings,
        "notes": list(dict.fromkeys(note for setup in setups for note in setup.result.notes)),
    }


def _about_task(setup: Setup) -> str:
    """What the task is, in its own words or else from its settings. Code stands between backticks."""
    if setup.result.about:
        return setup.result.about
    each = "each element of a sequence" if setup.objective.symmetry == "equivariant" else "each sequence"
    what = "a class" if setup.objective.has_classes else "a number"
    if setup.settings.get("task.next"):
        what = "what comes next"
    if not setup.settings.get("task.path"):
        return f"Predict {what} for {each} of the task `{setup.value('task')}`."
    column = f", as given in `{setup.value('task.label')}`," if setup.settings.get("task.label") is not None else ""
    return f"Predict {what}{column} for {each} in `{setup.value('task.path')}`."
