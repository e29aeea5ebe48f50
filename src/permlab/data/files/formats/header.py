"""Finding the header of a CSV file or a sheet, and skipping the rows that are not data: titles, units and totals."""

import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from permlab.data.files.cells import MISSING_MARKS, NOT_AVAILABLE, have_units, looks_numeric, mostly_numeric, text_of
from permlab.data.files.frames import LABEL_NAMES, FileInfo, attach_info, normalise_name, strip_recbole_type
from permlab.data.files.read_options import ReadOptions
from permlab.data.files.times import is_date
from permlab.data.lines import ContentError, check_size
from permlab.phrases import counted

Row = list[Any]  # an empty cell is ""
HEAD_ROWS = 500  # how many rows are looked at to find the delimiter and the header
_MAX_TITLE_ROWS = 30
_MAX_UNIT_LENGTH = 24
_MIN_ROWS_TO_FIND_UNITS = 5
_TOTAL = re.compile(r"((grand )?totals?( g[eé]n[eé]ral)?|totale|sum|summe|gesamt(ergebnis|summe)?|[合总総][計计]):?")


def grid_from_rows(rows: dict[int, Row]) -> pd.DataFrame:
    """Build a DataFrame from rows of any widths, which are keyed by their line numbers. Short rows end in None."""
    check_size(len(rows), len(rows) * max(map(len, rows.values()), default=0))
    columns = list(itertools.zip_longest(*rows.values()))
    return pd.DataFrame(np.array(columns, object).T, list(rows), dtype=object)


def count_filled(row: Row) -> int:
    return len(row) - row.count("")


def apply_header(grid: pd.DataFrame, info: FileInfo, options: ReadOptions) -> pd.DataFrame:
    """Return the rows of data, with the header as their column names. `info` gets the names, and notes on skipped rows.

    `grid` holds all of the file's rows, with NaN for the cells that a short row lacks.
    """
    grid = grid[(grid.notna() & (grid != "")).any(axis=1)]
    if grid.empty:
        raise ContentError("the file has no rows. Check that it is the right one.")
    head = [list(itertools.takewhile(pd.notna, row)) for row in grid.head(HEAD_ROWS).to_numpy(object).tolist()]
    header_index = _find_header(head, grid.index, options)
    if header_index is None:
        width = min_width = statistics.mode(map(len, head))
        named_width = 0
    else:
        header = head[header_index]
        width = len(header)
        min_width = named_width = max(position for position, cell in enumerate(header, 1) if cell != "")
        info.names, header_rows = _parse_header(head[header_index:])
        grid = _skip(grid, grid.index[:header_index], "the title above the header", info).iloc[1:]
        grid = _skip(grid, grid.index[: header_rows - 1], "units or further names under the header", info)
        if not all(map(looks_numeric, info.names)):
            is_repeat = np.all([grid[position] == cell for position, cell in enumerate(header[:min_width])], axis=0)
            grid = _skip(grid, grid.index[is_repeat], "a repeat of the header", info)
        if min_width > 1:
            grid = _skip(grid, _footer_lines(grid), "the remarks under the table", info)
        if _ends_in_totals(grid):
            grid = _skip(grid, grid.index[-1:], "the totals", info)

    cells = grid.fillna("")
    is_too_short = grid[min_width - 1].isna() & (info.unit == "line")  # a sheet does not store empty cells at the end
    is_too_long = (cells.iloc[:, width:] != "").any(axis=1)
    has_wrong_width = is_too_short | is_too_long
    if has_wrong_width.any():
        line = has_wrong_width.idxmax()
        raise ContentError(
            f"it has {counted(grid.loc[line].count(), 'field')}, but "
            f"{'the header has' if info.names else 'most lines have'} {width}. "
            "Fix or remove it. A field that holds the delimiter needs quotes around it.",
            line,
        )
    while width > named_width and (cells[width - 1] == "").all():  # each line ends with a delimiter
        width -= 1
    info.names = info.names and info.names[:width]
    return attach_info(cells.iloc[:, :width], info)


def _skip(grid: pd.DataFrame, lines: pd.Index, description: str, info: FileInfo) -> pd.DataFrame:
    """Drop these lines, with a note that says so."""
    if lines.empty:
        return grid
    more = ", ..." if len(lines) > 5 else ""
    info.notes.append(f"Skipped {description}: {info.unit} {', '.join(map(str, lines[:5]))}{more}.")
    return grid.drop(lines)


def _parse_header(rows: list[Row]) -> tuple[list[str], int]:
    """Return the column names, and how many rows the header takes. `rows` starts with the header.

    A second row may hold units or further names. In a third, pandas writes the name of its index.
    """
    texts = [list(map(text_of, row)) for row in rows[:3]]
    if len(rows) < _MIN_ROWS_TO_FIND_UNITS or not _is_row_of_units(texts[1], rows[2:]):
        return texts[0], 1
    names, _, (index_name, *other_cells) = texts
    if any(other_cells) or re.search(r"\d", index_name):
        return names, 2
    return [index_name, *names[1:]], 3


def _is_row_of_units(cells: list[str], body: list[Row]) -> bool:
    """Return True for a row of short words that stand mostly above columns of numbers."""
    if any(looks_numeric(cell) or is_date(cell) or len(cell) > _MAX_UNIT_LENGTH for cell in cells):
        return False
    above_numbers = above_words = 0
    for cell, column in zip(cells, _text_columns(body), strict=False):
        if cell.lower() in MISSING_MARKS:
            continue
        if cell in column or have_units([cell], 0):
            return False
        if mostly_numeric(column) or have_units(column):
            above_numbers += 1
        elif any(re.search(r"[^\W\d]{2}", text) and not is_date(text) for text in column[:20]):
            above_words += 1
    return above_numbers > above_words or MISSING_MARKS.issuperset(map(str.lower, cells))


