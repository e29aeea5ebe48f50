"""Columns that name things: labels as classes, quantities or tags, and the keys of sequences, groups and splits."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from permlab.data.files.cells import GAPS, SHEET_ERRORS, map_distinct, map_lines, texts, usual_form
from permlab.data.files.frames import Column, folded, source_of
from permlab.data.files.lists import tagged_items
from permlab.data.files.numbers import have_units, looks_numeric
from permlab.data.files.schema import Roles, Schema
from permlab.data.files.settings import FileSettings
from permlab.data.lines import ContentError, FileError
from permlab.data.rows import Rows
from permlab.phrases import NAMES_AS_LABELS, those_that_apply
from permlab.spec import UNSCORED

MAX_CLASSES, MAX_ITEMS = 1000, 500_000  # the second is for the next event
_FEW_CLASSES = 20
_MAY_BE_A_CLASS = {"none", "-"}  # as written, and among a few numbered classes


def _replaced(cells: pd.Series, meanings: dict[str, str]) -> pd.Series:
    return texts(cells, lambda text: meanings.get(text, text)) if meanings else cells


def keys_in(frame: pd.DataFrame, columns: list[Column], are_names: bool = False) -> pd.DataFrame:
    """What each line's sequence, group or split is called, in one spelling, or "" if that is missing.

    With `are_names`, NULL and its like are missing too. NA is a name only among others of two letters, as Namibia is.
    """
    keys = {}
    for column in columns:
        cells = texts(frame[column])
        distinct = set(cells.unique())
        gaps = {key for key in distinct if key in SHEET_ERRORS or (are_names and key.lower() in GAPS)}
        if all(re.fullmatch("[A-Z]{2}", key) for key in distinct - gaps):
            gaps.discard("NA")
        declared = source_of(frame).meanings.get(column)
        keys[column] = _replaced(cells, declared or _common_spellings(distinct) | dict.fromkeys(gaps, ""))
    return pd.DataFrame(keys, frame.index)


def one_key(keys: pd.DataFrame) -> np.ndarray:
    """For each line, the text of its one key, or a tuple of several."""
    if keys.shape[1] == 1:
        return keys.iloc[:, 0].to_numpy(object)
    return np.fromiter(map(tuple, keys.to_numpy(object)), object)


def label_texts(frame: pd.DataFrame, column: Column, settings: FileSettings, are_tags: bool = False) -> pd.Series:
    """With "" for a label that is missing."""
    pattern = settings.label_pattern
    labels = texts(frame[column])
    if declared := source_of(frame).meanings.get(column):
        labels = _replaced(labels, declared)
    if pattern:
        labels = texts(labels, lambda text: _picked(text, pattern))
    if settings.exact_labels or declared:
        return labels
    return labels.mask(labels.isin(_missing_labels(set(labels.unique()), are_tags)), "")


def _picked(text: str, pattern: str) -> str:
    found = re.search(pattern, text)
    return (found[1] or "").strip() if found else ""


def _missing_labels(labels: set[str], are_tags: bool) -> set[str]:
    """A spreadsheet's errors, and NA and its like where all other labels are numbers."""
    doubtful = {label for label in labels if label.lower() in GAPS}
    others = labels - doubtful
    if are_tags or not doubtful or not (all(map(looks_numeric, others)) or have_units(others)):
        return SHEET_ERRORS
    return doubtful if len(others) > _FEW_CLASSES else doubtful - _MAY_BE_A_CLASS


def labels_in(frame: pd.DataFrame, column: Column, schema: Schema) -> np.ndarray:
    """For each line: a number or NaN, or a class's name or ""."""
    if not schema.regression:
        return label_texts(frame, column, schema.settings).to_numpy()
    try:
        return schema.numbers(
            label_texts(frame, column, schema.settings) if schema.settings.label_pattern else frame[column]
        )
    except ContentError as error:
        raise ContentError(f"{error} If labels are classes, set task.regression=false.", error.line) from error


def with_tags_as_lists(frame: pd.DataFrame, roles: Roles, settings: FileSettings) -> pd.DataFrame:
    """With a list in each cell of the input and the label."""
    refused = {
        "task.regression=true": settings.regression is True,
        "task.missing=drop": settings.missing == "drop",
        "task.recent": settings.recent,
        f"task.tokens={settings.tokens}": settings.tokens in ("words", "chars"),
    }
    if given := those_that_apply(refused):
        raise FileError(f"{given[0]} does not go with a class for each element, which this file has: drop it.")
    frame = frame.copy(deep=False)
    for column in roles.input + roles.label:
        frame[column] = pd.Series(map_lines(frame[column], frame.index, tagged_items), frame.index, object)
    return frame


