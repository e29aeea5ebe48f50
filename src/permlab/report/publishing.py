"""The report on some runs: its summary, its files and what it prints. Every sweep and `permlab report` end in one."""

import io
import math
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rich.console import Console

from permlab.report.differences import Difference, score_name
from permlab.report.display import colours_of
from permlab.report.figures import Figures
from permlab.report.findings import findings, warnings_about
from permlab.report.pages import PageFiles, render
from permlab.report.ranking import ranking, ranking_table
from permlab.report.results import Results, difference_lines
from permlab.report.scores import TestSet
from permlab.report.setups import Setup, varying
from permlab.report.sweep_tables import (
    differences_table,
    full_table,
    grid_table,
    overview_table,
    paper_table,
    tuning_table,
)
from permlab.report.sweep_verdict import verdict_on
from permlab.report.table import print_table, short_path, write_csv
from permlab.report.verdict_page import verdict_pictures
from permlab.runs.integrity import FORMAT
from permlab.runs.plan import shown
from permlab.runs.writing import TABLE, ReportFolder, make_writable
from permlab.verdict.memo import memo

_ONE_SEED = "With one seed, nothing is ranked. To compare setups, add seed=0,1,2."
# The page lists those of these settings that all setups share.
_USUAL_SETTINGS = """model pe mask pool model.layers model.width model.heads task.length task.answer
    trainer.max_steps data.batch_size optimizer.lr"""


