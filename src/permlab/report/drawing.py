"""Make matplotlib figures in one style, save them as SVG and PDF, and draw the charts that pages share."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from permlab.report.table import number

# These stay distinct with any kind of colour vision. On a sweep's page they belong to the most common PEs.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c510a", "#999933")
OTHER_COLOURS = ("#e7298a", "#111111", "#17becf", "#66a61e", "#777777", "#ff9896")
BLIND = "#b4bcc6"
AWARE = "#37474f"
CHANCE: dict[str, Any] = {"color": "#333333", "linestyle": ":", "linewidth": 1.2, "label": "chance", "zorder": 3}
TRAINED: dict[str, Any] = {"color": "#dddddd", "linewidth": 3, "label": "training length", "zorder": 0}
# TensorBoard's Time Series tab shrinks a picture to fit its card. At this size, in pixels, text stays legible.
CARD_WIDTH = 327
CARD_HEIGHT = 215

_WIDTH = 3.5  # inches: a paper's column, or a phone's screen
LINE_HEIGHT = 0.17  # inches
_LETTERS = 40  # in a line of text
_STYLE: Any = {
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "permlab",
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#888888",
    "legend.frameon": False,
    "legend.handlelength": 2.8,  # long enough to show dashes beside a marker
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1.0,
    "legend.labelspacing": 0.3,
}


class Drawing(NamedTuple):
    """One saved figure."""

    name: str  # tells it from the other panels of its picture
    svg: bytes
    pdf: bytes


class Picture(NamedTuple):
    """A titled group of figures. Each panel is a separate figure, so that it stays legible on a narrow screen."""

    title: str
    caption: str
    panels: list[Drawing]


@contextmanager
def styled() -> Iterator[None]:
    """Apply permlab's style. Warnings are ignored, since matplotlib warns of glyphs that only the browser has."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        yield


def wrapped(text: str, letters: int = _LETTERS, lines: int = 5) -> str:
    """Wrap text to at most `lines` lines of `letters` each, without control characters, which SVG cannot hold."""
    printable = "".join(each if each.isprintable() else " " for each in text)
    return textwrap.fill(printable, letters, max_lines=lines, placeholder="…")


def line_count(text: str) -> int:
    return text.count("\n") + 1


def new_axes(x_label: str = "", y_label: str = "", height: float = 2.3) -> Axes:
    """Return the axes of a new figure, with whole numbers on the x axis."""
    axes = Figure((_WIDTH, height), layout="constrained").add_subplot(xlabel=x_label, ylabel=wrapped(y_label, 30))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter("{x:.4g}")
    return axes


def drawing_of(axes: Axes, title: str, name: str = "") -> Drawing:
    """Save a figure with its title and legend above the axes, so that an exported file says what it shows."""
    figure: Any = axes.figure
    entries = {wrapped(label, 34): handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    entry_width = 8 + max(map(len, entries), default=0)  # in letters, with the marker
    columns = max(1, min(3, (_LETTERS + 8) // entry_width))
    title = wrapped(title)
    lines = line_count(title) + math.ceil(sum(map(line_count, entries)) / columns)
    figure.set_figheight(figure.get_figheight() + LINE_HEIGHT * lines)
    legend = figure.legend(entries.values(), entries, loc="outside upper center", ncols=columns, title=title)
    legend.get_title().set(size=10, multialignment="center")  # bold would be a second font, and slow to embed

    figure.get_layout_engine().execute(figure)
    figure.set_layout_engine(None)  # otherwise each file would be laid out and drawn twice
    svg = io.BytesIO()
    pdf = io.BytesIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Drawing(name, svg.getvalue(), pdf.getvalue())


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


def drops_picture(losses: Sequence[Sequence[float]], where: Sequence[Sequence[float]], unit: str) -> Picture:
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
    return Picture("Drop by position", caption, [drawing_of(axes, "Drop in score by position")])
