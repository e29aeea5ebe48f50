"""Features for rows of numbers.

Each feature is a function `f(rows, n_train)` that returns a matrix with one row for each of `rows`. The first `n_train`
rows are the training rows. The files in conf/panel refer to these functions by name.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from permlab.data.rows import Rows

_MAX_COLUMNS = 600  # for one kind of feature, over all channels
_LATEST_CHANGES = 3
_PAIRED_CHANNELS = 12
_LEADING_CHANNELS = 6
_LAGGED_CHANNELS = 4
_MAX_LAG = 10
_ROUNDING_GRID = 2**12

# MiniRocket's 84 kernels: every way to give three of nine taps the weight 2, and the others −1.
_TAPS = 9
_KERNELS = np.array(
    [[2 if tap in high else -1 for tap in range(_TAPS)] for high in itertools.combinations(range(_TAPS), 3)], np.float32
)
_GOLDEN_RATIO = (5**0.5 + 1) / 2  # the fractional parts of its multiples spread evenly, however many are taken
_STEPS_PER_CHUNK = 8192
# Limits for each kernel. Comparisons and cells are counted over all training rows.
_MIN_THRESHOLDS = 3
_MAX_THRESHOLDS = 30
_MAX_COMPARISONS = 3_000_000
_MAX_CELLS = 12_000


def distribution(rows: Rows, n_train: int) -> np.ndarray:
    """The row's length, each channel's quantiles and moments, and the mean products of the first few channels."""
    values = _standardised(rows, n_train)
    n_quantiles = _typical_length(rows, n_train, min(64, _MAX_COLUMNS // values.shape[1]))
    # Rounding makes the sums exact, so that they cannot depend on order.
    rounded = np.rint(values[:, :_PAIRED_CHANNELS] * _ROUNDING_GRID) / _ROUNDING_GRID
    first, second = np.triu_indices(rounded.shape[1], 1)
    products = _mean_products(rows, rounded, rounded)[:, first, second]
    return np.column_stack([rows.lengths, _statistics(rows, values, n_quantiles), products])


def ends(rows: Rows, n_train: int) -> np.ndarray:
    """The first element, the last element, and their difference."""
    values = _standardised(rows, n_train)
    first = values[rows.starts]
    last = values[rows.lasts]
    return np.hstack([first, last, last - first])


def latest(rows: Rows, n_train: int) -> np.ndarray:
    """The last few differences between neighbouring elements."""
    back = np.minimum(np.arange(_LATEST_CHANGES + 1), rows.lengths[:, None] - 1)
    return _flat(np.diff(_standardised(rows, n_train)[rows.lasts[:, None] - back], axis=1))


def steps(rows: Rows, n_train: int) -> np.ndarray:
    """Statistics of the differences between neighbours, their mean sign, and the channels' products at a lag of 1."""
    values = _standardised(rows, n_train)
    previous = np.where((rows.place > 0)[:, None], np.roll(values, 1, 0), values)
    changes = values - previous
    products = _mean_products(rows, previous[:, :_LEADING_CHANNELS], values[:, :_LEADING_CHANNELS])
    return np.hstack([_statistics(rows, changes, 5), _row_means(rows, np.sign(changes)), _flat(products)])


def lags(rows: Rows, n_train: int) -> np.ndarray:
    """The cross-covariances of the first few channels within each row, at lags from 1 to 10."""
    values = _standardised(rows, n_train)[:, :_LAGGED_CHANNELS]
    values = values - _row_means(rows, values)[rows.owner]
    off_diagonal = ~np.eye(values.shape[1], dtype=bool)
    blocks = [np.zeros((len(rows), 1))]  # rows with one channel would otherwise have no column
    for lag in range(1, 1 + _MAX_LAG):
        earlier = np.roll(values, lag, 0) * (rows.place >= lag)[:, None]
        blocks.append(_mean_products(rows, earlier, values)[:, off_diagonal])
    return np.hstack(blocks)


