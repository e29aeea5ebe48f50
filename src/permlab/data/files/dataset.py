"""Building a task's labelled rows from its main file and its test file, and describing them to the user."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from permlab.data.files.examples import build_examples, concatenate_rows
from permlab.data.files.frames import Column, find_columns, format_columns, info_of
from permlab.data.files.inference import infer_schema
from permlab.data.files.labels import MAX_CLASSES, encode_classes
from permlab.data.files.roles import long_table_advice
from permlab.data.files.schema import Schema, columns_of_kind
from permlab.data.files.settings import FileSettings
from permlab.data.lines import ContentError, ReadLog, naming_files
from permlab.data.rows import Rows
from permlab.data.splits.grouping import groups_of, linked
from permlab.data.splits.stratified import TEST, TRAINING, VALIDATION
from permlab.spec import UNSCORED

_SPLIT_BY_NAME = {
    "train": TRAINING,
    "training": TRAINING,
    "val": VALIDATION,
    "valid": VALIDATION,
    "validation": VALIDATION,
    "dev": VALIDATION,
    "test": TEST,
    "testing": TEST,
}
_MAX_CLASSES_SHOWN = 12


class Dataset(NamedTuple):
    """Labelled rows that are not yet split, with how they were read.

    Attributes:
        rows: The examples of the main file, and then those of any test file.
        schema: The role and the kind of each column.
        log: The notes for the user on how the files were read.
        labels: The classes. For data in memory, they have the types that the user gave.
        own_groups: Each row's group as the file gives it, before groups with duplicate rows are merged. None if the
            file gives no groups.
    """

    rows: Rows
    schema: Schema
    log: ReadLog
    labels: list[Any]
    own_groups: np.ndarray | None

    @property
    def has_many_items(self) -> bool:
        """Whether the next event is one of so many items that they are ranked, and not classified."""
        return len(self.rows.classes or []) > MAX_CLASSES


def build_dataset(
    frames: list[pd.DataFrame], settings: FileSettings, seed: int, stored: dict[str, Any] | None = None
) -> Dataset:
    """Infer the schema, apply it to each file, number the classes, and group related rows.

    Args:
        frames: The cells of the main file, and of the test file if there is one.
        settings: The user's settings.
        seed: Fixes the random order of events with equal times.
        stored: The schema that a run on these files has stored. If it is given, nothing is inferred.
    """
    main = frames[0]
    log = ReadLog()
    with naming_files(info_of(main).files):
        schema = _restore_schema(stored, main, settings, seed) if stored else infer_schema(frames, settings, seed)
        parts = []
        for is_test, frame in enumerate(frames):
            rows, _ = build_examples(frame, schema, log, "training")
            origins = 2 * rows.origins + is_test  # so that the two files share none
            subsets = _splits_of(rows, is_test)
            groups = _group_names(rows, origins, schema)
            parts.append(replace(rows, subsets=subsets, origins=origins, groups=groups))
        rows = concatenate_rows(parts)

        if rows.lengths.max() < 2:
            problem = "every sequence has one element, so there is no order. Check task.input and task.tokens."
            raise ContentError(problem if schema.is_long else problem + long_table_advice(main))
        if not schema.regression:
            rows = encode_classes(rows, settings, log)
    with naming_files(info_of(frames[-1]).files):
        _check_test_labels(rows)

    group_keys = [rows.origins] if settings.makes_windows_or_prefixes or schema.is_pair else []
    if schema.roles.group:
        group_keys.append(rows.groups)
    own_groups = linked(len(rows), group_keys) if group_keys else None
    rows = replace(rows, groups=groups_of(rows, own_groups, copies_are_natural=settings.makes_windows_or_prefixes))
    _describe_schema(main, schema, rows, log)
    return Dataset(rows, schema, log, rows.classes or [], own_groups)


def _restore_schema(stored: dict[str, Any], frame: pd.DataFrame, settings: FileSettings, seed: int) -> Schema:
    """Rebuild a run's schema for its own files.

    encoding.json holds only some of the settings. Format 1 also lacks `open_ended`, and may lack the columns of the
    group and the split. All of these follow from `settings`.
    """
    schema = Schema.from_stored(stored, {})
    all_settings = settings.as_dict()
    all_settings["ties"] = schema.settings.ties
    roles = schema.roles
    group = roles.group or find_columns(frame, settings.group, "group")
    open_ended = settings.input is None and len(roles.input) > 1 and not schema.is_long and not schema.is_pair
    return replace(
        schema,
        roles=roles._replace(group=group, side=find_columns(frame, settings.split_column, "split")),
        settings=FileSettings(**all_settings),
        layout=replace(schema.layout, open_ended=open_ended),
        seed=seed,
    )


def _group_names(rows: Rows, origins: np.ndarray, schema: Schema) -> np.ndarray:
    """Return each row's group, as the file names it.

    A line or a sequence is a group of its own if a test file lacks the column, or if an inferred group is empty.
    """
    if not schema.roles.group:
        return rows.groups
    if not len(rows.groups):
        return origins.astype(object)
    is_missing = rows.groups == ""
    if is_missing.any() and schema.settings.group is not None:
        raise rows.lines.error(is_missing.argmax(), "its group is missing. Fill it in, or remove the row.")
    return np.where(is_missing, origins, rows.groups)


def _splits_of(rows: Rows, is_test_file: int) -> np.ndarray:
    """Return the split that the files give each row. Rows that they do not assign count as training rows."""
    if is_test_file or not len(rows.subsets):
        return np.full(len(rows), TEST if is_test_file else TRAINING)
    splits = np.array([_SPLIT_BY_NAME.get(name.lower(), -1) for name in rows.subsets])
    row = splits.argmin()
    if splits[row] < 0:
        problem = f"{rows.subsets[row]!r} is not a split. Write train, validation or test, or change task.split."
        raise rows.lines.error(row, problem)
    return splits


def _check_test_labels(rows: Rows) -> None:
    """Refuse test labels that are placeholders. Published test sets often have one, such as −1, for every label."""
    is_test = np.repeat(rows.subsets == TEST, rows.lengths if rows.per_element else 1)
    test_labels = np.unique(rows.targets[is_test])
    other_labels = rows.targets[~is_test]
    if rows.classes:
        test_labels = test_labels[test_labels != UNSCORED]
        names = [repr(rows.classes[label]) for label in test_labels[:5]]
    elif len(test_labels) == 1 < is_test.sum():  # real regression targets seldom equal training's either, but they vary
        names = [f"{test_labels[0]:g}"]
    else:
        return
    if names and len(other_labels) and not np.isin(test_labels, other_labels).any():
        raise ContentError(
            f"no training row has a label of the test rows, which are {', '.join(names)}, so nothing could be scored. "
            "If the real labels are withheld, leave those rows out."
        )


def _describe_schema(frame: pd.DataFrame, schema: Schema, rows: Rows, log: ReadLog) -> None:
    roles = schema.roles
    layout = schema.layout
    kinds = schema.event_kinds or [layout.tokens] * len(roles.input)
    inputs = _describe_columns(roles.input, kinds, rows, suggests_other_kind=layout.numeric and len(set(kinds)) == 1)
    if layout.fold_case:
        inputs += ", case folded"
    if layout.channels_first:
        inputs += ", with its channels first"
    lengths = " to ".join(f"{length:,}" for length in sorted({rows.lengths.min(), rows.lengths.max()}))
    log.add(f"Input: {inputs}, length {lengths}.")
    if rows.static:
        log.add(f"Static: {_describe_columns(roles.static, schema.static_kinds, rows.static)}.")
    log.add(f"Label: {_describe_label_source(frame, schema)}, {_describe_labels(rows)}.")
    if roles.group:
        log.add(f"Group: column {format_columns(roles.group)}.")
    if roles.side:
        log.add(f"Split: column {format_columns(roles.side)}.")
    log.add(*schema.remarks)


def _describe_columns(columns: list[Column], kinds: list[str], rows: Rows, suggests_other_kind: bool = False) -> str:
    """Describe columns by kind. With `suggests_other_kind`, also say how to read whole numbers as the other kind."""
    parts = []
    for kind in dict.fromkeys(kinds):
        if kind == "numbers":
            values = np.asarray(rows.values)
            details = f"{values.shape[1]} per element"
            if suggests_other_kind and (values[:10_000] % 1 == 0).all():
                details += "; if they are ids, set task.tokens=categories"
        else:
            details = " × ".join(f"{len(pd.unique(codes)):,}" for codes in np.asarray(rows.codes).T) + " different"
            if suggests_other_kind and kind == "categories":
                details += "; if they are quantities, set task.tokens=numbers"
        chosen = columns_of_kind(columns, kinds, kind)
        noun = "columns" if len(chosen) > 1 else "column"
        parts.append(f"{noun} {format_columns(chosen)} as {kind} ({details})")
    return " and ".join(parts)


def _describe_label_source(frame: pd.DataFrame, schema: Schema) -> str:
    settings = schema.settings
    if schema.is_pair:
        return "good for the first of each pair"
    if info_of(frame).labelled_by_name:
        return "the file's name"
    column = f"column {(schema.roles.label or schema.roles.input)[0]!r}"
    if schema.layout.tagged:
        return f"for each element, {column}"
    if settings.window and settings.horizon:
        return f"a later value in {column}"
    return f"the next value in {column}" if settings.next else column


def _describe_labels(rows: Rows) -> str:
    targets = rows.targets
    if rows.classes is None:
        return f"a number from {targets.min():g} to {targets.max():g} (regression)"
    counts = np.bincount(targets[targets != UNSCORED])
    shown = [f"{name!r} {count:,}" for name, count in zip(rows.classes[:_MAX_CLASSES_SHOWN], counts, strict=False)]
    if len(counts) > len(shown):
        shown.append("...")
    return f"{len(counts):,} classes ({', '.join(shown)}); the most common has {counts.max() / counts.sum():.1%}"
