"""MiniRocket (Dempster, Schmidt and Webb, 2021): how often a series passes thresholds under 84 fixed kernels."""

import itertools
from collections.abc import Iterator

import numpy as np

_TAPS = 9
# Every way to give three of the taps the weight 2, and the others −1.
KERNELS = np.array(
    [[2 if tap in high else -1 for tap in range(_TAPS)] for high in itertools.combinations(range(_TAPS), 3)], np.float32
)
_GOLDEN_RATIO = (5**0.5 + 1) / 2  # its multiples, less their whole parts, spread evenly however many are taken
_STEPS_AT_ONCE = 8192


def transform(series: np.ndarray, known: int, per_kernel: int) -> np.ndarray:
    """(rows, 84 × `per_kernel`) for `series` (rows, steps, channels). The first `known` rows give the thresholds."""
    source, (_, length, channels), features = np.random.default_rng(0), series.shape, []
    series = _whole_numbers(series, known)
    levels = (np.arange(1, 1 + len(KERNELS) * per_kernel) * _GOLDEN_RATIO % 1).reshape(per_kernel, -1).T
    for index, (dilation, columns) in enumerate(_dilations(length, per_kernel)):
        most = (2 ** source.uniform(0, np.log2(min(channels, _TAPS) + 1), (len(KERNELS), 1))).astype(int)
        is_read = source.random((len(KERNELS), channels)).argsort(1) < most
        weights = (KERNELS[:, :, None] * is_read[:, None]).reshape(len(KERNELS), -1)
        examples = _windows(series[source.integers(known, size=len(KERNELS))], dilation)
        responses = np.sort(np.einsum("kw,wsk->ks", weights, examples), axis=1)
        thresholds = _quantiles(responses, levels[:, columns])
        features.append(shares_above(series, weights, dilation, thresholds, first_padded=index % 2))
    return np.hstack(features)


def _whole_numbers(series: np.ndarray, known: int) -> np.ndarray:
    """As large as float32 can sum exactly. Else rounding, which varies with a row's place, would decide ties."""
    furthest = 2 * np.abs(series[:known]).max() or 1.0
    largest = 2**24 // (np.abs(KERNELS[0]).sum() * min(series.shape[2], _TAPS))
    return np.rint(np.clip(series / furthest, -1, 1) * largest).astype(np.float32)


def _dilations(length: int, per_kernel: int) -> Iterator[tuple[int, slice]]:
    """From 1 to that which spans the series, each with its share of a kernel's thresholds."""
    widest = max(1, (length - 1) / (_TAPS - 1))
    dilations, counts = np.unique(np.geomspace(1, widest, per_kernel).astype(int), return_counts=True)
    for dilation, end, count in zip(dilations.tolist(), counts.cumsum(), counts, strict=True):
        yield dilation, slice(end - count, end)


def _quantiles(ascending: np.ndarray, levels: np.ndarray) -> np.ndarray:
    places = levels * (ascending.shape[1] - 1)
    below, above = (np.take_along_axis(ascending, each(places).astype(int), 1) for each in (np.floor, np.ceil))
    return (below + (above - below) * (places % 1)).astype(np.float32)


def _windows(series: np.ndarray, dilation: int) -> np.ndarray:
    """(taps × channels, steps, rows), with zeros past the ends."""
    reach, length = dilation * (_TAPS // 2), series.shape[1]
    padded = np.pad(series.T, ((0, 0), (reach, reach), (0, 0)))
    return np.concatenate([padded[:, tap * dilation :][:, :length] for tap in range(_TAPS)])


def shares_above(
    series: np.ndarray, weights: np.ndarray, dilation: int, thresholds: np.ndarray, first_padded: int
) -> np.ndarray:
    """(rows, kernels × thresholds). Every other kernel counts only the steps at which it lies within the series."""
    length, reach = series.shape[1], dilation * (_TAPS // 2)
    inner = slice(reach, length - reach) if length > 2 * reach else slice(None)
    shares = np.empty((*thresholds.shape, len(series)), np.float32)
    for start in range(0, len(series), rows := max(1, _STEPS_AT_ONCE // length)):
        windows = _windows(series[start : start + rows], dilation)
        for first, steps in ((first_padded, slice(None)), (1 - first_padded, inner)):
            responses = np.tensordot(weights[first::2], windows[:, steps], 1)
            is_above = responses[:, None] > thresholds[first::2, :, None, None]
            counts = is_above.view(np.uint8).sum(2, dtype=np.uint16)
            shares[first::2, :, start : start + rows] = counts / np.float32(responses.shape[1])
    return shares.reshape(-1, len(series)).T
