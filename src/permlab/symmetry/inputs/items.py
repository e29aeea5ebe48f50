"""Examples that are not tensors: texts, lists, dicts, permlab's `Rows`, and anything with a `reorder=` function."""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from permlab.data.rows import Rows
from permlab.errors import SettingError, describe
from permlab.settings import Limit
from permlab.spec import MAX_LENGTH
from permlab.symmetry.inputs.elements import (
    PADDING,
    STAYS,
    WHAT_TO_PASS,
    Elements,
    Options,
    has_other_orders,
    sorted_within,
)
from permlab.symmetry.inputs.padding import padding_in
from permlab.symmetry.outputs import as_array

_TEXT_JOINER = "\x1e"  # joins the texts of a row that is a dict, and stays in place like a separator


def is_list_of_items(example: Any) -> bool:
    """Return True for rows of Python objects, and False for tensors. Raise SettingError for anything else."""
    if hasattr(example, "toarray"):
        raise SettingError(
            "The rows are a sparse matrix. Pass the rows as they were before they were vectorised, and as the model, "
            "the whole pipeline."
        )
    is_list = isinstance(example, list | tuple)
    is_tuple_of_batches = type(example) is tuple and any(getattr(item, "ndim", 0) > 1 for item in example)
    if is_tuple_of_batches or not (is_list or isinstance(example, Mapping) or np.ndim(example)):
        raise SettingError(f"The example is a {type(example).__name__}. {WHAT_TO_PASS}")
    if not len(example):
        raise SettingError(f"The example has no rows. {WHAT_TO_PASS}")
    if len(getattr(example, "columns", ())) > 1:
        has_sentences = any(isinstance(cell, str) and " " in cell.strip() for cell in np.ravel(example[:100]))
        has_mixed_types = len({dtype.kind in "biuf" for dtype in example.dtypes}) > 1
        if has_sentences or has_mixed_types:
            raise SettingError(
                "The columns do not look like the steps of one sequence. Pass only the columns that are, or one column "
                'of texts. For rows with several fields, pass X.to_dict("records"). To reorder whole cells, pass '
                "X.values.tolist()."
            )
    is_numpy_or_pandas = hasattr(example, "take") and not hasattr(example, "detach")
    return is_list or (is_numpy_or_pandas and np.asarray(example[:1]).dtype.kind in "OUS")


def as_numbers(rows: Any) -> np.ndarray | None:
    """Return the rows as one numeric array, or None if they are ragged or not numeric."""
    try:
        array = as_array(rows)
    except (ValueError, TypeError, RuntimeError):
        return None
    return array if array.dtype.kind in "biuf" else None


def in_form_of(given: Any, values: np.ndarray) -> Any:
    """Return `values` as a DataFrame, a Series or an array, whichever `given` is."""
    if hasattr(given, "columns"):
        return type(given)(values, columns=given.columns)
    if hasattr(given, "iloc"):
        return type(given)(values, name=given.name)
    return values.astype(given.dtype)


