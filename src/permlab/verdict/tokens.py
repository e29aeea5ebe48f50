"""Features for rows of tokens.

Each feature is a function `f(rows, n_train)` that returns a matrix with one row for each of `rows`. The first `n_train`
rows are the training rows. The files in conf/panel refer to these functions by name.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from permlab.data.rows import Rows

MAX_POSITIONS = 256  # that get their own columns, from either end of a row
_MAX_PAIRS = 4_000_000  # over all training rows, counted in both directions
_TRACKED_TOKENS = 48


def counts(rows: Rows, n_train: int) -> sparse.csr_array:
    """How often each token occurs. If any training row repeats a token, also whether each token occurs."""
    matrix = _count_keys(rows, rows.owner, _codes(rows))
    return sparse.hstack([matrix, matrix.sign()], format="csr") if matrix[:n_train].max() > 1 else matrix


def repeats(rows: Rows, n_train: int) -> np.ndarray:
    """The row's length and, for each field, its number of distinct tokens and the count of its most frequent one."""
    columns = [rows.lengths]
    for field in _codes(rows).T:
        matrix = _count_keys(rows, rows.owner, field)
        columns += [np.diff(matrix.indptr), matrix.max(axis=1).toarray()]
    return np.column_stack(columns)


def ends(rows: Rows, n_train: int) -> sparse.csr_array:
    """The first and the last token, one-hot."""
    codes = _codes(rows)
    return _one_hot(rows, np.hstack([2 * codes[rows.starts], 2 * codes[rows.lasts] + 1]))


def first(rows: Rows, n_train: int) -> sparse.csr_array:
    """The first token, one-hot."""
    return _one_hot(rows, _codes(rows)[rows.starts])


def last(rows: Rows, n_train: int) -> sparse.csr_array:
    """The last token, one-hot."""
    return _one_hot(rows, _codes(rows)[rows.lasts])


def matching_ends(rows: Rows, n_train: int) -> np.ndarray:
    """Whether the first token equals the last."""
    codes = _codes(rows)
    return codes[rows.starts] == codes[rows.lasts]


def neighbours(rows: Rows, n_train: int) -> sparse.csr_array:
    """Bigram counts."""
    return _ngrams(rows, 2)


def triples(rows: Rows, n_train: int) -> sparse.csr_array:
    """Trigram counts."""
    return _ngrams(rows, 3)


def neighbours_by_zone(rows: Rows, n_train: int) -> sparse.csr_array:
    """Bigram counts within each twelfth of the row, which find a motif whose position varies a little."""
    return _ngrams(rows, 2, zones=12)


def doubles(rows: Rows, n_train: int) -> np.ndarray:
    """How often a token directly follows itself, and whether any does."""
    codes = _codes(rows)
    is_repeat = (codes == np.roll(codes, 1, 0)) & (rows.place > 0)[:, None]
    totals = np.add.reduceat(is_repeat.astype(np.float32), rows.starts)
    return np.hstack([totals, totals > 0])


def places(rows: Rows, n_train: int) -> sparse.csr_array:
    """The token at each position, one-hot. If the rows differ in length, positions also count from the end."""
    codes = _codes(rows)
    numberings = [rows.place]
    if np.ptp(rows.lengths[:n_train]):
        numberings.append(rows.lengths[rows.owner] - 1 - rows.place)
    blocks = []
    for positions in numberings:
        is_near = positions < MAX_POSITIONS
        keys = positions[is_near, None] * (codes.max() + 1) + codes[is_near]
        blocks.append(_count_keys(rows, rows.owner[is_near], keys))
    return sparse.hstack(blocks, format="csr")


def precedence(rows: Rows, n_train: int) -> sparse.csr_array:
    """For each pair of tokens, whether one first occurs before the other does, at any distance."""
    occurrences = find_occurrences(rows, n_train)
    earlier, later = ordered_pairs(occurrences, n_train)
    rank = occurrences.rank
    return _count_keys(rows, occurrences.row[later], rank[earlier] * (rank.max() + 1) + rank[later])


def spans(rows: Rows, n_train: int) -> np.ndarray:
    """The first and the last position of each of the most common tokens, as a share of the row's length.

    An absent token gets a first position after the row's end, and a last position before its start.
    """
    row, rank, first_position, last_position = find_occurrences(rows, n_train)
    is_tracked = rank < _TRACKED_TOKENS
    blocks = []
    for positions, if_absent in ((first_position, 1.2), (last_position, -0.2)):
        block = np.full((len(rows), min(_TRACKED_TOKENS, rank.max() + 1)), if_absent, np.float32)
        block[row[is_tracked], rank[is_tracked]] = (positions / rows.lengths[row])[is_tracked]
        blocks.append(block)
    return np.hstack(blocks)


