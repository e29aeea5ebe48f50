"""The label column as classes or as targets."""

from collections import Counter
from typing import Any

import numpy as np

from permlab.data.files.table import LABEL_NAMES, Column, FileError, Table, folded
from permlab.data.files.values import NOT_AVAILABLE, is_list, looks_numeric, text_of, to_numbers

MAX_CLASSES = 1000
_SURELY_CLASSES = 20


def label_column(table: Table, label: Column | None) -> int:
    if label is not None or table.label:
        return table.find(label if label is not None else str(table.label), "task.label")
    names = (*LABEL_NAMES, "y") if len(table.columns) == 2 else LABEL_NAMES  # among more, y may be a coordinate
    likely = [index for name in names for index in table.named(name)]
    if len(likely) != 1:
        raise FileError(f"{table.path}: set task.label to the column that holds the label, one of {table.listing()}.")
    return likely[0]


def texts_of(table: Table, index: int, what: str) -> list[str]:
    """A column in which every row must have one value."""
    known: dict[Any, str] = {}
    texts = []
    for row, cell in enumerate(table.columns[index]):
        if is_list(cell) or isinstance(cell, dict):
            raise table.error(
                row, f"the {what} in column {table.name(index)} is not a single value: choose another column."
            )
        text = known.get((type(cell), cell)) or known.setdefault((type(cell), cell), text_of(cell))
        if not text:
            raise table.error(
                row, f"the {what} in column {table.name(index)} is missing. Fill it in, or remove the row."
            )
        texts.append(text)
    return texts


def is_regression(table: Table, labels: list[str], setting: bool | str) -> bool:
    if setting != "auto" or table.regression is not None:
        return bool(table.regression if setting == "auto" else setting)
    counts = Counter(label for label in labels if label.lower() not in NOT_AVAILABLE)
    numbers = [label for label in counts if looks_numeric(label)]
    if len(numbers) <= 2 or len(numbers) < 0.9 * len(counts):
        return False
    repeated = len(labels) >= 3 * len(counts)
    whole = all(label.lstrip("+-").isdecimal() for label in numbers)
    if whole and len(counts) <= (_SURELY_CLASSES if repeated else 5):
        return False
    if not whole and (len(counts) > _SURELY_CLASSES or not repeated):
        return True
    raise FileError(
        f"{table.path}: its {len(counts):,} different labels may be classes or amounts. Set task.regression=true "
        "or false."
    )


def targets_of(table: Table, index: int) -> np.ndarray:
    def complain(row: int, problem: str) -> FileError:
        return table.error(row, f"the label {problem} If labels are classes, set task.regression=false.")

    targets = to_numbers(table.columns[index], table, complain)
    for row in np.flatnonzero(np.isnan(targets))[:1]:
        raise complain(row, "is missing. Fill it in, or remove the row.")
    return targets


def classes_of(table: Table, labels: list[str]) -> list[str]:
    classes = sorted(set(labels))
    if "NaN" in labels[: len(table.lines)] and all(map(looks_numeric, {*classes} - {"NaN"})):
        raise table.error(labels.index("NaN"), "the label is missing. Fill it in, or remove the row.")
    if len(classes) == 1:
        raise table.error(
            0,
            f"this and every other row have the label {classes[0]!r}. Give two classes or more, or change task.label.",
        )
    if len(classes) > MAX_CLASSES:
        raise FileError(
            f"{table.path} has {len(classes):,} classes, past the limit of {MAX_CLASSES:,}: check task.label, or "
            "merge some."
        )
    table.notes += _doubts(Counter(labels))
    whole = all(name.removeprefix("-").isdecimal() and len(name) < 20 for name in classes)
    return sorted(classes, key=int) if whole else classes


def _doubts(counts: Counter[str]) -> list[str]:
    """Classes that may be typing mistakes. They are kept, since `a` and `A` can be meant."""
    spellings: dict[str, str] = {}
    notes = [
        f"The labels {first!r} and {name!r} count as different classes."
        for name in counts
        if (first := spellings.setdefault(folded(name).rstrip(".!"), name)) != name
    ]
    single = [repr(name) for name, count in counts.items() if count == 1]
    if single and counts.total() > 5 * len(counts):
        notes.append(f"These labels stand only once, so check them: {', '.join(single[:5])}.")
    return notes[-5:]
