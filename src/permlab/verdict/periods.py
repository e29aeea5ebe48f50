"""Whether a gain holds within periods of time.

When a process changes, both the order of its steps and the rate of an outcome may change. Order then predicts the
outcome only by telling the date.
"""

import numpy as np
from scipy import stats

from permlab.data.rows import Rows
from permlab.scoring.intervals import ALPHA

_MOST_PERIODS, _FEWEST_PERIODS, _FEWEST_ROWS = 20, 6, 10  # the last is of one period


def start_times(rows: Rows) -> np.ndarray | None:
    """When each row starts, if the rows are spread over a longer time than one of them usually takes."""
    if rows.times is None:
        return None
    starts = rows.times[rows.starts]
    return starts if starts.std() > np.median(rows.times[rows.lasts] - starts) else None


def holds_within_periods(starts: np.ndarray, targets: np.ndarray, blind: np.ndarray, aware: np.ndarray) -> bool:
    """Whether the aware side's corrections go with the blind side's errors among rows of about the same date.

    `blind` and `aware` are (rows, classes) of probabilities, or (rows,) of values. Each period gives one covariance,
    and Student's t tests their mean. With too few rows for that, the gain stands.
    """
    count = min(_MOST_PERIODS, len(starts) // _FEWEST_ROWS)
    if count < _FEWEST_PERIODS:
        return True
    truth = targets if blind.ndim == 1 else targets[:, None] == np.arange(blind.shape[1])
    corrections = aware - blind
    errors = truth - blind
    covariances = []
    for period in np.array_split(starts.argsort(kind="stable"), count):
        centred = corrections[period] - corrections[period].mean(0)
        covariances.append((centred * errors[period]).sum() / len(period))
    return bool(stats.ttest_1samp(covariances, 0, alternative="greater").pvalue < ALPHA)
