"""Which rows of a CSV file or a sheet are titles, the header, data or totals."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from permlab.data.files.cells import GAPS, NOT_AVAILABLE, text_of
from permlab.data.files.formats.hints import Hints
from permlab.data.files.frames import LABEL_NAMES, Source, folded, untyped, with_source
from permlab.data.files.numbers import have_units, looks_numeric, mostly_numeric
from permlab.data.files.times import is_date
from permlab.data.lines import ContentError, check_size

Row = list[Any]  # an empty cell is ""
HEAD_ROWS = 500
_MOST_TITLE_ROWS = 30
_LONGEST_UNIT = 24
_FEWEST_ROWS = 5  # to tell a row of units from data
_TOTAL = re.compile(r"((grand )?totals?( g[eé]n[eé]ral)?|totale|sum|summe|gesamt(ergebnis|summe)?|[合总総][計计]):?")


def grid_of(rows: dict[int, Row]) -> pd.DataFrame:
    """Rows of any widths, by their lines."""
    check_size(len(rows), len(rows) * max(map(len, rows.values()), default=0))
    return pd.DataFrame(np.array(list(itertools.zip_longest(*rows.values())), object).T, list(rows), dtype=object)


def with_header(grid: pd.DataFrame, source: Source, hints: Hints) -> pd.DataFrame:
    """The rows of data, under their header. `grid` has all the rows, with NaN for the cells that a row lacks."""
    grid = grid[(grid.notna() & (grid != "")).any(axis=1)]
    if grid.empty:
        raise ContentError("it has no rows: check that it is the right file.")
    head = [list(itertools.takewhile(pd.notna, cells)) for cells in grid.head(HEAD_ROWS).to_numpy(object).tolist()]
    start = _find_header(head, grid.index, hints)
    width = least = Counter(map(len, head)).most_common(1)[0][0]
    if start is not None:
        header = head[start]
        width = len(header)
        least = max(index for index, cell in enumerate(header, 1) if cell != "")
        source.names, count = _names_in(head[start:])
        _note(source, "the title above the header", grid.index[:start])
        _note(source, "units or further names under the header", grid.index[start + 1 : start + count])
        grid = grid.iloc[start + count :]
        if not all(map(looks_numeric, source.names)):
            is_repeat = np.all([grid[index] == cell for index, cell in enumerate(header[:least])], axis=0)
            _note(source, "a repeat of the header", grid.index[is_repeat])
            grid = grid[~is_repeat]
        grid = _without_totals(_without_footer(grid, source) if least > 1 else grid, source)

    lacks_cells = grid[least - 1].isna() & (source.unit == "line")  # a sheet does not store empty cells at the end
    cells = grid.fillna("")
    is_misshapen = lacks_cells | (cells.iloc[:, width:] != "").any(axis=1)
    if is_misshapen.any():
        line = is_misshapen.idxmax()
        raise ContentError(
            f"it has {grid.loc[line].count()} fields where {'most have' if start is None else 'the header has'} "
            f"{width}. Mend or remove it; a field that holds the delimiter needs quotes around it.",
            line,
        )
    while width > least * bool(source.names) and (cells[width - 1] == "").all():  # a delimiter ends each line
        width -= 1
    source.names = source.names and source.names[:width]
    return with_source(cells.iloc[:, :width], source)


def _note(source: Source, what: str, lines: pd.Index) -> None:
    if len(lines):
        source.notes.append(
            f"Skipped {what}: {source.unit} {', '.join(map(str, lines[:5]))}{', ...' * (len(lines) > 5)}."
        )


def _names_in(rows: list[Row]) -> tuple[list[str], int]:
    """The columns' names, and how many of these rows the header takes.

    It may go on with a row of words over numbers, such as units. Under that, pandas writes the name of its index.
    """
    names, *below = ([*map(text_of, cells)] for cells in rows[:3])
    if len(rows) < _FEWEST_ROWS or any(
        looks_numeric(text) or is_date(text) or len(text) > _LONGEST_UNIT for text in below[0]
    ):
        return names, 1
    columns = itertools.zip_longest(*(map(text_of, cells) for cells in rows[2:]), fillvalue="")
    words = [(text, column) for text, column in zip(below[0], columns, strict=False) if text.lower() not in GAPS]
    are_values = any(text in column or have_units([text], 0) for text, column in words)
    others = [column[:20] for _, column in words if not (mostly_numeric(column) or have_units(column))]
    over_text = sum(any(re.search(r"[^\W\d]{2}", text) and not is_date(text) for text in column) for column in others)
    if are_values or (words and len(words) - len(others) <= over_text):
        return names, 1
    if filled(below[1][1:]) or re.search(r"\d", below[1][0]):
        return names, 2
    return [below[1][0], *names[1:]], 3


def _without_footer(grid: pd.DataFrame, source: Source) -> pd.DataFrame:
    """Without last rows that have only a first cell, if an empty row sets them off."""
    tail = grid.tail(_MOST_TITLE_ROWS).fillna("")
    is_remark = (tail.iloc[::-1, 1:] == "").all(axis=1).cummin()[::-1]
    footer = tail.index[(is_remark & (tail.index.diff() > 1)).cummax()]
    _note(source, "the remarks under the table", footer)
    return grid.iloc[: len(grid) - len(footer)]


def _without_totals(grid: pd.DataFrame, source: Source) -> pd.DataFrame:
    """Without a last row that starts with a word such as Total, which no other row has there."""
    for column, cell in grid.tail(1).stack().droplevel(0).items():
        if text_of(cell):
            if _TOTAL.fullmatch(folded(cell)) and (grid[column] == cell).sum() == 1:
                _note(source, "the totals", grid.index[-1:])
                return grid.iloc[:-1]
            break
    return grid


def filled(cells: Row) -> int:
    return len(cells) - cells.count("")


def header_by_names(head: list[Row], names: Sequence[str]) -> int | None:
    """The first row that holds most of `names`. A title may hold one too, and a name that recurs below is a value."""
    wanted = {folded(name) for name in names if name and not looks_numeric(name)}

    def score(index: int) -> tuple[int, bool]:
        cells = head[index]
        places = [place for place, cell in enumerate(cells) if {folded(cell), untyped(cell)} & wanted]
        below = [row for row in head[index + 1 :] if places and row != cells and filled(row) >= filled(cells)]
        above = [row for row in head[:index] if filled(row) > 1]
        is_value = any(row[place : place + 1] == [cells[place]] for place in places for row in above + below)
        is_late = sum(filled(row) >= filled(cells) for row in head[:index]) > 3  # those are rows, not titles
        return len(places) * (not is_value and not is_late), filled(cells) > 1

    best = max(range(len(head))[:_MOST_TITLE_ROWS], key=score, default=None)
    return best if best is not None and score(best)[0] else None


def _find_header(head: list[Row], lines: pd.Index, hints: Hints) -> int | None:
    """The index of the header in `head`, or None if there is none. Rows above it are titles."""
    if hints.header is False:
        return None
    earlier = hints.earlier_names
    for names in ((*hints.names, *earlier), LABEL_NAMES):
        start = header_by_names(head, names)
        # A text such as "Target" may be a value, unless the user has named that column.
        is_value = (
            names is LABEL_NAMES
            and start
            and _unlike_the_rest(list(map(text_of, head[start])), head[start + 1 :], False) is False
        )
        if start is not None and not is_value:
            return start
    start = _title_rows(head)
    cells = list(map(text_of, head[start]))
    remaining = iter(earlier)
    holds_a_given_name = set(map(folded, hints.names)) & set(map(folded, cells))  # though it is a value too
    is_like_earlier = earlier and all(cell in remaining for cell in cells)
    if hints.header is True or (holds_a_given_name and not hints.like) or is_like_earlier:
        return start
    is_header = _unlike_the_rest(cells, head[start + 1 :], numbers_only=bool(hints.like))
    if is_header is None and not (hints.like or hints.may_be_bare):  # the other files would have the same header
        if not hints.names:
            raise ContentError("this may be a header or data. Set task.header=true or false.", lines[start])
        return start  # so that the message about the missing column lists what this row holds
    return start if is_header else None


def _title_rows(head: list[Row]) -> int:
    usual, width = Counter((filled(cells), len(cells)) for cells in head[-len(head) // 2 :]).most_common(1)[0][0]

    def is_title(row: Row) -> bool:
        return filled(row) < usual and (filled(row) <= max(1, usual // 4) or len(row) < width)

    return min(len(list(itertools.takewhile(is_title, head))), _MOST_TITLE_ROWS, len(head) - 1)


def _unlike_the_rest(cells: list[str], body: list[Row], numbers_only: bool) -> bool | None:
    """Whether a row is a header, or None if it could be either. One label that is not seen again proves nothing."""
    if len(cells) > 3 and cells == list(map(str, range(len(cells)))):  # pandas writes this for unnamed columns
        return True
    has_numbers, recurs, odd_cells = False, [], 0
    for cell, column in zip(cells, itertools.zip_longest(*body, fillvalue=""), strict=False):
        values = Counter(filter(None, map(text_of, column)))
        if not values or not cell:
            continue
        if sum(map(looks_numeric, values.elements())) >= 0.9 * values.total():
            if not (cell in values or looks_numeric(cell) or cell.lower() in NOT_AVAILABLE):
                return True
            has_numbers = True
        elif list(values.values()).count(1) <= 0.05 * values.total():
            recurs.append(cell in values)
        else:  # text, for which this cell may be too short
            odd_cells += len(cell) < min(map(len, values)) or (" " not in cell and all(" " in each for each in values))
    if any(recurs) or (has_numbers and not recurs):
        return False
    return True if recurs and not numbers_only and len(recurs) + odd_cells > 1 else None
