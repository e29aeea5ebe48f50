"""Printing. Nothing that is printed is read as markup, since much of it is the user's own text."""

import sys
from pathlib import Path
from typing import Any

from rich.console import Console

from permlab.report.table import Table
from permlab.runs.progress import is_terminal


def new_console(quiet: bool = False) -> Console:
    """In a notebook it prints plain lines, though the kernel asks for a terminal's codes."""
    plain: Any = {"markup": False, "highlight": False, "emoji": False, "soft_wrap": True}
    return Console(file=sys.stdout, quiet=quiet, force_jupyter=False, force_terminal=is_terminal(sys.stdout), **plain)


def short_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def print_table(table: Table, console: Console) -> None:
    console.print(f"\n{table}")
    for note in table.notes:
        console.print(note, style="dim")
    console.print()
