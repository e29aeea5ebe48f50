"""Tables and their numbers: as plain text, on the terminal, as LaTeX and as CSV."""

import csv
import json
import re
import sys
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.console import Console

from permlab.runs.progress import is_terminal

_LATEX_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "`": r"\textasciigrave{}",
        '"': "''",
        "[": "{[}",
        "*": "{*}",
        "±": r"$\pm$",
        "↑": r"$\uparrow$",
        "↓": r"$\downarrow$",
        "×": r"$\times$",
    }
)
# Widths are in points, for a page of the class `article`.
_PAGE_WIDTH = 345
_COLUMN_GAP = 6
_EXTRA_WIDTH_IN_BOLD = 3.5
# An upper bound on a character's width in Computer Modern at \footnotesize. The first pattern that matches counts.
_WIDTHS = {"[.,il]": 2.4, " ": 2.9, "[()frst]": 3.4, "[0-9aceo]": 4.3, "[mw±+-]": 7.1, "[a-z]": 4.8, ".": 8.8}
_LINES_PER_PAGE = 42
_CHARACTERS_PER_LINE = 24
_WIDE_CHARACTERS_PER_LINE = 18


class Bold(str):
    """A cell's text that is set in bold."""


class Table(NamedTuple):
    """Rows of texts by their headings, and the notes that go under them. Empty columns are not shown."""

    rows: list[dict[str, str]]
    notes: list[str]

    @property
    def headings(self) -> list[str]:
        every = dict.fromkeys(heading for row in self.rows for heading in row)
        return [heading for heading in every if any(row.get(heading) for row in self.rows)]

    @property
    def lines(self) -> list[list[str]]:
        headings = self.headings
        return [[row.get(heading, "") for heading in headings] for row in self.rows]

    def __str__(self) -> str:
        if not self.rows:
            return "No run has finished."
        lines = [self.headings, *([text or "-" for text in line] for line in self.lines)]
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
        heading, *body = ("  ".join(map(set_cell_size, line, widths)) for line in lines)
        return "\n".join(map(str.rstrip, [heading, "─" * cell_len(heading), *body]))

    def to_latex(self) -> str:
        """Return the table for the booktabs package, with its notes as comments.

        A table that is too wide or too long for a page becomes several tabulars, which each repeat the first column.
        """
        cells = [list(map(_wrapped_cell, line)) for line in (self.headings, *self.lines)]
        columns = zip(*cells, strict=True)
        widths = [_COLUMN_GAP + max(_width(text) for cell in column for text in cell) for column in columns]
        heights = [max(map(len, line)) for line in cells]
        latex = [f"% {' '.join(note.split())}" for note in self.notes]
        for across in _split_to_fit(widths, _PAGE_WIDTH):
            for down in _split_to_fit(heights, _LINES_PER_PAGE):
                heading, *body = (" & ".join(_latex(cells[row][column]) for column in across) + r" \\" for row in down)
                latex += [
                    r"{\footnotesize\setlength{\tabcolsep}{3pt}\centering\begin{tabular}{" + "l" * len(across) + "}",
                    r"\toprule",
                    heading,
                    r"\midrule",
                    *body,
                    r"\bottomrule",
                    r"\end{tabular}\par}\medskip",
                ]
        return "\n".join(latex) + "\n"


def _split_to_fit(sizes: Sequence[float], room: float) -> list[list[int]]:
    """Split the indices of `sizes` into parts that each fit in `room`. Every part starts with index 0."""
    part = [0]
    parts = [part]
    for index in range(1, len(sizes)):
        if len(part) > 1 and sum(sizes[each] for each in part) + sizes[index] > room:
            part = [0]
            parts.append(part)
        part.append(index)
    return parts


def _wrapped_cell(text: str) -> list[str]:
    """Break a cell into lines that are under half a page wide, so that any column fits beside the first."""
    lines = textwrap.wrap(text, _CHARACTERS_PER_LINE)
    if any(_width(line) + _COLUMN_GAP > _PAGE_WIDTH / 2 for line in lines):
        lines = textwrap.wrap(text, _WIDE_CHARACTERS_PER_LINE)
    first, *rest = lines or [""]
    return [type(text)(first), *rest]  # the first line of a Bold text stays Bold


def _width(text: str) -> float:
    widths = (next(_WIDTHS[pattern] for pattern in _WIDTHS if re.match(pattern, character)) for character in text)
    return sum(widths) + _EXTRA_WIDTH_IN_BOLD * isinstance(text, Bold)


def _latex(cell: list[str]) -> str:
    lines = []
    for line in cell:
        text = line.translate(_LATEX_ESCAPES)
        text = re.sub(r"(?<![\w-])-(?=\d)", "$-$", text)  # a minus sign
        text = text.replace("--", "-{}-")  # not a dash
        lines.append(re.sub(r"^\S+", r"\\textbf{\g<0>}", text) if isinstance(line, Bold) else text)
    joined = r"\\".join(lines)
    return rf"\shortstack[l]{{{joined}}}" if len(lines) > 1 else joined


def aligned(rows: list[list[dict[str, Any]]], blank: Any = "") -> list[dict[str, Any]]:
    """Merge each row's sections into one dict. All rows get the same keys, and a section's keys stay together."""
    keys = [key for section in zip(*rows, strict=True) for part in section for key in part]
    return [dict.fromkeys(keys, blank) | {key: part[key] for part in row for key in part} for row in rows]


def number(value: float | None, like: float | None = None) -> str:
    """Format a score with three decimals, or with more if those would round it to 0 or 1. None is "n/a".

    With `like`, the value gets the precision of that number, as a standard deviation gets its mean's.
    """
    if value is None:
        return "n/a"
    like = value if like is None else like
    if 0.9995 <= like < 1:
        return f"{min(value, 0.9999) if value < 1 else value:.4f}"
    if abs(like) >= 1000:
        return f"{value:.0f}"
    return f"{value:.3g}" if 0 < abs(like) < 0.01 else f"{value:.3f}"


def table_of_scores(evaluated: list[dict[str, Any]]) -> Table:
    """Return the table of what `permlab.evaluate` returns."""
    rows = []
    for run in evaluated:
        scores = {name.removeprefix("test/"): number(score) for name, score in run["metrics"].items()}
        rows.append({"run": Path(run["folder"]).name} | scores)
    return Table(rows, [])


def new_console(quiet: bool = False) -> Console:
    """Return a console on standard output. In a notebook it prints plain lines, without a terminal's escape codes."""
    return Console(
        file=sys.stdout,
        quiet=quiet,
        force_jupyter=False,
        force_terminal=is_terminal(sys.stdout),
        markup=False,
        highlight=False,
        emoji=False,
        soft_wrap=True,
    )


def short_path(path: Path) -> str:
    """Return a path relative to the working folder if it lies inside it, and otherwise unchanged."""
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def print_table(table: Table, console: Console) -> None:
    console.print(f"\n{table}")
    for note in table.notes:
        console.print(note, style="dim")
    console.print()


_FORMULA = re.compile(r"[\t\r]|\s*[=+@-]")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_csv(file: IO[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write rows as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    csv.writer(file).writerows(map(_field, row) for row in rows)


def _field(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _PLAIN_NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value
