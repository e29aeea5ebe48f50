"""Writing a file so that a reader sees either the old one or the whole new one."""

import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from permlab.errors import SettingError


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is written. `durable` makes that survive a power cut."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.filename in (None, str(temporary)):
            error.filename, error.filename2 = str(path), None
        raise
    finally:
        temporary.unlink(missing_ok=True)


def make_writable(folder: Path, output_dir: Path) -> None:
    """So that a folder that cannot be written is refused before the work."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        problem = f"output_dir={output_dir} cannot be written ({error.strerror})"
        raise SettingError(f"{problem}: choose another folder.") from error


def write_text(path: Path, text: str, durable: bool = True) -> None:
    with replacing(path, durable) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Path, data: Any, durable: bool = True) -> None:
    write_text(path, json.dumps(data, indent=1, ensure_ascii=False, allow_nan=False) + "\n", durable)
