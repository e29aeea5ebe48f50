"""Choosing a winner by how the entrants scored on held-out training rows."""

from typing import NamedTuple

import numpy as np

from permlab.errors import SettingError
from permlab.scoring.metrics import LOG_LOSS, Scorer
from permlab.verdict.calibration import Tuning, best_tuning
from permlab.verdict.panel import BAG, EVERYTHING, LADDER, Entrant

_HEAD_START = 3  # rows, for a favoured entrant: with few rows, the best of many scores is mostly luck


class Place(NamedTuple):
    """A title to be won: the best entrant by this scorer whose rung on the ladder is in this span."""

    scorer: Scorer
    lowest: int
    highest: int


class Sides(NamedTuple):
    blind: Place
    aware: Place  # it may go to a blind learner
    rival: Place  # the best that does see order

    @classmethod
    def by(cls, scorer: Scorer) -> "Sides":
        return cls(Place(scorer, 0, BAG), Place(scorer, 0, EVERYTHING), Place(scorer, BAG + 1, EVERYTHING))


class Pick(NamedTuple):
    entrant: int
    tuning: Tuning
    merit: float  # its held-out score, with higher being better


class Heat(NamedTuple):
    """How all entrants scored on the rows of one fold."""

    fold: int
    unseen: set[int]  # the folds that they were not trained on
    rows: int
    merits: dict[Scorer, np.ndarray]  # (entrants, tunings)


class Standings:
    """The entrants' mean merits over some heats."""

    def __init__(self, entrants: list[Entrant], heats: list[Heat]) -> None:
        self._entrants, sizes = entrants, np.array([heat.rows for heat in heats])
        self._rows, self._merits = sizes.sum(), {}
        for scorer in heats[0].merits:
            merits = np.array([heat.merits[scorer] for heat in heats])
            weights = sizes[:, None, None] * ~np.isnan(merits)  # a fold of one class has no AUROC
            self._merits[scorer] = (np.nan_to_num(merits) * weights).sum(0) / np.maximum(weights.sum(0), 1)

    def pick(self, place: Place) -> Pick:
        scorer, rungs = place.scorer, np.array([each.rung for each in self._entrants])
        eligible = (place.lowest <= rungs) & (rungs <= place.highest)
        if not eligible.any():
            raise SettingError(f"No learner sees {LADDER[place.highest]}: keep the packaged ones in the panel.")
        sides = (np.flatnonzero(eligible & side) for side in (rungs > BAG, rungs <= BAG))
        finalists = np.array([self._best(scorer, side) for side in sides if len(side)])
        best = self._best(scorer, finalists)
        own = {each: merits[best] for each, merits in self._merits.items()}
        return Pick(best, best_tuning(scorer, own), float(own[scorer].max()))

    def _best(self, scorer: Scorer, among: np.ndarray) -> int:
        """A count of right classes is coarse, so the log loss breaks its ties."""
        merits = self._merits[scorer][among].max(1)
        if scorer.reads != "class":
            return int(among[merits.argmax()])
        entrants = [self._entrants[index] for index in among]
        are_blind = all(each.is_blind for each in entrants)  # a twin is favoured only over other blind learners
        merits = merits + [
            (each.favoured and each.is_blind == are_blind) * _HEAD_START / self._rows for each in entrants
        ]
        tied = among[merits >= merits.max() - 1e-9]
        return int(tied[self._merits[LOG_LOSS][tied].max(1).argmax()])
