"""The exports of a page: its figures as SVG and PDF, and its tables as LaTeX. The page holds a copy of each."""

import errno
import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from permlab.report.drawing import Picture
from permlab.report.latex import as_latex
from permlab.report.table import Table
from permlab.runs.writing import EXPORTS, PAGE, SUMMARY, ReportFolder, as_json

_LONGEST_NAME = 100


class Download(NamedTuple):
    name: str
    text: str


class PageFiles:
    def __init__(self, folder: ReportFolder) -> None:
        self._folder = folder
        self._contents: dict[str, str | bytes] = {}  # by their paths from the page's folder
        self._taken = {PurePath(name).stem.lower() for name in folder.foreign_exports()}

    def _add(self, words: tuple[str, ...], **files: str | bytes) -> str:
        """Add files by their extensions, and return their name, which holds only what any file system takes."""
        stem = name = re.sub(r"[^a-z0-9]+", "-", " ".join(words).lower())[:_LONGEST_NAME].strip("-")
        count = 1
        while name in self._taken:
            count += 1
            name = f"{stem}-{count}"
        self._taken.add(name)
        self._contents |= {f"{EXPORTS}/{name}.{extension}": data for extension, data in files.items()}
        return name

    def add_table(self, table: Table, *words: str) -> Download:
        text = as_latex(table)
        return Download(self._add(words, tex=text) + ".tex", text)

    def add_pictures(self, pictures: Iterable[Picture], *words: str) -> None:
        for picture in pictures:
            for panel in picture.panels:
                self._add((*words, picture.title, panel.name), svg=panel.svg, pdf=panel.pdf)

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
