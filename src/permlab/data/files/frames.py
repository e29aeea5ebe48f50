"""The DataFrame that a reader gives: what it says of its source, and finding its columns as users name them.

Its index holds the line numbers. A column's label is its name in the header, or else its position.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pandas as pd

from permlab.data.files.settings import Column as Column
from permlab.data.lines import ContentError, Lines, Sources

LABEL_NAMES = ("label", "labels", "target", "class")
_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")


@dataclass
class Source:
    """What a file says beside its cells."""

    names: list[str] | None  # the header, if there is one
    description: str
    unit: str = "line"  # what the index counts
    files: Sources = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    delimiter: str | None = None
    defaults: dict[str, Any] = field(default_factory=dict)  # the task.* settings that the format implies
    row_names: Column | None = None  # the column that says what each row is called
    levels: Sequence[Column] = ()  # the last columns, if a pandas index gave them
    meanings: dict[Column, dict[str, str]] = field(default_factory=dict)  # what a column's codes stand for, as labels
    faults: dict[Column, ContentError] = field(default_factory=dict)  # they count only if their column is used
    steps_first: bool = False  # whether the format rules out rows of (channels, length)
    named_by_file: bool = False  # whether a last column was added, with each row's file as its label

    def __deepcopy__(self, memo: Any) -> Self:
        """pandas would copy this with every column that is taken from the frame."""
        return self


def with_source(cells: pd.DataFrame, source: Source) -> pd.DataFrame:
    """Label the columns by the source's header, and attach the source."""
    frame = cells.set_axis(column_labels(source.names, cells.shape[1]), axis=1)
    frame.attrs = {"source": source}
    return frame


def frame_of_columns(columns: Iterable[Any], lines: Iterable[int], source: Source) -> pd.DataFrame:
    """Each column is an array of one axis, or else holds any cells. pandas is not left to guess their types."""
    typed = [each if getattr(each, "ndim", 0) == 1 else pd.Series(list(each), dtype=object) for each in columns]
    return with_source(pd.DataFrame(dict(enumerate(typed))).set_axis(lines), source)


def column_labels(names: list[str] | None, width: int) -> list[Column]:
    counts = Counter(names)
    return [name if name and counts[name] == 1 else index for index, name in enumerate(names or [""] * width)]


def source_of(frame: pd.DataFrame) -> Source:
    return frame.attrs["source"]


def lines_of(frame: pd.DataFrame) -> Lines:
    return Lines.of(source_of(frame).files, frame.index)


def own_columns(frame: pd.DataFrame) -> list[Column]:
    """Those that no pandas index gave."""
    return frame.columns.drop(list(source_of(frame).levels)).tolist()


def check_readable(frame: pd.DataFrame, columns: list[Column]) -> None:
    for column, fault in source_of(frame).faults.items():
        if column in columns:
            raise fault


def folded(name: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def untyped(name: object) -> str:
    """A name without the type that RecBole writes after it."""
    return _RECBOLE_TYPE.sub("", folded(name))


def declared_kind(column: Column) -> str | None:
    """The kind of values that a RecBole name declares."""
    found = _RECBOLE_TYPE.search(str(column))
    return found and {"token": "categories", "float": "numbers"}[found[1]]


def listing(columns: Iterable[Column]) -> str:
    names = list(map(repr, columns))
    return ", ".join(names if len(names) <= 12 else [*names[:3], "...", names[-1]])


def named(frame: pd.DataFrame, name: Column) -> list[Column]:
    """The columns with this name in the header. If none has it exactly, case and spacing do not count."""
    if str(name) in frame.columns:
        return [str(name)]
    for form in (str, folded, untyped):
        wanted = form(name)
        columns = zip(frame.columns.tolist(), source_of(frame).names or [], strict=False)
        if found := [column for column, each in columns if form(each) == wanted]:
            break
    return found


def likely_labels(frame: pd.DataFrame) -> list[Column]:
    if (label := source_of(frame).defaults.get("label")) is not None:
        return [label]
    names = (*LABEL_NAMES, "y") if len(own_columns(frame)) == 2 else LABEL_NAMES  # among more, y may be a coordinate
    return [column for name in names for column in named(frame, name)]


def find_columns(frame: pd.DataFrame, given: Any, setting: str) -> list[Column]:
    """The columns that a setting gives by name, by index, by a range of indices such as 1:60, or in a list."""
    if given is None or given is False:
        return []
    if isinstance(given, list | tuple) and not named(frame, str(given)):  # pandas may name a column by a tuple
        return [column for each in given for column in find_columns(frame, each, setting)]
    columns = own_columns(frame)
    found = named(frame, given)
    if type(given) is int and -len(columns) <= given < len(columns):
        if found not in ([], [columns[given]]):
            raise ContentError(
                f"task.{setting}={given} is the index of one column and the name of another. Count from the end, as in "
                "-1 for the last."
            )
        return [columns[given]]
    if len(found) > 1:
        raise ContentError(f"several columns are called {given!r}. Set task.{setting} to the index of one.")
    if found:
        return found
    if span := re.fullmatch(r"(-?\d+)?:(-?\d+)?", str(given)):
        start, end = (int(bound) if bound else None for bound in span.groups())
        if columns[start:end]:
            return columns[start:end]
    remedy = f"write several as [{given}]" if "," in str(given) else f"change task.{setting}"
    raise ContentError(f"it has no column {given!r}: {remedy}. Its columns are {listing(frame.columns)}.")
