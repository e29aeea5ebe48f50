"""What may move in an example, and what the caller said about that."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from permlab.errors import SettingError

STAYS, PADDING = -1, -2  # in place of a part's number
WHAT_TO_PASS = (
    "Pass a (batch, length, ...) tensor or array with a length of at least 2, a dict of the model's inputs that holds "
    "one, or a list of texts or of lists. For another layout, say what moves with axes= or reorder=."
)

AxesOption = int | Sequence[int] | Mapping[str, int | Sequence[int]] | None
Reorder = Callable[[Any, list[int]], Any]


class Options(NamedTuple):
    """The keywords of `audit` and `shuffle_test` that describe the example."""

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

    def refuse_all_but(self, form: str, *allowed: str) -> None:
        """Raise SettingError if an option was given that an example of this `form` has no use for."""
        for name, value, default in zip(self._fields, self, Options(), strict=True):
            is_off = value is None or value is False
            if name not in allowed and not is_off and not (isinstance(value, str) and value == default):
                raise SettingError(f"Options such as {name}= do not go with {form}: drop it.")
        if self.has_mask and self.has_pad:
            raise SettingError("pad= does not go with mask=: drop one.")


class Elements:
    """The rows of an example, and the orders that they may take. An `Adapter` returns it from `elements`.

    Args:
        parts: For each row, a number for each position. An element moves only among the positions with its number. A
            position with −1 stays, and one with −2 is padding.
        arranged: `arranged(row, order)` returns the row with that index, where position k holds what was at position
            `order[k]`. The model gets a list of such rows.
        things: What reports call the elements.

    Example:
        >>> rows = [["a", "b", "c"]]
        >>> elements = permlab.Elements([[0, 0, -1]], lambda row, order: [rows[row][k] for k in order], "letters")
        >>> elements.arranged(0, [1, 0, 2])
        ['b', 'a', 'c']
    """

    are_texts = False
    takes_repeats = False  # whether an order may name an element twice
    question: str | None = None  # what the caller should say, where the rows may be padded
    channels_question: str | None = None  # the same, where axis 1 may hold channels

    def __init__(
        self, parts: Sequence[Any], arranged: Callable[[int, list[int]], Any], things: str = "elements"
    ) -> None:
        self.parts = [np.array(each, dtype=int) for each in parts]
        self.arranged = arranged
        self.things = things
        self.held: list[str] = []  # what stays, in words
        self.notes: list[str] = []  # what was assumed

    def batch(self, rows: Sequence[int], orders: Sequence[np.ndarray]) -> Any:
        """What the model gets for these rows in these orders."""
        return [self.arranged(row, order.tolist()) for row, order in zip(rows, orders, strict=True)]

    def items_of(self, row: int) -> Sequence[Any]:
        """The element at each position of a row, or nothing if the row is not a plain sequence of them."""
        length = len(self.parts[row])
        whole = self.arranged(row, list(range(length)))
        return whole if isinstance(whole, list) and len(whole) == length else ()

    @property
    def longest(self) -> int:
        """The row in which most elements may move."""
        return int(np.argmax([(each >= 0).sum() for each in self.parts]))

    @property
    def kept(self) -> str:
        has_parts = any(len(np.unique(each[each >= 0])) > 1 for each in self.parts)
        return "; ".join([*self.held, "each element within its own part"] if has_parts else self.held)

    def hold(self, fixed: Any) -> None:
        """Keep the `fixed` positions in place. They are counted among those that would move."""
        positions = np.asarray(list(fixed) if isinstance(fixed, set) else fixed).ravel()
        if not len(positions):
            return
        count = int((self.parts[self.longest] >= 0).sum())
        if positions.dtype.kind not in "iu" or positions.min() < -count or positions.max() >= count:
            raise SettingError(f"fixed={fixed} is not allowed: list positions from {-count} to {count - 1}.")
        for parts in self.parts:
            movable = np.flatnonzero(parts >= 0)
            in_row = positions[(positions >= -len(movable)) & (positions < len(movable))]
            parts[movable[in_row]] = STAYS
        self.held.insert(0, f"positions {positions.tolist()}")


def divided_at(is_separator: np.ndarray) -> np.ndarray:
    """The parts of a row whose separators stay."""
    return np.where(is_separator, STAYS, np.cumsum(is_separator, -1))


def has_other_orders(parts: np.ndarray) -> bool:
    return bool((np.bincount(parts[parts >= 0]) > 1).any())


def sorted_within(parts: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Orders (count, positions) that sort each part by `keys`, which are (count, elements that may move)."""
    movable = np.flatnonzero(parts >= 0)
    part_of = parts[movable]
    orders = np.tile(np.arange(len(parts)), (len(keys), 1))
    by_key = np.lexsort((keys, np.broadcast_to(part_of, keys.shape)))
    orders[:, movable[part_of.argsort(kind="stable")]] = movable[by_key]
    return orders
