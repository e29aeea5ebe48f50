"""The standard orders that make a learner's blind twin."""

from collections.abc import Callable

import numpy as np

from permlab.data.rows import Rows
from permlab.data.usual_order import usual_ranks
from permlab.verdict.tokens import ranks_of

_SORTED = 0.25  # rows follow a key if it falls in a smaller share of its changes
_ONE_ORDER = 0.9  # of a file's rows follow it, if the file has one order
_IN_ORDER = 0.8  # of any training part of such a file
# An order is found from the first `known` rows, which are the training rows, and is then applied to all.
Order = Callable[[Rows, int], Rows]


def _disorder(rows: Rows, known: int, keys: np.ndarray) -> np.ndarray:
    """For each column of `keys`, the share of its changes along the training rows that are falls."""
    follows = np.flatnonzero((rows.place > 0) & (rows.owner < known))
    falls, changes = ((compare(keys[follows], keys[follows - 1])).sum(0) for compare in (np.less, np.not_equal))
    return np.where(changes > 0, falls / np.maximum(changes, 1), 0.5)


def _share_in_order(rows: Rows, known: int, key: np.ndarray) -> float:
    """Of the training rows that could be out of order, the share along which `key` never falls."""
    follows = np.flatnonzero((rows.place > 0) & (rows.owner < known))
    steps, owners = key[follows] - key[follows - 1], rows.owner[follows]
    falling, changing = (np.count_nonzero(np.bincount(owners[each])) for each in (steps < 0, steps != 0))
    return 1 - falling / changing if changing else 0.0


def numbered_as_listed(rows: Rows, known: int, codes: np.ndarray) -> np.ndarray:
    """One field's `codes` in the order in which the first `known` rows list them, if nearly all follow one.

    That order is then a fact about the tokens, like their prices, and a row's bag gives it. Test rows help to find it:
    the training rows alone leave gaps, which an aware learner would fill from a test row's own order.
    """
    ranks = _usual_ranks(rows, known, codes)
    return ranks if _share_in_order(rows, known, ranks) >= _ONE_ORDER else codes


def _usual_ranks(rows: Rows, known: int, codes: np.ndarray) -> np.ndarray:
    lengths = rows.lengths[:known]
    return usual_ranks(codes[: lengths.sum()], lengths, codes.max() + 1)[codes]


def by_usual_order(rows: Rows, known: int) -> Rows:
    """Tokens as the training rows usually have them, by the field that those follow best, or commonest first."""
    assert rows.codes is not None
    ranks = np.column_stack(
        [
            each if _share_in_order(rows, known, each) >= _IN_ORDER else _usual_ranks(rows, known, each)
            for each in rows.codes.T
        ]
    )
    disorder = _disorder(rows, known, ranks)
    disorder[-1] += _SORTED / 10  # whole elements are rarer than their fields, so their order is less surely known
    keys = list(ranks.T[disorder.argsort(kind="stable")])
    same = ranks_of(rows.owner * (rows.codes.max() + 1) + rows.codes[:, -1])
    counts = np.bincount(same)
    is_commonest_first = _disorder(rows, known, -counts[same, None])[0] < min(_SORTED, disorder.min()) / 4
    return rows.sorted_by(-counts[same], *keys) if is_commonest_first else rows.sorted_by(*keys)


def by_value(rows: Rows, known: int) -> Rows:
    """Whole elements, by a channel, size, sum, norm or token that the training rows follow, or else by channel 0."""
    assert rows.values is not None
    keys = np.column_stack([rows.values, np.abs(rows.values), rows.values.sum(1), np.linalg.norm(rows.values, axis=1)])
    keys = np.hstack([keys, -keys, *([] if rows.codes is None else [rows.codes])])
    disorder = _disorder(rows, known, keys)
    return rows.sorted_by(keys[:, np.where(disorder < _SORTED, disorder, 1).argmin()], *rows.values.T)


def by_channel(rows: Rows, known: int) -> Rows:
    """Each channel by itself, in ascending order."""
    assert rows.values is not None
    return Rows(rows.lengths, None, rows.sorted_values(rows.values))
