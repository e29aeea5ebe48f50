"""Rows of any lengths: texts, lists of anything, dicts that hold those, and permlab's own `Rows`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from permlab.data.rows import Rows
from permlab.errors import SettingError
from permlab.settings import Limit
from permlab.symmetry.inputs.elements import PADDING, WHAT_TO_PASS, Elements, Options, divided_at
from permlab.symmetry.inputs.padding import padding_in
from permlab.symmetry.outputs import as_array

_BETWEEN_TEXTS = "\x1e"  # joins the texts of a row that is a dict


def is_list_of_items(example: Any) -> bool:
    """Return True for rows of Python objects, and False for tensors. Raise SettingError for anything else."""
    if hasattr(example, "toarray"):
        raise SettingError("The rows are a sparse matrix. Pass them before they are counted, and the whole pipeline.")
    is_list = isinstance(example, list | tuple)
    is_arguments = type(example) is tuple and any(getattr(each, "ndim", 0) > 1 for each in example)
    if is_arguments or not (is_list or isinstance(example, Mapping) or np.ndim(example)):
        raise SettingError(f"The example is a {type(example).__name__}. {WHAT_TO_PASS}")
    if not len(example):
        raise SettingError(f"The example has no rows. {WHAT_TO_PASS}")
    if len(getattr(example, "columns", ())) > 1:
        has_sentences = any(isinstance(cell, str) and " " in cell.strip() for cell in np.ravel(example[:100]))
        if has_sentences or len({dtype.kind in "biuf" for dtype in example.dtypes}) > 1:
            raise SettingError(
                "The columns do not look like the steps of one sequence. Pass those alone, or one column of texts. For "
                'rows with several fields, pass X.to_dict("records"), and to reorder whole cells, X.values.tolist().'
            )
    is_numpy_or_pandas = hasattr(example, "take") and not hasattr(example, "detach")
    return is_list or (is_numpy_or_pandas and np.asarray(example[:1]).dtype.kind in "OUS")


def as_numbers(rows: Any) -> np.ndarray | None:
    """The rows as one array of numbers, or None if they make none."""
    try:
        array = as_array(rows)
    except (ValueError, TypeError, RuntimeError):
        return None
    return array if array.dtype.kind in "biuf" else None


class Items(Elements):
    """Rows in a list, a Series, a DataFrame or an array of objects. `separators` stay, and divide a row into parts."""

    def __init__(self, container: Any, options: Options, separators: Sequence[Any]) -> None:
        self._container = container
        self._field = options.field
        cells: Any = container if isinstance(container, list | tuple) else np.asarray(container)
        if hasattr(container, "columns") and len(container.columns) == 1:
            cells = cells[:, 0]
        self._is_table = getattr(cells, "ndim", 1) > 1
        self._rows = list(cells)
        self._sequences = [_sequence_in(row, index, options.field) for index, row in enumerate(self._rows)]

        self.are_texts = are_texts = any(isinstance(each, str) for each in self._sequences)
        if are_texts:
            options.refuse_all_but("texts", "separators", "field", "tokens")
        else:
            options.refuse_all_but("a list of rows", "separators", "field", "pad", "mask")
        Limit(one_of=("words", "chars")).check("tokens", options.tokens)
        marks = "|".join(map(re.escape, [_BETWEEN_TEXTS, *sorted(map(str, separators), key=len, reverse=True)]))
        element = rf"(?:(?!{marks})\S)+" if options.tokens == "words" else "."
        self._element = re.compile(f"({marks}|{element})", re.DOTALL)
        self._items = [self._element.findall(each) if isinstance(each, str) else each for each in self._sequences]

        staying = {_BETWEEN_TEXTS, *separators}
        stays = [[isinstance(item, str | int | np.integer) and item in staying for item in row] for row in self._items]
        things = {"words": "words", "chars": "characters"}[options.tokens] if are_texts else "items"
        things += "" if options.field is None else f" of {options.field!r}"
        super().__init__([divided_at(np.array(each, bool)) for each in stays], self._arranged, things)
        if any(map(any, stays)):
            self.held.append("the separators")
        self._find_padding(None if are_texts else cells if self._is_table else as_numbers(self._sequences), options)

    def _find_padding(self, table: Any, options: Options) -> None:
        if table is not None:
            padded = padding_in(table, options)
            self.parts = list(np.where(padded.real, self.parts, PADDING))
            self.held += padded.held
            self.question = padded.question
        elif options.has_pad or options.has_mask:
            raise SettingError("pad= and mask= are for rows of numbers that have one length. Pass these unpadded.")

    def items_of(self, row: int) -> Sequence[Any]:
        return self._items[row]

    def _arranged(self, index: int, order: list[int]) -> Any:
        row = self._rows[index]
        sequence = self._sequences[index]
        moved: Any = [self._items[index][position] for position in order]
        if isinstance(sequence, str):
            pieces = self._element.split(sequence)  # the spaces stay where they are
            pieces[1::2] = moved
            moved = "".join(pieces)
        elif not isinstance(sequence, list):
            moved = tuple(moved) if isinstance(sequence, tuple) else sequence[order]
        if not isinstance(row, Mapping):
            return moved
        if self._field is not None:
            return {**row, self._field: moved}
        return {**row, **dict(zip(_texts_in(row), moved.split(_BETWEEN_TEXTS), strict=True))}

    def batch(self, rows: Sequence[int], orders: Sequence[np.ndarray]) -> Any:
        arranged = super().batch(rows, orders)
        container = self._container
        if not hasattr(container, "ndim"):
            return arranged
        cells = np.stack(arranged) if self._is_table else np.fromiter(arranged, object, len(arranged))
        return in_form_of(container, cells)


def in_form_of(given: Any, values: np.ndarray) -> Any:
    """`values` as a DataFrame, a Series or an array, like `given`."""
    if hasattr(given, "columns"):
        return type(given)(values, columns=given.columns)
    return type(given)(values, name=given.name) if hasattr(given, "iloc") else values.astype(given.dtype)


def _texts_in(row: Mapping[Any, Any]) -> dict[Any, str]:
    return {key: value for key, value in row.items() if isinstance(value, str)}


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _sequence_in(row: Any, index: int, field: Any) -> Any:
    """The text or the list whose elements move. Without `field`, the texts of a dict are joined."""
    if field is not None:
        if not isinstance(row, Mapping) or field not in row:
            raise SettingError(f"field={field!r} needs rows that are dicts with that key. Row {index} is {row!r:.80}.")
        row = row[field]
    elif isinstance(row, Mapping):
        lists = [key for key, value in row.items() if _is_sequence(value)]
        if lists:
            raise SettingError(
                f"The rows are dicts with the keys {', '.join(map(repr, row))}. Say whose elements move, as in "
                f"field={lists[0]!r}."
            )
        row = _BETWEEN_TEXTS.join(_texts_in(row).values()) or row
    if not isinstance(row, str) and not _is_sequence(row):
        raise SettingError(f"Row {index} is a {type(row).__name__}, and no text or list. {WHAT_TO_PASS}")
    return row


class DataRows(Elements):
    """`fields` holds each field's tokens by their codes, unless the rows do. Times stay where they are."""

    def __init__(self, rows: Rows, separators: Sequence[Any], fields: Sequence[Sequence[str]]) -> None:
        self._rows, self._fields = rows, fields or ([rows.tokens] * rows.widths[0] if rows.tokens else [])
        codes = [code for field in self._fields[:1] for code, token in enumerate(field) if token in separators]
        stays = np.zeros(rows.size, bool) if rows.codes is None else np.isin(rows.codes[:, 0], codes)
        spans = zip(rows.starts, rows.lasts, strict=True)
        super().__init__([divided_at(stays[first : last + 1]) for first, last in spans], self._readable)
        self.held += ["the separators"] * bool(stays.any()) + ["the times"] * (rows.times is not None)

    def batch(self, rows: Sequence[int], orders: Sequence[np.ndarray]) -> Rows:
        chosen = self._rows.take(np.array(rows))
        elements = chosen.starts[chosen.owner] + np.concatenate(orders)
        return replace(chosen.with_elements(elements, chosen.lengths), times=chosen.times)

    def _readable(self, row: int, order: list[int]) -> list[Any]:
        chosen = self.batch([row], [np.array(order)])
        columns: list[list[Any]] = [] if chosen.codes is None else chosen.codes.T.tolist()
        columns = [
            [field[code] for code in codes] for field, codes in zip(self._fields, columns, strict=False)
        ] or columns
        columns += [] if chosen.values is None else chosen.values.T.tolist()
        return columns[0] if len(columns) == 1 else list(map(list, zip(*columns, strict=True)))
