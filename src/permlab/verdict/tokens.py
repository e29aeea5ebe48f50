"""Features of rows of tokens. Each function takes the rows and how many of them, from the first, are for training."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from permlab.data.rows import Rows

_MOST_PAIRS = 4_000_000  # in all training rows together, counted both ways round
MOST_PLACES = 256  # from either end
_TRACKED_TOKENS = 48


def _tally(rows: Rows, owners: np.ndarray, keys: np.ndarray) -> sparse.csr_array:
    """How often each row has each key. `keys` has a row, of one key or several, for each of `owners`."""
    owners, columns = np.repeat(owners, keys.shape[1] if keys.ndim > 1 else 1), ranks_of(keys.ravel())
    shape = len(rows), int(columns.max(initial=0)) + 1
    if shape[0] * shape[1] <= len(columns):  # counting is far quicker than sorting
        return sparse.csr_array(
            np.bincount(owners * shape[1] + columns, minlength=math.prod(shape)).reshape(shape), dtype=np.float32
        )
    return sparse.csr_array((np.ones(len(owners), np.float32), (owners.astype(np.int32), columns)), shape=shape)


def ranks_of(keys: np.ndarray) -> np.ndarray:
    """Each key's rank among the different ones."""
    if len(keys) and 0 <= keys.min() <= keys.max() < 4 * len(keys):
        return (np.cumsum(np.bincount(keys) > 0, dtype=np.int32) - 1)[keys]
    return np.unique(keys, return_inverse=True)[1].astype(np.int32)


def _codes(rows: Rows) -> np.ndarray:
    assert rows.codes is not None
    return rows.codes.astype(np.int64, copy=False)


def counts(rows: Rows, known: int) -> sparse.csr_array:
    """How often each token occurs and, if some repeat, whether it does."""
    tally = _tally(rows, rows.owner, _codes(rows))
    return sparse.hstack([tally, tally.sign()], format="csr") if tally[:known].max() > 1 else tally


def repeats(rows: Rows, known: int) -> np.ndarray:
    """The length and, for each field, how many different tokens there are and how often the commonest occurs."""
    tallies = [_tally(rows, rows.owner, field) for field in _codes(rows).T]
    summaries = ((np.diff(tally.indptr), tally.max(axis=1).toarray().ravel()) for tally in tallies)
    return np.column_stack([rows.lengths, *(column for pair in summaries for column in pair)])


def ends(rows: Rows, known: int) -> sparse.csr_array:
    """The first token and the last."""
    first, last = _codes(rows)[rows.starts], _codes(rows)[rows.lasts]
    return _tally(rows, np.arange(len(rows)), np.hstack([2 * first, 2 * last + 1]))


def first(rows: Rows, known: int) -> sparse.csr_array:
    """The first token."""
    return _tally(rows, np.arange(len(rows)), _codes(rows)[rows.starts])


def last(rows: Rows, known: int) -> sparse.csr_array:
    """The last token."""
    return _tally(rows, np.arange(len(rows)), _codes(rows)[rows.lasts])


def matching_ends(rows: Rows, known: int) -> np.ndarray:
    """Whether the first token is also the last."""
    return (_codes(rows)[rows.starts] == _codes(rows)[rows.lasts]).astype(np.float32)