def tags_in(frame: pd.DataFrame, column: Column, rows: Rows, settings: FileSettings) -> np.ndarray:
    """For each element: its tag, or "" if it is not scored."""
    kept = []
    for line, tags, length in zip(frame.index, frame[column], rows.lengths.tolist(), strict=True):
        if len(tags) < length or set(map(str, tags[length:])) - {str(UNSCORED)}:
            raise ContentError(
                f"it has {length} elements and {len(tags)} labels. A list is read as a label for each element, and a "
                "row cannot have several.",
                line,
            )
        kept.append(tags[:length])
    elements = pd.DataFrame({column: list(itertools.chain.from_iterable(kept))}, frame.index[rows.owner], dtype=object)
    elements.attrs = frame.attrs
    tags = _replaced(label_texts(elements, column, settings, are_tags=True), {str(UNSCORED): ""})
    if not any(tags) or any("." in tag and looks_numeric(tag) for tag in tags.unique()):
        raise ContentError("the elements' labels are all blank, or are quantities and not classes. Check task.label.")
    return tags.to_numpy()


def with_classes(rows: Rows, settings: FileSettings) -> tuple[Rows, list[str]]:
    """With each class's index in the place of its name, and notes on names that may be typing mistakes."""
    labels = pd.Series(rows.targets, dtype=object)
    spellings = {} if settings.exact_labels else _common_spellings(labels.unique())
    labels = _replaced(labels, spellings)
    counts = labels[labels != ""].value_counts(sort=False).to_dict()
    if len(counts) == 1:
        problem = f"this and every other row have the label {min(counts)!r}. Give two or more, or change task.label."
        raise rows.lines.error(0, problem)
    if settings.next and len(counts) > MAX_ITEMS:
        raise ContentError(
            f"it has {len(counts):,} items, past the limit of {MAX_ITEMS:,}: check that task.input names the items, or "
            "leave out the rare ones."
        )
    if not settings.next and len(counts) > MAX_CLASSES:
        raise ContentError(
            f"it has {len(counts):,} classes, past the limit of {MAX_CLASSES:,}: check task.label, merge the rare "
            "ones, or pick the class out of a longer name with task.label_pattern."
        )
    classes = sorted(counts)
    if all(re.fullmatch(r"-?\d{1,18}", name) for name in classes):
        classes.sort(key=int)
    numbers = {"": UNSCORED} | {name: number for number, name in enumerate(classes)}
    notes = [
        f"The label {text!r} counts as {usual!r}, which differs only in its Unicode form (task.exact_labels=true keeps "
        "it apart)."
        for text, usual in sorted(spellings.items())[:5]
    ]
    notes += _doubts(counts)[-5:] if len(counts) <= MAX_CLASSES else []
    return replace(rows, targets=map_distinct(labels, numbers.get, np.int64), classes=classes), notes


def _common_spellings(distinct: Iterable[str]) -> dict[str, str]:
    """A text keeps its Unicode form, unless it also stands in another."""
    forms = {text: usual_form(text) for text in distinct}
    counts = Counter(forms.values())
    return {text: form for text, form in forms.items() if form != text and counts[form] > 1}


def _doubts(counts: dict[str, int]) -> list[str]:
    """Notes on classes that may be mistakes. They are kept, since `a` and `A` can be meant."""
    spellings: dict[str, str] = {}
    notes = []
    for name in counts:
        first = spellings.setdefault(folded(name).rstrip(".!"), name)
        if first != name:
            notes.append(f"The labels {first!r} and {name!r} count as different classes.")
    remedy = "If it means none, empty those cells and set task.missing=drop."
    notes += [f"The label {name!r} counts as a class. {remedy}" for name in ("NA", "NULL", "\\N") if name in counts]
    single = [repr(name) for name, count in counts.items() if count == 1]
    total = sum(counts.values())
    if len(single) > max(_FEW_CLASSES, total / 2):
        notes.append(f"Warning: {NAMES_AS_LABELS}")
    elif single and total > 5 * len(counts):
        notes.append(f"These labels stand only once, so check them: {', '.join(single[:5])}.")
    return notes
