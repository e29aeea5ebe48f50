"""The figures of a verdict, from a comparison as summary.json has it."""

import itertools
import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from permlab.phrases import counted, those_that_apply
from permlab.report.charts import Bar, bar_chart, loss_by_place
from permlab.report.drawing import AWARE, BLIND, OTHER_COLOURS, Picture, drawing_of, new_axes, styled, wrapped
from permlab.verdict.memo import unit_of_where

_BLIND_VIEWS = ("majority class", "constant", "popularity", "bag")


def verdict_pictures(comparison: dict[str, Any]) -> dict[str, Picture]:
    """By the key that each is drawn from."""
    with styled():
        found = {"ladder": _ladder(comparison)}
        if losses := comparison.get("loss_by_place"):
            found["loss_by_place"] = loss_by_place(losses, comparison["where"], unit_of_where(comparison))
        if series := comparison.get("series"):
            found["series"] = _series(series)
        if forecast := comparison.get("forecast"):
            found["forecast"] = _forecast(forecast)
        if by_period := comparison.get("gain_by_period"):
            found["gain_by_period"] = _gain_by_period(by_period)
    return found


def _ladder(comparison: dict[str, Any]) -> Picture:
    """In the metric that showed the gain, or else in the user's."""
    table = comparison["views"][comparison["shown_by"] or comparison["metric"].removeprefix("test/")]
    bars = [
        Bar(each["view"], each["score"], BLIND if each["view"] in _BLIND_VIEWS else AWARE) for each in table["lines"]
    ]
    axes = bar_chart(bars, f"test {table['title']}, {'higher' if table['higher_is_better'] else 'lower'} is better")
    caption = "The bag is a row's elements without their order. Light bars are blind to order."
    return Picture("Ladder", caption, [drawing_of(axes, "The best score by view of a row")])


def _series(series: dict[str, Any]) -> Picture:
    """First all the means together, and then each label's rows beside the same rows shuffled."""
    places, labels = np.array(series["places"]), series["labels"]
    source = np.random.default_rng(0)
    every = np.array([line for each in labels for line in (each["mean"], *each["rows"])], float)
    y_label = wrapped(series["channel"], 20, 1)

    names = [wrapped(each["label"], 34, 2) for each in labels]
    if len(set(names)) < len(names):
        names = [wrapped(f"({number}) {each['label']}", 34, 2) for number, each in enumerate(labels, 1)]
    axes = new_axes("position in the row, from 0", y_label)
    for each, name, colour in zip(labels, names, itertools.cycle(OTHER_COLOURS)):
        axes.plot(places, np.array(each["mean"], float), color=colour, label=name)
    panels = [drawing_of(axes, "The mean row of each label", "means")]

    lines = math.ceil(len(labels) / 2)
    grid = Figure((3.5, 0.4 + 1.3 * lines), layout="constrained")
    for number, (each, name, colour) in enumerate(zip(labels, names, itertools.cycle(OTHER_COLOURS)), 1):
        axes = grid.add_subplot(lines, 2, number, xticks=[], yticks=[])
        axes.set_title(wrapped(name, 20, 2), size="medium")
        for row in np.array(each["rows"], float):
            is_real = np.isfinite(row)
            shuffled = source.permutation(row[is_real])
            axes.plot(places[is_real], shuffled, color=BLIND, linewidth=0.4, label="in a random order", zorder=0)
            axes.plot(places, row, color=colour, linewidth=0.8)
        axes.update_datalim([(0, np.nanmin(every)), (0, np.nanmax(every))])  # all share the scale
    panels.append(drawing_of(axes, "Some rows of each label, on one scale", "rows"))

    step = places[1] - places[0] if len(places) > 1 else 1
    channels, more = series["channels"], series["labels_left_out"]
    limits = {
        f"Of {channels} channels, this is the one whose means differ most in shape, against its spread.": channels > 1,
        f"One position in {step} is drawn.": step > 1,
        f"The longest rows go on to position {series['longest'] - 1:,}.": series["longest"] > places[-1] + step,
        f"Left out: {counted(more, 'more label')}, with no more rows than these.": more,
    }
    caption = "Means of up to 500 rows, and some random rows. A shuffled row keeps all that a blind learner gets."
    return Picture("Series", " ".join([caption, *those_that_apply(limits)]), panels)


def _forecast(forecast: dict[str, Any]) -> Picture:
    times = forecast.get("times")
    axes = new_axes("" if times else "test row, in order of time", "label")
    lines = {"truth": ("truth", OTHER_COLOURS[0]), "blind": ("blind", BLIND), "aware": ("with order", AWARE)}
    for key, (label, colour) in lines.items():
        axes.plot(np.array(forecast[key], float), color=colour, label=label, linewidth=1)
    if times:
        ticks = np.linspace(0, len(times) - 1, 3).astype(int)
        axes.set_xticks(ticks, [times[tick].replace(" ", "\n") for tick in ticks])
    shown, tested = len(forecast["truth"]), forecast["test_rows"]
    which = "all test rows" if shown == tested else f"the last {shown:,} test rows of one series, of {tested:,} in all"
    return Picture("Forecast", f"The quick learners' forecasts for {which}.", [drawing_of(axes, "Forecasts")])


def _gain_by_period(by_period: dict[str, Any]) -> Picture:
    gains = by_period["gains"]
    labels = by_period["starts"] or [f"period {number + 1}" for number in range(len(gains))]
    bars = [Bar(label, gain) for label, gain in zip(labels, gains, strict=True) if gain is not None]
    axes = bar_chart(bars, f"gain in {by_period['metric_title']}")
    axes.axvline(0, color="#888888", linewidth=0.8)
    caption = "The quick learners' gain in successive periods, which have equally many test rows."
    return Picture("Gain by period", caption, [drawing_of(axes, "Gain by period, from its start")])
