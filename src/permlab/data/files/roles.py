"""Inferring which column has which role, where the user has not said. docs/file-rules.md lists the rules.

The last part recognises a long table, with a line for each event, that was given without task.sequence.
"""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from permlab.data.files.cells import (
    NOT_AVAILABLE,
    are_measurements,
    have_units,
    is_list,
    mostly_numeric,
    sample,
    sample_texts,
    text_of,
)
from permlab.data.files.frames import (
    Column,
    check_readable,
    find_columns,
    format_columns,
    info_of,
    likely_labels,
    name_stem,
    normalise_name,
)
from permlab.data.files.labels import label_texts
from permlab.data.files.lists import is_list_literal
from permlab.data.files.schema import Roles, Schema
from permlab.data.files.settings import FileSettings
from permlab.data.files.times import calendar_columns, is_date
from permlab.data.files.tokens import is_unspaced_script
from permlab.data.lines import ContentError
from permlab.data.splits.grouping import FEWEST_GROUPS

# Names of columns that identify a row or a group of rows, and so are never steps. The empty name is pandas' index.
_IDENTIFIER_NAME = re.compile(
    r"(.*[ _])?u?id|index|idx|unnamed: 0|subject|patient|participant|session|user|group|fold|split|"
)
# Names of things that many rows may belong to.
_ENTITY_NAME = re.compile(
    r"case\b.*|(case|user|session|customer|patient|subject|ticket|order|trace|visit)_?(no|nr|number)?"
)
_ENDS_IN_ID = re.compile(r"(?i:(^|[ _:])(u?id|code)|(case|user|item|movie|product|page)id)$|[a-z](I[dD]|Code)$")
_PANDAS_INDEX_NAME = re.compile(r"__index_level_\d+__|unnamed: 0\.\d+")
_TIME_NAME = re.compile(r"(.*[ _:])?(time_?stamp|time_?points?|date_?time|time|date)|.*_at|ts|t|step")
_CALENDAR_NAME = re.compile(r"(year|quarter|month|week|day|hour|minute|second|weekday)(_?of_?(year|month|week|day))?")
_MIN_COUNTER_ROWS = 10

# A column that fixes the label is a group if it has this many values. With fewer, and unless it is named as an id, it
# is more likely a rating or a finer class.
_MIN_GROUP_VALUES = 20
_MIN_MINORITY_ROWS = 10  # rows outside the most common class, whose labels such a column must fix
_GROUP_TOLERANCE = 0.05

_LONG_TABLE_SAMPLE_ROWS = 20_000
_LONG_TABLE_MAX_COLUMNS = 60


def infer_roles(frame: pd.DataFrame, settings: FileSettings) -> Roles:
    """Return the columns that the settings name, and infer the label, the input and the time where they name none."""
    roles = Roles(
        input=find_columns(frame, settings.input, "input"),
        static=find_columns(frame, settings.static, "static"),
        label=find_columns(frame, settings.label, "label"),
        group=find_columns(frame, settings.group, "group"),
        side=find_columns(frame, settings.split_column, "split"),
        sequence=find_columns(frame, settings.sequence, "sequence"),
        time=find_columns(frame, settings.time, "time"),
    )
    is_long = bool(roles.sequence or settings.window)
    if is_long and settings.time is None:
        roles = _infer_time(frame, roles, settings)
    settings.check_conflicts(is_long, bool(roles.time))
    if len(roles.label) > 1:
        raise ContentError(f"task.label={settings.label} is not allowed: give one column's name or index.")
    if set(roles.sequence) & set(roles.time):
        raise ContentError("task.sequence and task.time name the same column. Change one.")
    if settings.pair is not None:
        pair = find_columns(frame, settings.pair, "pair")
        if len(pair) != 2 or pair[0] == pair[1] or roles.label or roles.input:
            raise ContentError("task.pair takes two columns, as in [good,bad], and neither task.label nor task.input.")
        return roles._replace(input=pair)

    check_readable(frame, roles.used if roles.input else frame.columns)  # or a formula would be taken for text
    if settings.window:
        roles = _infer_series_roles(frame, roles, settings)
    else:
        roles = _infer_sequence_roles(frame, roles, settings)
    overlap = set(roles.static) & {*roles.input, *roles.label}
    if overlap:
        raise ContentError(f"task.static names column {format_columns(overlap)}, which is an input or the label.")
    return roles


