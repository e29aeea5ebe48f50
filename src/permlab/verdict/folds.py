"""Which rows train, which choose a winner, and which test it."""

import itertools
from typing import NamedTuple

import numpy as np

from permlab.data.splits.holdouts import Holdout, Split
from permlab.data.splits.stratified import strata_of, stratified_sides
from permlab.seeds import derive_seed

FOLDS = 5
_FEW_ROWS, _MANY_ROWS = 1500, 5000


class Folds(NamedTuple):
    of_row: np.ndarray  # −1 for test rows that were given
    choosing: list[Split]
    testing: list[Split]

    @property
    def tested(self) -> np.ndarray:
        return np.sort(np.concatenate([split.held_out for split in self.testing]))


def folds_of(targets: np.ndarray, holdout: Holdout, is_test: np.ndarray | None, seed: int) -> Folds:
    """With no test rows given, each fold in turn is the test rows, and a fit without two folds chooses for both."""
    free = np.arange(len(targets)) if is_test is None else np.flatnonzero(~is_test)
    units = holdout.groups[free] if len(np.unique(holdout.groups[free])) >= FOLDS else free
    of_row = np.full(len(targets), -1)
    of_row[free] = stratified_sides(
        units, strata_of(targets[free]), [1 / FOLDS] * FOLDS, derive_seed(seed), are_folds=True
    )

    def without(*held: int) -> Split:
        is_held = np.isin(of_row[free], held)
        return holdout.apart(free[~is_held], free[is_held])

    present = np.unique(of_row[free]).tolist()
    singles = [without(fold) for fold in present]
    if is_test is not None:
        trials = holdout.trials(free, seed) or singles[: 2 if len(free) > _MANY_ROWS else FOLDS]
        return Folds(of_row, [each for each in trials if _is_usable(each)], [Split(free, np.flatnonzero(is_test))])
    if len(free) < _FEW_ROWS:
        pairs = list(itertools.combinations(present, 2))
    else:  # larger fits cost more and vary less, so fewer of them choose
        ring = list(itertools.pairwise([*present, present[0]]))
        pairs = ring[::2] if len(free) > _MANY_ROWS else ring
    choosing = [without(*pair) for pair in pairs]
    return Folds(of_row, choosing if all(map(_is_usable, choosing)) else [], singles)


def _is_usable(split: Split) -> bool:
    return len(split.training) > 1 and len(split.held_out) > 0
