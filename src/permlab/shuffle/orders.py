"""The reorderings that each row is tried in, and smaller ones that are made from a reordering."""

import numpy as np
from numpy.random import Generator

from permlab.adapters.parts import PADDING, sorted_within


def reaches(longest: int) -> list[int]:
    """1, 2, 4 and so on, as far as they are less than a whole shuffle."""
    return [2**power for power in range(longest.bit_length()) if 2**power < longest - 1]


def trial_orders(parts: np.ndarray, shuffles: int, limits: list[int], source: Generator) -> np.ndarray:
    """(orders, places): the row as it is, its shuffles, its reversal, and a shuffle within each limit."""
    places = np.arange((parts >= 0).sum())
    # An element passes another only if that lies at most `limit` places on, so none moves further.
    near = [places + (limit + 1) * source.random(len(places)) for limit in limits]
    return sorted_within(parts, np.array([places, *source.random((shuffles, len(places))), -places, *near]))


def window_orders(parts: np.ndarray, windows: np.ndarray, source: Generator) -> np.ndarray:
    """(orders, places): the row as it is, and with each window of its real places shuffled."""
    places, (first, last) = np.cumsum(parts != PADDING)[parts >= 0] - 1, windows.T[..., None]
    drawn = first + (last - first) * source.random((len(windows), len(places)))
    return sorted_within(parts, np.vstack([places, np.where((first <= places) & (places <= last), drawn, places)]))


def size_of(order: np.ndarray) -> tuple[int, int]:
    """How many elements move, and how far in all."""
    distances = np.abs(order - np.arange(len(order)))
    return int((distances > 0).sum()), int(distances.sum())


def smaller_orders(order: np.ndarray, parts: np.ndarray, source: Generator) -> list[np.ndarray]:
    """Some that may do what `order` does: single swaps, and `order` with some elements put back."""
    plain, movable = np.arange(len(order)), np.flatnonzero(parts >= 0)
    moved = np.flatnonzero(order != plain)
    neighbours = [(movable[at], movable[at + 1]) for at in source.integers(len(movable) - 1, size=2)]
    found, (one, other) = [], source.choice(moved, 2, replace=False)
    for first, second in [*neighbours, *((at, order[at]) for at in source.choice(moved, 2)), (one, other)]:
        found.append(swap := plain.copy())
        swap[first], swap[second] = second, first
    for share in (2, 2, 4, len(moved)):
        found.append(partly := order.copy())
        for home in source.choice(moved, max(1, len(moved) // share), replace=False):
            partly[partly == home], partly[home] = partly[home], home
    allowed = {each.tobytes(): each for each in found if (parts[each] == parts).all()}
    return [each for each in allowed.values() if (0, 0) < size_of(each) < size_of(order)]
