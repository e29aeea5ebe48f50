"""Features of rows of numbers. Each function takes the rows and how many of them, from the first, are for training."""

import numpy as np
from scipy import sparse

from permlab.data.rows import Rows
from permlab.verdict import minirocket

_MOST_COLUMNS = 600  # of one kind of feature, over all channels
_LATEST = 3
_PAIRED_CHANNELS = 12
_GRID = 2**12
_LAGGED_CHANNELS = 4
_LONGEST_LAG = 10
# For each of MiniRocket's kernels. The comparisons and cells are those of all training rows.
_FEWEST_THRESHOLDS = 3
_MOST_THRESHOLDS = 30
_MOST_COMPARISONS = 3_000_000
_MOST_CELLS = 12_000


def _values(rows: Rows, known: int) -> np.ndarray:
    """Each channel in units of its spread in the training rows."""
    assert rows.values is not None
    training = rows.values[: rows.lasts[known - 1] + 1]
    spread = training.std(0)
    values = rows.values - training.mean(0)
    values /= np.where(spread > 0, spread, 1)
    return values


def _resampled(rows: Rows, values: np.ndarray, count: int) -> np.ndarray:
    """(rows, count, channels): `values` at evenly spaced positions of each row."""
    places = np.linspace(0, 1, count) * (rows.lengths[:, None] - 1)
    below, above = (rows.starts[:, None] + each.astype(np.int64) for each in (np.floor(places), np.ceil(places)))
    share = (places % 1)[..., None]
    return values[below] * (1 - share) + values[above] * share


def _usual_length(rows: Rows, known: int, most: int) -> int:
    return int(np.clip(np.quantile(rows.lengths[:known], 0.75), 2, max(2, most)))


def _means(rows: Rows, values: np.ndarray) -> np.ndarray:
    members = sparse.csr_array((np.ones(len(values)), np.arange(len(values)), np.append(rows.starts, len(values))))
    return members @ values / rows.lengths[:, None]  # several times quicker than np.add.reduceat


def _mean_products(rows: Rows, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(rows, channels of `first`, channels of `second`), one channel at a time to save memory."""
    return np.stack([_means(rows, channel[:, None] * second) for channel in first.T], 1)


def _distribution(rows: Rows, values: np.ndarray, count: int) -> np.ndarray:
    """Quantiles, means and spreads of each channel, from its sorted values alone."""
    ascending = rows.sorted_values(values)
    mean, quantiles = _means(rows, ascending), _resampled(rows, ascending, count)
    spread = np.sqrt(_means(rows, (ascending - mean[rows.owner]) ** 2))
    moments = [mean, mean * rows.lengths[:, None], spread, _means(rows, np.abs(ascending))]
    return np.hstack([quantiles.reshape(len(rows), -1), *moments, quantiles[:, -1] - quantiles[:, 0]])


def distribution(rows: Rows, known: int) -> np.ndarray:
    """The length, how each channel's values are spread, and how the first few channels go together."""
    values = _values(rows, known)
    count = _usual_length(rows, known, min(64, _MOST_COLUMNS // values.shape[1]))
    rounded = np.rint(values[:, :_PAIRED_CHANNELS] * _GRID) / _GRID  # so that their sums are exact in any order
    first, second = np.triu_indices(rounded.shape[1], 1)
    products = _mean_products(rows, rounded, rounded)[:, first, second]
    return np.column_stack([rows.lengths, _distribution(rows, values, count), products])


def ends(rows: Rows, known: int) -> np.ndarray:
    """The first element, the last, and their difference."""
    values = _values(rows, known)
    first, last = values[rows.starts], values[rows.lasts]
    return np.hstack([first, last, last - first])


def latest(rows: Rows, known: int) -> np.ndarray:
    """The last few changes between neighbours."""
    back = np.minimum(np.arange(_LATEST + 1), rows.lengths[:, None] - 1)
    return np.diff(_values(rows, known)[rows.lasts[:, None] - back], axis=1).reshape(len(rows), -1)


def steps(rows: Rows, known: int) -> np.ndarray:
    """How the changes between neighbours are spread, how many are rises, and how one channel leads another."""
    values = _values(rows, known)
    previous = np.where((rows.place > 0)[:, None], np.roll(values, 1, 0), values)
    changes = values - previous
    leading = _mean_products(rows, previous[:, :6], values[:, :6]).reshape(len(rows), -1)
    return np.hstack([_distribution(rows, changes, 5), _means(rows, np.sign(changes)), leading])


def lags(rows: Rows, known: int) -> np.ndarray:
    """How each of the first few channels goes with another one some steps before, within the row."""
    values = _values(rows, known)[:, :_LAGGED_CHANNELS]
    values = values - _means(rows, values)[rows.owner]
    are_different = ~np.eye(values.shape[1], dtype=bool)
    products = [np.zeros((len(rows), 1))]  # for rows of one channel
    for lag in range(1, 1 + _LONGEST_LAG):
        earlier = np.roll(values, lag, 0) * (rows.place >= lag)[:, None]
        products.append(_mean_products(rows, earlier, values)[:, are_different])
    return np.hstack(products)


def places(rows: Rows, known: int) -> np.ndarray:
    """The values along the row and at its first and last few positions, its trend, and where its extremes lie."""
    values = _values(rows, known)
    along = _resampled(rows, values, _usual_length(rows, known, min(128, _MOST_COLUMNS // values.shape[1])))
    inward = np.minimum(np.arange(1, 4), rows.lengths[:, None] - 1)
    edges = [rows.starts[:, None] + inward, rows.lasts[:, None] - inward]
    near_ends = [values[edge].reshape(len(rows), -1) for edge in edges] if np.ptp(rows.lengths[:known]) else []
    trend = _means(rows, values * ((rows.place + 0.5) / rows.lengths[rows.owner] - 0.5)[:, None])
    highest, lowest = along.argmax(1), along.argmin(1)
    return np.hstack([along.reshape(len(rows), -1), *near_ends, trend, highest, lowest, np.sign(highest - lowest)])


def shapes(rows: Rows, known: int) -> np.ndarray:
    """MiniRocket: how often the row matches each of many short, dilated patterns. Large files get fewer."""
    length = _usual_length(rows, known, 512)
    series = _resampled(rows, _values(rows, known), length)
    affordable = min(_MOST_COMPARISONS // (known * length), _MOST_CELLS // known, series[0].size // 2)
    return minirocket.transform(series, known, int(np.clip(affordable, _FEWEST_THRESHOLDS, _MOST_THRESHOLDS)))
