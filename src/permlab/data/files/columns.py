"""Which of a table's columns hold the sequence, when the user has not said."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from permlab.data.files import tokens
from permlab.data.files.lists import is_written_list
from permlab.data.files.table import FileError, Table, folded
from permlab.data.files.times import is_date
from permlab.data.files.values import NOT_AVAILABLE, are_measurements, is_list, mostly_numeric, text_of

_ID_NAME = re.compile(r"(.*[ _])?u?id|index|idx|unnamed: 0|subject|patient|participant|session|user|group|fold|split|")
_INDEX_NAME = re.compile(r"__index_level_\d+__|unnamed: 0\.\d+")  # as pandas writes its index
_TIME_NAME = re.compile(r"(.*[ _:])?(time_?stamp|date_?time|time|date)|.*_at|ts|t|step")
_ENDS_IN_ID = re.compile(r"(?i:(^|[ _:])(u?id|code)|(case|user|item|movie|product|page)id)$|[a-z](I[dD]|Code)$")
_FEWEST_COUNTED = 10


def kind_of(cells: list[Any]) -> str:
    """One of list, text, number and name."""
    if any(map(is_list, cells)) or (cells and all(map(is_written_list, cells[:20]))):
        return "list"
    texts = [text for text in map(text_of, cells) if text]
    if mostly_numeric(texts) or all(text.lower() in NOT_AVAILABLE for text in texts):
        return "number"
    varied = len(set(texts)) >= min(20, len(texts) / 2)
    long = sum(" " in text or len(text) >= (5 if tokens.is_unspaced_script(text) else 12) for text in texts)
    return "text" if varied and long >= 0.3 * len(texts) else "name"


def _counts_rows(table: Table, index: int) -> bool:
    start = [text_of(cell) for cell in table.columns[index][:50]]
    return (
        len(start) >= _FEWEST_COUNTED
        and start[0].isdecimal()
        and start == [str(int(start[0]) + n) for n in range(len(start))]
    )


def note_row_counters(table: Table, inputs: list[int]) -> None:
    """Whole numbers that only rise or fall down the file, or that are the rows' numbers in another order."""
    for index in inputs if len(inputs) > 1 and len(table.lines) >= _FEWEST_COUNTED else []:
        if not all(text_of(cell).isdecimal() for cell in table.columns[index][:_FEWEST_COUNTED]):
            continue
        with suppress(ValueError, TypeError, OverflowError):
            numbers = np.array(table.columns[index], dtype=np.float64).astype(np.int64)
            steps = np.diff(numbers)
            if (steps > 0).all() or (steps < 0).all() or (np.diff(np.sort(numbers)) == 1).all():
                table.notes.append(
                    f"Warning: column {table.name(index)} seems only to count the rows, and may give the label away. "
                    "If it is no step of the sequence, leave it out with task.input."
                )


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


def _free_columns(table: Table, taken: list[int]) -> list[int]:
    """Those that have no other role, and are not pandas' index or wholly blank."""
    names = table.names or [""] * len(table.columns)
    free = [
        index
        for index, column in enumerate(table.columns)
        if index not in taken and (names[index] or index in table.faults or any(map(text_of, column)))
    ]
    table.check_readable(free)
    if indices := [index for index in free if _INDEX_NAME.fullmatch(folded(names[index]))]:
        table.notes.append(f"Left out column {table.listing(indices)}, which is pandas' index.")
    return [index for index in free if index not in indices]


def default_event_inputs(table: Table, taken: list[int]) -> list[int]:
    """In a long table: the one column that is left, or several if they all hold measurements."""
    free = _free_columns(table, taken)
    is_index = bool(table.names) and folded((table.names or [""])[0]) in ("", "unnamed: 0")
    naming = {table.row_names, 0 if is_index else None, *(index for index in free if _counts_rows(table, index))}
    inputs = [index for index in free if len(free) == 1 or index not in naming]
    if not inputs:
        raise FileError(f"{table.source} has no column left for the input: check task.sequence and task.delimiter.")
    if times := [index for index in inputs if is_time_column(table, index)]:
        raise FileError(
            f"{table.source}: column {table.name(times[0])} seems to hold times. Set task.time to it, or choose the "
            "event's columns with task.input."
        )
    samples = [list(map(text_of, table.sample(index, 200))) for index in inputs]
    if len(inputs) > 1 and not all(map(are_measurements, samples)):
        raise FileError(
            f"{table.source}: an event could be any of the columns {table.listing(inputs)}. Set task.input to one, or "
            "to a [list]."
        )
    return inputs


def _identifiers(table: Table, free: list[int]) -> list[int]:
    """The columns that name the rows. One that names groups of rows would give the label away, so it asks."""
    named = [index for index in free if table.names and _ID_NAME.fullmatch(folded(table.names[index]))]
    named = [index for index in named if 2 * len(named) <= len(free) + 1 and not is_list(table.columns[index][0])]
    named += [index for index in free if index == table.row_names]
    found = [index for index in (free[0], free[-1]) if _counts_rows(table, index)]
    for index in named:
        texts = list(map(text_of, table.sample(index)))
        if len(set(texts)) < len(texts) and index not in found:
            raise FileError(
                f"{table.source}: column {table.name(index)} seems to name groups of rows. Set task.group or "
                "task.split to it, or choose the columns with task.input."
            )
    return sorted({*found, *named})


def default_inputs(table: Table, taken: list[int], per_step: int, chosen_tokens: str) -> list[int]:
    """All the other columns, if they can only be meant as one sequence."""
    free = _free_columns(table, taken)
    identifiers = _identifiers(table, free) if len(free) > 1 else []
    inputs = [index for index in free if index not in identifiers]
    if not inputs:
        raise FileError(f"{table.source} has no column left for the input: check task.label and task.delimiter.")
    if identifiers:
        table.notes.append(f"Left out column {table.listing(identifiers)}, which only names the rows.")
    kinds = [kind_of(table.sample(index, 200)) for index in inputs]
    steps = [set(kinds[field::per_step]) for field in range(min(per_step, len(kinds)))]
    mixed = any(len(each) > 1 for each in steps) and chosen_tokens != "categories"
    if len(inputs) > 1 and (mixed or {"list", "text"} & {*kinds}):
        raise FileError(
            f"{table.source}: the input could be any of the columns {table.listing(inputs)}. Set task.input to one, or "
            "to a [list]."
        )
    return inputs
