"""The scores on one set of test rows as a tidy DataFrame, of which all tables and figures are views."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from permlab.report.runs import Run, is_under
from permlab.report.setups import Setup, group_by, varying
from permlab.report.tuning import is_at_edge, runs_like, validation_scores
from permlab.runs.result import Result
from permlab.scoring.metrics import BUILT_IN, Metric

ORDINARY = 0  # stands for the length of the ordinary test rows, which are like the training rows
GENERALISES = 0.9  # the share of rows that a seed must get wholly right
_COLUMNS = ["setup", "run", "seed", "length", "metric", "score", "chance"]


class TestSet:
    """The setups that were scored on the same rows, tuned on validation.

    Attributes:
        candidates: All setups, with every value of the tuned settings.
        setups: The best candidate for each combination of the other settings. Only these are compared.
        grids: For each of `setups`, the candidates that it was chosen from.
        names: The settings that tell `setups` apart.
        tuned: The settings that were chosen on validation.
        cannot_tune: Those that would have been, were the validation rows not the test rows.
        validation: The scores by which the candidates were chosen.
        failures: How many runs of each of `setups` failed.
        metric: The one that is shown first, and that setups are compared by.
        scores: A line for each candidate, seed, length and metric.
    """

    def __init__(
        self, title: str, candidates: list[Setup], tune: Sequence[str], failed: list[Run], compared: str
    ) -> None:
        """`tune` has the settings, or their sections, to choose on validation. `compared` is never among them."""
        self.title = title
        self.candidates = candidates
        self.objective = candidates[0].objective
        names = varying(candidates)
        to_tune = [name for name in names if is_under(name, tune) and name != compared]
        training = candidates[0].result.training
        is_validated_on_test_rows = training.test_digest and training.test_digest == training.validation_digest
        self.cannot_tune = to_tune if is_validated_on_test_rows else []
        self.tuned = [] if is_validated_on_test_rows else to_tune
        self.names = [name for name in names if name not in self.tuned]

        self.grids: dict[Setup, list[Setup]] = {}
        self.validation: dict[Setup, tuple[float, ...]] = {}
        for grid in group_by(candidates, self.names):
            on_validation = validation_scores(grid, failed)
            self.grids[max(on_validation, key=on_validation.__getitem__)] = grid
            self.validation |= on_validation
        self.setups = list(self.grids)
        self.failures = {setup: len(runs_like(setup, failed)) for setup in self.setups}
        self._failed = failed

        results = [run.result for setup in candidates for run in setup.all_runs]
        self.chosen_metrics = {metric.name: metric for result in results for metric in result.chosen_metrics}
        has_one_monitor = len({result.leading_metric.name for result in results}) == 1
        self.metric = results[0].leading_metric if has_one_monitor else BUILT_IN[self.objective.metric]

        lines = [line for setup in candidates for run in setup.all_runs for line in _lines_of(setup, run)]
        scores = pd.DataFrame(lines, columns=_COLUMNS).astype({"score": float, "chance": float})
        self.scores = scores.drop_duplicates(["setup", "seed", "metric", "length"])
        self.lengths: list[int] = sorted({ORDINARY, *self.scores.length})

    @cached_property
    def means(self) -> dict[tuple[Setup, str, int], Any]:
        """By setup, metric and length: the `mean` and `sd` over the seeds, which are NaN if a seed has no score.

        Each also has `seeds`, `chance`, and the `scores` and `runs` of its seeds.
        """
        grouped = self.scores.groupby(["setup", "metric", "length"], sort=False)
        means = grouped.agg(
            mean=("score", "mean"),
            sd=("score", "std"),
            seeds=("score", "size"),
            scored=("score", "count"),
            chance=("chance", "first"),
            scores=("score", list),
            runs=("run", list),
        )
        means.loc[means.scored < means.seeds, ["mean", "sd"]] = float("nan")
        return {line.Index: line for line in means.itertuples()}

    def at(self, length: int, metric: Metric | None = None) -> dict[Setup, Any]:
        """The `means` of those of `setups` that have a score at that length, by default in the leading metric."""
        found = {setup: self.means.get((setup, (metric or self.metric).name, length)) for setup in self.setups}
        return {setup: line for setup, line in found.items() if line and line.scored == line.seeds}

    def ranked(self, length: int, metric: Metric | None = None) -> list[Setup]:
        """The setups of `at`, from the best mean down. That order is no finding."""
        scored = self.at(length, metric)
        return sorted(scored, key=lambda setup: -(metric or self.metric).sign * scored[setup].mean)

    def by_length(self) -> dict[int, dict[Setup, Any]]:
        """`at` for each length. The ordinary test rows are among them only if they have one length."""
        found = {length: self.at(length) for length in self.lengths[1:]}
        if found and (length := self.setups[0].result.test_length):
            found.setdefault(length, self.at(ORDINARY))
        return dict(sorted(found.items()))

    def title_of(self, metric: str) -> str:
        """A metric's name in a sentence or on an axis."""
        return self.objective.title if metric == self.objective.metric else metric.replace("_", " ")

    def tuned_values(self, setup: Setup) -> dict[str, str]:
        """The chosen value of each tuned setting, with a mark where it lies at the edge of its grid."""
        return {name: setup.value(name) + (" (edge)" if self.is_at_edge(setup, name) else "") for name in self.tuned}

    def is_at_edge(self, setup: Setup, name: str) -> bool:
        return is_at_edge(name, setup, self.grids[setup], self._failed)

    def generalising(self, setup: Setup, length: int) -> list[bool]:
        """For each seed, whether it gets nearly all rows of this length wholly right. A mean hides that some do."""
        metric = "exact_match" if self.objective.symmetry == "equivariant" else "accuracy"
        line = self.means.get((setup, metric, length))
        is_known = line and line.scored == line.seeds and self.objective.sign > 0
        return [score >= GENERALISES for score in line.scores] if line and is_known else []


def _lines_of(setup: Setup, run: Run) -> list[tuple[Any, ...]]:
    lines = []
    for name, score in run.result.metrics.items():
        metric = name.removeprefix("test/")
        length = ORDINARY
        start, _, end = metric.rpartition("@")
        # A metric may itself be called recall@5.
        if {f"test/{start}", f"{run.result.metric}@{end}"} <= run.result.metrics.keys():
            metric, length = start, int(end)
        chance = _chance(run.result, metric, length)
        lines.append((setup, run, run.seed, length, metric, score, chance))
    return lines


def _chance(result: Result, metric: str, length: int) -> float | None:
    if metric == result.objective.metric:
        return result.chance_by_length.get(str(length)) if length else result.chance
    chances = {each.name: each.chance for each in result.chosen_metrics}
    return None if length else chances.get(metric)
