"""Where rows stand in their files, the errors that name such a place, and the limits on a file's size."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from permlab.errors import SettingError

MAX_FILE_BYTES = 2**30
MAX_FILE_ROWS = 5_000_000
MAX_FILE_CELLS = 100_000_000
LINES_PER_FILE = 2**32  # where files are read as one, the line numbers of each start at the next multiple of this
Sources = list[tuple[Path, str]]  # each file, and what its numbers count, such as "line" or "row"


class FileError(SettingError):
    """A file that is broken, or that could be read in more than one way."""


class ContentError(Exception):
    """A problem with a file's contents, and the line that has it, if one does. `naming_files` adds the path."""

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
    """Refuse a file with too many rows, values or bytes, which count once they are unpacked."""
    if rows > MAX_FILE_ROWS or cells > MAX_FILE_CELLS or size > MAX_FILE_BYTES:
        raise ContentError(
            f"it holds more than the limit of 1 GB, {MAX_FILE_ROWS:,} rows or {MAX_FILE_CELLS:,} values: use a sample "
            "of its rows."
        )


@dataclass(frozen=True)
class Lines:
    """The file and the line of each of some rows."""

    sources: Sources
    files: np.ndarray  # indices into `sources`
    numbers: np.ndarray

    @classmethod
    def of(cls, sources: Sources, index: Any) -> "Lines":
        """From the index of a file's DataFrame."""
        return cls(sources, *np.array(np.divmod(np.asarray(index), LINES_PER_FILE), np.int32))

    @classmethod
    def joined(cls, parts: list["Lines"]) -> "Lines":
        sources = list(dict.fromkeys(source for part in parts for source in part.sources))
        files = [np.array(list(map(sources.index, part.sources)))[part.files] for part in parts]
        return cls(sources, np.concatenate(files), np.concatenate([part.numbers for part in parts]))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: np.ndarray) -> "Lines":
        return Lines(self.sources, self.files[rows], self.numbers[rows])

    @property
    def source(self) -> str:
        return " and ".join(str(path) for path, _ in self.sources)

    @property
    def unit(self) -> str:
        return self.sources[0][1]

    def place(self, row: int) -> str:
        path, unit = self.sources[self.files[row]]
        line = f"{unit} {self.numbers[row]}"
        return f"{path.name}, {line}" if len(self.sources) > 1 else line

    def error(self, row: int | np.integer, problem: str) -> FileError:
        path, unit = self.sources[self.files[row]]
        return FileError(f"{path}, {unit} {self.numbers[row]}: {problem}")