def describe_unused_columns(frame: pd.DataFrame, roles: Roles, settings: FileSettings) -> list[str]:
    """Return sentences on which columns were left out, and why."""
    if settings.input is not None or settings.pair or "input" in info_of(frame).defaults:
        reason = "which task.input does not name"
    elif settings.window:
        reason = "which only tells when a step came, or never changes"
    else:
        reason = "which only names the rows, or never changes"
    index = [column for column in _pandas_index_columns(frame) if column not in roles.used]
    by_reason = {reason: _unassigned_columns(frame, roles), "which is pandas' index": index}
    return [f"Left out: column {format_columns(columns)}, {why}." for why, columns in by_reason.items() if columns]


def _infer_time(frame: pd.DataFrame, roles: Roles, settings: FileSettings) -> Roles:
    """Take a long table's time from a pandas index of times, or a series' time from columns such as Year and Month."""
    levels = [level for level in info_of(frame).index_columns if level not in roles.used]
    for level in levels:
        if is_time_column(frame[level]):
            levels.remove(level)
            return roles._replace(time=[level], sequence=roles.sequence or levels)
    calendar = calendar_columns([column for column in frame if column not in roles.sequence + roles.label])
    if settings.window and calendar and not frame.duplicated(roles.sequence + calendar).any():
        return roles._replace(time=calendar)
    return roles


def _infer_label(frame: pd.DataFrame, settings: FileSettings) -> list[Column]:
    likely = likely_labels(frame)
    info = info_of(frame)
    if not likely and info.row_names is not None and "input" in info.defaults:  # FASTA
        if settings.label_pattern:
            return [info.row_names]
        raise ContentError(
            "the file has no labels. Give a file for each class, or set task.label_pattern or task.next=true."
        )
    if len(likely) != 1:
        raise ContentError(f"set task.label to the column that holds the label, one of {format_columns(frame)}.")
    return likely


def _infer_sequence_roles(frame: pd.DataFrame, roles: Roles, settings: FileSettings) -> Roles:
    """Infer the label and the input of an event log, or of a table with a sequence on each line."""
    label = roles.label
    if not label and not settings.next:
        label = _infer_label(frame, settings)
    inputs = roles.input or info_of(frame).defaults.get("input")
    if not inputs:
        candidates = _unassigned_columns(frame, roles._replace(label=[] if settings.next else label))
        candidates = [column for column in candidates if not _is_constant_word(frame[column])] or candidates
        inputs = _event_columns(frame, candidates) if roles.sequence else _step_columns(frame, candidates, settings)
    if not inputs or (set(label) & set(inputs) and not settings.next):
        raise ContentError("no column but the label is left for the input. Check task.delimiter, or set task.input.")

    if roles.sequence:
        label = label or inputs[:1]  # the next event
    elif not roles.input:
        _check_all_are_steps(frame, inputs)
        inputs = _sort_by_number(inputs)
    return roles._replace(input=inputs, label=label)


def _event_columns(frame: pd.DataFrame, candidates: list[Column]) -> list[Column]:
    """Return an event log's input: the one column that is left, or several if they all hold measurements."""
    inputs = candidates
    if len(candidates) > 1:
        index = [column for column in frame.columns[:1] if _header_name(frame, column) in ("", "unnamed: 0")]
        inputs = [column for column in candidates if column not in index and not _is_row_counter(frame[column])]
    _refuse_time_columns(frame, inputs)
    if len(inputs) > 1 and not all(are_measurements(sample_texts(frame[column])) for column in inputs):
        raise _ambiguous_input(inputs)
    return inputs


