"""Reading labels (classes, regression targets or tags), and the keys that name sequences, groups and splits."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from permlab.data.files.cells import (
    MISSING_MARKS,
    SHEET_ERRORS,
    have_units,
    looks_numeric,
    map_distinct,
    map_lines,
    normalise_unicode,
    to_texts,
)
from permlab.data.files.frames import Column, info_of, normalise_name
from permlab.data.files.lists import tagged_items
from permlab.data.files.schema import Schema
from permlab.data.files.settings import FileSettings
from permlab.data.lines import ContentError, FileError, ReadLog
from permlab.data.rows import Rows
from permlab.phrases import MOST_LABELS_ARE_UNIQUE
from permlab.spec import UNSCORED

MAX_CLASSES = 1000
MAX_ITEMS = 500_000  # the limit on classes when the label is the next event
_FEW_CLASSES = 20
_MAY_BE_A_CLASS = {"none", "-"}  # beside a few numbered classes, these are one more class and not a missing label


def read_keys(frame: pd.DataFrame, columns: list[Column], null_is_missing: bool = False) -> pd.DataFrame:
    """Return the columns that name each line's sequence, group or split, as text in one Unicode form.

    A missing key is "". With `null_is_missing`, NULL, NA and the like are missing too. But NA is a name where all other
    keys have two capital letters, since it is then the country code of Namibia.
    """
    keys = {}
    for column in columns:
        texts = to_texts(frame[column])
        distinct = set(texts.unique())
        missing = {key for key in distinct if key in SHEET_ERRORS or (null_is_missing and key.lower() in MISSING_MARKS)}
        if all(re.fullmatch("[A-Z]{2}", key) for key in distinct - missing):
            missing.discard("NA")
        code_names = info_of(frame).code_names.get(column)
        keys[column] = _translate(texts, code_names or _unicode_variants(distinct) | dict.fromkeys(missing, ""))
    return pd.DataFrame(keys, frame.index)


def combine_keys(keys: pd.DataFrame) -> np.ndarray:
    """Return one key for each line: the value of its only column, or a tuple of several."""
    if keys.shape[1] == 1:
        return keys.iloc[:, 0].to_numpy(object)
    return np.fromiter(map(tuple, keys.to_numpy(object)), object)


def read_labels(frame: pd.DataFrame, column: Column, schema: Schema) -> np.ndarray:
    """Return each line's regression target (NaN if it is missing), or its class name ("" if it is missing)."""
    settings = schema.settings
    if not schema.regression:
        return label_texts(frame, column, settings).to_numpy()
    try:
        return schema.to_numbers(label_texts(frame, column, settings) if settings.label_pattern else frame[column])
    except ContentError as error:
        raise ContentError(f"{error} If the labels are classes, set task.regression=false.", error.line) from error


def lacks_label(labels: np.ndarray) -> np.ndarray:
    """Return which of the labels that `read_labels` gave are missing."""
    return np.isnan(labels) if labels.dtype.kind == "f" else labels == ""


def label_texts(frame: pd.DataFrame, column: Column, settings: FileSettings, are_tags: bool = False) -> pd.Series:
    """Return each line's label as text, or "" if it is missing."""
    code_names = info_of(frame).code_names.get(column)
    labels = _translate(to_texts(frame[column]), code_names)
    pattern = settings.label_pattern
    if pattern:
        labels = to_texts(labels, lambda text: _first_group(pattern, text))
    if settings.exact_labels or code_names:
        return labels
    return labels.mask(labels.isin(SHEET_ERRORS if are_tags else _missing_labels(set(labels.unique()))), "")


def _translate(texts: pd.Series, replacements: dict[str, str] | None) -> pd.Series:
    return to_texts(texts, lambda text: replacements.get(text, text)) if replacements else texts


