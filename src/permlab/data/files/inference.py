"""Inferring a file's schema: the columns' roles, and then what kind of values the input and the label hold.

docs/file-rules.md lists the rules.
"""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from permlab.data.files import tokens
from permlab.data.files.cells import (
    FEW_NUMBERS,
    MISSING_MARKS,
    are_measurements,
    have_units,
    is_list,
    looks_numeric,
    mostly_numeric,
    sample,
    text_of,
    to_texts,
)
from permlab.data.files.events import build_timeline, is_untimed_fact, longest_step, time_kind_of
from permlab.data.files.formats.records import XES_ACTIVITY, XES_CASE, XES_TIME
from permlab.data.files.frames import (
    Column,
    check_readable,
    columns_named,
    find_columns,
    format_columns,
    info_of,
    normalise_name,
    recbole_kind,
    shape_of,
)
from permlab.data.files.labels import label_texts, split_tagged_cells
from permlab.data.files.lists import ListError, as_array, first_values, is_list_literal, tagged_items
from permlab.data.files.roles import (
    cell_kind,
    check_not_long_table,
    describe_unused_columns,
    infer_group,
    infer_roles,
    is_named_as_id,
    long_table_advice,
)
from permlab.data.files.schema import InputLayout, Roles, Schema, match_roles
from permlab.data.files.settings import FileSettings
from permlab.data.files.times import lacks_time
from permlab.data.lines import ContentError, ReadLog, naming_files

_SAMPLE_VALUES = 200_000
_MAX_NUMBERED_CATEGORIES = 64
_MAX_NUMBERED_CLASSES = 20
_MIN_CLASS_BALANCE = 0.25  # the rarest class's size over the most common's; counts of things thin out towards the ends


def infer_schema(frames: list[pd.DataFrame], settings: FileSettings, seed: int) -> Schema:
    """Infer the schema of the first frame. A test frame, if one follows, only helps to tell classes from regression."""
    frame = frames[0]
    _check_format_settings(frames, settings)
    settings = _apply_format_defaults(frame, settings)
    try:
        roles = infer_roles(frame, settings)
        schema = Schema(
            shape=shape_of(frame),
            roles=roles,
            settings=settings,
            is_pair=settings.pair is not None,
            trusts_line_order=settings.time is False,
            seed=seed,
        )
        check_readable(frame, roles.used)
        given_kinds = _given_kinds(frame, schema)
        if schema.is_long:
            schema = _infer_long_table(frame, schema, given_kinds)
        else:
            check_not_long_table(frame, roles, settings)
            schema = replace(schema, layout=_infer_row_layout(frame, schema))
    except ContentError as error:
        if settings.window or settings.sequence is not None:
            raise
        raise ContentError(f"{error}{long_table_advice(frame)}", error.line) from error

    static_kinds = [given_kinds.get(column) or _static_kind(frame[column]) for column in roles.static]
    regression = not schema.layout.tagged and _is_regression(frames, schema)
    schema = replace(schema, static_kinds=static_kinds, regression=regression).with_decimal_mark(frame)

    remarks = []
    if not roles.group:
        group, reason = infer_group(frame, schema)
        roles = roles._replace(group=group)
        if group:
            name = format_columns(group)
            remarks = [f"Column {name} {reason}, so it is taken for task.group (task.group=false undoes that)."]
    return replace(schema, roles=roles, remarks=describe_unused_columns(frame, roles, settings) + remarks)


def _check_format_settings(frames: list[pd.DataFrame], settings: FileSettings) -> None:
    """Refuse settings for a format that none of the files has."""
    infos = list(map(info_of, frames))
    has_sheet = any(info.is_sheet for info in infos)
    has_delimiter = any(info.delimiter for info in infos)
    if settings.sheet is not None and not has_sheet:
        unused = "sheet"
    elif settings.delimiter != "auto" and not has_delimiter:
        unused = "delimiter"
    elif settings.header is False and not (has_sheet or has_delimiter):
        unused = "header"
    else:
        return
    raise ContentError(f"task.{unused} does not apply to this format ({infos[0].description}). Drop it.")


