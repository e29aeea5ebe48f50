"""What may move in an example."""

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
    """What the caller said of the example."""

    axes: AxesOption = None
    mask: Any = None
    pad: Any = "auto"
    tokens: str = "words"
    separators: Sequence[Any] | None = None
    reorder: Reorder | None = None
    length: int | None = None

    @property
    def has_mask(self) -> bool:
        return self.mask is not None and self.mask is not False

    def refuse_all_but(self, form: str, *allowed: str) -> None:
        for name, value, default in zip(self._fields, self, Options(), strict=True):
            is_off = value is None or value is False
            if name not in allowed and not is_off and not (isinstance(value, str) and value == default):
                raise SettingError(f"Options such as {name}= do not go with {form}: drop it.")
        if self.has_mask and self.pad not in ("auto", None):
            raise SettingError("pad= does not go with mask=: drop one.")


class Elements:
    """The rows of an example, and the orders that they may take.

    `parts` has a number for each place of each row, and an element moves only among places with its number. A place
    with −1 stays, and one with −2 is padding. `arranged(row, order)` gives the row of that number with place k holding
    what was in place `order[k]`. The model gets a list of such rows. `things` names the elements, for reports.
    """

    takes_repeats = False  # whether an order may name an element twice
    question: str | None = None  # what the caller should say, where another reading is plausible
    is_doubtful = False  # whether the model itself speaks against this reading

    def __init__(
        self, parts: Sequence[Any], arranged: Callable[[int, list[int]], Any], things: str = "elements"
    ) -> None:
        self.parts, self.arranged, self.things = [np.array(each, dtype=int) for each in parts], arranged, things
        self.held: list[str] = []  # what stays, for people
        self.notes: list[str] = []  # what was assumed

    def batch(self, rows: Sequence[int], orders: Sequence[np.ndarray]) -> Any:
        """What the model gets for these rows in these orders."""
        return [self.arranged(row, order.tolist()) for row, order in zip(rows, orders, strict=True)]

    @property
    def longest(self) -> int:
        """The row in which most elements may move."""
        return int(np.argmax([(each >= 0).sum() for each in self.parts]))

    @property
    def kept(self) -> str:
        has_parts = any(len(np.unique(each[each >= 0])) > 1 for each in self.parts)
        return "; ".join([*self.held, *["each element within its own part"] * has_parts])

    def hold(self, fixed: Any) -> None:
        """Keep the `fixed` ones among the elements that would move."""
        places = np.asarray(list(fixed) if isinstance(fixed, set) else fixed).ravel()
        if not len(places):
            return
        count = int((self.parts[self.longest] >= 0).sum())
        if places.dtype.kind not in "iu" or places.min() < -count or places.max() >= count:
            raise SettingError(f"fixed={fixed} is not allowed: list positions from {-count} to {count - 1}.")
        for parts in self.parts:
            movable = np.flatnonzero(parts >= 0)
            parts[movable[places[(places >= -len(movable)) & (places < len(movable))]]] = STAYS
        self.held.insert(0, f"positions {places.tolist()}")


def divided_at(is_separator: np.ndarray) -> np.ndarray:
    """The parts of rows whose separators stay."""
    return np.where(is_separator, STAYS, np.cumsum(is_separator, -1))


def has_other_orders(parts: np.ndarray) -> bool:
    return bool((np.bincount(parts[parts >= 0]) > 1).any())


def sorted_within(parts: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """(orders, places): each part sorted by `keys`, which are (orders, elements that may move)."""
    movable, orders = np.flatnonzero(parts >= 0), np.tile(np.arange(len(parts)), (len(keys), 1))
    own = parts[movable]
    orders[:, movable[own.argsort(kind="stable")]] = movable[np.lexsort((keys, np.broadcast_to(own, keys.shape)))]
    return orders


def as_array(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        return (values.float() if str(values.dtype) == "torch.bfloat16" else values).numpy()
    return np.asarray(values)


def are_numbers(rows: Any) -> bool:
    """Whether they make one array of numbers."""
    try:
        arrays = list(map(as_array, rows))
    except (ValueError, TypeError, RuntimeError):
        return False
    return len({each.shape for each in arrays}) == 1 and all(each.dtype.kind in "biuf" for each in arrays)
