"""Sparse tables of how well each item in a history speaks for each other as the next, from the training rows."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, sparse

from permlab.data.rows import Rows

_REACH = 10  # the furthest that two items of an ordered pair lie apart
_KEPT = 100  # of each item's partners
_MOST_PAIRS = 60_000_000  # within all sets together
_MOST_DENSE = 4000  # items, for an exact linear model
_NEIGHBOURS = 32  # that each item is regressed on otherwise
_ITEMS_AT_ONCE = 2000
_RIDGE = 100.0


def item_tables(log: Rows, training: np.ndarray) -> dict[str, sparse.csr_array]:
    """Each is (items, items). `log` holds prefixes, which share their sequence's events."""
    items, count = np.asarray(log.codes)[:, 0], len(log.tokens or [])
    follows = sparse.csr_array((count, count), dtype=np.float32)
    for distance in range(1, _REACH + 1):
        later = log.lasts[training[log.lengths[training] >= distance]] + 1
        follows += tally(items[later - distance], items[later], count, count) * np.float32(distance**-0.5)
    sets = _sets(log, training)
    together = sparse.csr_array(sets.T @ sets)
    sizes = together.diagonal()
    together.setdiag(0)
    together.eliminate_zeros()
    spread = sparse.diags_array((sizes + 1) ** -0.5)
    alike = _strongest(sparse.csr_array(spread @ together @ spread))
    return {
        "follows": _strongest(follows).log1p(),
        "together": _strongest(together).log1p(),
        "alike": alike,
        "linear": _strongest(_linear_model(together, sizes, alike)),
    }


def tally(lines: np.ndarray, columns: np.ndarray, height: int, width: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(lines), np.float32), (lines, columns)), shape=(height, width))


def _sets(log: Rows, training: np.ndarray) -> sparse.csr_array:
    """(sets, items): which items each sequence has. The longest are cut into several, to bound the pairs."""
    is_known = log.are_of(training)
    is_known[log.lasts[training] + 1] = True
    events = np.flatnonzero(is_known)
    sequences = Rows(np.unique(log.origins[log.owner[events]], return_counts=True)[1])
    most, pairs = int(sequences.lengths.max()), _MOST_PAIRS * (10 if len(log.tokens or []) <= _MOST_DENSE else 1)
    while most > 2 and sequences.lengths @ np.minimum(sequences.lengths, most) > pairs:
        most //= 2
    numbers = np.cumsum(sequences.place % most == 0) - 1
    return tally(numbers, np.asarray(log.codes)[events, 0], numbers[-1] + 1, len(log.tokens or [])).sign()


def _strongest(table: sparse.csr_array, kept: int = _KEPT) -> sparse.csr_array:
    """Each line's largest values. Those that tie at the edge all go, since items' numbers are no fair way to choose."""
    table = table.copy()
    for line in np.flatnonzero(np.diff(table.indptr) > kept).tolist():
        values = table.data[table.indptr[line] : table.indptr[line + 1]]
        values[values <= np.partition(values, -kept - 1)[-kept - 1]] = 0
    table.eliminate_zeros()
    return table


def _linear_model(together: sparse.csr_array, sizes: np.ndarray, alike: sparse.csr_array) -> sparse.csr_array:
    """Ridge regression of each item on the others of a set: EASE (Steck, 2019).

    Where its dense inverse would be too large, each item is regressed on those that are most `alike`.
    """
    if len(sizes) <= _MOST_DENSE:
        inverse = linalg.inv(together.toarray() + np.diag(sizes + _RIDGE).astype(np.float32), overwrite_a=True)
        return sparse.csr_array(np.maximum(-inverse / inverse.diagonal(), 0))
    together.sort_indices()
    lines, columns, weights = map(np.concatenate, zip(*_local_fits(together, sizes, alike), strict=True))
    return sparse.csr_array((weights, (lines, columns)), shape=together.shape)


def _local_fits(
    together: sparse.csr_array, sizes: np.ndarray, alike: sparse.csr_array
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """(neighbours, their item, their weights), for items with equally many neighbours at a time."""
    nearest = _strongest(alike, _NEIGHBOURS)
    counts = np.diff(nearest.indptr)
    for count in np.unique(counts).tolist():
        equals, (first, second) = np.flatnonzero(counts == count), np.triu_indices(count, 1)
        for items in np.array_split(equals, 1 + len(equals) // _ITEMS_AT_ONCE):
            neighbours = nearest.indices[nearest.indptr[items, None] + np.arange(count)]
            gram = np.zeros((len(items), count, count), np.float32)
            gram[:, first, second] = gram[:, second, first] = values_at(
                together, neighbours[:, first], neighbours[:, second]
            )
            gram[:, np.arange(count), np.arange(count)] = sizes[neighbours] + _RIDGE
            own = np.broadcast_to(items[:, None], neighbours.shape)
            yield (
                neighbours.ravel(),
                own.ravel(),
                np.linalg.solve(gram, values_at(together, own, neighbours)[..., None]).ravel(),
            )


def values_at(table: sparse.csr_array, lines: np.ndarray, columns: np.ndarray) -> np.ndarray:
    if not lines.size:
        return np.zeros(lines.shape, np.float32)
    table.sum_duplicates()  # sorted lines are searched by halving
    return table[lines.ravel(), columns.ravel()].reshape(lines.shape)
