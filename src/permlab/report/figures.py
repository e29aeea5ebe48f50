"""The figures of one task of a sweep."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter

from permlab.report.cells import Cell, Spread, group_by, varying
from permlab.report.charts import Bar, bar_chart, label_values
from permlab.report.curves import BY_LAYER, BY_LENGTH, LEARNING, Curve
from permlab.report.drawing import (
    CHANCE,
    LETTERS_IN_A_LINE,
    SHORT_NUMBER,
    TRAINED,
    Picture,
    add_legend,
    drawing_of,
    frame,
    legend_size,
    styled,
    wrapped,
)
from permlab.report.findings import listed
from permlab.report.palette import Palette
from permlab.scoring.metrics import Metric

_MOST_PANELS, _MOST_SERIES, _MOST_IN_ONE_PANEL = 24, 30, 6
_CEILING: dict[str, Any] = {"color": "#b2182b", "linestyle": "--", "linewidth": 1.3, "label": "ceiling", "zorder": 3}
_TEST_CHANCE, _TEST_CEILING = CHANCE | {"label": "test chance"}, _CEILING | {"label": "test ceiling"}
_ABOUT_BARS = "Bars are means, and dots are seeds."
# For lines of one colour.
_STROKES = [{"marker": marker, "linestyle": dashes} for marker in ".x+^sv*d" for dashes in ("-", "--", "-.", ":")]


class _Grid(NamedTuple):
    """A bar or a line for each value of one setting, and a panel for each combination of the others."""

    cells: list[Cell]
    by_series: list[str]
    by_panel: list[str]
    palette: Palette
    strokes: dict[str, dict[str, Any]]  # by a series' label

    @classmethod
    def of(cls, cells: list[Cell], palette: Palette) -> "_Grid":
        by_series = names = varying(cells)
        if len(cells) > _MOST_IN_ONE_PANEL:
            by_series = [max(names, key=lambda name: (name == palette.setting, len(group_by(cells, [name]))))]
        grid = cls(cells, by_series, [name for name in names if name not in by_series], palette, {})
        for alike in group_by(cells, [palette.setting]):
            grid.strokes.update(zip(dict.fromkeys(map(grid.label, alike)), itertools.cycle(_STROKES)))
        return grid

    def label(self, cell: Cell) -> str:
        return cell.label(self.by_series) or cell.label(["model"]) or "-"


def pictures(task: str, cells: list[Cell], palette: Palette) -> Iterator[Picture]:
    """The one that says most comes first."""
    whole, names = _Grid.of(cells, palette), varying(cells)

    def picture(title: str, caption: str, drawn: list[Cell], draw: Callable[[_Grid, list[Cell]], Figure]) -> Picture:
        grid = whole._replace(cells=drawn)
        panels = {
            each[0].label(grid.by_panel): each[:_MOST_SERIES] for each in group_by(drawn, grid.by_panel)[:_MOST_PANELS]
        }
        shown = {id(cell) for panel in panels.values() for cell in panel}
        if left_out := [cell for cell in cells if id(cell) not in shown]:
            why = "for want of room" if len(shown) < len(drawn) else "since they have no such scores"
            caption += f" Not drawn, {why}: {listed(left_out, names)}."
        return Picture(
            title, caption, [drawing_of(draw(grid, each), f"{task} {name}", name) for name, each in panels.items()]
        )

    def of_curve(curve: Curve) -> Iterator[Picture]:
        caption = f"Lines are means, and bands span the seeds. {curve.remark}"
        if curve is BY_LENGTH and (
            cut := [cell for cell in cells if not all(map(cell.at_length, cell.further_lengths))]
        ):
            caption += f" These cannot take every length, so their lines end early: {listed(cut, names)}."
        if drawn := [cell for cell in cells if curve.points(cell)]:
            yield picture(curve.title, caption, drawn, partial(_lines, curve=curve))

    with styled():
        yield from of_curve(BY_LENGTH)
        yield picture("Test scores", _ABOUT_BARS, cells, _bars)
        for metric in {name: each for cell in cells for name, each in cell.chosen_metrics.items()}.values():
            drawn = [
                cell for cell in cells if metric.name in cell.chosen_metrics and cell.spread(f"test/{metric.name}")
            ]
            if drawn:
                yield picture(f"Test {metric.name}", _ABOUT_BARS, drawn, partial(_bars, chosen=metric))
        yield from of_curve(LEARNING)
        yield from of_curve(BY_LAYER)


def _score_label(cell: Cell, split: str) -> str:
    return f"{split} {cell.metric_name}" + (", lower is better" if cell.sign < 0 else "")


def _top_of_shares(highest: float) -> float:
    """An axis of shares runs to 1, unless they are all small, as a ranking's are."""
    return 1 if highest > 0.25 else highest or 1


