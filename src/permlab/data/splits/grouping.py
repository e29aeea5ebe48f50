"""Which examples belong together, and so stay on one side of a split."""

import numpy as np
import pandas as pd

from permlab.data.rows import Rows
from permlab.scoring.intervals import effective_count

_USUAL_COPIES = 5  # where the typical row has more, repeats are the norm
_ENOUGH_GROUPS = 30
_FEW_REPEATS = 0.005  # of events
FEWEST_GROUPS = 6  # with fewer, a difference could not be significant even if none were against it


def groups_of(rows: Rows, own: np.ndarray | None, copies_are_natural: bool) -> np.ndarray:
    """A number for each example. The user's `own` groups always hold.

    Copies and reorderings of a row join it too, as long as they are occasional and do not chain the rows together.
    """
    count, targets = len(rows), np.zeros(len(rows)) if rows.per_element else rows.targets
    given = np.arange(count) if own is None else own
    if copies_are_natural:
        return given
    copies = rows.copies()
    sizes = np.bincount(copies)
    are_common = repeats_are_usual(copies)
    # Copies that were made on purpose all have one label, and leave few rows without a copy.
    seem_natural = (sizes == 1).mean() > 0.2 or pd.Series(targets).groupby(copies).nunique().max() > 1
    if (are_common and seem_natural) or (own is not None and given.max() < _ENOUGH_GROUPS):
        return given
    few = [copies if are_common else _where_occasional(copies), _where_occasional(rows.copies(in_any_order=True))]
    for related in (few, few[:1]):
        groups = linked(count, [given, *related])
        still_many = effective_count(groups) >= min(_ENOUGH_GROUPS, effective_count(given) / 2)
        if still_many and np.bincount(groups).max() <= max(count / 10, 2 * np.bincount(given).max()):
            return groups
    return given


def repeats_are_usual(copies: np.ndarray) -> bool:
    return bool(np.median(np.bincount(copies)[copies]) > _USUAL_COPIES)


def has_repeated_items(sequences: np.ndarray, items: np.ndarray) -> bool:
    """Return True unless hardly any event repeats an item of its sequence. If not, rankers leave those items out."""
    distinct = len(np.unique(sequences.astype(np.int64) * (items.max() + 1) + items))
    return bool(distinct < (1 - _FEW_REPEATS) * len(items))


def _where_occasional(keys: np.ndarray) -> np.ndarray:
    """`keys`, with one of its own for each row whose key is common."""
    is_common = np.bincount(keys)[keys] > max(24, len(keys) / 100)
    return np.unique(np.where(is_common, -1 - np.arange(len(keys)), keys), return_inverse=True)[1]


def linked(count: int, links: list[np.ndarray]) -> np.ndarray:
    """A number for each example. Those with an equal key in any of `links` share it, also by way of others.

    SciPy's connected components are numbered in another order, which would change the splits of stored runs.
    """
    parents = np.arange(count)

    def root(example: int) -> int:
        while parents[example] != example:
            parents[example] = parents[parents[example]]
            example = parents[example]
        return example

    for number, keys in enumerate(links):
        codes = pd.factorize(keys)[0]
        firsts = np.unique(codes, return_index=True)[1][codes]
        if number == 0:
            parents = firsts
        for example in np.flatnonzero(parents[firsts] != parents).tolist():
            parents[root(example)] = root(firsts[example])
        while (parents[parents] != parents).any():
            parents = parents[parents]
    return np.unique(parents, return_inverse=True)[1]