class Report:
    """The comparisons and verdicts on some runs, ready to be written and printed.

    Args:
        results: The runs.
        against: The baseline's setting and value, such as ("pe", "rope"). By default it is the table's first setup.
        output: The folder to write in. By default it is that of the runs.
        command: The command that asked for the report, which the page quotes.

    Attributes:
        summary: The contents of summary.json.

    Raises:
        SettingError: If the report would replace the runs' data, or a file of the user's.
    """

    def __init__(
        self, results: Results, against: tuple[str, Any] | None = None, output: Path | None = None, command: str = ""
    ) -> None:
        inputs = {file for run in results.records for file in run.result.plan.input_files}
        self._folder = ReportFolder(output or results.folder, inputs=inputs)
        if against:
            results = results.for_comparing(*against)
        self._results = results
        self._has_named_baseline = bool(against)
        self._command = command

        self._differences: dict[TestSet, list[Difference]] = {}
        lines = []
        paragraphs = []
        for test_set in results.test_sets:
            name, value = against or _default_baseline(test_set)
            has_seeds = any(len(setup.runs) > 1 for setup in test_set.setups)
            is_compared = len(test_set.setups) > 1 and (has_seeds or against)
            differences = test_set.against(name, value) if is_compared else []
            self._differences[test_set] = differences
            lines += difference_lines(test_set, differences, name, test_set.metric.name)
            paragraphs.append(findings(test_set, differences, f"{name}={shown(name, value)}"))

        ranks = ranking(results.test_sets)
        shows_ranks = ranks and results.latest and results.latest.reciprocal_rank
        self._ranking_table = ranking_table(ranks) if shows_ranks else None

        verdicts, why_no_verdict = _verdicts(results)
        # A folder may hold verdicts on several files. The summary's own is that of the latest sweep.
        latest_runs = {run.folder.name for run in results.of_latest_sweep().records}
        self._latest_verdicts = [verdict for verdict in verdicts if latest_runs.intersection(verdict["runs"])]
        headline = self._latest_verdicts[0] if len(self._latest_verdicts) == 1 else {}

        names = varying(results.candidates)
        commands = (run.result.plan.command for run in results.records)
        self.summary: dict[str, Any] = {
            "format": FORMAT,
            "verdict": headline.get("verdict"),
            "sentence": " ".join([headline["sentence"], *headline["caveats"]]) if headline else None,
            "examples": headline.get("examples"),
            "cells": [_cell(test_set, setup, names) for test_set in results.test_sets for setup in test_set.candidates],
            "failed": [{"run": run.folder.name, "error": run.result.error} for run in results.failed],
            "missing": results.missing,
            "damaged": list(map(str, results.damaged)),
            "commands": list(dict.fromkeys(filter(None, commands))),
            "comparisons": verdicts,
            "differences": [{key: _without_nan(line[key]) for key in line} for line in lines],
            "ranking": ranks,
            "findings": paragraphs,
            "warnings": list(dict.fromkeys([*warnings_about(results), *why_no_verdict])),
        }

    def write(self) -> Path:
        """Write report.html, summary.json, results.csv and exports/, and return the page's path."""
        results = self._results
        summary = self.summary
        make_writable(self._folder.path)
        files = PageFiles(self._folder)

        verdicts = []
        for verdict in summary["comparisons"]:
            pictures = verdict_pictures(verdict)
            files.add_pictures(pictures.values(), verdict["task"], "verdict")
            verdicts.append((verdict, pictures))

        test_sets = results.test_sets
        colours = colours_of([setup for test_set in test_sets for setup in test_set.setups])
        sections = [self._section(test_set, colours, files) for test_set in test_sets]
        tables = {}
        if len(test_sets) > 1:
            tables["All tasks"] = files.add_table(overview_table(test_sets), "all tasks")
        if self._ranking_table:
            tables["Mean reciprocal rank"] = files.add_table(self._ranking_table, "ranking")

        rows = results.csv_rows()
        buffer = io.StringIO()
        write_csv(buffer, [*rows[:1], *map(dict.values, rows)])
        csv = buffer.getvalue()
        summary["warnings"] += files.write({TABLE: csv})
        page = render(
            "report.html",
            title=results.folder.resolve().name,
            summary=summary,
            verdicts=verdicts,
            sections=sections,
            tables=tables,
            csv=csv,
            command=self._command,
            one_seed=_ONE_SEED if _has_one_seed(results) else "",
        )
        return files.write_page(summary, page)

    def _section(self, test_set: TestSet, colours: dict[Setup, str], files: PageFiles) -> dict[str, Any]:
        """Return what the page shows about one test set, and add its figures and tables to `files`."""
        title = test_set.title
        setups = test_set.setups
        differences = self._differences[test_set]
        tables = {}
        if differences:
            tables["Differences"] = differences_table(test_set, differences)
        if len(test_set.names) > 1:
            tables["Grid"] = grid_table(test_set)
        if test_set.tuned:
            tables["Tuning"] = tuning_table(test_set)
        pictures = Figures(test_set, colours).pictures(differences if self._has_named_baseline else [])
        files.add_pictures(pictures, title)

        readings = defaultdict(list)
        for setup in setups:
            for reading in dict.fromkeys(run.symmetry.reading for run in setup.runs if run.symmetry.reading):
                readings[reading].append(setup.label(test_set.names))
        candidates = test_set.candidates
        shared = [name for name in _USUAL_SETTINGS.split() if len({setup.value(name) for setup in candidates}) == 1]
        objective = test_set.objective
        return {
            "title": title,
            "about": _about_task(setups[0]),
            "meaning": objective.meaning if test_set.metric.name == objective.metric else "",
            "shared": setups[0].label(shared),
            "main": full_table([test_set]),
            "paper": files.add_table(paper_table(test_set), title, "table"),
            "tables": {name: files.add_table(tables[name], title, name) for name in tables},
            "pictures": pictures,
            "readings": readings,
            "notes": dict.fromkeys(note for setup in setups for note in setup.result.notes),
        }

    def print(self, console: Console, after_sweep: bool) -> None:
        """Print the tables and the findings. After a sweep, print only its own setups, and not its failures again."""
        summary = self.summary
        results = _setups_of_latest_sweep(self._results) if after_sweep else self._results
        test_sets = results.test_sets
        if test_sets:
            print_table(full_table(test_sets), console)
        for test_set in test_sets:
            if test_set.tuned and len(test_set.setups) == 1:  # the tuning is all that such a sweep was about
                print_table(tuning_table(test_set), console)
            if self._has_named_baseline and self._differences[test_set]:
                print_table(differences_table(test_set, self._differences[test_set]), console)
        if self._ranking_table:
            print_table(self._ranking_table, console)

        if _has_one_seed(results):
            console.print(_ONE_SEED)
        elif results is self._results and not self._has_named_baseline and not summary["comparisons"]:
            for test_set, paragraph in zip(test_sets, summary["findings"], strict=True):
                if self._differences[test_set]:
                    console.print(paragraph)

        failures = [] if after_sweep else [f"Failed: {each['run']}: {each['error']}" for each in summary["failed"]]
        for line in summary["warnings"] + failures:
            console.print(line, style="yellow")
        for verdict in self._latest_verdicts if after_sweep else summary["comparisons"]:
            where = f"On {verdict['task']}: " if len(test_sets) > 1 else ""
            console.print(where + memo(verdict))
        if after_sweep and test_sets and len(results.records) == 1:
            (run,) = results.records
            if run.symmetry.reading:
                console.print(run.symmetry.reading)
            console.print(f"Run folder: {short_path(run.folder)}")


