"""A stratified random split that never divides a group. A row's subset is training, validation or test."""

from collections.abc import Sequence

import numpy as np

from permlab.data.rows import Rows
from permlab.data.splits.grouping import group_sizes

LEFT_OUT, TRAINING, VALIDATION, TEST = range(-1, 3)
SUBSET_NAMES = ("training", "validation", "test")

# The versions of the rules by which a file is split. A stored run is scored on the split of its own version.
VERSION_WITH_RELATED_ROWS = 2
VERSION_WITH_WHOLE_GROUPS = 3  # it never divides a named group, and balances the classes of groups with several labels
SPLIT_RULES = VERSION_WITH_WHOLE_GROUPS

OVERLAP = "Overlap:"  # starts a note on test rows that are not new


def stratified_subsets(
    groups: np.ndarray,
    strata: np.ndarray,
    shares: Sequence[float],
    seed: int,
    are_folds: bool = False,
    by_class: bool = False,
) -> np.ndarray:
    """Return each row's subset. Stratum by stratum, each group goes to the subset that is furthest below its share.

    Args:
        groups: A number for each row. Rows that share one go to one subset.
        strata: The class of each row, as `strata_of` gives it.
        shares: The share of the rows that each subset is to get.
        seed: Fixes the order in which the groups are assigned.
        are_folds: Whether all subsets are alike. Otherwise subset 0 is for training, and gets every class.
        by_class: Whether a group with several labels counts under each of them, and not only under its rarest.
    """
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    classes = np.bincount(strata).argsort(kind="stable").argsort()[strata]  # renumbered, with the rarest first
    rarest_class = np.full(len(sizes), classes.max())
    np.minimum.at(rarest_class, groups, classes)

    # Only groups that could upset the shares go first. Sorting all by size would spread the repeats unevenly.
    large_first = np.where(sizes > 0.1 * len(groups), -sizes, 0)
    order = np.lexsort((np.random.default_rng(seed).permutation(len(sizes)), large_first, rarest_class))

    subsets = np.zeros_like(sizes)
    is_mixed = np.zeros(len(sizes), bool)
    is_mixed[groups[classes > rarest_class[groups]]] = by_class
    shortfall_by_class = _assign_mixed_groups(order[is_mixed[order]], groups, classes, shares, subsets)

    # This loop may run once for each row, and Python's lists are quicker than NumPy's arrays at this size.
    open_subsets = np.flatnonzero(shares).tolist()
    shortfall = [0.0] * len(shares)
    previous_class = None
    others = order[~is_mixed[order]]
    for group, size, own_class in np.column_stack([others, sizes[others], rarest_class[others]]).tolist():
        starts_a_class = own_class != previous_class
        if starts_a_class:
            shortfall = (shortfall + shortfall_by_class[own_class]).tolist()
        shortfall = [rows + size * share for rows, share in zip(shortfall, shares, strict=True)]
        subset = TRAINING if starts_a_class and not are_folds else max(open_subsets, key=shortfall.__getitem__)
        shortfall[subset] -= size
        subsets[group] = subset
        previous_class = own_class

    # In a tiny file, a subset that is still empty takes a training group of the class that has the most.
    for subset in open_subsets:
        training = order[subsets[order] == TRAINING]
        if subset not in subsets and len(training) > 1:
            subsets[training[group_sizes(rarest_class[training]).argmax()]] = subset
    return subsets[groups]


def _assign_mixed_groups(
    mixed: np.ndarray, groups: np.ndarray, classes: np.ndarray, shares: Sequence[float], subsets: np.ndarray
) -> np.ndarray:
    """Fill in the `subsets` of the `mixed` groups. Return how many rows each then lacks, as (classes, subsets)."""
    shortfall = np.zeros((classes.max() + 1, len(shares)))
    is_in_training = np.zeros(len(shortfall), bool)
    penalty = np.where(shares, 0, -np.inf)  # a subset with no share gets no group
    by_group = groups.argsort(kind="stable")
    starts = groups[by_group].searchsorted(np.arange(groups.max() + 2))
    for group in mixed:
        members = by_group[starts[group] : starts[group + 1]]
        own_classes, counts = np.unique(classes[members], return_counts=True)
        shortfall[own_classes] += np.outer(counts, shares)
        neediest = (counts @ shortfall[own_classes] + penalty).argmax()
        subset = neediest if is_in_training[own_classes[0]] else TRAINING
        is_in_training[own_classes] |= subset == TRAINING
        shortfall[own_classes, subset] -= counts
        subsets[group] = subset
    return shortfall


def strata_of(targets: np.ndarray) -> np.ndarray:
    """Return classes unchanged, and a regression target as up to ten quantile bins."""
    if targets.dtype.kind != "f":
        return targets
    bins = min(10, 1 + len(targets) // 20)
    return targets.argsort(kind="stable").argsort() * bins // len(targets)


def copied_test_rows(rows: Rows, is_test: np.ndarray) -> np.ndarray:
    """Return, for each row, whether it is a test row with a copy outside the test set."""
    copies = rows.copies()
    return is_test & np.isin(copies, copies[~is_test])
