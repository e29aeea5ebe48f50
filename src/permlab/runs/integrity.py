"""Checking that a run's files are still as they were written, by their checksums and the types of their values."""

import functools
import hashlib
import io
import json
import zipfile
from pathlib import Path
from typing import Any, TypeVar

from permlab.errors import PermlabError

FORMAT = 2  # of result.json, plan.json and summary.json
_CHECKSUM_DIGITS = 16
_Record = TypeVar("_Record")


class DamagedRunError(PermlabError):
    """One of a run's files is missing, is not as it was written, or has a format that this version cannot read.

    Attributes:
        path: The file.
        problem: What is wrong with it, such as "is missing".
    """

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(path, problem)
        self.path = path
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.path} cannot be read, since it {self.problem}: restore it, or train the run again."


def checksum(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:_CHECKSUM_DIGITS]


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_CHECKSUM_DIGITS]


def is_intact_archive(contents: bytes) -> bool:
    """Return True for a zip archive, such as a checkpoint or an .npz file, whose members match their own CRCs."""
    try:
        return zipfile.ZipFile(io.BytesIO(contents)).testzip() is None
    except Exception:  # damage in a header raises errors of many kinds
        return False


def with_checksum(record: dict[str, Any]) -> dict[str, Any]:
    """Add the format and a checksum to a JSON record. The checksum covers its values, and not its whitespace."""
    record = {"format": FORMAT} | record
    return record | {"checksum": _checksum_of_values(record)}


def read_record(path: Path) -> dict[str, Any]:
    """Read a JSON record. Raise FileNotFoundError if there is none, and DamagedRunError if it fails its checksum."""
    try:
        record = dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        raise
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise DamagedRunError(path, "is damaged") from error
    stored_format = record.get("format")
    if type(stored_format) is int and stored_format > FORMAT:
        raise DamagedRunError(path, f"has format {stored_format}, which needs a later version of permlab")
    has_checksum = stored_format == FORMAT or "checksum" in record
    if has_checksum and record.get("checksum") != _checksum_of_values(record):
        raise DamagedRunError(path, "is damaged or was edited")
    return record


def validated(kind: type[_Record], values: dict[str, Any]) -> _Record:
    """Build the dataclass `kind` from stored values, ignoring unknown keys. Raise ValueError for a wrong type."""
    return _adapter(kind).validate_python(values)  # type: ignore[arg-type]


@functools.cache
def _adapter(kind: Any) -> Any:
    from pydantic import ConfigDict, TypeAdapter  # slow to import, and a new sweep reads nothing

    kind.__pydantic_config__ = ConfigDict(allow_inf_nan=False)
    return TypeAdapter(kind)


def _checksum_of_values(record: dict[str, Any]) -> str:
    values = {name: value for name, value in record.items() if name != "checksum"}
    return checksum(json.dumps(values, sort_keys=True).encode())
