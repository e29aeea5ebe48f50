"""Turning the arguments of `permlab.order_matters` into a Dataset, and those of its answer's `predict` into rows."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from permlab.data.files.dataset import Dataset, build_dataset
from permlab.data.files.examples import build_examples
from permlab.data.files.formats.memory import Columns, repeat_per_case, to_plain_column
from permlab.data.files.frames import columns_named, data_columns, info_of
from permlab.data.files.labels import combine_keys, label_texts, read_keys
from permlab.data.files.schema import match_roles
from permlab.data.files.settings import FileSettings
from permlab.data.lines import FileError, ReadLog
from permlab.data.rows import Rows
from permlab.errors import SettingError, suggestion

_ONLY_FOR_FILES = ("split", "header", "encoding", "delimiter", "decimal", "sheet")
_ALLOWED_SETTINGS = [field.name for field in fields(FileSettings) if field.name not in _ONLY_FOR_FILES]
_ROLE_SETTINGS = ("label", "input", "static", "pair", "group", "sequence")


def dataset_in_memory(data: Any, test: Any, groups: Any, given: dict[str, Any], seed: int) -> Dataset:
    """Build a Dataset from data in memory, by the same rules as from a file.

    Args:
        data: (X, y), where y may be None, or a DataFrame.
        test: Test rows in the same form, or None.
        groups: A group for each row of X, or None.
        given: The user's other arguments, which are named as the `task.*` settings are.
        seed: Fixes the random order of events with equal times.
    """
    unknown = sorted(given.keys() - _ALLOWED_SETTINGS)
    if unknown:
        raise SettingError(f"order_matters has no argument {unknown[0]}.{suggestion(unknown[0], _ALLOWED_SETTINGS)}")
    settings = FileSettings(**given)
    columns = _to_columns(data, settings)
    if columns.has_label and (settings.next or settings.label is not None or settings.pair is not None):
        raise SettingError("y does not go with label=, pair= or next=True, since each gives the label. Keep only one.")
    if not columns.has_label and columns.width == 1 and not settings.makes_windows_or_prefixes:
        raise SettingError("y is missing. Give a label or a value for each row, or set next=True.")

    frame = columns.frame()
    frames = [frame]
    if test is not None:
        frames.append(_rename_like(_to_columns(test, settings), columns).frame("test"))
    assigns_roles = settings.window or any(given.get(name) is not None for name in _ROLE_SETTINGS)
    if not assigns_roles and (columns.has_label or columns.width == 1):  # all of X is the input
        info_of(frame).defaults["input"] = frame.columns[: columns.width - columns.has_label].tolist()
    if groups is not None:
        if settings.group is not None:
            raise SettingError("groups and group= mean the same. Give only one.")
        settings = replace(settings, group=_add_group_column(frame, groups, columns))
    dataset = build_dataset(frames, settings, seed)
    return dataset._replace(labels=_original_labels(frames, dataset))


def _to_columns(data: Any, settings: FileSettings) -> Columns:
    """Convert the user's data. For a series, an array of (steps, channels) gives a column for each channel."""
    match data:
        case (np.ndarray(ndim=2) as X, y) if settings.window:
            data = (pd.DataFrame(X), y)
    return Columns.of(data)


def _rename_like(test: Columns, training: Columns) -> Columns:
    """Give the test columns the training columns' names, unless they already have those names in some order."""
    width = training.width
    if test.width != width:
        raise SettingError("test: its X must have the same columns as the training X.")
    if sorted(test.names[:width]) == sorted(training.names[:width]):
        return test
    return test._replace(names=training.names[:width] + test.names[width:])


def _add_group_column(frame: pd.DataFrame, groups: Any, columns: Columns) -> str:
    """Add the groups to the frame as a further level of its index, and return the new column's name."""
    cells = to_plain_column(groups, "groups")
    if columns.has_case_index:
        cases = columns.cells[-2]
        if len(cells) == len(set(cases)):
            cells = repeat_per_case(cells, groups, cases, "groups")
    if len(cells) != len(frame) or any(np.any(pd.isna(cell)) for cell in cells):
        raise FileError(
            f"groups has {len(cells):,} values for {len(frame):,} rows. Give one for each row, with none missing."
        )
    name = "groups"
    while name in columns.names:
        name += "_"
    frame[name] = list(map(repr, cells.tolist() if isinstance(cells, np.ndarray) else cells))
    info = info_of(frame)
    info.names = [*columns.names, name]
    info.index_columns = [*info.index_columns, name]
    return name


def _original_labels(frames: list[pd.DataFrame], dataset: Dataset) -> list[Any]:
    """Return the classes as the user gave them, such as True or 1, and not as text."""
    schema = dataset.schema
    if not schema.roles.label or schema.settings.label_pattern or dataset.rows.per_element or not dataset.labels:
        return dataset.labels
    originals: dict[str, Any] = {}
    for frame in reversed(frames):  # so that the training data win
        (column,) = match_roles(frame, schema, "training").label
        texts = label_texts(frame, column, schema.settings).drop_duplicates()
        originals |= zip(texts, frame[column][texts.index].tolist(), strict=True)
    return [originals.get(name, name) for name in dataset.labels]


def new_rows_in_memory(X: Any, training: Dataset) -> tuple[Rows, pd.Index | None]:
    """Read new data in the way that a Dataset was read, in order to predict for it.

    Returns:
        A row for each row of X, or for each sequence of a long table in the order of first appearance. Also an index
        for the predictions, with the sequences' names and the times that forecasts are for, or None if it has neither.
    """
    frame = _to_columns((X, None), training.schema.settings).frame()
    if len(data_columns(frame)) > 1 and "input" in training.schema.roles.input and not columns_named(frame, "input"):
        raise SettingError("Give X in the form that was asked about: as an array or a list, and not with columns.")
    log = ReadLog()
    rows, schema = build_examples(frame, training.schema, log, "predicting")
    log.warn(stacklevel=6)
    if schema.is_pair and len(rows.targets):
        raise SettingError("X has both columns of a pair, and each gets its own prediction. Give one at a time.")
    if rows.lengths.max() == 1 < min(len(rows), training.rows.lengths.min()):
        raise SettingError("Every row of X has one element, but no training row had so few. For one row, give [row].")
    if rows.widths != training.rows.widths:
        trained_width = sum(training.rows.widths)
        raise SettingError(f"X's elements have {sum(rows.widths)} values, and those in training had {trained_width}.")

    levels: list[Any] = []
    order = np.arange(1 if schema.is_long else len(frame))
    sequence = schema.roles.sequence
    if sequence:
        keys = read_keys(frame, sequence).drop_duplicates()
        levels.append(combine_keys(frame.loc[keys.index, sequence]).tolist())
        position_of = {name: position for position, name in enumerate(rows.names)}
        order = np.array(list(map(position_of.get, combine_keys(keys))))
    if len(rows) < len(order):
        raise SettingError(
            f"missing='drop' leaves {len(rows):,} of X's {len(order):,} rows. Remove the rows with missing values."
        )
    if len(rows.label_times):
        levels.append(pd.Index(rows.label_times[order].tolist(), name="time"))
    if len(levels) > 1:
        return rows.take(order), pd.MultiIndex.from_arrays(levels)
    return rows.take(order), pd.Index(levels[0]) if levels else None
