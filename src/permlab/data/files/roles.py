"""Which column has which role, where the user has not said."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from permlab.data.files.cells import NOT_AVAILABLE, is_list, sample, sample_texts, text_of
from permlab.data.files.frames import (
    Column,
    check_readable,
    find_columns,
    folded,
    likely_labels,
    listing,
    source_of,
)
from permlab.data.files.lists import is_written_list
from permlab.data.files.numbers import are_measurements, have_units, mostly_numeric
from permlab.data.files.schema import Roles
from permlab.data.files.settings import FileSettings
from permlab.data.files.times import calendar_columns, is_date
from permlab.data.files.tokens import is_unspaced_script
from permlab.data.lines import ContentError

_ID_NAME = re.compile(r"(.*[ _])?u?id|index|idx|unnamed: 0|subject|patient|participant|session|user|group|fold|split|")
_KEY_NAME = re.compile(
    r"case\b.*|(case|user|session|customer|patient|subject|ticket|order|trace|visit)_?(no|nr|number)?"
)
_INDEX_NAME = re.compile(r"__index_level_\d+__|unnamed: 0\.\d+")  # as pandas writes its index
_TIME_NAME = re.compile(r"(.*[ _:])?(time_?stamp|time_?points?|date_?time|time|date)|.*_at|ts|t|step")
_ENDS_IN_ID = re.compile(r"(?i:(^|[ _:])(u?id|code)|(case|user|item|movie|product|page)id)$|[a-z](I[dD]|Code)$")
_CALENDAR_NAME = re.compile(r"(year|quarter|month|week|day|hour|minute|second|weekday)(_?of_?(year|month|week|day))?")
_FEWEST_COUNTED = 10


def roles_of(frame: pd.DataFrame, settings: FileSettings) -> Roles:
    names = ("input", "static", "label", "group", "split", "sequence", "time")
    roles = Roles(
        *(find_columns(frame, getattr(settings, own), name) for own, name in zip(Roles._fields, names, strict=True))
    )
    if settings.time is None and (roles.sequence or settings.window):
        roles = _with_implied_time(frame, roles, settings)
    settings.check_together(bool(roles.sequence or settings.window), bool(roles.time))
    if roles.label[1:]:
        raise ContentError(f"task.label={settings.label} is not allowed: give one column's name or index.")
    if set(roles.sequence) & set(roles.time):
        raise ContentError("task.sequence and task.time name the same column. Change one.")
    if settings.pair is not None:
        pair = find_columns(frame, settings.pair, "pair")
        if len(pair) != 2 or pair[0] == pair[1] or roles.label or roles.input:
            raise ContentError("task.pair takes two columns, as in [good,bad], and neither task.label nor task.input.")
        return roles._replace(input=pair)

    check_readable(frame, roles.used if roles.input else frame.columns)  # before a guess takes it for text
    roles = _of_series(frame, settings, roles) if settings.window else _of_sequences(frame, settings, roles)
    if clashing := set(roles.static) & {*roles.input, *roles.label}:
        raise ContentError(f"task.static names column {listing(clashing)}, which is an input or the label.")
    return roles


def _with_implied_time(frame: pd.DataFrame, roles: Roles, settings: FileSettings) -> Roles:
    """A long table's time is a pandas index of times. A series' may also be in columns such as Year and Month."""
    levels = [level for level in source_of(frame).levels if level not in roles.used]
    if time := [level for level in levels if is_time_column(frame[level])][:1]:
        levels.remove(time[0])
        return roles._replace(time=time, sequence=roles.sequence or levels)
    calendar = calendar_columns([column for column in frame if column not in roles.sequence + roles.label])
    if settings.window and calendar and not frame.duplicated(roles.sequence + calendar).any():
        return roles._replace(time=calendar)
    return roles


def _of_sequences(frame: pd.DataFrame, settings: FileSettings, roles: Roles) -> Roles:
    label = roles.label or ([] if settings.next else _label(frame, settings))
    inputs = roles.input or source_of(frame).defaults.get("input")
    if not inputs:
        free = _free_columns(frame, roles._replace(label=[] if settings.next else label))
        free = [column for column in free if not _is_remark(frame[column])] or free
        inputs = _event_columns(frame, free) if roles.sequence else _steps(frame, free, settings)
    if not inputs or (set(label) & set(inputs) and not settings.next):
        raise ContentError("no column but the label is left for the input. Check task.delimiter, or set task.input.")
    if not roles.input and not roles.sequence:
        _check_are_steps(frame, inputs)
        inputs = _in_order_of_numbers(inputs)
    if roles.sequence and not label:  # the next event
        label = inputs[:1]
    return roles._replace(input=inputs, label=label)


def _is_remark(column: pd.Series) -> bool:
    """Whether it has the same word on every line, and is not numbered as a step may be."""
    is_named = str(column.name).replace("_", "").replace(" ", "").isalpha()
    return is_named and text_of(column.iloc[0])[1:2].isalpha() and not _varies(column)


def _in_order_of_numbers(steps: list[Column]) -> list[Column]:
    """Steps such as t1, t10, t2 were sorted as text. Those that only fall, as lags do, stay as they are."""
    found = [re.fullmatch(r"(\D*)(\d+)", str(step)) for step in steps]
    numbers = {
        step: int(each[2])
        for step, each in zip(steps, found, strict=True)
        if each and found[0] and each[1] == found[0][1]
    }
    ordered = sorted(numbers, key=numbers.__getitem__)
    return ordered if len(ordered) == len(steps) and ordered != steps[::-1] else steps


def _of_series(frame: pd.DataFrame, settings: FileSettings, roles: Roles) -> Roles:
    """By default all columns are inputs, but those that tell when a step came: they would give a bag its order."""
    free = _free_columns(frame, roles._replace(label=[]))
    measured = [column for column in free if not (is_calendar_name(column) or _counts_rows(frame[column]))]
    is_alone = len(roles.input or measured) == 1 and not likely_labels(frame)
    label = roles.label or ((roles.input or measured) if is_alone else _label(frame, settings))
    inputs = roles.input
    if not inputs:
        if not roles.time:
            _ask_for_time(frame, measured)
        others = [column for column in measured if [column] != label and not is_time_column(frame[column])]
        if not roles.sequence and (keys := list(filter(is_named_as_id, others))):
            raise ContentError(f"column {keys[0]!r} seems to name series. Set task.sequence to it, or task.input.")
        inputs = [column for column in others if _varies(frame[column])]
        for column in inputs:  # such as months in another language
            if (
                kind_of(sample(frame[column], 200)) in ("name", "text")
                and not frame.duplicated([*roles.sequence, column]).any()
            ):
                raise ContentError(f"column {column!r} names each step. Set task.time to it, or task.input.")
        inputs = label + inputs if settings.horizon else inputs
    if not inputs or (label[0] in inputs and not settings.horizon):
        raise ContentError("with task.horizon=0 the label cannot be an input. Name other columns in task.input.")
    return roles._replace(input=inputs, label=label)


def _varies(column: pd.Series) -> bool:
    return len(set(sample_texts(column))) > 1 or len(set(map(text_of, column))) > 1


def _ask_for_time(frame: pd.DataFrame, columns: list[Column]) -> None:
    for column in columns:
        if is_time_column(frame[column]):
            raise ContentError(f"column {column!r} seems to hold times. Set task.time to it, or task.input.")


def remarks_on(frame: pd.DataFrame, roles: Roles, settings: FileSettings) -> list[str]:
    """What was left out, and why."""
    reason = (
        "which only tells when a step came, or never changes"
        if settings.window
        else "which only names the rows, or never changes"
    )
    if settings.input is not None or settings.pair or "input" in source_of(frame).defaults:
        reason = "which task.input does not name"
    index = [column for column in _pandas_index(frame) if column not in roles.used]
    reasons = {reason: _free_columns(frame, roles), "which is pandas' index": index}
    return [f"Left out: column {listing(columns)}, {why}." for why, columns in reasons.items() if columns]


def _label(frame: pd.DataFrame, settings: FileSettings) -> list[Column]:
    likely, source = likely_labels(frame), source_of(frame)
    if not likely and source.row_names is not None and "input" in source.defaults:
        if settings.label_pattern:
            return [source.row_names]
        raise ContentError("it holds no labels. Give a file for each class, task.label_pattern or task.next=true.")
    if len(likely) != 1:
        raise ContentError(f"set task.label to the column that holds the label, one of {listing(frame)}.")
    return likely


def kind_of(cells: list[Any]) -> str:
    """One of list, text, number and name."""
    if any(map(is_list, cells)) or all(map(is_written_list, cells[:20])):
        return "list"
    texts = list(filter(None, map(text_of, cells)))
    if mostly_numeric(texts) or NOT_AVAILABLE.issuperset(map(str.lower, texts)) or have_units(texts):
        return "number"
    varied = len(set(texts)) >= min(20, len(texts) / 2)
    long = sum(" " in text or len(text) >= (5 if is_unspaced_script(text) else 12) for text in texts)
    return "text" if varied and long >= 0.3 * len(texts) else "name"


def whole_numbers(column: pd.Series, rows: int) -> np.ndarray:
    """A column's first rows as integers. It is empty unless there are enough of them, and all are digits alone."""
    texts = list(map(text_of, column.array[:rows]))
    are_whole = len(texts) >= _FEWEST_COUNTED and all(text.isdecimal() and len(text) < 19 for text in texts)
    return np.array(list(map(int, texts)) if are_whole else [])


