"""What `permlab.order_matters` returns, and how it is made from a contest's winners."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from permlab.data.dataset import Dataset
from permlab.errors import PermlabError
from permlab.scorers import LOG_LOSS, Scorer
from permlab.verdict.best_learner import BestLearner
from permlab.verdict.choosing import Place, Sides
from permlab.verdict.comparison import Comparison
from permlab.verdict.contest import Contest, Winner
from permlab.verdict.costly_places import Stretch, costly_places
from permlab.verdict.evidence import minimal_pairs, won_by_order
from permlab.verdict.findings_in_words import lines_about
from permlab.verdict.patterns import Pattern, patterns_in

_RUNGS = ("no input", "the bag of elements", "with the first and last", "with neighbouring pairs", "everything")


@dataclass(frozen=True, kw_only=True, repr=False)
class Answer:
    """Whether order matters. If the rows allow no verdict, it and the numbers are None, and `sentence` says why."""

    sentence: str
    examples: int
    notes: list[str]  # what was read, and how it was split
    verdict: str | None = None  # "helps", "no_gain" or "hurts"
    metric: str | None = None  # of the gain, its interval, the scores and the ladder
    gain: float | None = None
    interval: tuple[float, float] | None = None
    blind_score: float | None = None
    aware_score: float | None = None
    bits: float | None = None  # for classes: the information that order adds to a row
    bits_interval: tuple[float, float] | None = None
    where: list[Stretch] = field(default_factory=list)  # this and `patterns` are empty unless order helps
    patterns: list[Pattern] = field(default_factory=list)
    ladder: dict[str, float] = field(default_factory=dict)  # the best score as more and more of a row is seen
    bits_ladder: dict[str, float] = field(default_factory=dict)  # for classes: the log loss on three of those rungs
    evidence: dict[str, Any] = field(default_factory=dict)  # rows, as in summary.json
    comparison: Comparison | None = None
    learner: BestLearner | None = field(default=None, compare=False)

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
        return {**ladders, "where": list(map(list, self.where)), "patterns": patterns, **self.evidence}

    @property
    def classes(self) -> list[Any]:
        """As the user wrote them, in the order of `predict_proba`'s columns."""
        return self._learner().dataset.labels

    def predict(self, X: Any) -> Any:
        """The best learner's answers for rows of the kind that it was asked about. Each call trains it on all rows."""
        return self._learner().predict(X)

    def predict_proba(self, X: Any) -> Any:
        """Its calibrated chance of each of `classes`."""
        return self._learner().predict_proba(X)

    def _learner(self) -> BestLearner:
        if self.learner is None:
            raise PermlabError(f"No learner was chosen. {self.sentence}")
        return self.learner


def ladder_by(scorer: Scorer) -> dict[str, Place]:
    return {name: Place(scorer, 0, rung) for rung, name in enumerate(_RUNGS)}


def answer_from(
    comparison: Comparison,
    contest: Contest,
    winners: dict[Place, Winner],
    dataset: Dataset,
    used: np.ndarray,
    notes: list[str],
) -> Answer:
    """`used` are the rows of the dataset that the contest had."""
    main, (verdict, shown_by), scorer = comparison.main, comparison.judgement, comparison.main.trial.scorer
    gain, bits = main.gain(), comparison.information and comparison.information.gain()
    tested = used[contest.folds.tested]
    blind, aware = (winners[place].answers[0] for place in Sides.by(scorer)[:2])
    deciding = (shown_by or main).trial.scorer
    best = winners[Sides.by(deciding).aware].overall
    where, patterns = list[Stretch](), list[Pattern]()
    if verdict == "helps":
        finest = Sides.by(LOG_LOSS if scorer.has_classes else scorer)
        where = costly_places(contest, finest.rival.scorer, winners[finest.rival].picks, dataset.rows.groups[used])
        patterns = patterns_in(contest, dataset.rows.take(used), winners[finest.blind].overall, dataset.labels)

    def ladder(by: Scorer) -> dict[str, float]:
        held = {name: winners[place] for name, place in ladder_by(by).items() if place in winners}
        return {name: by.score(winner.answers[0], *contest.tested) for name, winner in held.items()}

    return Answer(
        sentence=" ".join([comparison.sentence, *comparison.caveats]),
        examples=len(dataset.rows),
        notes=notes,
        verdict=verdict,
        metric=scorer.name,
        gain=gain.mean,
        interval=gain[1:],
        blind_score=main.scores[0],
        aware_score=main.scores[1],
        bits=bits.mean if bits else None,
        bits_interval=bits[1:] if bits else None,
        where=where,
        patterns=patterns,
        ladder=ladder(scorer),
        bits_ladder=ladder(LOG_LOSS),
        evidence={"won_by_order": won_by_order(dataset, tested, blind, aware), "minimal_pairs": minimal_pairs(dataset)},
        comparison=comparison,
        learner=BestLearner(dataset, contest.entrants[best.entrant], best.tuning, deciding, contest.seed),
    )
