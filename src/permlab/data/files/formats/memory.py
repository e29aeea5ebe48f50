"""Data in memory (lists, NumPy, torch or pandas) as a DataFrame, and the file that passes it to a sweep's workers."""

import io
import json
from collections.abc import Iterable, Mapping, Set
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd

from permlab.data.files.frames import FileInfo, frame_from_columns
from permlab.data.files.times import is_date
from permlab.data.lines import FileError

MAGIC = b"\x93ROWS"
_MAX_DEPTH = 2  # a row is a list of elements, and an element is a list of values
_MAX_FLOAT_CLASSES = 5
_ALLOWED_FORMS = "a list of strings, a list of lists, an array or tensor of two or three axes, or a Series or DataFrame"


class Columns(NamedTuple):
    """Data in memory as plain columns: first those of X, then y, and then the levels of X's index.

    Attributes:
        names: The name of each column.
        cells: Each column, as an array or as a list of plain Python values.
        has_label: Whether y was given.
        levels: How many of the last columns come from X's index.
        has_case_index: Whether X is indexed by (case, time), as in sktime, and y has one label for each case.
    """

    names: list[str]
    cells: list[Any]
    has_label: bool
    levels: int = 0
    has_case_index: bool = False

    @classmethod
    def of(cls, data: Any) -> "Columns":
        """Convert (X, y), or a DataFrame that needs no y. X and y are matched by position, not by their index."""
        if _is_dataframe(data):
            data = (data, None)
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise FileError(
                f"data must be a pair (X, y), where X is {_ALLOWED_FORMS}, and y has a label or value for each row."
            )
        X, y = data
        inputs = list(X.items()) if _is_dataframe(X) else [(_name_of(X, "input"), X)]
        levels = index_columns(X)
        width = len(inputs)
        names = [str(name) for name, _ in inputs + levels]
        cells = [to_plain_column(column, "X") for _, column in inputs + levels]
        row_count = len(cells[0]) if inputs else 0
        if y is None and row_count:
            return cls(_make_unique(names, width), cells, False, len(levels))

        targets = _to_targets([] if y is None else y, cells[0] if inputs else [])
        has_case_index = len(levels) == 2 and row_count > len(targets) == len(set(cells[-2]))
        if has_case_index:
            targets = repeat_per_case(targets, y, cells[-2], "y")
        if not row_count or row_count != len(targets):
            raise FileError(
                f"data: X has {row_count:,} rows and y has {len(targets):,}. Give at least one row, and one label for "
                "each row."
            )
        label = _name_of(y, "label")
        if _is_dataframe(X) and label in names[:width] and list(cells[names.index(label)]) == targets:
            raise FileError(f"data: X holds the label in its column {label!r}. Drop that column from X.")
        names.insert(width, label)
        cells.insert(width, targets)
        return cls(_make_unique(names, width), cells, True, len(levels), has_case_index)

    @property
    def width(self) -> int:
        """The number of columns of X and y, without those of the index."""
        return len(self.names) - self.levels

    def frame(self, name: str = "data") -> pd.DataFrame:
        """Return the DataFrame that a file's reader would give. `name` takes the place of the path in messages."""
        info = FileInfo(self.names, "from memory", "row", [(Path(name), "row")], index_columns=self.names[self.width :])
        input_count = self.width - self.has_label
        # Unlike text in a file, a float says that it is a quantity, even where it is a whole number.
        if all(map(_starts_with_float, self.cells[:input_count])):
            info.defaults["tokens"] = "numbers"
        if self.has_label:
            info.defaults["label"] = self.names[input_count]
            labels = self.cells[input_count]
            if _starts_with_float(labels) and len(set(map(str, labels))) > _MAX_FLOAT_CLASSES:
                info.defaults["regression"] = True
        if self.has_case_index:
            info.defaults["sequence"], info.defaults["time"] = info.index_columns
        return frame_from_columns(self.cells, range(len(self.cells[0])), info)

    def stored(self) -> bytes:
        """Serialise as a line of JSON and then the arrays. Equal data give equal bytes, so a sweep can be resumed.

        Parquet would not do, since it refuses a column that mixes numbers and text.
        """
        lists = [None if isinstance(column, np.ndarray) else column for column in self.cells]
        file = io.BytesIO()
        file.write(MAGIC + json.dumps(self._replace(cells=lists)).encode() + b"\n")
        for column in self.cells:
            if isinstance(column, np.ndarray):
                np.save(file, np.ascontiguousarray(column), allow_pickle=False)
        return file.getvalue()


def read_stored(path: Path) -> pd.DataFrame:
    """Read a file that holds the bytes of `Columns.stored`."""
    with path.open("rb") as file:
        names, lists, *other_fields = json.loads(file.readline().removeprefix(MAGIC))
        cells = [np.load(file, allow_pickle=False) if column is None else column for column in lists]
    return Columns(names, cells, *other_fields).frame()


