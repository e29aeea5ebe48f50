"""The figures of one task."""

import math
import textwrap
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter

from permlab.report.cells import Cell, group_by, varying
from permlab.report.drawing import COLOURS, WIDTH, data_url, styled

_MOST_PANELS = 24
_MOST_BARS = 120
_CEILING = {"color": "#b2182b", "linestyle": "--", "linewidth": 1.0}
_CHANCE = {"color": "#777777", "linestyle": ":", "linewidth": 1.0}

Curve = list[tuple[float, list[float]]]  # at each x, the values over seeds


class Picture(NamedTuple):
    title: str
    caption: str
    url: str


def _learning(cell: Cell) -> Curve:
    name = cell.metric.replace("test/", "val/")
    histories: list[dict[float, Any]] = [
        {row["step"]: row.get(name) for row in run.result.history} for run in cell.runs
    ]
    steps = sorted({step for history in histories for step in history})
    points = [(step, [history[step] for history in histories if history.get(step) is not None]) for step in steps]
    return [point for point in points if point[1]]


def _by_length(cell: Cell) -> Curve:
    trained = cell.settings.get("task.length")
    spreads = (
        {trained: cell.score} if trained and cell.further_lengths and not cell.settings.get("task.min_length") else {}
    )
    further = {length: spread for length in cell.further_lengths if (spread := cell.spread(f"{cell.metric}@{length}"))}
    return [(length, spread.values) for length, spread in sorted((spreads | further).items())]


def _by_layer(cell: Cell) -> Curve:
    probes = [run.result.probe.accuracy for run in cell.runs if run.result.probe]
    return [(layer, list(values)) for layer, values in enumerate(zip(*probes, strict=False))]


def pictures(cells: list[Cell]) -> Iterator[Picture]:
    metric = cells[0].metric_name
    with styled():
        left_out = f" Only the first {_MOST_BARS} cells are drawn." * (len(cells) > _MOST_BARS)
        yield Picture("Test scores", f"Bars are means and dots are seeds.{left_out}", _bars(cells[:_MOST_BARS]))
        for title, curve, labels, remark in (
            ("Learning curves", _learning, ("step", f"validation {metric}"), ""),
            ("Length generalisation", _by_length, ("test length", metric), " A line ends where its PE does not apply."),
            ("Position probe", _by_layer, ("layer", "position accuracy"), " Layer 0 is the input to the first layer."),
        ):
            if drawn := [cell for cell in cells if curve(cell)]:
                url, left_out = _lines(drawn, curve, labels)
                yield Picture(title, f"Lines are means, and bands span the seeds.{remark}{left_out}", url)


def _bars(cells: list[Cell]) -> str:
    names = varying(cells) or ["model"]
    labels = [textwrap.shorten(cell.label(names), 90, placeholder="…") for cell in cells]
    height, left = 0.85 + 0.24 * len(cells), min(0.62, 0.03 + 0.0075 * max(map(len, labels)))
    figure = Figure((WIDTH, height))
    axes = figure.add_axes((left, 0.5 / height, 0.93 - left, 1 - 0.85 / height))
    places = range(len(cells))
    axes.barh(places, [cell.score.mean for cell in cells], 0.7, color="#9ecae1")
    seeds = [(value, place) for place, cell in enumerate(cells) for value in cell.score.values]
    axes.plot(*zip(*seeds, strict=True), ".", color="#08306b", markersize=4, clip_on=False)
    for label, style, levels in (
        ("chance", _CHANCE, [cell.chance for cell in cells]),
        ("ceiling", _CEILING | {"linestyle": "-", "linewidth": 2}, [cell.informative_ceiling for cell in cells]),
    ):
        if marks := [(level, place - 0.5, place + 0.5) for place, level in enumerate(levels) if level is not None]:
            axes.vlines(*zip(*marks, strict=True), label=label, **style)  # type: ignore[arg-type]
    axes.set(yticks=places, yticklabels=labels, ylim=(len(cells) - 0.5, -0.5), xlabel=f"test {cells[0].metric_name}")
    axes.tick_params("y", length=0)
    _scale(axes, "x", [value for value, _ in seeds] + [cell.chance or 0 for cell in cells], cells[0].sign < 0)
    figure.legend(loc="upper right", ncols=2)
    return data_url(figure)


