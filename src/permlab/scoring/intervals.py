"""Intervals for the difference between two models' scores on the same rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from permlab.scoring.metrics import Scorer

ALPHA = 0.025  # the one-sided false positive rate
_WIDENING = 1.5  # divided by the number of groups: in simulation, Student's t alone is too narrow for a few uneven ones


class Interval(NamedTuple):
    """An estimate with its interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class PairedTest:
    """A metric and the test rows on which two models are compared."""

    scorer: Scorer
    groups: np.ndarray  # rows that share a number are not independent
    weights: np.ndarray | None = None

    @property
    def independent_groups(self) -> float:
        return effective_count(self.groups, self.weights)

    def interval(self, better: np.ndarray, worse: np.ndarray, error: float = ALPHA) -> Interval:
        """A confidence interval for the gain of `better` over `worse`, which hold per-row scores (seeds, rows).

        It is a jackknife over the groups with Student's t, and misses with the probability `error` at each end.
        """
        from scipy.special import stdtrit

        differences = self.scorer.sign * (better - worse)
        weights = np.ones(len(self.groups)) if self.weights is None else self.weights
        weights, group = weights / weights.sum(), np.unique(self.groups, return_inverse=True)[1]
        mean = float(differences.mean(0) @ weights)
        shifts = np.bincount(group, weights * (differences.mean(0) - mean)) / (1 - np.bincount(group, weights))
        variance = (shifts**2).sum() * (len(shifts) - 1) / len(shifts)
        # Two sides that agree on few rows have not been shown to be equal: allow for one more row each way.
        one_row = (weights**2).sum() * (1 if self.scorer.has_classes else np.abs(worse).mean())
        count = self.independent_groups
        margin = (1 + _WIDENING / count) * stdtrit(count - 1, 1 - error) * np.sqrt(variance + 2 * one_row**2)
        if (seeds := len(differences)) > 1:
            margin = np.hypot(margin, stdtrit(seeds - 1, 1 - error) * (differences @ weights).std(ddof=1) / seeds**0.5)
        most = 1.0 if self.scorer.is_share else np.inf
        return Interval(mean, max(mean - float(margin), -most), min(mean + float(margin), most))


def effective_count(groups: np.ndarray, weights: np.ndarray | None = None) -> float:
    """How many groups of one size would tell as much as these."""
    sizes = np.bincount(np.unique(groups, return_inverse=True)[1], weights)
    return float(sizes.sum() ** 2 / (sizes**2).sum()) if len(sizes) else 0.0
