"""`permlab report`, and the end of each sweep."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.console import Console

from permlab.report.cautions import cautions_about
from permlab.report.cells import Cell, varying
from permlab.report.findings import findings
from permlab.report.generalisation import generalisation_table
from permlab.report.length_ranks import contests_among, ranking, ranking_table
from permlab.report.page_files import PageFiles
from permlab.report.report_page import ReportPage
from permlab.report.results import Results, by_test_set
from permlab.report.results_csv import results_csv, run_rows
from permlab.report.results_table import table_of
from permlab.report.sweep_verdict import comparisons
from permlab.report.terminal import print_table, short_path
from permlab.runs.integrity import FORMAT
from permlab.runs.writing import TABLE, ReportFolder
from permlab.verdict.findings_in_words import lines_about


def summarise(results: Results) -> dict[str, Any]:
    """What summary.json is to say of all runs in a folder."""
    cells, names = results.cells, varying(results.cells)
    compared, without_verdict = comparisons(cells)
    contests, left_out = contests_among(cells)
    own = _of_latest_sweep(compared, results)
    headline = own[0] if len(own) == 1 else None
    return {
        "format": FORMAT,
        "verdict": headline and headline["verdict"],
        "sentence": headline and _in_words(headline),
        "examples": headline and headline.get("examples"),
        "cells": [_cell(cell, names) for cell in cells],
        "failed": [{"run": run.folder.name, "error": run.result.error} for run in results.failed],
        "missing": results.missing,
        "damaged": list(map(str, results.damaged)),
        "commands": list(
            dict.fromkeys(str(run.result.plan.command) for run in results.records if run.result.plan.command)
        ),
        "comparisons": compared,
        "ranking": ranking(contests),
        "findings": findings(cells, results.failed),
        "warnings": list(dict.fromkeys([*cautions_about(results, cells), *without_verdict, *left_out])),
    }


def _of_latest_sweep(compared: list[dict[str, Any]], results: Results) -> list[dict[str, Any]]:
    """A folder may hold several comparisons, as of two files. The verdict is that of the latest sweep."""
    latest = {run.folder.name for run in results.of_latest_sweep().records}
    return [each for each in compared if latest & set(each["runs"])]


def _in_words(comparison: dict[str, Any]) -> str:
    return " ".join([comparison["sentence"], *comparison["caveats"]])


def _cell(cell: Cell, names: list[str]) -> dict[str, Any]:
    spreads = {name: cell.spread(name) for name in cell.runs[0].result.metrics}
    counts = {length: cell.generalising(length) for length in cell.longer_lengths}
    return {
        "choices": {name: value for name, value in cell.runs[0].choices.items() if name != "seed"},
        "settings": {name: cell.settings.get(name) for name in names},
        "seeds": [run.choices.get("seed") for run in cell.runs],
        "metric": cell.metric,
        "mean": cell.score.mean,
        "sd": cell.score.sd,
        "metrics": {name: spread and {"mean": spread.mean, "sd": spread.sd} for name, spread in spreads.items()},
        "chosen_metrics": [asdict(metric) for metric in cell.runs[0].result.chosen_metrics],
        "generalising": {
            str(length): None if count is None else count / len(cell.runs) for length, count in counts.items()
        },
        "chance": cell.chance,
        "ceiling": cell.ceiling,
        "ceiling_informative": cell.informative_ceiling is not None,
        "groups": dict(cell.groups),
        "runs": [run.folder.name for run in cell.runs],
    }


def print_summary(results: Results, summary: dict[str, Any], console: Console, after_sweep: bool) -> None:
    """After a sweep, only its own runs are shown, and their failures have been."""
    shown = results.of_latest_sweep() if after_sweep else results
    if shown.cells:
        print_table(table_of(shown.cells), console)
    if by_pe := generalisation_table(shown.cells):
        print_table(by_pe, console)
    if summary["ranking"] and any(cell.longer_lengths for cell in shown.cells):
        print_table(ranking_table(summary["ranking"]), console)
    failures = [] if after_sweep else [f"Failed: {each['run']}: {each['error']}" for each in summary["failed"]]
    for line in summary["warnings"] + failures:
        console.print(line, style="yellow")
    for comparison in _of_latest_sweep(summary["comparisons"], results) if after_sweep else summary["comparisons"]:
        where = f"On {comparison['task']}: " if len(by_test_set(shown.cells)) > 1 else ""
        console.print(where + _in_words(comparison), style="bold")
        for line in lines_about(comparison):
            console.print(line)
    if after_sweep and len(shown.records) == len(shown.cells) == 1:
        if reading := shown.records[0].symmetry.reading:
            console.print(reading)
        console.print(f"Run folder: {short_path(shown.records[0].folder)}")


def report_folder(results: Results) -> ReportFolder:
    """Raise SettingError if a report on these runs would replace their data, or a file of the user's."""
    inputs = {file for run in results.records for file in run.result.plan.input_files}
    return ReportFolder(results.folder, inputs=inputs)


def write_report(results: Results, summary: dict[str, Any], folder: ReportFolder) -> Path:
    """Write summary.json, report.html and the files that it links to, and return the page's path."""
    files = PageFiles(folder)
    page = ReportPage(results, summary, files)
    summary["warnings"] += files.write({TABLE: results_csv(run_rows(results.records, results.folder))})
    return files.write_page(summary, page.html())
