"""Reading single cells as text or as numbers, and mapping a function over a column so that errors name their line.

Numbers may be written as programs export them: with a decimal point or comma, thousands separators or a currency.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from permlab.data.lines import ContentError

SHEET_ERRORS = {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}
NOT_AVAILABLE = {"na", "n/a", "#n/a", "nan", "null", "none", "?", "-"}
# Everything that may stand for a missing number or time, in lower case.
MISSING_MARKS = {
    *NOT_AVAILABLE,
    *map(str.lower, SHEET_ERRORS),
    *("", "\\n", "<na>", "nat", "n.a.", *".:–—…", "..", "...", "--"),
}
FEW_NUMBERS = 10  # a column with at most this many distinct numbers may well hold categories

_WHOLE_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,17})([.,]0{1,2}|[.,]0{4,}|\.)|[-+]?\d\.\d+[eE][-+]?\d\d?")
_FULL_OR_HALF_WIDTH = re.compile("[\u3000\uff00-\uffef]+")
_NUMBER = re.compile(r"[-+]?(\d+|\d{1,3}([., '’]\d{3})+|(?=[.,]\d))([.,]\d*)?([eE][-+]?\d+)?")
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be a little over one, or over a thousand
_BELOW_A_THOUSAND = re.compile(r"[-+]?[1-9]\d{0,2}")
_ACCOUNTING_MINUS = re.compile(r"^\((.*)\)$|^(.+)-$")
_CURRENCY = re.compile(r" ?([A-Z]{0,2}[$€£¥₹₩₽₺₪฿₫₱]|%|円|元|zł|Kč|kr\.?|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD) ?")
_FRACTION_WITH_UNIT = re.compile(r"-?\d+[.,]\d+ ?\D{1,5}")
_NUMBER_TEMPLATE = r"[-+]?(\d*|[1-9]\d{0,2}([%s '’]\d{3})+)([%s]\d*)?([eE][-+]?\d+)?"
# For each decimal mark: the pattern of a number, and the translation that lets float() read it.
_DECIMAL_MARKS = {
    "point": (re.compile(_NUMBER_TEMPLATE % (",", ".")), str.maketrans("", "", ", '’")),
    "comma": (re.compile(_NUMBER_TEMPLATE % (".", ",")), str.maketrans(",", ".", ". '’")),
}
_MAX_MAGNITUDE = 1e100  # far larger values would overflow when they are squared for scaling


def is_list(cell: Any) -> bool:
    return isinstance(cell, list | np.ndarray)


def text_of(cell: Any) -> str:
    """Return a cell as text that is the same in every format.

    1, 1.0 and "1.0" all give "1", but "007" stays as it is. A missing value gives "".
    """
    if isinstance(cell, str):
        cell = cell.strip()
        if _WHOLE_NUMBER.fullmatch(cell):
            number = Decimal(cell.replace(",", "."))
            if number == int(number):
                return str(int(number))
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, float | np.floating) and cell.is_integer():
        return str(int(cell))
    return "" if pd.isna(cell) is True else str(cell)


def normalise_unicode(text: str) -> str:
    """Normalise Unicode, so that texts which look alike or differ only in width are equal.

    Unlike NFKC, this keeps m² and m2 apart.
    """
    if text.isascii():
        return text
    narrow = _FULL_OR_HALF_WIDTH.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    return text_of(unicodedata.normalize("NFC", narrow))


def sample(column: pd.Series, size: int = 2000) -> list[Any]:
    """Return up to `size` evenly spaced cells of a column."""
    return column.array[:: len(column) // size + 1].tolist()


def sample_texts(column: pd.Series, size: int = 200) -> list[str]:
    return list(map(text_of, sample(column, size)))


def refuse_cells(column: pd.Series, is_bad: Any, problem: str) -> None:
    """Raise ContentError for the first bad cell, if there is one. `problem` ends a sentence that starts with it."""
    if np.any(is_bad):
        row = np.argmax(is_bad)
        raise ContentError(f"{text_of(column.iloc[row])[:40]!r} in column {column.name!r} {problem}", column.index[row])


def map_distinct(column: pd.Series, function: Callable[[Any], Any], dtype: Any = object) -> np.ndarray:
    """Map a function over a column, calling it once for each distinct value.

    A ValueError from the function becomes a ContentError about the first cell with that value.
    """
    results: list[Any] = []
    try:
        codes, distinct = pd.factorize(column.array, use_na_sentinel=False)
        results.extend(map(function, distinct.tolist()))  # after an error, this holds the results before the bad value
    except TypeError:  # a cell cannot be hashed
        problem = "is no single value, or is nested too deeply. Fix it, or choose another column."
        refuse_cells(column, ~column.map(pd.api.types.is_hashable), problem)
        raise
    except ValueError as error:
        refuse_cells(column, codes == len(results), str(error))
    return np.array(results, dtype)[codes]


def map_lines(cells: Iterable[Any], lines: pd.Index, function: Callable[[Any], Any]) -> list[Any]:
    """Map a function over cells, which may be lists. A ValueError from it becomes a ContentError about that line."""
    results: list[Any] = []
    try:
        results.extend(map(function, cells))
    except ValueError as error:
        raise ContentError(str(error), lines[len(results)]) from error
    return results


def to_texts(column: pd.Series, convert: Callable[[str], str] = str) -> pd.Series:
    """Return a column of single values as text, with `convert` applied to each text."""
    return pd.Series(map_distinct(column, lambda cell: convert(text_of(cell))), column.index, object, column.name)


def looks_numeric(text: str) -> bool:
    """Return True if text is a quantity. With a leading zero, as in 007, it is a name."""
    return bool(_NUMBER.fullmatch(_normalise_number(text))) and not (text.isdecimal() and text[1:] and text[0] == "0")


def mostly_numeric(texts: Iterable[str]) -> bool:
    """Return True if nine in ten values are numbers. The rest are then mistakes to report, and not categories."""
    are_numeric = [looks_numeric(text) for text in texts if text.lower() not in MISSING_MARKS]
    return sum(are_numeric) >= 0.9 * len(are_numeric) > 0


def are_measurements(texts: Collection[str]) -> bool:
    """Return True for numbers that cannot be ids, since some have a fraction or a sign."""
    return mostly_numeric(texts) and not all(map(str.isdecimal, filter(None, texts)))


def have_units(texts: Iterable[str], max_categories: int = FEW_NUMBERS) -> bool:
    """Return True for numbers with a unit, such as $5 or 2.5 kg, if over `max_categories` of them are distinct."""
    distinct = set(texts)
    return len(distinct) > max_categories and sum(map(_has_unit, distinct)) > len(distinct) / 2


def _has_unit(text: str) -> bool:
    number = _CURRENCY.sub("", text, 1)
    return bool(_FRACTION_WITH_UNIT.fullmatch(text)) or (number != text and looks_numeric(number))


def _normalise_number(text: str) -> str:
    """Replace full-width digits, and write a leading minus for the accountants' (5) and 5-."""
    text = unicodedata.normalize("NFKC", text).strip().replace("−", "-")
    return _ACCOUNTING_MINUS.sub(r"-\1\2", text)


