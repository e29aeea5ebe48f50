"""The difference between two setups, paired by seed, with an interval that covers both the seeds and the test rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from permlab.errors import PermlabError
from permlab.report.runs import Run, is_under
from permlab.report.setups import Setup, agree
from permlab.runs.integrity import DamagedRunError
from permlab.scoring.intervals import ALPHA, RowNoise, paired_margin
from permlab.scoring.metrics import Metric

BETTER = "better"
WORSE = "worse"
NOT_SHOWN = "not shown"
BASELINE = "baseline"
# These metrics lie between 0 and 1, so a difference lies between -1 and 1.
_BOUNDED = {
    "accuracy",
    "balanced_accuracy",
    "exact_match",
    "ndcg",
    "hit_rate",
    "mrr",
    "f1",
    "auroc",
    "precision",
    "recall",
}


@dataclass
class Difference:
    """A setup's mean score minus its baseline's, at one test length, over the seeds that both have.

    The fields from `length` on are columns of `Results.compare`. `remark` says why a difference is not shown.
    """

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
    remark: str = ""

    def measure(self, means: dict[Setup, Any], metric: Metric, pairs: int) -> None:
        """Fill in the difference, its interval and the finding.

        Args:
            means: The setups' scores at this length, from `TestSet.at`.
            metric: The metric of those scores.
            pairs: How many pairs are being compared, for Bonferroni's correction.
        """
        try:
            self.remark = self._measure(means, metric, pairs)
        except DamagedRunError as error:
            self.remark = f"no interval: {error.path.parent.name}/{error.path.name} {error.problem}"
        except PermlabError as error:
            self.remark = f"no interval: {error}"

    def _measure(self, means: dict[Setup, Any], metric: Metric, pairs: int) -> str:
        """Fill in as many fields as the runs allow. Return why there is no finding, or "" if there is one."""
        setup = self.setup
        baseline = self.baseline
        if baseline is None:
            return "no baseline has the same other settings"
        if setup not in means:
            return "no score"
        if baseline not in means:
            return "the baseline has no score"
        ours = _runs_by_seed(means[setup])
        theirs = _runs_by_seed(means[baseline])
        paired_runs = [(ours[seed], theirs[seed]) for seed in ours if seed in theirs]
        self.seeds = len(paired_runs)
        if not paired_runs:
            return "no seed in common"

        name = score_name(metric.name, self.length)
        our_scores, their_scores = np.array([[run.result.metrics[name] for run in pair] for pair in paired_runs]).T
        by_seed = our_scores - their_scores
        difference = by_seed.mean()
        self.score = our_scores.mean()
        self.difference = difference
        if len(paired_runs) == 1:
            return "only one seed"

        sign = metric.sign
        by_row, groups, weights = _differences_by_row(paired_runs, name)
        noise = RowNoise(groups, weights, row_size=1 if sign > 0 else abs(their_scores.mean()))
        margin, seeds_needed = paired_margin(by_seed, by_row, noise, ALPHA / pairs)
        limit = 1 if metric.name in _BOUNDED else math.inf
        self.low = max(difference - margin, -limit)
        self.high = min(difference + margin, limit)

        is_ahead = sign * difference > 0
        leader = setup if is_ahead else baseline
        if leader.failures:
            return "the leading setup has failed seeds"
        if abs(difference) > margin:
            self.finding = BETTER if is_ahead else WORSE
            return ""
        self.seeds_needed = seeds_needed
        return f"about {seeds_needed} seeds would settle it" if seeds_needed else "it needs more or harder test rows"


def score_name(metric: str, length: int) -> str:
    """Return a test score's name in result.json, such as test/f1@20. The length 0 means the ordinary test rows."""
    return f"test/{metric}@{length}" if length else f"test/{metric}"


def _runs_by_seed(mean: Any) -> dict[Any, Run]:
    return {run.seed: run for run in mean.runs}


def _differences_by_row(paired_runs: list[tuple[Run, Run]], name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each seed's and test row's difference in a score, and the rows' groups and weights.

    Raise PermlabError if the stored rows cannot give an interval.
    """
    stored: list[Any] = [run.on_disk.scores_by_row(name) for pair in paired_runs for run in pair]
    if any(rows is None for rows in stored):
        raise PermlabError("a run did not store this score for each row, so train it again")
    groups, weights, _ = stored[0].astype(float)
    if not all(np.array_equal(rows[0], groups) for rows in stored):
        raise PermlabError("the runs list their test rows differently")
    values = np.array([rows[2] for rows in stored], float)
    by_row = values[::2] - values[1::2]
    if len(set(groups[weights > 0])) < 2 or not np.isfinite(by_row).all():
        raise PermlabError("too few independent test rows for this metric")
    return by_row, groups, weights


def baselines_for(setup: Setup, baselines: list[Setup], compared: str, names: list[str]) -> list[Setup]:
    """Return the baselines that agree with `setup` in all of the varying settings, `names`, except the compared one."""
    others = [name for name in names if name not in (compared, "version")]
    exact = [baseline for baseline in baselines if agree(setup, baseline, others)]
    return exact or [baseline for baseline in baselines if _differs_only_by_option(setup, baseline, compared, others)]


def _differs_only_by_option(setup: Setup, baseline: Setup, compared: str, names: list[str]) -> bool:
    """Return True if two setups differ only in what comes with the compared option, as pe.base does with RoPE."""
    ours = setup.result.plan
    theirs = baseline.result.plan
    names = [name for name in names if not is_under(name, [compared])]
    if ours.command and ours.command == theirs.command:
        # If one command made both setups and left a setting alone, only an option's YAML can have changed it.
        names = [name for name in names if "." not in name or name in ours.changed | theirs.changed]
    return agree(setup, baseline, names)
