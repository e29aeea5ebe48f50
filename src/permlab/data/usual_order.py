"""The order in which rows usually hold their tokens, by which a blind learner sorts them."""

import heapq

import numpy as np

from permlab.data.rows import Rows

# Both are shares of the pairs of neighbouring tokens that go against the usual order.
_NEARLY_SORTED = 0.2
_UNSORTED = 1 / 3


def usual_ranks(codes: np.ndarray, lengths: np.ndarray, size: int) -> np.ndarray:
    """Return a rank for each code below `size`. `codes` holds rows of these `lengths`, end to end.

    If all or nearly all rows follow one order, the ranks are that order. Otherwise they go by each code's mean
    relative position.
    """
    rows = Rows(lengths)
    counts = np.bincount(codes, minlength=size)
    sums = np.bincount(codes, (rows.place + 0.5) / lengths[rows.owner], size)
    ranks = np.where(counts, sums / np.maximum(counts, 1), 0.5).argsort(kind="stable").argsort()

    changes = np.flatnonzero((rows.place > 0) & (codes != np.roll(codes, 1)))
    earlier = codes[changes - 1].astype(np.int64)
    later = codes[changes]
    is_inverted = ranks[earlier] > ranks[later]
    if is_inverted.sum() > _UNSORTED * len(changes):
        return ranks
    exact = _topological_ranks(earlier, later, ranks)
    if (exact[earlier] < exact[later]).all():
        return exact
    if is_inverted.mean() > _NEARLY_SORTED:
        return ranks

    # Try again without the few rows that are far from sorted.
    owner = rows.owner[changes]
    is_kept = (np.bincount(owner, is_inverted) <= _UNSORTED * np.bincount(owner))[owner]
    return _topological_ranks(earlier[is_kept], later[is_kept], ranks)


def _topological_ranks(earlier: np.ndarray, later: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Sort the codes topologically, with each pair of neighbours in its commoner direction. `ranks` break the ties."""
    size = len(ranks)
    pairs, counts = np.unique(earlier * size + later, return_counts=True)
    count_of = dict(zip(pairs.tolist(), counts.tolist(), strict=True))
    successors: list[list[int]] = [[] for _ in range(size)]
    waiting_for = [0] * size  # how many predecessors of each code are yet to be ranked
    for pair, count in count_of.items():
        first, second = divmod(pair, size)
        if count > count_of.get(second * size + first, 0):
            successors[first].append(second)
            waiting_for[second] += 1

    ready = sorted((ranks[code], code) for code in range(size) if not waiting_for[code])
    # When no code is ready there is a cycle, which is broken at the waiting code with the lowest rank.
    waiting = (code for code in ranks.argsort().tolist() if waiting_for[code] > 0)
    result = np.empty_like(ranks)
    for rank in range(size):
        code = heapq.heappop(ready)[1] if ready else next(waiting)
        result[code] = rank
        waiting_for[code] = -1
        for successor in successors[code]:
            waiting_for[successor] -= 1
            if not waiting_for[successor]:
                heapq.heappush(ready, (ranks[successor], successor))
    return result
