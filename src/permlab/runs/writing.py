"""Writing files without destroying any.

Every output is written by `write_file`. A command that writes where the user says first makes an `OutputFile` or a
`ReportFolder`, which refuse a bad place before the work starts.
"""

import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from permlab.errors import SettingError
from permlab.runs import migrate
from permlab.runs.integrity import checksum, file_checksum

EXPORTS = "exports"
PAGE, SUMMARY, TABLE = "report.html", "summary.json", "results.csv"
_RECORD = ".written"


def as_bytes(contents: str | bytes) -> bytes:
    return contents.encode(errors="backslashreplace") if isinstance(contents, str) else contents


def as_json(data: Any) -> str:
    return json.dumps(data, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def write_file(path: Path, contents: str | bytes, durable: bool = True) -> None:
    """Write a file so that a reader sees the old one or the whole new one. `durable` makes that survive a power cut.

    A file that is replaced keeps its mode. A pipe or a device is written to, and never replaced.
    """
    if path.exists() and not path.is_file():
        path.write_bytes(as_bytes(contents))
        return
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("wb") as file:
            with suppress(OSError):  # the file may be new, or its file system have no modes
                shutil.copymode(path, temporary)
            file.write(as_bytes(contents))
            file.flush()
            if durable:
                os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.filename in (None, str(temporary)):  # the user should read of their own file
            error.filename = str(path)
            error.filename2 = None
        raise
    finally:
        temporary.unlink(missing_ok=True)


def make_writable(folder: Path) -> None:
    """Create a folder, and raise SettingError if no file can be written in it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise SettingError(f"{folder} cannot be written ({error.strerror}): choose another folder.") from error


def _refuse_input(path: Path, inputs: Iterable[Path]) -> None:
    """Raise SettingError if `path` is one of the inputs under any name, or lies in one that is a folder."""
    for each in filter(Path.exists, inputs):
        if path.is_file() and (path.samefile(each) or path.resolve().is_relative_to(each.resolve())):
            raise SettingError(
                f"{path} is the input file of this command, or a run's data, code or own file: write elsewhere."
            )


class OutputFile:
    """The file that `--output` names. It may replace any file but one of `inputs`."""

    def __init__(self, path: Path, inputs: Iterable[Path] = ()) -> None:
        if path.is_dir():
            raise SettingError(f"{path} is a folder: name a file to write.")
        _refuse_input(path, inputs)
        if path.exists() and not os.access(path, os.W_OK):
            raise SettingError(f"{path} is read-only: name another file to write.")
        self.path = path
        is_stream = path.exists() and not path.is_file()
        self._target = path if is_stream else Path(os.path.realpath(path))  # a link stays, and its file is written
        if not is_stream:
            make_writable(self._target.parent)

    def write(self, contents: str | bytes) -> None:
        write_file(self._target, contents)


class ReportFolder:
    """A folder that holds a report, perhaps among the user's files. Only what permlab wrote there is replaced.

    The file `.written` has a checksum and a name for each file written. Its lines are added before the files are
    written, so a report that is stopped halfway, or two that are written at once, leave no file unaccounted for.
    """

    def __init__(self, path: Path, names: Iterable[str] = (PAGE, SUMMARY, TABLE), inputs: Iterable[Path] = ()) -> None:
        """Raise SettingError if a report with files of these `names` would replace an input or a file of the user's."""
        self.path = path
        self._inputs = [each for each in inputs if each.is_file()]
        self._check([*names, *self._own_exports()])
        if (path / EXPORTS).is_file():
            raise SettingError(f"{path / EXPORTS} is a file, where the report needs a folder: move it.")

    def foreign_exports(self) -> set[str]:
        """The user's own files in exports/, whose names a new export must avoid."""
        present = {f"{EXPORTS}/{file.name}" for file in self.path.glob(f"{EXPORTS}/*")}
        return present - set(self._own_exports())

    def write(self, files: dict[str, str | bytes]) -> list[str]:
        """Write files by their paths within the folder. Return those that another program keeps from being replaced."""
        self._check(list(files))
        (self.path / EXPORTS).mkdir(parents=True, exist_ok=True)
        self._add_to_record(files)
        locked = []
        for name, contents in files.items():
            try:
                write_file(Path(os.path.realpath(self.path / name)), contents, durable=False)
            except PermissionError:  # as Excel causes on Windows
                if not (self.path / name).exists():
                    raise
                locked.append(name)
        return locked

    def remove_exports_except(self, current: Iterable[str]) -> None:
        """The exports of an earlier report would pass for today's."""
        for name in set(self._own_exports()).difference(current):
            with suppress(OSError):
                (self.path / name).unlink()

    def _check(self, names: list[str]) -> None:
        present = {name: self.path / name for name in names if os.path.lexists(self.path / name)}
        # The files are read before the record, so that another sweep's report cannot come in between.
        checksums = {name: file_checksum(path) for name, path in present.items() if path.is_file()}
        record = self._record()
        for name, path in present.items():
            _refuse_input(path, self._inputs)
            if name in record:
                is_own = checksums.get(name) in record[name]
            else:
                is_own = path.is_file() and migrate.is_unrecorded_report(self.path, name)
            if not is_own:
                problem = "was changed after permlab wrote it" if name in record else "was not written by permlab"
                raise SettingError(f"{path} {problem}, and a report would replace it. Move it, or use another folder.")

    def _own_exports(self) -> list[str]:
        known = {*self._record(), *migrate.unrecorded_exports(self.path)}
        present = (f"{EXPORTS}/{file.name}" for file in self.path.glob(f"{EXPORTS}/*"))
        return [name for name in present if name in known]

    def _record(self) -> dict[str, set[str]]:
        """For each name, the checksums of all versions that permlab has written."""
        record: dict[str, set[str]] = {}
        with suppress(FileNotFoundError, NotADirectoryError):
            for line in (self.path / _RECORD).read_text(errors="replace").splitlines():
                written, _, name = line.partition(" ")
                record.setdefault(name, set()).add(written)
        return record

    def _add_to_record(self, files: dict[str, str | bytes]) -> None:
        record = self._record()
        versions = {(checksum(as_bytes(contents)), name) for name, contents in files.items()}
        versions |= {(file_checksum(self.path / name), name) for name in files if (self.path / name).is_file()}
        new_lines = [f"{written} {name}\n" for written, name in sorted(versions) if written not in record.get(name, ())]
        with (self.path / _RECORD).open("a") as file:
            file.write("".join(new_lines))
