"""The rows of results.csv."""

import io
from pathlib import Path
from typing import Any

from permlab.report.runs import Run
from permlab.report.spreadsheets import write_csv
from permlab.report.table import aligned
from permlab.runs.plan import settings_of


def run_rows(runs: list[Run], folder: Path) -> list[dict[str, Any]]:
    """One row for each run, all with the same columns."""
    sections = [
        [
            run.result.choices,
            {"status": run.on_disk.stored["status"]},
            run.result.metrics,
            run.result.training.validation,
            {"chance": run.result.chance, "ceiling": run.result.ceiling},
            {
                f"{fact}/{metric.name}": getattr(metric, fact)
                for metric in run.result.chosen_metrics
                for fact in ("chance", "higher_is_better")
            },
            {
                f"symmetry/{name}": run.result.symmetry and getattr(run.symmetry, name)
                for name in ("group", "decided", "architectural", "related_share")
            },
            settings_of(run.result.plan.config),
            {"version": run.settings["version"], "folder": str(run.folder.relative_to(folder))},
            {"error": run.result.error},
        ]
        for run in runs
    ]
    return aligned(sections, blank=None)


def results_csv(rows: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    write_csv(text, [rows[0] if rows else [], *(row.values() for row in rows)])
    return text.getvalue()