class Items(Elements):
    """Rows of Python objects, in a list, a Series, a DataFrame or an array.

    A row is a text whose words or characters move, a list whose items move, or a dict that holds those. The
    `separators` stay in place, and divide a row into parts.
    """

    def __init__(self, container: Any, options: Options, separators: Sequence[Any]) -> None:
        self._container = container
        self._field = options.field
        cells: Any = container if isinstance(container, list | tuple) else np.asarray(container)
        if len(getattr(container, "columns", ())) == 1:
            cells = cells[:, 0]
        self._is_table = getattr(cells, "ndim", 1) > 1
        self._rows = list(cells)
        self._sequences = sequences = [_sequence_in(row, index, options.field) for index, row in enumerate(cells)]

        self.are_texts = any(isinstance(sequence, str) for sequence in sequences)
        if self.are_texts:
            options.refuse_all_but("texts", "separators", "field", "tokens")
            Limit(one_of=("words", "chars")).check("tokens", options.tokens)
            things = "words" if options.tokens == "words" else "characters"
            table = None
        else:
            options.refuse_all_but("a list of rows", "separators", "field", "pad", "mask")
            things = "items"
            table = cells if self._is_table else as_numbers(sequences)

        any_separator = "|".join(map(re.escape, [_TEXT_JOINER, *sorted(map(str, separators), key=len, reverse=True)]))
        token = rf"(?:(?!{any_separator})\S)+" if things == "words" else "."
        self._token_pattern = re.compile(f"({any_separator}|{token})", re.DOTALL)
        self._items = [self._token_pattern.findall(row) if isinstance(row, str) else row for row in sequences]

        staying = {_TEXT_JOINER, *separators}
        stays = [[isinstance(item, str | int | np.integer) and item in staying for item in row] for row in self._items]
        if options.field is not None:
            things += f" of {options.field!r}"
        super().__init__(list(map(_parts_between, stays)), self._reordered_row, things)
        if any(map(any, stays)):
            self.held.append("the separators")

        if table is not None:
            padding = padding_in(table, options)
            self.parts = list(np.where(padding.real, self.parts, PADDING))
            self.held += padding.held
            self.question = padding.question
        elif options.has_pad or options.has_mask:
            raise SettingError(
                "pad= and mask= are for rows of numbers that all have one length. Pass these rows without padding."
            )

    def items_of(self, row: int) -> Sequence[Any]:
        return self._items[row]

    def _reordered_row(self, index: int, order: list[int]) -> Any:
        sequence = self._sequences[index]
        items = self._items[index]
        reordered: Any = [items[position] for position in order]
        if isinstance(sequence, str):
            pieces = self._token_pattern.split(sequence)  # spaces and tokens alternate, and the spaces stay
            pieces[1::2] = reordered
            reordered = "".join(pieces)
        elif isinstance(sequence, tuple):
            reordered = tuple(reordered)
        elif not isinstance(sequence, list):
            reordered = sequence[order]

        row = self._rows[index]
        if not isinstance(row, Mapping):
            return reordered
        if self._field is not None:
            return {**row, self._field: reordered}
        return {**row, **dict(zip(_texts_in(row), reordered.split(_TEXT_JOINER), strict=True))}

    def batch(self, rows: Sequence[int], orders: Sequence[np.ndarray]) -> Any:
        reordered = super().batch(rows, orders)
        if not hasattr(self._container, "ndim"):
            return reordered
        return in_form_of(self._container, np.stack(reordered) if self._is_table else np.fromiter(reordered, object))


def _parts_between(is_separator: Any) -> np.ndarray:
    """Return the part numbers of a row whose separators stay in place."""
    return np.where(is_separator, STAYS, np.cumsum(is_separator))


def _texts_in(row: Mapping[Any, Any]) -> dict[Any, str]:
    return {key: value for key, value in row.items() if isinstance(value, str)}


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _sequence_in(row: Any, index: int, field: Any) -> Any:
    """Return the text or list whose elements move. Without `field`, the texts of a dict are joined into one."""
    if field is not None:
        if not isinstance(row, Mapping) or field not in row:
            raise SettingError(f"field={field!r} needs rows that are dicts with that key. Row {index} is {row!r:.80}.")
        row = row[field]
    elif isinstance(row, Mapping):
        for key, value in row.items():
            if _is_sequence(value):
                raise SettingError(
                    f"The rows are dicts with the keys {list(row)}. Name the key whose elements move, as in "
                    f"field={key!r}."
                )
        row = _TEXT_JOINER.join(_texts_in(row).values()) or row
    if not isinstance(row, str) and not _is_sequence(row):
        raise SettingError(f"Row {index} is a {type(row).__name__}, and not a text or a list. {WHAT_TO_PASS}")
    return row


class DataRows(Elements):
    """permlab's `Rows`. Separator tokens and times stay in place.

    `vocabularies` holds the tokens of each field, by their codes. If it is empty, the rows' own tokens are used.
    """

    def __init__(self, rows: Rows, separators: Sequence[Any], vocabularies: Sequence[Sequence[str]]) -> None:
        self._rows = rows
        if rows.tokens and not vocabularies:
            vocabularies = [rows.tokens] * rows.widths[0]
        self._vocabularies = vocabularies
        stays = np.zeros(rows.size, bool)
        if vocabularies and rows.codes is not None:
            separator_codes = [code for code, token in enumerate(vocabularies[0]) if token in separators]
            stays = np.isin(rows.codes[:, 0], separator_codes)
        # Rows may overlap, as the prefixes of a log do, so the elements cannot simply be split among them.
        parts = [_parts_between(stays[first : last + 1]) for first, last in zip(rows.starts, rows.lasts, strict=True)]
        super().__init__(parts, self._decoded_row)
        if stays.any():
            self.held.append("the separators")
        if rows.times is not None:
            self.held.append("the times")

    def batch(self, rows: Sequence[int], orders: Sequence[np.ndarray]) -> Rows:
        chosen = self._rows.take(np.array(rows))
        elements = chosen.starts[chosen.owner] + np.concatenate(orders)
        return replace(chosen.with_elements(elements, chosen.lengths), times=chosen.times)

    def _decoded_row(self, index: int, order: list[int]) -> list[Any]:
        """Return a reordered row with its tokens and values, for showing it to the user."""
        row = self.batch([index], [np.array(order)])
        columns: list[list[Any]] = [] if row.codes is None else row.codes.T.tolist()
        for field, (vocabulary, codes) in enumerate(zip(self._vocabularies, columns, strict=False)):
            columns[field] = [vocabulary[code] for code in codes]
        if row.values is not None:
            columns += row.values.T.tolist()
        return columns[0] if len(columns) == 1 else list(map(list, zip(*columns, strict=True)))