def detect_decimal_mark(cells: pd.DataFrame) -> str | None:
    """Return "point" or "comma" if a sample of these columns shows the decimal mark, and otherwise None."""
    size = 1 + 20_000 // max(1, cells.shape[1])
    return _first_certain_mark(cell for _, column in cells.items() for cell in sample(column, size))


def _first_certain_mark(cells: Iterable[Any]) -> str | None:
    """Return the decimal mark of the first cell that can have only one: 0,25 can, and 1.130 cannot."""
    for cell in cells:
        if isinstance(cell, str) and ("." in cell or "," in cell):
            text = _normalise_number(_CURRENCY.sub("", cell))
            fitting = [mark for mark, (pattern, _) in _DECIMAL_MARKS.items() if pattern.fullmatch(text)]
            if len(fitting) == 1 and _NUMBER.fullmatch(text):
                return fitting[0]
    return None


def to_numbers(column: pd.Series, decimal: str = "point", delimiter: str | None = None) -> np.ndarray:
    """Return a column as float64, with NaN for missing values.

    Args:
        column: The cells.
        decimal: The file's decimal mark: "point", "comma", or "auto" if it is not known.
        delimiter: The file's delimiter, which helps to tell an unknown decimal mark.
    """
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if column.dtype.kind in "biuf":
        values = column.to_numpy(float, na_value=np.nan)
    else:
        values = _parse_numbers(column, _column_decimal_mark(column, delimiter) if decimal == "auto" else decimal)
    refuse_cells(column, np.abs(values) > _MAX_MAGNITUDE, "is too large to be used. Fix or remove it.")
    return values


