"""The figures of one test set of a sweep."""

import itertools
import math
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from permlab.report.charts import Bar, bar_chart
from permlab.report.differences import Difference
from permlab.report.display import display_name
from permlab.report.drawing import CHANCE, TRAINED, Picture, drawing_of, new_axes, styled
from permlab.report.findings import listed
from permlab.report.scores import ORDINARY, TestSet
from permlab.report.setups import Setup, group_by
from permlab.report.sweep_tables import condition

_MOST_BARS, _MOST_LINES, _MOST_PANELS = 36, 6, 24  # past the first two, a figure is split into panels
_CEILING: dict[str, Any] = {"color": "#b2182b", "linewidth": 2, "label": "ceiling", "zorder": 4}
_SEEDS: dict[str, Any] = {"color": "white", "markeredgecolor": "black", "markersize": 3, "clip_on": False}
_MARKERS, _DASHES = "o^xs+Dv*", ("-", "--", ":", "-.")  # dashes tell lines of one colour apart


class Figures:
    def __init__(self, test_set: TestSet, colours: dict[Setup, str]) -> None:
        self._test_set = test_set
        self._colours = colours
        self._metric = test_set.title_of(test_set.metric.name)
        self._direction = ", lower is better" if test_set.metric.sign < 0 else ""

    @styled()
    def pictures(self, differences: list[Difference]) -> list[Picture]:
        """The one that says most comes first."""
        found = [self._by_length(), self._bars(), self._differences(differences), self._learning(), self._probe()]
        return [picture for picture in found if picture.panels]

    def _name(self, setup: Setup) -> str:
        return display_name(setup, self._test_set.names)

    def _bars(self) -> Picture:
        test_set = self._test_set
        scored = list(test_set.at(ORDINARY).items())
        panels = []
        for start in range(0, len(scored), _MOST_BARS)[:_MOST_PANELS]:
            own = scored[start : start + _MOST_BARS]
            bars = [Bar(self._name(setup), line.mean, self._colours[setup]) for setup, line in own]
            chance = own[0][1].chance
            axes = bar_chart(bars, f"test {self._metric}{self._direction}", None if math.isnan(chance) else chance)
            for index, (setup, line) in enumerate(own):
                if line.seeds > 1:
                    axes.plot(line.scores, [index] * line.seeds, "o", label="a seed", **_SEEDS)
                if setup.cap and test_set.metric.name == "accuracy":
                    axes.plot([setup.cap] * 2, [index - 0.45, index + 0.45], **_CEILING)
            panels.append(drawing_of(axes, f"Test {self._metric} on {test_set.title}"))
        return Picture("Test scores", "Bars are means over the seeds.", panels)

    def _differences(self, differences: list[Difference]) -> Picture:
        length = self._test_set.lengths[-1]
        tested = [each for each in differences if each.length == length and each.baseline and each.low < each.high]
        bars = [
            Bar(self._name(each.setup), each.difference, self._colours[each.setup], (each.low, each.high))
            for each in tested[:_MOST_BARS]
        ]
        panels = []
        if bars:
            axes = bar_chart(bars, f"difference in {self._metric}{self._direction}")
            axes.axvline(0, color="#888888", linewidth=0.8)
            baselines = "; ".join(dict.fromkeys(self._name(each.baseline) for each in tested if each.baseline))
            panels.append(drawing_of(axes, f"Against {baselines}, on {condition(self._test_set, length)}"))
        return Picture("Intervals", "Lines are the 95% intervals of the table of differences.", panels)

    def _by_length(self) -> Picture:
        test_set = self._test_set
        lines = [(x, *item) for x, scored in test_set.by_length().items() for item in scored.items()]
        points = [(setup, x, score) for x, setup, line in lines for score in line.scores]
        chances = {x: line.chance for x, _, line in lines}
        lengths = list(chances)
        panels = []
        for axes, title, name in self._lines(points, "test length", f"test {self._metric}{self._direction}", dots=True):
            if not all(map(math.isnan, chances.values())):
                axes.plot(lengths, [chances[length] for length in lengths], **CHANCE)
            if test_set.setups[0].training_length:
                axes.axvline(test_set.setups[0].training_length, **TRAINED)
            ticks = lengths[:: -math.ceil(len(lengths) / 7)]
            axes.set(xscale="log", xticks=ticks, xticklabels=map(str, ticks))
            axes.xaxis.set_minor_locator(NullLocator())
            panels.append(drawing_of(axes, f"Test {self._metric} by length {title}", name))
        caption = "Lines are means, and small dots are seeds."
        if absent := [setup for setup in test_set.setups if setup not in test_set.at(test_set.lengths[-1])]:
            caption += f" These have no score at the greatest length: {listed(absent, test_set.names)}."
        return Picture("Length generalisation", caption, panels)

    def _learning(self) -> Picture:
        name = f"val/{self._test_set.metric.name}"
        runs = [(setup, run) for setup in self._test_set.setups for run in setup.runs]
        points = [(setup, row["step"], row[name]) for setup, run in runs for row in run.result.history if name in row]
        charts = self._lines(points, "step", f"validation {self._metric}{self._direction}")
        panels = [drawing_of(axes, f"Learning curves {title}", name) for axes, title, name in charts]
        return Picture("Learning curves", "Lines are means over the seeds that had not yet stopped.", panels)

    def _probe(self) -> Picture:
        probes = {
            (setup, run.seed): run.result.probe
            for setup in self._test_set.setups
            for run in setup.all_runs
            if run.result.probe
        }
        points = [(setup, *point) for (setup, _), probe in probes.items() for point in enumerate(probe.accuracy)]
        panels = []
        for axes, title, name in self._lines(points, "layer", "position accuracy", dots=True):
            axes.axhline(next(iter(probes.values())).chance, **CHANCE)
            panels.append(drawing_of(axes, f"Position probe {title}", name))
        caption = "The probe guesses an element's position from its state in a layer. Layer 0 is the first one's input."
        return Picture("Position probe", caption, panels)

    def _lines(
        self, points: list[tuple[Setup, Any, Any]], x_label: str, y_label: str, dots: bool = False
    ) -> list[tuple[Axes, str, str]]:
        """A line for each setup, through its means over the seeds at each x.

        Many setups get a line for each value of the first setting that varies, and a panel for each combination of
        the others. Returns each panel's axes, the end of its title, and its name.
        """
        frame = pd.DataFrame(points, columns=["setup", "x", "y"]).astype({"y": float}).dropna()
        by_setup = dict(list(frame.groupby("setup", sort=False)))
        names = self._test_set.names
        by_panel = names[1:] if len(by_setup) > _MOST_LINES else []
        by_line = [name for name in names if name not in by_panel]
        panels = []
        for setups in group_by(sorted(by_setup, key=self._test_set.setups.index), by_panel)[:_MOST_PANELS]:
            axes = new_axes(x_label, y_label)
            dashes = {colour: itertools.cycle(_DASHES) for colour in self._colours.values()}
            for setup, marker in zip(setups, itertools.cycle(_MARKERS)):
                colour = self._colours[setup]
                own = by_setup[setup]
                means = own.groupby("x").y.mean()
                style: dict[str, Any] = {
                    "marker": marker,
                    "markersize": 4,
                    "markevery": math.ceil(len(means) / 8),
                    "linestyle": next(dashes[colour]),
                }
                axes.plot(means.index, means, color=colour, label=display_name(setup, by_line), **style)
                if dots and len(own) > len(means):
                    axes.plot(own.x, own.y, ".", color=colour, markersize=3, alpha=0.5)
            axes.update_datalim([(frame.x.min(), frame.y.min()), (frame.x.max(), frame.y.max())])  # one scale for all
            if 0 < 100 * frame.y.min() < frame.y.max() and self._direction:
                axes.set_yscale("log")
                axes.yaxis.set_major_formatter("{x:.4g}")
            name = display_name(setups[0], by_panel) if setups[0].label(by_panel) else ""
            panels.append((axes, f"on {self._test_set.title}, {name}".removesuffix(", "), name))
        return panels
