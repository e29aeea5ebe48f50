"""What `permlab.order_matters` returns."""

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
from permlab.verdict.timing import Timing

_AS_IN_SUMMARY = (
    "sentence examples verdict enough margin rows_needed gain interval bits bits_interval ladder bits_ladder"
)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Answer:
    """Whether order matters. If the rows allow no verdict, it and the numbers are None, and `sentence` says why.

    Example:
        >>> answer = permlab.order_matters(texts, labels)
        >>> print(answer)  # a sentence, a table and the cautions that apply
        >>> answer.estimator.predict(new_texts)
    """

    sentence: str
    examples: int
    notes: list[str]  # what was read, and how it was split
    verdict: str | None = None  # "helps", "no_gain" or "inconclusive"
    enough: str | None = None  # the simplest view of a row that will do: "bag", "ends", "neighbours" or "everything"
    cautions: list[str] = field(default_factory=list)
    metric: str | None = None  # of the margin, the gain, its interval, the scores and the ladder
    margin: float | None = None
    rows_needed: int | None = None  # about how many examples would settle an inconclusive verdict
    gain: float | None = None
    interval: tuple[float, float] | None = None
    blind_score: float | None = None
    aware_score: float | None = None
    bits: float | None = None  # for classes: the information that order adds to a row
    bits_interval: tuple[float, float] | None = None
    where: list[Stretch] = field(default_factory=list)  # this and `patterns` are empty unless order helps
    patterns: list[Pattern] = field(default_factory=list)
    timing: Timing | None = None  # where rows have times
    hit_rates: dict[str, float] | None = None  # where items are ranked: of the "blind" and the "aware" side
    ladder: dict[str, float] = field(default_factory=dict)  # the best score as more and more of a row is seen
    bits_ladder: dict[str, float] = field(default_factory=dict)  # for classes: the same for the log loss
    summary: dict[str, Any] = field(default_factory=dict)  # all of this, as summary.json has it
    # For permlab's own use.
    evidence: Evidence | None = None
    findings: dict[str, Any] = field(default_factory=dict)
    winner: Any = None  # `estimator` before its fit
    dataset: Dataset | None = None

    @classmethod
    def of(cls, summary: dict[str, Any], **others: Any) -> Self:
        return cls(
            **{name: summary[name] for name in _AS_IN_SUMMARY.split()},
            **others,
            summary=summary,
            cautions=summary["caveats"],
            metric=summary["metric"].removeprefix("test/"),
            blind_score=summary[BLIND]["score"],
            aware_score=summary[AWARE]["score"],
            where=summary["where"] or [],
            patterns=[Pattern(**each) for each in summary["patterns"] or []],
            timing=Timing(**summary["timing"]) if "timing" in summary else None,
            hit_rates=summary.get("hit_rates"),
        )

    def __repr__(self) -> str:
        return f"Answer({self.sentence!r})"

    def __str__(self) -> str:
        return memo(self.summary) if self.verdict else self.sentence

    def to_pandas(self) -> pd.DataFrame:
        """A line for each baseline and view of a row, from the simplest on.

        Returns:
            The columns `view`, `learner` and `score`, and the `gain` over the line before, with its 95% interval from
            `low` to `high`. In a forecast, the lines before "ends" stand from the worst to the best. There are no lines
            if there is no verdict.

        Example:
            >>> answer.to_pandas().set_index("view").loc["ends", "gain"]
        """
        lines = self.summary["views"][self.metric]["lines"] if self.verdict else []
        return pd.DataFrame(lines, columns=["view", "learner", "score", "gain", "low", "high"])

    @cached_property
    def estimator(self) -> Any:
        """The winner as a scikit-learn estimator of raw rows. It is fitted on all labelled rows when first used."""
        if self.winner is None:
            raise PermlabError(f"No learner was chosen. {self.sentence}")
        return clone(self.winner).fit_dataset(self.dataset)

    @property
    def classes(self) -> list[Any]:
        """As the user wrote them, in the order of `predict_proba`'s columns."""
        return self.dataset.labels if self.dataset else []

    def predict(self, X: Any) -> Any:
        """The winner's answers for rows of the kind that it was asked about."""
        return self.estimator.predict(X)

    def predict_proba(self, X: Any) -> Any:
        """Its calibrated probability of each of `classes`."""
        return self._method("predict_proba", "A numeric target and a ranking have no probabilities: use predict.")(X)

    def rank(self, X: Any, count: int = 10) -> Any:
        """Where items are ranked: the best `count` for each row, the best first."""
        return self._method("rank", "Items are ranked only with metric=ndcg: use predict or predict_proba.")(X, count)

    def _method(self, name: str, refusal: str) -> Any:
        if not hasattr(self.estimator, name):
            raise SettingError(refusal)
        return getattr(self.estimator, name)
