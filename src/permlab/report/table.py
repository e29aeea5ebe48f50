"""The table of cells, as text for both the terminal and the page."""

from collections.abc import Callable
from typing import NamedTuple

from permlab.report.cells import Cell, number, varying


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    footnotes: list[str]


def _ceiling(cell: Cell) -> str:
    if cell.ceiling is None:
        return "-"
    return number(cell.ceiling) if cell.informative_ceiling is not None else f"({number(cell.ceiling)})"


def _symmetry(cell: Cell) -> str:
    groups = cell.groups
    text = ", ".join(name if len(groups) == 1 else f"{name} ×{count}" for name, count in groups.items())
    return text + "*" * any(run.symmetry.get("architectural") is False for run in cell.runs)


def _at_length(length: int) -> Callable[[Cell], str]:
    return lambda cell: str(
        cell.spread(f"{cell.metric}@{length}") or ("n/a" if length in cell.further_lengths else "-")
    )


def table_of(cells: list[Cell]) -> Table:
    names = varying(cells)
    always = ["task", "pe", "mask"] if any(cell.settings.get("pe") for cell in cells) else ["task", "model"]
    names = sorted(
        {*always, *names}, key=list(dict.fromkeys(name for cell in cells for name in (*cell.settings, *always))).index
    )
    metrics = list(dict.fromkeys(cell.metric_name for cell in cells))
    columns: dict[str, Callable[[Cell], str]] = {"seeds": lambda cell: str(len(cell.runs))}
    columns[" or ".join(metrics)] = lambda cell: (
        str(cell.score) + (" MAE" if len(metrics) > 1 and cell.sign < 0 else "")
    )
    if any(cell.skewed for cell in cells):
        columns["balanced"] = lambda cell: str(cell.spread("test/balanced_accuracy") or "-")
    columns |= {
        f"@{length}": _at_length(length) for length in sorted({n for cell in cells for n in cell.further_lengths})
    }
    columns["chance"] = lambda cell: "-" if cell.chance is None else number(cell.chance)
    if "accuracy" in metrics:
        columns["ceiling"] = _ceiling
    columns["symmetry"] = _symmetry
    rows = [[*map(cell.value, names), *(text(cell) for text in columns.values())] for cell in cells]
    footnotes = {
        "symmetry: the reorderings that the model cannot see; trivial means that it sees them all.": True,
        "( ): the ceiling is uninformative, since few test rows are reorderings that the model confuses.": any(
            _ceiling(cell).startswith("(") for cell in cells
        ),
        "*: only these trained weights are blind, not the architecture.": any(row[-1].endswith("*") for row in rows),
        "version: the runs come from different code or data files.": "version" in names,
    }
    return Table([*names, *columns], rows, [text for text, applies in footnotes.items() if applies])
