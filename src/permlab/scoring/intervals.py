"""Confidence intervals for the difference between two models' scores on the same rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from permlab.scoring.metrics import Scorer

ALPHA = 0.025  # the one-sided false positive rate
_MAX_SEEDS = 100  # nobody is advised to train more
_POWER_QUANTILE = 0.84  # the normal quantile for 80% power
# In simulations, Student's t is too narrow for a few uneven groups. So it is widened by this, over their number.
_WIDENING = 1.5


class Interval(NamedTuple):
    """An estimate, with the ends of its confidence interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class PairedTest:
    """A metric, and the test rows on which two models are compared by it.

    Attributes:
        scorer: The metric.
        groups: A number for each row. Rows that share one are not independent.
        weights: A weight for each row, or None if all count alike.
    """

    scorer: Scorer
    groups: np.ndarray
    weights: np.ndarray | None = None

    @property
    def independent_groups(self) -> float:
        return effective_count(self.groups, self.weights)

    def interval(self, better: np.ndarray, worse: np.ndarray, alpha: float = ALPHA) -> Interval:
        """Return the gain of `better` over `worse`, which hold per-row scores as (seeds, rows).

        The interval is a jackknife over the groups with Student's t, and misses with probability `alpha` at each end.
        """
        differences = self.scorer.sign * (better - worse)
        weights = np.ones(len(self.groups)) if self.weights is None else self.weights
        row_size = 1 if self.scorer.has_classes else np.abs(worse).mean()
        noise = RowNoise(self.groups, weights, row_size)
        by_seed = differences @ weights / weights.sum()
        mean = float(by_seed.mean())
        margin = noise.margin(noise.variance(differences.mean(0)), alpha)
        if len(by_seed) > 1:
            margin = np.hypot(margin, t_margin(by_seed.std(ddof=1), len(by_seed), alpha))
        bound = 1.0 if self.scorer.is_between_0_and_1 else np.inf
        return Interval(mean, max(mean - float(margin), -bound), min(mean + float(margin), bound))


class RowNoise:
    """How much a mean difference between two models would vary with other test rows.

    Args:
        groups: A number for each row. Rows that share one are not independent.
        weights: A weight for each row.
        row_size: About how much one row's score can change.
    """

    def __init__(self, groups: np.ndarray, weights: np.ndarray, row_size: float) -> None:
        self._group = np.unique(groups, return_inverse=True)[1]
        self._weights = weights / weights.sum()
        self._group_weights = np.bincount(self._group, self._weights)
        self._row_size = row_size

    def variance(self, differences: np.ndarray) -> float:
        """Return the jackknife variance, over the groups, of the weighted mean of the per-row `differences`."""
        deviations = differences - differences @ self._weights
        shifts = np.bincount(self._group, self._weights * deviations) / (1 - self._group_weights)
        # Two models that agree on few rows have not been shown to be equal: allow for one more row each way.
        one_row = (self._weights**2).sum() * self._row_size
        return (shifts**2).sum() * (len(shifts) - 1) / len(shifts) + 2 * one_row**2

    def margin(self, variance: Any, alpha: float) -> Any:
        """Return half the width of Student's interval for that variance."""
        count = 1 / (self._group_weights**2).sum()
        return (1 + _WIDENING / count) * _t_quantile(count - 1, alpha) * np.sqrt(variance)


def t_margin(sd: float, count: Any, alpha: float) -> Any:
    """Return half the width of the t interval for the mean of `count` values whose standard deviation is `sd`."""
    return _t_quantile(count - 1, alpha) * sd / np.sqrt(count)


def paired_margin(by_seed: np.ndarray, by_row: np.ndarray, noise: RowNoise, alpha: float) -> tuple[float, int | None]:
    """Return half the width of an interval over both seeds and test rows, and how many seeds would exclude zero.

    `by_seed` holds each seed's difference, and `by_row` the differences as (seeds, rows). Each source of noise keeps
    its own t quantile (Banerjee, 1961), since pooled degrees of freedom make the interval too narrow for three seeds.
    The number of seeds assumes that the difference and its spread stay as they are. It is None if 100 are too few.
    """
    seeds = len(by_seed)
    sd = by_seed.std(ddof=1)
    variance = noise.variance(by_row.mean(0))
    margin = np.hypot(noise.margin(variance, alpha), t_margin(sd, seeds, alpha))

    # Part of the rows' variance is each seed's own, and averages out with more seeds.
    of_one_seed = np.mean([noise.variance(row) for row in by_row])
    seed_specific = (of_one_seed - variance) * seeds / (seeds - 1)
    counts = np.arange(seeds + 1, _MAX_SEEDS + 1)
    variances = np.maximum(variance - seed_specific * (1 / seeds - 1 / counts), 0)
    over_seeds = t_margin(sd, counts, alpha) + _POWER_QUANTILE * sd / np.sqrt(counts)
    enough = counts[np.hypot(noise.margin(variances, alpha), over_seeds) < abs(by_seed.mean())]
    return float(margin), int(enough[0]) if len(enough) else None


def _t_quantile(degrees_of_freedom: Any, alpha: float) -> Any:
    from scipy.special import stdtrit

    return stdtrit(degrees_of_freedom, 1 - alpha)


def effective_count(groups: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return Kish's effective sample size: the number of equal groups that would be as informative as these."""
    sizes = np.bincount(np.unique(groups, return_inverse=True)[1], weights)
    return float(sizes.sum() ** 2 / (sizes**2).sum()) if len(sizes) else 0.0
