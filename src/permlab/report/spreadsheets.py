"""CSV that is safe to open in a spreadsheet."""

import csv
import json
import re
from collections.abc import Iterable
from typing import IO, Any

_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def _field(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    runs = isinstance(value, str) and (
        value.startswith(("\t", "\r")) or value.lstrip().startswith(("=", "+", "-", "@"))
    )
    return f"'{value}" if runs and not _PLAIN_NUMBER.fullmatch(value) else value


def write_csv(file: IO[str], rows: Iterable[Iterable[Any]]) -> None:
    csv.writer(file).writerows(map(_field, row) for row in rows)
