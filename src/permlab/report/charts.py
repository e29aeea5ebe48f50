"""The charts that several kinds of page share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from permlab.report.cells import number
from permlab.report.drawing import (
    AWARE,
    CHANCE,
    LETTER,
    LINE,
    SHORT_NUMBER,
    Picture,
    add_legend,
    drawing_of,
    frame,
    wrapped,
)

_BAR_LETTERS = 24


class Bar(NamedTuple):
    label: str
    value: float
    colour: str = AWARE
    interval: Sequence[float] | None = None


def lined_frame(
    labels: list[str], right: float = 0.14, top: float = 0.1, least_height: float = 0
) -> tuple[Figure, Axes]:
    """With a line of the axes for each label, from the top. A long setting may break after its name."""
    words = (
        (word.replace("=", "= ", 1) if len(word) > _BAR_LETTERS else word for word in each.split()) for each in labels
    )
    labels = [wrapped(" ".join(each), _BAR_LETTERS, 6) for each in words]
    lines = [label.split("\n") for label in labels]
    left = 0.1 + LETTER * max(len(line) for each in lines for line in each)
    figure, axes = frame(len(labels) * max(least_height, 0.09 + LINE * max(map(len, lines))), left, right, top)
    axes.set(yticks=range(len(labels)), yticklabels=labels, ylim=(len(labels) - 0.5, -0.5))
    axes.tick_params("y", length=0)
    return figure, axes


def label_values(figure: Figure, label: str, values: Sequence[float]) -> None:
    """Give a lined frame its x axis, which holds zero and these `values`."""
    axes, lowest, highest = figure.axes[0], min(0, *values), max(0, *values)
    axes.set_xlim(1.02 * lowest, 1.02 * highest if highest or lowest else 1)
    axes.xaxis.set_major_locator(MaxNLocator(3 if 0.01 < highest - lowest < 1000 else 1, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(SHORT_NUMBER)
    figure.supxlabel(label, y=0.04 / figure.get_figheight(), size="medium")


def bar_chart(bars: list[Bar], x_label: str, chance: float | None = None, has_legend: bool = False) -> Figure:
    """Each bar has its value beside it."""
    texts = [number(bar.value) for bar in bars]
    top = 0.3 if has_legend or chance is not None else 0.05
    figure, axes = lined_frame([bar.label for bar in bars], 0.2 + LETTER * max(map(len, texts)), top)
    axes.barh(range(len(bars)), [bar.value for bar in bars], 0.7, color=[bar.colour for bar in bars])
    for place, (bar, text) in enumerate(zip(bars, texts, strict=True)):
        axes.text(1.04, place, text, va="center", transform=axes.get_yaxis_transform())
        if bar.interval:
            axes.plot(bar.interval, [place, place], "|-", color="black", linewidth=1)
    if chance is not None:
        axes.axvline(chance, **CHANCE)
        add_legend(figure, 1)
    label_values(figure, x_label, [chance or 0, *(each for bar in bars for each in (bar.value, *(bar.interval or ())))])
    return figure


def loss_by_place(losses: Sequence[Sequence[float]], where: Sequence[Sequence[float]], unit: str, on: str) -> Picture:
    """`losses` and `where` are as in verdict/stretches.py."""
    first, last, loss, low, high = np.array(losses).T
    figure, axes = frame(1.7, 0.75)
    for start, end, _ in where:
        axes.axvspan(start - 0.5, end + 0.5, color="#ffe9b8", linewidth=0)
    axes.errorbar((first + last) / 2, loss, [loss - low, high - loss], fmt=".-", color=AWARE, elinewidth=0.6)
    axes.axhline(0, color="#888888", linewidth=0.8)
    axes.set(xlabel="place in the row, from 0", ylabel=f"cost, in {unit}", xlim=(-0.5, last[-1] + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(SHORT_NUMBER)
    width = int(last[0] - first[0]) + 1
    caption = f"Each point is what it costs to shuffle only the {width} places around it, with its interval. "
    caption += "Shaded are the costliest stretches whose cost is clear. " * bool(where)
    caption += "Places that under 1% of the rows have are left out."
    return Picture("Loss by place", caption, [drawing_of(figure, f"Cost of shuffling a stretch{on}")])