def overtaking(rows: Rows, n_train: int) -> sparse.csr_array:
    """For each pair of the most common tokens, whether any occurrence of one comes before any of the other."""
    firsts, lasts = (block[:, : _TRACKED_TOKENS // 2] for block in np.hsplit(spans(rows, n_train), 2))
    return sparse.csr_array((firsts[:, :, None] < lasts[:, None]).reshape(len(rows), -1), dtype=np.float32)


class Occurrences(NamedTuple):
    """One entry for each distinct token of each row.

    Attributes:
        row: The row's index.
        rank: The token's rank by frequency in the training rows. The most common token has rank 0.
        first: The first position at which the token occurs in the row.
        last: The last such position.
    """

    row: np.ndarray
    rank: np.ndarray
    first: np.ndarray
    last: np.ndarray


def find_occurrences(rows: Rows, n_train: int) -> Occurrences:
    codes = _codes(rows)
    vocabulary_size = codes.max() + 1
    frequency = np.bincount(codes[rows.owner < n_train].ravel(), minlength=vocabulary_size)
    rank = (-frequency).argsort(kind="stable").argsort()
    keys = (rows.owner[:, None] * vocabulary_size + rank[codes]).ravel()
    positions = rows.place.repeat(codes.shape[1])
    entry = dense_ranks(keys)
    distinct_keys, firsts, lasts = np.empty((3, entry.max() + 1), np.int64)
    # Where an index repeats, the last value to be assigned stays.
    distinct_keys[entry] = keys
    firsts[entry[::-1]] = positions[::-1]
    lasts[entry] = positions
    row, token_rank = np.divmod(distinct_keys, vocabulary_size)
    return Occurrences(row, token_rank, firsts, lasts)


def ordered_pairs(occurrences: Occurrences, n_train: int) -> tuple[np.ndarray, np.ndarray]:
    """Return every pair of distinct tokens within a row, as two arrays of indices into `occurrences`.

    The token in the first array first occurs before the one in the second. Rare tokens are left out if there would be
    too many pairs.
    """
    row, rank, first_position, _ = occurrences
    is_training = row < n_train
    max_rank = rank[is_training].max() + 1
    while max_rank > 2 and (np.bincount(row[is_training & (rank < max_rank)]) ** 2).sum() > _MAX_PAIRS:
        max_rank = max_rank * 3 // 4
    kept = np.flatnonzero(rank < max_rank)
    kept = kept[np.lexsort((first_position[kept], row[kept]))]

    indices = np.arange(len(kept))
    predecessors = indices - row[kept].searchsorted(row[kept])  # how many tokens come before each one in its row
    later = indices.repeat(predecessors)
    steps_back = 1 + np.arange(len(later)) - (predecessors.cumsum() - predecessors).repeat(predecessors)
    return kept[later - steps_back], kept[later]


def dense_ranks(keys: np.ndarray) -> np.ndarray:
    """Replace each key by its rank among the distinct keys, from 0."""
    if len(keys) and 0 <= keys.min() <= keys.max() < 4 * len(keys):  # counting is much faster than sorting
        return (np.cumsum(np.bincount(keys) > 0, dtype=np.int32) - 1)[keys]
    return np.unique(keys, return_inverse=True)[1].astype(np.int32)


def _codes(rows: Rows) -> np.ndarray:
    return np.asarray(rows.codes, np.int64)


def _count_keys(rows: Rows, owners: np.ndarray, keys: np.ndarray) -> sparse.csr_array:
    """Count how often each row has each distinct key. `keys[i]` holds one key or several, of the row `owners[i]`."""
    if keys.ndim > 1:
        owners = owners.repeat(keys.shape[1])
    columns = dense_ranks(keys.ravel())
    width = int(columns.max(initial=0)) + 1
    shape = len(rows), width
    cells = len(rows) * width
    if cells <= len(columns):  # counting into a small dense table is much faster than sorting
        return sparse.csr_array(np.bincount(owners * width + columns, minlength=cells).reshape(shape), dtype=np.float32)
    return sparse.csr_array((np.ones(len(owners), np.float32), (owners.astype(np.int32), columns)), shape)


def _one_hot(rows: Rows, keys: np.ndarray) -> sparse.csr_array:
    return _count_keys(rows, np.arange(len(rows)), keys)


def _ngrams(rows: Rows, size: int, zones: int = 1) -> sparse.csr_array:
    keys = codes = _codes(rows)
    base = (codes.max() + 1) | 1  # odd, so that an overflow seldom gives two n-grams the same key
    for back in range(1, size):
        keys = keys * base + np.roll(codes, back, 0)
    if zones > 1:
        zone = rows.place * zones // rows.lengths[rows.owner]
        keys = keys + zone[:, None] * (keys.max() + 1)
    is_complete = rows.place >= size - 1
    return _count_keys(rows, rows.owner[is_complete], keys[is_complete])
