"""JSON Lines, or one JSON array of rows."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from permlab.data.files.table import FileError, Table, check_size


def _records(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    # Not splitlines, which also splits at characters that JSON strings may hold.
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                problem = getattr(error, "msg", error)
                raise FileError(
                    f"{path}, line {number}: it is not JSON ({problem}). Write one whole object on each line."
                ) from error


def _as_array(path: Path, text: str) -> list[Any] | None:
    try:
        rows = json.loads(text) if text.lstrip().startswith("[") else None
    except (ValueError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError) and error.msg != "Extra data":
            raise FileError(f"{path}, line {error.lineno}: it is not JSON ({error.msg}). Mend it there.") from error
        return None
    return rows if rows and all(isinstance(row, dict | list) for row in rows) else None


def read_json_lines(path: Path, text: str) -> Table:
    array = _as_array(path, text)
    unit = "line" if array is None else "item"
    columns: dict[Any, list[Any]] = {}
    lines: list[int] = []
    for number, record in _records(path, text) if array is None else enumerate(array, 1):
        if not isinstance(record, dict | list):
            raise FileError(f'{path}, {unit} {number}: it is not an object. Write each row as {{"name": value, ...}}.')
        for name, value in record.items() if isinstance(record, dict) else enumerate(record):
            if name not in columns:
                check_size(path, 0, (len(columns) + 1) * len(lines))
                columns[name] = [None] * len(lines)
            columns[name].append(value)
        lines.append(number)
        check_size(path, len(lines), len(lines) * len(columns))
        if len(record) < len(columns):
            for column in columns.values():
                column += [None] * (len(lines) - len(column))
    names = list(map(str, columns)) if any(isinstance(name, str) for name in columns) else None
    return Table(path=path, names=names, columns=list(columns.values()), lines=lines, unit=unit, description="JSON")
