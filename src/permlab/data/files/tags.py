"""A label for each element."""

import itertools
from typing import Any

import numpy as np

from permlab.data.files.labels import class_numbers, classes_of, in_one_spelling, texts_of
from permlab.data.files.lists import ListError, as_list, is_written_list
from permlab.data.files.selection import Columns, Selection
from permlab.data.files.table import FileError, Table
from permlab.data.files.values import is_list, looks_numeric, text_of
from permlab.data.sequences import Sequences
from permlab.phrases import those_that_apply
from permlab.spec import UNSCORED

_FEW_CLASSES = 20


def _items(cell: Any) -> list[Any]:
    """Text is split at spaces alone, as whoever wrote a tag for each word did."""
    if is_list(cell) or is_written_list(cell):
        return as_list(cell)
    return [] if cell is None else str(cell).split()


def has_tags(table: Table, columns: Columns) -> bool:
    """Whether the label's cells are lists. As text they may be classes, unless they are as long as their rows."""
    if columns.label is None or columns.sequence is not None:
        return False
    cells, inputs = table.sample(columns.label, 200), table.sample(columns.inputs[0][0], 200)
    try:
        tags = list(map(_items, cells))
        sizes, lengths = np.array(list(map(len, tags))), np.array([len(_items(cell)) for cell in inputs])
    except ListError:
        return False
    sizes_vary = np.ptp(sizes) > 0
    if not sizes_vary and all(map(_is_one_hot, tags)):
        return False
    if any(map(is_list, cells)):
        return True
    unlike_classes = all(map(is_written_list, cells)) or sizes_vary or len(set(map(str, cells))) > _FEW_CLASSES
    as_long_as_rows = sizes.max() > 1 and (sizes == lengths).mean() > 0.9
    return bool(unlike_classes and as_long_as_rows)


def _is_one_hot(items: list[Any]) -> bool:
    return sorted(map(text_of, items)) == ["0"] * (len(items) - 1) + ["1"]


def split_into_lists(table: Table, indices: list[int]) -> None:
    for index in indices:
        lists = []
        for row, cell in enumerate(table.columns[index]):
            try:
                lists.append(cell if is_list(cell) else _items(cell))
            except ListError as error:
                raise table.error(row, str(error)) from error
        table.columns[index] = lists


def check_settings_for_tags(selection: Selection) -> None:
    refused = {
        "task.regression=true": selection.regression is True,
        "task.missing=drop": selection.missing == "drop",
        "task.recent": selection.recent is not None,
        f"task.tokens={selection.tokens}": selection.tokens in ("words", "chars"),
    }
    if given := those_that_apply(refused):
        raise FileError(f"{given[0]} does not go with a class for each element, which this file has: drop it.")


def tags_of(parts: list[tuple[Table, int, Sequences]]) -> tuple[np.ndarray, list[str]]:
    """A target for each element, and the classes. Each part is a table, its label's column and its rows."""
    texts: list[str] = []
    for table, label, sequences in parts:
        lists = []
        for row, (cell, length) in enumerate(zip(table.columns[label], sequences.lengths.tolist(), strict=True)):
            tags = as_list(cell)
            if len(tags) < length or any(str(tag) != str(UNSCORED) for tag in tags[length:]):
                raise table.error(
                    row,
                    f"it has {length} elements and {len(tags)} labels. A list is read as a label for each element, and "
                    "a row cannot have several.",
                )
            lists.append(tags[:length])
        elements = table.select(sequences.owners, [])
        elements.columns[label] = list(itertools.chain.from_iterable(lists))
        texts += [
            "" if text in (table.no_tag, str(UNSCORED)) else text for text in texts_of(elements, label, "tag", False)
        ]
    first, texts = parts[0][0], in_one_spelling(texts)
    if not any(texts) or any("." in text and looks_numeric(text) for text in set(texts)):
        raise FileError(
            f"{first.source}: the elements' labels are all blank, or are amounts and not classes. Check task.label."
        )
    classes = classes_of(first, list(filter(None, texts)))
    return class_numbers(texts, classes), classes
