"""A report on some runs: its summary, its files and what it prints. `permlab report` and each sweep end in one."""

import math
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rich.console import Console

from permlab.report.cautions import cautions_about
from permlab.report.differences import Comparer, Difference
from permlab.report.findings import findings
from permlab.report.page_files import PageFiles
from permlab.report.pages import render
from permlab.report.ranking import ranking, ranking_table
from permlab.report.report_page import page_contents
from permlab.report.results import Results, difference_lines
from permlab.report.results_csv import results_csv, run_rows
from permlab.report.scores import ORDINARY, TestSet
from permlab.report.setups import Setup, varying
from permlab.report.sweep_tables import differences_table, full_table, tuning_table
from permlab.report.terminal import print_table, short_path
from permlab.runs.integrity import FORMAT
from permlab.runs.plan import shown
from permlab.runs.writing import TABLE, ReportFolder, make_writable
from permlab.verdict.memo import memo
from permlab.verdict.trained_runs import verdict_on

_ONE_SEED = "With one seed, nothing is ranked. To compare setups, add seed=0,1,2."


class Report:
    def __init__(
        self, results: Results, against: tuple[str, Any] | None = None, output: Path | None = None, command: str = ""
    ) -> None:
        """`against` is the baseline's setting and value, and `output` the folder to write in, if not that of the runs.

        Raise SettingError if the report would replace the runs' data, or a file of the user's.
        """
        inputs = {file for run in results.records for file in run.result.plan.input_files}
        self._folder = ReportFolder(output or results.folder, inputs=inputs)
        self._results = results.for_comparing(*against) if against else results
        self._against = against
        self._command = command
        self._comparers = {test_set: Comparer(test_set) for test_set in self._results.test_sets}
        self._differences = {test_set: self._differences_on(test_set) for test_set in self._comparers}
        self._shows_ranking = bool(results.latest and results.latest.reciprocal_rank)
        self.summary = self._summary()

    def _baseline(self, test_set: TestSet) -> tuple[str, Any]:
        """By default it is the first option of the first setting that varies, which no score has had a say in."""
        name = test_set.names[0] if test_set.names else "model"
        return self._against or (name, test_set.setups[0].settings.get(name))

    def _differences_on(self, test_set: TestSet) -> list[Difference]:
        has_seeds = any(len(setup.runs) > 1 for setup in test_set.setups)
        if len(test_set.setups) > 1 and (has_seeds or self._against):
            return self._comparers[test_set].against(*self._baseline(test_set))
        return []

    def _findings_on(self, test_set: TestSet) -> str:
        name, value = self._baseline(test_set)
        return findings(
            test_set, self._comparers[test_set], self._differences[test_set], f"{name}={shown(name, value)}"
        )

    def _summary(self) -> dict[str, Any]:
        results = self._results
        compared, without_verdict = self._verdicts()
        own = self._of_latest_sweep(compared)
        headline = own[0] if len(own) == 1 else None
        names = varying(results.candidates)
        differences = [
            {name: _without_nan(value) for name, value in line.items()} | {"length": line["length"] or None}
            for test_set, found in self._differences.items()
            for line in difference_lines(test_set, found, self._baseline(test_set)[0], test_set.metric.name)
        ]
        commands = (run.result.plan.command for run in results.records)
        return {
            "format": FORMAT,
            "verdict": headline and headline["verdict"],
            "sentence": headline and " ".join([headline["sentence"], *headline["caveats"]]),
            "examples": headline and headline.get("examples"),
            "cells": [_cell(each, setup, names) for each in results.test_sets for setup in each.candidates],
            "failed": [{"run": run.folder.name, "error": run.result.error} for run in results.failed],
            "missing": results.missing,
            "damaged": list(map(str, results.damaged)),
            "commands": list(dict.fromkeys(filter(None, commands))),
            "comparisons": compared,
            "differences": differences,
            "ranking": ranking(results.test_sets),
            "findings": list(map(self._findings_on, results.test_sets)),
            "warnings": list(dict.fromkeys([*cautions_about(results), *without_verdict])),
        }

    def _verdicts(self) -> tuple[list[dict[str, Any]], list[str]]:
        """The summary of a verdict for each set of test rows that has one, and why others have none."""
        by_test_rows: dict[str, dict[Setup, str]] = defaultdict(dict)
        for test_set in self._results.test_sets:
            for setup in test_set.candidates:
                by_test_rows[setup.runs[0].result.panel][setup] = test_set.title
        latest = self._results.latest
        summaries, warnings = [], []
        for titles in by_test_rows.values():
            names = varying(list(titles)) or ["model", "pe"]
            summary, own = verdict_on({setup: setup.label(names) for setup in titles}, latest and latest.margin)
            warnings += own
            if summary:
                summaries.append(summary | {"task": next(iter(titles.values()))})
        return summaries, warnings

    def _of_latest_sweep(self, compared: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """A folder may hold several comparisons, as of two files. The verdict is that of the latest sweep."""
        latest = {run.folder.name for run in self._results.of_latest_sweep().records}
        return [each for each in compared if latest & set(each["runs"])]

    def write(self) -> Path:
        """Write report.html, summary.json, results.csv and the exports, and return the page's path."""
        results, summary = self._results, self.summary
        make_writable(self._folder.path)
        files = PageFiles(self._folder)
        contents = page_contents(self._comparers, self._differences, summary, files, bool(self._against))
        if self._shows_ranking and summary["ranking"]:
            table = ranking_table(summary["ranking"])
            contents["tables"]["Mean reciprocal rank"] = table, files.add_table(table, "ranking")
        csv = results_csv(run_rows(results.records, results.folder))
        summary["warnings"] += files.write({TABLE: csv})
        page = render(
            "report.html",
            title=results.folder.resolve().name,
            summary=summary,
            csv=csv,
            command=self._command,
            one_seed=_ONE_SEED if _has_one_seed(results) else "",
            **contents,
        )
        return files.write_page(summary, page)

    def print(self, console: Console, after_sweep: bool) -> None:
        """After a sweep, only its own setups are shown, and their failures have been."""
        results, summary = self._results, self.summary
        own = _setups_of_latest_sweep(results) if after_sweep else results
        is_whole = len(own.records) == len(results.records)
        comparers = self._comparers if is_whole else {each: Comparer(each) for each in own.test_sets}
        if comparers:
            print_table(full_table(comparers), console)
        for test_set in comparers:
            if test_set.tuned and len(test_set.setups) == 1:  # then the tuning is all that the sweep was about
                print_table(tuning_table(test_set), console)
            if self._against and self._differences[test_set]:
                print_table(differences_table(test_set, self._differences[test_set]), console)
        if self._shows_ranking and summary["ranking"]:
            print_table(ranking_table(summary["ranking"]), console)
        if _has_one_seed(own):
            console.print(_ONE_SEED)
        elif is_whole and not self._against and not summary["comparisons"]:
            for test_set, paragraph in zip(comparers, summary["findings"], strict=True):
                if self._differences[test_set]:
                    console.print(paragraph)

        failures = [] if after_sweep else [f"Failed: {each['run']}: {each['error']}" for each in summary["failed"]]
        for line in summary["warnings"] + failures:
            console.print(line, style="yellow")
        for comparison in self._of_latest_sweep(summary["comparisons"]) if after_sweep else summary["comparisons"]:
            where = f"On {comparison['task']}: " if len(comparers) > 1 else ""
            console.print(where + memo(comparison))
        if after_sweep and len(own.records) == 1 and comparers:
            if reading := own.records[0].symmetry.reading:
                console.print(reading)
            console.print(f"Run folder: {short_path(own.records[0].folder)}")


def _setups_of_latest_sweep(results: Results) -> Results:
    """A sweep's runs, with the other seeds and tuned values that the folder has for them. One run stays alone."""
    latest = results.of_latest_sweep()
    if len(latest.records) == 1:
        return latest
    kept = set(results.failed)
    for test_set in results.test_sets:
        for grid in test_set.grids.values():
            runs = {run for candidate in grid for run in candidate.all_runs}
            kept |= runs if runs.intersection(latest.records) else set()
    return replace(latest, records=[run for run in results.records if run in kept])


def _has_one_seed(results: Results) -> bool:
    """Return True if there are setups to compare, and none has a second seed."""
    compared = [setup for test_set in results.test_sets if len(test_set.setups) > 1 for setup in test_set.setups]
    return {len(setup.runs) for setup in compared} == {1}


def _without_nan(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value


def _cell(test_set: TestSet, setup: Setup, names: list[str]) -> dict[str, Any]:
    """A setup as summary.json has it."""
    metrics: dict[str, Any] = {}
    for (owner, metric, length), line in test_set.means.items():
        if owner is setup:
            name = f"test/{metric}" + (f"@{length}" if length != ORDINARY else "")
            metrics[name] = None if math.isnan(line.mean) else {"mean": line.mean, "sd": _without_nan(line.sd)}
    longer = [length for length in test_set.lengths if length > setup.training_length]
    seeds = {length: test_set.generalising(setup, length) for length in longer}
    return {
        "test_set": test_set.title,
        "choices": {name: value for name, value in setup.result.choices.items() if name != "seed"},
        "settings": {name: setup.settings.get(name) for name in names},
        "chosen": setup in test_set.grids,
        "seeds": [run.seed for run in setup.runs],
        "metric": setup.result.metric,
        **metrics[setup.result.metric],
        "metrics": metrics,
        "chosen_metrics": list(map(asdict, setup.result.chosen_metrics)),
        "generalising": {str(length): sum(each) / len(each) if each else None for length, each in seeds.items()},
        "chance": setup.result.chance,
        "ceiling": setup.ceiling,
        "ceiling_informative": setup.ceiling is not None and setup.all_have("ceiling_informative"),
        "groups": dict(setup.groups),
        "runs": [run.folder.name for run in setup.runs],
    }
