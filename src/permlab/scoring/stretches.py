"""The stretches of positions whose shuffling costs most, for the verdict and the shuffle test."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from permlab.phrases import figure
from permlab.scoring.intervals import ALPHA, PairedTest

_SHORT_ROW = 10  # up to this length, each position is tested alone
_WINDOWS = 24  # about so many cover a row, each overlapping half of the next
_MOST_SHOWN = 5


class Stretch(NamedTuple):
    """Positions are counted from 0, and `last` is among them."""

    first: int
    last: int
    loss: float  # when it alone is shuffled: in bits a row, or else in the metric


class WindowLoss(NamedTuple):
    """A stretch's loss with its interval, whether it is clear or not."""

    first: int
    last: int
    loss: float
    low: float
    high: float


def windows_over(lengths: np.ndarray) -> np.ndarray:
    """(windows, first and last), over all but the ends of the longest rows. A short row has one for each position."""
    length = max(2, int(np.quantile(lengths, 0.99, method="higher")))
    if length <= _SHORT_ROW:
        return np.arange(length)[:, None].repeat(2, 1)
    stride = max(1, int(length / _WINDOWS + 0.5))
    firsts = np.arange(0, length - stride, stride)
    return np.column_stack([firsts, np.minimum(firsts + 2 * stride, length) - 1])


def losses_by_place(paired_test: PairedTest, scores: np.ndarray, windows: np.ndarray) -> list[WindowLoss]:
    """`scores` are (1 + windows, rows), first with none shuffled. The intervals hold for all windows together."""
    if paired_test.independent_groups < 2:
        return []
    return [
        WindowLoss(first, last, *paired_test.interval(scores[:1], shuffled[None], ALPHA / len(windows)))
        for (first, last), shuffled in zip(windows.tolist(), scores[1:], strict=True)
    ]


def costliest(losses: list[WindowLoss]) -> list[Stretch]:
    """Those whose cost is clear and that do not overlap."""
    stretches: list[Stretch] = []
    for first, last, loss, low, _ in sorted(losses, key=lambda each: each.loss, reverse=True):
        if low > 0 and all(last < other.first or first > other.last for other in stretches):
            stretches.append(Stretch(first, last, loss))
    return stretches[:_MOST_SHOWN]


def stretch_lines(stretches: Sequence[Stretch], metric: str | None) -> list[str]:
    """With no `metric`, losses are in bits."""
    unit = f"in {metric}" if metric else "bits per row"
    lines = []
    for first, last, loss in stretches:
        where = f"position {first}" if first == last else f"positions {first} to {last}"
        lines.append(f"  {where}: {figure(loss)} {unit}")
    return ["Where reordering costs most, counting from 0:", *lines] if lines else []
