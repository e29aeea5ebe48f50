"""The binary formats: Parquet, xlsx and npz."""

import itertools
import json
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from permlab.data.files.formats.header import Row, apply_header, count_filled, find_row_with_names, grid_from_rows
from permlab.data.files.formats.memory import index_columns
from permlab.data.files.frames import LABEL_NAMES, FileInfo, frame_from_columns, normalise_name
from permlab.data.files.read_options import ReadOptions
from permlab.data.lines import ContentError, check_size

_ROWS_TO_CHOOSE_SHEET = 50


def read_parquet(path: Path) -> pd.DataFrame:
    """Read Parquet, with any pandas index as further columns and any Hugging Face class names."""
    from pyarrow import parquet

    with path.open("rb") as file:
        metadata = parquet.read_metadata(file)
        groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
        value_count = sum(group.column(index).num_values for group in groups for index in range(group.num_columns))
        check_size(metadata.num_rows, value_count, sum(group.total_byte_size for group in groups))
        table = pd.read_parquet(file, to_pandas_kwargs={"integer_object_nulls": True})
    schema = metadata.schema.to_arrow_schema()
    for field in schema:
        if isinstance(field.type, pa.FixedShapeTensorType):  # pandas flattens these
            table[field.name] = table[field.name].map(lambda cell, to=field.type.shape: cell.reshape(to), "ignore")

    names, columns = zip(*table.items(), *index_columns(table), strict=True)
    info = FileInfo(list(map(str, names)), description="Parquet", unit="row")
    with suppress(KeyError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        info.code_names = {name: _hugging_face_class_names(feature) for name, feature in features.items()}

    arrays = (each.dt.start_time.array if each.dtype.name.startswith("period") else each.array for each in columns)
    frame = frame_from_columns(arrays, range(1, 1 + len(table)), info)
    info.index_columns = frame.columns[table.shape[1] :].tolist()
    info.row_names = next(iter(info.index_columns), None)
    return frame


def _hugging_face_class_names(feature: Any) -> dict[str, str]:
    """Map the numbers of a ClassLabel, or of a list of them, to their names. The number -1 is a missing label."""
    if isinstance(feature, list) and feature:
        return _hugging_face_class_names(feature[0])
    if not isinstance(feature, dict):
        return {}
    if feature.get("_type") != "ClassLabel":
        return _hugging_face_class_names(feature.get("feature"))
    return {str(number): str(name) for number, name in enumerate(["", *feature["names"]], -1)}


def read_zip(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Read xlsx or npz, which are both zip archives."""
    with zipfile.ZipFile(path) as archive:
        check_size(size=sum(member.file_size for member in archive.infolist()))
        names = archive.namelist()
    if "xl/workbook.xml" in names:
        # Given a path, openpyxl would insist on the extension. It also warns of styles that it does not know.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            return _read_xlsx(file, options)
    if all(name.endswith(".npy") for name in names):
        return _read_npz(path, options)
    raise ContentError("the file is a zip archive, but neither xlsx nor npz. Unpack it, or save the data as CSV.")


def _read_xlsx(file: Any, options: ReadOptions) -> pd.DataFrame:
    # pandas.read_excel cannot tell a formula with no saved value from an empty cell, so this uses openpyxl itself.
    from openpyxl import load_workbook

    sheet = _choose_sheet(load_workbook(file, read_only=True, data_only=True).worksheets, options)
    valueless: set[str] = set()
    rows = dict(_filled_rows(sheet, valueless))
    grid = grid_from_rows(rows)

    unsaved_formulas = []
    if valueless:
        with_formulas = load_workbook(file, read_only=True)[sheet.title]
        for cell in itertools.chain.from_iterable(_all_rows(with_formulas)):
            if cell.data_type == "f" and cell.coordinate in valueless and cell.row in rows:
                grid.loc[cell.row, cell.column - 1] = cell.value
                unsaved_formulas.append(cell)

    info = FileInfo(None, f"sheet {sheet.title!r}", "row", is_sheet=True)
    frame = apply_header(grid, info, options)
    for cell in reversed(unsaved_formulas):  # so that each column reports its first
        if cell.row in frame.index:
            info.column_errors[frame.columns[cell.column - 1]] = ContentError(
                f"cell {cell.coordinate} holds a formula with no saved value. Open the file in a spreadsheet program "
                "and save it, or replace the formulas with values.",
                cell.row,
            )
    return frame


def _choose_sheet(sheets: list[Any], options: ReadOptions) -> Any:
    """Return the sheet of task.sheet. By default, it is the only one with the named columns, or with any cells."""
    chosen = []
    if options.sheet is not None:
        by_title = [sheet for sheet in sheets if normalise_name(sheet.title) == normalise_name(options.sheet)]
        chosen = by_title or [sheet for index, sheet in enumerate(sheets) if index == options.sheet]
    # A test file need not have the sheet that task.sheet names in the training file.
    if options.sheet is None or (options.training and not chosen):
        heads = {}
        for sheet in sheets:
            heads[sheet] = [row for _, row in itertools.islice(_filled_rows(sheet, set()), _ROWS_TO_CHOOSE_SHEET)]
        names = options.expected_names or LABEL_NAMES
        with_names = [sheet for sheet in sheets if find_row_with_names(heads[sheet], names) is not None]
        chosen = with_names or list(filter(heads.get, sheets)) or sheets[:1]
    if len(chosen) != 1:
        raise ContentError(f"set task.sheet to one of {', '.join(repr(sheet.title) for sheet in sheets)}.")
    return chosen[0]


def _all_rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # some programs store wrong dimensions
    return sheet.iter_rows()


def _filled_rows(sheet: Any, valueless: set[str]) -> Iterator[tuple[int, Row]]:
    """Yield the number and the values of each row that is not empty.

    The coordinates of cells that are stored without a value are added to `valueless`. They may be formulas.
    """
    for number, cells in enumerate(_all_rows(sheet), 1):
        row = []
        for cell in cells:
            value = cell.value
            if value is None:
                value = ""
                if cell.data_type == "n" and hasattr(cell, "coordinate"):  # a formula that gave "" has the text type
                    valueless.add(cell.coordinate)
            row.append(value.strip() if isinstance(value, str) else value)
        if count_filled(row):
            yield number, row


def _read_npz(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Read each array as a column. Its shape is (rows,), (rows, length) or (rows, length, features)."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: array for name, array in archive.items() if array.ndim}
    except ValueError as error:
        problem = f"the file cannot be read ({error}): save plain arrays, and pad short rows with NaN."
        raise ContentError(problem) from error

    wanted = set(map(normalise_name, options.names))
    wanted_lengths = {len(array) for name, array in arrays.items() if normalise_name(name) in wanted}
    if len(wanted_lengths) == 1:  # arrays of other lengths, such as the class names, are not columns
        arrays = {name: array for name, array in arrays.items() if len(array) in wanted_lengths}

    shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
    lengths = set(map(len, arrays.values()))
    if len(lengths) != 1 or any(array.ndim > 3 or array.dtype.kind not in "biufUS" for array in arrays.values()):
        raise ContentError(
            f"the file holds {shapes}. Save arrays of numbers or text, with up to three axes and one row per example."
        )
    (row_count,) = lengths
    check_size(row_count, sum(map(np.size, arrays.values())))
    columns = [array.ravel().tolist() if array.size == row_count else array for array in arrays.values()]
    return frame_from_columns(columns, range(row_count), FileInfo(list(arrays), f"arrays {shapes}", "row"))