def _default_baseline(test_set: TestSet) -> tuple[str, Any]:
    """Return the first option of the first setting that varies. No score has a say in it, so it biases no interval."""
    name = test_set.names[0] if test_set.names else "model"
    return name, test_set.setups[0].settings.get(name)


def _verdicts(results: Results) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the verdict's summary for each set of test rows that has one, and the reasons why others have none."""
    by_test_rows: dict[str, dict[Setup, str]] = defaultdict(dict)
    for test_set in results.test_sets:
        for setup in test_set.candidates:
            by_test_rows[setup.runs[0].result.panel][setup] = test_set.title
    margin = results.latest.margin if results.latest else None
    summaries = []
    warnings = []
    for titles in by_test_rows.values():
        setups = list(titles)
        names = varying(setups) or ["model", "pe"]
        summary, reasons = verdict_on({setup: setup.label(names) for setup in setups}, margin)
        warnings += reasons
        if summary:
            summaries.append(summary | {"task": titles[setups[0]]})
    return summaries, warnings


def _setups_of_latest_sweep(results: Results) -> Results:
    """Return the latest sweep's runs, with the folder's other seeds and tuned values for them. One run stays alone."""
    latest = results.of_latest_sweep()
    records = latest.records
    if len(records) != 1:
        kept = set(results.failed)
        for test_set in results.test_sets:
            for grid in test_set.grids.values():
                runs = {run for setup in grid for run in setup.all_runs}
                if runs.intersection(records):
                    kept |= runs
        records = [run for run in results.records if run in kept]
    return results if records == results.records else replace(latest, records=records)


def _has_one_seed(results: Results) -> bool:
    """Return True if there are setups to compare, and none of them has a second seed."""
    compared = [test_set for test_set in results.test_sets if len(test_set.setups) > 1]
    return {len(setup.runs) for test_set in compared for setup in test_set.setups} == {1}


def _about_task(setup: Setup) -> str:
    """Describe the task, in its own words if it has some. Backticks mark code."""
    if setup.result.about:
        return setup.result.about
    settings = setup.settings
    each = "each element of a sequence" if setup.objective.symmetry == "equivariant" else "each sequence"
    what = "a class" if setup.objective.has_classes else "a number"
    if settings.get("task.next"):
        what = "what comes next"
    if not settings.get("task.path"):
        return f"Predict {what} for {each} of the task `{setup.value('task')}`."
    column = "" if settings.get("task.label") is None else f", as given in `{setup.value('task.label')}`,"
    return f"Predict {what}{column} for {each} in `{setup.value('task.path')}`."


def _without_nan(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value


def _cell(test_set: TestSet, setup: Setup, names: list[str]) -> dict[str, Any]:
    """Return a setup's entry in the `cells` of summary.json."""
    metrics: dict[str, Any] = {}
    for (owner, metric, length), mean in test_set.means.items():
        if owner is setup:
            score = {"mean": mean.mean, "sd": _without_nan(mean.sd)}
            metrics[score_name(metric, length)] = None if math.isnan(mean.mean) else score
    generalising = {}
    for length in test_set.lengths:
        if length > setup.training_length:
            seeds = test_set.generalising(setup, length)
            generalising[str(length)] = sum(seeds) / len(seeds) if seeds else None
    result = setup.result
    return {
        "test_set": test_set.title,
        "choices": {name: value for name, value in result.choices.items() if name != "seed"},
        "settings": setup.subset(names),
        "chosen": setup in test_set.grids,
        "seeds": [run.seed for run in setup.runs],
        "metric": result.metric,
        **metrics[result.metric],
        "metrics": metrics,
        "chosen_metrics": list(map(asdict, result.chosen_metrics)),
        "generalising": generalising,
        "chance": result.chance,
        "ceiling": setup.ceiling,
        "ceiling_informative": setup.ceiling is not None and setup.all_have("ceiling_informative"),
        "groups": dict(setup.groups),
        "runs": [run.folder.name for run in setup.runs],
    }
