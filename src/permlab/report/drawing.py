"""Figures as SVG, in one style."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

# Told apart with any kind of colour vision.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c510a", "#222222", "#999933")
WIDTH = 10.0  # inches
_STYLE: Any = {
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "permlab",
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#888888",
    "legend.frameon": False,
}


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # of glyphs that only the browser has
        yield


def data_url(figure: Figure) -> str:
    svg = io.StringIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    text = svg.getvalue().replace("'DejaVu Sans'", "system-ui, 'DejaVu Sans'")
    return "data:image/svg+xml;base64," + base64.b64encode(text.encode()).decode()
