"""The one rule that turns two sides' scores on the same test rows into a verdict."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from permlab.data.grouping import effective_count
from permlab.objective import Objective
from permlab.phrases import counted

FEWEST_GROUPS = 6  # with fewer, a difference could not be significant even if none were against it
_WIDENING = 1.5  # divided by the number of groups: in simulation, Student's t alone is too narrow for a few uneven ones


class Interval(NamedTuple):
    """An estimate with its 95% interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Side:
    """A learner's metric for each test row, as (seeds, rows): on the rows as they are, and shuffled."""

    label: str
    scores: np.ndarray
    shuffled: np.ndarray
    merit: float = 0.0  # the score that it was chosen by, with higher being better

    def score(self, weights: np.ndarray | None = None) -> float:
        return float(np.average(self.scores.mean(0), weights=weights))


@dataclass(frozen=True)
class Trial:
    """The rows on which the sides are compared."""

    objective: Objective
    groups: np.ndarray  # rows that share a number are not independent
    weights: np.ndarray | None = None

    @property
    def independent_groups(self) -> float:
        return effective_count(self.groups, self.weights)

    def interval(self, better: np.ndarray, worse: np.ndarray) -> Interval:
        """Of how much `better` gains on `worse`, by leaving out one group at a time, with Student's t."""
        from scipy.special import stdtrit

        differences = self.objective.sign * (better - worse)
        weights = np.ones(len(self.groups)) if self.weights is None else self.weights
        weights, group = weights / weights.sum(), np.unique(self.groups, return_inverse=True)[1]
        mean = float(differences.mean(0) @ weights)
        shifts = np.bincount(group, weights * (differences.mean(0) - mean)) / (1 - np.bincount(group, weights))
        variance = (shifts**2).sum() * (len(shifts) - 1) / len(shifts)
        # Two sides that agree on few rows have not been shown to be equal: allow for one more row each way.
        one_row = (weights**2).sum() * (1 if self.objective.has_classes else np.abs(worse).mean())
        count = self.independent_groups
        margin = (1 + _WIDENING / count) * stdtrit(count - 1, 0.975) * np.sqrt(variance + 2 * one_row**2)
        if (seeds := len(differences)) > 1:
            margin = np.hypot(margin, stdtrit(seeds - 1, 0.975) * (differences @ weights).std(ddof=1) / seeds**0.5)
        return Interval(mean, mean - float(margin), mean + float(margin))


@dataclass(frozen=True)
class Judgement:
    verdict: str  # "helps", "no_gain" or "hurts"
    gain: Interval
    shuffling_cost: Interval  # to the aware side


def objection_to(groups: np.ndarray) -> str | None:
    """Why test rows in these groups can give no verdict."""
    count, effective = len(np.unique(groups)), effective_count(groups)
    if count >= FEWEST_GROUPS and effective >= FEWEST_GROUPS / 2:
        return None
    uneven = f", so uneven that they tell as much as {effective:.1f} of one size" if count >= FEWEST_GROUPS else ""
    return (
        f"There is no verdict, since the test rows form {counted(count, 'independent group')}{uneven}, and it "
        f"takes {FEWEST_GROUPS}. Add rows, or check the groups and the split."
    )


def judge(trial: Trial, blind: Side, aware: Side, rival: Side | None = None) -> Judgement:
    """A gain counts only if shuffling the rows costs the aware side. Otherwise it comes from something else."""
    gain, cost = trial.interval(aware.scores, blind.scores), trial.interval(aware.scores, aware.shuffled)
    if rival:  # where one learner wins both sides their gain is exactly zero, which alone would claim too much
        gain = gain._replace(high=max(gain.high, trial.interval(rival.scores, blind.scores).high))
    if gain.low > 0 and cost.low > 0:
        return Judgement("helps", gain, cost)
    return Judgement("hurts" if gain.high < 0 else "no_gain", gain, cost)
