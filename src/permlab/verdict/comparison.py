"""The result of model selection: the test scores of the best candidate in each role."""

from dataclasses import dataclass, field

import numpy as np

from permlab.data.splits.grouping import FEWEST_GROUPS
from permlab.errors import PermlabError
from permlab.phrases import counted
from permlab.scoring.intervals import ALPHA, Interval, PairedTest, effective_count
from permlab.scoring.metrics import LOG_LOSS, NDCG, RMSE, Scorer

# A view is how much of a row a candidate sees. Each view includes the ones before it.
VIEWS = ("nothing", "bag", "ends", "neighbours", "everything", "timing")

# A role is a slot that model selection fills with one candidate. Sweeps store scores under these texts, so they stay.
BASELINE = "baseline"  # sees nothing of the row
BLIND = "blind"  # sees at most the bag of elements
LAST_VALUE = "last value"  # a fixed baseline for forecasts
SEASONAL = "seasonal naive"  # a fixed baseline for forecasts
AWARE = "aware"  # may use order, but a blind candidate gets the role if it validates better
STRICTLY_AWARE = "rival"  # must use order
TIMED = "timed"  # may use order and the gaps in time
STRICTLY_TIMED = "timed rival"  # must use the gaps in time
VIEWS_OF_ROLE = {
    BASELINE: VIEWS[:1],
    BLIND: VIEWS[:2],
    "ends": VIEWS[:3],
    "neighbours": VIEWS[:4],
    AWARE: VIEWS[:5],
    STRICTLY_AWARE: VIEWS[2:5],
    TIMED: VIEWS,
    STRICTLY_TIMED: VIEWS[5:],
}
_SIMPLEST_FIRST = (BASELINE, BLIND, LAST_VALUE, SEASONAL, "ends", "neighbours", AWARE)


class NoVerdictError(PermlabError):
    """The data cannot be tested. The message is shown in place of a verdict."""


@dataclass(frozen=True)
class RoleScores:
    """The results, in one metric, of the candidate that fills a role.

    Attributes:
        name: The candidate's name.
        test: Its score on each test row, with shape (seeds, rows).
        shuffled: The same scores after shuffling the elements of each row.
        validation: The validation score that selected it. Higher is better.
        is_blind: Whether it is blind to order.
        predictions: Its prediction for each test row, kept for BLIND and AWARE only. For the log loss these are the
            probabilities of all classes.
    """

    name: str
    test: np.ndarray
    shuffled: np.ndarray
    validation: float = 0.0
    is_blind: bool = False
    predictions: np.ndarray | None = None


@dataclass(frozen=True)
class Comparison:
    """The best candidate in each role, scored by one metric on the same test rows."""

    paired_test: PairedTest
    best: dict[str, RoleScores]

    @property
    def scorer(self) -> Scorer:
        return self.paired_test.scorer

    @property
    def roles(self) -> list[str]:
        """The roles that get a line in the answer's table, simplest first."""
        return [role for role in _SIMPLEST_FIRST if role in self.best]

    def score(self, role: str) -> float:
        return float(np.average(self.best[role].test.mean(0), weights=self.paired_test.weights))

    def gain(
        self, role: str = AWARE, over: str = BLIND, strict_role: str | None = STRICTLY_AWARE, alpha: float = ALPHA
    ) -> Interval:
        """Return how much better `role` scores than `over`, with an interval that stops at a perfect score.

        The interval reaches at least as high as the interval of `strict_role`. Without that, one blind candidate that
        filled both `role` and `over` would seem to prove a gain of exactly zero.
        """
        interval = self.paired_test.interval
        scores = self.best[role]
        reference = self.best[over].test
        gain = interval(scores.test, reference, alpha)
        high = gain.high
        if strict_role:
            strict = interval(self.best.get(strict_role, scores).test, reference, alpha)
            # If it did worse by chance, measure its upper bound from zero, so that bad luck cannot rule out a gain.
            if strict.high > 0:
                high = max(high, strict.high - min(strict.mean, 0))
        reference_score = self.score(over)
        gain_if_perfect = 1 - reference_score if self.scorer.is_between_0_and_1 else reference_score
        return gain._replace(high=min(high, max(gain_if_perfect, gain.mean)))

    def shuffling_cost(self, alpha: float = ALPHA) -> Interval:
        """Return how much worse the aware side scores on shuffled rows."""
        aware = self.best[AWARE]
        return self.paired_test.interval(aware.test, aware.shuffled, alpha)


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Everything that a verdict is decided from, whether the candidates were quick learners, rankers or trained runs.

    Attributes:
        comparisons: One for each metric of `with_second_metric`.
        is_metric_named: Whether the user chose the first metric, which then decides alone.
        examples: The number of labelled rows.
        is_sampled: Whether test rows were left out to save time, so that adding rows would change nothing.
        chance: The score of the best constant prediction.
        targets: The targets of the test rows. None if items are ranked.
        start_times: When each test row starts. None unless the rows are spread over time.
        cautions: Sentences to show with the verdict.
    """

    comparisons: list[Comparison]
    is_metric_named: bool
    examples: int
    is_sampled: bool = False
    chance: float
    targets: np.ndarray | None = None
    start_times: np.ndarray | None = None
    cautions: list[str] = field(default_factory=list)

    @property
    def first(self) -> Comparison:
        """The comparison in the user's metric, or in the default one."""
        return self.comparisons[0]

    @property
    def second(self) -> Comparison:
        """The comparison in the second metric, or `first` if there is no second."""
        return self.comparisons[-1]


def with_second_metric(scorer: Scorer, is_named: bool) -> list[Scorer]:
    """Return the scorer, followed by a second one that can show gains which the first misses.

    Accuracy misses a change in probability that flips no prediction, and the MAE sees only the median. Classes get
    the log loss even if the user named a metric, since it calibrates their probabilities.
    """
    if scorer.has_classes:
        return [scorer] if scorer == NDCG else [scorer, LOG_LOSS]
    return [scorer] if is_named else [scorer, RMSE]


def check_test_rows(groups: np.ndarray, scorer: Scorer, targets: np.ndarray | None = None) -> None:
    """Raise NoVerdictError if the test rows form too few independent groups for an interval."""
    weights = None
    needed: float = FEWEST_GROUPS / 2  # groups are seldom of one size, so their effective number may be lower
    cause = "their sizes are so uneven"
    if scorer.is_by_class and targets is not None:
        if not np.ptp(targets):
            raise NoVerdictError(
                f"There is no verdict, since all test rows have the same class, and {scorer.title} needs two. Add rows."
            )
        weights = scorer.weights(targets)
        needed = FEWEST_GROUPS
        cause = "so few hold the rarest class"

    count = len(np.unique(groups))
    effective = effective_count(groups, weights)
    problem = f"the test rows form {counted(count, 'independent group')}"
    if count < FEWEST_GROUPS:
        needed = FEWEST_GROUPS
    elif effective < needed:
        problem += f", but {cause} that they count as only {effective:.1f}"
    else:
        return
    raise NoVerdictError(
        f"There is no verdict, since {problem}. At least {needed:g} are needed. Add rows, or check task.group and "
        "task.split."
    )