def index_columns(data: Any) -> list[tuple[str, pd.Series]]:
    """Return the name and the values of each level of a pandas index, unless the index only numbers the rows."""
    if not hasattr(data, "iloc"):
        return []
    index = data.index
    has_times = index.dtype.kind in "Mm" or any(is_date(str(first)) for first in index[:1])
    if index.names == [None] and not has_times:
        return []
    return [
        (f"level_{level}" if name is None else name, pd.Series(index.get_level_values(level)))
        for level, name in enumerate(index.names)
    ]


def repeat_per_case(values: Any, original: Any, cases: Any, argument: str) -> list[Any]:
    """Expand one value for each case to one value for each row of X.

    Args:
        values: The values of `original`, as a plain column.
        original: What the user gave. If it is indexed by the cases, that index matches values to cases.
        cases: The case of each row of X.
        argument: The name of the user's argument, for the error message.
    """
    distinct = list(dict.fromkeys(cases))
    index = to_plain_column(original.index, argument) if hasattr(original, "iloc") else []
    if set(index) == set(distinct):
        distinct = index
    elif distinct != sorted(distinct, key=lambda case: (type(case).__name__, case)):
        raise FileError(f"data: X is not sorted by its cases. Sort it, or give {argument} as a Series indexed by case.")
    value_of_case = dict(zip(distinct, values, strict=True))
    return list(map(value_of_case.get, cases))


def to_plain_column(values: Any, argument: str) -> Any:
    """Return an array for numbers and times, and otherwise a list of plain Python values. `argument` is for errors."""
    if hasattr(values, "detach"):  # a tensor
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:  # NumPy has no bfloat16
            values = values.float()
        values = values.numpy()
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if hasattr(values, "columns") and hasattr(values, "to_numpy"):
        values = values.to_numpy()
    if isinstance(values, pd.Series | pd.Index):  # pandas has several ways to say that a value is missing
        values = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.to_numpy(object, na_value=None)

    axes = getattr(values, "ndim", 1)
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | Mapping | Set) or not 0 < axes < 4:
        problem = f"has {axes} axes" if hasattr(values, "ndim") else f"is a {type(values).__name__}"
        raise FileError(f"data: {argument} {problem}. Give X as {_ALLOWED_FORMS}, and y as a list or an array.")
    if isinstance(values, np.ndarray) and values.dtype.kind in "biufMm":
        return np.asarray(values)
    return [_to_plain_value(cell, row, argument) for row, cell in enumerate(values)]


def _to_plain_value(value: Any, row: int, argument: str, depth: int = 0) -> Any:
    if type(value) in (str, int, float, bool):
        return value
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, date | time | Decimal | UUID | np.datetime64 | pd.Period):
        return str(getattr(value, "start_time", value))
    if isinstance(value, timedelta):
        return value.total_seconds()
    if hasattr(value, "tolist"):
        return _to_plain_value(value.tolist(), row, argument, depth)
    if isinstance(value, str | int | float):  # a subclass, such as an enumeration
        return value
    if isinstance(value, list | tuple | range) and depth < _MAX_DEPTH:
        return [_to_plain_value(each, row, argument, depth + 1) for each in value]
    problem = "is nested too deeply" if isinstance(value, list | tuple) else f"holds a {type(value).__name__}"
    raise FileError(f"data, row {row}: {argument} {problem}. Give text, numbers, lists of those, or lists of lists.")


def _to_targets(y: Any, inputs: Any) -> list[Any]:
    """Return y as a list. A y with two axes must hold a label for each element of the `inputs`."""
    targets = to_plain_column(y, "y")
    if not isinstance(targets, np.ndarray):
        return targets
    if targets.size == len(targets):
        return targets.ravel().astype(str if targets.dtype.kind in "Mm" else targets.dtype).tolist()
    is_one_hot = np.isin(targets, (0, 1)).all() and (targets.sum(-1) == 1).all()
    is_per_element = any(np.shape(first)[:1] == targets.shape[1:] for first in inputs[:1])
    if is_one_hot or not is_per_element:
        raise FileError(f"data: y has the shape {targets.shape}. Give one label per row. For one-hot, use y.argmax(1).")
    return targets.tolist()


def _make_unique(names: list[str], start: int) -> list[str]:
    """Append underscores to each name from `start` on, until no earlier name is the same."""
    for index in range(start, len(names)):
        while names[index] in names[:index]:
            names[index] += "_"
    return names


def _is_dataframe(values: Any) -> bool:
    return hasattr(values, "columns") and hasattr(values, "items")


def _starts_with_float(values: Any) -> bool:
    while isinstance(values, list | np.ndarray) and len(values):
        values = values[0]
    return isinstance(values, float | np.floating)


def _name_of(values: Any, default: str) -> str:
    name = getattr(values, "name", None)
    return name if isinstance(name, str) and name else default
