"""The order in which rows usually hold their tokens."""

import heapq

import numpy as np

_NEARLY_SORTED, _STRAY_ROW = 0.2, 1 / 3  # shares of the steps between neighbours that go against the usual order


def usual_ranks(codes: np.ndarray, lengths: np.ndarray, size: int) -> np.ndarray:
    """A rank for each code below `size`, from rows that lie end to end in `codes`.

    Codes go by their mean relative place, or by the rows' own order if all or nearly all of them follow one.
    """
    owner = np.repeat(np.arange(len(lengths)), lengths)
    place = np.arange(len(codes)) - (np.cumsum(lengths) - lengths)[owner]
    counts, sums = (np.bincount(codes, weights, size) for weights in (None, (place + 0.5) / lengths[owner]))
    ranks = np.where(counts > 0, sums / np.maximum(counts, 1), 0.5).argsort(kind="stable").argsort()
    follows = np.flatnonzero((place > 0) & (codes != np.roll(codes, 1)))
    steps = np.column_stack([codes[follows - 1], codes[follows]]).astype(np.int64)
    falls = ranks[steps[:, 0]] > ranks[steps[:, 1]]
    if falls.sum() > _STRAY_ROW * len(falls):
        return ranks
    exact = _ranks_that_keep(steps, ranks)
    if (exact[steps[:, 0]] < exact[steps[:, 1]]).all():
        return exact
    if falls.mean() > _NEARLY_SORTED:
        return ranks
    rows = owner[follows]
    is_tidy = np.bincount(rows, falls)[rows] <= _STRAY_ROW * np.bincount(rows)[rows]
    return _ranks_that_keep(steps[is_tidy], ranks)


def _ranks_that_keep(steps: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """As near to `ranks` as keeping each (earlier, later) pair in its commoner direction allows."""
    size = len(ranks)
    keys, counts = np.unique(steps[:, 0] * size + steps[:, 1], return_counts=True)
    count_of = dict(zip(keys.tolist(), counts.tolist(), strict=True))
    after, waits = [list[int]() for _ in range(size)], [0] * size
    for key, count in count_of.items():
        earlier, later = divmod(key, size)
        if count > count_of.get(later * size + earlier, 0):
            after[earlier].append(later)
            waits[later] += 1
    ready, order = sorted((ranks[code], code) for code in range(size) if not waits[code]), list[int]()
    by_rank = iter(ranks.argsort().tolist())
    while len(order) < size:
        # With none ready there is a cycle, which is broken at its usually earliest code.
        code = heapq.heappop(ready)[1] if ready else next(each for each in by_rank if waits[each] > 0)
        waits[code] = -1
        order.append(code)
        for later in after[code]:
            waits[later] -= 1
            if not waits[later]:
                heapq.heappush(ready, (ranks[later], later))
    return np.argsort(order)
