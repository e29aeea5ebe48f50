"""Working out what the elements of a sequence are."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from permlab.data.files import tokens
from permlab.data.files.columns import kind_of
from permlab.data.files.table import FileError, Table, folded
from permlab.data.files.values import as_list, is_list, looks_numeric, mostly_numeric, text_of

_SAMPLE_VALUES = 200_000
_MOST_NUMBERED_CATEGORIES = 64


@dataclass(frozen=True)
class Layout:
    tokens: str  # "words", "chars", "numbers" or "categories"
    per_step: int
    fold_case: bool = False
    in_one_cell: bool = True  # false where each column is one value
    numeric: bool = False  # whether the values are written as numbers, so that NaN is padding and not a word
    guessed: bool = False  # whether `tokens` was "auto"


def infer_layout(table: Table, inputs: list[int], per_step: int, chosen: str, alternatives: bool = False) -> Layout:
    """`alternatives` says that each of `inputs` is a sequence of its own, as in a pair."""
    columns = [table.sample(index, max(20, min(2000, _SAMPLE_VALUES // len(inputs)))) for index in inputs]
    cells = [cell for column in columns for cell in column]
    guessed, listed = chosen == "auto", any(map(is_list, cells))
    chosen = (table.tokens or chosen) if guessed else chosen
    in_one_cell = listed or len(inputs) == 1 or alternatives or "text" in map(kind_of, columns)
    texts = [] if listed else list(map(text_of, cells))
    values = [value for cell in cells for value in _first_values(cell)] if in_one_cell else cells
    names = list(map(text_of, values[:_SAMPLE_VALUES]))
    numeric = mostly_numeric(names)
    if chosen == "auto" and in_one_cell and not listed and not (numeric and len(values) > len(cells)):
        chosen = _kind_of_text(table, inputs[0], texts)
    if chosen in ("words", "chars"):
        return Layout(chosen, per_step, fold_case=chosen == "words" or not tokens.case_has_meaning(texts))
    if chosen == "auto":
        chosen = _kind_of_values(table, inputs[0], names, numeric, in_one_cell)
    # In a list of words, too, a capital would mark the first.
    distinct = set(names)
    fold_case = guessed and any(len(name) > 1 and name.istitle() and name.lower() in distinct for name in distinct)
    return Layout(chosen, per_step, fold_case, in_one_cell, numeric, guessed)


def _first_values(cell: Any) -> list[Any]:
    return np.ravel(np.array(as_list(cell)[:100], dtype=object)).tolist()


def _kind_of_text(table: Table, index: int, texts: list[str]) -> str:
    if texts[0].startswith("[") and texts[0].endswith("]"):
        return "auto"  # a list that was written out
    if mostly_numeric(texts) and not all(text.isdecimal() for text in texts if text):
        raise FileError(
            f"{table.path}: column {table.name(index)} holds one number a row, which has no order. Set task.input."
        )
    if tokens.has_words(texts):
        return "words"
    separated = sum(bool(re.search("[,;|]", text)) and not tokens.is_unspaced_script(text) for text in texts)
    return "auto" if separated > len(texts) / 2 else "chars"


def _kind_of_values(table: Table, index: int, names: list[str], numeric: bool, in_one_cell: bool) -> str:
    """Whole numbers name things if there are few of them, or if they fill a range from zero as token ids do."""
    distinct = set(filter(looks_numeric, names)) if numeric else set(names)
    repeated = len(names) >= 4 * len(distinct)
    if not numeric:
        # Amounts with a unit or a currency sign would otherwise pass for names that never repeat.
        if repeated or sum(bool(re.search(r"\d[.,]\d", name)) for name in distinct) < len(distinct) / 2:
            return "categories"
        return "numbers"
    if not all(name.removeprefix("-").isdecimal() and len(name) < 10 for name in distinct):
        return "numbers"
    if in_one_cell and table.names and re.search(r"(^|[ _])(ids|tokens?)$", folded(table.names[index])):
        return "categories"
    if len(distinct) <= _MOST_NUMBERED_CATEGORIES:
        return "categories" if repeated else "numbers"
    ids = sorted(map(int, distinct))
    if not in_one_cell or ids[0] < 0:
        return "numbers"
    if ids[0] <= 5 and ids[-1] < 2 * len(ids) and repeated:
        return "categories"
    raise FileError(
        f"{table.path}: the whole numbers in column {table.name(index)} may be ids or amounts. "
        "Set task.tokens=categories or numbers."
    )
