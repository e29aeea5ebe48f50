"""Whether cells hold words, letters, categories or numbers, and whether labels are classes, quantities or tags."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from permlab.data.channels import may_be_channels
from permlab.data.files import tokens
from permlab.data.files.cells import GAPS, is_list, sample, text_of, texts
from permlab.data.files.frames import Column, declared_kind, folded, source_of
from permlab.data.files.lists import ListError, as_array, first_values, is_written_list, tagged_items
from permlab.data.files.numbers import FEW_NUMBERS, are_measurements, have_units, looks_numeric, mostly_numeric
from permlab.data.files.roles import is_named_as_id, kind_of
from permlab.data.files.schema import Layout, Roles, Schema
from permlab.data.files.settings import FileSettings
from permlab.data.lines import ContentError

_SAMPLE_VALUES = 200_000
_MOST_NUMBERED_CATEGORIES = 64
_MOST_NUMBERED_CLASSES = 20
_EVEN_CLASSES = 0.25  # the rarest class against the commonest; counts thin out towards their ends


def layout_of_rows(frame: pd.DataFrame, schema: Schema) -> Layout:
    """For a table with a sequence on each line. In a pair, each input is a sequence of its own."""
    inputs, settings = schema.roles.input, schema.settings
    channels_first = has_channels_first(frame, inputs[:1] if schema.is_pair else inputs, settings.channels)
    columns = [sample(frame[column], np.clip(_SAMPLE_VALUES // len(inputs), 20, 2000)) for column in inputs]
    cells = [cell for column in columns for cell in column]
    listed = any(map(is_list, cells))
    in_one_cell = listed or len(inputs) == 1 or schema.is_pair or bool({"text", "list"} & set(map(kind_of, columns)))
    whole_cells = [] if listed else list(map(text_of, cells))
    values = [value for cell in cells for value in first_values(cell)] if in_one_cell else cells
    names = list(map(text_of, values[:_SAMPLE_VALUES]))
    numeric = mostly_numeric(names)

    guessed = settings.tokens == "auto"
    kind = source_of(frame).defaults.get("tokens", "auto") if guessed else settings.tokens
    if kind == "auto" and in_one_cell and not listed and not (numeric and len(values) > len(cells)):
        kind = _kind_of_text(inputs[0], whole_cells)
    if kind in ("words", "chars"):
        return Layout(kind, settings.per_step, fold_case=kind == "words" or not tokens.case_has_meaning(whole_cells))
    if kind == "auto":
        kind = _kind_of_steps(inputs[0], names, numeric, in_one_cell)
    # In a list of words, too, a capital would mark the first.
    distinct = set(names)
    fold_case = guessed and any(name[1:] and name.istitle() and name.lower() in distinct for name in distinct)
    return Layout(kind, settings.per_step, fold_case, in_one_cell, numeric, guessed, channels_first)


def layout_of_events(
    frame: pd.DataFrame, roles: Roles, settings: FileSettings, given: dict[Column, str]
) -> tuple[Layout, list[str]]:
    """For a long table, with the kind of each input. Those that are `given` are the user's."""
    kinds, are_numeric = {}, []
    for name in roles.input:
        distinct = sorted(texts(frame[name]).unique())  # so that the order of the lines has no say
        numeric = mostly_numeric(distinct[:: len(distinct) // 2000 + 1])
        are_numeric.append(numeric)
        if settings.tokens != "auto" or name in given:
            continue
        is_label = name in roles.label
        if _is_named_as_category(name):
            kinds[name] = "categories"
        elif not numeric:
            few = FEW_NUMBERS if settings.window else np.clip(len(frame) // 2, FEW_NUMBERS, _MOST_NUMBERED_CATEGORIES)
            kinds[name] = declared_kind(name) or ("numbers" if have_units(distinct, few) else "categories")
        elif not settings.window:
            repeated = len(distinct) <= max(FEW_NUMBERS, len(frame) / 4)
            may_ask = len(roles.input) == 1 or is_label
            kinds[name] = _kind_of_values(
                name, set(filter(looks_numeric, distinct)), repeated, in_one_cell=True, may_ask=may_ask
            )
        elif is_label and settings.regression == "auto":  # a series holds measurements, but its label may be a class
            kinds[name] = kind_of_static(frame[name])
        else:
            kinds[name] = "categories" if is_label and not settings.regression else "numbers"
    has_names = not all(are_numeric) or any(map(_is_named_as_category, roles.input))
    if "numbers" in kinds.values() and not has_names and not settings.window:
        kinds = dict.fromkeys(kinds, "numbers")  # a flag among measurements is one more channel
    chosen = [(kinds | given).get(name, settings.tokens) for name in roles.input]
    guessed = settings.tokens == "auto" and given.keys().isdisjoint(roles.input)
    kind = chosen[0] if len(set(chosen)) == 1 else "mixed"
    return Layout(kind, len(chosen), in_one_cell=False, numeric=all(are_numeric), guessed=guessed), chosen


def kind_of_static(column: pd.Series) -> str:
    """Whole numbers, such as ages, are quantities unless they are few."""
    distinct = texts(column).unique()
    if _is_named_as_category(column.name) or not mostly_numeric(distinct):
        return "numbers" if have_units(distinct) else "categories"
    are_few_codes = len(distinct) <= FEW_NUMBERS and not are_measurements(list(filter(looks_numeric, distinct)))
    return declared_kind(column.name) or ("categories" if are_few_codes else "numbers")


def _is_named_as_category(name: Column) -> bool:
    declared = declared_kind(name)
    return declared == "categories" if declared else is_named_as_id(name)


def _kind_of_text(name: Column, cells: list[str]) -> str:
    """ "words" or "chars", or "auto" if the cells are lists."""
    bracketed = sum(text.startswith("[") and text.endswith("]") for text in cells)
    if bracketed > len(cells) / 2 or all(map(is_written_list, filter(None, cells[:20]))):
        return "auto"
    if are_measurements(cells):
        raise ContentError(f"column {name!r} holds one number a row, which has no order. Set task.input.")
    if tokens.has_words(cells):
        return "words"
    separated = sum(bool(re.search("[,;|]", text)) and not tokens.is_unspaced_script(text) for text in cells)
    return "auto" if separated > len(cells) / 2 else "chars"


def _kind_of_steps(name: Column, values: list[str], numeric: bool, in_one_cell: bool) -> str:
    distinct = set(filter(looks_numeric, set(values))) if numeric else set(values)
    repeated = len(values) >= 4 * len(distinct)
    if numeric:
        return _kind_of_values(name, distinct, repeated, in_one_cell)
    # Numbers with a unit would otherwise pass for names that never repeat.
    have_decimals = sum(bool(re.search(r"\d[.,]\d", value)) for value in distinct) >= len(distinct) / 2
    are_numbers = (have_decimals and not repeated) or have_units(distinct, _MOST_NUMBERED_CATEGORIES if repeated else 0)
    return "numbers" if are_numbers else "categories"


def _kind_of_values(name: Column, distinct: set[str], repeated: bool, in_one_cell: bool, may_ask: bool = True) -> str:
    """Whole numbers name things if there are few of them, or if they fill a range from zero as token ids do."""
    if declared := declared_kind(name):
        return declared
    if not all(re.fullmatch(r"-\d{1,8}|\d{1,9}", value) for value in distinct):
        return "numbers"
    if in_one_cell and re.search(r"(^|[ _])(ids|tokens?)$", folded(name)):
        return "categories"
    if len(distinct) <= _MOST_NUMBERED_CATEGORIES:
        return "categories" if repeated else "numbers"
    ids = sorted(map(int, distinct))
    if in_one_cell and 0 <= ids[0] <= 5 and ids[-1] < 2 * len(ids) and repeated:
        return "categories"
    if in_one_cell and ids[0] >= 0 and may_ask:
        raise ContentError(f"column {name!r} may hold ids or quantities. Set task.tokens=categories or numbers.")
    return "numbers"


def has_channels_first(frame: pd.DataFrame, inputs: list[Column], setting: str) -> bool:
    """Whether a row with two axes is (channels, length), as aeon and Conv1d have it."""
    shapes = []
    for cell in sample(frame[inputs[0]], 200) if len(inputs) == 1 and not source_of(frame).steps_first else []:
        with suppress(ValueError):
            shapes.append(as_array(cell).shape)
    shapes = [shape for shape in shapes if len(shape) == 2 and all(shape)]
    if setting == "first" and not shapes:
        raise ContentError("task.channels=first is for one column of arrays with two axes a row. Drop it.")
    if setting != "auto" or not shapes:
        return setting == "first"
    outer, inner = map(set, zip(*shapes, strict=True))
    if len(outer) > 1 or inner == {1}:
        return False
    if len(inner) > 1 or outer == {1}:  # channels cannot vary in number, and one step has no order
        return True
    steps, values = shapes[0]
    if may_be_channels(steps, values):
        raise ContentError(
            f"each row may be {values} steps of {steps} values, or {steps} steps of {values}. Set task.channels=first "
            "for the former, or task.channels=last."
        )
    return False


def has_tags(frame: pd.DataFrame, roles: Roles) -> bool:
    """Whether the label's cells are lists. As text they may be classes, unless they are as long as their rows."""
    if not roles.label:
        return False
    cells = sample(frame[roles.label[0]], 200)
    try:
        tags = list(map(tagged_items, cells))
        lengths = [len(tagged_items(cell)) for cell in sample(frame[roles.input[0]], 200)]
    except ListError:
        return False
    sizes = np.array(list(map(len, tags)))
    sizes_vary = np.ptp(sizes) > 0
    if not sizes_vary and all(map(_is_one_hot, tags)):
        return False
    are_many = len(set(map(str, cells))) > _MOST_NUMBERED_CLASSES
    unlike_classes = all(map(is_written_list, cells)) or sizes_vary or are_many
    as_long_as_rows = sizes.max() > 1 and (sizes == lengths).mean() > 0.9
    return any(map(is_list, cells)) or bool(unlike_classes and as_long_as_rows)


def _is_one_hot(items: list[Any]) -> bool:
    return sorted(map(text_of, items)) == ["0"] * (len(items) - 1) + ["1"]


def are_quantities(counts: pd.Series) -> bool:
    """Whether labels are regression targets, and not classes. `counts` says how many examples have each."""
    counts = counts[[label.lower() not in GAPS for label in counts.index]]
    labels = counts.index[:: len(counts) // 2000 + 1].tolist()
    if have_units(labels):
        return True
    numbers = list(filter(looks_numeric, labels))
    if len(numbers) <= 2 or len(numbers) < 0.9 * len(labels):
        return False
    repeated = counts.mean() >= 3
    are_whole = all(label.lstrip("+-").isdecimal() for label in numbers)
    are_even = counts.min() >= _EVEN_CLASSES * counts.max()
    most_classes = _MOST_NUMBERED_CLASSES if are_even else FEW_NUMBERS
    if are_whole and len(counts) <= (most_classes if repeated else 5):
        return False
    if not are_whole and (len(counts) > _MOST_NUMBERED_CLASSES or not repeated):
        return True
    raise ContentError(f"its {len(counts):,} labels may be classes or quantities. Set task.regression=true or false.")
