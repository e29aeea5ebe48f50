"""Intervals for the difference between two models' scores on the same rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from permlab.scoring.metrics import Scorer

ALPHA = 0.025  # the one-sided false positive rate
_MOST_SEEDS = 100  # that anyone is advised to train
_FOR_80_PERCENT_POWER = 0.84  # the normal quantile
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
        differences = self.scorer.sign * (better - worse)
        weights = np.ones(len(self.groups)) if self.weights is None else self.weights
        row_size = 1 if self.scorer.has_classes else np.abs(worse).mean()
        noise = RowNoise(self.groups, weights, row_size)
        by_seed = differences @ weights / weights.sum()
        mean = float(by_seed.mean())
        margin = noise.margin(noise.variance(differences.mean(0)), error)
        if len(by_seed) > 1:
            margin = np.hypot(margin, seed_margin(by_seed.std(ddof=1), len(by_seed), error))
        most = 1.0 if self.scorer.is_share else np.inf
        return Interval(mean, max(mean - float(margin), -most), min(mean + float(margin), most))


class RowNoise:
    """How much a mean difference between two models would vary with other test rows."""

    def __init__(self, groups: np.ndarray, weights: np.ndarray, row_size: float) -> None:
        """Rows in one of the `groups` are not independent. `row_size` is about how much one row's score can change."""
        self._group = np.unique(groups, return_inverse=True)[1]
        self._weights = weights / weights.sum()
        self._group_weights = np.bincount(self._group, self._weights)
        self._row_size = row_size

    def variance(self, differences: np.ndarray) -> float:
        """The jackknife variance, over the groups, of the weighted mean of a difference for each row."""
        deviations = differences - differences @ self._weights
        shifts = np.bincount(self._group, self._weights * deviations) / (1 - self._group_weights)
        # Two models that agree on few rows have not been shown to be equal: allow for one more row each way.
        one_row = (self._weights**2).sum() * self._row_size
        return (shifts**2).sum() * (len(shifts) - 1) / len(shifts) + 2 * one_row**2

    def margin(self, variance: Any, error: float) -> Any:
        """Half the width of Student's interval for that variance."""
        count = 1 / (self._group_weights**2).sum()
        return (1 + _WIDENING / count) * _t_quantile(count - 1, error) * np.sqrt(variance)


def seed_margin(sd: float, seeds: Any, error: float) -> Any:
    """Half the width of the paired t interval, for differences with that standard deviation over the seeds."""
    return _t_quantile(seeds - 1, error) * sd / np.sqrt(seeds)


def paired_margin(by_seed: np.ndarray, by_row: np.ndarray, noise: RowNoise, error: float) -> tuple[float, int | None]:
    """Half the width of an interval over both the seeds and the test rows, and the seeds that would exclude zero.

    `by_seed` holds each seed's difference, and `by_row` each seed's and row's. Each source of noise keeps its own t
    quantile (Banerjee, 1961), since pooled degrees of freedom make the interval too narrow for three seeds.
    The count of seeds assumes that the difference and its spread stay as they are. It is None if 100 would not do.
    """
    seeds = len(by_seed)
    sd = by_seed.std(ddof=1)
    variance = noise.variance(by_row.mean(0))
    margin = np.hypot(noise.margin(variance, error), seed_margin(sd, seeds, error))

    # Part of the rows' variance is each seed's own, and averages out with more seeds.
    of_one_seed = np.mean([noise.variance(row) for row in by_row])
    own = (of_one_seed - variance) * seeds / (seeds - 1)
    counts = np.arange(seeds + 1, _MOST_SEEDS + 1)
    variances = np.maximum(variance - own * (1 / seeds - 1 / counts), 0)
    over_seeds = seed_margin(sd, counts, error) + _FOR_80_PERCENT_POWER * sd / np.sqrt(counts)
    enough = counts[np.hypot(noise.margin(variances, error), over_seeds) < abs(by_seed.mean())]
    return float(margin), int(enough[0]) if len(enough) else None


def _t_quantile(degrees_of_freedom: Any, error: float) -> Any:
    from scipy.special import stdtrit

    return stdtrit(degrees_of_freedom, 1 - error)


def effective_count(groups: np.ndarray, weights: np.ndarray | None = None) -> float:
    """How many groups of one size would tell as much as these."""
    sizes = np.bincount(np.unique(groups, return_inverse=True)[1], weights)
    return float(sizes.sum() ** 2 / (sizes**2).sum()) if len(sizes) else 0.0
