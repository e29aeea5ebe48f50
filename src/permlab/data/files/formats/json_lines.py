"""JSON Lines, or one JSON array of rows."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from permlab.data.files.frames import Source, with_source
from permlab.data.lines import ContentError, check_size

_EXTRA = re.compile(r"\s*(```|~~~|#|//|/\*)")
_START = re.compile(r'\s*(\{\s*"|\[\s*[{\[]|\[[^\n]*\][ \t]*(\n|$))')
_LIST_THEN_LABEL = re.compile(r"\s*\[[^\n{]*\][\t;|][^\n\]]+(\n|$)")


def is_json(head: str) -> bool:
    """Also below a comment, a code fence or a remark, so that the error can name that line."""
    lines = list(filter(str.strip, head.split("\n", 40)[:40]))
    objects = sum(bool(re.fullmatch(r'\s*\{".*\}\s*', line)) for line in lines)
    body = re.sub(rf"\A({_EXTRA.pattern}.*\n)++", "", head)
    return objects > len(lines) / 2 or bool(_START.match(body) and not _LIST_THEN_LABEL.match(body))


def read_json_lines(text: str) -> pd.DataFrame:
    """Arrow's reader names no line, and refuses a column that mixes numbers and text. So each line is parsed here."""
    array = _as_array(text)
    check_size(len(array) if array else text.count("\n") - 2 * text.count("\n\n"))
    numbered = enumerate(array, 1) if array else _lines(text)
    records = {number: row if isinstance(row, dict) else dict(enumerate(row)) for number, row in numbered}
    return frame_of_records(records, Source(None, "JSON", "item" if array else "line"))


def frame_of_records(records: dict[int, dict[Any, Any]], source: Source) -> pd.DataFrame:
    """From each line's values by their names, or by their positions."""
    keys = list(dict.fromkeys(itertools.chain.from_iterable(records.values())))
    check_size(len(records), len(records) * len(keys))
    source.names = list(map(str, keys)) if str in map(type, keys) else None
    return with_source(pd.DataFrame(records.values(), list(records), keys, dtype=object), source)


def _as_array(text: str) -> list[Any] | None:
    try:
        rows = json.loads(text) if re.match(r"\s*\[", text) else []
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" and not _EXTRA.match(text, error.pos):  # a list on each line
            return None
        raise _not_json(error.lineno, error) from error
    except (ValueError, RecursionError):  # these name no line
        return None
    return rows if set(map(type, rows)) <= {dict, list} else None


def _lines(text: str) -> Iterator[tuple[int, Any]]:
    # Not splitlines, which also splits at characters that JSON strings may hold.
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise _not_json(number, error) from error
        if not isinstance(row, dict | list):
            raise ContentError('it is not an object. Write each row as {"name": value, ...}.', number)
        yield number, row


def _not_json(line: int, error: Exception) -> ContentError:
    remedy = "Write one whole object on each line, or one array of them, without a comment or a code fence."
    return ContentError(f"it is not JSON ({getattr(error, 'msg', error)}). {remedy}", line)
