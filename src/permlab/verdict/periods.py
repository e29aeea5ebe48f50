"""Whether a gain holds within periods of time.

When a process changes, both the order of its steps and the rate of an outcome may change. Order then predicts the
outcome only by telling the date.
"""

import numpy as np

from permlab.data.rows import Rows
from permlab.scoring.intervals import seed_margin
from permlab.verdict.comparison import AWARE, BLIND, Evidence

_MOST_PERIODS = 20
_FEWEST_PERIODS = 6
_FEWEST_ROWS = 10  # in a period
_ERROR = 0.01  # lower than the verdict's, since the one period that holds a sudden change has a true covariance


def start_times(rows: Rows) -> np.ndarray | None:
    """When each row starts, if the rows are spread over a longer time than one of them usually takes."""
    if rows.times is None:
        return None
    starts = rows.times[rows.starts]
    return starts if starts.std() > np.median(rows.times[rows.lasts] - starts) else None


def holds_within_periods(evidence: Evidence) -> bool:
    """Whether the aware side's corrections go with the blind side's errors among rows of about the same date.

    Each period gives one covariance, and Student's t tests their mean. With no dates or few rows, the gain stands.
    """
    starts = evidence.start_times
    if starts is None or len(starts) < _FEWEST_PERIODS * _FEWEST_ROWS:
        return True
    blind = np.asarray(evidence.comparisons[-1].best[BLIND].predictions)
    aware = np.asarray(evidence.comparisons[-1].best[AWARE].predictions)
    truth = np.asarray(evidence.targets)
    if blind.ndim > 1:
        truth = truth[:, None] == np.arange(blind.shape[1])
    corrections = aware - blind
    errors = truth - blind
    covariances = []
    for period in np.array_split(starts.argsort(kind="stable"), min(_MOST_PERIODS, len(starts) // _FEWEST_ROWS)):
        centred = corrections[period] - corrections[period].mean(0)
        covariances.append((centred * errors[period]).sum() / len(period))
    return bool(np.mean(covariances) > seed_margin(float(np.std(covariances, ddof=1)), len(covariances), _ERROR))
