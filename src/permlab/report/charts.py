"""The charts that several kinds of page share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from permlab.report.drawing import AWARE, CHANCE, LINE_HEIGHT, Picture, drawing_of, line_count, new_axes, wrapped
from permlab.report.table import number


class Bar(NamedTuple):
    label: str
    value: float
    colour: str = AWARE
    interval: Sequence[float] | None = None


def bar_chart(bars: list[Bar], x_label: str, chance: float | None = None) -> Axes:
    """Draw horizontal bars from the top down, each with its value beside it."""
    labels = [wrapped(bar.label, 22, 6) for bar in bars]
    bar_height = 0.08 + LINE_HEIGHT * max(map(line_count, labels))
    axes = new_axes(height=0.65 + len(bars) * bar_height)
    indices = range(len(bars))
    axes.barh(indices, [bar.value for bar in bars], 0.7, color=[bar.colour for bar in bars])
    for index, bar in enumerate(bars):
        axes.text(1.05, index, number(bar.value), va="center", transform=axes.get_yaxis_transform())
        if bar.interval:
            axes.plot(bar.interval, [index, index], "|-", color="black", linewidth=1)
    if chance is not None:
        axes.axvline(chance, **CHANCE)
    axes.set(yticks=indices, yticklabels=labels, ylim=(len(bars) - 0.5, -0.5))
    axes.tick_params("y", length=0)
    axes.xaxis.set_major_locator(MaxNLocator(2, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter("{x:.4g}")
    axes.figure.supxlabel(wrapped(x_label, 48), size="medium")
    return axes


def loss_by_place(losses: Sequence[Sequence[float]], where: Sequence[Sequence[float]], unit: str) -> Picture:
    """Draw how much the score drops when the elements around each position are reordered.

    Args:
        losses: For each window, its first and last position, the drop, and the ends of the drop's interval.
        where: The first and last position and the drop of each window to shade.
        unit: What the drop is measured in.
    """
    first, last, loss, low, high = np.array(losses).T
    axes = new_axes("position in the row, from 0", f"drop, in {unit}")
    for start, end, _ in where:
        axes.axvspan(start - 0.5, end + 0.5, color="#ffe9b8", linewidth=0)
    axes.errorbar((first + last) / 2, loss, [loss - low, high - loss], fmt=".-", color=AWARE, elinewidth=0.6)
    axes.axhline(0, color="#888888", linewidth=0.8)
    axes.set_xlim(-0.5, last[-1] + 0.5)
    width = int(last[0] - first[0]) + 1
    reordering = (
        f"the {width} positions around it are shuffled" if width > 1 else "that element is swapped with another"
    )
    caption = f"Each point is the drop in score when {reordering}, with its interval. "
    if where:
        caption += "The shaded positions have the largest clear drops. "
    caption += "Positions that fewer than 1% of the rows reach are left out."
    return Picture("Loss by place", caption, [drawing_of(axes, "Drop in score by position")])
