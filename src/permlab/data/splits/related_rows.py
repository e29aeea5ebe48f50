"""Finding related rows: overlapping windows of one series, and near-copies.

A learner that was fitted on one such row can know the other's label by heart, so a split must not divide them.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from permlab.data.rows import ELEMENTS_IN_CACHE, Rows, mix_bits
from permlab.data.splits.grouping import group_sizes, repeats_are_usual

MIN_RELATED_SHARE = 0.05  # a smaller share of related rows is ignored
_MAX_VALUES = 20_000_000  # rows beyond this many values are not searched
_ODDS = 1000  # against a row finding a partner by chance

# Overlapping windows
_MIN_OVERLAP = 0.25  # as a share of the later row
_MIN_AGREEMENT = 0.9  # the share of equal elements within an overlap
_MIN_BITS_PER_SLOPE = 2.0  # smooth curves have much the same slopes wherever they come from
_BUCKETS = 2**20  # in which the symbols are counted
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

# Near-copies
_MAX_COMPARED_ROWS = 50_000
_PROBES = 300  # rows whose neighbours show whether a full search is worthwhile
_COMMON_SHARE = 0.25  # if this share of the probes has near-copies, _LENIENT_ODDS are enough
_LENIENT_ODDS = 10
_SKETCH_WIDTH = 64
_NEIGHBOURS = 48
_MAX_NEAR_COPIES = 32  # of one row
_MIN_GAP = 1.25  # the nearest other row must be this many times as far away as the furthest near-copy
_MAX_DISTANCE = 0.7  # to a near-copy, as a share of the typical distance between rows
_DISTANCES_AT_ONCE = 2**22


class RelatedRows(NamedTuple):
    """Which rows are related. Each row is an interval on a common axis, and related rows are those that intersect.

    Attributes:
        first: Where each row's interval begins.
        last: Where it ends. Near-copies share a single point.
        groups: Equal for rows that are related, directly or through other rows.
        description: Completes a sentence that starts with "rows". It is empty for windows that permlab cut itself.
    """

    first: np.ndarray
    last: np.ndarray
    groups: np.ndarray
    description: str = ""

    @property
    def are_windows(self) -> bool:
        return bool((self.last > self.first).any())

    def take(self, rows: np.ndarray) -> "RelatedRows":
        return RelatedRows(self.first[rows], self.last[rows], self.groups[rows], self.description)

    def among(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return, for each of `rows`, whether it is related to any of the `others`."""
        others = others[self.first[others].argsort()]
        furthest_end = np.append(-1, np.maximum.accumulate(self.last[others]))
        started_others = self.first[others].searchsorted(self.last[rows], "right")
        return furthest_end[started_others] >= self.first[rows]


def find_related_rows(rows: Rows) -> RelatedRows | None:
    """Look for overlapping windows, and failing that for near-copies. Return None if few rows are either."""
    copies = rows.copies()
    if len(rows) < 20 or repeats_are_usual(copies):
        return None
    distinct = np.sort(np.unique(copies, return_index=True)[1])
    distinct = distinct[rows.lengths[distinct].cumsum() * sum(rows.widths) <= _MAX_VALUES]
    searched = rows if len(distinct) == len(rows) else rows.take(distinct)
    symbols = _Symbols(searched, [piece.element_keys().astype(np.uint32) for piece in searched.pieces()])

    groups, first = _series_and_starts(*_find_predecessors(symbols))
    last = first + searched.lengths - 1
    description = "overlap another window of their series"
    if _related_share(groups) < MIN_RELATED_SHARE:
        groups = _near_copy_groups(symbols)
        first = last = np.zeros_like(groups)
        description = "are near-copies of another row"
    if _related_share(groups) < MIN_RELATED_SHARE:
        return None

    # Each copy of a row takes that row's result. A row that was not searched is related only to its copies.
    results = np.zeros((3, copies.max() + 1), np.int64)
    results[0] = len(rows) + np.arange(results.shape[1])
    results[:, copies[distinct]] = groups, first, last
    groups, first, last = results[:, copies]
    offsets = groups * (last.max() + 1)  # each group gets its own part of the axis
    return RelatedRows(offsets + first, offsets + last, groups, description)


