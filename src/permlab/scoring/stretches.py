"""Finding the positions at which shuffling costs most, for the verdict and the shuffle test."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from permlab.phrases import figure
from permlab.scoring.intervals import ALPHA, PairedTest

_SHORT_ROW = 10  # up to this length, each position is tested alone
_WINDOWS = 24  # about this many cover a longer row, and each overlaps half of the next
_MAX_SHOWN = 5


class Stretch(NamedTuple):
    """A range of positions whose shuffling clearly lowers the score.

    Attributes:
        first: Its first position, counted from 0.
        last: Its last position, which belongs to it.
        loss: The drop in score when it alone is shuffled: in bits per row, or else in the metric.
    """

    first: int
    last: int
    loss: float


class WindowLoss(NamedTuple):
    """The drop in score when one range of positions is shuffled, whether or not that drop is clear.

    Attributes:
        first: Its first position, counted from 0.
        last: Its last position, which belongs to it.
        loss: The drop in score.
        low: The lower end of the drop's confidence interval.
        high: The upper end.
    """

    first: int
    last: int
    loss: float
    low: float
    high: float


def windows_over(lengths: np.ndarray) -> np.ndarray:
    """Return the first and last position of each window to shuffle, as (windows, 2). They cover 99% of rows whole."""
    length = max(2, int(np.quantile(lengths, 0.99, method="higher")))
    if length <= _SHORT_ROW:
        return np.arange(length)[:, None].repeat(2, 1)
    stride = max(1, int(length / _WINDOWS + 0.5))
    starts = np.arange(0, length - stride, stride)
    return np.column_stack([starts, np.minimum(starts + 2 * stride, length) - 1])


def drops_by_position(paired_test: PairedTest, scores: np.ndarray, windows: np.ndarray) -> list[WindowLoss]:
    """Return each window's drop in score, with intervals that hold for all windows at once.

    `scores` is (1 + windows, rows): first with nothing shuffled, and then with each window shuffled.
    """
    if paired_test.independent_groups < 2:
        return []
    return [
        WindowLoss(first, last, *paired_test.interval(scores[:1], shuffled[None], ALPHA / len(windows)))
        for (first, last), shuffled in zip(windows.tolist(), scores[1:], strict=True)
    ]


def costliest(losses: list[WindowLoss]) -> list[Stretch]:
    """Return the windows with the largest clear drops, leaving out any that overlaps a costlier one."""
    stretches: list[Stretch] = []
    for first, last, loss, low, _ in sorted(losses, key=lambda each: each.loss, reverse=True):
        if low > 0 and all(last < other.first or first > other.last for other in stretches):
            stretches.append(Stretch(first, last, loss))
    return stretches[:_MAX_SHOWN]


def stretch_lines(stretches: Sequence[Stretch], metric: str | None) -> list[str]:
    """Describe the stretches for the console. Without a `metric`, their drops are in bits."""
    unit = f"in {metric}" if metric else "bits per row"
    lines = []
    for first, last, loss in stretches:
        where = f"position {first}" if first == last else f"positions {first} to {last}"
        lines.append(f"  {where}: {figure(loss)} {unit}")
    return ["Reordering costs most at these positions, counted from 0:", *lines] if lines else []