def _counts_rows(column: pd.Series) -> bool:
    return set(np.diff(whole_numbers(column, 50))) in ({1}, {-1})


def is_monotonic(column: pd.Series) -> bool:
    """Whether it holds whole numbers that only rise, or only fall, down the file."""
    return set(np.sign(np.diff(whole_numbers(column, 2000)))) in ({1}, {-1})


def is_calendar_name(name: Column) -> bool:
    return bool(_CALENDAR_NAME.fullmatch(folded(name)))


def is_named_as_id(name: Any) -> bool:
    """As user_id and CaseID are, and acid is not."""
    return bool(_ENDS_IN_ID.search(str(name)))


def names_things(name: Any) -> bool:
    """Whether a column is named as an id, or as what many rows may belong to, such as a user or a patient."""
    return is_named_as_id(name) or bool(_KEY_NAME.fullmatch(folded(name)))


def is_time_column(column: pd.Series) -> bool:
    texts = list(filter(None, sample_texts(column, 20)))
    has_dates = column.dtype.kind in "Mm" or (texts and all(map(is_date, texts)))
    return bool(has_dates or (_TIME_NAME.fullmatch(folded(column.name)) and mostly_numeric(texts)))


def _pandas_index(frame: pd.DataFrame) -> list[Column]:
    return [column for column in frame if _INDEX_NAME.fullmatch(folded(column)) or column in source_of(frame).levels]