def _column_decimal_mark(column: pd.Series, delimiter: str | None) -> str:
    """Return the decimal mark of a column whose file has shown none. Refuse it if 1.067 or 1,067 could be either."""
    mark = _first_certain_mark(sample(column))
    if mark:
        return mark
    if column.dtype == object:  # lists could not be hashed
        column = column[column.map(type).isin([str])]
    distinct = column.unique().tolist()
    mark = _first_certain_mark(distinct)
    if mark:
        return mark

    numbers = {cell: _normalise_number(_CURRENCY.sub("", cell)) for cell in distinct if isinstance(cell, str)}
    ambiguous = [cell for cell, number in numbers.items() if _AMBIGUOUS_NUMBER.fullmatch(number)]
    if not ambiguous:
        return "point"
    # Files with decimal commas are saved with semicolons, but a price is seldom given to three decimals.
    if "," in "".join(ambiguous):
        mark = "comma"
        is_expected = delimiter == ";" and not _CURRENCY.search(ambiguous[0])
    else:
        mark = "point"
        is_expected = delimiter != ";"
    # Beside a whole number such as 994, 1.067 is more likely a thousand and sixty-seven.
    if not is_expected or any(map(_BELOW_A_THOUSAND.fullmatch, numbers.values())):
        problem = "may have a decimal mark or a thousands separator: set task.decimal=point or task.decimal=comma."
        refuse_cells(column, column.isin(ambiguous), problem)
    return mark


def _parse_numbers(column: pd.Series, decimal: str) -> np.ndarray:
    if decimal == "point":
        with suppress(ValueError, TypeError, OverflowError):  # plain numbers need only a cast, which is far faster
            return column.astype("float64[pyarrow]" if column.dtype == "str" else float).to_numpy(float)
    return map_distinct(column, partial(_parse_number, decimal, set()), float)


def _parse_number(decimal: str, currencies: set[str], cell: Any) -> float:
    """Parse one cell. Its currency is added to `currencies`, since a column may have only one."""
    if isinstance(cell, int | float | Decimal | np.number):
        return float(str(+cell))  # a huge integer becomes infinite, where float() would raise
    text = cell if isinstance(cell, str) else text_of(cell)
    currencies.update(_CURRENCY.findall(text))
    text = _normalise_number(_CURRENCY.sub("", text, 1))
    pattern, translation = _DECIMAL_MARKS[decimal]
    if text.lower() in MISSING_MARKS:
        return np.nan
    if not _NUMBER.fullmatch(text):
        raise ValueError("is not a number. Fix it, remove its unit, or choose other columns.")
    if not pattern.fullmatch(text):
        raise ValueError(f"is not a number with a decimal {decimal}. Fix it, or set task.decimal.")
    if len(currencies) > 1:
        raise ValueError("has another currency or unit than the values above it. Convert them all to one.")
    return float(text.translate(translation))
