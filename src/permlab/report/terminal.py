"""Printing. Nothing that is printed is read as markup, since much of it is the user's own text."""

import io
import sys
from pathlib import Path

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable

from permlab.report.table import Table


def new_console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    return Console(file=sys.stdout, markup=False, highlight=False, emoji=False, soft_wrap=True)


def short_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def print_table(table: Table, console: Console) -> None:
    grid = RichTable(*table.headings, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for row in table.rows:
        grid.add_row(*row)
    # A narrow terminal should wrap lines rather than have digits cut from the numbers.
    grid.width = sum(max(map(cell_len, column)) + 2 for column in zip(table.headings, *table.rows, strict=True)) - 2
    console.print()
    Console(file=console.file, width=grid.width, markup=False, highlight=False, emoji=False).print(grid)
    console.print("\n".join(table.footnotes), style="dim")
    console.print()
