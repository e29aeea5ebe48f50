"""Working out which columns hold the sequence, and what its elements are."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from permlab.data.files import tokens
from permlab.data.files.table import FileError, Table, folded
from permlab.data.files.values import NOT_AVAILABLE, is_list, looks_numeric, text_of

_SAMPLE_ROWS = 2000
_SAMPLE_VALUES = 200_000
_MOST_NUMBERED_CATEGORIES = 64
_ID_NAME = re.compile(r"(.*[ _])?u?id|index|idx|unnamed: 0|")


@dataclass(frozen=True)
class Layout:
    tokens: str  # "words", "chars", "numbers" or "categories"
    per_step: int
    fold_case: bool = True
    in_one_cell: bool = True  # false where each column is one value
    numeric: bool = False  # whether the values are written as numbers, so that NaN is padding and not a word


def _sample(table: Table, index: int, rows: int = _SAMPLE_ROWS) -> list[Any]:
    column = table.columns[index]
    return [column[row] for row in range(0, len(column), len(column) // rows + 1)]


def _mostly_numeric(texts: Sequence[str]) -> bool:
    """A few words among numbers are mistakes that should be reported, not categories."""
    present = [text for text in texts if text and text.lower() not in NOT_AVAILABLE]
    return bool(present) and sum(map(looks_numeric, present)) >= 0.9 * len(present)


def _kind(cells: list[Any]) -> str:
    """ "list", "text", "number" or "name"."""
    if any(map(is_list, cells)):
        return "list"
    texts = [text for text in map(text_of, cells) if text]
    if _mostly_numeric(texts) or all(text.lower() == "nan" for text in texts):
        return "number"
    varied = len(set(texts)) >= min(20, len(texts) / 2)
    long = sum(" " in text or len(text) >= (5 if tokens.is_unspaced_script(text) else 12) for text in texts)
    return "text" if varied and long >= 0.3 * len(texts) else "name"


def _is_identifier(table: Table, index: int) -> bool:
    if table.names and _ID_NAME.fullmatch(folded(table.names[index])):
        cells = _sample(table, index)
        if not any(map(is_list, cells)) and len(set(map(text_of, cells))) == len(cells):
            return True
    start = [text_of(cell) for cell in table.columns[index][:50]]
    return len(start) > 9 and start in ([str(first + step) for step in range(len(start))] for first in (0, 1))


def default_inputs(table: Table, taken: list[int], per_step: int, chosen_tokens: str) -> list[int]:
    """All the other columns, if they can only be meant as one sequence."""
    free = [index for index in range(len(table.columns)) if index not in taken]
    identifiers = [index for index in free[:3] + free[3:][-1:] if len(free) > 1 and _is_identifier(table, index)]
    inputs = [index for index in free if index not in identifiers]
    if not inputs:
        raise FileError(f"{table.path} has no column left for the input: check task.label and task.delimiter.")
    if identifiers:
        table.notes.append(f"Left out column {table.listing(identifiers)}, which only names the rows.")
    kinds = [_kind(_sample(table, index, 200)) for index in inputs]
    steps = [set(kinds[field::per_step]) for field in range(min(per_step, len(kinds)))]
    mixed = any(len(each) > 1 for each in steps) and chosen_tokens != "categories"
    if len(inputs) > 1 and (mixed or {"list", "text"} & {*kinds}):
        raise FileError(
            f"{table.path}: the input could be any of the columns {table.listing(inputs)}. Set task.input to one, or "
            "to a [list]."
        )
    return inputs


def infer_layout(table: Table, inputs: list[int], per_step: int, chosen: str, alternatives: bool = False) -> Layout:
    """`alternatives` says that each of `inputs` is a sequence of its own, as in a pair."""
    rows = max(20, min(_SAMPLE_ROWS, _SAMPLE_VALUES // len(inputs)))
    columns = [_sample(table, index, rows) for index in inputs]
    cells = [cell for column in columns for cell in column]
    chosen = (table.tokens or chosen) if chosen == "auto" else chosen
    in_one_cell = len(inputs) == 1 or alternatives or "text" in map(_kind, columns)
    if any(map(is_list, cells)):
        values = [value for cell in cells if is_list(cell) for value in np.ravel(np.array(cell[:100], dtype=object))]
        chosen, in_one_cell = "categories" if chosen in ("words", "chars") else chosen, True
    else:
        texts = list(map(text_of, cells))
        values = [item for text in texts for item in tokens.items(text)[:100]] if in_one_cell else texts
        listed = any(text.startswith("[") and text.endswith("]") for text in texts[:1])
        if (
            chosen == "auto"
            and in_one_cell
            and not listed
            and not (len(values) > len(texts) and _mostly_numeric(values))
        ):
            if _mostly_numeric(texts) and not all(text.isdecimal() for text in texts if text):
                raise FileError(
                    f"{table.path}: column {table.name(inputs[0])} holds one number a row, which has no order. Set "
                    "task.input."
                )
            spelled = tokens.has_words(texts)
            separated = (
                not spelled
                and all(len(tokens.items(text)) > 2 for text in texts if text)
                and not any(map(tokens.is_unspaced_script, texts))
            )
            chosen = "words" if spelled else "categories" if separated else "chars"
        if chosen in ("words", "chars"):
            return Layout(chosen, per_step, fold_case=chosen == "words" or not tokens.case_has_meaning(texts))
    names = list(map(text_of, values[:_SAMPLE_VALUES]))
    numeric = _mostly_numeric(names)
    if chosen == "auto":
        chosen = "numbers" if numeric and not _are_ids(names, in_one_cell) else "categories"
    return Layout(chosen, per_step, in_one_cell=in_one_cell, numeric=numeric)


def _are_ids(names: list[str], in_one_cell: bool) -> bool:
    """Whole numbers name things if there are few of them, or in a list, if they repeat as token ids do."""
    distinct = set(filter(looks_numeric, names))
    few = len(distinct) <= max(_MOST_NUMBERED_CATEGORIES, in_one_cell * len(names) // 20)
    return few and len(names) >= 4 * len(distinct) and all(name.lstrip("-").isdecimal() for name in distinct)