def _bars(grid: _Grid, cells: list[Cell], chosen: Metric | None = None) -> Figure:
    """Of the main score, or of a `chosen` one. The axis holds zero, so that a bar's length is its score."""

    def score(cell: Cell) -> Spread:
        return (chosen and cell.spread(f"test/{chosen.name}")) or cell.score

    def chance(cell: Cell) -> float | None:
        return cell.chosen_metrics[chosen.name].chance if chosen else cell.chance

    figure = bar_chart(
        [Bar(grid.label(cell), score(cell).mean, grid.palette.colour(cell)) for cell in cells], "", has_legend=True
    )
    axes, seeds = figure.axes[0], [(value, place) for place, cell in enumerate(cells) for value in score(cell).values]
    axes.plot(*zip(*seeds, strict=True), "o", color="white", markeredgecolor="black", markersize=3, clip_on=False)
    for style, levels in (
        (CHANCE | {"color": "black"}, map(chance, cells)),
        (_CEILING, [each.cap for each in cells if not chosen]),
    ):
        if marks := [(level, place - 0.5, place + 0.5) for place, level in enumerate(levels) if level is not None]:
            axes.vlines(*zip(*marks, strict=True), **style)

    values = [value for cell in grid.cells for value in (*score(cell).values, chance(cell) or 0)]
    values += [_top_of_shares(max(values))] if not chosen and cells[0].sign > 0 else []
    label_values(
        figure, f"test {chosen.name}, {chosen.direction}" if chosen else _score_label(cells[0], "test"), values
    )
    add_legend(figure, 2)
    return figure


def _lines(grid: _Grid, cells: list[Cell], curve: Curve) -> Figure:
    labels, levels = [wrapped(grid.label(cell), LETTERS_IN_A_LINE) for cell in cells], _levels(cells, curve)
    styles = [TRAINED, CHANCE] if curve is BY_LENGTH else [style for _, style in levels]
    columns, height = legend_size([*labels, *{style["label"] for style in styles}])
    figure, axes = frame(2.1, 0.62 if cells[0].sign > 0 else 0.95, top=height)
    for cell, label in zip(cells, labels, strict=True):
        colour, (x, seeds) = grid.palette.colour(cell), zip(*curve.points(cell), strict=True)
        stroke = grid.strokes[grid.label(cell)]
        # A lone point would hide under the others.
        marks: dict[str, Any] = {"markevery": -(-len(x) // 8)} if len(x) > 1 else {"markersize": 14, "zorder": 1}
        axes.plot(x, list(map(np.mean, seeds)), color=colour, label=label, **stroke, **marks)
        if max(map(len, seeds)) > 1:
            axes.fill_between(x, list(map(min, seeds)), list(map(max, seeds)), color=colour, alpha=0.15, linewidth=0)
    for level, style in levels:
        axes.axhline(level, **style)

    axes.set_xlabel(curve.x_label)
    _scale_scores(axes, grid, curve)
    if curve is BY_LENGTH:
        _mark_lengths(axes, grid, cells)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    add_legend(figure, columns)
    return figure


def _levels(cells: list[Cell], curve: Curve) -> list[tuple[float, dict[str, Any]]]:
    """The level lines. Chance at further lengths is not level."""
    if curve is LEARNING:
        chances = sorted({cell.chance for cell in cells if cell.chance is not None})
        ceilings = sorted({cell.cap for cell in cells if cell.cap})
        return [*((level, _TEST_CHANCE) for level in chances), *((level, _TEST_CEILING) for level in ceilings)]
    probes = [run.result.probe for cell in cells for run in cell.runs] if curve is BY_LAYER else []
    return [(level, CHANCE) for level in sorted({probe.chance for probe in probes if probe})]


def _scale_scores(axes: Axes, grid: _Grid, curve: Curve) -> None:
    """All panels share the scale."""
    values = [value for cell in grid.cells for _, seeds in curve.points(cell) for value in seeds]
    values += [level for level, _ in _levels(grid.cells, curve)]
    if curve is BY_LENGTH:
        values += [chance for cell in grid.cells for chance in _chance_by_length(cell).values()]
    label = _score_label(grid.cells[0], curve.split) if curve.split else "position accuracy"
    if grid.cells[0].sign > 0 or not curve.split:
        top = _top_of_shares(max(values))
        axes.set(ylim=(max(0, min(values) - 0.05 * top), 1.02 * top), ylabel=label)
    elif 0 < 100 * min(values) < max(values):
        label = f"{curve.split} {grid.cells[0].metric_name} (log scale)"
        axes.set(yscale="log", ylim=(0.8 * min(values), 1.25 * max(values)), ylabel=label)
        axes.yaxis.set(major_formatter=StrMethodFormatter(SHORT_NUMBER), minor_locator=NullLocator())
    else:
        axes.set(ylim=(0, 1.05 * max(values) or 1), ylabel=label)
        axes.yaxis.set_major_formatter(SHORT_NUMBER)


def _chance_by_length(cell: Cell) -> dict[float, float]:
    levels = {length: cell.chance_at(int(length)) for length, _ in BY_LENGTH.points(cell)}
    if cell.training_length in levels and cell.training_length not in cell.further_lengths:
        levels[cell.training_length or 0] = cell.chance
    return {length: level for length, level in sorted(levels.items()) if level is not None}


def _mark_lengths(axes: Axes, grid: _Grid, cells: list[Cell]) -> None:
    for levels in {tuple(_chance_by_length(cell).items()) for cell in cells} - {()}:
        axes.plot(*zip(*levels, strict=True), marker="_", **CHANCE)
    trained = {cell.training_length for cell in cells if cell.training_length}
    for length in sorted(trained):
        axes.axvline(length, **TRAINED)
    lengths = sorted({length for cell in grid.cells for length, _ in BY_LENGTH.points(cell)} | trained)
    ticks = lengths[:: math.ceil(len(lengths) / 7)]
    axes.set(xscale="log", xticks=ticks, xticklabels=map(str, ticks), xlim=(0.9 * lengths[0], 1.1 * lengths[-1]))
    axes.xaxis.set_minor_locator(NullLocator())
