"""Write CSV that is safe to open in a spreadsheet."""

import csv
import json
import re
from collections.abc import Iterable
from typing import IO, Any

_FORMULA = re.compile(r"[\t\r]|\s*[=+@-]")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_csv(file: IO[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write rows as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    csv.writer(file).writerows(map(_field, row) for row in rows)


def _field(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _PLAIN_NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value