class CustomReorder(Elements):
    """An example that the function `options.reorder` rearranges.

    With `has_rows`, the example is a list of rows, or a batch that a function from `permlab.reorder` can split into
    rows. Otherwise it is a single row.
    """

    def __init__(self, example: Any, options: Options, has_rows: bool) -> None:
        options.refuse_all_but("reorder=", "reorder", "length")
        reorder: Any = options.reorder
        if not callable(reorder):
            raise SettingError(f"reorder= is a {type(reorder).__name__}: pass a function f(example, permutation).")
        join: Callable[[list[Any]], Any]
        if not has_rows:
            rows = [example]
            join = _only_row
        elif isinstance(example, list):
            rows = example
            join = list
        elif hasattr(reorder, "split_batch"):
            rows, join, reorder = reorder.split_batch(example)
        else:
            raise SettingError("With your own function in reorder=, pass a list of the rows that it reorders.")
        self._rows = rows
        self._join = join
        self._reorder = reorder
        self.takes_repeats = getattr(reorder, "takes_repeats", False)
        things = getattr(reorder, "things", f"things, by the function {getattr(reorder, '__name__', 'reorder=')}")
        super().__init__([_parts_of(row, reorder, options.length) for row in rows], self._reordered_row, things)

        reorderable = [row for row, parts in enumerate(self.parts) if has_other_orders(parts)]
        if reorderable and all(map(self._is_same_when_rotated, reorderable)):
            raise SettingError(
                "reorder= returned the same example for two different permutations. Check the function, or give an "
                "example whose elements differ."
            )

    def _is_same_when_rotated(self, row: int) -> bool:
        parts = self.parts[row]
        identity = np.arange(len(parts))
        (rotation,) = sorted_within(parts, np.roll(identity, 1)[None])
        return are_alike(self.arranged(row, identity.tolist()), self.arranged(row, rotation.tolist()))

    def _reordered_row(self, row: int, order: list[int]) -> Any:
        try:
            reordered = self._reorder(_copy_of(self._rows[row]), order)
        except SettingError:
            raise
        except Exception as error:
            raise SettingError(
                f"reorder= raised {describe(error)}. It is called with the example and a permutation, as a list."
            ) from error
        if reordered is None:
            raise SettingError("reorder= returned None. Make it return the reordered example.")
        return reordered

    def batch(self, rows: Sequence[int], orders: Sequence[np.ndarray]) -> Any:
        return self._join(super().batch(rows, orders))


def _only_row(rows: list[Any]) -> Any:
    return rows[0]


def _parts_of(row: Any, reorder: Any, length: int | None) -> Any:
    """Return a row's part numbers. A function from `permlab.reorder` finds them, and any other needs `length`."""
    found = reorder.length(row) if hasattr(reorder, "length") else length
    if found is None:
        raise SettingError("reorder= needs length=, the number of elements that it reorders.")
    if length not in (None, found):
        raise SettingError(f"length={length}, but this reorder= finds {found} elements in the example.")
    Limit(whole=(1, 4 * MAX_LENGTH)).check("length", found)
    return reorder.parts(row) if hasattr(reorder, "parts") else [0] * found


def _copy_of(example: Any) -> Any:
    """Copy the example, since the user's function may change its argument in place."""
    if type(example) in (list, tuple):
        return type(example)(map(_copy_of, example))
    if type(example) is dict:
        return {name: _copy_of(value) for name, value in example.items()}
    return example.detach().clone() if hasattr(example, "requires_grad") else copy.deepcopy(example)


def are_alike(first: Any, second: Any) -> bool:
    """Compare two nested examples by value. Objects that are not arrays, texts or numbers are compared by identity."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return are_alike(list(first.items()), list(second.items()))
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(are_alike, first, second))
    if type(first) is type(second) and (hasattr(first, "dtype") or isinstance(first, str | int | float)):
        return np.array_equal(as_array(first), as_array(second))
    return first is second
