"""Which column has which role, where the user has not said."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from permlab.data.cells.times import is_date
from permlab.data.cells.tokenising import is_unspaced_script
from permlab.data.cells.values import NOT_AVAILABLE, are_measurements, is_list, mostly_numeric, text_of
from permlab.data.cells.written_lists import is_written_list
from permlab.data.file_settings import FileSettings
from permlab.data.schema import Roles
from permlab.data.table import FileError, Table, folded

_ID_NAME = re.compile(r"(.*[ _])?u?id|index|idx|unnamed: 0|subject|patient|participant|session|user|group|fold|split|")
_INDEX_NAME = re.compile(r"__index_level_\d+__|unnamed: 0\.\d+")  # as pandas writes its index
_TIME_NAME = re.compile(r"(.*[ _:])?(time_?stamp|time_?points?|date_?time|time|date)|.*_at|ts|t|step")
_ENDS_IN_ID = re.compile(r"(?i:(^|[ _:])(u?id|code)|(case|user|item|movie|product|page)id)$|[a-z](I[dD]|Code)$")
_CALENDAR_NAME = re.compile(r"(year|quarter|month|week|day|hour|minute|second|weekday)(_?of_?(year|month|week|day))?")
_FEWEST_COUNTED = 10


def roles_of(table: Table, settings: FileSettings) -> Roles:
    named = {"group": settings.group, "split": settings.side, "sequence": settings.sequence, "time": settings.time}
    found = [None if column is None else table.find(column, f"task.{name}") for name, column in named.items()]
    roles = Roles([], table.find_all(settings.static, "task.static"), None, *found)
    if roles.sequence is not None and roles.sequence == roles.time:
        raise table.error("task.sequence and task.time name the same column. Change one.")
    if settings.pair is not None:
        pair = table.find_all(settings.pair, "task.pair")
        if len(pair) != 2 or pair[0] == pair[1] or settings.label is not None or settings.input is not None:
            raise FileError("task.pair takes two columns, as in [good,bad], and neither task.label nor task.input.")
        return roles._replace(inputs=[[index] for index in pair])
    if settings.window:
        return _roles_in_series(table, settings, roles)
    label = None if settings.next and settings.label is None else _label(table, settings)
    inputs = table.find_all(table.declared.input if settings.input is None else settings.input, "task.input")
    if settings.input is None and not inputs:
        free = _free_columns(table, roles._replace(label=None if settings.next else label).used)
        inputs = _steps(table, free, settings) if roles.sequence is None else _event_columns(table, free)
    if not inputs or (label in inputs and not settings.next):
        refused = "" if label is None else f", and not the label, {table.name(label)}"
        raise table.error(f"no column is left for the input. Check task.delimiter, or name it in task.input{refused}.")
    _check_static(table, roles, [*inputs, label])
    return roles._replace(inputs=[inputs], label=inputs[0] if label is None and roles.sequence is not None else label)


def _roles_in_series(table: Table, settings: FileSettings, roles: Roles) -> Roles:
    """By default all columns are inputs, but those that tell when a step came: they would give a bag its order."""
    free = _free_columns(table, roles.used)
    named = table.find_all(settings.input, "task.input")
    table.check_readable(named or free)
    measured = [index for index in free if not (is_calendar_column(table, index) or _counts_rows(table, index))]
    if settings.label is None and len(named or measured) == 1 and not table.likely_labels():
        (label,) = named or measured
    else:
        label = _label(table, settings)
    if times := [index for index in measured if not named and roles.time is None and is_time_column(table, index)]:
        raise table.error(f"column {table.name(times[0])} seems to hold times. Set task.time to it, or task.input.")
    others = [index for index in measured if index != label and not is_time_column(table, index)]
    if not named and (keys := [index for index in others if is_named_as_id(table, index)]) and roles.sequence is None:
        raise table.error(f"column {table.name(keys[0])} seems to name series. Set task.sequence to it, or task.input.")
    inputs = named or [label] * bool(settings.horizon) + others
    if not inputs or (label in inputs and not settings.horizon):
        raise table.error("with task.horizon=0 the label cannot be an input. Name other columns in task.input.")
    _check_static(table, roles, [*inputs, label])
    return roles._replace(inputs=[inputs], label=label)


def _check_static(table: Table, roles: Roles, taken: list[int | None]) -> None:
    if clashing := [index for index in roles.static if index in taken]:
        raise table.error(f"task.static names column {table.name(clashing[0])}, which is an input or the label.")


def is_calendar_column(table: Table, index: int) -> bool:
    return bool(table.names and _CALENDAR_NAME.fullmatch(folded(table.names[index])))


def remarks_on(table: Table, roles: Roles, settings: FileSettings) -> list[str]:
    """What was left out and why, and a warning of inputs that only count the rows."""
    unused = [index for index in _free_columns(table, roles.used) if index not in table.faults]
    is_chosen = settings.input is not None or settings.pair is not None or table.declared.input is not None
    purpose = "which only tells when a step came" if settings.window else "which only names the rows"
    reasons = {
        "which task.input does not name" if is_chosen else purpose: unused,
        "which is pandas' index": [index for index in _pandas_index(table) if index not in roles.used],
    }
    remarks = [f"Left out: column {table.listing(indices)}, {why}." for why, indices in reasons.items() if indices]
    steps = roles.inputs[0] if not settings.is_long and len(roles.inputs[0]) > 1 else []
    return remarks + [
        f"Warning: column {table.name(index)} seems only to count the rows, and may give the label away. If it is no "
        "step of the sequence, leave it out with task.input."
        for index in steps
        if _only_rises_or_falls(table, index)
    ]


def _label(table: Table, settings: FileSettings) -> int:
    if settings.label is not None:
        return table.find(settings.label, "task.label")
    likely, declared = table.likely_labels(), table.declared
    if not likely and declared.row_names is not None and declared.input is not None:
        if settings.label_pattern:
            return declared.row_names
        raise table.error("it holds no labels. Give a file for each class, task.label_pattern or task.next=true.")
    if len(likely) != 1:
        raise table.error(f"set task.label to the column that holds the label, one of {table.listing()}.")
    return likely[0]


def kind_of(cells: list[Any]) -> str:
    """One of list, text, number and name."""
    if any(map(is_list, cells)) or (cells and all(map(is_written_list, cells[:20]))):
        return "list"
    texts = [text for text in map(text_of, cells) if text]
    if mostly_numeric(texts) or all(text.lower() in NOT_AVAILABLE for text in texts):
        return "number"
    varied = len(set(texts)) >= min(20, len(texts) / 2)
    long = sum(" " in text or len(text) >= (5 if is_unspaced_script(text) else 12) for text in texts)
    return "text" if varied and long >= 0.3 * len(texts) else "name"


def _counts_rows(table: Table, index: int) -> bool:
    start = [text_of(cell) for cell in table.columns[index][:50]]
    if len(start) < _FEWEST_COUNTED or not start[0].isdecimal():
        return False
    return start == [str(int(start[0]) + n) for n in range(len(start))]


def _only_rises_or_falls(table: Table, index: int) -> bool:
    """Of whole numbers down the file. The rows' numbers in another order count too."""
    cells = table.columns[index]
    with suppress(ValueError, TypeError, OverflowError):
        if len(cells) >= _FEWEST_COUNTED and all(text_of(cell).isdecimal() for cell in cells[:_FEWEST_COUNTED]):
            numbers = np.array(cells, dtype=np.float64).astype(np.int64)
            steps = np.diff(numbers)
            return bool((steps > 0).all() or (steps < 0).all() or (np.diff(np.sort(numbers)) == 1).all())
    return False


