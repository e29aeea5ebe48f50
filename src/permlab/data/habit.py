"""The order in which rows usually hold their tokens."""

import heapq
from graphlib import CycleError, TopologicalSorter

import numpy as np


def habitual_ranks(codes: np.ndarray, lengths: np.ndarray, size: int) -> np.ndarray:
    """A rank for each code below `size`, from rows that lie end to end in `codes`.

    Codes go by their mean relative place. If no two rows contradict each other, sorting changes none of them.
    """
    place = np.arange(len(codes)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    counts = np.bincount(codes, minlength=size)
    sums = np.bincount(codes, (place + 0.5) / np.repeat(lengths, lengths), minlength=size)
    means = np.where(counts > 0, sums / np.maximum(counts, 1), 0.5)
    ranks = means.argsort(kind="stable").argsort()
    follows = np.flatnonzero((place > 0) & (codes != np.roll(codes, 1)))
    steps = np.unique(codes[follows - 1].astype(np.int64) * size + codes[follows])
    earlier, later = np.divmod(steps, size)
    if np.isin(later * size + earlier, steps).any():
        return ranks
    return _ranks_that_keep(earlier.tolist(), later.tolist(), ranks)


def _ranks_that_keep(earlier: list[int], later: list[int], ranks: np.ndarray) -> np.ndarray:
    """As near to `ranks` as keeping each pair in its order allows, or `ranks` if no order keeps them all."""
    graph: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(range(len(ranks)), ()))
    for first, second in zip(earlier, later, strict=True):
        graph.add(second, first)
    try:
        graph.prepare()
    except CycleError:
        return ranks
    ready, order = list[tuple[int, int]](), []
    while graph.is_active():
        for code in graph.get_ready():
            heapq.heappush(ready, (ranks[code], code))
        order.append(heapq.heappop(ready)[1])
        graph.done(order[-1])
    return np.argsort(order)
