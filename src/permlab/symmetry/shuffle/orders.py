"""The reorderings that each row is tried in, and smaller ones that are made from a reordering."""

import numpy as np
from numpy.random import Generator

from permlab.phrases import counted
from permlab.symmetry.inputs.elements import PADDING, sorted_within
from permlab.symmetry.shuffle.trials import Trials


class UsualOrders:
    """Each row as it is, its shuffles, its reversal, and shuffles that move elements at most 1, 2, 4 ... positions.

    `kinds` says which of a row's orders are of which kind.
    """

    def __init__(self, trials: Trials, shuffles: int) -> None:
        self._trials = trials
        self._shuffles = shuffles
        longest = int((trials.elements.parts[trials.elements.longest] >= 0).sum())
        self._limits = [2**power for power in range(longest.bit_length()) if 2**power < longest - 1]
        self.kinds = {"shuffled": slice(1, 1 + shuffles), "reversed": slice(1 + shuffles, 2 + shuffles)}
        for column, limit in enumerate(self._limits, 2 + shuffles):
            self.kinds[f"moved at most {counted(limit, 'position')}"] = slice(column, column + 1)

    def of(self, row: int) -> np.ndarray:
        source = self._trials.source("orders", row)
        return trial_orders(self._trials.elements.parts[row], self._shuffles, self._limits, source)


def trial_orders(parts: np.ndarray, shuffles: int, limits: list[int], source: Generator) -> np.ndarray:
    """(orders, positions): the row as it is, its shuffles, its reversal, and a shuffle within each limit."""
    positions = np.arange((parts >= 0).sum())
    # An element passes another only if that lies at most `limit` positions on, so none moves further.
    near = [positions + (limit + 1) * source.random(len(positions)) for limit in limits]
    return sorted_within(parts, np.array([positions, *source.random((shuffles, len(positions))), -positions, *near]))


def rotations(parts: np.ndarray) -> np.ndarray:
    """(orders, positions): the row as it is, and rotations in which every element visits every position of its part."""
    members = [np.flatnonzero(parts == part) for part in np.unique(parts[parts >= 0])]
    orders = np.tile(np.arange(len(parts)), (max(map(len, members), default=1), 1))
    for positions in members:
        orders[:, positions] = [np.roll(positions, -step) for step in range(len(orders))]
    return orders


def window_orders(parts: np.ndarray, windows: np.ndarray, source: Generator) -> np.ndarray:
    """(orders, positions): the row as it is, and with each window of its real positions shuffled.

    A window of one position is swapped with another of its part.
    """
    positions = np.cumsum(parts != PADDING)[parts >= 0] - 1
    part_of = parts[parts >= 0]
    keys = np.tile(positions.astype(float), (1 + len(windows), 1))
    for own, (first, last) in zip(keys[1:], windows, strict=True):
        inside = np.flatnonzero((first <= positions) & (positions <= last))
        own[inside] = first + (last - first) * source.random(len(inside))
        others = np.flatnonzero(np.isin(part_of, part_of[inside]) & (positions != first))
        if first == last and len(others):
            pair = [inside[0], source.choice(others)]
            own[pair] = own[pair[::-1]]
    return sorted_within(parts, keys)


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
