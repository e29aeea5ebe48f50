"""Finding rows that were cut from one series and overlap: a row's end that is another's start, beyond chance."""

import numpy as np
import pandas as pd

from permlab.data.rows import ELEMENTS_IN_CACHE, Rows

_BUCKETS = 2**20  # that symbols are counted in
_ODDS = 1000  # against one row finding a partner by chance
_AGREEMENT, _LEAST_OVERLAP = 0.9, 0.25
_ROUGH = 2.0  # bits a step; smooth curves have much the same shape wherever they are from
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Symbols:
    """A number for each element of some rows, and how surprising each is."""

    def __init__(self, rows: Rows, numbers: list[np.ndarray]) -> None:
        self.rows = rows
        self.numbers = np.concatenate(numbers)
        numbers.clear()  # they are large
        self._repeats = self.numbers == np.roll(self.numbers, 1)
        self._repeats[rows.starts] = False
        buckets = self.numbers % _BUCKETS
        counts = np.bincount(buckets)
        repeated = np.bincount(buckets[self._repeats], minlength=len(counts))
        self._bits = np.zeros((2, len(counts)))
        used = np.flatnonzero(counts)  # a small file leaves nearly all empty
        counts, repeated = counts[used], repeated[used]
        # One that repeats the last is only as surprising as its repeats are rare.
        self._bits[:, used] = bits = -np.log2([counts / len(buckets), repeated.clip(1) / counts])
        self.total_bits = np.sum(bits * [counts - repeated, repeated])

    @classmethod
    def of_elements(cls, rows: Rows) -> "Symbols":
        return cls(rows, [piece.element_keys().astype(np.uint32) for piece in rows.pieces()])

    def bits(self, elements: np.ndarray) -> np.ndarray:
        return self._bits[self._repeats[elements].astype(int), self.numbers[elements] % _BUCKETS]

    def runs(self, starts: np.ndarray, size: int) -> np.ndarray:
        """A hash of the `size` symbols from each of `starts`."""
        hashes = np.zeros(len(starts), np.uint64)
        for step in range(size):
            hashes *= _MULTIPLIER
            hashes += self.numbers[step:].take(starts)
        return hashes


def predecessors(symbols: Symbols) -> tuple[np.ndarray, np.ndarray]:
    """For each row: the one that it overlaps most from behind, or itself, and how many steps later it starts."""
    rows, found = symbols.rows, _by_symbols(symbols)
    if rows.values is None or rows.lengths.min() < 3:
        return found
    scaled = _by_symbols(Symbols(Rows(rows.lengths - 2), list(map(_shapes, rows.pieces()))), _ROUGH)
    return max(found, scaled, key=lambda each: np.count_nonzero(each[1]))


def _shapes(rows: Rows) -> np.ndarray:
    """How each step compares with the one before, which is all that stays when windows are scaled one by one."""
    changes = np.diff(np.asarray(rows.values)[:, 0], prepend=0)
    ratios = np.nan_to_num(changes / (np.abs(changes) + np.abs(np.roll(changes, 1)) + 1e-300))[rows.place > 1]
    return (3.7 * ratios + 4.41).astype(np.uint32)  # no edge at a simple fraction


def _by_symbols(symbols: Symbols, fewest_bits: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    rows, numbers = symbols.rows, symbols.numbers
    parents, shifts = np.arange(len(rows)), np.zeros(len(rows), np.int64)
    mean_bits, needed = symbols.total_bits / len(numbers), np.log2(_ODDS * len(numbers))
    size = max(3, int(np.ceil(needed / max(mean_bits, 1e-3))))
    if mean_bits < fewest_bits or size >= rows.lengths.max():
        return parents, shifts
    later, starts = _best_places(symbols, size)
    earlier = rows.lasts.searchsorted(starts)
    shared = Rows(np.minimum(rows.lasts[earlier] + 1 - starts, rows.lengths[later]))
    own = rows.starts[later][shared.owner] + shared.place
    agrees = numbers[own] == numbers[starts[shared.owner] + shared.place]
    count, evidence = (np.bincount(shared.owner, each, len(later)) for each in (agrees, agrees * symbols.bits(own)))
    holds = (count >= _AGREEMENT * shared.lengths) & (evidence >= needed) & (earlier != later)
    holds &= shared.lengths >= _LEAST_OVERLAP * rows.lengths[later]
    parents[later[holds]] = earlier[holds]
    shifts[later[holds]] = (starts - rows.starts[earlier])[holds]
    return parents, shifts


def _best_places(symbols: Symbols, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose first `size` symbols stand inside a row too, and the element at which the most of that is left."""
    rows = symbols.rows
    long_enough = np.flatnonzero(rows.lengths >= size)
    heads = symbols.runs(rows.starts[long_enough], size)
    known = pd.Index(heads).unique()
    inner, first = [], 0
    for lengths in np.array_split(rows.lengths, 1 + len(symbols.numbers) // ELEMENTS_IN_CACHE):
        piece = Rows(lengths)
        starts = first + np.flatnonzero((piece.place > 0) & (piece.place + size <= lengths[piece.owner]))
        inner.append(starts[known.get_indexer(symbols.runs(starts, size)) >= 0])
        first += lengths.sum()
    places = np.concatenate(inner)
    places = places[(places - rows.lasts[rows.lasts.searchsorted(places)]).argsort(kind="stable")]
    found, best = np.unique(symbols.runs(places, size), return_index=True)
    has_place = np.isin(heads, found)
    return long_enough[has_place], places[best[found.searchsorted(heads[has_place])]]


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
