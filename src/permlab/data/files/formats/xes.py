"""XES, the XML format of event logs, as a long table with the column names that pm4py gives it."""

import re
from pathlib import Path
from typing import Any
from xml.parsers import expat

import pandas as pd

from permlab.data.files.formats.decoding import pieces_of
from permlab.data.files.formats.json_lines import frame_of_records
from permlab.data.files.frames import Source
from permlab.data.lines import ContentError, check_size

CASE, ACTIVITY, TIME = "case:concept:name", "concept:name", "time:timestamp"
_START = re.compile(rb"(?s)(\xef\xbb\xbf)?\s*(<\?.*?\?>\s*|<!--.*?-->\s*)*+<(!DOCTYPE\s+)?(\w+:)?log[\s>]")
_DEEPEST = 100


def is_xes(path: Path) -> bool:
    return bool(_START.match(next(pieces_of(path), b"")))


class _Log:
    """Takes the parser's tags one by one. Attributes of attributes, and those of the whole log, are left out."""

    def __init__(self) -> None:
        self.parser = expat.ParserCreate()
        self.parser.StartElementHandler = self._start
        self.parser.EndElementHandler = self._end
        self.parser.StartDoctypeDeclHandler = _refuse_doctype
        self.events: list[dict[str, str]] = []
        self.lines: list[int] = []
        self.empty_traces = 0
        self._open: list[str] = []
        self._names: set[str] = set()
        self._trace: dict[str, str] = {}
        self._trace_events: list[dict[str, str]] = []

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        within = "/".join(self._open[1:])
        self._open.append(tag.rpartition(":")[2])
        if len(self._open) > _DEEPEST:
            raise ValueError(f"its tags are nested past the limit of {_DEEPEST} levels")
        if self._open[-1] == "event":
            if within != "trace":
                raise ValueError("an event stands outside any trace")
            self._trace_events.append({CASE: ""})
            self.lines.append(self.parser.CurrentLineNumber)
            check_size(len(self.lines))
        elif "key" in attributes and "value" in attributes:
            if within == "trace":
                self._trace[f"case:{attributes['key']}"] = attributes["value"]
            elif within == "trace/event":
                self._trace_events[-1][attributes["key"]] = attributes["value"]

    def _end(self, tag: str) -> None:
        if self._open.pop() != "trace" or self._open[1:]:
            return
        name = self._trace.setdefault(CASE, f"trace {len(self._names) + 1}").strip()
        if name in self._names:
            raise ValueError(f"this trace has the name of an earlier one, {name!r}")
        self._names.add(name)
        self.empty_traces += not self._trace_events
        self.events += (event | self._trace for event in self._trace_events)
        self._trace = {}
        self._trace_events = []


def _refuse_doctype(*declaration: Any) -> None:
    raise ValueError("it has a DOCTYPE, whose entities are never expanded, and XES needs none")


def read_xes(path: Path) -> pd.DataFrame:
    """As a stream, so memory follows the values and not the file's size."""
    log = _Log()
    parser = log.parser
    try:
        for piece in pieces_of(path):
            parser.Parse(piece, False)
        parser.Parse(b"", True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        problem = error if type(error) is ValueError else f"it is not whole XML ({error})"
        raise ContentError(f"{problem}. Mend it, or export it again as UTF-8.", parser.CurrentLineNumber) from error
    # The standard says that a trace lists its events in their order.
    source = Source(None, "XES", defaults={"decimal": "point", "ties": "file"})
    if log.empty_traces:
        source.notes.append(f"Left out {log.empty_traces:,} traces with no event.")
    records = dict(zip(log.lines, log.events, strict=True))
    if len(records) < len(log.events):  # some share a line
        records = dict(enumerate(log.events, 1))
        source.unit = "event"
    return frame_of_records(records, source)
