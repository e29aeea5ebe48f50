"""Cells as numbers and as text."""

import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from permlab.data.files.table import FileError

_GROUPING = r"[ '’\u00a0\u202f]"
_NUMBER = re.compile(rf"[-+−]?(\d+|\d{{1,3}}(([.,]|{_GROUPING})\d{{3}})+|(?=[.,]\d))([.,]\d*)?([eE][-+]?\d+)?")
_WHOLE = re.compile(r"[-+]?(0|[1-9]\d{0,17})([.,]0{1,2}|[.,]0{4,}|\.0*)|[-+]?\d\.\d+[eE][-+]?\d\d?")
_EITHER_MARK = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be one and a bit, or over a thousand
NOT_AVAILABLE = {"na", "n/a", "#n/a", "nan", "null", "none", "?", "-"}

Complain = Callable[[int, str], FileError]  # from a cell's index and the problem


def is_list(cell: Any) -> bool:
    return isinstance(cell, list | np.ndarray)


def text_of(cell: Any) -> str:
    """A cell as text, the same in every format: 1, 1.0 and "1.0" give "1", but "007" stays. Nothing gives ""."""
    if isinstance(cell, str):
        cell = cell.strip()
        whole = _WHOLE.fullmatch(cell) and (number := Decimal(cell.replace(",", "."))) == int(number)
        return str(int(number)) if whole else cell
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, float | np.floating):
        return "" if math.isnan(cell) else str(int(cell)) if float(cell).is_integer() else str(cell)
    return "" if cell is None else cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def looks_numeric(text: str) -> bool:
    """Whether text is a quantity. With a leading zero, as in 007, it is a name."""
    return bool(_NUMBER.fullmatch(text)) and not (text.isdecimal() and text.startswith("0") and len(text) > 1)


def to_numbers(cells: Sequence[Any] | np.ndarray, decimal: str, prefers_comma: bool, complain: Complain) -> np.ndarray:
    """float64, with NaN for an empty cell."""
    values = None
    if decimal != "comma" or not any(isinstance(cell, str) for cell in cells):
        try:
            values = np.asarray(cells, dtype=np.float64)
        except (ValueError, TypeError, OverflowError):
            values = None
    if values is None or values.ndim > 1:
        values = _parse_as_typed(cells, decimal, prefers_comma, complain)
    # Far larger values would overflow when they are squared for scaling.
    for index in np.flatnonzero(np.abs(values) > 1e100)[:1]:
        raise complain(index, f"{cells[index]!s} is too large to be used: mend or remove it.")
    return values


def _parse_as_typed(cells: Any, decimal: str, prefers_comma: bool, complain: Complain) -> np.ndarray:
    first: dict[str, int] = {}
    for index, cell in enumerate(cells):
        if isinstance(cell, str):
            first.setdefault(cell, index)
        elif cell is not None and not isinstance(cell, int | float | Decimal | np.number | np.bool_):
            raise complain(index, f"{str(cell)[:40]} is not a number: mend it, or choose other columns.")
    mark = _decimal_mark(first, prefers_comma, complain) if decimal == "auto" else "," if decimal == "comma" else "."
    other = "," if mark == "." else "."
    form = re.compile(rf"[-+]?(\d*|[1-9]\d{{0,2}}(([{other}]|{_GROUPING})\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d+)?")
    grouping, parsed = re.compile(rf"[{other}]|{_GROUPING}"), {}
    for cell, index in first.items():
        text = cell.strip().replace("−", "-")
        if text.lower() in ("", "nan"):
            parsed[cell] = math.nan
        elif form.fullmatch(text) and _NUMBER.fullmatch(text):
            parsed[cell] = float(grouping.sub("", text).replace(",", "."))
        elif _NUMBER.fullmatch(text):
            raise complain(index, f"{cell!r} does not fit the decimal mark {mark!r}: mend it, or set task.decimal.")
        else:
            raise complain(
                index, f"{cell[:40]!r} is not a number: mend it, or set task.tokens=categories if inputs are names."
            )
    return np.array(
        [parsed[cell] if isinstance(cell, str) else math.nan if cell is None else float(str(+cell)) for cell in cells]
    )


def _decimal_mark(first: dict[str, int], prefers_comma: bool, complain: Complain) -> str:
    doubtful = None
    for cell in first:
        marks = re.findall("[.,]", cell)
        if not marks or not _NUMBER.fullmatch(cell.strip()):
            continue
        if not _EITHER_MARK.fullmatch(cell.strip()):
            return marks[-1] if marks.count(marks[-1]) == 1 else ",."[marks[-1] == ","]
        doubtful = doubtful or (cell if "," in cell else None)
    if doubtful and not prefers_comma:
        raise complain(
            first[doubtful],
            f"the comma in {doubtful!r} may mark decimals or thousands: set task.decimal=comma or point.",
        )
    return "," if doubtful else "."
