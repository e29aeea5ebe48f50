"""Reading a new file the way that a run read its training file."""

from pathlib import Path
from typing import Any

from permlab.data.encoding import ids_of
from permlab.data.files.extraction import Extractor
from permlab.data.files.layout import Layout
from permlab.data.files.reading import read_table
from permlab.data.files.table import FileError, Precedent, Reading, Table
from permlab.data.files.values import settle_decimal
from permlab.data.sequences import Sequences
from permlab.spec import Spec

READING_SETTINGS = ("input", "header", "encoding", "delimiter", "decimal", "sheet")


def read_like(
    encoding: dict[str, Any], spec: Spec, path: Path, settings: dict[str, Any]
) -> tuple[Table, list[tuple[list[int], Sequences]]]:
    """The table, and the columns and sequences of each example that a row gives. `encoding` is the run's."""
    settings = {"sheet": encoding["sheet"], **settings}
    chosen = settings.pop("input", None)
    names = tuple(name for name in (chosen if isinstance(chosen, list) else [chosen]) if isinstance(name, str))
    alone = len(encoding["inputs"][0]) == 1 and chosen in (None, 0)
    like = Precedent(encoding["names"], encoding["width"], encoding["delimiter"], one_column=alone)
    table, found = read_table(path, Reading(names=names, like=like, **settings)), []
    for inputs in _inputs(table, encoding) if chosen is None else [table.find_all(chosen, "task.input")]:
        settle_decimal(table, inputs, encoding["decimal"])
        extractor = Extractor(Layout(**encoding["layout"]), training=False)
        sequences, fields = extractor(table, inputs), spec.features or len(spec.fields or [0])
        if sequences.elements.shape[1] != fields:
            raise table.error(
                0, f"its elements have {sequences.elements.shape[1]} values, and the model was trained on {fields}."
            )
        if encoding["vocabulary"]:
            sequences = Sequences(
                ids_of(sequences.elements, list(extractor.codes), encoding["vocabulary"]), sequences.lengths
            )
        unread = [index for index in range(len(table.columns)) if index not in inputs]
        table.notes.append(
            f"Input: {table.listing(inputs)}" + f"; not read: {table.listing(unread)}" * bool(unread) + "."
        )
        if encoding["vocabulary"] and (unknown := (sequences.elements == 0).mean()):
            table.notes.append(f"Tokens that training lacks: {unknown:.1%}.")
        found.append((inputs, sequences))
    return table, found


def _inputs(table: Table, encoding: dict[str, Any]) -> list[list[int]]:
    """The input columns: by name, or else by place, with or without the label's column."""
    inputs: list[list[int]] = encoding["inputs"]
    known, label, width = encoding["names"], encoding["label"], len(table.columns)
    if (table.label or table.tokens) and len(inputs[0]) == 1:  # the format says where its series is
        return [[0]]
    if known and table.names:
        named = [each for each in inputs if all(table.named(known[index]) for index in each)]
        if named or width > 1:
            return [[table.find(known[index], "task.input") for index in each] for each in named or inputs]
    if width == encoding["width"]:
        return inputs
    if width == encoding["width"] - 1 and label is not None:
        return [[index - (index > label) for index in each] for each in inputs]
    if width == len(inputs[0]):
        return [list(range(width))]
    raise FileError(
        f"{table.path} has {width} columns, and the training file had {encoding['width']}: set task.input to those "
        "to read."
    )