def _step_columns(frame: pd.DataFrame, candidates: list[Column], settings: FileSettings) -> list[Column]:
    """Return all candidates that are not ids, provided that they can only be meant as one sequence."""
    identifiers = _identifier_columns(frame, candidates) if len(candidates) > 1 else []
    inputs = [column for column in candidates if column not in identifiers]
    kinds = [cell_kind(sample(frame[column], 200)) for column in inputs]
    kinds_differ = any(len(set(kinds[field :: settings.per_step])) > 1 for field in range(settings.per_step))
    if len(inputs) > 1 and ((kinds_differ and settings.tokens != "categories") or {"list", "text"} & set(kinds)):
        raise _ambiguous_input(inputs)
    return inputs


def _ambiguous_input(inputs: list[Column]) -> ContentError:
    return ContentError(f"the input could be any of {format_columns(inputs)}. Set task.input to one, or to a [list].")


def _identifier_columns(frame: pd.DataFrame, candidates: list[Column]) -> list[Column]:
    """Return the columns that identify rows. Refuse one that names groups of rows, since it could leak the label."""
    counters = [column for column in (candidates[0], candidates[-1]) if _is_row_counter(frame[column])]
    named = [column for column in candidates if _IDENTIFIER_NAME.fullmatch(str(_header_name(frame, column)))]
    if 2 * len(named) > len(candidates) + 1:  # where most columns have such a name, they are the steps
        return counters
    named = [column for column in named if not is_list(frame[column].iloc[0])]
    for column in named:
        texts = sample_texts(frame[column], 2000)
        if len(set(texts)) < len(texts) and column not in counters:
            raise ContentError(
                f"column {column!r} seems to name groups of rows. Set task.group or task.split to it, or choose the "
                "columns with task.input."
            )
    return counters + named


def _check_all_are_steps(frame: pd.DataFrame, inputs: list[Column]) -> None:
    """Refuse a column that would pass for a step: one that is not numbered as most are, or one that counts the rows."""
    if len(inputs) == 1:
        return
    stem_counts = Counter(map(name_stem, inputs))
    unnumbered = [column for column in inputs if stem_counts[name_stem(column)] == 1]
    numbered_count = len(inputs) - len(unnumbered)
    odd = list(unnumbered) if numbered_count > max(2, len(unnumbered)) else []
    for column in (inputs[0], inputs[-1]):
        if column in unnumbered or not isinstance(column, str):
            is_shuffled_counter = set(np.diff(np.sort(_whole_numbers(frame[column])))) == {1}
            if is_shuffled_counter or is_monotonic(frame[column]):
                odd.append(column)
    if odd:
        raise ContentError(
            f"column {format_columns(dict.fromkeys(odd))} is unlike the others, and may not be a step of the sequence. "
            "Give it a role, such as task.static or task.group, or name the steps in task.input."
        )


def _sort_by_number(steps: list[Column]) -> list[Column]:
    """Sort steps such as t1, t10, t2 by their numbers. If the numbers only fall, as lags do, the order stays."""
    prefixes = set()
    numbers = {}
    for step in steps:
        found = re.fullmatch(r"(\D*)(\d+)", str(step))
        if not found:
            return steps
        prefixes.add(found[1])
        numbers[step] = int(found[2])
    ordered = sorted(steps, key=numbers.__getitem__)
    return ordered if len(prefixes) == 1 and ordered != steps[::-1] else steps


