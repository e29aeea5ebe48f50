"""report.html, and the files that it links to."""

from typing import Any

from permlab.report.cells import Cell, varying
from permlab.report.figures import pictures
from permlab.report.findings import answer_on, further_findings
from permlab.report.generalisation import generalisation_table
from permlab.report.heat_maps import heat_maps
from permlab.report.length_ranks import length_table, ranking_table
from permlab.report.overview import overview
from permlab.report.page_files import PageFiles
from permlab.report.pages import render
from permlab.report.palette import Palette
from permlab.report.results import Results, by_task, by_test_rows, by_test_set
from permlab.report.results_table import Table, table_of
from permlab.report.task_descriptions import about_task
from permlab.report.verdict_figures import verdict_pictures

_USUAL_SETTINGS = (
    "model",
    "pe",
    "mask",
    "pool",
    "twin",
    "model.layers",
    "model.width",
    "model.heads",
    "task.length",
    "task.answer",
    "trainer.max_steps",
    "data.batch_size",
    "optimizer.lr",
)


class ReportPage:
    def __init__(self, results: Results, summary: dict[str, Any], files: PageFiles) -> None:
        self.files, self._palette = files, Palette.of(results.cells)
        by_pe, test_sets = generalisation_table(results.cells), by_test_set(results.cells)
        tasks = [self._task(title, cells) for title, cells in by_task(results.cells).items()]
        verdicts = [
            (each, self.files.linked_all(verdict_pictures(each, each["task"]), each["task"], "verdict"))
            for each in summary["comparisons"]
        ]
        lead = None
        if len(tasks) > 1:
            lead = self.files.linked(overview(test_sets, self._palette))
        elif tasks and tasks[0]["pictures"]:
            lead = tasks[0]["pictures"].pop(0)
        self._values = {
            "title": results.folder.resolve().name,
            "summary": summary,
            "verdicts": verdicts,
            "answers": [answer_on(title, cells) for title, cells in test_sets.items()],
            "lead": lead,
            "tasks": tasks,
            "cells": results.cells,
            "by_pe": by_pe and self._table(by_pe, "tasks by pe"),
            "ranking": summary["ranking"] and self._table(ranking_table(summary["ranking"]), "ranking"),
        }

    def html(self) -> str:
        """Figures are embedded, so that the page can be sent alone."""
        return render("report.html", **self._values)

    def _table(self, table: Table, *words: str) -> tuple[Table, str]:
        return table, self.files.link_to(table, *words)

    def _task(self, title: str, cells: list[Cell]) -> dict[str, Any]:
        names, readings, first = varying(cells), dict[str, list[str]](), cells[0]
        for cell in cells:
            for reading in dict.fromkeys(run.symmetry.reading for run in cell.runs):
                readings.setdefault(reading, []).append(cell.label(names))
        shared = [name for name in _USUAL_SETTINGS if len({cell.value(name) for cell in cells}) == 1]
        by_length = {
            where: group for where, group in by_test_rows(cells).items() if any(each.further_lengths for each in group)
        }
        return {
            "title": title,
            "is_capped": any(cell.cap for cell in cells),
            "about": about_task(cells),
            "metric": first.metric_name,
            "meaning": first.objective.meaning,
            "shared": first.label(shared),
            "notes": list(dict.fromkeys(str(note) for cell in cells for note in cell.runs[0].result.notes)),
            "findings": {where: list(further_findings(group)) for where, group in by_test_rows(cells).items()},
            "heat_maps": [
                (each, self.files.link_to(each.table(title), title, "grid", each.title)) for each in heat_maps(cells)
            ],
            "lengths": {
                where: self._table(length_table(group), title, "lengths", where) for where, group in by_length.items()
            },
            "pictures": [self.files.linked(picture, title) for picture in pictures(title, cells, self._palette)],
            "table": self._table(table_of(cells), title, "table"),
            "readings": readings,
        }
