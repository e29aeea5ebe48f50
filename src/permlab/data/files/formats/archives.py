"""The formats that are zip archives: xlsx and npz."""

import itertools
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from permlab.data.files.formats.header import Row, filled, grid_of, header_by_names, with_header
from permlab.data.files.formats.hints import Hints
from permlab.data.files.frames import LABEL_NAMES, Source, folded, frame_of_columns
from permlab.data.lines import ContentError, check_size


def read_archive(path: Path, hints: Hints) -> pd.DataFrame:
    with zipfile.ZipFile(path) as archive:
        check_size(size=sum(member.file_size for member in archive.infolist()))
        names = archive.namelist()
    if names and all(name.endswith(".npy") for name in names):
        return _read_arrays(path, hints)
    if "xl/workbook.xml" in names:
        # Given a path, openpyxl would insist on the extension. It warns of styles that it does not know.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            return _read_workbook(file, hints)
    raise ContentError("it is an archive, but neither xlsx nor npz: unpack it, or save it as CSV.")


def _read_workbook(file: Any, hints: Hints) -> pd.DataFrame:
    """Through openpyxl, since `pandas.read_excel` cannot tell a formula with no saved value from an empty cell."""
    from openpyxl import load_workbook

    sheet = _chosen_sheet(load_workbook(file, read_only=True, data_only=True).worksheets, hints)
    blanks: set[str] = set()
    rows = dict(_rows(sheet, blanks))
    source = Source(None, f"sheet {sheet.title!r}", "row")
    grid = grid_of(rows)
    unsaved = list(_formulas(load_workbook(file, read_only=True)[sheet.title], blanks)) if blanks else []
    unsaved = [cell for cell in unsaved if cell.row in rows]
    for cell in unsaved:
        grid.loc[cell.row, cell.column - 1] = cell.value
    frame = with_header(grid, source, hints)
    for cell in reversed(unsaved):
        if cell.row in frame.index:
            source.faults[frame.columns[cell.column - 1]] = ContentError(
                f"cell {cell.coordinate} holds a formula with no saved value. Open the file in a spreadsheet program "
                "and save it, or write values in place of formulas.",
                cell.row,
            )
    return frame


def _chosen_sheet(sheets: list[Any], hints: Hints) -> Any:
    """That of task.sheet, or else the only one with the named columns, or the only one with any cells."""
    chosen = [sheet for sheet in sheets if hints.sheet is not None and folded(sheet.title) == folded(hints.sheet)]
    chosen = chosen or [sheet for index, sheet in enumerate(sheets) if index == hints.sheet]
    if hints.sheet is None or (hints.like and not chosen):
        heads = {sheet: list(dict(itertools.islice(_rows(sheet, set()), 50)).values()) for sheet in sheets}
        names = [*hints.names, *hints.earlier_names] or LABEL_NAMES
        chosen = [sheet for sheet in sheets if header_by_names(heads[sheet], names) is not None]
        chosen = chosen or list(filter(heads.get, sheets)) or sheets[:1]
    if len(chosen) != 1:
        raise ContentError(f"set task.sheet to one of {', '.join(repr(sheet.title) for sheet in sheets)}.")
    return chosen[0]


def _rows(sheet: Any, blanks: set[str]) -> Iterator[tuple[int, Row]]:
    """Those that are not empty, with their numbers. `blanks` gathers the cells that are stored, yet have no value."""
    sheet.reset_dimensions()  # some programs store wrong ones
    for number, row in enumerate(sheet.iter_rows(), 1):
        # A formula that gave "" has the type of text.
        blanks.update(getattr(cell, "coordinate", "") for cell in row if cell.value is None and cell.data_type == "n")
        values = ("" if cell.value is None else cell.value for cell in row)
        cells = [value.strip() if isinstance(value, str) else value for value in values]
        if filled(cells):
            yield number, cells
    blanks.discard("")


def _formulas(sheet: Any, coordinates: set[str]) -> Iterator[Any]:
    sheet.reset_dimensions()
    cells = itertools.chain.from_iterable(sheet.iter_rows())
    return (cell for cell in cells if cell.data_type == "f" and cell.coordinate in coordinates)


def _read_arrays(path: Path, hints: Hints) -> pd.DataFrame:
    """Each array is a column: (rows,), (rows, length) or (rows, length, features)."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: array for name, array in archive.items() if array.ndim}
    except ValueError as error:
        raise ContentError(f"it cannot be read ({error}): save plain arrays, and pad short rows with NaN.") from error
    named = {len(array) for name, array in arrays.items() if folded(name) in map(folded, hints.names)}
    if len(named) == 1:  # others, such as the names of the classes, are not columns
        arrays = {name: array for name, array in arrays.items() if len(array) in named}
    shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
    counts = set(map(len, arrays.values()))
    if len(counts) != 1 or any(array.ndim > 3 or array.dtype.kind not in "biufUS" for array in arrays.values()):
        raise ContentError(
            f"it holds {shapes}: save arrays of numbers or text with up to three axes and one row for each example."
        )
    (rows,) = counts
    check_size(rows, sum(map(np.size, arrays.values())))
    columns = [array.ravel().tolist() if array.size == rows else array for array in arrays.values()]
    return frame_of_columns(columns, range(rows), Source(list(arrays), f"arrays {shapes}", "row"))