def _scale(axes: Axes, axis: str, values: list[float], is_error: bool) -> None:
    if is_error and 0 < 20 * min(values) < max(values):
        axes.set(**{f"{axis}scale": "log"})
        getattr(axes, f"{axis}axis").set(major_formatter=StrMethodFormatter("{x:g}"), minor_locator=NullLocator())
    elif not is_error:
        axes.set(**{f"{axis}lim": (0 if axis == "x" else max(0, min(values) - 0.05), 1.02)})


def _lines(cells: list[Cell], curve: Callable[[Cell], Curve], labels: tuple[str, str]) -> tuple[str, str]:
    """One line for each value of the setting that has most, and a panel for each combination of the others."""
    names = varying(cells)
    by_line = names if len(cells) <= 6 else [max(names, key=lambda name: len(group_by(cells, [name])))]
    by_panel = [name for name in names if name not in by_line]
    every_panel = group_by(cells, by_panel)
    panels = every_panel[:_MOST_PANELS]
    series = list(dict.fromkeys(cell.label(by_line) for cell in cells))
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    legend_columns = max(1, min(6, 130 // (8 + max(map(len, series)))))
    rows, top = math.ceil(len(panels) / columns), 0.45 + 0.22 * math.ceil((len(series) + 2) / legend_columns)
    height = 2.6 * rows + top
    figure = Figure((WIDTH, height))
    figure.subplots_adjust(0.075, 0.5 / height, 0.985, 1 - top / height, 0.18, 0.5)
    values = [value for cell in cells for _, seeds in curve(cell) for value in seeds]
    handles: dict[str, Artist] = {}
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        for cell in panel:
            _draw_line(axes, curve(cell), cell.label(by_line), series.index(cell.label(by_line)))
        levels = _draw_levels(axes, panel, curve)
        _scale(axes, "y", values + levels, cells[0].sign < 0 and curve is not _by_layer)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        if curve is _by_length:
            lengths = sorted({length for cell in cells for length, _ in curve(cell)})
            axes.set(
                xscale="log", xticks=lengths, xticklabels=map(str, lengths), xlim=(0.9 * lengths[0], 1.1 * lengths[-1])
            )
            axes.xaxis.set_minor_locator(NullLocator())
        title = textwrap.fill(panel[0].label(by_panel), 130 // columns)
        axes.set(title=title, xlabel=labels[0], ylabel=labels[1] if index % columns == 0 else "")
        handles |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    ordered = sorted(handles, key=lambda label: series.index(label) if label in series else len(series))
    figure.legend([handles[label] for label in ordered], ordered, loc="upper center", ncols=legend_columns)
    return data_url(figure), f" Only the first {_MOST_PANELS} panels are drawn." * (len(every_panel) > len(panels))


def _draw_line(axes: Axes, curve: Curve, label: str, index: int) -> None:
    colour, dashes = COLOURS[index % len(COLOURS)], ("-", "-.")[index // len(COLOURS) % 2]
    x, seeds = zip(*curve, strict=True)
    axes.plot(x, list(map(np.mean, seeds)), dashes, color=colour, label=label, marker="." if len(x) < 9 else "")
    if max(map(len, seeds)) > 1:
        axes.fill_between(x, list(map(min, seeds)), list(map(max, seeds)), color=colour, alpha=0.15, linewidth=0)


def _draw_levels(axes: Axes, cells: list[Cell], curve: Callable[[Cell], Curve]) -> list[float]:
    chances: set[float | None]
    if curve is _by_layer:
        chances = {run.result.probe.chance for cell in cells for run in cell.runs if run.result.probe}
    else:
        chances = {cell.chance for cell in cells} - {None}
    ceilings = {cell.informative_ceiling for cell in cells if curve is _learning} - {None, 1}
    for label, style, levels in (
        ("chance", _CHANCE, chances - ceilings),
        ("ceiling of the blind cells", _CEILING, ceilings),
    ):
        for level in levels:
            axes.axhline(level, label=label, zorder=3, **style)  # type: ignore[arg-type]
    return [level for level in chances | ceilings if level is not None]