def _apply_format_defaults(frame: pd.DataFrame, settings: FileSettings) -> FileSettings:
    """Fill in the settings that the format implies. A log with the column names of XES and pm4py needs none."""
    defaults = {name: info_of(frame).defaults.get(name) for name in ("sequence", "time", "ties")}
    has_whole_rows = settings.pair or settings.per_step > 1 or settings.tokens in ("words", "chars")
    has_xes_names = columns_named(frame, XES_CASE) and columns_named(frame, XES_ACTIVITY)
    if has_xes_names and settings.sequence is None and not has_whole_rows:
        time = XES_TIME if columns_named(frame, XES_TIME) else None
        defaults |= {"sequence": XES_CASE, "input": XES_ACTIVITY, "time": time}
    values = settings.as_dict()
    for name, default in defaults.items():
        if default and values[name] in (None, "auto"):
            values[name] = default
    return FileSettings(**values)


def _given_kinds(frame: pd.DataFrame, schema: Schema) -> dict[Column, str]:
    """Return the kind of each column that task.numbers or task.categories names."""
    roles = schema.roles
    allowed = roles.static + roles.input if schema.is_long else roles.static
    kinds = {}
    for kind, allowed_columns in (("numbers", allowed + roles.time), ("categories", allowed)):
        for column in find_columns(frame, getattr(schema.settings, kind), kind):
            if column in kinds or column not in allowed_columns:
                raise ContentError(
                    f"task.{kind} cannot have column {column!r}. It is for static columns and the inputs of a long "
                    "table, and a column has only one kind. For other inputs, set task.tokens."
                )
            kinds[column] = kind
    return kinds


