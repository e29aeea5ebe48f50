"""Examples of any type that come with a `reorder=` function."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from permlab.errors import SettingError, describe
from permlab.settings import Limit
from permlab.spec import MAX_LENGTH
from permlab.symmetry.inputs.elements import Elements, Options, has_other_orders, sorted_within
from permlab.symmetry.outputs import as_array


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
        elif hasattr(reorder, "apart"):
            rows, join, reorder = reorder.apart(example)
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
