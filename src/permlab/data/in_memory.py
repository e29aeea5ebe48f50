"""From the arguments of `permlab.order_matters` to a Dataset, and from those of its `predict` to rows."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from permlab.data.dataset import Dataset, apply_schema
from permlab.data.file_settings import FileSettings
from permlab.data.formats.python_objects import table_of, with_groups
from permlab.data.inference.inferring import infer_schema
from permlab.data.labels import keys_in, label_texts
from permlab.data.new_file import apply_to_new_table
from permlab.data.rows import Rows
from permlab.data.schema import Schema
from permlab.data.table import Lines, Table
from permlab.errors import SettingError, suggestion

_ONLY_FOR_FILES = ("split", "header", "encoding", "delimiter", "decimal", "sheet")
_SETTINGS = [field.name for field in fields(FileSettings) if field.name not in _ONLY_FOR_FILES]
_NAME_COLUMNS = ("label", "input", "static", "pair", "group", "sequence")


def dataset_in_memory(data: Any, test: Any, groups: Any, given: dict[str, Any], seed: int) -> Dataset:
    if unknown := sorted(given.keys() - _SETTINGS):
        raise SettingError(f"order_matters has no argument {unknown[0]}.{suggestion(unknown[0], _SETTINGS)}")
    if given.get("window"):
        data, test = _as_series(data), test if test is None else _as_series(test)
    settings, tables = FileSettings(**given), [first := table_of(data)]
    label, names = first.declared.label, (first.names or [])[: first.width]
    if label is not None and (settings.next or settings.label is not None or settings.pair is not None):
        raise SettingError("y does not go with label=, pair= or next=True, which say what the label is: drop either.")
    if label is None and len(names) == 1 and not settings.cuts:
        raise SettingError("y is missing: give a label or an amount for each row, or next=True.")
    if test is not None:
        other = table_of(test)
        if other.width != len(names):
            raise SettingError("test: its X must have the columns that X has.")
        own = other.names or []
        own = own if sorted(own[: other.width]) == sorted(names) else names + own[other.width :]
        tables.append(replace(other, names=own, lines=Lines.of(Path("test"), range(len(other)), "row")))
    if (
        not settings.window
        and all(given.get(name) is None for name in _NAME_COLUMNS)
        and (label is not None or len(names) == 1)
    ):
        settings = replace(settings, input=list(names[:label]))  # all of X, with no guess at what is meant
    if groups is not None:
        if settings.group is not None:
            raise SettingError("groups and group= mean the same: give one.")
        tables[0] = with_groups(first, groups)
        for table in tables[1:]:  # each of its rows or sequences is a group of its own
            sequence = (table.names or [])[table.width] if table.declared.is_panel else settings.sequence
            rows = range(len(table)) if sequence is None else table.columns[table.find(sequence, "sequence")]
            tables[1] = with_groups(table, [f"test {row}" for row in rows])
        settings = replace(settings, group=(tables[0].names or [])[-1])
    dataset = apply_schema(tables, infer_schema(tables, settings, seed))
    return dataset._replace(labels=_labels_as_written(tables, dataset))


def _as_series(data: Any) -> tuple[Any, Any]:
    """(X, y), where an array of (steps, channels) has become columns."""
    X, y = data if isinstance(data, tuple) else (data, None)
    if isinstance(X, np.ndarray) and X.ndim == 2:
        import pandas

        X = pandas.DataFrame(X)
    return X, y


def _labels_as_written(tables: list[Table], dataset: Dataset) -> list[Any]:
    roles, settings = dataset.schema.roles, dataset.schema.settings
    column = roles.inputs[0][0] if roles.label is None and roles.sequence is not None else roles.label
    if column is None or settings.label_pattern or dataset.rows.per_element or not dataset.labels:
        return dataset.labels
    cells: dict[str, Any] = {}
    for table in reversed([each for each in tables if each.names == tables[0].names]):
        cells |= _first_cells(label_texts(table, column, settings), table.columns[column])
    return [cells.get(name, name) for name in dataset.labels]


def _first_cells(texts: np.ndarray, cells: Any) -> dict[str, Any]:
    """The cell behind each text, in the order in which they first occur."""
    found: dict[str, Any] = {}
    for text, cell in zip(texts, cells, strict=True):
        found.setdefault(text, cell)
    return found


def new_rows_in_memory(X: Any, like: Dataset) -> tuple[Rows, list[Any] | None]:
    """A row for each of X, or for each sequence of a table of events. Those come with their names."""
    table = table_of(_as_series((X, None)) if like.schema.settings.window else (X, None))
    schema = Schema.of_stored(like.schema.stored(), {})
    if table.width > 1 and "input" in (schema.shape.names or []) and not table.named("input"):
        raise SettingError("Give X in the form that was asked about: as an array or a list, and not with columns.")
    _, schema, (rows, *others), account, _ = apply_to_new_table(table, schema, {}, with_labels=False)
    account.warn(stacklevel=6)
    if others:
        raise SettingError("X has both columns of a pair, and each has its own answer: give one at a time.")
    if rows.lengths.max() == 1 < min(len(rows), like.rows.lengths.min()):
        raise SettingError("Every row of X has one element, as no training row had. For one row, give [row].")
    if rows.widths != like.rows.widths:
        found, expected = sum(rows.widths), sum(like.rows.widths)
        raise SettingError(f"X's elements have {found} values, and those that were asked about had {expected}.")
    if (column := schema.roles.sequence) is None:
        names, wanted, order = None, 1 if schema.is_long else len(table), np.arange(len(rows))
    else:
        cells = _first_cells(keys_in(table, column), table.columns[column])
        places = {name: place for place, name in enumerate(rows.names)}
        names, wanted, order = list(cells.values()), len(cells), np.array([places.get(name, 0) for name in cells])
    if len(rows) < wanted:
        raise SettingError(f"missing='drop' leaves {len(rows):,} of X's {wanted:,} rows. Take out those with gaps.")
    return rows.take(order), names