def _related_share(groups: np.ndarray) -> float:
    return (group_sizes(groups) > 1).mean()


# Overlapping windows: the start of one row recurs inside another, with more agreement than chance explains.


class _Symbols:
    """An integer for each element of some rows, with the information that each carries, in bits."""

    def __init__(self, rows: Rows, pieces: list[np.ndarray]) -> None:
        self.rows = rows
        self.values = np.concatenate(pieces)
        pieces.clear()  # they are large
        self._repeats_previous = self.values == np.roll(self.values, 1)
        self._repeats_previous[rows.starts] = False

        buckets = self.values % _BUCKETS
        counts = np.bincount(buckets)
        repeats = np.bincount(buckets[self._repeats_previous], minlength=len(counts))
        self._bits = np.zeros((2, len(counts)))
        used = np.flatnonzero(counts)  # a small file leaves nearly all buckets empty
        counts = counts[used]
        repeats = repeats[used]
        # A symbol that repeats the one before it is only as surprising as such repeats are rare.
        bits = -np.log2([counts / len(buckets), repeats.clip(1) / counts])
        self._bits[:, used] = bits
        self.total_bits = np.sum(bits * [counts - repeats, repeats])

    def bits(self, elements: np.ndarray) -> np.ndarray:
        return self._bits[self._repeats_previous[elements].astype(int), self.values[elements] % _BUCKETS]

    def ngram_hashes(self, starts: np.ndarray, size: int) -> np.ndarray:
        """Hash the `size` symbols that begin at each of `starts`."""
        hashes = np.zeros(len(starts), np.uint64)
        for step in range(size):
            hashes *= _HASH_MULTIPLIER
            hashes += self.values[step:].take(starts)
        return hashes