def _runs(rows: Rows, size: int, zones: int = 1) -> sparse.csr_array:
    keys = codes = _codes(rows)
    for back in range(1, size):
        keys = keys * (codes.max() + 1 | 1) + np.roll(codes, back, 0)  # odd, so that an overflow seldom makes two alike
    if zones > 1:
        keys = keys + (rows.place * zones // rows.lengths[rows.owner])[:, None] * (keys.max() + 1)
    is_whole = rows.place >= size - 1
    return _tally(rows, rows.owner[is_whole], keys[is_whole])


def neighbours(rows: Rows, known: int) -> sparse.csr_array:
    """How often each token follows each other."""
    return _runs(rows, 2)


def doubles(rows: Rows, known: int) -> np.ndarray:
    """How often a token follows itself, and whether one does."""
    repeated = (_codes(rows) == np.roll(_codes(rows), 1, 0)) & (rows.place > 0)[:, None]
    tally = np.add.reduceat(repeated.astype(np.float32), rows.starts)
    return np.hstack([tally, tally > 0])


def triples(rows: Rows, known: int) -> sparse.csr_array:
    """How often each run of three tokens occurs."""
    return _runs(rows, 3)


def neighbours_by_zone(rows: Rows, known: int) -> sparse.csr_array:
    """How often each token follows each other in each twelfth of the row, for a motif that moves a little."""
    return _runs(rows, 2, zones=12)


def places(rows: Rows, known: int) -> sparse.csr_array:
    """Which token is at each position from the start and, if lengths differ, from the end."""
    counted = [rows.place, *([rows.lengths[rows.owner] - 1 - rows.place] if np.ptp(rows.lengths[:known]) else [])]
    codes, parts = _codes(rows), []
    for place in counted:
        near = place < MOST_PLACES
        parts.append(_tally(rows, rows.owner[near], place[near, None] * (codes.max() + 1) + codes[near]))
    return sparse.hstack(parts, format="csr")


class Occurrences(NamedTuple):
    """For each different token of each row."""

    owner: np.ndarray
    rank: np.ndarray  # by commonness in the training rows
    first: np.ndarray  # this and `last` are positions
    last: np.ndarray


def occurrences_in(rows: Rows, known: int) -> Occurrences:
    codes = _codes(rows)
    rank = (-np.bincount(codes[rows.owner < known].ravel(), minlength=codes.max() + 1)).argsort(kind="stable").argsort()
    keys, place = (rows.owner[:, None] * len(rank) + rank[codes]).ravel(), np.repeat(rows.place, codes.shape[1])
    which = ranks_of(keys)
    distinct, first, last = np.empty((3, which.max() + 1), np.int64)
    distinct[which], first[which[::-1]], last[which] = keys, place[::-1], place  # the last to be written stays
    return Occurrences(distinct // len(rank), distinct % len(rank), first, last)


def ordered_pairs(occurrences: Occurrences, known: int) -> tuple[np.ndarray, np.ndarray]:
    """Each two of a row, as indices of the one that occurs first and the other. Rare ones are left out if need be."""
    owner, rank, first, _ = occurrences
    most = int(rank[owner < known].max()) + 1
    while most > 2 and (np.bincount(owner[(rank < most) & (owner < known)]) ** 2).sum() > _MOST_PAIRS:
        most = most * 3 // 4
    kept = np.flatnonzero(rank < most)
    kept = kept[np.lexsort((first[kept], owner[kept]))]
    earlier = np.arange(len(kept)) - np.searchsorted(owner[kept], owner[kept])  # how many come before each in its row
    later = np.repeat(np.arange(len(kept)), earlier)
    before = later - 1 - (np.arange(len(later)) - np.repeat(np.cumsum(earlier) - earlier, earlier))
    return kept[before], kept[later]


def precedence(rows: Rows, known: int) -> sparse.csr_array:
    """Whether one token first occurs before another does, at any distance."""
    found = occurrences_in(rows, known)
    earlier, later = ordered_pairs(found, known)
    return _tally(rows, found.owner[later], found.rank[earlier] * (found.rank.max() + 1) + found.rank[later])


def spans(rows: Rows, known: int) -> np.ndarray:
    """Where each of the commonest tokens first and last occurs, as shares of the row; past its ends if it does not."""
    owner, rank, first, last = occurrences_in(rows, known)
    tracked, width = rank < _TRACKED_TOKENS, min(_TRACKED_TOKENS, rank.max() + 1)
    table = np.stack([np.full((len(rows), width), absent, dtype=np.float32) for absent in (1.2, -0.2)])
    table[:, owner[tracked], rank[tracked]] = (np.stack([first, last]) / rows.lengths[owner])[:, tracked]
    return np.hstack([*table])


def overtaking(rows: Rows, known: int) -> sparse.csr_array:
    """Whether one of the commonest tokens occurs anywhere before another, also where they repeat."""
    first, last = np.hsplit(spans(rows, known), 2)
    first, last = first[:, : _TRACKED_TOKENS // 2], last[:, : _TRACKED_TOKENS // 2]
    return sparse.csr_array((first[:, :, None] < last[:, None, :]).reshape(len(rows), -1), dtype=np.float32)
