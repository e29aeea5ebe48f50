"""Amounts relative to a value in their row, so that a learner can follow a level beyond those that it has seen."""

from dataclasses import replace

import numpy as np

from permlab.data.rows import Rows

LEVELS = ("last", "mean")


def less_level(rows: Rows, targets: np.ndarray, level: str, channel: int | None = None) -> tuple[Rows, np.ndarray]:
    """The rows less their `level` in this channel, or the one nearest the first rows' `targets`, and each level."""
    values, known = np.array(rows.values), rows.owner < len(targets)
    if channel is None:
        means = np.add.reduceat(values[known], rows.starts[: len(targets)]) / rows.lengths[: len(targets), None]
        channel = int(np.abs(means - targets[:, None]).mean(0).argmin())
    own = values[:, channel]
    if level == "last":
        levels = own[rows.lasts]
    else:  # of sorted values, so that order cannot change its rounding
        levels = np.add.reduceat(own[np.lexsort((own, rows.owner))], rows.starts) / rows.lengths
    values[:, channel] -= levels[rows.owner]
    return replace(rows, values=values), levels


def follows_a_level(rows: Rows, targets: np.ndarray) -> bool:
    """Whether some value of a row, as it is, comes nearer its target than a constant does."""
    if rows.values is None or targets.dtype.kind != "f":
        return False
    nearest = min((targets - less_level(rows.filled(len(rows)), targets, each)[1]).std() for each in LEVELS)
    return bool(nearest < targets.std())