def places(rows: Rows, n_train: int) -> np.ndarray:
    """The row resampled to a fixed length, its trend, and the positions of its extremes.

    If the rows differ in length, the three elements next to each end are added.
    """
    values = _standardised(rows, n_train)
    resampled = _resampled(rows, values, _typical_length(rows, n_train, min(128, _MAX_COLUMNS // values.shape[1])))
    blocks = [resampled]
    if np.ptp(rows.lengths[:n_train]):
        inward = np.minimum(np.arange(1, 4), rows.lengths[:, None] - 1)
        blocks += [values[rows.starts[:, None] + inward], values[rows.lasts[:, None] - inward]]
    centred_position = (rows.place + 0.5) / rows.lengths[rows.owner] - 0.5
    trend = _row_means(rows, values * centred_position[:, None])
    highest = resampled.argmax(1)
    lowest = resampled.argmin(1)
    return np.hstack([*map(_flat, blocks), trend, highest, lowest, np.sign(highest - lowest)])


def shapes(rows: Rows, n_train: int) -> np.ndarray:
    """MiniRocket features (Dempster, Schmidt and Webb, 2021). Large datasets get fewer of them, to save time."""
    length = _typical_length(rows, n_train, 512)
    series = _resampled(rows, _standardised(rows, n_train), length)
    affordable = min(_MAX_COMPARISONS // (n_train * length), _MAX_CELLS // n_train, series[0].size // 2)
    return _minirocket(series, n_train, int(np.clip(affordable, _MIN_THRESHOLDS, _MAX_THRESHOLDS)))


def _flat(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), -1)


def _standardised(rows: Rows, n_train: int) -> np.ndarray:
    """Standardise each channel by its mean and standard deviation in the training rows."""
    values = np.asarray(rows.values)
    training = values[: rows.lasts[n_train - 1] + 1]
    deviation = training.std(0)
    values = values - training.mean(0)
    values /= np.where(deviation > 0, deviation, 1)
    return values


def _resampled(rows: Rows, values: np.ndarray, count: int) -> np.ndarray:
    """Interpolate each row at evenly spaced positions. The result has shape (rows, count, channels)."""
    positions = np.linspace(0, 1, count) * (rows.lengths[:, None] - 1)
    below, above = (rows.starts[:, None] + rounded(positions).astype(np.int64) for rounded in (np.floor, np.ceil))
    fraction = (positions % 1)[..., None]
    return values[below] * (1 - fraction) + values[above] * fraction


def _typical_length(rows: Rows, n_train: int, limit: int) -> int:
    """Return the upper quartile of the training rows' lengths, but at most `limit` and at least 2."""
    return int(max(2, min(limit, np.quantile(rows.lengths[:n_train], 0.75))))


def _row_means(rows: Rows, values: np.ndarray) -> np.ndarray:
    size = len(values)
    membership = sparse.csr_array((np.ones(size), np.arange(size), np.append(rows.starts, size)))
    return membership @ values / rows.lengths[:, None]  # several times faster than np.add.reduceat


def _mean_products(rows: Rows, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Average each product of two channels over each row, giving (rows, channels of `first`, channels of `second`)."""
    return np.stack([_row_means(rows, channel[:, None] * second) for channel in first.T], 1)  # a loop saves memory


def _statistics(rows: Rows, values: np.ndarray, n_quantiles: int) -> np.ndarray:
    """Return each channel's quantiles, moments and range. Sorting first keeps order out of their rounding."""
    ascending = rows.sorted_values(values)
    quantiles = _resampled(rows, ascending, n_quantiles)
    mean = _row_means(rows, ascending)
    total = mean * rows.lengths[:, None]
    deviation = np.sqrt(_row_means(rows, (ascending - mean[rows.owner]) ** 2))
    mean_magnitude = _row_means(rows, np.abs(ascending))
    return np.hstack([_flat(quantiles), mean, total, deviation, mean_magnitude, quantiles[:, -1] - quantiles[:, 0]])


def _minirocket(series: np.ndarray, n_train: int, per_kernel: int) -> np.ndarray:
    """Convolve series with dilated kernels, and return how often the responses exceed each threshold.

    `series` has shape (rows, steps, channels), and the result (rows, 84 × `per_kernel`). A kernel's thresholds are
    quantiles of its response to a random training row.
    """
    rng = np.random.default_rng(0)
    _, length, channels = series.shape
    n_kernels = len(_KERNELS)
    max_channels = min(channels, _TAPS)
    series = _as_integers(series, n_train, max_channels)
    quantiles = (np.arange(1, 1 + n_kernels * per_kernel) * _GOLDEN_RATIO % 1).reshape(per_kernel, -1).T
    blocks = []
    for index, (dilation, columns) in enumerate(_dilations(length, per_kernel)):
        channels_read = (2 ** rng.uniform(0, np.log2(max_channels + 1), (n_kernels, 1))).astype(int)
        is_read = rng.random((n_kernels, channels)).argsort(1) < channels_read
        weights = _flat(_KERNELS[:, :, None] * is_read[:, None])
        examples = _windows(series[rng.integers(n_train, size=n_kernels)], dilation)
        responses = np.sort(np.einsum("kw,wsk->ks", weights, examples))
        thresholds = _interpolated(responses, quantiles[:, columns])
        blocks.append(_shares_above(series, weights, dilation, thresholds, first_padded=index % 2))
    return np.hstack(blocks)


def _as_integers(series: np.ndarray, n_train: int, max_channels: int) -> np.ndarray:
    """Scale the series to the largest integers that float32 can convolve exactly.

    Otherwise rounding, which depends on a row's position in the matrix, would decide ties with a threshold.
    """
    scale = 2 * np.abs(series[:n_train]).max() or 1.0
    largest = 2**24 // (np.abs(_KERNELS[0]).sum() * max_channels)
    return np.rint(np.clip(series / scale, -1, 1) * largest).astype(np.float32)


def _dilations(length: int, per_kernel: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield dilations from 1 up to one that spans the series, each with a mask of the thresholds that it gets."""
    widest = max(1, (length - 1) / (_TAPS - 1))
    dilations = np.geomspace(1, widest, per_kernel).astype(int)
    for dilation in np.unique(dilations).tolist():
        yield dilation, dilations == dilation


def _interpolated(ascending: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Return different quantiles of each sorted row, which np.quantile cannot do in one call."""
    positions = quantiles * (ascending.shape[1] - 1)
    below, above = (np.take_along_axis(ascending, rounded(positions).astype(int), 1) for rounded in (np.floor, np.ceil))
    return (below + (above - below) * (positions % 1)).astype(np.float32)


def _windows(series: np.ndarray, dilation: int) -> np.ndarray:
    """Return the kernel's input at each step, padded with zeros, with shape (taps × channels, steps, rows)."""
    padding = dilation * (_TAPS // 2)
    length = series.shape[1]
    padded = np.pad(series.T, ((0, 0), (padding, padding), (0, 0)))
    return np.concatenate([padded[:, tap * dilation :][:, :length] for tap in range(_TAPS)])


def _shares_above(
    series: np.ndarray, weights: np.ndarray, dilation: int, thresholds: np.ndarray, first_padded: int
) -> np.ndarray:
    """Return the share of steps at which each kernel exceeds each threshold, as (rows, kernels × thresholds).

    Every other kernel, starting at `first_padded`, counts all steps. The rest skip the steps that need padding.
    """
    n_rows, length, _ = series.shape
    padding = dilation * (_TAPS // 2)
    unpadded = slice(padding, -padding) if length > 2 * padding else slice(None)
    shares = np.empty((*thresholds.shape, n_rows), np.float32)
    chunk_size = max(1, _STEPS_PER_CHUNK // length)
    for start in range(0, n_rows, chunk_size):
        chunk = slice(start, start + chunk_size)
        windows = _windows(series[chunk], dilation)
        for first, counted_steps in ((first_padded, slice(None)), (1 - first_padded, unpadded)):
            kernels = slice(first, None, 2)
            responses = np.tensordot(weights[kernels], windows[:, counted_steps], 1)
            is_above = responses[:, None] > thresholds[kernels, :, None, None]
            shares[kernels, :, chunk] = is_above.view(np.uint8).sum(2, dtype=np.uint16) / np.float32(responses.shape[1])
    return shares.reshape(-1, n_rows).T
