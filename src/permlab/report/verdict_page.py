"""The page of `permlab ask`, and the figures of a verdict, which a sweep's report shows too."""

import itertools
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from permlab.report.drawing import (
    AWARE,
    BLIND,
    OTHER_COLOURS,
    Bar,
    Picture,
    bar_chart,
    drawing_of,
    drops_picture,
    new_axes,
    styled,
    wrapped,
)
from permlab.report.pages import PageFiles, render
from permlab.runs.integrity import FORMAT
from permlab.runs.writing import ReportFolder
from permlab.verdict.memo import unit_of_where

if TYPE_CHECKING:
    from permlab.verdict.answer import Answer

_BLIND_VIEWS = ("majority class", "constant", "popularity", "bag")


def write_answer(answer: "Answer", title: str, command: str, folder: ReportFolder) -> Path:
    """Write summary.json, report.html and the figures, and return the path of the page."""
    comparison = answer.summary  # empty if there is no verdict
    summary = {
        "format": FORMAT,
        "verdict": answer.verdict,
        "sentence": answer.sentence,
        "examples": answer.examples,
        "comparisons": [comparison] if comparison else [],
        "notes": answer.notes,
        "commands": [command],
    }
    pictures = verdict_pictures(comparison) if comparison else {}
    files = PageFiles(folder)
    files.add_pictures(pictures.values(), "verdict")
    warnings = files.write()
    page = render(
        "answer.html", title=title, summary=summary, comparison=comparison, pictures=pictures, warnings=warnings
    )
    return files.write_page(summary, page)


def verdict_pictures(comparison: dict[str, Any]) -> dict[str, Picture]:
    """Draw one entry of `comparisons` in summary.json. Each figure is returned under the key that holds its data."""
    painters = {
        "loss_by_place": lambda losses: drops_picture(losses, comparison["where"], unit_of_where(comparison)),
        "series": _series,
        "forecast": _forecast,
        "gain_by_period": _gain_by_period,
    }
    with styled():
        pictures = {"ladder": _ladder(comparison)}
        return pictures | {key: draw(comparison[key]) for key, draw in painters.items() if comparison.get(key)}


def _ladder(comparison: dict[str, Any]) -> Picture:
    """Draw the score of each view, in the metric that showed a gain, or in the first metric if none did."""
    table = comparison["views"][comparison["shown_by"] or comparison["metric"].removeprefix("test/")]
    bars = [
        Bar(line["view"], line["score"], BLIND if line["view"] in _BLIND_VIEWS else AWARE) for line in table["lines"]
    ]
    direction = "higher" if table["higher_is_better"] else "lower"
    axes = bar_chart(bars, f"test {table['title']}, {direction} is better")
    caption = "The bag is a row's elements without their order. Light bars are learners that are blind to order."
    return Picture("Ladder", caption, [drawing_of(axes, "The best score for each view of a row")])


def _series(series: dict[str, Any]) -> Picture:
    """Draw the mean series of all labels together, and a small plot for each label with its rows and their shuffles."""
    positions = np.array(series["places"])
    labels = series["labels"]
    names = [wrapped(label["label"], 34, 2) for label in labels]
    if len(set(names)) < len(names):  # long names may be cut to the same text
        names = [wrapped(f"({number}) {label['label']}", 34, 2) for number, label in enumerate(labels, 1)]
    all_values = np.array([line for label in labels for line in (label["mean"], *label["rows"])], float)
    rng = np.random.default_rng(0)

    mean_axes = new_axes("position in the row, from 0", wrapped(series["channel"], 20, 1))
    grid_rows = math.ceil(len(labels) / 2)
    grid = Figure((3.5, 0.4 + 1.3 * grid_rows), layout="constrained")
    for number, (label, name, colour) in enumerate(zip(labels, names, itertools.cycle(OTHER_COLOURS)), 1):
        mean_axes.plot(positions, np.array(label["mean"], float), color=colour, label=name)
        axes = grid.add_subplot(grid_rows, 2, number, xticks=[], yticks=[])
        axes.set_title(wrapped(name, 20, 2), size="medium")
        for row in np.array(label["rows"], float):
            is_present = np.isfinite(row)
            shuffled = rng.permutation(row[is_present])
            axes.plot(positions[is_present], shuffled, color=BLIND, linewidth=0.4, label="in a random order", zorder=0)
            axes.plot(positions, row, color=colour, linewidth=0.8)
        axes.update_datalim([(0, np.nanmin(all_values)), (0, np.nanmax(all_values))])  # one scale for all plots
    panels = [
        drawing_of(mean_axes, "The mean row of each label", "means"),
        drawing_of(axes, "Some rows of each label, on one scale", "rows"),
    ]

    step = positions[1] - positions[0] if len(positions) > 1 else 1
    channels = series["channels"]
    longest = series["longest"]
    left_out = series["labels_left_out"]
    caption = (
        "Each label's mean over up to 500 rows, and some random rows. "
        "The shuffled copies show what is left for a blind learner."
    )
    if channels > 1:
        caption += f" Of the {channels} channels, this is the one whose means differ most in shape."
    if step > 1:
        caption += f" Only one position in {step} is drawn."
    if longest > positions[-1] + step:
        caption += f" The longest rows continue to position {longest - 1:,}."
    if left_out:
        caption += f" Only the most common labels are drawn, which leaves out {left_out:,}."
    return Picture("Series", caption, panels)


def _forecast(forecast: dict[str, Any]) -> Picture:
    times = forecast.get("times")
    axes = new_axes("" if times else "test row, in order of time", "label")
    lines = [("truth", "truth", OTHER_COLOURS[0]), ("blind", "without order", BLIND), ("aware", "with order", AWARE)]
    for key, label, colour in lines:
        axes.plot(np.array(forecast[key], float), color=colour, label=label, linewidth=1)
    if times:
        ticks = np.linspace(0, len(times) - 1, 3).astype(int)
        axes.set_xticks(ticks, [times[tick].replace(" ", "\n") for tick in ticks])
    shown = len(forecast["truth"])
    total = forecast["test_rows"]
    which = "all test rows" if shown == total else f"the last {shown:,} test rows of one series, of {total:,} in all"
    return Picture("Forecast", f"The quick learners' forecasts for {which}.", [drawing_of(axes, "Forecasts")])


def _gain_by_period(by_period: dict[str, Any]) -> Picture:
    gains = by_period["gains"]
    labels = by_period["starts"] or [f"period {number + 1}" for number in range(len(gains))]
    bars = [Bar(label, gain) for label, gain in zip(labels, gains, strict=True) if gain is not None]
    axes = bar_chart(bars, f"gain in {by_period['metric_title']}")
    axes.axvline(0, color="#888888", linewidth=0.8)
    caption = "The quick learners' gain in successive periods. Each period has the same number of test rows."
    return Picture("Gain by period", caption, [drawing_of(axes, "Gain by the start of each period")])
