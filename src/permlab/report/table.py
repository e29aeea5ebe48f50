"""A table of texts, and how numbers are written in one."""

from pathlib import Path
from typing import Any, NamedTuple

from rich.cells import cell_len, set_cell_size


class Bold(str):
    """A table's text that is set in bold."""


class Table(NamedTuple):
    rows: list[dict[str, str]]  # by heading
    notes: list[str]

    @property
    def headings(self) -> list[str]:
        """Those of the columns that are not empty."""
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
        heading, *texts = ("  ".join(map(set_cell_size, line, widths)).rstrip() for line in lines)
        return "\n".join([heading, "─" * (sum(widths) + 2 * len(widths) - 2), *texts])


def aligned(rows: list[list[dict[str, Any]]], blank: Any = "") -> list[dict[str, Any]]:
    """Join each row's sections. All rows get the same keys, with those of one section side by side."""
    keys = [key for section in zip(*rows, strict=True) for part in section for key in part]
    return [dict.fromkeys(keys, blank) | {key: value for part in row for key, value in part.items()} for row in rows]


def number(value: float, like: float | None = None) -> str:
    """Three decimals, or more where those would pass `like`, by default the value itself, off as 0 or 1."""
    like = value if like is None else like
    if 0.9995 <= like < 1:
        return f"{min(value, 0.9999) if value < 1 else value:.4f}"
    if abs(like) >= 1000:
        return f"{value:.0f}"
    return f"{value:.3g}" if 0 < abs(like) < 0.01 else f"{value:.3f}"


def table_of_scores(evaluated: list[dict[str, Any]]) -> Table:
    """The table of what `permlab.evaluate` returns."""
    rows = []
    for run in evaluated:
        scores = {name.removeprefix("test/"): score for name, score in run["metrics"].items()}
        texts = {name: "n/a" if score is None else number(score) for name, score in scores.items()}
        rows.append({"run": Path(run["folder"]).name} | texts)
    return Table(rows, [])
