"""Reporting on a data file: the line that each row came from, errors that name it, notes, and the size limits."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from permlab.errors import SettingError
from permlab.phrases import counted

MAX_FILE_BYTES = 2**30
MAX_FILE_ROWS = 5_000_000
MAX_FILE_CELLS = 100_000_000
LINES_PER_FILE = 2**32  # when several files are read as one, file n has its line numbers offset by n times this
Sources = list[tuple[Path, str]]  # each file's path, and the word for its numbered units, such as "line" or "row"


class FileError(SettingError):
    """A file that is broken, or that could be read in more than one way."""


class ContentError(Exception):
    """A problem in a file, raised by code that does not know the path. `naming_files` turns it into a FileError.

    Args:
        problem: What is wrong and how to fix it. It follows "PATH, line N: " in the final message.
        line: The offending row's label in the DataFrame's index, or None if the problem is with the whole file.
    """

    def __init__(self, problem: str, line: Any = None) -> None:
        super().__init__(problem)
        self.line = line


@contextmanager
def naming_files(sources: Sources) -> Iterator[None]:
    """Turn a ContentError into a FileError that starts with the file's path and the line."""
    try:
        yield
    except ContentError as error:
        lines = Lines.of(sources, [error.line or 0])
        if error.line is None:
            raise FileError(f"{lines.source}: {error}") from error
        raise lines.error(0, str(error)) from error


def check_size(rows: int = 0, cells: int = 0, size: int = 0) -> None:
    """Refuse a file with too many rows, values or bytes. `size` counts the bytes after decompression."""
    if rows > MAX_FILE_ROWS or cells > MAX_FILE_CELLS or size > MAX_FILE_BYTES:
        raise ContentError(
            f"the file holds more than the limit of 1 GB, {MAX_FILE_ROWS:,} rows or {MAX_FILE_CELLS:,} values. Use a "
            "sample of its rows."
        )


@dataclass(frozen=True)
class Lines:
    """The file and the line that each row came from.

    Attributes:
        sources: The files.
        files: For each row, its file's index in `sources`.
        numbers: For each row, its line number in that file.
    """

    sources: Sources
    files: np.ndarray
    numbers: np.ndarray

    @classmethod
    def of(cls, sources: Sources, index: Any) -> "Lines":
        """Build from the index of a file's DataFrame, which holds the line numbers."""
        files, numbers = np.array(np.divmod(np.asarray(index), LINES_PER_FILE), np.int32)
        return cls(sources, files, numbers)

    @classmethod
    def joined(cls, parts: list["Lines"]) -> "Lines":
        """Concatenate the lines of several sets of rows."""
        sources = list(dict.fromkeys(source for part in parts for source in part.sources))
        files = [np.array(list(map(sources.index, part.sources)))[part.files] for part in parts]
        return cls(sources, np.concatenate(files), np.concatenate([part.numbers for part in parts]))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: np.ndarray) -> "Lines":
        return Lines(self.sources, self.files[rows], self.numbers[rows])

    @property
    def source(self) -> str:
        """The paths of all the files, for a message."""
        return " and ".join(str(path) for path, _ in self.sources)

    @property
    def unit(self) -> str:
        """The word for what is numbered, such as "line" or "row"."""
        return self.sources[0][1]

    def location(self, row: int) -> str:
        """Return a row's location, such as "line 7", with the file's name if there are several files."""
        path, unit = self.sources[self.files[row]]
        line = f"{unit} {self.numbers[row]}"
        return f"{path.name}, {line}" if len(self.sources) > 1 else line

    def error(self, row: int | np.integer, problem: str) -> FileError:
        """Return an error that starts with the row's path and line."""
        path, unit = self.sources[self.files[row]]
        return FileError(f"{path}, {unit} {self.numbers[row]}: {problem}")


@dataclass
class ReadLog:
    """What the user is told about how a file was read.

    Attributes:
        notes: Whole sentences, in the order in which they are printed. A warning starts with "Warning: ".
        dropped_rows: How many rows were left out.
        reveals_order: The input columns from which the order of a row's elements can be recovered, such as a time.
    """

    notes: list[str] = field(default_factory=list)
    dropped_rows: int = 0
    reveals_order: list[int | str] = field(default_factory=list)

    def add(self, *notes: str) -> None:
        self.notes += notes

    def add_dropped(self, count: int | np.integer, noun: str, which: str) -> None:
        """Record that `count` rows were left out, with a note such as "Dropped 3 windows with no label"."""
        if count:
            self.dropped_rows += int(count)
            self.add(f"Dropped {counted(int(count), noun)} {which}.")

    def warn(self, stacklevel: int) -> None:
        """Issue the warnings as Python warnings, for callers that print no notes."""
        for note in self.notes:
            if note.startswith("Warning: "):
                warnings.warn(note.removeprefix("Warning: "), stacklevel=stacklevel)
