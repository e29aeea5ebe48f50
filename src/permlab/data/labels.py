"""Columns that name things: labels as classes, amounts or tags, and the keys of sequences, groups and splits."""

import itertools
import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from permlab.data.cells.values import NOT_AVAILABLE, SHEET_ERRORS, looks_numeric, to_numbers, usual_form
from permlab.data.cells.written_lists import ListError, tagged_items
from permlab.data.file_settings import FileSettings
from permlab.data.rows import Rows
from permlab.data.schema import Roles, Schema
from permlab.data.table import FileError, Table, folded
from permlab.phrases import NAMES_AS_LABELS, those_that_apply
from permlab.spec import UNSCORED

MAX_CLASSES, MAX_ITEMS = 1000, 500_000  # the second is for the next event
_FEW_CLASSES = 20
_NO_LABEL = {*NOT_AVAILABLE, "\\n", "<na>", "."}
_MAY_BE_A_CLASS = {"none", "-"}  # as written, and among a few numbered classes


def keys_in(table: Table, index: int) -> np.ndarray:
    """What each line's sequence, group or split is called, in one spelling, or "" if that is missing."""

    def meanings(distinct: set[str]) -> dict[str, str]:
        return _declared_names(table, index) or _common_spellings(distinct) | dict.fromkeys(SHEET_ERRORS & distinct, "")

    return table.texts(index, meanings)


def label_texts(table: Table, index: int, settings: FileSettings, are_tags: bool = False) -> np.ndarray:
    """With "" for a label that is missing."""

    def meanings(distinct: set[str]) -> dict[str, str]:
        if names := _declared_names(table, index):
            return names
        labels = {text: _picked(text, settings.label_pattern) for text in distinct}
        absent = set() if settings.exact_labels else _absent(set(labels.values()), are_tags)
        return {text: "" if label in absent else label for text, label in labels.items()}

    return table.texts(index, meanings)


def _picked(text: str, pattern: str | None) -> str:
    return text if pattern is None else (found[1] or "").strip() if (found := re.search(pattern, text)) else ""


def _absent(labels: set[str], are_tags: bool) -> set[str]:
    """A spreadsheet's errors, and NA and its like where all other labels are numbers."""
    doubtful = {label for label in labels if label.lower() in _NO_LABEL}
    others = labels - doubtful - SHEET_ERRORS - {""}
    if are_tags or not all(map(looks_numeric, others)):
        return SHEET_ERRORS
    return SHEET_ERRORS | (doubtful if len(others) > _FEW_CLASSES else doubtful - _MAY_BE_A_CLASS)


def _declared_names(table: Table, index: int) -> dict[str, str]:
    """What a column's numbers stand for, if the format says."""
    names = (table.declared.class_names or {}).get(index)
    return {"-1": ""} | {str(number): str(name) for number, name in enumerate(names)} if names else {}


def labels_in(table: Table, index: int, schema: Schema) -> np.ndarray:
    """For each line: an amount or NaN, or a class's name or ""."""

    def complain(row: int, problem: str) -> FileError:
        return table.lines.error(row, f"the label {problem} If labels are classes, set task.regression=false.")

    texts = label_texts(table, index, schema.settings)
    if not schema.regression:
        return texts
    cells = zip(texts, texts if schema.settings.label_pattern else table.columns[index], strict=True)
    return to_numbers([cell if text else None for text, cell in cells], schema.decimal, table.delimiter, complain)


def with_tags_as_lists(table: Table, roles: Roles, settings: FileSettings) -> Table:
    """With a list in each cell of the input and the label."""
    refused = {
        "task.regression=true": settings.regression is True,
        "task.missing=drop": settings.missing == "drop",
        "task.recent": settings.recent is not None,
        f"task.tokens={settings.tokens}": settings.tokens in ("words", "chars"),
    }
    if given := those_that_apply(refused):
        raise FileError(f"{given[0]} does not go with a class for each element, which this file has: drop it.")
    columns = list(table.columns)
    for index in roles.inputs[0] + ([] if roles.label is None else [roles.label]):
        lists: list[Any] = []
        try:
            lists.extend(map(tagged_items, columns[index]))
        except ListError as error:
            raise table.lines.error(len(lists), str(error)) from error
        columns[index] = lists
    return replace(table, columns=columns)


