"""The .ts format of aeon and sktime: tags, @data, then a case a line, with colons between channels and the label."""

import re
from functools import partial

import numpy as np
import pandas as pd

from permlab.data.files.cells import map_lines
from permlab.data.files.frames import Source, frame_of_columns
from permlab.data.lines import check_size

DATA_TAG = re.compile(r"(?im)^[ \t]*@data[ \t]*$")
_STAMPED_VALUE = re.compile(r"\(([^()]*),([^(),]*)\)")
_OUTSIDE_BRACKETS = re.compile(r":(?![^()]*\))")


def read_ts(text: str) -> pd.DataFrame:
    head, body = DATA_TAG.split(text, maxsplit=1)
    tags = {name.lower(): rest.split() for name, rest in re.findall(r"(?im)^[ \t]*@(\w+)[ \t]+true\b(.*)", head)}
    numbered = enumerate(map(str.strip, body.split("\n")), head.count("\n") + 1)
    lines = {number: line for number, line in numbered if line and line[0] not in "#%"}
    check_size(len(lines))
    cases = map_lines(lines.values(), pd.Index(lines), partial(_case, tags, []))
    source = Source(["series"], ".ts", steps_first=True, defaults={"input": ["series"], "tokens": "numbers"})
    if _has_labels(tags):
        source.names = ["series", "label"]
        source.defaults |= {"label": "label", "regression": "targetlabel" in tags}
    return frame_of_columns(zip(*cases, strict=True), list(lines), source)


def _has_labels(tags: dict[str, list[str]]) -> bool:
    return "classlabel" in tags or "targetlabel" in tags


def _case(tags: dict[str, list[str]], lengths: list[int], line: str) -> list[np.ndarray | str]:
    """An array of (length, channels), and any label. `tags` are those that are true. `lengths` gathers the cases'."""
    channels = _OUTSIDE_BRACKETS.split(line) if "timestamps" in tags else line.split(":")
    label = [channels.pop().strip()] if _has_labels(tags) else []
    classes = " ".join(tags.get("classlabel", [])).lower()  # a label may have spaces
    for name in label:
        if not (channels and name) or (classes and f" {' '.join(name.lower().split())} " not in f" {classes} "):
            raise ValueError(f"it ends in {name[:30]!r}, not in a colon and a label that the header declares: mend it.")
    cells = [
        _sorted_by_stamps(each) if "timestamps" in tags else each.replace("?", "nan").split(",")
        for each in channels
        if each
    ]
    if len(set(map(len, cells))) != 1:
        raise ValueError("its channels differ in length. Mend or remove that case.")
    lengths.append(len(cells[0]))
    if "equallength" in tags and lengths[-1] != lengths[0]:
        raise ValueError(f"it has {lengths[-1]} steps, but @equalLength is true and the first case has {lengths[0]}.")
    return [np.array(cells, float).T, *label]


def _sorted_by_stamps(channel: str) -> list[str]:
    """The values of (stamp,value) pairs, in the order of their stamps, which are numbers or ISO dates."""
    stamps, values = np.array(_STAMPED_VALUE.findall(channel.replace("?", "nan"))).reshape(-1, 2).T
    times = (
        pd.to_datetime(stamps, format="ISO8601", utc=True) if re.search(r"\d[-:]", channel) else stamps.astype(float)
    )
    return values[times.argsort(kind="stable")].tolist()
