"""What model selection leaves for the decision: the test scores of the best candidate in each role."""

from dataclasses import dataclass, field

import numpy as np

from permlab.data.splits.grouping import FEWEST_GROUPS
from permlab.errors import PermlabError
from permlab.phrases import counted
from permlab.scoring.intervals import ALPHA, Interval, PairedTest, effective_count
from permlab.scoring.metrics import Scorer

# How much of a row a candidate sees. Each view includes those before it.
VIEWS = ("nothing", "bag", "ends", "neighbours", "everything", "timing")

BASELINE = "baseline"
BLIND = "blind"
LAST_VALUE = "last value"
SEASONAL = "seasonal naive"
AWARE = "aware"
RIVAL = "rival"
TIMED = "timed"
TIMED_RIVAL = "timed rival"
# A role goes to the best of the candidates that have one of its views, so a blind candidate may win AWARE.
# A rival is the best candidate that really uses the order, or the gaps in time.
VIEWS_OF_ROLE = {
    BASELINE: VIEWS[:1],
    BLIND: VIEWS[:2],
    "ends": VIEWS[:3],
    "neighbours": VIEWS[:4],
    AWARE: VIEWS[:5],
    RIVAL: VIEWS[2:5],
    TIMED: VIEWS,
    TIMED_RIVAL: VIEWS[5:],
}
SIMPLEST_FIRST = (BASELINE, BLIND, LAST_VALUE, SEASONAL, "ends", "neighbours", AWARE)


class NoVerdictError(PermlabError):
    """The data cannot be tested. Its argument is the reason, which ends the sentence "There is no verdict, since"."""

    def __str__(self) -> str:
        return f"There is no verdict, since {self.args[0]}"


@dataclass(frozen=True)
class Scores:
    """A candidate's results in one metric. `test` and `shuffled` hold a score for each seed and test row."""

    name: str
    test: np.ndarray
    shuffled: np.ndarray  # of the same rows, each in a random order
    validation: float = 0.0  # the score that it was chosen by, with higher being better
    is_blind: bool = False
    predictions: np.ndarray | None = None  # of BLIND and AWARE: what the metric reads, or probabilities for log loss


@dataclass(frozen=True)
class Comparison:
    """The best candidate in each role, by one metric and on the same test rows."""

    paired_test: PairedTest
    best: dict[str, Scores]

    @property
    def scorer(self) -> Scorer:
        return self.paired_test.scorer

    @property
    def roles(self) -> list[str]:
        """The baselines and views that were scored, from the simplest on."""
        return [role for role in SIMPLEST_FIRST if role in self.best]

    def score(self, role: str) -> float:
        return float(np.average(self.best[role].test.mean(0), weights=self.paired_test.weights))

    def gain(self, role: str = AWARE, over: str = BLIND, rival: str | None = RIVAL, error: float = ALPHA) -> Interval:
        """How much better one role scores than another, with an interval that stops at a perfect score.

        The interval always reaches as high as that of the `rival`. Otherwise a blind candidate that won both roles
        would seem to show a gain of exactly zero.
        """
        simpler = self.best[over].test
        gain = self.paired_test.interval(self.best[role].test, simpler, error)
        high = gain.high
        if rival:
            of_rival = self.paired_test.interval(self.best.get(rival, self.best[role]).test, simpler, error)
            # Seeing more can never be a true loss, so an unclear loss has its interval centred on zero.
            if of_rival.high > 0:
                high = max(high, of_rival.high - min(of_rival.mean, 0))
        to_perfect = 1 - self.score(over) if self.scorer.is_share else self.score(over)
        return gain._replace(high=min(high, max(to_perfect, gain.mean)))

    def shuffling_cost(self, error: float = ALPHA) -> Interval:
        """How much worse the aware side scores on shuffled rows."""
        return self.paired_test.interval(self.best[AWARE].test, self.best[AWARE].shuffled, error)


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """All that a verdict is decided from, whether the candidates were quick learners, rankers or trained runs."""

    comparisons: list[Comparison]  # by the user's metric, and then by the log loss or the RMSE
    is_metric_named: bool  # then the first comparison decides alone
    examples: int
    is_sampled: bool = False  # whether test rows were left out to save time, so that more would change nothing
    chance: float  # the score of the best constant answer
    targets: np.ndarray | None = None  # of the test rows, unless items are ranked
    start_times: np.ndarray | None = None  # of the test rows, if they are spread over time
    cautions: list[str] = field(default_factory=list)


def check_test_rows(groups: np.ndarray, scorer: Scorer | None = None, targets: np.ndarray | None = None) -> None:
    """Raise NoVerdictError if test rows in these groups, and with these targets, are too few for an interval."""
    weights = None
    if scorer and scorer.is_by_class and targets is not None:
        if not np.ptp(targets):
            raise NoVerdictError(f"the test rows have one class, and {scorer.title} takes two. Add rows.")
        weights = scorer.weights(targets)
    count = len(np.unique(groups))
    effective = effective_count(groups, weights)
    if count >= FEWEST_GROUPS and effective >= FEWEST_GROUPS / (2 if weights is None else 1):
        return
    why = "so uneven" if weights is None else "so few of them in the rarest class"
    uneven = f", {why} that they count as only {effective:.1f}" if count >= FEWEST_GROUPS else ""
    raise NoVerdictError(
        f"the test rows form {counted(count, 'independent group')}{uneven}, and it takes {FEWEST_GROUPS}. Add rows, "
        "or check the groups and the split."
    )
