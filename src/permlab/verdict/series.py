"""Features of rows of numbers. Each function takes the rows and how many of them, from the first, are for training."""

import numpy as np

from permlab.data.rows import Rows
from permlab.verdict import minirocket
from permlab.verdict.standard_orders import by_channel

_MOST_COLUMNS = 600  # of one kind of feature, over all channels
_LATEST = 3
_LAGGED_CHANNELS, _LONGEST_LAG = 4, 10
_FEWEST_THRESHOLDS, _MOST_THRESHOLDS = 3, 30  # for each kernel
_MOST_COMPARISONS, _MOST_CELLS = 3_000_000, 12_000  # for each kernel, over the training rows


def _values(rows: Rows, known: int) -> np.ndarray:
    """Each channel in units of its spread. They are sorted first, so that order cannot change the rounding."""
    assert rows.values is not None
    training = np.sort(rows.values[rows.owner < known], axis=0)
    spread = training.std(0)
    return (rows.values - training.mean(0)) / np.where(spread > 0, spread, 1)


def _resampled(rows: Rows, values: np.ndarray, count: int) -> np.ndarray:
    """(rows, count, channels): `values` at evenly spaced places of each row."""
    places = np.linspace(0, 1, count) * (rows.lengths[:, None] - 1)
    below, above = (rows.starts[:, None] + each.astype(np.int64) for each in (np.floor(places), np.ceil(places)))
    share = (places % 1)[..., None]
    return values[below] * (1 - share) + values[above] * share


def _usual_length(rows: Rows, known: int, most: int) -> int:
    return int(np.clip(np.quantile(rows.lengths[:known], 0.75), 2, max(2, most)))


def _means(rows: Rows, values: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values, rows.starts) / rows.lengths[:, None]


def _distribution(rows: Rows, values: np.ndarray, count: int) -> np.ndarray:
    """Quantiles, means and spreads of each channel, from its sorted values alone."""
    ascending = by_channel(Rows(rows.lengths, None, values), 0).values
    assert ascending is not None
    mean, quantiles = _means(rows, ascending), _resampled(rows, ascending, count)
    spread = np.sqrt(_means(rows, (ascending - mean[rows.owner]) ** 2))
    moments = [mean, mean * rows.lengths[:, None], spread, _means(rows, np.abs(ascending))]
    return np.hstack([quantiles.reshape(len(rows), -1), *moments, quantiles[:, -1] - quantiles[:, 0]])


def distribution(rows: Rows, known: int) -> np.ndarray:
    """The length, how each channel's values are spread, and how the first few channels go together."""
    values = _values(rows, known)
    count = _usual_length(rows, known, min(64, _MOST_COLUMNS // values.shape[1]))
    whole = Rows(rows.lengths, None, values[:, :12]).sorted_by(*values[:, :12].T).values
    assert whole is not None
    first, second = np.triu_indices(whole.shape[1], 1)
    products = _means(rows, whole[:, first] * whole[:, second])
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
    leading = (previous[:, :6, None] * values[:, None, :6]).reshape(len(values), -1)
    return np.hstack([_distribution(rows, changes, 5), _means(rows, np.sign(changes)), _means(rows, leading)])


def lags(rows: Rows, known: int) -> np.ndarray:
    """How each of the first few channels goes with another one some steps before, within the row."""
    values = _values(rows, known)[:, :_LAGGED_CHANNELS]
    values = values - _means(rows, values)[rows.owner]
    leader, follower = np.nonzero(~np.eye(values.shape[1], dtype=bool))
    products = [np.zeros((len(rows), 1))]  # for rows of one channel
    for lag in range(1, 1 + _LONGEST_LAG):
        earlier = np.roll(values, lag, 0) * (rows.place >= lag)[:, None]
        products.append(_means(rows, earlier[:, leader] * values[:, follower]))
    return np.hstack(products)


def places(rows: Rows, known: int) -> np.ndarray:
    """The values along the row and at its first and last few places, its trend, and where its extremes lie."""
    values = _values(rows, known)
    along = _resampled(rows, values, _usual_length(rows, known, min(128, _MOST_COLUMNS // values.shape[1])))
    inward = np.minimum(np.arange(1, 4), rows.lengths[:, None] - 1)
    edges = [rows.starts[:, None] + inward, rows.lasts[:, None] - inward]
    near_ends = [values[edge].reshape(len(rows), -1) for edge in edges] if np.ptp(rows.lengths[:known]) else []
    trend = _means(rows, values * ((rows.place + 0.5) / rows.lengths[rows.owner] - 0.5)[:, None])
    highest, lowest = along.argmax(1), along.argmin(1)
    return np.hstack([along.reshape(len(rows), -1), *near_ends, trend, highest, lowest, np.sign(highest - lowest)])


def shapes(rows: Rows, known: int) -> np.ndarray:
    """How often the row matches each of many short, dilated patterns. Large files get fewer."""
    length = _usual_length(rows, known, 512)
    series = _resampled(rows, _values(rows, known), length)
    affordable = min(_MOST_COMPARISONS // (known * length), _MOST_CELLS // known, series[0].size // 2)
    return minirocket.transform(series, known, int(np.clip(affordable, _FEWEST_THRESHOLDS, _MOST_THRESHOLDS)))
