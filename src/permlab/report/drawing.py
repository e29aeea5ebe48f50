"""Figures in one style, as SVG and PDF."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

# Told apart with any kind of colour vision.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c510a", "#222222", "#999933")
WIDTH = 3.5  # inches: a paper's column, and a phone's screen without shrinking
LETTER, LINE, _X_AXIS = 0.075, 0.165, 0.48  # inches for a letter, a line of text, and the x axis with its label
LETTERS_IN_A_LINE = 40
SHORT_NUMBER = "{x:.4g}"
BLIND, AWARE = "#98a3b0", COLOURS[0]
CHANCE: dict[str, Any] = {"color": "#555555", "linestyle": ":", "linewidth": 1.2, "label": "chance", "zorder": 3}
TRAINED: dict[str, Any] = {"color": "#cccccc", "linewidth": 3, "label": "training length", "zorder": 0}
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
    "legend.handlelength": 1.4,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.0,
    "legend.labelspacing": 0.3,
    "legend.borderaxespad": 0.0,
}


class Drawing(NamedTuple):
    title: str
    svg: bytes
    pdf: bytes
    link: str = ""  # its files' path without the extension; with none, the page holds them


class Picture(NamedTuple):
    """Each panel is a figure of its own, so that its text stays legible on a narrow screen."""

    title: str
    caption: str
    panels: list[Drawing]


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # of glyphs that only the browser has
        yield


def wrapped(text: str, letters: int, lines: int = 5) -> str:
    """Without control characters, which an SVG file cannot hold."""
    printable = "".join(each if each.isprintable() else " " for each in text)
    return textwrap.fill(printable, letters, max_lines=lines, placeholder="…")


def frame(height: float, left: float = 0.62, right: float = 0.14, top: float = 0.1) -> tuple[Figure, Axes]:
    """A figure whose axes have that height and these margins, in inches."""
    whole = height + top + _X_AXIS
    figure = Figure((WIDTH, whole))
    return figure, figure.add_axes((left / WIDTH, _X_AXIS / whole, 1 - (left + right) / WIDTH, height / whole))


def legend_size(entries: list[str]) -> tuple[int, float]:
    """How many columns fit, and the top margin that it then needs."""
    columns = max(1, min(3, (LETTERS_IN_A_LINE + 8) // (5 + max(map(len, entries)))))
    return columns, 0.15 + LINE * math.ceil(sum(entry.count("\n") + 1 for entry in entries) / columns)


def add_legend(figure: Figure, columns: int) -> None:
    """In the top margin, with each label once."""
    handles = {label: handle for handle, label in zip(*figure.axes[0].get_legend_handles_labels(), strict=True)}
    if handles:
        figure.legend(handles.values(), handles, loc="upper center", bbox_to_anchor=(0.5, 1), ncols=columns)


def drawing_of(figure: Figure, heading: str, title: str = "") -> Drawing:
    """The `heading` stands above the figure's own area, so that a file that is taken away says what it shows."""
    heading = wrapped(heading, LETTERS_IN_A_LINE)
    figure.text(0.5, 1 + 0.05 / figure.get_figheight(), heading, ha="center", va="bottom", weight="bold")
    area = Bbox.from_bounds(0, 0, WIDTH, figure.get_figheight() + 0.08 + LINE * (heading.count("\n") + 1))
    svg, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(svg, format="svg", bbox_inches=area, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    figure.savefig(pdf, format="pdf", bbox_inches=area, metadata={"CreationDate": None})
    return Drawing(title, svg.getvalue(), pdf.getvalue())
