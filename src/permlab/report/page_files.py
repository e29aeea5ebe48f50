"""The files that a page links to: its figures as SVG and PDF, and its tables as LaTeX."""

import errno
import os
import re
from pathlib import Path, PurePath
from typing import Any

from permlab.report.drawing import Picture
from permlab.report.results_table import Table
from permlab.runs.writing import EXPORTS, PAGE, SUMMARY, ReportFolder, as_json

_LONGEST_NAME = 100


class PageFiles:
    def __init__(self, folder: ReportFolder) -> None:
        self._folder = folder
        self._contents: dict[str, str | bytes] = {}  # by their paths from the page's folder
        self._taken = {PurePath(name).stem.lower() for name in folder.foreign_exports()}

    def _link(self, words: tuple[str, ...], **files: str | bytes) -> str:
        """Names hold only what LaTeX and any file system take."""
        stem = name = re.sub(r"[^a-z0-9]+", "-", " ".join(words).lower())[:_LONGEST_NAME].strip("-")
        count = 1
        while name in self._taken:
            count += 1
            name = f"{stem}-{count}"
        self._taken.add(name)
        self._contents |= {f"{EXPORTS}/{name}.{extension}": data for extension, data in files.items()}
        return f"{EXPORTS}/{name}"

    def link_to(self, table: Table, *words: str) -> str:
        notes = "".join(f"% {' '.join(note.split())}\n" for note in table.footnotes)
        return self._link(words, tex=notes + table.to_latex()) + ".tex"

    def linked(self, picture: Picture, *words: str) -> Picture:
        panels = [
            panel._replace(link=self._link((*words, picture.title, panel.title), svg=panel.svg, pdf=panel.pdf))
            for panel in picture.panels
        ]
        return picture._replace(panels=panels)

    def linked_all(self, pictures: dict[str, Picture], *words: str) -> dict[str, Picture]:
        return {name: self.linked(picture, *words) for name, picture in pictures.items()}

    def write(self, others: dict[str, str | bytes] | None = None) -> list[str]:
        """Return a warning for each file that another program holds open."""
        locked = self._folder.write((others or {}) | self._contents)
        self._folder.remove_exports_except(self._contents)
        return [
            f"{name} is out of date, since it could not be replaced. Close any program that has it open, and make the "
            "report again."
            for name in locked
        ]

    def write_page(self, summary: dict[str, Any], html: str) -> Path:
        """Write summary.json and report.html, and return the page's path."""
        for name in self._folder.write({SUMMARY: as_json(summary), PAGE: html}):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(self._folder.path / name))
        return self._folder.path / PAGE
