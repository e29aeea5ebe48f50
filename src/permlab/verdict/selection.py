"""Nested model selection: validation rows choose the best candidate for each role, and test rows then score it."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from permlab.data.splits.holdouts import Split
from permlab.errors import SettingError
from permlab.scoring.intervals import PairedTest
from permlab.scoring.metrics import LOG_LOSS, Scorer
from permlab.verdict.calibration import (
    Calibration,
    Predictions,
    answers_for,
    best_calibration,
    calibrated,
    validation_scores,
)
from permlab.verdict.comparison import AWARE, BASELINE, BLIND, RIVAL, VIEWS_OF_ROLE, Comparison, Evidence, Scores
from permlab.verdict.decision import Decision
from permlab.verdict.folds import Folds
from permlab.verdict.threads import in_threads

# With few validation rows, the best of many scores is mostly luck, so a favoured candidate gets a head start.
_HEAD_START = 3  # correct rows. For a numeric target it is 1/√rows of the error


class Question(NamedTuple):
    """The settings of one `ask`, as `order_matters` describes them."""

    seed: int
    metric: str | None
    margin: float | None
    config_dir: Path | None
    learners: Any = None
    reading: dict[str, Any] | None = None
    shares: Sequence[float] | None = None  # of training, validation and test rows, to test on the rows that runs do
    is_beside_runs: bool = False  # a sweep asks, so the test rows and the metric must be those of its runs


class Candidate(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def sees(self) -> str: ...

    @property
    def favoured(self) -> bool: ...


class Winner(NamedTuple):
    candidate: Any
    calibration: Calibration
    validation: float  # with higher being better


Winners = dict[tuple[Scorer, str], Winner]  # by metric and role


class Selection(NamedTuple):
    comparisons: list[Comparison]  # one for each metric
    winners: list[Winners]  # for each test split

    def usual_winner(self, scorer: Scorer, role: str) -> Winner:
        return _usual([each[scorer, role] for each in self.winners])


class Learners(ABC):
    """A family of candidates, with the rows that they are fitted on: the quick learners, or the rankers."""

    candidates: list[Any]
    baselines: dict[str, Any]  # the candidates that have a role of their own, by that role
    folds: Folds
    targets: np.ndarray
    groups: np.ndarray  # of the test rows; those with different numbers are independent
    shuffles: int  # of each test row
    fit_size: int  # about how many values a fit holds in memory
    notes: list[str]  # on what was held out

    @abstractmethod
    def predict(self, candidates: list[Any], split: Split, shuffles: int = 0) -> Iterable[tuple[Any, Predictions]]:
        """Each candidate, with its predictions for the held-out rows and then for so many shuffled copies of them."""

    def variants_of(self, candidate: Any) -> list[Any]:
        """Further candidates that compete only if this one is the best of those that see order."""
        return []

    @abstractmethod
    def evidence(self, selection: Selection) -> Evidence:
        """The test scores, with what else the decision needs."""

    @abstractmethod
    def findings(self, selection: Selection, decision: Decision) -> dict[str, Any]:
        """What the answer shows beside the verdict, by its keys in summary.json.

        Raises NoVerdictError if it finds that the gain rests on test rows that are related to training rows.
        """

    @abstractmethod
    def estimator(self, winner: Winner) -> Any:
        """The winner as a scikit-learn estimator of raw rows, not yet fitted."""


def is_blind(candidate: Candidate) -> bool:
    return candidate.sees in VIEWS_OF_ROLE[BLIND]


def cross_validate(learners: Learners, scorers: list[Scorer], on_progress: Callable[[float], None]) -> Selection:
    """Choose each role's winner for each test split, without that split's rows, and score it on them.

    For probabilities, one of the `scorers` must be the log loss, which calibrates them.
    """
    folds = learners.folds
    test_folds = [int(folds.of_row[split.held_out[0]]) for split in folds.test]
    # Rolling origins all have the fold SET_ASIDE, and so share one search.
    searches = {fold: _Search(scorers, learners.candidates) for fold in test_folds}
    _validate(learners, searches, lambda share: on_progress(0.6 * share))

    variants_of = cache(learners.variants_of)  # so that the folds share their fits
    for search in searches.values():
        finalists = dict.fromkeys(search.winners({})[scorer, RIVAL].candidate for scorer in scorers)
        search.waiting = [variant for finalist in finalists for variant in variants_of(finalist)]
    _validate(learners, searches, lambda share: on_progress(0.6 + 0.1 * share))

    winners = [searches[fold].winners(learners.baselines) for fold in test_folds]
    jobs = list(zip(folds.test, winners, strict=True))
    predicted = in_threads(
        partial(_test, learners), jobs, learners.fit_size, lambda done: on_progress(0.7 + 0.3 * done)
    )
    comparisons = []
    for scorer in scorers:
        roles = [role for by, role in winners[0] if by == scorer]
        best = {role: _scores(learners, scorer, role, winners, predicted) for role in roles}
        weights = scorer.weights(learners.targets[folds.tested])
        comparisons.append(Comparison(PairedTest(scorer, learners.groups, weights), best))
    return Selection(comparisons, winners)


class _Search:
    """The validation scores that choose the winners for one test fold."""

    def __init__(self, scorers: list[Scorer], candidates: list[Candidate]) -> None:
        self.scorers = scorers
        self.waiting = candidates  # to be validated next
        # The sum of the rows' scores and the number of rows, each for every calibration.
        self._totals: dict[Candidate, dict[Scorer, Any]] = defaultdict(lambda: defaultdict(float))

    def add(self, candidate: Candidate, scores: dict[Scorer, np.ndarray], rows: int) -> None:
        for scorer, own in scores.items():
            has_score = ~np.isnan(own)  # a fold of one class has no AUROC
            self._totals[candidate][scorer] += rows * np.array([np.nan_to_num(own), has_score])

    def winners(self, baselines: dict[str, Candidate]) -> Winners:
        eligible = {
            role: [each for each in self._totals if each.sees in views] for role, views in VIEWS_OF_ROLE.items()
        }
        for role in (BASELINE, RIVAL):
            if not eligible[role]:
                raise SettingError(f"No learner sees {VIEWS_OF_ROLE[role][-1]}: keep the packaged ones in the panel.")
        eligible |= {role: [candidate] for role, candidate in baselines.items()}
        return {
            (scorer, role): self._best(scorer, candidates)
            for scorer in self.scorers
            for role, candidates in eligible.items()
            if candidates
        }

    def _means(self, candidate: Candidate) -> dict[Scorer, np.ndarray]:
        return {scorer: total / np.maximum(rows, 1) for scorer, (total, rows) in self._totals[candidate].items()}

    def _best(self, scorer: Scorer, candidates: list[Candidate]) -> Winner:
        """Of two that tie, the one that sees order wins."""

        def rank(candidate: Candidate, has_head_start: bool) -> tuple[float, ...]:
            means = self._means(candidate)
            score = means[scorer].max()
            _, rows = self._totals[candidate][scorer][:, 0]
            if has_head_start and scorer.reads == "class":
                score += _HEAD_START / rows
            if has_head_start and scorer.reads == "value":
                score += abs(score) / np.sqrt(rows)
            if LOG_LOSS not in means:
                return (score,)
            return round(score, 9), means[LOG_LOSS].max()  # accuracies often tie, and folds may have no AUROC

        # A favoured blind candidate has its head start only over other blind ones.
        aware = [each for each in candidates if not is_blind(each)]
        blind = sorted(filter(is_blind, candidates), key=lambda each: rank(each, each.favoured), reverse=True)
        best = max(aware + blind[:1], key=lambda each: rank(each, each.favoured and not is_blind(each)))
        means = self._means(best)
        return Winner(best, best_calibration(scorer, means), float(means[scorer].max()))


def _validate(learners: Learners, searches: dict[int, _Search], on_progress: Callable[[float], None]) -> None:
    """Add the scores of each search's waiting candidates."""

    def score(split: Split) -> list[tuple[_Search, Candidate, dict[Scorer, np.ndarray], int]]:
        served = [(searches[fold], rows) for fold, rows in learners.folds.validation_masks(split).items() if rows.any()]
        candidates = list(dict.fromkeys(candidate for search, _ in served for candidate in search.waiting))
        found = []
        for candidate, predictions in learners.predict(candidates, split) if candidates else ():
            for search, rows in served:
                if candidate in search.waiting:
                    own, targets = predictions.take(rows), learners.targets[split.held_out[rows]]
                    scores = {scorer: validation_scores(scorer, own, targets) for scorer in search.scorers}
                    found.append((search, candidate, scores, len(targets)))
        return found

    for found in in_threads(score, learners.folds.validation, learners.fit_size, on_progress):
        for search, candidate, scores, rows in found:
            search.add(candidate, scores, rows)


