"""Groups of rows that must stay in one subset: the user's own, and copies and reorderings of a row."""

import numpy as np
import pandas as pd

from permlab.data.rows import Rows
from permlab.scoring.intervals import effective_count

FEWEST_GROUPS = 6  # with fewer, a difference is not significant even if every group agrees with it
ENOUGH_GROUPS = 30  # with this many, an interval is hardly widened for their number
_MAX_TYPICAL_COPIES = 5  # if the typical row occurs more often, repeats are the norm
_MAX_REPEATED_EVENTS = 0.005  # up to this share, a log counts as one in which nobody takes an item twice


def groups_of(rows: Rows, own: np.ndarray | None, copies_are_natural: bool) -> np.ndarray:
    """Return a group number for each row. Rows that share one of the user's `own` groups always share a number.

    Copies and reorderings of a row join its group too, if they are rare and do not chain the rows into a few groups.
    """
    given = np.arange(len(rows)) if own is None else own
    has_few_own_groups = own is not None and own.max() < ENOUGH_GROUPS
    if copies_are_natural or has_few_own_groups:
        return given

    copies = rows.copies()
    if not repeats_are_usual(copies):
        copies = _without_common_keys(copies)
    elif _repeat_by_nature(rows, copies):
        return given
    reorderings = _without_common_keys(rows.copies(in_any_order=True))

    fewest_groups = min(ENOUGH_GROUPS, effective_count(given) / 2)
    largest_group = max(len(rows) / 10, 2 * np.bincount(given).max())
    for links in ([given, copies, reorderings], [given, copies]):
        groups = linked(len(rows), links)
        if effective_count(groups) >= fewest_groups and np.bincount(groups).max() <= largest_group:
            return groups
    return given


def group_sizes(groups: np.ndarray) -> np.ndarray:
    """Return, for each row, the number of rows in its group."""
    return np.bincount(groups)[groups]


def repeats_are_usual(copies: np.ndarray) -> bool:
    return np.median(group_sizes(copies)) > _MAX_TYPICAL_COPIES


def has_repeated_items(sequences: np.ndarray, items: np.ndarray) -> bool:
    """Return False if hardly any event repeats an item of its own sequence. Rankers then leave such items out."""
    distinct = len(np.unique(sequences.astype(np.int64) * (items.max() + 1) + items))
    return distinct < (1 - _MAX_REPEATED_EVENTS) * len(items)


def _repeat_by_nature(rows: Rows, copies: np.ndarray) -> bool:
    """Tell natural repeats from oversampling, whose copies agree in their label and leave few rows without a copy."""
    if (np.bincount(copies) == 1).mean() > 0.2:
        return True
    return not rows.per_element and pd.Series(rows.targets).groupby(copies).nunique().max() > 1


def _without_common_keys(keys: np.ndarray) -> np.ndarray:
    """Give each row whose key is common a key of its own, so that it links no rows."""
    is_common = group_sizes(keys) > max(24, len(keys) / 100)
    return np.where(is_common, -1 - np.arange(len(keys)), keys)


def linked(count: int, links: list[np.ndarray]) -> np.ndarray:
    """Number the connected components of `count` rows. Two rows are connected if any of `links` gives them one key.

    This is a union-find. SciPy numbers its components in another order, which would change the splits of stored runs.
    """
    parents = np.arange(count)

    def root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    for number, keys in enumerate(links):
        codes = pd.factorize(keys)[0]
        first_with_key = np.unique(codes, return_index=True)[1][codes]
        if number == 0:
            parents = first_with_key
        for row in np.flatnonzero(parents[first_with_key] != parents).tolist():
            parents[root(row)] = root(first_with_key[row])
        while (parents[parents] != parents).any():
            parents = parents[parents]
    return np.unique(parents, return_inverse=True)[1]
