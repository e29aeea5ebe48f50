"""A list in one cell: a real one, or one that JSON, Python or NumPy wrote out."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from permlab.data.files import tokens
from permlab.data.files.cells import NOT_AVAILABLE, is_list, text_of

_OPENING = re.compile(r"\[|\(|((np|numpy|torch)\.)?(array|tensor)\(\[")
_TOO_DEEP = re.compile(r"\[{64}")
_UNCLOSED = re.compile(r"""(\[\s*)+(['"]|-?[\d.]+[ ,])""")
_CONSTANTS = {*NOT_AVAILABLE, "inf", "true", "false"}
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_STRING_OR_GAP = re.compile(rf"({_STRING})|(?<![\s\[(,])\s++(?![\]),])")
_WRAPPERS = re.compile(r"((np|numpy|torch)\.)?(array|tensor|(u?int|float)\d*|str_|bool_?)")
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)  # numbers stay as they were typed
_NESTED = "its input is nested too deeply: give text, values, or lists of values."


class ListError(ValueError):
    """What is wrong with a cell, and the remedy."""


def as_list(cell: Any) -> list[Any]:
    if is_list(cell):
        return cell if isinstance(cell, list) else cell.tolist()
    text = cell.strip() if isinstance(cell, str) else text_of(cell)
    parsed = written_list(text)
    return tokens.items(text) if parsed is None else parsed


def tagged_items(cell: Any) -> Any:
    """Text is split at spaces alone, as whoever wrote a tag for each word did."""
    if is_list(cell) or is_written_list(cell):
        return as_list(cell)
    return (cell if isinstance(cell, str) else text_of(cell)).split()


def is_written_list(cell: Any) -> bool:
    """Broken ones count, so that reading them says what is wrong. One value in round brackets is no list."""
    try:
        return isinstance(cell, str) and written_list(cell.strip()) is not None
    except ListError:
        return True


def written_list(text: str) -> list[Any] | None:
    """None if `text` is not a literal, as in `[view item; buy]`."""
    if _TOO_DEEP.match(text):
        raise ListError(_NESTED)
    if not _OPENING.match(text) or not re.search(r"""[\w'"]""", text):  # brackets alone may be the tokens
        return None
    try:
        with suppress(json.JSONDecodeError):
            return _JSON.decode(text)
        return _python_list(text)
    except (RecursionError, MemoryError) as error:
        if text.startswith("("):  # a formula, more likely
            return None
        raise ListError(_NESTED) from error


def _python_list(text: str) -> list[Any] | None:
    outside_strings = re.sub(_STRING, "", text)
    if _UNCLOSED.match(text) and outside_strings.count("[") > outside_strings.count("]"):
        raise ListError("its list has no closing bracket, so it was cut short. Save it again as JSON Lines or Parquet.")
    if text.startswith("[") and "," not in outside_strings:  # NumPy's printing, where Python would join 'a' 'b'
        text = _STRING_OR_GAP.sub(lambda found: found[1] or ",", text)
    source = text.replace("\n", " ").encode(errors="replace")
    try:
        with warnings.catch_warnings(action="ignore"):  # of a backslash that escapes nothing
            value = _value(ast.parse(source, mode="eval").body, source)
    except ListError:
        raise
    except (SyntaxError, ValueError) as error:
        if "too many nested" in str(error):
            raise RecursionError from error
        return None
    return value if isinstance(value, list) else None


def _value(node: ast.expr, source: bytes) -> Any:
    """As `ast.literal_eval`, but it takes `nan` and `np.float64(1.5)` too, and leaves numbers as text."""
    match node:
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item, source) for item in items]
        case ast.Constant(value=value) if value is Ellipsis:
            raise ListError(
                "its list was cut short at '...' when it was printed, so values are lost. Save the data again, after "
                ".tolist() or as Parquet."
            )
        case ast.Constant(value=str() | None as value):
            return value
        case ast.Name(id=name) if name.lower() in _CONSTANTS:
            return name
        case ast.Constant() | ast.UnaryOp(operand=ast.Constant() | ast.Name()):
            return source[node.col_offset : node.end_col_offset].decode()
        case ast.Call(func=function, args=[argument]) if _WRAPPERS.fullmatch(ast.unparse(function)):
            return _value(argument, source)
    raise ValueError("not a literal")


def first_values(cell: Any) -> list[Any]:
    """Some of a cell's values, to judge their kind by. A broken list gives none here, and its error later."""
    try:
        steps = as_list(cell)[:100]
    except ListError:
        return []
    return [value for step in steps for value in (step if is_list(step) else [step])]


def as_array(cell: Any) -> np.ndarray:
    """A cell's list as an array. Where inner lists differ in length, they are its items."""
    if isinstance(cell, np.ndarray) and cell.dtype.kind in "biuf":
        return cell
    return np.array(as_list(cell), object)
