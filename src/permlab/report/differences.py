"""Differences between setups, paired by seed, with intervals over both the seeds and the test rows."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from permlab.errors import PermlabError
from permlab.report.runs import Run, is_under
from permlab.report.scores import TestSet
from permlab.report.setups import Setup, agree
from permlab.runs.integrity import DamagedRunError
from permlab.runs.plan import shown
from permlab.scoring.intervals import ALPHA, RowNoise, paired_margin
from permlab.scoring.metrics import BUILT_IN, Metric

BETTER, WORSE, NOT_SHOWN = "better", "worse", "not shown"


class Difference(NamedTuple):
    """An option's score less its baseline's, at one length, over the seeds that both have."""

    setup: Setup
    baseline: Setup | None
    length: int
    score: float = math.nan
    difference: float = math.nan
    low: float = math.nan
    high: float = math.nan
    seeds: int = 0
    finding: str = NOT_SHOWN
    seeds_needed: int | None = None
    remark: str = ""  # why nothing is shown


class _Rows(NamedTuple):
    group: np.ndarray
    weight: np.ndarray
    value: np.ndarray


def has_value(settings: dict[str, Any], name: str, value: Any) -> bool:
    """Return True if a setting has the value that a user typed. A path counts by its file's name."""
    own = settings.get(name)
    return own == value or shown(name, own) == shown(name, value)


class Comparer:
    """Compares the setups of one test set by one metric."""

    def __init__(self, test_set: TestSet, metric: Metric | None = None) -> None:
        self._test_set = test_set
        self._metric = metric or test_set.metric
        self._rows_of = functools.cache(self._read_rows)
        self.best = functools.cache(self._best)

    def against(self, name: str, value: Any) -> list[Difference]:
        """Each setup against the one that has that value and is otherwise the same, at each length.

        At each length, Bonferroni's correction for the number of pairs keeps the risk of any false finding at 5%.
        """
        setups = self._test_set.setups
        baselines = [setup for setup in setups if has_value(setup.settings, name, value)]
        partners = {setup: self._partners(setup, baselines, name) for setup in setups if setup not in baselines}
        found = []
        for length in self._test_set.lengths if baselines else []:
            scored = self._test_set.at(length, self._metric)
            pairs = sum(setup in scored and each in scored for setup in partners for each in partners[setup])
            for setup in setups:
                own = Difference(setup, None, length)
                if setup in scored:
                    own = own._replace(score=scored[setup].mean, seeds=scored[setup].seeds)
                if setup in baselines:
                    found.append(own._replace(difference=0.0, low=0.0, high=0.0, finding="baseline"))
                elif not partners[setup]:
                    found.append(own._replace(remark="no baseline has the same other settings"))
                for baseline in partners.get(setup, []):
                    found.append(self._difference(own._replace(baseline=baseline), scored, pairs))
        return found

    def _best(self, length: int) -> Setup | None:
        """The setup against which every other one with a score is shown to be worse, if there is such a one.

        Any of k setups could lead by luck, and each then passes with a risk of 2.5% / (k − 1): at most 5% in all.
        """
        scored = self._test_set.at(length, self._metric)
        if len(scored) < 2:
            return None
        leader, *others = self._test_set.ranked(length, self._metric)
        differences = (self._difference(Difference(setup, leader, length), scored, len(others)) for setup in others)
        return leader if all(each.finding == WORSE for each in differences) else None

    def _partners(self, setup: Setup, baselines: list[Setup], name: str) -> list[Setup]:
        """The baselines that agree with `setup` in each other setting that applies to both."""
        others = [each for each in self._test_set.names if each not in (name, "version")]
        same = [baseline for baseline in baselines if agree(setup, baseline, others)]
        if same:
            return same
        # Otherwise they may differ in what comes with the option, as pe.base does with a PE.
        for baseline in baselines:
            apart = [
                each for each in others if not (is_under(each, [name]) or _comes_with_option(each, setup, baseline))
            ]
            same += [baseline] if agree(setup, baseline, apart) else []
        return same

    def _difference(self, pair: Difference, scored: dict[Any, Any], pairs: int) -> Difference:
        """Fill in `pair`, which is one of that many `pairs`."""
        baseline = pair.baseline
        assert baseline
        if pair.setup not in scored or baseline not in scored:
            return pair._replace(remark="no score" if pair.setup not in scored else "the baseline has no score")
        own, theirs = (_by_seed(scored[each]) for each in (pair.setup, baseline))
        seeds = [seed for seed in own if seed in theirs]
        if not seeds:
            return pair._replace(seeds=0, remark="no seed in common")
        scores = np.array([[side[seed][0] for seed in seeds] for side in (own, theirs)])
        by_seed = scores[0] - scores[1]
        pair = pair._replace(score=scores[0].mean(), difference=by_seed.mean(), seeds=len(seeds))
        if len(seeds) == 1:
            return pair._replace(remark="only one seed")

        try:
            rows = [[self._rows_of(side[seed][1], pair.length) for seed in seeds] for side in (own, theirs)]
        except DamagedRunError as error:
            return pair._replace(remark=f"no interval: {error.path.parent.name}/{error.path.name} {error.problem}")
        except PermlabError as error:
            return pair._replace(remark=f"no interval: {error}")
        groups, weights = rows[0][0].group, rows[0][0].weight
        if not all(np.array_equal(each.group, groups) for side in rows for each in side):
            return pair._replace(remark="no interval: the runs list their test rows differently")
        by_row = np.array([first.value - second.value for first, second in zip(*rows, strict=True)])
        if len(set(groups[weights > 0])) < 2 or not np.isfinite(by_row).all():
            return pair._replace(remark="no interval: too few independent test rows for this metric")
        sign = self._metric.sign
        noise = RowNoise(groups, weights, row_size=1 if sign > 0 else abs(scores[1].mean()))
        margin, seeds_needed = paired_margin(by_seed, by_row, noise, ALPHA / pairs)

        most = 1 if sign > 0 and self._metric.name in BUILT_IN else math.inf
        pair = pair._replace(low=max(pair.difference - margin, -most), high=min(pair.difference + margin, most))
        is_ahead = sign * pair.difference > 0
        if self._test_set.failures[pair.setup if is_ahead else baseline]:
            return pair._replace(remark="some seeds of the one that leads failed")
        if abs(pair.difference) > margin:
            return pair._replace(finding=BETTER if is_ahead else WORSE)
        if seeds_needed:
            return pair._replace(seeds_needed=seeds_needed, remark=f"about {seeds_needed} seeds would settle it")
        return pair._replace(remark="it needs more or harder test rows")

    def _read_rows(self, run: Run, length: int) -> _Rows:
        rows = run.on_disk.scores_by_row(f"test/{self._metric.name}" + (f"@{length}" if length else ""))
        if rows is None:
            raise PermlabError("a run stored no scores by row for this, so train it again")
        return _Rows(*rows.astype(np.float64))


def _comes_with_option(name: str, first: Setup, second: Setup) -> bool:
    """Return True if one command made both setups and left this setting alone, so that only a YAML can have set it."""
    one, other = first.result.plan, second.result.plan
    return (
        "." in name and bool(one.command) and one.command == other.command and name not in one.changed | other.changed
    )


def _by_seed(means: Any) -> dict[Any, tuple[float, Run]]:
    return {run.seed: (score, run) for score, run in zip(means.scores, means.runs, strict=True)}
