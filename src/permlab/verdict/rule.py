"""The one rule that turns two sides' scores on the same test rows into a verdict."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from permlab.data.splits.grouping import FEWEST_GROUPS
from permlab.phrases import counted
from permlab.scoring.intervals import ALPHA, Interval, PairedTest, effective_count
from permlab.scoring.metrics import Scorer


@dataclass(frozen=True)
class Side:
    """A learner's metric for each test row, as (seeds, rows): on the rows as they are, and shuffled."""

    label: str
    scores: np.ndarray
    shuffled: np.ndarray
    merit: float = 0.0  # the score that it was chosen by, with higher being better
    is_blind: bool = False

    def score(self, weights: np.ndarray | None = None) -> float:
        return float(np.average(self.scores.mean(0), weights=weights))


@dataclass(frozen=True)
class Look:
    """Two sides by one scorer."""

    trial: PairedTest
    blind: Side
    aware: Side
    rival: Side | None = None  # the best that does see order, if the aware side may be a blind learner

    @property
    def scores(self) -> tuple[float, float]:
        """Of the blind side and the aware one."""
        return self.blind.score(self.trial.weights), self.aware.score(self.trial.weights)

    def gain(self, error: float = ALPHA) -> Interval:
        gain = self.trial.interval(self.aware.scores, self.blind.scores, error)
        high = gain.high
        if self.rival:  # where one learner wins both sides their gain is exactly zero, which would claim too much
            high = max(high, self.trial.interval(self.rival.scores, self.blind.scores, error).high)
        blind_score = self.scores[0]
        room = 1 - blind_score if self.trial.scorer.is_share else blind_score  # up to a perfect score
        return gain._replace(high=min(high, max(room, gain.mean)))

    def shuffling_cost(self, error: float = ALPHA) -> Interval:
        """To the aware side."""
        return self.trial.interval(self.aware.scores, self.aware.shuffled, error)


class Judgement(NamedTuple):
    verdict: str  # "helps", "no_gain" or "inconclusive"
    shown_by: Look | None = None  # the first that shows that order helps


def objection_to(groups: np.ndarray, scorer: Scorer | None = None, targets: np.ndarray | None = None) -> str | None:
    """Why test rows in these groups, and with these targets, can give no verdict."""
    weights = None if scorer is None or targets is None else scorer.weights(targets)
    if scorer and targets is not None and scorer.is_by_class and not np.ptp(targets):
        return f"There is no verdict, since the test rows have one class, and {scorer.title} takes two. Add rows."
    count, effective = len(np.unique(groups)), effective_count(groups, weights)
    if count >= FEWEST_GROUPS and effective >= FEWEST_GROUPS / (2 if weights is None else 1):
        return None
    why = "so uneven" if weights is None else "so few of them in the rarest class"
    uneven = f", {why} that they tell as much as {effective:.1f} of one size" if count >= FEWEST_GROUPS else ""
    return (
        f"There is no verdict, since the test rows form {counted(count, 'independent group')}{uneven}, and it "
        f"takes {FEWEST_GROUPS}. Add rows, or check the groups and the split."
    )


def first_to_show_a_gain(looks: list[Look]) -> Look | None:
    """A gain counts only if its winner sees order and shuffling costs it. Otherwise it comes from something else.

    The looks share the one chance of error, and the first is the user's metric.
    """
    error = ALPHA / len(looks)
    for look in looks:
        if not look.aware.is_blind and look.gain(error).low > 0 and look.shuffling_cost(error).low > 0:
            return look
    return None
