"""Which of a table's columns hold the sequence, when the user has not said."""

import re
from typing import Any

from permlab.data.files import tokens
from permlab.data.files.table import FileError, Table, folded
from permlab.data.files.values import NOT_AVAILABLE, is_list, mostly_numeric, text_of

_ID_NAME = re.compile(r"(.*[ _])?u?id|index|idx|unnamed: 0|subject|patient|participant|session|user|group|fold|split|")


def kind_of(cells: list[Any]) -> str:
    """One of list, text, number and name."""
    if any(map(is_list, cells)):
        return "list"
    texts = [text for text in map(text_of, cells) if text]
    if mostly_numeric(texts) or all(text.lower() in NOT_AVAILABLE for text in texts):
        return "number"
    varied = len(set(texts)) >= min(20, len(texts) / 2)
    long = sum(" " in text or len(text) >= (5 if tokens.is_unspaced_script(text) else 12) for text in texts)
    return "text" if varied and long >= 0.3 * len(texts) else "name"


def _counts_rows(table: Table, index: int) -> bool:
    start = [text_of(cell) for cell in table.columns[index][:50]]
    return len(start) > 9 and start[0].isdecimal() and start == [str(int(start[0]) + n) for n in range(len(start))]


def _identifiers(table: Table, free: list[int]) -> list[int]:
    """The columns that name the rows. One that names groups of rows would give the label away, so it asks."""
    named = [index for index in free if table.names and _ID_NAME.fullmatch(folded(table.names[index]))]
    named = [index for index in named if 2 * len(named) <= len(free) + 1 and not is_list(table.columns[index][0])]
    found = [index for index in (free[0], free[-1]) if _counts_rows(table, index)]
    for index in named:
        texts = list(map(text_of, table.sample(index)))
        if len(set(texts)) < len(texts):
            raise FileError(
                f"{table.path}: column {table.name(index)} seems to name groups of rows. Set task.group or task.split "
                "to it, or choose the columns with task.input."
            )
    return sorted({*found, *named})


def default_inputs(table: Table, taken: list[int], per_step: int, chosen_tokens: str) -> list[int]:
    """All the other columns, if they can only be meant as one sequence."""
    free = [
        index
        for index, column in enumerate(table.columns)
        if index not in taken and ((table.names and table.names[index]) or any(map(text_of, column)))
    ]
    identifiers = _identifiers(table, free) if len(free) > 1 else []
    inputs = [index for index in free if index not in identifiers]
    if not inputs:
        raise FileError(f"{table.path} has no column left for the input: check task.label and task.delimiter.")
    if identifiers:
        table.notes.append(f"Left out column {table.listing(identifiers)}, which only names the rows.")
    kinds = [kind_of(table.sample(index, 200)) for index in inputs]
    steps = [set(kinds[field::per_step]) for field in range(min(per_step, len(kinds)))]
    mixed = any(len(each) > 1 for each in steps) and chosen_tokens != "categories"
    if len(inputs) > 1 and (mixed or {"list", "text"} & {*kinds}):
        raise FileError(
            f"{table.path}: the input could be any of the columns {table.listing(inputs)}. Set task.input to one, or "
            "to a [list]."
        )
    return inputs
