"""Reading a new file the way that a run read its training file."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from permlab.data.encoding import ids_of
from permlab.data.files.channels import has_channels_first
from permlab.data.files.examples import Examples, examples_from, sequences_of
from permlab.data.files.extraction import Extractor
from permlab.data.files.labels import targets_of, texts_of
from permlab.data.files.layout import Layout
from permlab.data.files.reading import read_table
from permlab.data.files.selection import Columns, Selection
from permlab.data.files.table import Column, FileError, Precedent, Reading, Table
from permlab.data.files.tags import check_settings_for_tags, split_into_lists
from permlab.data.files.values import settle_decimal, usual_form
from permlab.data.sequences import Sequences
from permlab.spec import Spec

_READING = ("header", "encoding", "delimiter", "decimal", "sheet")
READING_SETTINGS = ("input", *_READING, "sequence", "time", "ties", "dates", "missing", "channels")


class Labelled(NamedTuple):
    table: Table
    lots: list[Examples]
    labels: np.ndarray | None  # this and the next: for the examples of all lots
    groups: np.ndarray


def read_with_labels(encoding: dict[str, Any], spec: Spec, path: Path, settings: dict[str, Any]) -> Labelled:
    """The examples as training made them, with their labels if the file has those."""
    table, lots = read_like(encoding, spec, path, settings, with_labels=True)
    labels, column = None, lots[0].columns.label
    if len(lots) == 2:
        labels = np.repeat(["good", "bad"], [len(lot.origins) for lot in lots])
    elif column is not None:
        own = lots[0].table
        labels = targets_of(own, column) if spec.regression else np.array(texts_of(own, column, "label"))
    if labels is not None and encoding["classes"]:
        spelled = {usual_form(name): name for name in encoding["classes"]}
        labels = np.array([spelled.get(usual_form(label), label) for label in labels.tolist()])
        if unknown := sorted(set(labels.tolist()) - set(encoding["classes"])):
            if len(unknown) == len(set(labels.tolist())):
                raise FileError(f"{path}: its labels, such as {unknown[0]!r}, are none of the run's classes.")
            table.notes.append(f"Labels that training lacks, and that count as missed: {', '.join(unknown[:5])}.")
    group = lots[0].columns.group
    groups = [lot.origins if group is None else texts_of(lot.table, group, "group") for lot in lots]
    return Labelled(table, lots, labels, np.concatenate(groups))


def _same_column(table: Table, encoding: dict[str, Any], index: int | None) -> int | None:
    """The column that is the training file's number `index`, if there is one."""
    if index is not None and encoding["names"] and table.names:
        return next(iter(table.named(encoding["names"][index])), None)
    return index if len(table.columns) == encoding["width"] else None


def read_like(
    encoding: dict[str, Any], spec: Spec, path: Path, settings: dict[str, Any], with_labels: bool = False
) -> tuple[Table, list[Examples]]:
    """The table, and its examples: in two lots where a row gives a pair. `encoding` is the run's."""
    settings = {"sheet": encoding["sheet"], **_log_columns(encoding), **encoding.get("selection", {}), **settings}
    if settings.get("sequence") is not None and encoding.get("sequence") is None:
        raise FileError("task.sequence is for a run that was trained on a long table: give one sequence a row.")
    how = {name: settings.pop(name) for name in _READING if name in settings}
    selection, layout = Selection(**settings), Layout(**encoding["layout"])
    if layout.tagged:
        check_settings_for_tags(selection)
    alone = len(encoding["inputs"][0]) == 1 and selection.input in (None, 0) and selection.sequence is None
    like = Precedent(
        encoding["names"], encoding["width"], encoding["delimiter"], alone, encoding.get("is_conll", False)
    )
    table, found = read_table(path, Reading(names=selection.names, like=like, **how)), []
    table.dates = encoding.get("dates", "auto")
    sequence, time = (
        None if column is None else table.find(column, f"task.{name}")
        for name, column in (("sequence", selection.sequence), ("time", selection.time))
    )
    label, group, as_prefixes = _labelling(table, encoding, selection) if with_labels else (None, None, False)
    lots = _inputs(table, encoding) if selection.input is None else [table.find_all(selection.input, "task.input")]
    for inputs in lots:
        if layout.tagged:
            split_into_lists(table, inputs)
        settle_decimal(table, inputs, encoding["decimal"])
        if selection.channels != "auto":
            layout = replace(layout, channels_first=has_channels_first(table, inputs, selection.channels))
        if sequence is not None:
            layout = replace(layout, per_step=len(inputs))
        extractor = Extractor(layout, selection.missing, training=False)
        columns = Columns([inputs], sequence=sequence, time=time, label=label, group=group)
        whole = sequences_of(table, columns, inputs, extractor, selection, encoding.get("seed", 0))
        examples = examples_from(whole, extractor.tokens, selection, as_prefixes)
        table.notes.append(_about_inputs(table, inputs, columns))
        found.append(examples._replace(sequences=_encoded(table, examples.sequences, extractor.tokens, encoding, spec)))
    return table, found


def _labelling(table: Table, encoding: dict[str, Any], selection: Selection) -> tuple[int | None, int | None, bool]:
    """The columns of the label and the group, where the file has them, and whether its prefixes can be labelled."""
    stored = encoding.get("next_label") if selection.next else encoding["label"]
    label, group = (_same_column(table, encoding, index) for index in (stored, encoding.get("group")))
    return label, group, selection.next and (stored is None or label is not None)


def _about_inputs(table: Table, inputs: list[int], columns: Columns) -> str:
    unread = [index for index in range(len(table.columns)) if index not in columns.used]
    return f"Input: {table.listing(inputs)}" + (f"; not read: {table.listing(unread)}." if unread else ".")


def _log_columns(encoding: dict[str, Any]) -> dict[str, Column]:
    indices = {name: encoding[name] for name in ("sequence", "time") if encoding.get(name) is not None}
    return {name: encoding["names"][index] if encoding["names"] else index for name, index in indices.items()}


def _encoded(
    table: Table, sequences: Sequences, tokens: list[str] | None, encoding: dict[str, Any], spec: Spec
) -> Sequences:
    found, fields = sequences.elements.shape[1], spec.features or len(spec.fields or [0])
    if found != fields:
        raise table.error(0, f"its elements have {found} values, and the model was trained on {fields}.")
    if tokens is None:
        return sequences.filled(np.array(spec.input_mean))
    vocabulary = [list(map(usual_form, field)) for field in encoding["vocabulary"]]
    ids = ids_of(sequences.elements, list(map(usual_form, tokens)), vocabulary)
    if (is_unknown := ids == 0).any():
        table.notes.append(f"Tokens that training lacks: {is_unknown.mean():.1%}.")
    return Sequences(ids, sequences.lengths)


def _inputs(table: Table, encoding: dict[str, Any]) -> list[list[int]]:
    """The input columns: by name, or else by place, with or without the label's column."""
    inputs: list[list[int]] = encoding["inputs"]
    known, label, width = encoding["names"], encoding["label"], len(table.columns)
    is_like_training = table.names == known and width >= encoding["width"] - 1
    if table.input is not None and len(inputs[0]) == 1 and not is_like_training:
        return [[table.input]]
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
