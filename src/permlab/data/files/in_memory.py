"""From the arguments of `permlab.order_matters` to a Dataset, and from those of its `predict` to rows."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from permlab.data.files.account import Account
from permlab.data.files.dataset import Dataset, dataset_of
from permlab.data.files.formats.memory import Columns, for_each_line, plain_column
from permlab.data.files.frames import named, own_columns, source_of
from permlab.data.files.labels import keys_in, label_texts, one_key
from permlab.data.files.matching import roles_in
from permlab.data.files.settings import FileSettings
from permlab.data.lines import FileError
from permlab.data.rows import Rows
from permlab.errors import SettingError, suggestion

_ONLY_FOR_FILES = ("split", "header", "encoding", "delimiter", "decimal", "sheet")
_SETTINGS = [field.name for field in fields(FileSettings) if field.name not in _ONLY_FOR_FILES]
_NAME_COLUMNS = ("label", "input", "static", "pair", "group", "sequence")


def dataset_in_memory(data: Any, test: Any, groups: Any, given: dict[str, Any], seed: int) -> Dataset:
    if unknown := sorted(given.keys() - _SETTINGS):
        raise SettingError(f"order_matters has no argument {unknown[0]}.{suggestion(unknown[0], _SETTINGS)}")
    settings = FileSettings(**given)
    columns = _columns_of(data, settings)
    width = len(columns.names) - columns.levels
    if columns.has_label and (settings.next or settings.label is not None or settings.pair is not None):
        raise SettingError("y does not go with label=, pair= or next=True, which say what the label is: drop either.")
    if not columns.has_label and width == 1 and not settings.cuts:
        raise SettingError("y is missing: give a label or a value for each row, or next=True.")
    frames = [columns.frame()]
    if test is not None:
        frames.append(_like(columns, _columns_of(test, settings)).frame("test"))
    names_columns = settings.window or any(given.get(name) is not None for name in _NAME_COLUMNS)
    if not names_columns and (columns.has_label or width == 1):  # all of X is the input
        source_of(frames[0]).defaults["input"] = frames[0].columns[: width - columns.has_label].tolist()
    if groups is not None:
        if settings.group is not None:
            raise SettingError("groups and group= mean the same: give one.")
        settings = replace(settings, group=_add_groups(frames[0], groups, columns))
    dataset = dataset_of(frames, settings, seed)
    return dataset._replace(labels=_labels_as_written(frames, dataset))


def _columns_of(data: Any, settings: FileSettings) -> Columns:
    """For a series, an array of (steps, channels) gives a column for each channel."""
    X, y = data if isinstance(data, tuple) and len(data) == 2 else (None, None)
    is_series = settings.window and isinstance(X, np.ndarray) and X.ndim == 2
    return Columns.of((pd.DataFrame(X), y) if is_series else data)


def _like(training: Columns, test: Columns) -> Columns:
    """The test columns under training's names, unless they have those in some order."""
    width = len(training.names) - training.levels
    if len(test.names) - test.levels != width:
        raise SettingError("test: its X must have the columns that X has.")
    if sorted(test.names[:width]) == sorted(training.names[:width]):
        return test
    return test._replace(names=training.names[:width] + test.names[width:])


def _add_groups(frame: pd.DataFrame, groups: Any, columns: Columns) -> str:
    """Add the groups to the frame as a further level of its index, and return that column's name."""
    cells = plain_column(groups, "groups")
    if columns.is_panel and len(cells) == len(set(cases := columns.cells[-2])):
        cells = for_each_line(cells, groups, cases, "groups")
    if len(cells) != len(frame) or np.any([np.any(pd.isna(each)) for each in cells]):
        raise FileError(f"groups has {len(cells):,} values for {len(frame):,} rows. Give each one, with none missing.")
    name = "groups" + "_" * max(map(len, columns.names)) * ("groups" in columns.names)
    frame[name] = list(map(repr, cells.tolist() if isinstance(cells, np.ndarray) else cells))
    source = source_of(frame)
    source.names = [*columns.names, name]
    source.levels = [*source.levels, name]
    return name


def _labels_as_written(frames: list[pd.DataFrame], dataset: Dataset) -> list[Any]:
    schema = dataset.schema
    if not schema.roles.label or schema.settings.label_pattern or dataset.rows.per_element or not dataset.labels:
        return dataset.labels
    written: dict[str, Any] = {}
    for frame in reversed(frames):
        (column,) = roles_in(frame, schema, "training").label
        labels = label_texts(frame, column, schema.settings).drop_duplicates()
        written |= zip(labels, frame[column][labels.index].tolist(), strict=True)
    return [written.get(name, name) for name in dataset.labels]


def new_rows_in_memory(X: Any, like: Dataset) -> tuple[Rows, pd.Index | None]:
    """A row for each of X, or for each sequence of a table of events, and an index for the answers if they need one.

    That holds the sequences' names, and the times that forecasts are for.
    """
    schema, account = like.schema, Account()
    frame = _columns_of((X, None), schema.settings).frame()
    if len(own_columns(frame)) > 1 and "input" in schema.roles.input and not named(frame, "input"):
        raise SettingError("Give X in the form that was asked about: as an array or a list, and not with columns.")
    rows = schema.rows(frame, account, "predicting")
    account.warn(stacklevel=6)
    if schema.is_pair and len(rows.targets):
        raise SettingError("X has both columns of a pair, and each has its own answer: give one at a time.")
    if rows.lengths.max() == 1 < min(len(rows), like.rows.lengths.min()):
        raise SettingError("Every row of X has one element, as no training row had. For one row, give [row].")
    if rows.widths != like.rows.widths:
        found, expected = sum(rows.widths), sum(like.rows.widths)
        raise SettingError(f"X's elements have {found} values, and those that were asked about had {expected}.")

    levels: list[Any] = []
    order = np.arange(1 if schema.is_long else len(frame))
    if sequence := roles_in(frame, schema, "predicting").sequence:  # in the order in which they first occur
        keys = keys_in(frame, sequence).drop_duplicates()
        levels.append(one_key(frame.loc[keys.index, sequence]).tolist())
        positions = {name: position for position, name in enumerate(rows.names)}
        order = np.array(list(map(positions.get, one_key(keys))))
    if len(rows) < len(order):
        raise SettingError(f"missing='drop' leaves {len(rows):,} of X's {len(order):,} rows. Take out those with gaps.")
    if len(rows.moments):
        levels.append(pd.Index(rows.moments[order].tolist(), name="time"))
    if len(levels) > 1:
        return rows.take(order), pd.MultiIndex.from_arrays(levels)
    return rows.take(order), pd.Index(levels[0]) if levels else None
