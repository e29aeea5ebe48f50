"""`permlab report`, and the end of each sweep."""

from pathlib import Path
from typing import Any

from rich.console import Console

from permlab.report.cells import Cell, varying
from permlab.report.exports import results_csv, summary_of
from permlab.report.figures import pictures
from permlab.report.findings import findings, warnings
from permlab.report.heat_maps import heat_maps
from permlab.report.pages import render
from permlab.report.results import Results, by_task, cells_of
from permlab.report.table import table_of
from permlab.report.terminal import print_table, short_path
from permlab.report.verdict import comparisons
from permlab.runs.atomic import write_json, write_text
from permlab.runs.manifest import Manifest


def publish(folder: Path, console: Console, sweep: Manifest | None = None) -> None:
    """Write the files for all runs in `folder`. The terminal shows only those of `sweep`, if it is given."""
    results = Results.read(folder, sweep)
    cells = cells_of(results.runs)
    latest = cells_of([run for run in results.runs if results.is_latest(run)])
    cautions = warnings(results, cells)
    compared = comparisons(cells, cautions)
    # A folder may hold several comparisons, as of two files. The verdict is that of the latest sweep.
    latest_names = {run.folder.name for cell in latest for run in cell.runs}
    own = [each for each in compared if latest_names & {*each["blind"]["runs"], *each["aware"]["runs"]}]
    summary = summary_of(results, cells, own[0] if len(own) == 1 else None)
    summary |= {"comparisons": compared, "findings": findings(cells), "warnings": list(dict.fromkeys(cautions))}
    if shown := latest if sweep else cells:
        print_table(table_of(shown), console)
    for line in summary["warnings"] + (
        [] if sweep else [f"Failed: {each['run']}: {each['error']}" for each in summary["failed"]]
    ):
        console.print(line, style="yellow")
    for comparison in own if sweep else compared:
        console.print(" ".join([comparison["sentence"], *comparison["caveats"]]), style="bold")
    if sweep and len(sweep.folders) == 1 and latest:
        console.print(latest[0].runs[0].symmetry["reading"])
        console.print(f"Run folder: {short_path(latest[0].runs[0].folder)}")
    write_text(folder / "results.csv", results_csv(results))
    write_json(folder / "summary.json", summary)
    tasks = [_task(title, group) for title, group in by_task(cells).items()]
    write_text(
        folder / "report.html",
        render("report.html", title=folder.resolve().name, summary=summary, tasks=tasks, cells=cells),
    )
    console.print(f"Report: {short_path(folder / 'report.html')}")


def _task(title: str, cells: list[Cell]) -> dict[str, Any]:
    names, readings = varying(cells), dict[str, list[str]]()
    for cell in cells:
        for reading in dict.fromkeys(str(run.symmetry.get("reading", "")) for run in cell.runs):
            readings.setdefault(reading, []).append(cell.label(names))
    first = cells[0].settings
    usual = (
        "model",
        "pool",
        "model.layers",
        "model.width",
        "model.heads",
        "task.length",
        "trainer.max_steps",
        "data.batch_size",
        "optimizer.lr",
    )
    shared = [name for name in usual if all(cell.settings.get(name) == first.get(name) for cell in cells)]
    return {
        "title": title,
        "metric": cells[0].metric_name,
        "shared": cells[0].label(shared),
        "notes": list(dict.fromkeys(str(note) for cell in cells for note in cell.runs[0].result.get("notes") or [])),
        "heat_maps": heat_maps(cells),
        "pictures": list(pictures(cells)),
        "table": table_of(cells),
        "readings": readings,
    }
