"""Print to the terminal. Nothing is read as markup, since much of what is printed is the user's own text."""

import sys
from pathlib import Path

from rich.console import Console

from permlab.report.table import Table
from permlab.runs.progress import is_terminal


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
