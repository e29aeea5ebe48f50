"""The DataFrame that a reader returns: the metadata attached to it, and finding its columns by name or index.

The DataFrame's index holds the line numbers. A column is labelled with its name in the header. If it has no name, or
shares its name with another column, it is labelled with its position.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pandas as pd

from permlab.data.files.read_options import TableShape
from permlab.data.files.settings import Column as Column
from permlab.data.lines import ContentError, Lines, Sources

LABEL_NAMES = ("label", "labels", "target", "class")
_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")


@dataclass
class FileInfo:
    """What a reader knows about a file beside its cells.

    Attributes:
        names: The header, or None if the file has none.
        description: The format, as the user is told it, such as "delimiter comma".
        unit: The word for what the DataFrame's index numbers, such as "line" or "row".
        files: The files that the rows came from.
        notes: Sentences for the user, such as which rows were skipped.
        delimiter: The delimiter, or None for a format that has none.
        is_sheet: Whether the file is a workbook, for which task.sheet chooses a sheet.
        defaults: The `task.*` settings that the format implies. These are read: label, input, sequence, time, ties,
            tokens, regression and decimal.
        row_names: The column that holds each row's name, if there is one.
        index_columns: The last columns, if they are the levels of a pandas index.
        code_names: For each column of codes, the label that each code stands for.
        column_errors: For each unreadable column, the error to raise if that column is used.
        steps_first: Whether the format guarantees rows of (length, channels).
        labelled_by_name: Whether a last column was added, with the name of each row's file as its label.
    """

    names: list[str] | None
    description: str
    unit: str = "line"
    files: Sources = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    delimiter: str | None = None
    is_sheet: bool = False
    defaults: dict[str, Any] = field(default_factory=dict)
    row_names: Column | None = None
    index_columns: Sequence[Column] = ()
    code_names: dict[Column, dict[str, str]] = field(default_factory=dict)
    column_errors: dict[Column, ContentError] = field(default_factory=dict)
    steps_first: bool = False
    labelled_by_name: bool = False

    def __deepcopy__(self, memo: Any) -> Self:
        # pandas would copy this object each time that a column is taken from the frame.
        return self


def attach_info(cells: pd.DataFrame, info: FileInfo) -> pd.DataFrame:
    """Label the columns with the header in `info`, and attach `info` to the DataFrame."""
    frame = cells.set_axis(column_labels(info.names, cells.shape[1]), axis=1)
    frame.attrs = {"info": info}
    return frame


def frame_from_columns(columns: Iterable[Any], lines: Iterable[int], info: FileInfo) -> pd.DataFrame:
    """Build a reader's DataFrame. A 1-D array keeps its dtype. Other columns hold objects, so pandas infers nothing.

    `lines` are the numbers by which messages name the rows. Tables in files count from 1, and arrays from 0.
    """
    typed = [each if getattr(each, "ndim", 0) == 1 else pd.Series(list(each), dtype=object) for each in columns]
    return attach_info(pd.DataFrame(dict(enumerate(typed))).set_axis(lines), info)


def column_labels(names: list[str] | None, width: int) -> list[Column]:
    """Return each column's name, or its position if the name is empty or not unique."""
    counts = Counter(names)
    return [name if name and counts[name] == 1 else index for index, name in enumerate(names or [""] * width)]


def info_of(frame: pd.DataFrame) -> FileInfo:
    """Return the metadata that the reader attached to this DataFrame."""
    return frame.attrs["info"]


def lines_of(frame: pd.DataFrame) -> Lines:
    return Lines.of(info_of(frame).files, frame.index)


def shape_of(frame: pd.DataFrame) -> TableShape:
    info = info_of(frame)
    return TableShape(info.names, len(data_columns(frame)), info.delimiter)


def data_columns(frame: pd.DataFrame) -> list[Column]:
    """Return all columns except the levels of a pandas index."""
    return frame.columns.drop(list(info_of(frame).index_columns)).tolist()


def check_readable(frame: pd.DataFrame, columns: list[Column]) -> None:
    """Raise the reader's error for any of these columns that it could not read."""
    for column, error in info_of(frame).column_errors.items():
        if column in columns:
            raise error


def normalise_name(name: object) -> str:
    """Return a name in a form that ignores case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def strip_recbole_type(name: object) -> str:
    """Return a normalised name without the type that RecBole appends, as in item:token."""
    return _RECBOLE_TYPE.sub("", normalise_name(name))


def recbole_kind(column: Column) -> str | None:
    """Return "categories" or "numbers" if the column's name declares a RecBole type, and otherwise None."""
    found = _RECBOLE_TYPE.search(str(column))
    return found and {"token": "categories", "float": "numbers"}[found[1]]


def name_stem(name: Column) -> str:
    """Return the letters of a column's name, so that t0, t1 and t-2 all give "t"."""
    return re.sub(r"[\W\d_]+", "", normalise_name(name))


def format_columns(columns: Iterable[Column]) -> str:
    """List columns for a message. A long list is shortened."""
    names = list(map(repr, columns))
    return ", ".join(names if len(names) <= 12 else [*names[:3], "...", names[-1]])


def columns_named(frame: pd.DataFrame, name: Column) -> list[Column]:
    """Return the columns that have this name in the header. Without an exact match, case and spacing are ignored."""
    if str(name) in frame.columns:
        return [str(name)]
    for normalise in (str, normalise_name, strip_recbole_type):
        wanted = normalise(name)
        header = zip(frame.columns.tolist(), info_of(frame).names or [], strict=False)
        found = [column for column, each in header if normalise(each) == wanted]
        if found:
            break
    return found


def likely_labels(frame: pd.DataFrame) -> list[Column]:
    """Return the label column that the format implies, or else the columns with a name such as "label"."""
    defaults = info_of(frame).defaults
    if "label" in defaults:
        return [defaults["label"]]
    # Among more than two columns, y may be a coordinate.
    names = (*LABEL_NAMES, "y") if len(data_columns(frame)) == 2 else LABEL_NAMES
    return [column for name in names for column in columns_named(frame, name)]


def find_columns(frame: pd.DataFrame, value: Any, setting: str) -> list[Column]:
    """Return the columns that a setting selects.

    Args:
        frame: The file's cells.
        value: A name, an index, a range of indices such as "1:60", or a list of those. None and False select nothing.
        setting: The setting's name without "task.", for error messages.
    """
    if value is None or value is False:
        return []
    found = columns_named(frame, value)
    if isinstance(value, list | tuple) and not found:  # pandas may name a column with a tuple
        return [column for each in value for column in find_columns(frame, each, setting)]
    columns = data_columns(frame)
    if type(value) is int and -len(columns) <= value < len(columns):
        if found not in ([], [columns[value]]):
            raise ContentError(
                f"task.{setting}={value} is the index of one column and the name of another. Give a negative index, "
                "such as -1 for the last column."
            )
        return [columns[value]]
    if len(found) > 1:
        raise ContentError(f"several columns are called {value!r}. Set task.{setting} to the index of one.")

    index_range = re.fullmatch(r"(-?\d+)?:(-?\d+)?", str(value))
    if index_range and not found:
        start, end = (int(bound) if bound else None for bound in index_range.groups())
        found = columns[start:end]
    if not found:
        advice = f"write several columns as [{value}]" if "," in str(value) else f"change task.{setting}"
        raise ContentError(f"there is no column {value!r}: {advice}. The columns are {format_columns(frame)}.")
    return found