def _text_columns(rows: list[Row]) -> Iterator[list[str]]:
    return (list(map(text_of, column)) for column in itertools.zip_longest(*rows))


def _footer_lines(grid: pd.DataFrame) -> pd.Index:
    """Return the last lines that have only a first cell, if an empty line separates them from the table."""
    tail = grid.tail(_MAX_TITLE_ROWS).fillna("")
    is_final_remark = (tail.iloc[::-1, 1:] == "").all(axis=1).cummin()[::-1]
    follows_empty_line = tail.index.diff() > 1
    return tail.index[(is_final_remark & follows_empty_line).cummax()]


def _ends_in_totals(grid: pd.DataFrame) -> bool:
    """Return True if the last row starts with a word such as Total, which no other row has in that column."""
    for (_, column), cell in grid.tail(1).stack().items():
        if text_of(cell):
            return bool(_TOTAL.fullmatch(normalise_name(cell))) and (grid[column] == cell).sum() == 1
    return False


def find_row_with_names(head: list[Row], names: Sequence[str]) -> int | None:
    """Return the index of the first row that holds the most of these column names, or None if no row holds any."""
    wanted = {normalise_name(name) for name in names if name and not looks_numeric(name)}
    best_index = None
    best_score = (0, True)
    for index, row in enumerate(head[:_MAX_TITLE_ROWS]):
        matches = [at for at, cell in enumerate(row) if {normalise_name(cell), strip_recbole_type(cell)} & wanted]
        filled = count_filled(row)
        score = (len(matches), filled > 1)  # a title may hold a name too, but is alone in its row
        if score <= best_score:
            continue
        above = [other for other in head[:index] if count_filled(other) > 1]
        below = [other for other in head[index + 1 :] if other != row and count_filled(other) >= filled]
        recurs_as_value = any(other[at : at + 1] == [row[at]] for at in matches for other in above + below)
        is_below_data = sum(count_filled(other) >= filled for other in head[:index]) > 3
        if not (recurs_as_value or is_below_data):
            best_index = index
            best_score = score
    return best_index


def _find_header(head: list[Row], lines: pd.Index, options: ReadOptions) -> int | None:
    """Return the index of the header in `head`, or None if there is no header. Rows above it are titles."""
    if options.header is False:
        return None
    index = find_row_with_names(head, options.expected_names)
    if index is not None:
        return index
    # Below the first row, a word such as "Target" may also be a value.
    index = find_row_with_names(head, LABEL_NAMES)
    if index == 0 or (index and _looks_like_header(head[index:]) is not False):
        return index

    index = _count_title_rows(head)
    cells = list(map(text_of, head[index]))
    holds_given_name = set(map(normalise_name, options.names)) & set(map(normalise_name, cells))
    remaining_names = iter(options.training_names)
    is_part_of_training_header = all(cell in remaining_names for cell in cells)  # in the same order
    if options.header is True or (holds_given_name and not options.training) or is_part_of_training_header:
        return index

    is_header = _looks_like_header(head[index:], needs_numbers=bool(options.training))
    # With several files, a header would be the same in each, which is checked elsewhere.
    if is_header is None and not (options.training or options.may_be_unlabelled):
        if not options.names:
            raise ContentError("this may be a header or data. Set task.header=true or false.", lines[index])
        return index  # so that the error about the missing column lists what this row holds
    return index if is_header else None


def _count_title_rows(head: list[Row]) -> int:
    """Count the first rows that have far fewer cells than the rows of the table."""
    usual_filled, usual_width = statistics.mode((count_filled(row), len(row)) for row in head[-len(head) // 2 :])

    def is_title(row: Row) -> bool:
        filled = count_filled(row)
        return filled < usual_filled and (filled <= max(1, usual_filled // 4) or len(row) < usual_width)

    return min(len(list(itertools.takewhile(is_title, head))), _MAX_TITLE_ROWS, len(head) - 1)


def _looks_like_header(rows: list[Row], needs_numbers: bool = False) -> bool | None:
    """Compare the first row with the others. Return True for a header, False for data, and None if it may be either.

    With `needs_numbers`, only a word above a column of numbers shows a header.
    """
    first, *body = rows
    cells = list(map(text_of, first))
    if len(cells) > 3 and cells == list(map(str, range(len(cells)))):  # pandas writes this for unnamed columns
        return True
    has_numbers = False
    is_known_category = []  # for each categorical column, whether its first cell is one of the categories
    unusual_texts = 0
    for cell, column in zip(cells, _text_columns(body), strict=False):
        counts = Counter(filter(None, column))
        if not counts or not cell:
            continue
        if sum(map(looks_numeric, counts.elements())) >= 0.9 * counts.total():
            if not (cell in counts or looks_numeric(cell) or cell.lower() in NOT_AVAILABLE):
                return True
            has_numbers = True
        elif list(counts.values()).count(1) <= 0.05 * counts.total():
            is_known_category.append(cell in counts)
        elif len(cell) < min(map(len, counts)) or (" " not in cell and all(" " in text for text in counts)):
            unusual_texts += 1
    if not is_known_category:
        return False if has_numbers else None
    if any(is_known_category):
        return False
    # One unknown category may be just a rare label, so it takes a second sign.
    return True if not needs_numbers and len(is_known_category) + unusual_texts > 1 else None