def _test(learners: Learners, job: tuple[Split, Winners]) -> dict[tuple[Scorer, str], tuple[np.ndarray, np.ndarray]]:
    """For each metric and role, the winner's answers as (1 + shuffles, test rows), and its predictions."""
    split, winners = job
    candidates = list(dict.fromkeys(winner.candidate for winner in winners.values()))
    targets = np.tile(learners.targets[split.held_out], 1 + learners.shuffles)
    found = {}
    for candidate, predictions in learners.predict(candidates, split, learners.shuffles):
        for (scorer, role), winner in winners.items():
            if winner.candidate is candidate:
                answers = answers_for(scorer, predictions, winner.calibration, targets)
                answers = np.array(np.split(answers, 1 + learners.shuffles))
                kept = answers[0]
                if scorer == LOG_LOSS and role in (BLIND, AWARE):
                    kept = calibrated(predictions.take(slice(len(kept))), winner.calibration.sharpness)
                found[scorer, role] = answers, kept
    return found


def _scores(learners: Learners, scorer: Scorer, role: str, winners: list[Winners], predicted: list[Any]) -> Scores:
    """One role's results over all the test splits, with the rows in their own order."""
    tested = [split.held_out for split in learners.folds.test]
    in_order = np.concatenate(tested).argsort()
    fit_of_row = np.repeat(np.arange(len(tested)), list(map(len, tested)))[in_order]
    answers, predictions = zip(*(each[scorer, role] for each in predicted), strict=True)
    targets = learners.targets[learners.folds.tested]
    scores = np.array([scorer.by_row(each[in_order], targets, fit_of_row) for each in np.concatenate(answers, 1)])
    own = [each[scorer, role] for each in winners]
    usual = _usual(own).candidate
    return Scores(
        usual.name,
        test=scores[:1],
        shuffled=scores[1:].mean(0, keepdims=True),
        validation=float(np.mean([winner.validation for winner in own])),
        is_blind=is_blind(usual),
        predictions=np.concatenate(predictions)[in_order] if role in (BLIND, AWARE) else None,
    )


def _usual(winners: Sequence[Winner]) -> Winner:
    """The most frequent winner, of the kind, blind or not, that won more often."""
    is_mostly_blind = 2 * sum(is_blind(each.candidate) for each in winners) > len(winners)
    of_that_kind = [each for each in winners if is_blind(each.candidate) == is_mostly_blind]
    wins = Counter(each.candidate.name for each in of_that_kind)
    return max(of_that_kind, key=lambda each: wins[each.candidate.name])
