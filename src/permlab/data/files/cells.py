"""Cells as text, and applying a function to a column so that an error names its line."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from permlab.data.lines import ContentError

SHEET_ERRORS = {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}
NOT_AVAILABLE = {"na", "n/a", "#n/a", "nan", "null", "none", "?", "-"}
# What may stand for a missing number or time, in lower case.
GAPS = {*NOT_AVAILABLE, *map(str.lower, SHEET_ERRORS), "", "\\n", "<na>", "nat", "n.a.", *".:–—…", "..", "...", "--"}
_WHOLE = re.compile(r"[-+]?(0|[1-9]\d{0,17})([.,]0{1,2}|[.,]0{4,}|\.)|[-+]?\d\.\d+[eE][-+]?\d\d?")
_OTHER_WIDTH = re.compile("[\u3000\uff00-\uffef]+")


def is_list(cell: Any) -> bool:
    return isinstance(cell, list | np.ndarray)


def text_of(cell: Any) -> str:
    """A cell as text, the same in every format: 1, 1.0 and "1.0" give "1", but "007" stays. A gap gives ""."""
    if isinstance(cell, str):
        cell = cell.strip()
        if _WHOLE.fullmatch(cell) and (number := Decimal(cell.replace(",", "."))) == int(number):
            return str(int(number))
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, float | np.floating) and cell.is_integer():
        return str(int(cell))
    return "" if pd.isna(cell) is True else str(cell)


def usual_form(text: str) -> str:
    """One Unicode form for text that looks the same, or differs only in width. Unlike NFKC, it keeps m² from m2."""
    if text.isascii():
        return text
    narrow = _OTHER_WIDTH.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    return text_of(unicodedata.normalize("NFC", narrow))


def sample(column: pd.Series, size: int = 2000) -> list[Any]:
    """Up to `size` cells from all over a column."""
    return column.array[:: len(column) // size + 1].tolist()


def sample_texts(column: pd.Series, size: int = 200) -> list[str]:
    return list(map(text_of, sample(column, size)))


def refuse_cells(column: pd.Series, is_bad: Any, problem: str) -> None:
    """Raise an error about the first bad cell, if there is one. `problem` continues a sentence about that cell."""
    if np.any(is_bad):
        row = np.argmax(is_bad)
        raise ContentError(f"{text_of(column.iloc[row])[:40]!r} in column {column.name!r} {problem}", column.index[row])


def map_distinct(column: pd.Series, function: Callable[[Any], Any], dtype: Any = object) -> np.ndarray:
    """The function's result for each cell, with one call for each distinct value. Its ValueError refuses that cell."""
    results: list[Any] = []
    try:
        codes, distinct = pd.factorize(column.array, use_na_sentinel=False)
        results.extend(map(function, distinct.tolist()))  # after an error, it holds those before the bad value
    except TypeError:  # a cell cannot be hashed
        is_single = column.map(pd.api.types.is_hashable)
        refuse_cells(column, ~is_single, "is no single value, or is nested too deeply: mend it, or choose another.")
        raise
    except ValueError as error:
        refuse_cells(column, codes == len(results), str(error))
    return np.array(results, dtype)[codes]


def map_lines(cells: Iterable[Any], lines: pd.Index, function: Callable[[Any], Any]) -> list[Any]:
    """The function's result for each of the `cells`, which may be lists. Its ValueError refuses that line."""
    results: list[Any] = []
    try:
        results.extend(map(function, cells))
    except ValueError as error:
        raise ContentError(str(error), lines[len(results)]) from error
    return results


def texts(column: pd.Series, meaning: Callable[[str], str] = str) -> pd.Series:
    """A column of single values as text, with the `meaning` of each in its place."""
    return pd.Series(map_distinct(column, lambda cell: meaning(text_of(cell))), column.index, object, column.name)
