"""Targets relative to a value in their row, so that a learner can follow a level beyond those that it has seen."""

from dataclasses import replace

import numpy as np

from permlab.data.rows import Rows

LEVELS = ("last", "mean")


def less_level(rows: Rows, level: str, channel: int, steps_back: int = 0) -> tuple[Rows, np.ndarray]:
    """The rows less their level in one channel, and the levels. "last" is the value `steps_back` before the last."""
    values = np.array(rows.values)
    own = values[:, channel]
    if level == "last":
        levels = own[rows.lasts - steps_back]
    else:  # of sorted values, so that order cannot change its rounding
        levels = np.add.reduceat(rows.sorted_values(own), rows.starts) / rows.lengths
    values[:, channel] -= levels[rows.owner]
    return replace(rows, values=values), levels


def nearest_channel(rows: Rows, targets: np.ndarray) -> int:
    """The channel whose mean in a row is nearest to the row's target."""
    means = np.add.reduceat(np.asarray(rows.values), rows.starts) / rows.lengths[:, None]
    return int(np.abs(means - targets[:, None]).mean(0).argmin())


def follows_a_level(rows: Rows, targets: np.ndarray, channel: int) -> bool:
    """Whether some value of a row, as it is, comes nearer its target than a constant does."""
    return any((targets - less_level(rows, level, channel)[1]).std() < targets.std() for level in LEVELS)


def steps_to_last_season(rows: Rows, targets: np.ndarray, channel: int) -> int:
    """How many steps before a window's last lies the value that comes nearest to the target.

    Only a value that beats the one after it counts, since a smooth series would always favour the latest. If there is
    none, the window is taken to be one season long.
    """
    windows = np.asarray(rows.values)[:, channel].reshape(len(rows), -1)
    errors = np.abs(windows - targets[:, None]).mean(0)
    errors = np.where(errors[:-1] < errors[1:], errors[:-1], np.inf)
    return len(errors) - int(errors.argmin())