def _find_predecessors(symbols: _Symbols) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each row, the row that it continues (or itself), and how many steps after that row it starts."""
    rows = symbols.rows
    by_values = _match_symbols(symbols)
    if rows.values is None or rows.lengths.min() < 3:
        return by_values
    slopes = _Symbols(Rows(rows.lengths - 2), list(map(_relative_slopes, rows.pieces())))
    by_slopes = _match_symbols(slopes, _MIN_BITS_PER_SLOPE)
    return max(by_values, by_slopes, key=lambda found: np.count_nonzero(found[1]))


def _relative_slopes(rows: Rows) -> np.ndarray:
    """Quantise how each change compares with the one before. Standardising each window leaves that unchanged."""
    changes = np.diff(np.asarray(rows.values)[:, 0], prepend=0)
    sizes = np.abs(changes)
    ratios = np.nan_to_num(changes / (sizes + np.roll(sizes, 1) + 1e-300))[rows.place > 1]
    return (3.7 * ratios + 4.41).astype(np.uint32)  # odd constants, so that no simple fraction lies on a bin's edge


def _match_symbols(symbols: _Symbols, min_bits: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """Do the work of `_find_predecessors` for one kind of symbol, if those carry `min_bits` each on average."""
    rows = symbols.rows
    values = symbols.values
    predecessors = np.arange(len(rows))
    shifts = np.zeros_like(predecessors)
    mean_bits = symbols.total_bits / len(values)
    needed_bits = np.log2(_ODDS * len(values))
    ngram_size = max(3, int(np.ceil(needed_bits / max(mean_bits, 1e-3))))
    if mean_bits < min_bits or ngram_size >= rows.lengths.max():
        return predecessors, shifts

    later, starts = _recurring_starts(symbols, ngram_size)
    earlier = rows.lasts.searchsorted(starts)
    overlaps = Rows(np.minimum(rows.lasts[earlier] + 1 - starts, rows.lengths[later]))
    in_later = rows.starts[later][overlaps.owner] + overlaps.place
    in_earlier = starts[overlaps.owner] + overlaps.place
    agrees = values[in_later] == values[in_earlier]
    agreeing_elements = np.bincount(overlaps.owner, agrees, len(later))
    agreeing_bits = np.bincount(overlaps.owner, agrees * symbols.bits(in_later), len(later))

    is_match = (
        (earlier != later)
        & (overlaps.lengths >= _MIN_OVERLAP * rows.lengths[later])
        & (agreeing_elements >= _MIN_AGREEMENT * overlaps.lengths)
        & (agreeing_bits >= needed_bits)
    )
    matched = later[is_match]
    predecessors[matched] = earlier[is_match]
    shifts[matched] = (starts - rows.starts[earlier])[is_match]
    return predecessors, shifts


def _recurring_starts(symbols: _Symbols, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows whose first `size` symbols recur inside a row, and the element at which they do.

    Of several occurrences, the one that is furthest from its row's end is taken, since it gives the longest overlap.
    """
    rows = symbols.rows
    long_enough = np.flatnonzero(rows.lengths >= size)
    prefixes = symbols.ngram_hashes(rows.starts[long_enough], size)
    known_prefixes = pd.Index(prefixes).unique()

    found = []
    offset = 0
    for lengths in np.array_split(rows.lengths, 1 + len(symbols.values) // ELEMENTS_IN_CACHE):
        piece = Rows(lengths)
        starts = offset + np.flatnonzero((piece.place > 0) & (piece.place + size <= lengths[piece.owner]))
        found.append(starts[known_prefixes.get_indexer(symbols.ngram_hashes(starts, size)) >= 0])
        offset += lengths.sum()
    starts = np.concatenate(found)

    row_ends = rows.lasts[rows.lasts.searchsorted(starts)]
    starts = starts[(starts - row_ends).argsort(kind="stable")]
    ngrams, best = np.unique(symbols.ngram_hashes(starts, size), return_index=True)
    recurs = np.isin(prefixes, ngrams)
    return long_enough[recurs], starts[best[ngrams.searchsorted(prefixes[recurs])]]


def _series_and_starts(predecessors: np.ndarray, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Follow the predecessors by pointer doubling. Return each row's earliest ancestor, and the steps since that."""
    rows = np.arange(len(predecessors))
    doublings = range(len(rows).bit_length())

    # A periodic series forms a cycle, which is cut at its lowest row.
    ancestors = lowest = predecessors
    for _ in doublings:
        lowest = np.minimum(lowest, lowest[ancestors])
        ancestors = ancestors[ancestors]
    is_first = lowest[ancestors] == rows

    ancestors = np.where(is_first, rows, predecessors)
    steps = np.where(is_first, 0, shifts)
    for _ in doublings:
        steps = steps + steps[ancestors]
        ancestors = ancestors[ancestors]
    return ancestors, steps


# Near-copies: a few rows that lie far closer to each other than to the rows around them.


def _near_copy_groups(symbols: _Symbols) -> np.ndarray:
    """Return, for each row, the lowest index among it and its near-copies."""
    rows = symbols.rows
    groups = np.arange(len(rows))
    bits_per_row = symbols.total_bits / len(rows)
    if bits_per_row / 2 < np.log2(_ODDS * len(rows)):  # such short rows are half alike by chance
        return groups

    compared = groups[:_MAX_COMPARED_ROWS]
    sketches = _sketches(rows.take(compared))
    probes = np.random.default_rng(0).permutation(compared)[:_PROBES]
    share = (group_sizes(_cluster(sketches, probes, _ODDS))[probes] > 1).mean()
    if share < MIN_RELATED_SHARE:
        return groups
    groups[:_MAX_COMPARED_ROWS] = _cluster(sketches, compared, _ODDS if share < _COMMON_SHARE else _LENIENT_ODDS)
    if rows.classes is None or rows.per_element:
        return groups

    # A cluster that holds a third of its class is taken for the class itself, whose rows may well be alike.
    is_a_class = 3 * group_sizes(groups) > group_sizes(rows.targets)[groups]
    return np.where(is_a_class, np.arange(len(rows)), groups)


def _sketches(rows: Rows) -> np.ndarray:
    """Return a short vector for each row. Distances between these approximate those between the rows."""
    parts = []
    positions = rows.place[:, None]
    if rows.values is not None:
        values = np.nan_to_num(rows.values - np.nanmean(rows.values, 0))
        values /= np.maximum(values.std(0), 1e-300)
        channels = values.shape[1]
        parts.append(_hash_features(rows, positions * channels + np.arange(channels), values))
    if rows.codes is not None:
        fields = np.arange(rows.codes.shape[1], dtype=np.uint64)
        keys = mix_bits(rows.codes.astype(np.uint64) + (fields << 32))
        mean_length = rows.lengths.mean()
        if np.ptp(rows.lengths):
            # An insertion shifts all later positions, so compare n-grams that are long enough to be rare.
            size = int(np.log(16 * mean_length) / np.log(max(2, rows.codes.max() + 1))) + 1
            keys = np.sum([mix_bits(np.roll(keys, lag, 0) + lag) * (positions >= lag) for lag in range(size)], axis=0)
        else:
            keys = keys + positions.astype(np.uint64)
        features = (mix_bits(keys) >> 1).astype(np.int64)
        parts.append(_hash_features(rows, features, np.sqrt(mean_length / rows.lengths)[rows.owner, None]))
    return np.hstack(parts).astype(np.float32)


def _hash_features(rows: Rows, features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The hashing trick: each element's features add their weights to one column of its row, with a hashed sign."""
    signs = 1.0 - 2 * (mix_bits(features.astype(np.uint64)) & 1)
    cells = rows.owner[:, None] * _SKETCH_WIDTH + features % _SKETCH_WIDTH
    return np.bincount(cells.ravel(), (signs * weights).ravel(), len(rows) * _SKETCH_WIDTH).reshape(len(rows), -1)


def _cluster(sketches: np.ndarray, queried: np.ndarray, odds: float) -> np.ndarray:
    """Find the near-copies of the `queried` rows. Return, for each row, the lowest index in its cluster.

    By chance alone, about one row in `odds` seems to have near-copies.
    """
    count = len(sketches)
    clusters = np.arange(count)
    neighbours = min(_NEIGHBOURS, count // 2)
    max_copies = min(_MAX_NEAR_COPIES, count // 10)
    if not max_copies:
        return clusters

    # All distances here are squared.
    sketches = sketches - sketches.mean(0)
    norms = (sketches**2).sum(1)
    typical_distance = 2 * np.median(norms) + 1e-30
    dimensions = int(sketches.any(0).sum())
    for rows in np.array_split(queried, 1 + len(queried) * count // _DISTANCES_AT_ONCE):
        distances = norms - 2 * sketches[rows] @ sketches.T  # a row's own norm is added once its nearest are known
        distances[np.arange(len(rows)), rows] = np.inf
        nearest = distances.argpartition(neighbours, axis=1)[:, :neighbours]
        distances = np.take_along_axis(distances, nearest, 1) + norms[rows, None]
        nearest = np.take_along_axis(nearest, distances.argsort(1), 1)
        log_distances = np.log(np.maximum(np.sort(distances) / typical_distance, 1e-5)) / 2

        copy_counts = _count_near_copies(log_distances, max_copies, dimensions, odds)
        itself = rows[:, None]
        members = np.where(np.arange(neighbours) < copy_counts[:, None], nearest, itself)
        np.minimum.at(clusters, members, members.min(1, keepdims=True).clip(max=itself))
    return clusters[clusters]


def _count_near_copies(log_distances: np.ndarray, max_copies: int, dimensions: int, odds: float) -> np.ndarray:
    """Return how many of each row's neighbours come before its least likely gap, or 0 if no gap stands out.

    Among points scattered in d dimensions, neighbour j + 1 is g times as far as neighbour j with probability g^(−jd).
    The neighbours beyond the gap give an estimate of d, as in Levina and Bickel (2004).
    """
    counts = np.arange(1, 1 + max_copies)
    to_furthest = log_distances[:, -1:] - log_distances[:, :-1]
    sums_beyond = np.fliplr(np.fliplr(to_furthest).cumsum(1))[:, counts]
    inverse_dimension = np.maximum(sums_beyond / (to_furthest.shape[1] - counts), 1 / max(1, dimensions))
    gaps = np.diff(log_distances)[:, :max_copies]
    surprise = counts * gaps / inverse_dimension - 2 * np.log(counts)
    surprise *= (gaps >= np.log(_MIN_GAP)) & (log_distances[:, :max_copies] <= np.log(_MAX_DISTANCE))
    return np.where(surprise.max(1) >= np.log(odds), 1 + surprise.argmax(1), 0)
