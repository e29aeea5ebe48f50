"""Any example, with the function that reorders it."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from permlab.errors import SettingError, describe
from permlab.settings import Limit
from permlab.spec import MAX_LENGTH
from permlab.symmetry.inputs.elements import Elements, Options, has_other_orders, sorted_within
from permlab.symmetry.outputs import as_array


class Reordered(Elements):
    """An example that `has_rows` is a list of them, or a batch that a ready function can take apart."""

    def __init__(self, example: Any, options: Options, has_rows: bool) -> None:
        options.refuse_all_but("reorder=", "reorder", "length")
        reorder: Any = options.reorder
        if not callable(reorder):
            raise SettingError(f"reorder= is a {type(reorder).__name__}: pass a function f(example, permutation).")
        self._join: Callable[[list[Any]], Any] = list if has_rows else lambda rows: rows[0]
        self._rows = example if has_rows else [example]
        if has_rows and not isinstance(example, list):
            if not hasattr(reorder, "apart"):
                raise SettingError("With your own function in reorder=, pass a list of the rows that it reorders.")
            self._rows, self._join, reorder = reorder.apart(example)
        self._reorder, self.takes_repeats = reorder, getattr(reorder, "takes_repeats", False)
        things = getattr(reorder, "things", f"things, by the function {getattr(reorder, '__name__', 'reorder=')}")
        super().__init__([self._parts_of(row, options.length) for row in self._rows], self._arranged, things)
        varied = [row for row, parts in enumerate(self.parts) if has_other_orders(parts)]
        if varied and not any(map(self._changes, varied)):
            raise SettingError("reorder= gives the same example in another order. Check it, or give a varied example.")

    def _changes(self, row: int) -> bool:
        """Return True if a rotation changes this row."""
        plain = np.arange(len(self.parts[row]))
        (turned,) = sorted_within(self.parts[row], np.roll(plain, 1)[None])
        return not are_alike(self._arranged(row, plain.tolist()), self._arranged(row, turned.tolist()))

    def _parts_of(self, row: Any, length: int | None) -> Any:
        known = self._reorder.length(row) if hasattr(self._reorder, "length") else None
        if length is None and known is None:
            raise SettingError("reorder= needs length=, the number of things that it reorders.")
        if known is not None and length not in (None, known):
            raise SettingError(f"length={length}, but this reorder= finds {known} things in the example.")
        count: Any = int(length) if isinstance(length, np.integer) else known if length is None else length
        Limit(whole=(1, 4 * MAX_LENGTH)).check("length", count)
        return self._reorder.parts(row) if hasattr(self._reorder, "parts") else [0] * count

    def _arranged(self, row: int, order: list[int]) -> Any:
        try:
            made = self._reorder(_copy_of(self._rows[row]), order)
        except SettingError:
            raise
        except Exception as error:
            raise SettingError(f"reorder= raised {describe(error)}. It gets the example and a list.") from error
        if made is None:
            raise SettingError("reorder= returned None. Make it return the reordered example.")
        return made

    def batch(self, rows: Sequence[int], orders: Sequence[np.ndarray]) -> Any:
        return self._join(super().batch(rows, orders))


def _copy_of(example: Any) -> Any:
    """Copy the example, since the user's function may write to what it gets."""
    if type(example) in (list, tuple):
        return type(example)(map(_copy_of, example))
    if type(example) is dict:
        return {name: _copy_of(value) for name, value in example.items()}
    return example.detach().clone() if hasattr(example, "requires_grad") else copy.deepcopy(example)


def are_alike(this: Any, that: Any) -> bool:
    """Return True for equal examples, and False for others and for objects that cannot be compared."""
    if isinstance(this, Mapping) and isinstance(that, Mapping):
        return are_alike(list(this.items()), list(that.items()))
    if isinstance(this, list | tuple) and isinstance(that, list | tuple):
        return len(this) == len(that) and all(map(are_alike, this, that))
    if type(this) is not type(that) or not (hasattr(this, "dtype") or isinstance(this, str | int | float)):
        return this is that
    return np.array_equal(as_array(this), as_array(that))
