"""Reading a list from one cell: a real list, a literal as JSON, Python or NumPy print it, or separated items."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from permlab.data.files.cells import NOT_AVAILABLE, is_list, text_of

_LITERAL_START = re.compile(r"\[|\(|((np|numpy|torch)\.)?(array|tensor)\(\[")
_TOO_DEEP = re.compile(r"\[{64}")
_LIST_OF_VALUES_START = re.compile(r"""(\[\s*)+(['"]|-?[\d.]+[ ,])""")
_CONSTANT_NAMES = {*NOT_AVAILABLE, "inf", "true", "false"}
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_STRING_OR_SPACE_BETWEEN_ITEMS = re.compile(rf"({_STRING})|(?<![\s\[(,])\s++(?![\]),])")
_WRAPPER_CALL = re.compile(r"((np|numpy|torch)\.)?(array|tensor|(u?int|float)\d*|str_|bool_?)")
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)  # numbers stay as they were typed
_NESTED_TOO_DEEPLY = "its input is nested too deeply. Give text, values, or lists of values."


class ListError(ValueError):
    """A cell holds a broken list. The message says what is wrong and how to fix it."""


def as_list(cell: Any) -> list[Any]:
    if is_list(cell):
        return cell if isinstance(cell, list) else cell.tolist()
    text = cell.strip() if isinstance(cell, str) else text_of(cell)
    items = parse_list_literal(text)
    return _split_items(text) if items is None else items


def as_array(cell: Any) -> np.ndarray:
    """Return a cell's list as an array. Inner lists of different lengths become the items of a 1-D array."""
    if isinstance(cell, np.ndarray) and cell.dtype.kind in "biuf":
        return cell
    return np.array(as_list(cell), object)


def tagged_items(cell: Any) -> Any:
    """Return the items of a cell in a file with a tag for each word. Text is split only at spaces, as the tags were."""
    if is_list(cell) or is_list_literal(cell):
        return as_list(cell)
    return (cell if isinstance(cell, str) else text_of(cell)).split()


def first_values(cell: Any) -> list[Any]:
    """Return the values of a cell's first elements, to infer their kind. A broken list gives none, and fails later."""
    try:
        elements = as_list(cell)[:100]
    except ListError:
        return []
    return [value for element in elements for value in (element if is_list(element) else [element])]


def _split_items(text: str) -> list[str]:
    """Split a list that is not a literal, such as `1 2 3`, `1;2;3`, `1,2,3` or `[view, buy]`."""
    inner = text
    while inner[:1] + inner[-1:] in ("[]", "()"):
        inner = inner[1:-1].strip()
    if inner != text:
        return [item.strip("'\"") for item in _split_items(inner)]
    for separator in (";", "|", ", "):
        if separator in text:
            return [item.strip() for item in text.split(separator)]
    items = text.split()
    return text.split(",") if len(items) == 1 else items


def is_list_literal(cell: Any) -> bool:
    """Return True for text that is a list literal. A broken one counts, so that reading it reports what is wrong."""
    try:
        return isinstance(cell, str) and parse_list_literal(cell.strip()) is not None
    except ListError:
        return True


def parse_list_literal(text: str) -> list[Any] | None:
    """Parse a list as JSON, Python or NumPy print it. Return None for other text, such as `[view item; buy]`."""
    if _TOO_DEEP.match(text):
        raise ListError(_NESTED_TOO_DEEPLY)
    if not _LITERAL_START.match(text) or not re.search(r"""[\w'"]""", text):  # brackets alone may be the tokens
        return None
    try:
        with suppress(json.JSONDecodeError):
            return _JSON.decode(text)
        return _parse_python_list(text)
    except (RecursionError, MemoryError) as error:
        if text.startswith("("):  # more likely a formula than a tuple
            return None
        raise ListError(_NESTED_TOO_DEEPLY) from error


def _parse_python_list(text: str) -> list[Any] | None:
    outside_strings = re.sub(_STRING, "", text)
    if _LIST_OF_VALUES_START.match(text) and outside_strings.count("[") > outside_strings.count("]"):
        raise ListError("its list has no closing bracket, so it was cut short. Save it again as JSON Lines or Parquet.")
    if text.startswith("[") and "," not in outside_strings:  # NumPy prints no commas, and Python would join 'a' 'b'
        text = _STRING_OR_SPACE_BETWEEN_ITEMS.sub(lambda found: found[1] or ",", text)
    source = text.replace("\n", " ").encode(errors="replace")
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of a backslash that escapes nothing
            value = _evaluate(ast.parse(source, mode="eval").body, source)
    except ListError:
        raise
    except (SyntaxError, ValueError) as error:
        if "too many nested" in str(error):
            raise RecursionError from error
        return None
    return value if isinstance(value, list) else None


def _evaluate(node: ast.expr, source: bytes) -> Any:
    """Evaluate as `ast.literal_eval` does, but also take `nan` and `np.float64(1.5)`, and leave numbers as text."""
    match node:
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_evaluate(item, source) for item in items]
        case ast.Constant(value=value) if value is Ellipsis:
            raise ListError(
                "its list was cut short at '...' when it was printed, so values are lost. Call .tolist() before you "
                "save the data, or save it as Parquet."
            )
        case ast.Constant(value=str() | None as value):
            return value
        case ast.Name(id=name) if name.lower() in _CONSTANT_NAMES:
            return name
        case ast.Constant() | ast.UnaryOp(operand=ast.Constant() | ast.Name()):
            return source[node.col_offset : node.end_col_offset].decode()
        case ast.Call(func=function, args=[argument]) if _WRAPPER_CALL.fullmatch(ast.unparse(function)):
            return _evaluate(argument, source)
    raise ValueError("not a literal")
