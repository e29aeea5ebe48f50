"""results.csv and summary.json."""

import io
from typing import Any

from permlab.report.cells import Cell, varying
from permlab.report.results import Results
from permlab.report.spreadsheets import write_csv
from permlab.runs.plan import settings_of

_SUMMARY_FORMAT = 1


def results_csv(results: Results) -> str:
    """One row for each run."""
    sections = [
        [
            run.result["choices"],
            {"status": run.result["status"]},
            run.result.get("metrics") or {},
            {name: run.result.get(name) for name in ("chance", "ceiling")},
            {
                f"symmetry/{name}": run.symmetry.get(name)
                for name in ("group", "decided", "architectural", "related_share")
            },
            settings_of(run.result["config"]),
            {
                "version": run.version,
                "folder": str(run.folder.relative_to(results.folder)),
                "error": run.result.get("error"),
            },
        ]
        for run in results.runs
    ]
    names = list(dict.fromkeys(name for section in zip(*sections, strict=True) for part in section for name in part))
    rows = [{name: value for part in parts for name, value in part.items()} for parts in sections]
    text = io.StringIO()
    write_csv(text, [names, *([row.get(name) for name in names] for row in rows)])
    return text.getvalue()


def _cell(cell: Cell, names: list[str]) -> dict[str, Any]:
    spreads = {name: cell.spread(name) for name in cell.runs[0].result["metrics"]}
    return {
        "choices": {name: value for name, value in cell.runs[0].result["choices"].items() if name != "seed"},
        "settings": {name: cell.settings.get(name) for name in names},
        "seeds": [run.result["choices"].get("seed") for run in cell.runs],
        "metric": cell.metric,
        "mean": cell.score.mean,
        "sd": cell.score.sd,
        "metrics": {name: spread and {"mean": spread.mean, "sd": spread.sd} for name, spread in spreads.items()},
        "chance": cell.chance,
        "ceiling": cell.ceiling,
        "ceiling_informative": cell.informative_ceiling is not None,
        "groups": dict(cell.groups),
        "runs": [run.folder.name for run in cell.runs],
    }


def summary_of(results: Results, cells: list[Cell], headline: dict[str, Any] | None) -> dict[str, Any]:
    names = varying(cells)
    return {
        "format": _SUMMARY_FORMAT,
        "verdict": headline and headline["verdict"],
        "sentence": headline and " ".join([headline["sentence"], *headline["caveats"]]),
        "cells": [_cell(cell, names) for cell in cells],
        "failed": [{"run": run.folder.name, "error": str(run.result.get("error"))} for run in results.failed],
        "missing": results.missing,
        "damaged": results.damaged,
        "commands": list(
            dict.fromkeys(str(run.result["command"]) for run in results.runs if run.result.get("command"))
        ),
    }
