"""The description of what may move in a model's input, and the caller's options that shape it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from permlab.errors import SettingError

# In `Elements.parts`, these mark the positions that belong to no part.
STAYS = -1
PADDING = -2

WHAT_TO_PASS = (
    "Pass a (batch, length, ...) tensor or array with a length of at least 2, a dict of the model's inputs that holds "
    "one, or a list of texts or of lists. For another layout, say what moves with axes= or reorder=."
)

AxesOption = int | Sequence[int] | Mapping[str, int | Sequence[int]] | None
Reorder = Callable[[Any, list[int]], Any]


class Options(NamedTuple):
    """The keyword arguments of `audit` and `shuffle_test` that describe the input. See `audit` for each."""

    axes: AxesOption = None
    mask: Any = None
    pad: Any = "auto"
    tokens: str = "words"
    separators: Sequence[Any] | None = None
    reorder: Reorder | None = None
    length: int | None = None
    field: Any = None

    @property
    def has_mask(self) -> bool:
        return self.mask is not None and self.mask is not False

    @property
    def has_pad(self) -> bool:
        return self.pad not in ("auto", None)

    def refuse_all_but(self, input_kind: str, *allowed: str) -> None:
        """Raise SettingError if the caller gave an option other than the `allowed` ones, since it would be ignored."""
        for name, value, default in zip(self._fields, self, Options(), strict=True):
            is_unset = value is None or value is False or (isinstance(value, str) and value == default)
            if not is_unset and name not in allowed:
                raise SettingError(f"Remove {name}=: it is among the options that do not go with {input_kind}.")
        if self.has_mask and self.has_pad:
            raise SettingError("pad= and mask= both say where the padding is. Give only one of them.")


class Elements:
    """The rows of a model's input, and the orders that they may take. `Adapter.elements` returns one.

    Args:
        parts: For each row, a part number for each position. An element moves only among the positions that have its
            number. A position with −1 stays where it is, and one with −2 is padding.
        arranged: A function `arranged(row, order)`. It returns the row with index `row`, reordered so that position k
            holds the element that was at position `order[k]`. The model is called with a list of such rows.
        things: What reports call the elements, such as "words".

    Attributes:
        parts: The argument, with a NumPy array for each row.
        held: Phrases that name what stays in place, such as "the separators". Reports list them.
        notes: Sentences that state what was assumed about the input. Reports show them.
        are_texts: Whether the rows are texts.
        takes_repeats: Whether `arranged` accepts an order that names an element twice.
        question: If the rows may hold padding that nothing marks, a message that asks for `pad=`.
        channels_question: If axis 1 may hold channels and not positions, a message that asks for `axes=`.

    Example:
        >>> rows = [["a", "b", "c"]]
        >>> elements = permlab.Elements([[0, 0, -1]], lambda row, order: [rows[row][k] for k in order], "letters")
        >>> elements.arranged(0, [1, 0, 2])
        ['b', 'a', 'c']
    """

    are_texts = False
    takes_repeats = False
    question: str | None = None
    channels_question: str | None = None

    def __init__(
        self, parts: Sequence[Any] | np.ndarray, arranged: Callable[[int, list[int]], Any], things: str = "elements"
    ) -> None:
        self.parts = [np.array(row, int) for row in parts]
        self.arranged = arranged
        self.things = things
        self.held: list[str] = []
        self.notes: list[str] = []

    def batch(self, rows: Sequence[int], orders: Sequence[np.ndarray]) -> Any:
        """Return the model's input for these rows, each in its own order."""
        return [self.arranged(row, order.tolist()) for row, order in zip(rows, orders, strict=True)]

    def items_of(self, row: int) -> Sequence[Any]:
        """Return the element at each position of a row, or an empty sequence if the row is not a plain list of them."""
        length = len(self.parts[row])
        items = self.arranged(row, list(range(length)))
        return items if isinstance(items, list) and len(items) == length else ()

    @property
    def longest(self) -> int:
        """The index of the row with the most elements that may move."""
        return int(np.argmax(list(map(count_movable, self.parts))))

    @property
    def kept(self) -> str:
        """A description of everything that stays in place, for reports."""
        has_several_parts = any(len(np.unique(row[row >= 0])) > 1 for row in self.parts)
        return "; ".join([*self.held, "each element within its own part"] if has_several_parts else self.held)

    def hold(self, fixed: Any) -> None:
        """Keep the `fixed` positions in place. They are counted among the positions that would otherwise move."""
        positions = np.ravel(list(fixed) if isinstance(fixed, set) else fixed)
        if not len(positions):
            return
        count = max(map(count_movable, self.parts))
        if positions.dtype.kind not in "iu" or not _in_range(positions, count).all():
            raise SettingError(f"fixed={fixed} is not allowed: list positions from {-count} to {count - 1}.")
        for parts in self.parts:
            movable = movable_positions(parts)
            parts[movable[positions[_in_range(positions, len(movable))]]] = STAYS
        self.held.insert(0, f"positions {positions.tolist()}")


def _in_range(indices: np.ndarray, length: int) -> np.ndarray:
    return (indices >= -length) & (indices < length)


def movable_positions(parts: np.ndarray) -> np.ndarray:
    return np.flatnonzero(parts >= 0)


def count_movable(parts: np.ndarray) -> int:
    return len(movable_positions(parts))


def has_other_orders(parts: np.ndarray) -> bool:
    """Return True if some part of a row has at least two elements."""
    return bool((np.bincount(parts[parts >= 0]) > 1).any())


def sorted_within(parts: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return orders (count, positions) that sort each part of a row by `keys`, which are (count, movable elements)."""
    movable = movable_positions(parts)
    part_of = parts[movable]
    orders = np.tile(np.arange(len(parts)), (len(keys), 1))
    by_key = np.lexsort((keys, np.broadcast_to(part_of, keys.shape)))
    orders[:, movable[part_of.argsort(kind="stable")]] = movable[by_key]
    return orders
