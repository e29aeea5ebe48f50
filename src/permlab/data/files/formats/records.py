"""The formats that hold records of named values: JSON, and XES, which is the XML format of event logs."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.parsers import expat

import pandas as pd

from permlab.data.files.formats.decoding import read_chunks
from permlab.data.files.frames import FileInfo, attach_info
from permlab.data.lines import ContentError, check_size

# The column names that pm4py gives to an XES log.
XES_CASE = "case:concept:name"
XES_ACTIVITY = "concept:name"
XES_TIME = "time:timestamp"
_XES_START = re.compile(rb"(?s)(\xef\xbb\xbf)?\s*(<\?.*?\?>\s*|<!--.*?-->\s*)*+<(!DOCTYPE\s+)?(\w+:)?log[\s>]")
_MAX_XES_DEPTH = 100

_COMMENT_OR_FENCE = re.compile(r"\s*(```|~~~|#|//|/\*)")
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[{\[]|\[[^\n]*\][ \t]*(\n|$))')
_LIST_THEN_LABEL = re.compile(r"\s*\[[^\n{]*\][\t;|][^\n\]]+(\n|$)")  # a line of a table, not JSON


def _frame_from_records(records: dict[int, dict[Any, Any]], info: FileInfo) -> pd.DataFrame:
    """Build a DataFrame from records, which are keyed by their line numbers."""
    keys = list(dict.fromkeys(itertools.chain.from_iterable(records.values())))
    check_size(len(records), len(records) * len(keys))
    if str in map(type, keys):
        info.names = list(map(str, keys))
    return attach_info(pd.DataFrame(records.values(), list(records), keys, dtype=object), info)


def is_json(head: str) -> bool:
    """Return True for JSON, even below a comment or a code fence, so that the error can name that line."""
    lines = list(filter(str.strip, head.split("\n", 40)[:40]))
    object_count = sum(bool(re.fullmatch(r'\s*\{".*\}\s*', line)) for line in lines)
    body = re.sub(rf"\A({_COMMENT_OR_FENCE.pattern}.*\n)++", "", head)
    return object_count > len(lines) / 2 or bool(_JSON_START.match(body) and not _LIST_THEN_LABEL.match(body))


def read_json(text: str) -> pd.DataFrame:
    """Read JSON Lines, or one JSON array of rows. A row is an object or a list."""
    # Arrow's reader would name no line in its errors, and would refuse a column that mixes numbers and text.
    array = _parse_json_array(text)
    check_size(len(array) if array else text.count("\n") - 2 * text.count("\n\n"))
    rows = enumerate(array, 1) if array else _parse_json_lines(text)
    records = {number: row if isinstance(row, dict) else dict(enumerate(row)) for number, row in rows}
    return _frame_from_records(records, FileInfo(None, "JSON", "item" if array else "line"))


def _parse_json_array(text: str) -> list[Any]:
    """Return the rows if the whole text is one array of them. Otherwise return an empty list."""
    try:
        rows = json.loads(text) if re.match(r"\s*\[", text) else []
    except json.JSONDecodeError as error:
        has_list_on_each_line = error.msg == "Extra data" and not _COMMENT_OR_FENCE.match(text, error.pos)
        if has_list_on_each_line:
            return []
        raise _json_error(error.lineno, error) from error
    except (ValueError, RecursionError):  # these name no line, so parsing line by line reports them
        return []
    return rows if set(map(type, rows)) <= {dict, list} else []


def _parse_json_lines(text: str) -> Iterator[tuple[int, Any]]:
    # str.splitlines would also split at characters that JSON strings may hold.
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                row = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise _json_error(number, error) from error
            if not isinstance(row, dict | list):
                raise ContentError('it is not a JSON object. Write each row as {"name": value, ...}.', number)
            yield number, row


def _json_error(line: int, error: Exception) -> ContentError:
    return ContentError(
        f"it is not JSON ({getattr(error, 'msg', error)}). Write one whole object on each line, or one array of "
        "objects, without a comment or a code fence.",
        line,
    )


def is_xes(path: Path) -> bool:
    return bool(_XES_START.match(next(read_chunks(path), b"")))


def read_xes(path: Path) -> pd.DataFrame:
    """Read an XES log as a table with a row for each event. It is streamed, so the XML is never held in memory."""
    collector = _XesCollector()
    parser = collector.parser
    try:
        for chunk in read_chunks(path):
            parser.Parse(chunk)
        parser.Parse(b"", True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        problem = error if type(error) is ValueError else f"it is not valid XML ({error})"
        raise ContentError(f"{problem}. Fix it, or export it again as UTF-8.", parser.CurrentLineNumber) from error

    # The standard says that a trace lists its events in their true order.
    info = FileInfo(None, "XES", defaults={"decimal": "point", "ties": "file"})
    if collector.empty_traces:
        info.notes.append(f"Left out {collector.empty_traces:,} traces with no event.")
    records = dict(zip(collector.lines, collector.events, strict=True))
    if len(records) < len(collector.events):  # some events share a line
        records = dict(enumerate(collector.events, 1))
        info.unit = "event"
    return _frame_from_records(records, info)


class _XesCollector:
    """An XML parser that collects events. Nested attributes, and those of the whole log, are ignored."""

    def __init__(self) -> None:
        self.parser = expat.ParserCreate()
        self.parser.StartElementHandler = self._on_start_tag
        self.parser.EndElementHandler = self._on_end_tag
        self.parser.StartDoctypeDeclHandler = _refuse_doctype
        self.events: list[dict[str, str]] = []
        self.lines: list[int] = []
        self.empty_traces = 0
        self._open_tags: list[str] = []
        self._trace_names: set[str] = set()
        self._trace_attributes: dict[str, str] = {}
        self._trace_events: list[dict[str, str]] = []

    def _on_start_tag(self, tag: str, attributes: dict[str, str]) -> None:
        parent = "/".join(self._open_tags[1:])
        tag = tag.rpartition(":")[2]  # without its namespace
        self._open_tags.append(tag)
        if len(self._open_tags) > _MAX_XES_DEPTH:
            raise ValueError(f"its tags are nested past the limit of {_MAX_XES_DEPTH} levels")
        if tag == "event":
            if parent != "trace":
                raise ValueError("an event is outside any trace")
            self._trace_events.append({XES_CASE: ""})
            self.lines.append(self.parser.CurrentLineNumber)
            check_size(len(self.lines))
        elif "key" in attributes and "value" in attributes:
            key = attributes["key"]
            value = attributes["value"]
            if parent == "trace":
                self._trace_attributes["case:" + key] = value
            elif parent == "trace/event":
                self._trace_events[-1][key] = value

    def _on_end_tag(self, tag: str) -> None:
        if self._open_tags.pop() != "trace" or len(self._open_tags) > 1:
            return
        name = self._trace_attributes.setdefault(XES_CASE, f"trace {len(self._trace_names) + 1}").strip()
        if name in self._trace_names:
            raise ValueError(f"this trace has the name of an earlier one, {name!r}")
        self._trace_names.add(name)
        if not self._trace_events:
            self.empty_traces += 1
        self.events += (event | self._trace_attributes for event in self._trace_events)
        self._trace_attributes = {}
        self._trace_events = []


def _refuse_doctype(*declaration: Any) -> None:
    raise ValueError("it has a DOCTYPE, which XES does not need and permlab does not expand")