def tags_in(table: Table, index: int, rows: Rows, settings: FileSettings) -> np.ndarray:
    """For each element: its tag, or "" if it is not scored."""
    lists = list(zip(table.columns[index], rows.lengths.tolist(), strict=True))
    for row, (tags, length) in enumerate(lists):
        if len(tags) < length or any(str(tag) != str(UNSCORED) for tag in tags[length:]):
            raise table.lines.error(
                row,
                f"it has {length} elements and {len(tags)} labels. A list is read as a label for each element, and "
                "a row cannot have several.",
            )
    cells = list(itertools.chain.from_iterable(tags[:length] for tags, length in lists))
    elements = replace(table, columns=[cells] * len(table.columns), lines=table.lines[rows.owner])
    texts = label_texts(elements, index, settings, are_tags=True)
    texts[(texts == table.declared.no_tag) | (texts == str(UNSCORED))] = ""
    if not any(texts) or any("." in text and looks_numeric(text) for text in set(texts)):
        raise table.error("the elements' labels are all blank, or are amounts and not classes. Check task.label.")
    return texts


def with_classes(rows: Rows, exact: bool, most: int) -> tuple[Rows, list[str]]:
    """With each class's index in the place of its name, and notes on names that may be typing mistakes."""
    spellings = {} if exact else _common_spellings(set(rows.targets))
    labels: list[str] = [spellings.get(label) or label for label in rows.targets]
    counts = Counter(filter(None, labels))
    if len(counts) == 1:
        problem = f"this and every other row have the label {min(counts)!r}. Give two or more, or change task.label."
        raise rows.lines.error(0, problem)
    if len(counts) > most:
        raise FileError(
            f"{rows.lines.source} has {len(counts):,} classes, past the limit of {most:,}: check task.label, "
            "merge the rare ones, or pick the class out of a longer name with task.label_pattern."
        )
    are_whole = all(name.removeprefix("-").isdecimal() and len(name) < 20 for name in counts)
    classes = sorted(sorted(counts), key=int) if are_whole else sorted(counts)
    numbers = {"": UNSCORED} | {name: number for number, name in enumerate(classes)}
    merges = [
        f"The label {text!r} counts as {usual!r}, which differs only in its Unicode form (task.exact_labels=true keeps "
        "it apart)."
        for text, usual in sorted(spellings.items())
    ]
    targets = np.array([numbers[label] for label in labels], dtype=np.int64)
    return replace(rows, targets=targets, classes=classes), merges[:5] + (
        _doubts(counts)[-5:] if len(counts) <= MAX_CLASSES else []
    )


def _common_spellings(texts: set[str]) -> dict[str, str]:
    """A text keeps its Unicode form, unless it also stands in another."""
    forms = {text: usual_form(text) for text in texts if not text.isascii()}
    counts = Counter(forms.values())
    return {text: form for text, form in forms.items() if form != text and (counts[form] > 1 or form in texts)}


def _doubts(counts: Counter[str]) -> list[str]:
    """They are kept, since `a` and `A` can be meant."""
    spellings: dict[str, str] = {}
    notes = [
        f"The labels {first!r} and {name!r} count as different classes."
        for name in counts
        if (first := spellings.setdefault(folded(name).rstrip(".!"), name)) != name
    ]
    if "NA" in counts:
        notes.append("The label 'NA' counts as a class. If it means none, empty those cells and set task.missing=drop.")
    single = [repr(name) for name, count in counts.items() if count == 1]
    if len(single) > max(_FEW_CLASSES, counts.total() / 2):
        notes.append(f"Warning: {NAMES_AS_LABELS}")
    elif single and counts.total() > 5 * len(counts):
        notes.append(f"These labels stand only once, so check them: {', '.join(single[:5])}.")
    return notes
