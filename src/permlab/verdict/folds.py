"""Which rows train, which choose the best candidate, and which test it."""

import itertools
from typing import NamedTuple

import numpy as np

from permlab.data.splits.holdouts import Holdout, Split
from permlab.data.splits.stratified import strata_of, stratified_sides
from permlab.seeds import derive_seed
from permlab.verdict.comparison import NoVerdictError

FOLDS = 5
SET_ASIDE = -1  # in place of a fold, for rows that are only ever tested
TOO_FEW_ROWS_LEFT = (
    "too few training rows are left once those that overlap the test rows are left out: add rows, or make the "
    "windows shorter."
)
_FEW_ROWS = 1500
_MANY_ROWS = 3000


class Folds(NamedTuple):
    of_row: np.ndarray  # each row's fold, or SET_ASIDE
    validation: list[Split]
    test: list[Split]

    @property
    def tested(self) -> np.ndarray:
        return np.sort(np.concatenate([split.held_out for split in self.test]))

    def validation_masks(self, split: Split) -> dict[int, np.ndarray]:
        """For each test fold that a validation split serves, a mask of the held-out rows that may choose its winner.

        A fit without the folds i and j validates on j for the test fold i, and on i for the test fold j.
        """
        folds = self.of_row[split.held_out]
        if self.of_row.min() == SET_ASIDE:
            return {SET_ASIDE: folds != SET_ASIDE}
        return {fold: folds != fold for fold in np.unique(folds).tolist()}


def folds_of(targets: np.ndarray, holdout: Holdout, is_test: np.ndarray | None, rolls: bool, seed: int) -> Folds:
    """With no `is_test`, each fold is tested in turn. With `rolls`, test rows are predicted from rolling origins."""
    free = np.arange(len(targets)) if is_test is None else np.flatnonzero(~is_test)
    units = holdout.groups[free] if len(np.unique(holdout.groups[free])) >= FOLDS else free
    of_row = np.full(len(targets), SET_ASIDE)
    of_row[free] = stratified_sides(
        units, strata_of(targets[free]), [1 / FOLDS] * FOLDS, derive_seed(seed), are_folds=True
    )

    def without(*folds: int) -> Split:
        is_held = np.isin(of_row[free], folds)
        return holdout.apart(free[~is_held], free[is_held])

    present = np.unique(of_row[free]).tolist()
    test = [without(fold) for fold in present]
    if is_test is None:
        validation = [without(*pair) for pair in _pairs_of(present, len(free))]
        are_enough = all(map(_is_usable, validation))
    else:
        validation = holdout.trials(free, seed) or test[: 2 if len(free) > _MANY_ROWS else FOLDS]
        validation = list(filter(_is_usable, validation))
        set_aside = np.flatnonzero(is_test)
        test = _rolling_origins(holdout, set_aside) if rolls else [Split(free, set_aside)]
        are_enough = True
    if not (validation and are_enough):
        raise NoVerdictError(TOO_FEW_ROWS_LEFT)
    return Folds(of_row, validation, test)


def _pairs_of(folds: list[int], rows: int) -> list[tuple[int, int]]:
    """Larger fits cost more and vary less, so fewer of them choose."""
    if rows < _FEW_ROWS:
        return list(itertools.combinations(folds, 2))
    ring = list(itertools.pairwise([*folds, folds[0]]))
    return ring[::2] if rows > _MANY_ROWS else ring


def _rolling_origins(holdout: Holdout, test: np.ndarray) -> list[Split]:
    """The test rows in successive periods, each with all the rows before it for training."""
    origins = 2 if len(holdout.moments) > _MANY_ROWS else 4
    moments = holdout.moments[test]
    starts = np.unique(np.quantile(moments, np.arange(origins) / origins, method="lower"))
    period = starts.searchsorted(moments, "right") - 1
    return [
        holdout.apart(np.flatnonzero(holdout.moments < start), test[period == number])
        for number, start in enumerate(starts)
    ]


def _is_usable(split: Split) -> bool:
    return len(split.training) > 1 and len(split.held_out) > 0
