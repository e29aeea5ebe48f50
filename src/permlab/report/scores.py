"""The scores of all setups on one set of test rows. Every table and figure of a report is a view of these."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from permlab.report.differences import BASELINE, WORSE, Difference, baselines_for
from permlab.report.runs import Run, has_value, is_under
from permlab.report.setups import Setup, group_by, is_at_edge, validation_scores, varying
from permlab.scoring.metrics import BUILT_IN, Metric

ORDINARY = 0  # the "length" of the ordinary test rows, which are as long as the training rows
GENERALISES = 0.9  # a seed generalises if it gets this share of the rows entirely right
_COLUMNS = ["setup", "run", "seed", "length", "metric", "score", "chance"]


class TestSet:
    """The setups that were scored on the same rows, each tuned on validation.

    Args:
        title: The task's name, with any settings that tell it from the report's other test sets.
        candidates: All setups, with every value of the tuned settings.
        tune: The settings, or sections of settings, to choose on validation.
        compared: A setting that is being compared, and so is not tuned.

    Attributes:
        setups: The best candidate for each combination of the other settings. Only these are compared.
        grids: For each of `setups`, the candidates from which it was chosen.
        names: The settings that tell `setups` apart.
        tuned: The settings that were chosen on validation.
        cannot_tune: The settings that were not, because the validation rows are the test rows.
        validation: The scores by which the candidates were chosen.
        metric: The metric that is shown first, and by which setups are compared.
        scores: A DataFrame with a line for each candidate, seed, length and metric.
        lengths: ORDINARY, and then the further test lengths in ascending order.
        longest: The last of `lengths`.
    """

    def __init__(self, title: str, candidates: list[Setup], tune: Sequence[str], compared: str) -> None:
        self.title = title
        self.candidates = candidates
        first = candidates[0].result
        self.objective = first.objective

        names = varying(candidates)
        to_tune = [name for name in names if is_under(name, tune) and name != compared]
        test_rows = first.training.test_digest
        validated_on_test_rows = test_rows and test_rows == first.training.validation_digest
        self.cannot_tune = to_tune if validated_on_test_rows else []
        self.tuned = [] if validated_on_test_rows else to_tune
        self.names = [name for name in names if name not in self.tuned]

        self.grids: dict[Setup, list[Setup]] = {}
        self.validation: dict[Setup, tuple[float, ...]] = {}
        for grid in group_by(candidates, self.names):
            on_validation = validation_scores(grid)
            self.grids[max(on_validation, key=on_validation.__getitem__)] = grid
            self.validation |= on_validation
        self.setups = list(self.grids)

        runs = {run: setup for setup in candidates for run in setup.all_runs}
        self.chosen_metrics = {metric.name: metric for run in runs for metric in run.result.chosen_metrics}
        has_one_monitor = len({run.result.leading_metric.name for run in runs}) == 1
        self.metric = first.leading_metric if has_one_monitor else BUILT_IN[first.objective.metric]
        self.metric_title = self.title_of(self.metric.name)

        lines = [(setup, run, run.seed, *score) for run, setup in runs.items() for score in _scores_of(run)]
        scores = pd.DataFrame(lines, columns=_COLUMNS).astype({"score": float, "chance": float})
        self.scores = scores.drop_duplicates(["setup", "seed", "metric", "length"])
        self.lengths: list[int] = sorted({ORDINARY, *self.scores.length})
        self.longest = max(self.lengths)

    @cached_property
    def means(self) -> dict[tuple[Setup, str, int], Any]:
        """A record for each setup, metric and length.

        Its `mean` and `sd` are over the seeds, and are NaN if any seed has no score. It also has `chance`, the number
        of `seeds`, and the `scores` and `runs` of those seeds.
        """
        means = self.scores.groupby(["setup", "metric", "length"], sort=False).agg(
            mean=("score", "mean"),
            sd=("score", "std"),
            seeds=("score", "size"),
            scored=("score", "count"),
            chance=("chance", "first"),
            scores=("score", list),
            runs=("run", list),
        )
        means.loc[means.scored < means.seeds, ["mean", "sd"]] = math.nan
        return {mean.Index: mean for mean in means.itertuples()}

    def at(self, length: int, metric: Metric | None = None) -> dict[Setup, Any]:
        """Return the record in `means` of each setup that has a score at this length, by default in `self.metric`."""
        name = (metric or self.metric).name
        found = {setup: self.means.get((setup, name, length)) for setup in self.setups}
        return {setup: mean for setup, mean in found.items() if mean and not math.isnan(mean.mean)}

    def ranked(self, length: int) -> list[Setup]:
        """Return the setups that have a score at this length, the best mean first. The order may be due to noise."""
        means = self.at(length)
        return sorted(means, key=lambda setup: -self.metric.sign * means[setup].mean)

    def by_length(self) -> dict[int, dict[Setup, Any]]:
        """Return `at` for each length. The ordinary test rows are included only if they all have the same length."""
        found = {length: self.at(length) for length in self.lengths[1:]}
        ordinary_length = self.setups[0].result.test_length
        if found and ordinary_length:
            found.setdefault(ordinary_length, self.at(ORDINARY))
        return dict(sorted(found.items()))

    def against(self, name: str, value: Any, metric: Metric | None = None) -> list[Difference]:
        """Compare each setup, at each length, with the baseline that has `name`=`value` and is otherwise the same.

        At each length, Bonferroni's correction for the number of pairs keeps the risk of any false finding at 5%.
        """
        baselines = [setup for setup in self.setups if has_value(setup.settings, name, value)]
        if not baselines:
            return []
        pairs: list[tuple[Setup, Setup | None]] = []
        for setup in self.setups:
            partners: Any = setup not in baselines and baselines_for(setup, baselines, name, self.names)
            pairs += [(setup, baseline) for baseline in partners or [None]]

        differences = []
        for length in self.lengths:
            means = self.at(length, metric)
            tested = sum(setup in means and baseline in means for setup, baseline in pairs)
            for setup, baseline in pairs:
                difference = Difference(setup, baseline, length)
                if setup in means:
                    difference.score = means[setup].mean
                    difference.seeds = means[setup].seeds
                if setup in baselines:
                    difference.difference = difference.low = difference.high = 0.0
                    difference.finding = BASELINE
                else:
                    difference.measure(means, metric or self.metric, tested)
                differences.append(difference)
        return differences

    @cached_property
    def best(self) -> dict[int, Setup | None]:
        """For each length, the setup that is shown to be better than every other with a score, if there is one."""
        return {length: self._best_at(length) for length in self.lengths}

    def _best_at(self, length: int) -> Setup | None:
        # Any of k setups could lead by luck, and each then passes with a risk of 2.5% / (k − 1): at most 5% in all.
        means = self.at(length)
        if len(means) < 2:
            return None
        leader, *others = self.ranked(length)
        for setup in others:
            difference = Difference(setup, leader, length)
            difference.measure(means, self.metric, len(others))
            if difference.finding != WORSE:
                return None
        return leader

    def title_of(self, metric: str) -> str:
        """Return a metric's name for use in a sentence or on an axis."""
        return self.objective.title if metric == self.objective.metric else metric.replace("_", " ")

    def settings_at_edge(self, setup: Setup) -> list[str]:
        """Return the tuned settings whose chosen value is the smallest or the largest that was tried."""
        return [name for name in self.tuned if is_at_edge(name, setup, self.grids[setup])]

    def generalising(self, setup: Setup, length: int) -> list[bool]:
        """Return for each seed whether it generalises to a length beyond training. A mean would hide that some do."""
        metric = "exact_match" if self.objective.symmetry == "equivariant" else "accuracy"
        mean = self.means.get((setup, metric, length))
        if not mean or math.isnan(mean.mean) or self.objective.sign < 0 or length <= setup.training_length:
            return []
        return [score >= GENERALISES for score in mean.scores]


def _scores_of(run: Run) -> Iterator[tuple[int, str, float | None, float | None]]:
    """Yield the length, metric, score and chance level of each of a run's test scores."""
    result = run.result
    chosen_chances = {metric.name: metric.chance for metric in result.chosen_metrics}
    for name, score in result.metrics.items():
        metric = name.removeprefix("test/")
        length = ORDINARY
        start, _, end = metric.rpartition("@")
        # A metric may itself be called recall@5.
        if {f"test/{start}", f"{result.metric}@{end}"} <= result.metrics.keys():
            metric = start
            length = int(end)
        if metric == result.objective.metric:
            chance = result.chance_by_length.get(end) if length else result.chance
        else:
            chance = None if length else chosen_chances.get(metric)
        yield length, metric, score, chance
