"""From rows of cells, as in CSV or a sheet, to a table: titles, the header, empty and ragged rows."""

import itertools
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from permlab.data.files.table import FileError, Reading, Table, check_size, folded
from permlab.data.files.values import NOT_AVAILABLE, looks_numeric, text_of

Row = tuple[int, list[Any]]  # a line number and its cells; an empty cell is ""
HEAD_ROWS = 500
_MOST_TITLE_ROWS = 30
LABEL_NAMES = ("label", "labels", "target", "class", "y")


def _filled(cells: Sequence[Any]) -> int:
    return sum(cell != "" for cell in cells)


def header_by_names(head: list[Row], names: Sequence[str]) -> int | None:
    """The first row that holds most of `names`. A title may hold one of them too."""
    wanted = set(map(folded, names))
    counts = [(len(wanted & set(map(folded, cells))), _filled(cells) > 1) for _, cells in head[:_MOST_TITLE_ROWS]]
    return counts.index(max(counts)) if counts and max(counts)[0] else None


def _title_rows(head: list[Row]) -> int:
    usual = Counter(_filled(cells) for _, cells in head[-len(head) // 2 :]).most_common(1)[0][0]
    titles = itertools.takewhile(lambda row: _filled(row[1]) < usual and _filled(row[1]) <= max(1, usual // 4), head)
    return min(len(list(titles)), _MOST_TITLE_ROWS, len(head) - 1)


def _is_header(path: Path, first: Row, body: list[Row]) -> bool:
    """Whether the first row is unlike the others. Numbers are the best evidence, then values that repeat."""
    cells = list(map(text_of, first[1]))
    if len(cells) > 3 and cells == list(map(str, range(len(cells)))):  # pandas writes this for unnamed columns
        return True
    over_numbers, among_repeats = [], []
    for cell, column in zip(cells, itertools.zip_longest(*(row for _, row in body), fillvalue=""), strict=False):
        values = Counter(filter(None, map(text_of, column)))
        if not values or not cell:
            continue
        if sum(count for value, count in values.items() if looks_numeric(value)) >= 0.9 * values.total():
            over_numbers.append(cell in values or looks_numeric(cell) or cell.lower() in NOT_AVAILABLE)
        elif sum(count == 1 for count in values.values()) <= 0.05 * values.total():
            among_repeats.append(cell in values)
    if not all(over_numbers):
        return True
    named = not set(LABEL_NAMES[:-1]).isdisjoint(map(folded, cells))
    if any(among_repeats) or (over_numbers and not named):
        return False
    if among_repeats or named:
        return True
    raise FileError(f"{path}, line {first[0]}: this may be a header or data. Set task.header=true or false.")


def table_from_rows(path: Path, rows: Iterable[Row], reading: Reading, unit: str = "line") -> Table:
    rows = (row for row in rows if row[1].count("") < len(row[1]))
    head = list(itertools.islice(rows, HEAD_ROWS))
    if not head:
        raise FileError(f"{path} has no rows: check that it is the right file.")
    start = None if reading.header is False else header_by_names(head, reading.names)
    if start is None:
        start = _title_rows(head)
        expected = reading.header is True or (reading.header == "auto" and bool(reading.names))
        try:
            found = reading.header is True or (
                reading.header == "auto" and _is_header(path, head[start], head[start + 1 :])
            )
        except FileError:
            if not expected:
                raise
            found = True  # the message about the missing column then lists what this row holds
        start = start if found else None
    header = None if start is None else head[start][1]
    body = head if start is None else head[start + 1 :]
    width = len(header) if header else Counter(len(cells) for _, cells in head).most_common(1)[0][0]
    least = max(index for index, cell in enumerate(header) if cell != "") + 1 if header else width
    flat: list[Any] = []
    lines, repeats = array("q"), 0
    for line, cells in itertools.chain(body, rows):
        if len(cells) != width and ((len(cells) < least and unit == "line") or _filled(cells[width:])):
            raise FileError(
                f"{path}, {unit} {line}: it has {len(cells)} fields where "
                f"{'the header has' if header else 'most have'} "
                f"{width}. Mend or remove it; a field that holds the delimiter needs quotes around it."
            )
        if cells == header and not any(looks_numeric(text_of(cell)) for cell in cells):
            repeats += 1
            continue
        flat += cells if len(cells) == width else (cells + [""] * width)[:width]
        lines.append(line)
        check_size(path, len(lines), len(flat))
    columns, names = [flat[index::width] for index in range(width)], header and list(map(text_of, header))
    kept = [index for index in range(width) if (names and names[index]) or columns[index].count("") < len(lines)]
    notes = {
        f"Skipped the title above the header, up to {unit} {head[(start or 1) - 1][0]}.": start,
        f"Skipped {repeats} repeats of the header.": repeats,
    }
    return Table(
        path=path,
        names=[names[index] for index in kept] if names else None,
        columns=[columns[index] for index in kept],
        lines=lines,
        unit=unit,
        notes=[note for note, applies in notes.items() if applies],
    )
