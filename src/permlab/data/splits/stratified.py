"""Dividing examples into training, validation and test, with related ones on one side."""

from collections.abc import Iterator, Sequence

import numpy as np

from permlab.data.rows import Rows

LEFT_OUT, TRAINING, VALIDATION, TEST = range(-1, 3)
# The rules by which a file is split are numbered, and each includes those before it. The last also balances the classes
# of mixed groups. `evaluate` splits a stored run's file by the rules that it was trained under.
KEEPS_RELATIVES_TOGETHER, KEEPS_ALL_UNITS_WHOLE = 2, 3
SPLIT_RULES = KEEPS_ALL_UNITS_WHOLE
OVERLAP = "Overlap:"  # starts a note on test rows that are not new


def copied_test_rows(rows: Rows, is_test: np.ndarray) -> np.ndarray:
    """For each row, whether it is a test row that also stands among the others."""
    copies = rows.copies()
    return is_test & np.isin(copies, copies[~is_test])


def describe_groups(rows: Rows, is_test: np.ndarray | None) -> Iterator[str]:
    """What was kept together, and what the test rows share with the others all the same."""
    if related := len(rows) - rows.groups.max() - 1:
        yield f"{related:,} rows are copies or reorderings of others, or share their group. Each set stays whole."
    if is_test is None:
        return
    is_copy = copied_test_rows(rows, is_test)
    is_related = is_test & np.isin(rows.groups, rows.groups[~is_test]) & ~is_copy
    if is_copy.any():
        yield f"Copies: of {is_test.sum():,} test rows, {is_copy.sum():,} also stand among the other rows."
    if is_related.any():
        yield (
            f"{OVERLAP} of {is_test.sum():,} test rows, {is_related.sum():,} have a reordering or a row of their group "
            "among the other rows. They are kept."
        )


def stratified_sides(
    groups: np.ndarray,
    strata: np.ndarray,
    shares: Sequence[float],
    seed: int,
    are_folds: bool = False,
    by_class: bool = False,
) -> np.ndarray:
    """The side of each example. Stratum by stratum, each group goes to the side that is furthest below its share.

    With `by_class`, a group with several labels counts under each of them, and not only under its rarest.
    """
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    # A group with several labels counts under its rarest.
    rarity = np.bincount(strata).argsort(kind="stable").argsort()[strata]
    stratum = np.full(len(sizes), rarity.max())
    np.minimum.at(stratum, groups, rarity)
    # Only groups that could upset the shares go first. Sorting all by size would spread repeats unevenly.
    large = np.where(sizes > 0.1 * len(groups), -sizes, 0)
    order = np.lexsort((np.random.default_rng(seed).permutation(len(sizes)), large, stratum))
    open_sides = [side for side, share in enumerate(shares) if share]
    owed, sides, previous = [0.0] * len(shares), np.zeros(len(sizes), dtype=np.int64), None
    is_mixed = np.zeros(len(sizes), bool)
    is_mixed[groups[rarity > stratum[groups]]] = by_class
    owed_by_class = _place_mixed_groups(order[is_mixed[order]], groups, rarity, shares, sides)
    pure = order[~is_mixed[order]]
    for group, size, current in zip(pure.tolist(), sizes[pure].tolist(), stratum[pure].tolist(), strict=True):
        if current != previous:
            owed = (owed + owed_by_class[current]).tolist()
        owed = [amount + size * share for amount, share in zip(owed, shares, strict=True)]
        starts_a_class = current != previous and not are_folds  # the training side must have every class
        side = TRAINING if starts_a_class else max(open_sides, key=owed.__getitem__)
        owed[side] -= size
        sides[group], previous = side, current
    for side in open_sides:  # a tiny file must still give each side a group
        if side not in sides and len(training := order[sides[order] == TRAINING]) > 1:
            sides[training[np.bincount(stratum[training])[stratum[training]].argmax()]] = side
    return sides[groups]


def _place_mixed_groups(
    mixed: np.ndarray, groups: np.ndarray, classes: np.ndarray, shares: Sequence[float], sides: np.ndarray
) -> np.ndarray:
    """Set the `sides` of the `mixed` groups. Return how many rows of each class each side is then owed."""
    owed = np.zeros((classes.max() + 1, len(shares)))
    is_in_training = np.zeros(len(owed), bool)
    closed = np.where(np.array(shares) > 0, 0, -np.inf)
    by_group = groups.argsort(kind="stable")
    starts = groups[by_group].searchsorted(np.arange(groups.max() + 2))
    for group in mixed:
        own, counts = np.unique(classes[by_group[starts[group] : starts[group + 1]]], return_counts=True)
        owed[own] += np.outer(counts, shares)
        side = int((counts @ owed[own] + closed).argmax()) if is_in_training[own[0]] else TRAINING
        is_in_training[own] |= side == TRAINING
        owed[own, side] -= counts
        sides[group] = side
    return owed


def strata_of(targets: np.ndarray) -> np.ndarray:
    """Classes as they are, and amounts by their rank in up to ten bands."""
    if targets.dtype.kind != "f":
        return targets
    return targets.argsort(kind="stable").argsort() * min(10, 1 + len(targets) // 20) // len(targets)
