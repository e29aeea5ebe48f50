"""The label column as classes or as targets."""

from collections import Counter

import numpy as np

from permlab.data.files.table import LABEL_NAMES, Column, FileError, Table, folded
from permlab.data.files.values import (
    NOT_AVAILABLE,
    SHEET_ERRORS,
    is_list,
    looks_numeric,
    text_of,
    to_numbers,
    usual_form,
)
from permlab.spec import UNSCORED

MAX_CLASSES = 1000
_SURELY_CLASSES = 20
_REMEDY = "Fill it in, or set task.missing=drop."


def likely_labels(table: Table) -> list[int]:
    names = (*LABEL_NAMES, "y") if len(table.columns) == 2 else LABEL_NAMES  # among more, y may be a coordinate
    return [index for name in names for index in table.named(name)]


def label_column(table: Table, label: Column | None) -> int:
    if (chosen := table.label if label is None else label) is not None:
        return table.find(chosen, "task.label")
    likely = likely_labels(table)
    if not likely and table.row_names is not None and table.input is not None:
        raise FileError(
            f"{table.source} holds no labels. Give a file for each class, as in task.path=[A,B], or set task.next=true."
        )
    if len(likely) != 1:
        raise FileError(f"{table.source}: set task.label to the column that holds the label, one of {table.listing()}.")
    return likely[0]


def texts_of(table: Table, index: int, what: str, required: bool = True) -> list[str]:
    """A column with one value in each row, or "" where that is missing and not `required`."""
    texts = table.texts.get(index) or table.texts.setdefault(index, _texts(table, index, what))
    if required and "" in texts:
        remedy = _REMEDY if what == "label" else "Fill it in, or remove the row."
        raise table.error(texts.index(""), f"the {what} in column {table.name(index)} is missing. {remedy}")
    return texts


def _texts(table: Table, index: int, what: str) -> list[str]:
    cells = table.columns[index]
    kinds = set(map(type, cells))
    if not kinds.isdisjoint({list, dict, np.ndarray}):
        row = next(row for row, cell in enumerate(cells) if is_list(cell) or isinstance(cell, dict))
        raise table.error(
            row, f"the {what} in column {table.name(index)} is not a single value: choose another column."
        )
    if kinds == {str} and what == "time":  # they are mostly different, and their reader takes any spelling
        return ["" if cell in SHEET_ERRORS else cell.strip() for cell in cells]
    cells = list(map(text_of, cells)) if bool in kinds else cells  # True is equal to 1, and is another text
    known = {cell: text_of(cell) for cell in dict.fromkeys(cells)}
    if meanings := _meanings(set(known.values()), table.class_names.get(index), what):
        known = {cell: meanings.get(text, text) for cell, text in known.items()}
    return list(map(known.__getitem__, cells))


def _meanings(texts: set[str], class_names: list[str] | None, what: str) -> dict[str, str]:
    """For the texts that stand for something else: a class's name, another spelling, or nothing."""
    if class_names:
        return {"-1": ""} | {str(number): str(name) for number, name in enumerate(class_names)}
    absent = texts & SHEET_ERRORS
    if what == "label" and (doubtful := {text for text in texts if text.lower() in NOT_AVAILABLE}):
        others = texts - doubtful - absent - {""}
        if all(map(looks_numeric, others)):  # among a few numbered classes, a word such as "none" may be one more
            absent |= doubtful if len(others) > _SURELY_CLASSES else doubtful & {"NaN"}
    return _common_spellings(texts) | dict.fromkeys(absent, "")


def _common_spellings(texts: set[str]) -> dict[str, str]:
    """A text keeps its Unicode form, unless it also stands in another."""
    forms = {text: usual_form(text) for text in texts if not text.isascii()}
    counts = Counter(forms.values())
    return {text: form for text, form in forms.items() if form != text and (counts[form] > 1 or form in texts)}


def in_one_spelling(texts: list[str]) -> list[str]:
    spellings = _common_spellings(set(texts))
    return [spellings.get(text, text) for text in texts]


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
        f"{table.source}: its {len(counts):,} different labels may be classes or amounts. Set task.regression=true "
        "or false."
    )


def targets_of(table: Table, index: int) -> np.ndarray:
    def complain(row: int, problem: str) -> FileError:
        return table.error(row, f"the label {problem} If labels are classes, set task.regression=false.")

    targets = to_numbers(table.columns[index], table, complain)
    if (is_missing := np.isnan(targets)).any():
        raise complain(int(is_missing.argmax()), f"is missing. {_REMEDY}")
    return targets


def classes_of(table: Table, labels: list[str]) -> list[str]:
    classes = sorted(set(labels))
    if len(classes) == 1:
        raise table.error(
            0,
            f"this and every other row have the label {classes[0]!r}. Give two classes or more, or change task.label.",
        )
    if len(classes) > MAX_CLASSES:
        raise FileError(
            f"{table.source} has {len(classes):,} classes, past the limit of {MAX_CLASSES:,}: check task.label, or "
            "merge the rare ones."
        )
    table.notes += _doubts(Counter(labels))
    whole = all(name.removeprefix("-").isdecimal() and len(name) < 20 for name in classes)
    return sorted(classes, key=int) if whole else classes


def class_numbers(labels: list[str], classes: list[str]) -> np.ndarray:
    """Each label's index in `classes`. A blank one is not scored."""
    numbers = {"": UNSCORED} | {name: number for number, name in enumerate(classes)}
    return np.array([numbers[label] for label in labels], dtype=np.int64)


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