def _infer_series_roles(frame: pd.DataFrame, roles: Roles, settings: FileSettings) -> Roles:
    """Infer the label and the input of a series that is cut into windows.

    Columns that only tell when a step came are not inputs, since they would reveal the order to a blind model.
    """
    candidates = _unassigned_columns(frame, roles._replace(label=[]))
    candidates = [column for column in candidates if not (is_calendar_name(column) or _is_row_counter(frame[column]))]
    label = roles.label
    if not label:
        series = roles.input or candidates
        label = series if len(series) == 1 and not likely_labels(frame) else _infer_label(frame, settings)

    inputs = roles.input
    if not inputs:
        if not roles.time:
            _refuse_time_columns(frame, candidates)
        others = [column for column in candidates if column not in label and not is_time_column(frame[column])]
        for column in others:
            if is_named_as_id(column) and not roles.sequence:
                raise ContentError(
                    f"column {column!r} seems to name several series. Set task.sequence to it, or choose the columns "
                    "with task.input."
                )
        inputs = [column for column in others if _varies(frame[column])]
        for column in inputs:
            has_words = cell_kind(sample(frame[column], 200)) in ("name", "text")
            if has_words and not frame.duplicated([*roles.sequence, column]).any():  # such as months in French
                raise ContentError(
                    f"column {column!r} has a different name for each step. Set task.time to it, or choose the "
                    "columns with task.input."
                )
        if settings.horizon:
            inputs = label + inputs
    if not inputs or (label[0] in inputs and not settings.horizon):
        raise ContentError("with task.horizon=0, the label cannot be an input. Name other columns in task.input.")
    return roles._replace(input=inputs, label=label)


def _refuse_time_columns(frame: pd.DataFrame, columns: list[Column]) -> None:
    for column in columns:
        if is_time_column(frame[column]):
            raise ContentError(
                f"column {column!r} seems to hold times. Set task.time to it, or choose the columns with task.input."
            )


def infer_group(frame: pd.DataFrame, schema: Schema) -> tuple[list[Column], str]:
    """Return the columns whose rows must stay in one split although task.group names none, and the reason.

    That is the outer level of a pandas index, or a column that fixes the label. Without either, the list is empty.
    """
    roles = schema.roles
    settings = schema.settings
    if settings.group is False or settings.next or settings.holdout not in (None, "random"):
        return [], ""
    for level in info_of(frame).index_columns[:1]:
        count = frame[level].nunique()
        if level not in roles.used and count < len(frame) and (count >= FEWEST_GROUPS or _names_entities(level)):
            return [level], "is the outer level of the index"
    return _columns_that_fix_label(frame, schema), "fixes the label"


def _columns_that_fix_label(frame: pd.DataFrame, schema: Schema) -> list[Column]:
    roles = schema.roles
    if not roles.label or schema.layout.tagged or (schema.is_long and not roles.sequence):
        return []
    labels = label_texts(frame, roles.label[0], schema.settings)
    rows = frame[labels != ""]
    if schema.is_long:
        by_sequence = labels[rows.index].groupby([rows[column] for column in roles.sequence])
        if by_sequence.nunique().max() != 1:
            return []
        rows = rows.drop_duplicates(roles.sequence)

    unused = rows.drop(columns=roles.used)
    group_counts = {name: _count_label_groups(column, labels, schema.regression) for name, column in unused.items()}
    fixing = list(filter(group_counts.get, group_counts))
    if fixing:
        return [min(fixing, key=group_counts.__getitem__)]
    return roles.sequence if schema.settings.window else []  # each series has only one label


def _count_label_groups(column: pd.Series, labels: pd.Series, is_regression: bool) -> int:
    """Count a column's repeated values, if rows that share a value nearly always share a label. Otherwise return 0."""
    if column.dtype == object and not column.map(pd.api.types.is_hashable).all():
        return 0
    repeated = column[column.duplicated(keep=False) & column.notna() & (column != "")]
    if len(repeated) <= _GROUP_TOLERANCE * len(column):
        return 0
    labels = labels[repeated.index]
    majority_sizes = labels.groupby([repeated, labels], sort=False).size().groupby(level=0, sort=False).max()
    # A column with one value for each class is just the label again.
    min_groups = FEWEST_GROUPS if is_regression else 2 * labels.nunique()
    if not _names_entities(column.name):
        min_groups = max(min_groups, _MIN_GROUP_VALUES)
    minority_rows = len(repeated) - labels.value_counts().max()
    exceptions = len(repeated) - majority_sizes.sum()
    fixes_label = minority_rows >= _MIN_MINORITY_ROWS and exceptions <= _GROUP_TOLERANCE * minority_rows
    return len(majority_sizes) if fixes_label and len(majority_sizes) >= min_groups else 0


