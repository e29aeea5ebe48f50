"""Features of the gaps in time between events. Learners that use them are reported apart from the verdict."""

from dataclasses import replace

import numpy as np

from permlab.data.rows import Rows
from permlab.verdict.tokens import find_occurrences

_TRACKED_TOKENS = 16
_PAIRED_TOKENS = 8


def gaps_vary(rows: Rows) -> bool:
    """Return True if the rows have times that are unevenly spaced. Evenly spaced times add nothing to order."""
    if rows.times is None:
        return False
    intervals = np.diff(rows.times)[rows.place[1:] > 0]
    return not np.allclose(intervals, intervals[:1], rtol=1e-6, atol=0)


def gaps(rows: Rows, n_train: int) -> np.ndarray:
    """Statistics of each row's gaps in time, on a log scale.

    Rows of tokens also get the gaps before and after each common token, and the time between each two of them.
    """
    times = np.asarray(rows.times)
    starts = rows.starts
    lasts = rows.lasts
    owner = rows.owner
    has_gap = rows.place > 0
    elapsed = (times - times[starts][owner]).astype(np.float64)
    gap_before = np.where(has_gap, np.diff(elapsed, prepend=0), 0)
    training_gaps = gap_before[(gap_before > 0) & (owner < n_train)]
    median_gap = np.median(training_gaps) if len(training_gaps) else 1.0

    def log_scaled(durations: np.ndarray) -> np.ndarray:
        return np.log1p(np.abs(durations) * 100 / median_gap)

    logs = log_scaled(gap_before)
    n_gaps = np.maximum(rows.lengths - 1, 1)
    mean = np.add.reduceat(logs, starts) / n_gaps
    deviation = np.sqrt(np.abs(np.add.reduceat(logs**2, starts) / n_gaps - mean**2))
    first_gap = logs[np.minimum(starts + 1, lasts)]
    last_gap = logs[lasts]
    shortest = np.minimum.reduceat(np.where(has_gap, logs, last_gap[owner]), starts)
    longest = np.maximum.reduceat(logs, starts)
    statistics = np.column_stack([mean, deviation, shortest, longest, first_gap, last_gap, log_scaled(elapsed[lasts])])
    quartiles = np.quantile(statistics[:n_train], [0.25, 0.5, 0.75], axis=0)
    blocks = [statistics, (statistics[:, None] > quartiles).reshape(len(rows), -1)]

    if rows.codes is not None:
        occurrences = find_occurrences(replace(rows, codes=rows.codes[:, :1]), n_train)
        row, rank, first, last = (column[occurrences.rank < _TRACKED_TOKENS] for column in occurrences)
        before_last, after_last, time_of_first = np.full((3, len(rows), _TRACKED_TOKENS), np.nan)
        before_last[row, rank] = logs[starts[row] + last]
        after_last[row, rank] = np.roll(logs, -1)[starts[row] + last]
        time_of_first[row, rank] = elapsed[starts[row] + first]
        one, other = np.triu_indices(_PAIRED_TOKENS, 1)
        between = log_scaled(time_of_first[:, one] - time_of_first[:, other])
        blocks += map(np.nan_to_num, (before_last, after_last, between))
    return np.hstack(blocks)
