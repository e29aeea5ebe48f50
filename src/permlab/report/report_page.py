"""report.html, and the files that it links to."""

import base64
import re
from pathlib import Path
from typing import Any, NamedTuple

from permlab.report.cells import Cell, varying
from permlab.report.descriptions import about_task
from permlab.report.drawing import Drawing
from permlab.report.figures import pictures
from permlab.report.generalisation import generalisation_table
from permlab.report.heat_maps import heat_maps
from permlab.report.pages import render
from permlab.report.pe_ranking import length_table, ranking_table
from permlab.report.results import Results, by_task, by_test_rows
from permlab.report.results_table import Table, table_of

EXPORTS = "exports"

_LONGEST_NAME = 100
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


class Shown(NamedTuple):
    """A table or a figure, and where its files are, without their extension."""

    content: Any
    link: str


class ReportPage:
    def __init__(self, results: Results, summary: dict[str, Any]) -> None:
        self.exports: dict[Path, bytes] = {}  # by their paths from the page's folder
        by_pe = generalisation_table(results.cells)
        self._values = {
            "title": results.folder.resolve().name,
            "summary": summary,
            "tasks": [self._task(title, cells) for title, cells in by_task(results.cells).items()],
            "cells": results.cells,
            "by_pe": by_pe and self._table(by_pe, "tasks by pe"),
            "ranking": summary["ranking"] and self._table(ranking_table(summary["ranking"]), "ranking"),
        }

    def html(self) -> str:
        """Figures are embedded, so that the page can be sent alone."""
        return render("report.html", base64=lambda data: base64.b64encode(data).decode(), **self._values)

    def _link(self, words: tuple[str, ...], **files: bytes) -> str:
        """Names hold only what LaTeX and any file system take."""
        stem = name = re.sub(r"[^a-z0-9]+", "-", " ".join(words).lower())[:_LONGEST_NAME].strip("-")
        taken, count = {path.stem for path in self.exports}, 1
        while name in taken:
            name = f"{stem}-{(count := count + 1)}"
        self.exports |= {Path(EXPORTS, f"{name}.{extension}"): data for extension, data in files.items()}
        return f"{EXPORTS}/{name}"

    def _table(self, table: Table, *words: str) -> Shown:
        notes = "".join(f"% {' '.join(note.split())}\n" for note in table.footnotes)
        return Shown(table, self._link(words, tex=(notes + table.to_latex()).encode(errors="backslashreplace")))

    def _figure(self, drawing: Drawing, *words: str) -> Shown:
        return Shown(drawing, self._link((*words, drawing.title), svg=drawing.svg, pdf=drawing.pdf))

    def _task(self, title: str, cells: list[Cell]) -> dict[str, Any]:
        names, readings, first = varying(cells), dict[str, list[str]](), cells[0]
        for cell in cells:
            for reading in dict.fromkeys(run.symmetry.reading for run in cell.runs):
                readings.setdefault(str(reading), []).append(cell.label(names))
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
            "heat_maps": [
                Shown(each, self._table(each.table(title), title, "grid", each.title).link) for each in heat_maps(cells)
            ],
            "lengths": {
                where: self._table(length_table(group), title, "lengths", where) for where, group in by_length.items()
            },
            "pictures": [
                (picture, [self._figure(panel, title, picture.title) for panel in picture.panels])
                for picture in pictures(title, cells)
            ],
            "table": self._table(table_of(cells), title, "table"),
            "readings": readings,
        }