def cell_kind(cells: list[Any]) -> str:
    """Return what a sample of a column's cells holds: "list", "text", "number" or "name"."""
    if any(map(is_list, cells)) or all(map(is_list_literal, cells[:20])):
        return "list"
    texts = list(filter(None, map(text_of, cells)))
    if mostly_numeric(texts) or NOT_AVAILABLE.issuperset(map(str.lower, texts)) or have_units(texts):
        return "number"
    is_varied = len(set(texts)) >= min(20, len(texts) / 2)
    long_count = sum(" " in text or len(text) >= (5 if is_unspaced_script(text) else 12) for text in texts)
    return "text" if is_varied and long_count >= 0.3 * len(texts) else "name"


def is_time_column(column: pd.Series) -> bool:
    """Return True for a column of dates or durations, or of numbers under a name such as timestamp."""
    texts = list(filter(None, sample_texts(column, 20)))
    has_dates = column.dtype.kind in "Mm" or (texts and all(map(is_date, texts)))
    return bool(has_dates or (_TIME_NAME.fullmatch(normalise_name(column.name)) and mostly_numeric(texts)))


def is_monotonic(column: pd.Series) -> bool:
    """Return True for whole numbers that only rise, or only fall, down the file."""
    return set(np.sign(np.diff(_whole_numbers(column)))) in ({1}, {-1})


def is_calendar_name(name: Column) -> bool:
    return bool(_CALENDAR_NAME.fullmatch(normalise_name(name)))


def is_named_as_id(name: Any) -> bool:
    """Return True for names such as user_id and CaseID, but not for acid."""
    return bool(_ENDS_IN_ID.search(str(name)))


def _names_entities(name: Any) -> bool:
    """Return True for the name of an id, or of something that many rows may belong to, such as a user or a patient."""
    return is_named_as_id(name) or bool(_ENTITY_NAME.fullmatch(normalise_name(name)))


def _first_texts(column: pd.Series, count: int = _LONG_TABLE_SAMPLE_ROWS) -> list[str]:
    return list(map(text_of, column.array[:count].tolist()))


def _whole_numbers(column: pd.Series, count: int = 2000) -> np.ndarray:
    """Return a column's first cells as integers. The array is empty unless there are enough, and all are digits."""
    texts = _first_texts(column, count)
    are_whole = len(texts) >= _MIN_COUNTER_ROWS and all(text.isdecimal() and len(text) < 19 for text in texts)
    return np.array(list(map(int, texts)) if are_whole else [])


def _is_row_counter(column: pd.Series) -> bool:
    return set(np.diff(_whole_numbers(column, 50))) in ({1}, {-1})


def _varies(column: pd.Series) -> bool:
    return len(set(sample_texts(column))) > 1 or len(set(map(text_of, column))) > 1  # the sample is a quick first test


def _is_constant_word(column: pd.Series) -> bool:
    """Return True if a column has the same word on every line, and its name has no number as a step's might."""
    name_is_words = str(column.name).replace("_", "").replace(" ", "").isalpha()
    return name_is_words and text_of(column.iloc[0])[1:2].isalpha() and not _varies(column)


def _pandas_index_columns(frame: pd.DataFrame) -> list[Column]:
    levels = info_of(frame).index_columns
    return [column for column in frame if column in levels or _PANDAS_INDEX_NAME.fullmatch(normalise_name(column))]


def _header_name(frame: pd.DataFrame, column: Column) -> str | None:
    """Return a column's normalised name in the header, which may be empty, or None if there is no header."""
    names = info_of(frame).names
    return normalise_name(names[frame.columns.get_loc(column)]) if names else None


def _unassigned_columns(frame: pd.DataFrame, roles: Roles) -> list[Column]:
    """Return the columns that have no role, except for pandas' index and those with neither a name nor a value."""
    others = frame.columns.drop(roles.used + _pandas_index_columns(frame)).tolist()
    return [column for column in others if _header_name(frame, column) or any(map(text_of, frame[column]))]