def is_named_as_id(table: Table, index: int) -> bool:
    """As user_id and CaseID are, and acid is not."""
    return bool(table.names and _ENDS_IN_ID.search(table.names[index]))


def is_time_column(table: Table, index: int) -> bool:
    cells = table.sample(index, 20)
    if any(map(is_list, cells)):
        return False
    texts = list(filter(None, map(text_of, cells)))
    is_named_so = bool(table.names and _TIME_NAME.fullmatch(folded(table.names[index])))
    return bool(texts) and (all(map(is_date, texts)) or (is_named_so and mostly_numeric(texts)))


def _pandas_index(table: Table) -> list[int]:
    named_so = [index for index, name in enumerate(table.names or []) if _INDEX_NAME.fullmatch(folded(name))]
    return [*named_so, *table.declared.levels]


def _free_columns(table: Table, taken: list[int]) -> list[int]:
    """Those that have no other role, and are not pandas' index or wholly blank."""
    names, excluded = table.names or [""] * len(table.columns), {*taken, *_pandas_index(table)}
    return [
        index
        for index, column in enumerate(table.columns)
        if index not in excluded and (names[index] or index in table.faults or any(map(text_of, column)))
    ]


def _event_columns(table: Table, free: list[int]) -> list[int]:
    """In a long table: the one column that is left, or several if they all hold measurements."""
    table.check_readable(free)
    index = 0 if table.names and folded(table.names[0]) in ("", "unnamed: 0") else None
    naming = {table.declared.row_names, index, *(each for each in free if _counts_rows(table, each))}
    inputs = [each for each in free if len(free) == 1 or each not in naming]
    if times := [each for each in inputs if is_time_column(table, each)]:
        raise table.error(f"column {table.name(times[0])} seems to hold times. Set task.time to it, or task.input.")
    samples = [list(map(text_of, table.sample(each, 200))) for each in inputs]
    if len(inputs) > 1 and not all(map(are_measurements, samples)):
        raise _in_doubt(table, inputs)
    return inputs


def _steps(table: Table, free: list[int], settings: FileSettings) -> list[int]:
    """All the other columns, if they can only be meant as one sequence."""
    table.check_readable(free)
    identifiers = _identifiers(table, free) if len(free) > 1 else []
    inputs = [index for index in free if index not in identifiers]
    kinds = [kind_of(table.sample(index, 200)) for index in inputs]
    is_mixed = any(len(set(kinds[field :: settings.per_step])) > 1 for field in range(settings.per_step))
    if len(inputs) > 1 and ((is_mixed and settings.tokens != "categories") or {"list", "text"} & {*kinds}):
        raise _in_doubt(table, inputs)
    return inputs


def _in_doubt(table: Table, inputs: list[int]) -> FileError:
    return table.error(f"the input could be any of {table.listing(inputs)}. Set task.input to one, or to a [list].")


def _identifiers(table: Table, free: list[int]) -> list[int]:
    """The columns that name the rows. One that names groups of rows would give the label away, so it asks."""
    named = [index for index in free if table.names and _ID_NAME.fullmatch(folded(table.names[index]))]
    named = [index for index in named if 2 * len(named) <= len(free) + 1 and not is_list(table.columns[index][0])]
    named += [index for index in free if index == table.declared.row_names]
    counters = [index for index in (free[0], free[-1]) if _counts_rows(table, index)]
    for index in named:
        texts = list(map(text_of, table.sample(index)))
        if len(set(texts)) < len(texts) and index not in counters:
            raise table.error(
                f"column {table.name(index)} seems to name groups of rows. Set task.group or task.split to it, or "
                "choose the columns with task.input."
            )
    return counters + named
