"""Render self-contained HTML pages, and write them with their summaries and exported figures and tables."""

import base64
import errno
import functools
import html
import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from permlab import __version__
from permlab.report.table import Bold, Table
from permlab.runs.writing import EXPORTS, PAGE, SUMMARY, ReportFolder, as_bytes, as_json
from permlab.verdict.memo import tables_of, where_in_words

if TYPE_CHECKING:
    from permlab.report.drawing import Picture


def _with_code(text: str) -> str:
    """Escape text as HTML, and set what is between backticks as code."""
    return re.sub("`([^`]*)`", r"<code>\1</code>", html.escape(text))


@functools.cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("permlab.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["with_code"] = _with_code
    environment.filters["base64"] = lambda data: base64.b64encode(as_bytes(data)).decode()
    environment.globals |= {"tables_of": tables_of, "where_in_words": where_in_words}
    environment.tests["bold"] = lambda text: isinstance(text, Bold)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def render(template: str, **values: Any) -> str:
    """Fill in a file of templates/. Values are escaped, so a user's text stays text."""
    return _environment().get_template(template).render(version=__version__, **values)


_MAX_NAME_LENGTH = 100


class ExportedTable(NamedTuple):
    """A table with its LaTeX, which the page offers for download under the same name as in exports/."""

    table: Table
    name: str  # without the extension
    latex: str


class PageFiles:
    """Collects a page's exports, under names that clash neither with each other nor with the user's files."""

    def __init__(self, folder: ReportFolder) -> None:
        self._folder = folder
        self._contents: dict[str, str | bytes] = {}  # by their paths within the folder
        self._taken = {PurePath(name).stem.lower() for name in folder.foreign_exports()}

    def add_table(self, table: Table, *words: str) -> ExportedTable:
        """Export a table under a name made of `words`."""
        latex = table.to_latex()
        return ExportedTable(table, self._add(words, tex=latex), latex)

    def add_pictures(self, pictures: Iterable["Picture"], *words: str) -> None:
        """Export each panel of the pictures under a name that starts with `words`."""
        for picture in pictures:
            for panel in picture.panels:
                self._add((*words, picture.title, panel.name), svg=panel.svg, pdf=panel.pdf)

    def _add(self, words: tuple[str, ...], **by_extension: str | bytes) -> str:
        """Add files under a new name that is valid on any file system, and return that name."""
        stem = re.sub(r"[^a-z0-9]+", "-", " ".join(words).lower())[:_MAX_NAME_LENGTH].strip("-")
        name = stem
        count = 1
        while name in self._taken:
            count += 1
            name = f"{stem}-{count}"
        self._taken.add(name)
        for extension, contents in by_extension.items():
            self._contents[f"{EXPORTS}/{name}.{extension}"] = contents
        return name

    def write(self, others: dict[str, str | bytes] | None = None) -> list[str]:
        """Write the exports and `others`, and remove old exports. Return a warning for each file that is locked."""
        locked = self._folder.write((others or {}) | self._contents)
        self._folder.remove_exports_except(self._contents)
        return [
            f"{name} is out of date, because it could not be replaced. Close any program that has it open, and make "
            "the report again."
            for name in locked
        ]

    def write_page(self, summary: dict[str, Any], html: str) -> Path:
        """Write summary.json and report.html, and return the page's path."""
        for locked in self._folder.write({SUMMARY: as_json(summary), PAGE: html}):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(self._folder.path / locked))
        return self._folder.path / PAGE
