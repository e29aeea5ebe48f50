"""Writing files without destroying any.

Every output is written by `write_file`. A command that writes where the user says first makes an `OutputFile` or a
`ReportFolder`, which refuse a bad path before the work starts.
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
    """Write a file atomically, so that a reader sees either the old file or the whole new one.

    With `durable`, that also holds after a power cut. A file that is replaced keeps its mode. A pipe or a device is
    written to, and never replaced.
    """
    if _is_stream(path):
        path.write_bytes(as_bytes(contents))
        return
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("wb") as file:
            with suppress(OSError):  # the file may be new, or on a file system without modes
                shutil.copymode(path, temporary)
            file.write(as_bytes(contents))
            file.flush()
            if durable:
                os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.filename in (None, str(temporary)):  # the message should name the user's file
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


def _is_stream(path: Path) -> bool:
    """Return True for a pipe or a device."""
    return path.exists() and not path.is_file()


def _refuse_input(path: Path, inputs: Iterable[Path]) -> None:
    """Raise SettingError if `path` is one of the inputs under any name, or is inside an input that is a folder."""
    for each in filter(Path.exists, inputs):
        if path.is_file() and (path.samefile(each) or path.resolve().is_relative_to(each.resolve())):
            raise SettingError(
                f"{path} is the input file of this command, or belongs to a run, so it is not overwritten. "
                "Write to another path."
            )


class OutputFile:
    """The file that `--output` names. Creating this object checks the path, before the command does its work.

    Args:
        path: The file to write. If it is a symbolic link, the file that it points to is written.
        inputs: Files and folders that must not be overwritten. Any other file may be.
    """

    def __init__(self, path: Path, inputs: Iterable[Path] = ()) -> None:
        if path.is_dir():
            raise SettingError(f"{path} is a folder: name a file to write.")
        _refuse_input(path, inputs)
        if path.exists() and not os.access(path, os.W_OK):
            raise SettingError(f"{path} is read-only: name another file to write.")
        self.path = self._target = path
        if not _is_stream(path):
            self._target = Path(os.path.realpath(path))
            make_writable(self._target.parent)

    def write(self, contents: str | bytes) -> None:
        write_file(self._target, contents)


class ReportFolder:
    """A folder that holds a report, perhaps among the user's own files. Only files that permlab wrote are replaced.

    The file `.written` has a line with a checksum and a name for each version of each file that permlab wrote. The
    lines are added before the files are written, so that no file is missing from it after a report is stopped halfway,
    or when two are written at once.

    Args:
        path: The folder.
        names: The files that the report will write, apart from those in exports/.
        inputs: Files that must not be overwritten, even if permlab wrote them.

    Raises:
        SettingError: If the report would replace an input, or a file that the user wrote or edited.
    """

    def __init__(self, path: Path, names: Iterable[str] = (PAGE, SUMMARY, TABLE), inputs: Iterable[Path] = ()) -> None:
        self.path = path
        self._inputs = list(filter(Path.is_file, inputs))
        self._check_may_replace([*names, *sorted(self._own_exports())])
        if (path / EXPORTS).is_file():
            raise SettingError(f"{path / EXPORTS} is a file, but the report needs a folder of that name: move it.")

    def foreign_exports(self) -> set[str]:
        """Return the user's own files in exports/, whose names a new export must avoid."""
        return self._exports() - self._own_exports()

    def write(self, files: dict[str, str | bytes]) -> list[str]:
        """Write files by their paths within the folder. Return the names of those that another program has locked."""
        versions = set(self._check_may_replace(files).items())  # a locked file keeps its old version
        versions |= {(name, checksum(as_bytes(contents))) for name, contents in files.items()}
        (self.path / EXPORTS).mkdir(parents=True, exist_ok=True)
        new_lines = [f"{version} {name}\n" for name, version in sorted(versions - self._recorded_versions())]
        with (self.path / _RECORD).open("a") as record:
            record.write("".join(new_lines))
        locked = []
        for name, contents in files.items():
            path = Path(os.path.realpath(self.path / name))
            try:
                write_file(path, contents, durable=False)
            except PermissionError:  # as when Excel has the file open on Windows
                if not path.exists():
                    raise
                locked.append(name)
        return locked

    def remove_exports_except(self, current: Iterable[str]) -> None:
        """Delete the exports of earlier reports, which could be mistaken for this one's."""
        for name in self._own_exports().difference(current):
            with suppress(OSError):
                (self.path / name).unlink()

    def _check_may_replace(self, names: Iterable[str]) -> dict[str, str]:
        """Raise SettingError unless permlab wrote each of these files that exists. Return their checksums."""
        present = {name: self.path / name for name in names if os.path.lexists(self.path / name)}
        # The files are read before the record, so that a report that another sweep writes in between is in the record.
        checksums = {name: file_checksum(path) for name, path in present.items() if path.is_file()}
        recorded = self._recorded_versions()
        recorded_names = dict(recorded)
        for name, path in present.items():
            _refuse_input(path, self._inputs)
            if name in recorded_names:
                is_own = (name, checksums.get(name)) in recorded
                problem = "was changed after permlab wrote it"
            else:
                is_own = name in checksums and migrate.is_unrecorded_report(self.path, name)
                problem = "was not written by permlab"
            if not is_own:
                raise SettingError(f"{path} {problem}, and a report would replace it. Move it, or use another folder.")
        return checksums

    def _exports(self) -> set[str]:
        return {f"{EXPORTS}/{file.name}" for file in self.path.glob(f"{EXPORTS}/*")}

    def _own_exports(self) -> set[str]:
        return self._exports() & {*dict(self._recorded_versions()), *migrate.unrecorded_exports(self.path)}

    def _recorded_versions(self) -> set[tuple[str, str]]:
        """Return the name and the checksum of each version of a file that permlab has written here."""
        versions = set()
        with suppress(FileNotFoundError, NotADirectoryError):
            for line in (self.path / _RECORD).read_text(errors="replace").splitlines():
                version, _, name = line.partition(" ")
                versions.add((name, version))
        return versions
