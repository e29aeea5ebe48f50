"""Data in memory: lists, NumPy, torch and pandas as a DataFrame, and the file in which a sweep's workers get it."""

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

from permlab.data.files.frames import Source, frame_of_columns
from permlab.data.files.times import is_date
from permlab.data.lines import FileError

MAGIC = b"\x93ROWS"
_DEEPEST = 2  # a row is a list of elements, and an element a list of values
_MOST_CLASSES_AS_FLOATS = 5
_FORMS = "a list of strings, a list of lists, an array or tensor of two or three axes, or a Series or DataFrame"


class Columns(NamedTuple):
    """Those of X, then y, then the levels of X's index. Each is a list of plain values, or an array."""

    names: list[str]
    cells: list[Any]
    has_label: bool
    levels: int = 0
    is_panel: bool = False  # whether the levels say whose step a line is and when, as sktime has it

    @classmethod
    def of(cls, data: Any) -> "Columns":
        """`data` is (X, y), or a DataFrame that needs no y. Rows are matched by their position, not by an index."""
        if _is_frame(data):
            data = data, None
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise FileError(
                f"data must be a pair (X, y), where X is {_FORMS}, and y has a label or value for each row."
            )
        X, y = data
        given = list(X.items()) if _is_frame(X) else [(_name(X, "input"), X)]
        levels = index_columns(X) if _is_frame(X) or isinstance(X, pd.Series) else []
        names = [str(name) for name, _ in given + levels]
        cells = [plain_column(column, "X") for _, column in given + levels]
        rows = len(cells[0]) if given else 0
        if y is None and rows:
            return cls(_unique(names, len(given)), cells, False, len(levels))

        targets = _targets([] if y is None else y, cells[0] if rows else [])
        is_panel = len(levels) == 2 and rows > len(targets) == len(set(cells[-2]))
        if is_panel:
            targets = for_each_line(targets, y, cells[-2], "y")
        if not rows or rows != len(targets):
            raise FileError(
                f"data: X has {rows:,} rows and y has {len(targets):,}. Give at least one row, and one label for each."
            )
        label = _name(y, "label")
        if _is_frame(X) and label in names[: len(given)] and list(cells[names.index(label)]) == targets:
            raise FileError(f"data: X holds the label, as its column {label!r}. Drop that column from X.")
        names.insert(len(given), label)
        cells.insert(len(given), targets)
        return cls(_unique(names, len(given)), cells, True, len(levels), is_panel)

    def frame(self, name: str = "data") -> pd.DataFrame:
        source = Source(self.names, "from memory", "row", [(Path(name), "row")])
        frame = frame_of_columns(self.cells, range(len(self.cells[0])), source)
        width = len(self.names) - self.levels - self.has_label
        source.levels = self.names[width + self.has_label :]
        # Unlike text in a file, a float says that it is a quantity, even where it is whole.
        if all(map(_starts_with_floats, self.cells[:width])):
            source.defaults["tokens"] = "numbers"
        if self.has_label:
            source.defaults["label"] = self.names[width]
            labels = self.cells[width]
            if _starts_with_floats(labels) and len(set(map(str, labels))) > _MOST_CLASSES_AS_FLOATS:
                source.defaults["regression"] = True
        if self.is_panel:
            source.defaults["sequence"], source.defaults["time"] = source.levels
        return frame

    def stored(self) -> bytes:
        """A line of JSON, then the arrays. Equal data give equal bytes, so a sweep knows its finished runs.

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
    with path.open("rb") as file:
        names, lists, *layout = json.loads(file.readline().removeprefix(MAGIC))
        cells = [np.load(file, allow_pickle=False) if column is None else column for column in lists]
    return Columns(names, cells, *layout).frame()


def index_columns(table: Any) -> list[tuple[str, pd.Series]]:
    """The levels of an index that has several, a name or times. Any other only counts the rows."""
    index = table.index if hasattr(table, "iloc") else pd.RangeIndex(0)
    has_times = index.dtype.kind in "Mm" or any(is_date(str(each)) for each in index[:1])
    if index.names == [None] and not has_times:
        return []
    names = [f"level_{level}" if name is None else name for level, name in enumerate(index.names)]
    return [(name, pd.Series(index.get_level_values(level))) for level, name in enumerate(names)]


def _unique(names: list[str], first: int) -> list[str]:
    """The names from `first` on get underscores until no earlier one is the same."""
    for index in range(first, len(names)):
        while names[index] in names[:index]:
            names[index] += "_"
    return names


def _targets(y: Any, inputs: Any) -> list[Any]:
    targets = plain_column(y, "y")
    if not isinstance(targets, np.ndarray):
        return targets
    if targets.size == len(targets):
        return targets.ravel().astype(str if targets.dtype.kind in "Mm" else targets.dtype).tolist()
    is_one_hot = np.isin(targets, (0, 1)).all() and (targets.sum(-1) == 1).all()
    if is_one_hot or not any(np.shape(row)[:1] == targets.shape[1:] for row in inputs[:1]):
        raise FileError(f"data: y has the shape {targets.shape}. Give one label a row; for one-hot, y.argmax(1).")
    return targets.tolist()


def for_each_line(values: Any, given: Any, cases: Any, name: str) -> list[Any]:
    """`values` are those of `given`, which has one for each case, and may name the cases in its index."""
    distinct = list(dict.fromkeys(cases))
    if hasattr(given, "iloc") and set(index := plain_column(given.index.to_series(), name)) == set(distinct):
        distinct = index
    elif distinct != sorted(distinct, key=lambda case: (type(case).__name__, case)):
        raise FileError(f"data: X is not sorted by its cases. Sort it, or give {name} as a Series indexed by them.")
    return list(map(dict(zip(distinct, values, strict=True)).get, cases))


def _is_frame(values: Any) -> bool:
    return hasattr(values, "columns") and hasattr(values, "items")


def _starts_with_floats(values: Any) -> bool:
    while isinstance(values, list | np.ndarray) and len(values):
        values = values[0]
    return isinstance(values, float | np.floating)


def _name(values: Any, otherwise: str) -> str:
    name = getattr(values, "name", None)
    return name if isinstance(name, str) and name else otherwise


def plain_column(values: Any, name: str) -> Any:
    """An array of numbers or times, or else a list of plain values."""
    if hasattr(values, "detach"):  # a tensor
        values = values.detach().cpu()
        values = (values.float() if values.is_floating_point() and values.element_size() < 4 else values).numpy()
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if hasattr(values, "columns") and hasattr(values, "to_numpy"):
        values = values.to_numpy()
    if isinstance(values, pd.Series | pd.Index):  # pandas has several ways to say that a value is missing
        values = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.to_numpy(object, na_value=None)
    axes = getattr(values, "ndim", 1)
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | Mapping | Set) or not 0 < axes < 4:
        found = f"has {axes} axes" if hasattr(values, "ndim") else f"is a {type(values).__name__}"
        raise FileError(f"data: {name} {found}. Give X as {_FORMS}, and y as a list or an array.")
    if isinstance(values, np.ndarray) and values.dtype.kind in "biufMm":
        return np.asarray(values)
    return [_plain(cell, row, name) for row, cell in enumerate(values)]


def _plain(value: Any, row: int, name: str, depth: int = 0) -> Any:
    if type(value) in (str, int, float, bool):
        return value
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, date | time | Decimal | UUID | np.datetime64 | pd.Period):
        return str(getattr(value, "start_time", value))
    if isinstance(value, timedelta):
        return value.total_seconds()
    if hasattr(value, "tolist"):
        return _plain(value.tolist(), row, name, depth)
    if isinstance(value, str | int | float):  # a subclass, such as an enumeration
        return value
    if isinstance(value, list | tuple | range) and depth < _DEEPEST:
        return [_plain(each, row, name, depth + 1) for each in value]
    problem = "is nested too deeply" if isinstance(value, list | tuple) else f"holds a {type(value).__name__}"
    raise FileError(f"data, row {row}: {name} {problem}. Give text, numbers, lists of those, or lists of such lists.")
