"""Finding rows that were cut from one series and overlap: a row's end that is another's start, beyond chance."""

import numpy as np

from permlab.data.rows import Rows

_BUCKETS = 2**20  # that symbols are counted in
_ODDS = 1000  # against one row finding a partner by chance
_AGREEMENT, _LEAST_OVERLAP = 0.9, 0.25
_ROUGH = 2.0  # bits a step; smooth curves have much the same shape wherever they are from
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def predecessors(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """For each row: the one that it overlaps most from behind, or itself, and how many steps later it starts."""
    found = _by_symbols(rows, rows.element_keys())
    if rows.values is None or rows.lengths.min() < 3:
        return found
    # Windows are often scaled one by one, which keeps only how each step compares with the one before.
    changes = np.diff(rows.values[:, 0], prepend=0)
    ratios = np.nan_to_num(changes / (np.abs(changes) + np.abs(np.roll(changes, 1)) + 1e-300))[rows.place > 1]
    shapes = np.floor(3.7 * ratios + 4.41).astype(np.uint64)  # no edge at a simple fraction
    scaled = _by_symbols(Rows(rows.lengths - 2), shapes, _ROUGH)
    return max(found, scaled, key=lambda each: np.count_nonzero(each[1]))


def _by_symbols(rows: Rows, symbols: np.ndarray, fewest_bits: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    parents, shifts = np.arange(len(rows)), np.zeros(len(rows), np.int64)
    bits, needed = surprise(rows, symbols), np.log2(_ODDS * len(symbols))
    size = max(3, int(np.ceil(needed / max(bits.mean(), 1e-3))))
    if bits.mean() < fewest_bits or size >= rows.lengths.max():
        return parents, shifts
    later, starts = _best_places(rows, symbols, size)
    earlier = rows.owner[starts]
    shared = Rows(np.minimum(rows.lasts[earlier] + 1 - starts, rows.lengths[later]))
    own = rows.starts[later][shared.owner] + shared.place
    agrees = symbols[own] == symbols[starts[shared.owner] + shared.place]
    count, evidence = (np.bincount(shared.owner, each, len(later)) for each in (agrees, agrees * bits[own]))
    holds = (count >= _AGREEMENT * shared.lengths) & (evidence >= needed) & (earlier != later)
    holds &= shared.lengths >= _LEAST_OVERLAP * rows.lengths[later]
    parents[later[holds]], shifts[later[holds]] = earlier[holds], rows.place[starts[holds]]
    return parents, shifts


def surprise(rows: Rows, symbols: np.ndarray) -> np.ndarray:
    """Of each element, in bits. One that repeats the last is only as surprising as its repeats are rare."""
    buckets = (symbols % np.uint64(_BUCKETS)).astype(np.int32)
    repeats = (symbols == np.roll(symbols, 1)) & (rows.place > 0)
    counts, repeated = np.bincount(buckets), np.bincount(buckets, repeats)
    return -np.log2(np.where(repeats, repeated[buckets] / counts[buckets], counts[buckets] / len(symbols)))


def _best_places(rows: Rows, symbols: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose first `size` symbols stand inside a row too, and the element at which the most of that is left."""
    runs = symbols[: len(symbols) - size + 1].copy()
    for step in range(1, size):
        runs *= _MULTIPLIER
        runs += symbols[step : len(runs) + step]
    left = (rows.lengths[rows.owner] - rows.place)[: len(runs)]
    long_enough = np.flatnonzero(rows.lengths >= size)
    heads, inner = runs[rows.starts[long_enough]], np.flatnonzero((left >= size) & (rows.place[: len(runs)] > 0))
    known = np.unique(heads)
    inner = inner[known[known.searchsorted(runs[inner]) % len(known)] == runs[inner]]
    inner = inner[(-left[inner]).argsort(kind="stable")]
    found, first = np.unique(runs[inner], return_index=True)
    has_place = np.isin(heads, found)
    return long_enough[has_place], inner[first[found.searchsorted(heads[has_place])]]


def series_of(parents: np.ndarray, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row: the first row of its series, and the step of the series at which it starts."""
    doublings = range(len(parents).bit_length())
    ancestors, lowest = parents, parents
    for _ in doublings:
        ancestors, lowest = ancestors[ancestors], np.minimum(lowest, lowest[ancestors])
    is_first = lowest[ancestors] == np.arange(len(parents))  # a series that repeats itself is a ring, and is cut there
    ancestors, steps = np.where(is_first, np.arange(len(parents)), parents), np.where(is_first, 0, shifts)
    for _ in doublings:
        ancestors, steps = ancestors[ancestors], steps + steps[ancestors]
    return ancestors, steps
