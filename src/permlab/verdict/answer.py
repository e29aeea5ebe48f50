"""The result of `permlab.order_matters`."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import pandas as pd
from sklearn.base import clone

from permlab.data.files.dataset import Dataset
from permlab.errors import PermlabError, SettingError
from permlab.scoring.stretches import Stretch
from permlab.verdict.comparison import AWARE, BLIND, Evidence
from permlab.verdict.memo import memo
from permlab.verdict.patterns import Pattern
from permlab.verdict.summary import Timing


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Answer:
    """Whether order matters in a dataset, as `permlab.order_matters` found. Print it to read it.

    The answer compares the best blind learner, which sees only which elements a row holds (its bag), with the best
    aware learner, which may also use their order. If the data cannot be tested, `verdict` and all scores are None, and
    `sentence` says why.

    Attributes:
        sentence: The verdict in one sentence.
        examples: The number of labelled rows.
        notes: How the data were read and split.
        verdict: "helps", "no_gain" if a gain as large as `margin` is ruled out, or "inconclusive".
        enough: The simplest view of a row that is sufficient: "bag", "ends", "neighbours" or "everything". It is None
            if the verdict is inconclusive.
        cautions: Sentences that qualify the verdict.
        metric: The name of the metric that `margin`, `gain`, the scores and `ladder` are in.
        margin: The smallest gain that matters.
        rows_needed: About how many examples would settle an inconclusive verdict, if more would.
        gain: How much better the aware learner scores than the blind one. It is positive if an error falls.
        interval: The 95% interval of `gain`.
        blind_score: The blind learner's test score.
        aware_score: The aware learner's test score.
        bits: For classes, how much order lowers the log loss, in bits per row.
        bits_interval: The 95% interval of `bits`.
        where: If order helps, up to five ranges of positions at which it matters most, each as (first, last, loss).
            Positions count from 0, and `loss` is the drop in score when that range alone is reordered.
        patterns: If order helps, up to five arrangements of tokens that are associated with the label.
        timing: If the rows have times, what the gaps between events add to their order.
        hit_rates: If items are ranked, how often the next one is in the top ten, for "blind" and for "aware".
        ladder: The best score for each view of a row, from nothing to everything.
        bits_ladder: For classes, the same for the log loss.
        summary: All of this as the dictionary that summary.json stores.

    Example:
        >>> answer = permlab.order_matters(texts, labels)
        >>> print(answer)  # a sentence, a table and any cautions
        >>> answer.estimator.predict(new_texts)
    """

    sentence: str
    examples: int
    notes: list[str]
    verdict: str | None = None
    enough: str | None = None
    cautions: list[str] = field(default_factory=list)
    metric: str | None = None
    margin: float | None = None
    rows_needed: int | None = None
    gain: float | None = None
    interval: tuple[float, float] | None = None
    blind_score: float | None = None
    aware_score: float | None = None
    bits: float | None = None
    bits_interval: tuple[float, float] | None = None
    where: list[Stretch] = field(default_factory=list)
    patterns: list[Pattern] = field(default_factory=list)
    timing: Timing | None = None
    hit_rates: dict[str, float] | None = None
    ladder: dict[str, float] = field(default_factory=dict)
    bits_ladder: dict[str, float] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    # The remaining fields are internal.
    evidence: Evidence | None = None
    findings: dict[str, Any] = field(default_factory=dict)
    unfitted: Any = None  # `estimator` before its fit
    dataset: Dataset | None = None

    @classmethod
    def from_summary(cls, summary: dict[str, Any], **other_fields: Any) -> Self:
        values = {name: summary[name] for name in summary.keys() & cls.__dataclass_fields__}
        values.update(
            other_fields,
            summary=summary,
            cautions=summary["caveats"],
            metric=summary["metric"].removeprefix("test/"),
            blind_score=summary[BLIND]["score"],
            aware_score=summary[AWARE]["score"],
            where=summary["where"] or [],
            patterns=[Pattern(**pattern) for pattern in summary["patterns"] or []],
            timing=Timing(**summary["timing"]) if "timing" in summary else None,
        )
        return cls(**values)

    def __repr__(self) -> str:
        return f"Answer({self.sentence!r})"

    def __str__(self) -> str:
        return memo(self.summary) if self.verdict else self.sentence

    def to_pandas(self) -> pd.DataFrame:
        """Return the answer's table, with a row for each baseline and view, simplest first.

        Returns:
            A DataFrame with the columns `view`, `learner`, `score`, and the `gain` over the previous row with its 95%
            interval from `low` to `high`. In a forecast, the rows before "ends" are sorted from worst to best. It is
            empty if there is no verdict.

        Example:
            >>> answer.to_pandas().set_index("view").loc["ends", "gain"]
        """
        lines = self.summary["views"][self.metric]["lines"] if self.verdict else []
        return pd.DataFrame(lines, columns=["view", "learner", "score", "gain", "low", "high"])

    @cached_property
    def estimator(self) -> Any:
        """The best learner, as a scikit-learn estimator of raw rows. It is fitted on all labelled rows on first use."""
        if self.unfitted is None:
            raise PermlabError(f"No learner was chosen. {self.sentence}")
        return clone(self.unfitted).fit_dataset(self.dataset)

    @property
    def classes(self) -> list[Any]:
        """The class labels as you wrote them, in the order of the columns of `predict_proba`."""
        return self.dataset.labels if self.dataset else []

    def predict(self, X: Any) -> Any:
        """Predict with the best learner. `X` has the same form as the rows that were given to `order_matters`."""
        return self.estimator.predict(X)

    def predict_proba(self, X: Any) -> Any:
        """Return the best learner's calibrated probabilities, with a column for each of `classes`."""
        if not hasattr(self.estimator, "predict_proba"):
            raise SettingError("There are no probabilities for a numeric target or a ranking. Use predict.")
        return self.estimator.predict_proba(X)

    def rank(self, X: Any, count: int = 10) -> Any:
        """Return the best `count` next items for each sequence, best first. This needs the metric "ndcg"."""
        if not hasattr(self.estimator, "rank"):
            raise SettingError("Items are ranked only with metric=ndcg. Use predict or predict_proba.")
        return self.estimator.rank(X, count)