def long_table_advice(frame: pd.DataFrame) -> str:
    """Return a sentence to append to an error, with the settings for a long table, or "" if the file is unlike one."""
    key, time = _guess_key_and_time(frame)
    if key is None:
        return ""
    settings = f"task.sequence={key} task.time={'COLUMN' if time is None else time} task.input=COLUMN"
    return f" If each {info_of(frame).unit} is one event, set {settings}, and task.label=COLUMN or task.next=true."


def check_not_long_table(frame: pd.DataFrame, roles: Roles, settings: FileSettings) -> None:
    """Refuse a long table that would be misread as one with a sequence on each line."""
    key, time = _guess_key_and_time(frame)
    if key is None or settings.tokens != "auto":
        return
    has_ids_or_dates_as_steps = key in roles.input or (time in roles.input and _holds_dates(frame[time]))
    if has_ids_or_dates_as_steps or (time is not None and _lines_are_events(frame, roles, key, time, settings.next)):
        raise ContentError(
            f"the {info_of(frame).unit}s look like the events of a long table, and not like whole sequences. If they "
            "are whole sequences, set task.input and task.tokens."
        )


def _lines_are_events(frame: pd.DataFrame, roles: Roles, key: Column, time: Column, predicts_next: bool) -> bool:
    """Return True if each key has one label, and the input is an event's name or the index is (key, time)."""
    texts = _first_texts(frame[roles.input[0]], 2000)
    is_event_name = (
        len(roles.input) == 1 and len(set(texts)) < len(texts) / 4 and not re.search("[;,|]", "".join(texts))
    )
    # Rows that are indexed by (patient, visit) may well be whole sequences, so the inner level must be a time.
    is_time = is_time_column(frame[time]) or are_measurements(sample_texts(frame[time])) or "level_" in str(time)
    is_indexed = key in info_of(frame).index_columns and not roles.group and is_time

    keys = _first_texts(frame[key])
    labels = keys if predicts_next else []
    if roles.label:
        labels = _first_texts(frame[roles.label[0]])
    has_one_label_per_key = len(set(zip(keys, labels, strict=False))) == len(set(keys)) < len(keys)
    return (is_event_name or is_indexed) and has_one_label_per_key


def _guess_key_and_time(frame: pd.DataFrame) -> tuple[Column | None, Column | None]:
    """Return the column that seems to name each line's sequence, and the one that seems to hold its time."""
    levels = info_of(frame).index_columns
    if len(levels) > 1:
        return levels[0], levels[-1]
    if frame.shape[1] > _LONG_TABLE_MAX_COLUMNS:
        return None, None
    columns = [column for column in frame if cell_kind(sample(frame[column], 20)) != "list"]
    time = next((each for each in columns if is_time_column(frame[each]) or _is_step_counter(frame, each)), None)

    # The key is the first column with a telling name. Beside a sure time, it may be the one with the most values.
    named = list(filter(_names_entities, columns))
    time_is_sure = time is not None and (_holds_dates(frame[time]) or _is_step_counter(frame, time))
    distinct_counts = {}
    for column in named or (columns if time_is_sure else []):
        texts = _first_texts(frame[column])
        count = len(set(texts))
        has_fractions = re.search(r"\d\.\d", " ".join(texts[:50]))
        if column != time and 2 < count < 0.9 * len(texts) and not has_fractions:
            distinct_counts[column] = 1 if named else count
    return max(distinct_counts, key=distinct_counts.__getitem__, default=None), time


def _is_step_counter(frame: pd.DataFrame, column: Column) -> bool:
    """Return True if a column counts up from 0 or 1, and starts again exactly where another column changes."""
    numbers = _whole_numbers(frame[column])
    restarts = np.diff(numbers) != 1
    if not 2 <= restarts.sum() < len(numbers) / 2.5 or {numbers[0], *numbers[1:][restarts]} not in ({0}, {1}):
        return False
    others = (np.array(_first_texts(frame[other], len(numbers))) for other in frame)
    return any(np.array_equal(texts[1:] != texts[:-1], restarts) for texts in others)


def _holds_dates(times: pd.Series) -> bool:
    return cell_kind(sample(times, 200)) != "number"
