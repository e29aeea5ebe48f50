"""From a task's one or two tables to its labelled examples."""

from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

from permlab.data.dataset import Dataset
from permlab.data.files.columns import default_inputs
from permlab.data.files.extraction import Extractor
from permlab.data.files.labels import classes_of, is_regression, label_column, targets_of, texts_of
from permlab.data.files.layout import infer_layout
from permlab.data.files.summary import describe_inputs, describe_labels, describe_table
from permlab.data.files.table import Column, FileError, Table, folded
from permlab.data.files.values import settle_decimal
from permlab.data.grouping import groups_of
from permlab.data.sequences import Sequences
from permlab.data.splitting import TEST, TRAINING, VALIDATION
from permlab.limits import Limit

_SIDE_NAMES = {TRAINING: "train training", VALIDATION: "val valid validation dev", TEST: "test testing"}
_SIDES = {name: side for side, names in _SIDE_NAMES.items() for name in names.split()}


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The settings that say what is where in a file."""

    label: Column | None = None
    input: Column | list[Column] | None = None
    pair: list[Column] | None = None
    group: Column | None = None
    side: Column | None = None
    per_step: int = 1
    tokens: str = "auto"
    regression: bool | str = "auto"

    def __post_init__(self) -> None:
        Limit(whole=(1, 4096)).check("task.per_step", self.per_step)
        Limit(one_of=("auto", "words", "chars", "numbers", "categories")).check("task.tokens", self.tokens)
        Limit(one_of=("auto", True, False)).check("task.regression", self.regression)


class Columns(NamedTuple):
    inputs: list[list[int]]  # the columns of each example that a row gives
    label: int | None
    group: int | None
    side: int | None


def _columns(table: Table, selection: Selection) -> Columns:
    group, side = (
        None if column is None else table.find(column, setting)
        for column, setting in ((selection.group, "task.group"), (selection.side, "task.split"))
    )
    if selection.pair is not None:
        pair = table.find_all(selection.pair, "task.pair")
        if len(pair) != 2 or pair[0] == pair[1] or selection.label is not None or selection.input is not None:
            raise FileError(
                "task.pair takes two different columns, as in [good,bad], and then neither task.label nor task.input."
            )
        return Columns([[index] for index in pair], None, group, side)
    label = label_column(table, selection.label)
    if selection.input is None:
        taken = [index for index in (label, group, side) if index is not None]
        return Columns([default_inputs(table, taken, selection.per_step, selection.tokens)], label, group, side)
    inputs = table.find_all(selection.input, "task.input")
    if label in inputs or not inputs:
        raise FileError(
            f"{table.path}: task.input must name at least one column, and not the label, {table.name(label)}."
        )
    return Columns([inputs], label, group, side)


def _same_columns(table: Table, first: Table, columns: Columns, selection: Selection) -> Columns:
    """The test file's columns, by their names where both files have them."""
    same_width = len(table.columns) == len(first.columns)
    if not same_width and selection.input is None and len(columns.inputs[0]) > 1:  # its rows have other lengths
        own = _columns(table, selection)
        # Its steps must continue the training file's, and not be some other column.
        if not (table.names and first.names) or all(
            folded(table.names[this]) == folded(first.names[that])
            for this, that in zip(own.inputs[0], columns.inputs[0], strict=False)
        ):
            table.notes.append(f"The test rows' input is columns {table.listing(own.inputs[0])}.")
            return own
    if not (table.names and first.names) or table.names == first.names:
        if not same_width:
            sizes = f"{table.path} has {len(table.columns)} columns and {first.path} has {len(first.columns)}"
            raise FileError(f"{sizes}: make them match.")
        return columns
    names = first.names

    def find(index: int) -> int:
        return table.find(names[index], "task.test_path")

    label, group, side = (None if index is None else find(index) for index in columns[1:])
    return Columns([list(map(find, each)) for each in columns.inputs], label, group, side)


