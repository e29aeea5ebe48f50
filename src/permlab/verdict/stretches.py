"""The stretches of places whose shuffling costs most, for the verdict and the shuffle test."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from permlab.phrases import figure
from permlab.verdict.rule import ERROR, Trial

_WINDOWS = 24  # about so many cover a row, each overlapping half of the next
_MOST_SHOWN = 5


class Stretch(NamedTuple):
    """Places are counted from 0, and `last` is among them."""

    first: int
    last: int
    loss: float  # when it alone is shuffled: in bits a row, or else in the metric


def windows_over(lengths: np.ndarray) -> np.ndarray:
    """(windows, first and last), over all but the ends of the longest rows."""
    length = max(2, int(np.quantile(lengths, 0.99, method="higher")))
    stride = max(1, int(length / _WINDOWS + 0.5))
    firsts = np.arange(0, length - stride, stride)
    return np.column_stack([firsts, np.minimum(firsts + 2 * stride, length) - 1])


def costliest(trial: Trial, scores: np.ndarray, windows: np.ndarray) -> list[Stretch]:
    """Those whose cost is clear and that do not overlap. `scores` are (1 + windows, rows), first with none shuffled."""
    if trial.independent_groups < 2:
        return []
    losses = [trial.interval(scores[:1], each[None], ERROR / len(windows)) for each in scores[1:]]
    stretches: list[Stretch] = []
    for loss, (first, last) in sorted(zip(losses, windows.tolist(), strict=True), reverse=True):
        if loss.low > 0 and all(last < other.first or first > other.last for other in stretches):
            stretches.append(Stretch(first, last, loss.mean))
    return stretches[:_MOST_SHOWN]


def stretch_lines(stretches: Sequence[Stretch], metric: str | None) -> list[str]:
    """With no `metric`, losses are in bits."""
    unit = f"in {metric}" if metric else "bits a row"
    lines = [f"  places {first} to {last}: {figure(loss)} {unit}" for first, last, loss in stretches]
    return ["Where shuffling costs most, counting from 0:", *lines] if lines else []
