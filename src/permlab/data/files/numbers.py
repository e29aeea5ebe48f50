"""Numbers as they are exported: with a decimal point or comma, thousands separators, a currency sign or a gap."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from permlab.data.files.cells import GAPS, map_distinct, refuse_cells, sample, text_of

FEW_NUMBERS = 10  # so many distinct numbers may well be names
_NUMBER = re.compile(r"[-+]?(\d+|\d{1,3}([., '’]\d{3})+|(?=[.,]\d))([.,]\d*)?([eE][-+]?\d+)?")
_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be one and a bit, or over a thousand
_SMALL_WHOLE = re.compile(r"[-+]?[1-9]\d{0,2}")
_ACCOUNTANTS_MINUS = re.compile(r"^\((.*)\)$|^(.+)-$")
_UNIT = re.compile(r" ?([A-Z]{0,2}[$€£¥₹₩₽₺₪฿₫₱]|%|円|元|zł|Kč|kr\.?|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD) ?")
_WITH_ANY_UNIT = re.compile(r"-?\d+[.,]\d+ ?\D{1,5}")
_FORM = r"[-+]?(\d*|[1-9]\d{0,2}([%s '’]\d{3})+)([%s]\d*)?([eE][-+]?\d+)?"
# For each decimal mark: how a number may be written, and how to make that plain.
_MARKS = {
    "point": (re.compile(_FORM % (",", ".")), str.maketrans("", "", ", '’")),
    "comma": (re.compile(_FORM % (".", ",")), str.maketrans(",", ".", ". '’")),
}
_LARGEST = 1e100  # far larger values would overflow when they are squared for scaling


def _plain(text: str) -> str:
    """Without full-width digits, and with a minus where accountants write brackets or put it last."""
    text = unicodedata.normalize("NFKC", text).strip().replace("−", "-")
    return _ACCOUNTANTS_MINUS.sub(r"-\1\2", text)


def looks_numeric(text: str) -> bool:
    """Whether text is a quantity. With a leading zero, as in 007, it is a name."""
    return bool(_NUMBER.fullmatch(_plain(text))) and not (text.isdecimal() and text[1:] and text.startswith("0"))


def mostly_numeric(texts: Iterable[str]) -> bool:
    """A few words among numbers are mistakes that should be reported, not categories."""
    are_numeric = [looks_numeric(text) for text in texts if text.lower() not in GAPS]
    return sum(are_numeric) >= 0.9 * len(are_numeric) > 0


def are_measurements(texts: Collection[str]) -> bool:
    """Whether these are numbers that could not be ids, since some have a fraction or a sign."""
    return mostly_numeric(texts) and not all(map(str.isdecimal, filter(None, texts)))


def have_units(texts: Iterable[str], few: int = FEW_NUMBERS) -> bool:
    """Whether these are more than a `few` distinct numbers with a unit, such as $5 or 2.5 kg, and so no names."""
    distinct = set(texts)
    with_units = [text for text in distinct if _WITH_ANY_UNIT.fullmatch(text) or _has_known_unit(text)]
    return len(distinct) > few and len(with_units) > len(distinct) / 2


def _has_known_unit(text: str) -> bool:
    bare = _UNIT.sub("", text, 1)
    return bare != text and looks_numeric(bare)


def decimal_mark(cells: Iterable[Any]) -> str | None:
    """The mark, "point" or "comma", of the first cell that can have only one. 1.130 is then read as 0,25 implies."""
    for cell in cells:
        if isinstance(cell, str) and ("." in cell or "," in cell):
            text = _plain(_UNIT.sub("", cell))
            fitting = [mark for mark, (form, _) in _MARKS.items() if form.fullmatch(text)]
            if len(fitting) == 1 and _NUMBER.fullmatch(text):
                return fitting[0]
    return None


def shared_decimal_mark(cells: pd.DataFrame) -> str | None:
    """The mark that a sample of these columns shows."""
    size = 1 + 20_000 // max(1, cells.shape[1])
    return decimal_mark(cell for _, column in cells.items() for cell in sample(column, size))


def to_numbers(column: pd.Series, decimal: str, delimiter: str | None) -> np.ndarray:
    """A column as float64, with NaN for a gap. `decimal` is the file's mark, or "auto" if that is not known."""
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    values = None
    if column.dtype.kind in "biuf":
        values = column.to_numpy(float, na_value=np.nan)
    elif (decimal := _mark_of(column, delimiter) if decimal == "auto" else decimal) == "point":
        with suppress(ValueError, TypeError, OverflowError):  # plain numbers need no more than a cast
            values = column.astype("float64[pyarrow]" if column.dtype == "str" else float).to_numpy(float)
    if values is None:
        values = map_distinct(column, partial(_number, decimal, set()), float)
    refuse_cells(column, np.abs(values) > _LARGEST, "is too large to be used: mend or remove it.")
    return values


def _mark_of(column: pd.Series, delimiter: str | None) -> str:
    """The decimal mark of a column whose file has shown none. Where 1.067 or 1,067 could be either, ask."""
    if mark := decimal_mark(sample(column)):
        return mark
    if column.dtype == object:  # its lists could not be hashed
        column = column[column.map(type).isin([str])]
    distinct = column.unique().tolist()
    if mark := decimal_mark(distinct):
        return mark
    written = {cell: _plain(_UNIT.sub("", cell)) for cell in distinct if isinstance(cell, str)}
    doubtful = [cell for cell, text in written.items() if _EITHER_MARK.fullmatch(text)]
    if not doubtful:
        return "point"
    # Files with decimal commas are saved with semicolons.
    mark = "comma" if "," in "".join(doubtful) else "point"
    is_usual = (mark == "comma") == (delimiter == ";") and not (mark == "comma" and _UNIT.search(doubtful[0]))
    has_small_whole_numbers = any(map(_SMALL_WHOLE.fullmatch, written.values()))
    if not is_usual or has_small_whole_numbers:
        problem = "may have a decimal mark or a thousands separator: set task.decimal=point or task.decimal=comma."
        refuse_cells(column, column.isin(doubtful), problem)
    return mark


def _number(decimal: str, units: set[str], cell: Any) -> float:
    """One cell's number. `units` gathers those of the column, which may have only one."""
    if isinstance(cell, int | float | Decimal | np.number):
        return float(str(+cell))  # a huge integer becomes infinite, where float() would raise
    text = text_of(cell) if not isinstance(cell, str) else cell
    units.update(_UNIT.findall(text))
    text = _plain(_UNIT.sub("", text, 1))
    form, plain = _MARKS[decimal]
    if text.lower() in GAPS:
        return np.nan
    if not _NUMBER.fullmatch(text):
        raise ValueError("is not a number: mend it, remove its unit, or choose other columns.")
    if not form.fullmatch(text):
        raise ValueError(f"does not fit a decimal {decimal}: mend it, or set task.decimal.")
    if len(units) > 1:
        raise ValueError("has another currency or unit than those above it: convert them to one.")
    return float(text.translate(plain))
