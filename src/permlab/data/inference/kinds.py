"""Whether cells hold words, letters, categories or numbers, and whether labels are classes, amounts or tags."""

import re
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from permlab.channels import may_be_channels
from permlab.data.cells import tokenising
from permlab.data.cells.times import NO_TIME, are_numbers, stamps_of
from permlab.data.cells.values import NOT_AVAILABLE, are_measurements, is_list, looks_numeric, mostly_numeric, text_of
from permlab.data.cells.written_lists import ListError, as_list, first_values, is_written_list, tagged_items
from permlab.data.file_settings import FileSettings
from permlab.data.inference.roles import is_named_as_id, kind_of
from permlab.data.schema import Layout, Roles
from permlab.data.table import Table, folded

_SAMPLE_VALUES = 200_000
_MOST_NUMBERED_CATEGORIES, _SURELY_CLASSES, _FEW_NUMBERS = 64, 20, 10
_AMOUNT_WITH_UNIT = re.compile(r"[$€£¥] ?-?\d[\d.,]*|[$€£¥]?-?\d+[.,]\d+ ?\D{0,5}")


def layout_of_rows(table: Table, roles: Roles, settings: FileSettings) -> tuple[Layout, list[str]]:
    """For a table with a sequence in each row, with any warning. In a pair, each input is a sequence of its own."""
    per_step, inputs = settings.per_step, roles.every_input
    channels_first, remarks = has_channels_first(table, roles.inputs[0], settings.channels)
    columns = [table.sample(index, max(20, min(2000, _SAMPLE_VALUES // len(inputs)))) for index in inputs]
    cells = [cell for column in columns for cell in column]
    guessed, listed = settings.tokens == "auto", any(map(is_list, cells))
    chosen = (table.declared.tokens or "auto") if guessed else settings.tokens
    is_one_column = len(inputs) == 1 or len(roles.inputs) > 1
    in_one_cell = listed or is_one_column or not {"text", "list"}.isdisjoint(map(kind_of, columns))
    texts = [] if listed else list(map(text_of, cells))
    values = [value for cell in cells for value in first_values(cell)] if in_one_cell else cells
    names = list(map(text_of, values[:_SAMPLE_VALUES]))
    numeric = mostly_numeric(names)
    if chosen == "auto" and in_one_cell and not listed and not (numeric and len(values) > len(cells)):
        chosen = _kind_of_text(table, inputs[0], texts)
    if chosen in ("words", "chars"):
        return Layout(chosen, per_step, fold_case=chosen == "words" or not tokenising.case_has_meaning(texts)), remarks
    if chosen == "auto":
        chosen = _kind_of_steps(table, inputs[0], names, numeric, in_one_cell)
    # In a list of words, too, a capital would mark the first.
    distinct = set(names)
    fold_case = guessed and any(len(name) > 1 and name.istitle() and name.lower() in distinct for name in distinct)
    return Layout(chosen, per_step, fold_case, in_one_cell, numeric, guessed, channels_first), remarks


def layout_of_events(
    table: Table, roles: Roles, settings: FileSettings, given: dict[int, str]
) -> tuple[Layout, list[str]]:
    """For a long table, with the kind of each input. Those that are `given` are the user's."""
    inputs, kinds, numeric = roles.inputs[0], {}, []
    for index in inputs:
        # Different values, in order, so that the order of the lines has no say.
        distinct = sorted(set(table.texts(index)))
        numeric.append(mostly_numeric(distinct[:: len(distinct) // 2000 + 1]))
        if settings.tokens == "auto" and index not in given and settings.window:
            kinds[index] = _kind_in_series(
                table, index, distinct, numeric[-1], settings.regression if index == roles.label else True
            )
        elif settings.tokens == "auto" and index not in given:
            stands_alone = len(inputs) == 1 or index == roles.label
            kinds[index] = _kind_of_events(table, index, distinct, numeric[-1], stands_alone)
    has_names = not all(numeric) or any(_is_named_as_category(table, index) for index in inputs)
    if (
        "numbers" in kinds.values() and not has_names and not settings.window
    ):  # a flag among measurements is one more channel
        kinds = dict.fromkeys(kinds, "numbers")
    chosen = [(kinds | given).get(index, settings.tokens) for index in inputs]
    tokens = chosen[0] if len(set(chosen)) == 1 else "mixed"
    guessed = settings.tokens == "auto" and given.keys().isdisjoint(inputs)
    return Layout(tokens, len(inputs), in_one_cell=False, numeric=all(numeric), guessed=guessed), chosen


def kind_of_static(table: Table, index: int) -> str:
    """Whole numbers, such as ages, are amounts unless they are few."""
    distinct = sorted(set(table.texts(index)))
    if _is_named_as_category(table, index) or not mostly_numeric(distinct):
        return "numbers" if _have_units(distinct, _FEW_NUMBERS) else "categories"
    are_few_codes = len(distinct) <= _FEW_NUMBERS and not are_measurements([*filter(looks_numeric, distinct)])
    return table.declared_kind(index) or ("categories" if are_few_codes else "numbers")


def kind_of_times(table: Table, index: int, settings: FileSettings) -> str:
    stamps = stamps_of(table.sample(index))
    stamps = stamps[~stamps.isin(NO_TIME)]
    return "numbers" if len(stamps) and not settings.time_format and are_numbers(stamps) else "dates"


def _is_named_as_category(table: Table, index: int) -> bool:
    declared = table.declared_kind(index)
    return declared == "categories" if declared else is_named_as_id(table, index)


def _have_units(distinct: list[str], few: int) -> bool:
    """Amounts with a unit are to be refused as numbers, and not pass for names, unless they are `few`."""
    with_units = sum(bool(_AMOUNT_WITH_UNIT.fullmatch(name)) for name in distinct)
    return with_units > len(distinct) / 2 and len(distinct) > few


def _kind_of_events(table: Table, index: int, distinct: list[str], numeric: bool, stands_alone: bool) -> str:
    if _is_named_as_category(table, index):
        return "categories"
    if not numeric:
        have_units = _have_units(distinct, min(_MOST_NUMBERED_CATEGORIES, max(_FEW_NUMBERS, len(table) // 2)))
        return table.declared_kind(index) or ("numbers" if have_units else "categories")
    repeated = len(distinct) <= max(_FEW_NUMBERS, len(table) / 4)
    return _kind_of_values(table, index, set(filter(looks_numeric, distinct)), repeated, True, may_ask=stands_alone)


def _kind_in_series(table: Table, index: int, distinct: list[str], numeric: bool, is_amount: bool | str) -> str:
    """Numbers are measurements, but for a label with a few whole ones."""
    if not numeric or _is_named_as_category(table, index):
        return _kind_of_events(table, index, distinct, numeric, stands_alone=False)
    return kind_of_static(table, index) if is_amount == "auto" else "numbers" if is_amount else "categories"


def _kind_of_text(table: Table, index: int, texts: list[str]) -> str:
    if texts[0][:1] + texts[0][-1:] == "[]" or all(is_written_list(text) for text in texts[:20] if text):
        return "auto"
    if are_measurements(texts):
        raise table.error(f"column {table.name(index)} holds one number a row, which has no order. Set task.input.")
    if tokenising.has_words(texts):
        return "words"
    separated = sum(bool(re.search("[,;|]", text)) and not tokenising.is_unspaced_script(text) for text in texts)
    return "auto" if separated > len(texts) / 2 else "chars"


def _kind_of_steps(table: Table, index: int, names: list[str], numeric: bool, in_one_cell: bool) -> str:
    distinct = set(filter(looks_numeric, names)) if numeric else set(names)
    repeated = len(names) >= 4 * len(distinct)
    if numeric:
        return _kind_of_values(table, index, distinct, repeated, in_one_cell)
    # Amounts with a unit or a currency sign would otherwise pass for names that never repeat.
    have_decimals = sum(bool(re.search(r"\d[.,]\d", name)) for name in distinct) >= len(distinct) / 2
    return "numbers" if have_decimals and not repeated else "categories"


def _kind_of_values(
    table: Table, index: int, distinct: set[str], repeated: bool, in_one_cell: bool, may_ask: bool = True
) -> str:
    """Whole numbers name things if there are few of them, or if they fill a range from zero as token ids do."""
    if declared := table.declared_kind(index):
        return declared
    if not all(name.removeprefix("-").isdecimal() and len(name) < 10 for name in distinct):
        return "numbers"
    if in_one_cell and table.names and re.search(r"(^|[ _])(ids|tokens?)$", folded(table.names[index])):
        return "categories"
    if len(distinct) <= _MOST_NUMBERED_CATEGORIES:
        return "categories" if repeated else "numbers"
    ids = sorted(map(int, distinct))
    if not in_one_cell or ids[0] < 0:
        return "numbers"
    if ids[0] <= 5 and ids[-1] < 2 * len(ids) and repeated:
        return "categories"
    if not may_ask:
        return "numbers"
    raise table.error(f"column {table.name(index)} may hold ids or amounts. Set task.tokens=categories or numbers.")


def has_channels_first(table: Table, inputs: list[int], setting: str) -> tuple[bool, list[str]]:
    """Whether a row with two axes is (channels, length), as aeon and Conv1d have it, and what to say of that."""
    shapes = []
    for cell in table.sample(inputs[0], 200) if len(inputs) == 1 and not table.declared.steps_first else []:
        with suppress(ValueError):
            shapes.append(cell.shape if isinstance(cell, np.ndarray) else np.array(as_list(cell), dtype=object).shape)
    shapes = [shape for shape in shapes if len(shape) == 2 and all(shape)]
    if setting == "first" and not shapes:
        raise table.error("task.channels=first is for one column of arrays with two axes a row. Drop it.")
    outer, inner = ({shape[axis] for shape in shapes} for axis in (0, 1))
    if setting != "auto" or len(outer) != 1 or max(inner) == 1:
        return setting == "first", []
    if len(inner) > 1 or outer == {1}:  # channels cannot vary in number, and one step has no order
        return True, ["Each row is read as (channels, length)."]
    (steps,), (values,) = outer, inner
    warning = (
        f"Warning: each row is read as {steps} steps of {values} values (task.channels=last). If it is {values} steps "
        f"of {steps}, set task.channels=first."
    )
    return False, [warning] if may_be_channels(steps, values) else []


def has_tags(table: Table, roles: Roles) -> bool:
    """Whether the label's cells are lists. As text they may be classes, unless they are as long as their rows."""
    if roles.label is None or roles.sequence is not None:
        return False
    cells, inputs = table.sample(roles.label, 200), table.sample(roles.inputs[0][0], 200)
    try:
        tags = list(map(tagged_items, cells))
        sizes, lengths = np.array(list(map(len, tags))), np.array([len(tagged_items(cell)) for cell in inputs])
    except ListError:
        return False
    sizes_vary = np.ptp(sizes) > 0
    if not sizes_vary and all(map(_is_one_hot, tags)):
        return False
    unlike_classes = all(map(is_written_list, cells)) or sizes_vary or len(set(map(str, cells))) > _SURELY_CLASSES
    as_long_as_rows = sizes.max() > 1 and (sizes == lengths).mean() > 0.9
    return any(map(is_list, cells)) or bool(unlike_classes and as_long_as_rows)


def _is_one_hot(items: list[Any]) -> bool:
    return sorted(map(text_of, items)) == ["0"] * (len(items) - 1) + ["1"]


def are_amounts(table: Table, labels: list[str]) -> bool:
    """`labels` has one for each example."""
    counts = Counter(label for label in labels if label.lower() not in NOT_AVAILABLE)
    numbers = [label for label in counts if looks_numeric(label)]
    if len(numbers) <= 2 or len(numbers) < 0.9 * len(counts):
        return False
    repeated = len(labels) >= 3 * len(counts)
    whole = all(label.lstrip("+-").isdecimal() for label in numbers)
    if whole and len(counts) <= (_SURELY_CLASSES if repeated else 5):
        return False
    if not whole and (len(counts) > _SURELY_CLASSES or not repeated):
        return True
    raise table.error(f"its {len(counts):,} labels may be classes or amounts. Set task.regression=true or false.")
