"""Noticing a long table that was given without its settings. It changes no reading: it refuses or advises."""

import re

import numpy as np
import pandas as pd

from permlab.data.files.cells import sample, sample_texts, text_of
from permlab.data.files.frames import Column, source_of
from permlab.data.files.numbers import are_measurements
from permlab.data.files.roles import is_time_column, kind_of, names_things, whole_numbers
from permlab.data.files.schema import Roles
from permlab.data.files.settings import FileSettings
from permlab.data.lines import ContentError

_ROWS_LOOKED_AT, _MOST_COLUMNS = 20_000, 60


def _texts(frame: pd.DataFrame, column: Column, rows: int = _ROWS_LOOKED_AT) -> list[str]:
    return list(map(text_of, frame[column].array[:rows].tolist()))


def _counts_steps(frame: pd.DataFrame, column: Column) -> bool:
    """Whether it counts up by one from 0 or 1, and starts again just where another column changes."""
    numbers = whole_numbers(frame[column], 2000)
    restarts = np.diff(numbers) != 1
    if not 2 <= restarts.sum() < len(numbers) / 2.5 or {numbers[0], *numbers[1:][restarts]} not in ({0}, {1}):
        return False
    others = (np.array(_texts(frame, other, len(numbers))) for other in frame)
    return any(np.array_equal(each[1:] != each[:-1], restarts) for each in others)


def _has_dates(frame: pd.DataFrame, time: Column) -> bool:
    return kind_of(sample(frame[time], 200)) != "number"


def _signs(frame: pd.DataFrame) -> tuple[Column | None, Column | None]:
    """The column that seems to say whose event a line is, and the one that seems to say when."""
    if len(levels := source_of(frame).levels) > 1:
        return levels[0], levels[-1]
    if frame.shape[1] > _MOST_COLUMNS:
        return None, None
    columns = [column for column in frame if kind_of(sample(frame[column], 20)) != "list"]
    time = next((each for each in columns if is_time_column(frame[each]) or _counts_steps(frame, each)), None)
    named = list(filter(names_things, columns))
    is_surely_time = time is not None and (_has_dates(frame, time) or _counts_steps(frame, time))
    distinct = {}
    for column in named or (columns if is_surely_time else []):
        texts = _texts(frame, column)
        if column != time and 2 < len(set(texts)) < 0.9 * len(texts) and not re.search(r"\d\.\d", " ".join(texts[:50])):
            distinct[column] = 1 if named else len(set(texts))
    return max(distinct, key=distinct.__getitem__, default=None), time


def advice_on(frame: pd.DataFrame) -> str:
    """A sentence to add to a message, or nothing."""
    key, time = _signs(frame)
    if key is None:
        return ""
    settings = f"task.sequence={key} task.time={'COLUMN' if time is None else time} task.input=COLUMN"
    return f" If each {source_of(frame).unit} is one event, set {settings}, and task.label=COLUMN or task.next=true."


def check_is_no_log(frame: pd.DataFrame, roles: Roles, settings: FileSettings) -> None:
    """Refuse ids or dates as steps, an event's name as a sequence of letters, and an unused index of (case, time)."""
    key, time = _signs(frame)
    if key is None or settings.tokens != "auto":
        return
    has_odd_steps = key in roles.input or (time in roles.input and _has_dates(frame, time))
    is_log = False
    if time is not None:
        texts, keys = _texts(frame, roles.input[0], 2000), _texts(frame, key)
        labels = keys if settings.next else []
        if roles.label:
            labels = _texts(frame, roles.label[0])
        is_one_name = (
            len(roles.input) == 1 and len(set(texts)) < len(texts) / 4 and not re.search("[;,|]", "".join(texts))
        )
        # Rows of (patient, visit) may well be whole sequences.
        is_plainly_time = (
            is_time_column(frame[time]) or are_measurements(sample_texts(frame[time])) or "level_" in str(time)
        )
        is_indexed = key in source_of(frame).levels and not roles.group and is_plainly_time
        has_one_label_a_key = len(set(zip(keys, labels, strict=False))) == len(set(keys)) < len(keys)
        is_log = (is_one_name or is_indexed) and has_one_label_a_key
    if has_odd_steps or is_log:
        raise ContentError(
            f"its {source_of(frame).unit}s look like the events of a long table, and not like whole sequences. If they "
            "are sequences, set task.input and task.tokens."
        )
