"""The figures of one test set of a sweep."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from permlab.report.differences import Difference
from permlab.report.display import display_name
from permlab.report.drawing import CHANCE, TRAINED, Bar, Picture, bar_chart, drawing_of, new_axes, styled
from permlab.report.findings import listed
from permlab.report.scores import ORDINARY, TestSet
from permlab.report.setups import Setup, group_by
from permlab.report.sweep_tables import condition

# A figure with more bars or lines than this is split into panels.
_MAX_BARS = 36
_MAX_LINES = 6
_MAX_PANELS = 24
_MARKERS = "o^xs+Dv*"
_DASHES = ("-", "--", ":", "-.")  # these tell lines of one colour apart


class Figures:
    """Draws a test set's figures, with each setup in its colour."""

    def __init__(self, test_set: TestSet, colours: dict[Setup, str]) -> None:
        self._test_set = test_set
        self._colours = colours
        self._lower_is_better = test_set.metric.sign < 0
        self._axis_label = test_set.metric_title + (", lower is better" if self._lower_is_better else "")

    @styled()
    def pictures(self, differences: list[Difference]) -> list[Picture]:
        """Return the figures that there are data for, the most informative first."""
        pictures = [self._by_length(), self._bars(), self._intervals(differences), self._learning(), self._probe()]
        return [picture for picture in pictures if picture.panels]

    def _bar(self, setup: Setup, value: float, interval: tuple[float, float] | None = None) -> Bar:
        return Bar(display_name(setup, self._test_set.names), value, self._colours[setup], interval)

    def _bars(self) -> Picture:
        test_set = self._test_set
        means = test_set.at(ORDINARY)
        panels = []
        for start in range(0, len(means), _MAX_BARS)[:_MAX_PANELS]:
            setups = list(means)[start : start + _MAX_BARS]
            chance = means[setups[0]].chance
            bars = [self._bar(setup, means[setup].mean) for setup in setups]
            axes = bar_chart(bars, f"test {self._axis_label}", None if math.isnan(chance) else chance)
            for index, setup in enumerate(setups):
                scores = means[setup].scores
                if len(scores) > 1:
                    heights = [index] * len(scores)
                    axes.plot(
                        scores, heights, "wo", markeredgecolor="black", markersize=3, clip_on=False, label="a seed"
                    )
                ceiling = setup.tight_ceiling
                if ceiling and test_set.metric.name == "accuracy":
                    axes.vlines(ceiling, index - 0.45, index + 0.45, "#b2182b", linewidth=2, label="ceiling", zorder=4)
            panels.append(drawing_of(axes, f"Test {test_set.metric_title} on {test_set.title}"))
        return Picture("Test scores", "Bars are means over the seeds.", panels)

    def _intervals(self, differences: list[Difference]) -> Picture:
        test_set = self._test_set
        tested = [each for each in differences if each.length == test_set.longest and each.low < each.high]
        panels = []
        if tested:
            bars = [self._bar(each.setup, each.difference, (each.low, each.high)) for each in tested[:_MAX_BARS]]
            axes = bar_chart(bars, f"difference in {self._axis_label}")
            axes.axvline(0, color="#888888", linewidth=0.8)
            baselines = dict.fromkeys(display_name(each.baseline, test_set.names) for each in tested if each.baseline)
            panels.append(
                drawing_of(axes, f"Against {'; '.join(baselines)}, on {condition(test_set, test_set.longest)}")
            )
        return Picture("Intervals", "The lines are the 95% intervals in the table of differences.", panels)

    def _by_length(self) -> Picture:
        test_set = self._test_set
        points = []
        chance_levels = {}
        for length, means in test_set.by_length().items():
            for setup, mean in means.items():
                points += [(setup, length, score) for score in mean.scores]
                chance_levels[length] = mean.chance
        chance = pd.Series(chance_levels, dtype=float)
        training_length = test_set.setups[0].training_length
        panels = []
        for axes, where, name in self._line_charts(points, "test length", f"test {self._axis_label}"):
            if chance.count():
                axes.plot(chance, **CHANCE)
            if training_length:
                axes.axvline(training_length, **TRAINED)
            ticks = chance.index[:: -math.ceil(len(chance) / 7)]
            axes.set(xscale="log", xticks=ticks, xticklabels=ticks)
            axes.minorticks_off()
            panels.append(drawing_of(axes, f"Test {test_set.metric_title} by length on {where}", name))
        caption = "Lines are means, and small dots are seeds."
        scored = test_set.at(test_set.longest)
        unscored = [setup for setup in test_set.setups if setup not in scored]
        if unscored:
            caption += f" These have no score at the greatest length: {listed(unscored, test_set.names)}."
        return Picture("Length generalisation", caption, panels)

    def _learning(self) -> Picture:
        key = f"val/{self._test_set.metric.name}"
        points = []
        for setup in self._test_set.setups:
            for run in setup.runs:
                points += [(setup, entry["step"], entry.get(key)) for entry in run.result.history]
        charts = self._line_charts(points, "step", f"validation {self._axis_label}", shows_seeds=False)
        panels = [drawing_of(axes, f"Learning curves on {where}", name) for axes, where, name in charts]
        return Picture("Learning curves", "Lines are means over the seeds that were still training.", panels)

    def _probe(self) -> Picture:
        points = []
        for setup in self._test_set.setups:
            by_seed = {run.seed: run.result.probe for run in setup.all_runs if run.result.probe}
            for probe in by_seed.values():
                points += [(setup, layer, accuracy) for layer, accuracy in enumerate(probe.accuracy)]
                chance = probe.chance
        panels = []
        for axes, where, name in self._line_charts(points, "layer", "position accuracy"):
            axes.axhline(chance, **CHANCE)
            panels.append(drawing_of(axes, f"Position probe on {where}", name))
        caption = "The probe predicts an element's position from its hidden state in each layer. Layer 0 is the input."
        return Picture("Position probe", caption, panels)

    def _line_charts(
        self, points: list[tuple[Setup, Any, Any]], x_label: str, y_label: str, shows_seeds: bool = True
    ) -> Iterator[tuple[Axes, str, str]]:
        """Draw a line for each setup through its mean y at each x, from points of (setup, x, y).

        With many setups, each panel has a line for each value of the first setting that varies, and there is a panel
        for each combination of the other settings. Yields each panel's axes, the end of its title, and its name.
        """
        test_set = self._test_set
        frame = pd.DataFrame(points, columns=["setup", "x", "y"]).astype({"y": float}).dropna()
        by_setup = dict(list(frame.groupby("setup", sort=False)))
        panel_names = test_set.names[1:] if len(by_setup) > _MAX_LINES else []
        line_names = [name for name in test_set.names if name not in panel_names]
        lowest = frame.y.min()
        highest = frame.y.max()
        for setups in group_by(sorted(by_setup, key=test_set.setups.index), panel_names)[:_MAX_PANELS]:
            axes = new_axes(x_label, y_label)
            dashes = {colour: itertools.cycle(_DASHES) for colour in self._colours.values()}
            for setup, marker in zip(setups, itertools.cycle(_MARKERS)):
                colour = self._colours[setup]
                own = by_setup[setup]
                means = own.groupby("x").y.mean()
                axes.plot(
                    means,
                    marker + next(dashes[colour]),
                    color=colour,
                    label=display_name(setup, line_names),
                    markersize=4,
                    markevery=math.ceil(len(means) / 8),
                )
                if shows_seeds and len(own) > len(means):
                    axes.plot(own.x, own.y, ".", color=colour, markersize=3, alpha=0.5)
            axes.update_datalim([(frame.x.min(), lowest), (frame.x.max(), highest)])  # one scale for all panels
            if self._lower_is_better and 0 < 100 * lowest < highest:
                axes.set_yscale("log")
                axes.yaxis.set_major_formatter("{x:.4g}")
            name = display_name(setups[0], panel_names) if setups[0].label(panel_names) else ""
            yield axes, f"{test_set.title}, {name}" if name else test_set.title, name