def _infer_row_layout(frame: pd.DataFrame, schema: Schema) -> InputLayout:
    """Infer the layout of a table with a sequence on each line. In a pair, each input is a sequence of its own."""
    inputs = schema.roles.input
    settings = schema.settings
    tagged = _has_tags(frame, schema.roles)
    if tagged:
        frame = split_tagged_cells(frame, schema)
    open_ended = settings.input is None and len(inputs) > 1 and not schema.is_pair
    channels_first = has_channels_first(frame, inputs[:1] if schema.is_pair else inputs, settings.channels)

    samples = [sample(frame[column], np.clip(_SAMPLE_VALUES // len(inputs), 20, 2000)) for column in inputs]
    cells = [cell for column in samples for cell in column]
    has_lists = any(map(is_list, cells))
    in_one_cell = (
        has_lists or len(inputs) == 1 or schema.is_pair or bool({"text", "list"} & set(map(cell_kind, samples)))
    )
    cell_texts = [] if has_lists else list(map(text_of, cells))
    values = [value for cell in cells for value in first_values(cell)] if in_one_cell else cells
    value_texts = list(map(text_of, values[:_SAMPLE_VALUES]))
    numeric = mostly_numeric(value_texts)

    guessed = settings.tokens == "auto"
    kind = info_of(frame).defaults.get("tokens", "auto") if guessed else settings.tokens
    are_lists_of_numbers = numeric and len(values) > len(cells)
    if kind == "auto" and in_one_cell and not has_lists and not are_lists_of_numbers:
        kind = _text_kind(inputs[0], cell_texts)
    if kind in ("words", "chars"):
        fold_case = kind == "words" or not tokens.case_has_meaning(cell_texts)
        return InputLayout(kind, settings.per_step, fold_case, tagged=tagged, open_ended=open_ended)
    if kind == "auto":
        kind = _step_kind(inputs[0], value_texts, numeric, in_one_cell)
    # In a list of words, too, a capital would mark the first one.
    distinct = set(value_texts)
    fold_case = guessed and any(text[1:] and text.istitle() and text.lower() in distinct for text in distinct)
    return InputLayout(
        kind, settings.per_step, fold_case, in_one_cell, numeric, guessed, channels_first, tagged, open_ended
    )


def _text_kind(name: Column, texts: list[str]) -> str:
    """Return "words" or "chars" for a column of text, or "auto" if the texts are written lists."""
    bracketed_count = sum(text.startswith("[") and text.endswith("]") for text in texts)
    if bracketed_count > len(texts) / 2 or all(map(is_list_literal, filter(None, texts[:20]))):
        return "auto"
    if are_measurements(texts):
        raise ContentError(f"column {name!r} holds a single number in each row, which has no order. Set task.input.")
    if tokens.has_words(texts):
        return "words"
    separated_count = sum(bool(re.search("[,;|]", text)) and not tokens.is_unspaced_script(text) for text in texts)
    return "auto" if separated_count > len(texts) / 2 else "chars"


def _step_kind(name: Column, values: list[str], numeric: bool, in_one_cell: bool) -> str:
    """Return "numbers" or "categories" for a sample of the values in a row's steps."""
    distinct = set(values)
    if numeric:
        distinct = set(filter(looks_numeric, distinct))
    repeats = len(values) >= 4 * len(distinct)
    if numeric:
        return _number_kind(name, distinct, repeats, in_one_cell)
    # Numbers with a unit would otherwise pass for categories that never repeat.
    have_decimals = sum(bool(re.search(r"\d[.,]\d", value)) for value in distinct) >= len(distinct) / 2
    are_numbers = (have_decimals and not repeats) or have_units(distinct, _MAX_NUMBERED_CATEGORIES if repeats else 0)
    return "numbers" if are_numbers else "categories"


def _number_kind(name: Column, distinct: set[str], repeats: bool, may_be_ids: bool, may_ask: bool = True) -> str:
    """Return "numbers" or "categories" for values that are written as numbers.

    Whole numbers are categories if a few of them repeat. If they `may_be_ids`, they are also categories if they fill a
    range from zero as token ids do, and other ones are refused if the caller `may_ask`.
    """
    declared = recbole_kind(name)
    if declared:
        return declared
    if not all(re.fullmatch(r"-\d{1,8}|\d{1,9}", value) for value in distinct):
        return "numbers"
    if may_be_ids and re.search(r"(^|[ _])(ids|tokens?)$", normalise_name(name)):
        return "categories"
    if len(distinct) <= _MAX_NUMBERED_CATEGORIES:
        return "categories" if repeats else "numbers"
    ids = sorted(map(int, distinct))
    if may_be_ids and ids[0] >= 0:
        if ids[0] <= 5 and ids[-1] < 2 * len(ids) and repeats:
            return "categories"
        if may_ask:
            raise ContentError(f"column {name!r} may hold ids or quantities. Set task.tokens=categories or numbers.")
    return "numbers"


def has_channels_first(frame: pd.DataFrame, inputs: list[Column], setting: str) -> bool:
    """Return True if rows with two axes are (channels, length), as in aeon and Conv1d. `setting` is task.channels."""
    shapes = []
    if len(inputs) == 1 and not info_of(frame).steps_first:
        for cell in sample(frame[inputs[0]], 200):
            with suppress(ValueError):
                shapes.append(as_array(cell).shape)
    shapes = [shape for shape in shapes if len(shape) == 2 and all(shape)]
    if setting == "first" and not shapes:
        raise ContentError(
            "task.channels=first needs one input column, with an array of two axes in each row. Drop it."
        )
    if setting != "auto" or not shapes:
        return setting == "first"

    # The number of channels cannot vary, and a row of one step has no order.
    first_sizes, second_sizes = map(set, zip(*shapes, strict=True))
    if len(first_sizes) > 1 or second_sizes == {1}:
        return False
    if len(second_sizes) > 1 or first_sizes == {1}:
        return True
    first, second = shapes[0]
    if second > first:
        raise ContentError(
            f"each row may be {second} steps of {first} values, or {first} steps of {second} values. Set "
            "task.channels=first for the former, or task.channels=last for the latter."
        )
    return False


def _has_tags(frame: pd.DataFrame, roles: Roles) -> bool:
    """Return True if each element has a label.

    A real list always counts, unless it is one-hot. Text of several words may also be a class name, so it counts only
    if it is as long as its row.
    """
    if not roles.label:
        return False
    cells = sample(frame[roles.label[0]], 200)
    try:
        tags = list(map(tagged_items, cells))
        row_lengths = [len(tagged_items(cell)) for cell in sample(frame[roles.input[0]], 200)]
    except ListError:
        return False
    tag_counts = np.array(list(map(len, tags)))
    counts_vary = np.ptp(tag_counts) > 0
    if not counts_vary and all(map(_is_one_hot, tags)):
        return False
    has_many_values = len(set(map(str, cells))) > _MAX_NUMBERED_CLASSES
    unlike_classes = all(map(is_list_literal, cells)) or counts_vary or has_many_values
    as_long_as_rows = tag_counts.max() > 1 and (tag_counts == row_lengths).mean() > 0.9
    return any(map(is_list, cells)) or bool(unlike_classes and as_long_as_rows)


def _is_one_hot(items: list[Any]) -> bool:
    return sorted(map(text_of, items)) == ["0"] * (len(items) - 1) + ["1"]


def _infer_long_table(frame: pd.DataFrame, schema: Schema, given_kinds: dict[Column, str]) -> Schema:
    """Infer the kinds of a long table's inputs, and how its times are written."""
    roles = schema.roles
    is_series = schema.settings.window
    schema = _infer_event_kinds(frame, schema, given_kinds).with_decimal_mark(frame)
    if schema.inputs_of_kind("categories") and not is_series:
        schema = replace(
            schema,
            has_valueless_events=_has_valueless_events(frame, schema),
            has_untimed_facts=_has_untimed_facts(frame, schema),
        )
    if not roles.time:
        return schema
    reader = schema.time_reader()
    reader.digits_are_numbers = any(column in given_kinds for column in roles.time)
    timeline = build_timeline(frame, schema, reader, ReadLog())
    return replace(
        schema,
        dates=reader.order,
        time_kind=time_kind_of(timeline),
        longest_step=longest_step(timeline) if is_series else None,
    )


def _infer_event_kinds(frame: pd.DataFrame, schema: Schema, given_kinds: dict[Column, str]) -> Schema:
    """Return the schema with the layout of a long table, and "numbers" or "categories" for each input."""
    inputs = schema.roles.input
    settings = schema.settings
    inferred = {}
    all_numeric = True
    for name in inputs:
        distinct = sorted(to_texts(frame[name]).unique())  # so that the order of the lines does not matter
        numeric = mostly_numeric(distinct[:: len(distinct) // 2000 + 1])
        all_numeric &= numeric
        if settings.tokens == "auto" and name not in given_kinds:
            inferred[name] = _event_kind(frame[name], distinct, numeric, schema)

    events_have_names = not all_numeric or any(map(_is_named_as_category, inputs))
    if "numbers" in inferred.values() and not events_have_names and not settings.window:
        inferred = dict.fromkeys(inferred, "numbers")  # a flag among measurements is one more channel
    kinds = [(inferred | given_kinds).get(name, settings.tokens) for name in inputs]
    layout = InputLayout(
        tokens=kinds[0] if len(set(kinds)) == 1 else "mixed",
        per_step=len(kinds),
        in_one_cell=False,
        numeric=all_numeric,
        guessed=inferred.keys() == set(inputs),
    )
    return replace(schema, layout=layout, event_kinds=kinds)


def _event_kind(column: pd.Series, distinct: list[str], numeric: bool, schema: Schema) -> str:
    """Return "numbers" or "categories" for one input column of a long table."""
    name = column.name
    settings = schema.settings
    is_label = name in schema.roles.label
    if _is_named_as_category(name):
        return "categories"
    if not numeric:
        few = FEW_NUMBERS if settings.window else np.clip(len(column) // 2, FEW_NUMBERS, _MAX_NUMBERED_CATEGORIES)
        return recbole_kind(name) or ("numbers" if have_units(distinct, few) else "categories")
    if not settings.window:
        repeats = len(distinct) <= max(FEW_NUMBERS, len(column) / 4)
        may_ask = len(schema.roles.input) == 1 or is_label
        return _number_kind(name, set(filter(looks_numeric, distinct)), repeats, may_be_ids=True, may_ask=may_ask)
    # A series holds measurements, but its label may be a class.
    if is_label and settings.regression == "auto":
        return _static_kind(column)
    return "categories" if is_label and not settings.regression else "numbers"


def _static_kind(column: pd.Series) -> str:
    """Return "numbers" or "categories". Whole numbers, such as ages, are numbers unless there are only a few."""
    distinct = to_texts(column).unique()
    if _is_named_as_category(column.name) or not mostly_numeric(distinct):
        return "numbers" if have_units(distinct) else "categories"
    are_codes = len(distinct) <= FEW_NUMBERS and not are_measurements(list(filter(looks_numeric, distinct)))
    return recbole_kind(column.name) or ("categories" if are_codes else "numbers")


def _is_named_as_category(name: Column) -> bool:
    declared = recbole_kind(name)
    return declared == "categories" if declared else is_named_as_id(name)


def _has_valueless_events(frame: pd.DataFrame, schema: Schema) -> bool:
    """Return True if a column's numbers are missing mostly in kinds of event that never have one.

    For example, an admission to hospital has no dose.
    """
    event_names = frame[schema.inputs_of_kind("categories")[0]]
    for column in schema.inputs_of_kind("numbers"):
        is_missing = pd.Series(schema.to_numbers(frame[column]), frame.index).isna()
        is_always_missing = is_missing.groupby(to_texts(event_names)).transform("all")
        if 2 * is_always_missing.sum() > is_missing.sum() > 1:
            return True
    return False


def _has_untimed_facts(frame: pd.DataFrame, schema: Schema) -> bool:
    """Return True if most sequences have a kind of event that never has a time, such as a patient's sex."""
    is_untimed = lacks_time(frame[schema.roles.time])
    if not is_untimed.any():
        return False
    sequences = frame[schema.roles.sequence]
    with_facts = sequences[is_untimed_fact(frame, schema, is_untimed)]
    return 2 * len(with_facts.drop_duplicates()) > len(sequences.drop_duplicates())


def _is_regression(frames: list[pd.DataFrame], schema: Schema) -> bool:
    roles = schema.roles
    settings = schema.settings
    label = roles.label[0] if roles.label else None
    if settings.label_pattern and (label is None or label in roles.input):
        raise ContentError("task.label_pattern needs a label column that is not an input. Set task.label, or drop it.")
    if schema.is_pair:
        return False
    if settings.regression != "auto":
        return bool(settings.regression)
    if label is None:  # the next element of a row
        return schema.layout.tokens == "numbers"
    if label in roles.input:
        return label in schema.inputs_of_kind("numbers")
    declared = info_of(frames[0]).defaults.get("regression")
    if declared is not None or recbole_kind(label) == "categories":
        return bool(declared)

    all_labels = []
    for frame in frames:
        with naming_files(info_of(frame).files):
            file_roles = match_roles(frame, schema, "training")
            labels = label_texts(frame, file_roles.label[0], settings)
        if file_roles.sequence and not settings.makes_windows_or_prefixes:  # each sequence counts once
            labels = labels[~pd.concat([labels, frame[file_roles.sequence].astype(str)], axis=1).duplicated()]
        all_labels.append(labels)
    return _are_regression_targets(pd.concat(all_labels).value_counts())


def _are_regression_targets(counts: pd.Series) -> bool:
    """Tell regression targets from classes, given how many examples have each label. Refuse if they may be either."""
    counts = counts[[label.lower() not in MISSING_MARKS for label in counts.index]]
    labels = counts.index[:: len(counts) // 2000 + 1].tolist()
    if have_units(labels):
        return True
    numbers = list(filter(looks_numeric, labels))
    if len(numbers) <= 2 or len(numbers) < 0.9 * len(labels):
        return False

    repeats = counts.mean() >= 3
    if all(number.lstrip("+-").isdecimal() for number in numbers):
        is_balanced = counts.min() >= _MIN_CLASS_BALANCE * counts.max()
        max_classes = _MAX_NUMBERED_CLASSES if is_balanced else FEW_NUMBERS
        if len(counts) <= (max_classes if repeats else 5):
            return False
    elif len(counts) > _MAX_NUMBERED_CLASSES or not repeats:
        return True
    raise ContentError(
        f"the {len(counts):,} different labels may be classes or quantities. Set task.regression=true or false."
    )