def _sides(table: Table, index: int | None) -> list[int]:
    if index is None:
        return [TRAINING] * len(table.lines)
    names = texts_of(table, index, "split")
    for row, name in enumerate(names):
        if name.lower() not in _SIDES:
            raise table.error(row, f"{name!r} names no split: write train, validation or test, or change task.split.")
    return [_SIDES[name.lower()] for name in names]


def dataset_of(tables: list[Table], selection: Selection, main_groups: list[str] | None = None) -> Dataset:
    """`tables` are the main file's, and the test file's if there is one. `main_groups` stand in for a column."""
    first = tables[0]
    columns = _columns(first, selection)
    sources = [(first, columns), *((table, _same_columns(table, first, columns, selection)) for table in tables[1:])]
    paired = columns.label is None
    for table, own in sources:
        settle_decimal(table, [*own.inputs[0], *([] if own.label is None else [own.label])], first.decimal)
    every_input = [index for each in columns.inputs for index in each]
    extractor = Extractor(
        infer_layout(first, every_input, selection.per_step, selection.tokens, alternatives=paired), training=True
    )
    parts, labels, rows, groups, sides = [], list[str](), [], list[str](), []
    for number, (table, own) in enumerate(sources):
        for inputs, pair_label in zip(own.inputs, ("good", "bad"), strict=False):
            parts.append(extractor(table, inputs))
            labels += [pair_label] * len(table.lines) if own.label is None else texts_of(table, own.label, "label")
            rows += [2 * line + number for line in table.lines] if paired else []
            groups += [] if own.group is None else texts_of(table, own.group, "group")
            sides += [TEST] * len(table.lines) if number else _sides(table, own.side)
            if parts[-1].elements.shape[1] != parts[0].elements.shape[1]:
                raise table.error(
                    0,
                    f"its elements have {parts[-1].elements.shape[1]} values, not {parts[0].elements.shape[1]} as "
                    "before: make them match.",
                )
    classes = None
    if not paired and is_regression(first, labels, selection.regression):
        targets = np.concatenate([targets_of(table, own.label or 0) for table, own in sources])
    else:
        classes = classes_of(first, labels)
        numbers = {name: number for number, name in enumerate(classes)}
        targets = np.array([numbers[label] for label in labels], dtype=np.int64)
    _check_test_labels(tables[-1], targets, np.array(sides) == TEST, classes)
    if main_groups:
        groups = [*main_groups, *(f"test row {row}" for row in range(len(targets) - len(main_groups)))]
    sequences, layout = Sequences.joined(parts), extractor.layout
    if sequences.lengths.max() < 2:
        raise FileError(
            f"{first.path}: every sequence has one element, so there is no order. Check task.input and task.tokens."
        )
    return Dataset(
        name=str(first.path),
        sequences=sequences,
        tokens=None if layout.tokens == "numbers" else list(extractor.codes),
        targets=targets,
        classes=classes,
        groups=groups_of(sequences, targets, [rows, groups]),
        lines=np.concatenate([table.lines for table, own in sources for _ in own.inputs]),
        unit=first.unit,
        sides=np.array(sides),
        notes=[
            *(note for table in tables for note in describe_table(table)),
            describe_inputs(first, every_input, layout, sequences),
            describe_labels(first, columns.label, targets, classes),
        ],
        reading={
            "layout": asdict(layout),
            "names": first.names,
            "width": len(first.columns),
            "delimiter": first.delimiter,
            "inputs": columns.inputs,
            "label": columns.label,
            "decimal": first.decimal,
        },
    )


def _check_test_labels(table: Table, targets: np.ndarray, is_test: np.ndarray, classes: list[str] | None) -> None:
    """Published test sets often have a placeholder, such as −1, for every label."""
    test, others = np.unique(targets[is_test]), targets[~is_test]
    if len(test) and len(others) and not np.isin(test, others).any() and (classes or len(test) == 1 < is_test.sum()):
        names = ", ".join(repr(classes[each]) if classes else f"{each:g}" for each in test[:5])
        raise FileError(
            f"{table.path}: no training row has a label of the test rows, which are {names}, so nothing could be "
            "scored. If the real ones are withheld, leave those rows out."
        )