def _first_group(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    return (found[1] or "").strip() if found else ""


def _missing_labels(labels: set[str]) -> set[str]:
    """Return the labels that stand for a missing one. Among words, NA may be a class, but not among numbers."""
    marks = {label for label in labels if label.lower() in MISSING_MARKS}
    others = labels - marks
    if marks and (all(map(looks_numeric, others)) or have_units(others)):
        return marks if len(others) > _FEW_CLASSES else marks - _MAY_BE_A_CLASS
    return SHEET_ERRORS


def split_tagged_cells(frame: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """For a file with a label for each element, return a copy with a list in each cell of the input and the label."""
    settings = schema.settings
    conflict = None
    if settings.regression is True:
        conflict = "task.regression=true"
    elif settings.missing == "drop":
        conflict = "task.missing=drop"
    elif settings.recent:
        conflict = "task.recent"
    elif settings.tokens in ("words", "chars"):
        conflict = f"task.tokens={settings.tokens}"
    if conflict:
        raise FileError(f"These data have a class for each element, and {conflict} does not go with that. Drop it.")

    frame = frame.copy(deep=False)
    for column in schema.roles.input + schema.roles.label:
        frame[column] = pd.Series(map_lines(frame[column], frame.index, tagged_items), frame.index, object)
    return frame


def read_tags(frame: pd.DataFrame, column: Column, rows: Rows, settings: FileSettings) -> np.ndarray:
    """Return the tag of each element of `rows`, or "" for an element that is not scored."""
    all_tags = []
    for line, tags, length in zip(frame.index, frame[column], rows.lengths.tolist(), strict=True):
        if len(tags) < length or set(map(str, tags[length:])) - {str(UNSCORED)}:  # further tags may only be padding
            raise ContentError(
                f"it has {length} elements and {len(tags)} labels. A list of labels must have one for each element. "
                "Several labels for a whole row are not supported.",
                line,
            )
        all_tags.extend(tags[:length])
    elements = pd.DataFrame({column: all_tags}, frame.index[rows.owner], dtype=object)
    elements.attrs = frame.attrs
    texts = _translate(label_texts(elements, column, settings, are_tags=True), {str(UNSCORED): ""})
    if not any(texts) or any("." in tag and looks_numeric(tag) for tag in texts.unique()):
        raise ContentError("the elements' labels are all blank, or are fractions and not classes. Check task.label.")
    return texts.to_numpy()


def encode_classes(rows: Rows, settings: FileSettings, log: ReadLog) -> Rows:
    """Replace each class name with its index among the sorted classes, and log names that may be typing mistakes."""
    labels = pd.Series(rows.targets, dtype=object)
    variants = {} if settings.exact_labels else _unicode_variants(labels.unique())
    labels = _translate(labels, variants)
    counts = labels[labels != ""].value_counts(sort=False).to_dict()
    classes = sorted(counts)
    if len(classes) == 1:
        problem = (
            f"this and every other row have the label {classes[0]!r}. There must be two or more: check task.label."
        )
        raise rows.lines.error(0, problem)
    if settings.next and len(classes) > MAX_ITEMS:
        raise ContentError(
            f"there are {len(classes):,} items, past the limit of {MAX_ITEMS:,}: check that task.input names the "
            "items, or leave out the rare ones."
        )
    if not settings.next and len(classes) > MAX_CLASSES:
        raise ContentError(
            f"there are {len(classes):,} classes, past the limit of {MAX_CLASSES:,}: check task.label, merge the "
            "rare ones, or pick the class out of a longer name with task.label_pattern."
        )

    for variant, normalised in sorted(variants.items())[:5]:
        log.add(
            f"The label {variant!r} counts as {normalised!r}, which differs only in its Unicode form "
            "(task.exact_labels=true keeps it apart)."
        )
    if len(classes) <= MAX_CLASSES:
        log.add(*_notes_on_suspicious_classes(counts)[-5:])

    if all(re.fullmatch(r"-?\d{1,18}", name) for name in classes):
        classes.sort(key=int)
    index_of = {"": UNSCORED} | dict(zip(classes, itertools.count()))
    return replace(rows, targets=map_distinct(labels, index_of.get, np.int64), classes=classes)


def _unicode_variants(distinct: Iterable[str]) -> dict[str, str]:
    """Map texts to their normalised form, but only those that also occur in another Unicode form."""
    forms = {text: normalise_unicode(text) for text in distinct}
    counts = Counter(forms.values())
    return {text: form for text, form in forms.items() if form != text and counts[form] > 1}


def _notes_on_suspicious_classes(counts: dict[str, int]) -> list[str]:
    """Return notes on classes that may be mistakes. They are not merged, since `a` and `A` can both be meant."""
    notes = []
    first_spellings: dict[str, str] = {}
    for name in counts:
        first = first_spellings.setdefault(normalise_name(name).rstrip(".!"), name)
        if first != name:
            notes.append(f"The labels {first!r} and {name!r} count as different classes.")
    for name in ("NA", "N/A", "NULL", "\\N", "?"):
        if name in counts:
            notes.append(
                f"The label {name!r} counts as a class. If it means that the label is missing, empty those cells and "
                "set task.missing=drop."
            )
    singletons = [repr(name) for name, count in counts.items() if count == 1]
    total = sum(counts.values())
    if len(singletons) > max(_FEW_CLASSES, total / 2):
        notes.append(f"Warning: {MOST_LABELS_ARE_UNIQUE}")
    elif singletons and total > 5 * len(counts):
        notes.append(f"These labels occur only once, so check them: {', '.join(singletons[:5])}.")
    return notes
