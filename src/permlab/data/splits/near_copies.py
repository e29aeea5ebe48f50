"""Finding near-copies: a few rows that lie far closer to each other than the rows around them do, beyond chance."""

import numpy as np

from permlab.data.rows import Rows, mixed

_DIMENSIONS = 64
_LARGEST_FAMILY, _NEIGHBOURS = 32, 48
_LEAST_GAP, _FURTHEST = 1.25, 0.7  # to the next row; and as a share of the usual distance between rows
_DISTANCES_AT_ONCE = 2**22


def sketches_of(rows: Rows) -> np.ndarray:
    """A short vector for each row. Their distances are about those between the rows' values and tokens."""
    parts = []
    if rows.values is not None:
        values = np.nan_to_num(rows.values - np.nanmean(rows.values, 0))
        values /= np.maximum(values.std(0), 1e-300)
        cells = rows.place[:, None] * values.shape[1] + np.arange(values.shape[1])
        parts.append(_sketch(rows, cells, values))
    if rows.codes is not None:
        keys = mixed(rows.codes.astype(np.uint64) + (np.arange(rows.codes.shape[1], dtype=np.uint64) << np.uint64(32)))
        if np.ptp(rows.lengths):  # an insertion moves all later places, so runs are compared, of a size that is rare
            size = int(np.log(16 * rows.lengths.mean()) / np.log(max(2, rows.codes.max() + 1))) + 1
            earlier = [mixed(np.roll(keys, back, 0) + np.uint64(back)) for back in range(size)]
            keys = np.sum([each * (rows.place >= back)[:, None] for back, each in enumerate(earlier)], axis=0)
        else:
            keys = keys + rows.place[:, None].astype(np.uint64)
        cells = (mixed(keys) >> np.uint64(1)).astype(np.int64)
        parts.append(_sketch(rows, cells, np.sqrt(rows.lengths.mean() / rows.lengths)[rows.owner, None]))
    return np.hstack(parts).astype(np.float32)


def _sketch(rows: Rows, cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each cell adds its weight to one dimension, with a sign of its own."""
    signs = 1.0 - 2 * (mixed(cells.astype(np.uint64)) & np.uint64(1))
    slots = rows.owner[:, None] * _DIMENSIONS + cells % _DIMENSIONS
    return np.bincount(slots.ravel(), (signs * weights).ravel(), len(rows) * _DIMENSIONS).reshape(len(rows), -1)


def families_of(sketches: np.ndarray, asked: np.ndarray, odds: float) -> np.ndarray:
    """For each row, the lowest index among it and its near-copies. Only those of the `asked` rows are looked for.

    By chance alone, about one row in `odds` seems to have some.
    """
    families, count = np.arange(len(sketches)), min(_NEIGHBOURS, len(sketches) // 2)
    if (largest := min(_LARGEST_FAMILY, len(sketches) // 10)) < 1:
        return families
    sketches = sketches - sketches.mean(0)
    squares, dimensions = (sketches**2).sum(1), int(sketches.any(0).sum())
    usual = 2 * np.median(squares) + 1e-30  # squared, as all distances here are
    for rows in np.array_split(asked, 1 + len(asked) * len(sketches) // _DISTANCES_AT_ONCE):
        distances = squares - 2 * sketches[rows] @ sketches.T
        distances[np.arange(len(rows)), rows] = np.inf
        nearest = distances.argpartition(count, axis=1)[:, :count]
        near = np.take_along_axis(distances, nearest, 1) + squares[rows, None]
        nearest, near = np.take_along_axis(nearest, near.argsort(1), 1), np.sort(near, 1)
        sizes = _family_sizes(np.log(np.maximum(near / usual, 1e-5)) / 2, largest, dimensions, odds)
        members = np.where(np.arange(count) < sizes[:, None], nearest, rows[:, None])
        np.minimum.at(families, members, members.min(1, keepdims=True).clip(max=rows[:, None]))
    return families[families]


def _family_sizes(log_distances: np.ndarray, largest: int, dimensions: int, odds: float) -> np.ndarray:
    """How many of each row's neighbours lie before the least likely gap, or 0 if none stands out.

    Among rows scattered in d dimensions, the neighbour after the j-th is g times as far with a chance of g^(−jd).
    The neighbours beyond the gap give d, as in Levina and Bickel (2004).
    """
    sizes, short = np.arange(1, 1 + largest), log_distances[:, -1:] - log_distances[:, :-1]
    spread = short[:, ::-1].cumsum(1)[:, ::-1][:, sizes] / (short.shape[1] - sizes)
    gaps = np.diff(log_distances)[:, :largest]
    surprise = sizes * gaps / np.maximum(spread, 1 / max(1, dimensions)) - 2 * np.log(sizes)
    surprise *= (gaps >= np.log(_LEAST_GAP)) & (log_distances[:, :largest] <= np.log(_FURTHEST))
    return np.where(surprise.max(1) >= np.log(odds), 1 + surprise.argmax(1), 0)
