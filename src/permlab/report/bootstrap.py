"""An interval for a paired difference, over both test groups and seeds."""

from typing import NamedTuple

import numpy as np

_RESAMPLES = 2000
# With fewer groups on its side, a difference could not be significant even if none were against it.
_FEWEST_GROUPS = 6
# Student's t at 97.5% over the normal's 1.96, for 2, 3, ... seeds.
_WIDENING = (6.48, 2.20, 1.62, 1.42, 1.31, 1.25, 1.21, 1.18, 1.15)


class Interval(NamedTuple):
    mean: float
    low: float
    high: float
    sign: int  # 1 or −1 where the difference is shown, otherwise 0


def paired_interval(differences: np.ndarray, groups: np.ndarray) -> Interval:
    """The mean of `differences` (seeds, rows) with a 95% interval. Rows of a group are resampled together.

    A few seeds resampled understate how much seeds vary, so their share of each deviation is widened as
    Student's t would have it. Only the part of the seeds' variance that the rows' own noise does not explain
    is widened, since resampling the groups covers the rest.
    """
    seeds = len(differences)
    _, index = np.unique(groups, return_inverse=True)
    sizes = np.bincount(index)
    sums = np.stack([np.bincount(index, row) for row in differences])  # (seeds, groups)
    source, mean = np.random.default_rng(0), float(differences.mean())
    by_seed = np.empty((_RESAMPLES, seeds))
    for resample in by_seed:
        counts = np.bincount(source.integers(len(sizes), size=len(sizes)), minlength=len(sizes))
        resample[:] = sums @ counts / (sizes @ counts)
    seed_means = differences.mean(1) - mean
    drawn = seed_means[source.integers(seeds, size=(_RESAMPLES, seeds))].mean(1)
    widening = 0.0
    if seeds > 1 and seed_means.any():
        from_rows = (by_seed - by_seed.mean(1, keepdims=True)).var(0).mean()
        own_share = max(0.0, 1 - from_rows / seed_means.var())
        student = _WIDENING[seeds - 2] if seeds - 2 < len(_WIDENING) else 1 + 1.3 / seeds
        widening = (own_share * seeds / (seeds - 1)) ** 0.5 * student
    low, high = np.quantile(by_seed.mean(1) + widening * drawn, [0.025, 0.975])
    sign = int(low > 0) - int(high < 0)
    return Interval(mean, float(low), float(high), sign * bool((sign * sums.sum(0) > 0).sum() >= _FEWEST_GROUPS))