def _header_name(frame: pd.DataFrame, column: Column) -> str | None:
    """A column's name in lower case, which may be empty. None without a header."""
    names = source_of(frame).names
    return folded(names[frame.columns.get_loc(column)]) if names else None


def _free_columns(frame: pd.DataFrame, roles: Roles) -> list[Column]:
    """Those that have no role, and are not pandas' index or wholly blank."""
    others = frame.columns.drop(roles.used + _pandas_index(frame)).tolist()
    return [column for column in others if _header_name(frame, column) or any(map(text_of, frame[column]))]


def _event_columns(frame: pd.DataFrame, free: list[Column]) -> list[Column]:
    """In a long table: the one column that is left, or several if they all hold measurements."""
    inputs = free
    if len(free) > 1:
        index = [column for column in frame.columns[:1] if _header_name(frame, column) in ("", "unnamed: 0")]
        inputs = [column for column in free if column not in index and not _counts_rows(frame[column])]
    _ask_for_time(frame, inputs)
    if len(inputs) > 1 and not all(are_measurements(sample_texts(frame[column])) for column in inputs):
        raise _in_doubt(inputs)
    return inputs


def _steps(frame: pd.DataFrame, free: list[Column], settings: FileSettings) -> list[Column]:
    """All the other columns, if they can only be meant as one sequence."""
    identifiers = _identifiers(frame, free) if len(free) > 1 else []
    inputs = [column for column in free if column not in identifiers]
    kinds = [kind_of(sample(frame[column], 200)) for column in inputs]
    is_mixed = any(len(set(kinds[field :: settings.per_step])) > 1 for field in range(settings.per_step))
    if len(inputs) > 1 and ((is_mixed and settings.tokens != "categories") or {"list", "text"} & set(kinds)):
        raise _in_doubt(inputs)
    return inputs


def _in_doubt(inputs: list[Column]) -> ContentError:
    return ContentError(f"the input could be any of {listing(inputs)}. Set task.input to one, or to a [list].")


def _identifiers(frame: pd.DataFrame, free: list[Column]) -> list[Column]:
    """The columns that name the rows. One that names groups of rows would give the label away, so it asks."""
    names = {column: _header_name(frame, column) for column in free}
    named = [column for column in free if names[column] is not None and _ID_NAME.fullmatch(str(names[column]))]
    named = [column for column in named if 2 * len(named) <= len(free) + 1 and not is_list(frame[column].iloc[0])]
    counters = [column for column in (free[0], free[-1]) if _counts_rows(frame[column])]
    for column in named:
        texts = sample_texts(frame[column], 2000)
        if len(set(texts)) < len(texts) and column not in counters:
            raise ContentError(
                f"column {column!r} seems to name groups of rows. Set task.group or task.split to it, or choose the "
                "columns with task.input."
            )
    return counters + named


def stem_of(name: Column) -> str:
    """A column's name without its numbers, so that t0, t1 and t-2 have the same."""
    return re.sub(r"[\W\d_]+", "", folded(name))


def _check_are_steps(frame: pd.DataFrame, inputs: list[Column]) -> None:
    """Refuse a column that would pass for a step: one that is not numbered as most are, or one that counts the rows."""
    stems = Counter(map(stem_of, inputs))
    odd = [column for column in inputs if stems[stem_of(column)] == 1]
    if 2 * len(odd) >= len(inputs) or len(inputs) - len(odd) < 3:
        odd = []
    for column in inputs[:1] + inputs[-1:] if len(inputs) > 1 else []:
        is_numbered = isinstance(column, str) and stems[stem_of(column)] > 1
        numbers = whole_numbers(frame[column], 2000)
        if not is_numbered and (is_monotonic(frame[column]) or set(np.diff(np.sort(numbers))) == {1}):
            odd.append(column)
    if odd:
        raise ContentError(
            f"column {listing(dict.fromkeys(odd))} is unlike the others, and may be no step of the sequence. Give it a "
            "role, such as task.static or task.group, or name the steps in task.input."
        )
