"""What `permlab.order_matters` returns."""

from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

from permlab.errors import PermlabError
from permlab.limits import Limit
from permlab.scoring.metrics import CHOOSABLE, LOG_LOSS, Scorer
from permlab.verdict.choosing import Place
from permlab.verdict.comparison import Comparison
from permlab.verdict.findings_in_words import lines_about
from permlab.verdict.patterns import Pattern
from permlab.verdict.stretches import Stretch
from permlab.verdict.timing import Timing
from permlab.verdict.views import SidesByView, simplest_view, table_of_views

_RUNGS = ("no input", "the bag of elements", "with the first and last", "with neighbouring pairs", "everything")


@dataclass(frozen=True, kw_only=True, repr=False)
class Answer:
    """Whether order matters. If the rows allow no verdict, it and the numbers are None, and `sentence` says why."""

    sentence: str
    examples: int
    notes: list[str]  # what was read, and how it was split
    verdict: str | None = None  # "helps", "no_gain" or "inconclusive"
    enough: str | None = None  # the simplest view of a row that will do: "bag", "ends", "neighbours" or "everything"
    views: list[dict[str, Any]] = field(default_factory=list)  # the lines of `to_pandas`
    metric: str | None = None  # of the gain, its interval, the scores and the ladder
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
    bits_ladder: dict[str, float] = field(default_factory=dict)  # for classes: the log loss on those rungs
    evidence: dict[str, Any] = field(default_factory=dict)  # what the page shows, as in summary.json
    comparison: Comparison | None = None
    learner: Any = field(default=None, compare=False)

    def __repr__(self) -> str:
        if not self.comparison:
            return self.sentence
        found = self.comparison.to_json() | self.details()
        in_bits = found["shown_by"] == LOG_LOSS.name
        ladder = (f"  {rung:<26}{score:.3f}" for rung, score in found["bits_ladder" if in_bits else "ladder"].items())
        return "\n".join([self.sentence, *["Log loss, in bits a row:"] * in_bits, *ladder, *lines_about(found)])

    def details(self) -> dict[str, Any]:
        patterns = [asdict(each) | {"elements": list(each.elements)} for each in self.patterns]
        ladders = {"ladder": self.ladder, "bits_ladder": self.bits_ladder}
        found = {
            **ladders,
            "enough": self.enough,
            "views": self.views,
            "where": list(map(list, self.where)),
            "patterns": patterns,
            **self.evidence,
        }
        ranked = {"hit_rates": self.hit_rates, "where": None, "patterns": None} if self.hit_rates else {}
        return found | ranked | {"timing": self.timing and self.timing.to_json(CHOOSABLE[self.metric or ""])}

    def to_pandas(self) -> pd.DataFrame:
        """A line for each baseline and view of a row, from the simplest on.

        Returns:
            The columns `view`, `learner` and `score`, and the `gain` over the line before, with its 95% interval from
            `low` to `high`. There are no lines if there is no verdict.

        Example:
            >>> answer.to_pandas().set_index("view").loc["ends", "gain"]
        """
        return pd.DataFrame(self.views, columns=["view", "learner", "score", "gain", "low", "high"])

    @property
    def classes(self) -> list[Any]:
        """As the user wrote them, in the order of `predict_proba`'s columns."""
        return self._learner("predict").dataset.labels

    def predict(self, X: Any) -> Any:
        """The best learner's answers for rows of the kind that it was asked about. Each call trains it on all rows."""
        return self._learner("predict").predict(X)

    def predict_proba(self, X: Any) -> Any:
        """Its calibrated chance of each of `classes`."""
        return self._learner("predict_proba").predict_proba(X)

    def rank(self, X: Any, count: int = 10) -> Any:
        """Where items are ranked: the best `count` for each row, the best first."""
        Limit(whole=(1, 10**6)).check("count", count)
        return self._learner("rank").rank(X, count)

    def _learner(self, method: str) -> Any:
        if self.learner is None:
            raise PermlabError(f"No learner was chosen. {self.sentence}")
        if not hasattr(self.learner, method):
            raise PermlabError("With metric=ndcg there is `rank` and no `predict_proba`, and otherwise the reverse.")
        return self.learner


def ladder_by(scorer: Scorer) -> dict[str, Place]:
    return {name: Place(scorer, 0, rung) for rung, name in enumerate(_RUNGS)}


def answer_by(comparison: Comparison, sides_by_look: list[SidesByView]) -> Answer:
    """With all that the comparison holds. For each metric that decides, `sides_by_look` has the views' winners."""
    main, bits = comparison.main, comparison.information and comparison.information.gain()
    return Answer(
        sentence=" ".join([comparison.sentence, *comparison.caveats]),
        examples=comparison.examples,
        notes=[],
        verdict=comparison.judgement.verdict,
        enough=simplest_view(comparison, sides_by_look),
        views=table_of_views(main, sides_by_look[0]),
        metric=main.trial.scorer.name,
        gain=main.gain().mean,
        interval=main.gain()[1:],
        blind_score=main.scores[0],
        aware_score=main.scores[1],
        bits=bits.mean if bits else None,
        bits_interval=bits[1:] if bits else None,
        comparison=comparison,
    )
