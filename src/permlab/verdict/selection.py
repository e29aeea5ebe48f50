"""Nested cross-validation: validation rows select the best candidate for each role, and test rows score it."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from permlab.data.holdouts import FOLDS, Holdout, Split
from permlab.data.splits.stratified import strata_of, stratified_subsets
from permlab.errors import SettingError
from permlab.scoring.intervals import PairedTest
from permlab.scoring.metrics import LOG_LOSS, Scorer
from permlab.seeds import derive_seed
from permlab.verdict.calibration import (
    Calibration,
    RawPredictions,
    best_calibration,
    calibrated,
    metric_inputs,
    validation_scores,
)
from permlab.verdict.comparison import (
    AWARE,
    BASELINE,
    BLIND,
    STRICTLY_AWARE,
    VIEWS_OF_ROLE,
    Comparison,
    Evidence,
    NoVerdictError,
    RoleScores,
)
from permlab.verdict.decision import Decision
from permlab.verdict.threads import in_threads

TEST_ONLY = -1  # the fold number of rows in a fixed test set
_FEW_ROWS = 1500
_MANY_ROWS = 3000
# With few validation rows, the best of many scores is mostly luck, so a favoured candidate gets a head start.
_HEAD_START_ROWS = 3  # as if it had classified this many more rows right. For regression: 1/√rows of the error

# An Entrant or a Ranker. Both have `name`, `sees` and `favoured`.
Candidate = Any


class Question(NamedTuple):
    """The settings of one verdict. `order_matters` describes the first six.

    Attributes:
        shares: The shares of training, validation and test rows, if the split must be the one that training makes.
        for_sweep: Whether the scores will be compared with a sweep's runs. The metric and the test rows must then be
            exactly those of the runs.
    """

    seed: int
    metric: str | None
    margin: float | None
    config_dir: Path | None
    learners: Any = None
    reading: dict[str, Any] | None = None
    shares: Sequence[float] | None = None
    for_sweep: bool = False


class Folds(NamedTuple):
    """The splits of a nested cross-validation.

    Attributes:
        fold_of_row: The fold number of each row, or TEST_ONLY.
        validation: The splits that select the candidates.
        test: The splits that score the selected candidates.
    """

    fold_of_row: np.ndarray
    validation: list[Split]
    test: list[Split]

    @property
    def test_rows(self) -> np.ndarray:
        return np.sort(np.concatenate([split.held_out for split in self.test]))

    def validation_masks(self, split: Split) -> dict[int, np.ndarray]:
        """Map each test fold that a validation split serves to a mask of the held-out rows that it may validate on.

        A fit without the folds i and j serves both: it validates on j for the test fold i, and on i for j. With a fixed
        test set there is only one mask, which is all true.
        """
        folds = self.fold_of_row[split.held_out]
        test_folds = [TEST_ONLY] if TEST_ONLY in self.fold_of_row else np.unique(folds).tolist()
        return {fold: folds != fold for fold in test_folds}


class BestCandidate(NamedTuple):
    """The candidate that validation selected for a role, with its calibration and its score (higher is better)."""

    candidate: Candidate
    calibration: Calibration
    validation: float


BestCandidates = dict[tuple[Scorer, str], BestCandidate]  # by metric and role


class Selection(NamedTuple):
    """The result of `cross_validate`: a comparison for each metric, and the best candidates of each test split."""

    comparisons: list[Comparison]
    by_split: list[BestCandidates]

    def most_often_best(self, scorer: Scorer, role: str) -> BestCandidate:
        return _most_frequent([best[scorer, role] for best in self.by_split])


class CandidateFamily(Protocol):
    """Candidates of one kind, together with the data that they are fitted on: the quick learners, or the rankers.

    Attributes:
        candidates: The candidates that compete from the start.
        baselines: The candidates that fill a role without competing for it, by that role.
        folds: The validation and test splits.
        targets: The target of each row.
        groups: The group of each test row. Rows in different groups are independent.
        shuffles: How many shuffled copies of each test row are scored.
        fit_size: About how many values one fit holds in memory.
        notes: Sentences that tell the user what was held out.
    """

    candidates: list[Candidate]
    baselines: dict[str, Candidate]
    folds: Folds
    targets: np.ndarray
    groups: np.ndarray
    shuffles: int
    fit_size: int
    notes: list[str]

    def predict(
        self, candidates: list[Candidate], split: Split, shuffles: int = 0
    ) -> Iterable[tuple[Candidate, RawPredictions]]:
        """Fit each candidate, and predict the held-out rows followed by `shuffles` shuffled copies of them."""

    def variants_of(self, candidate: Candidate) -> list[Candidate]:
        """Return further candidates, which compete only if this one is the best that uses order."""

    def evidence(self, selection: Selection) -> Evidence:
        """Collect the test scores and everything else that the decision needs."""

    def findings(self, selection: Selection, evidence: Evidence, decision: Decision) -> dict[str, Any]:
        """Return what the answer shows beside the verdict, by its keys in summary.json.

        Raises:
            NoVerdictError: If the gain turns out to come from leakage between training and test rows.
        """

    def estimator(self, best: BestCandidate) -> Any:
        """Wrap a candidate as an unfitted scikit-learn estimator of raw rows."""


def is_blind(candidate: Candidate) -> bool:
    return candidate.sees in VIEWS_OF_ROLE[BLIND]


def make_folds(
    targets: np.ndarray, holdout: Holdout, is_test: np.ndarray | None, rolling_origins: bool, seed: int
) -> Folds:
    """Split the rows for nested cross-validation.

    If `is_test` is None, each fold is tested in turn. Otherwise it marks a fixed test set, which `rolling_origins`
    cuts into successive periods.
    """
    pool = np.arange(len(targets)) if is_test is None else np.flatnonzero(~is_test)
    groups = holdout.groups[pool]
    if len(np.unique(groups)) < FOLDS:
        groups = pool
    pool_folds = stratified_subsets(
        groups, strata_of(targets[pool]), [1 / FOLDS] * FOLDS, derive_seed(seed), are_folds=True
    )
    fold_of_row = np.full(len(targets), TEST_ONLY)
    fold_of_row[pool] = pool_folds

    def holding_out(folds: int | tuple[int, int]) -> Split:
        is_held_out = np.isin(pool_folds, folds)
        return holdout.without_related_rows(pool[~is_held_out], pool[is_held_out])

    numbers = np.unique(pool_folds).tolist()
    one_fold_out = list(map(holding_out, numbers))
    if is_test is None:
        test = one_fold_out
        validation = list(map(holding_out, _fold_pairs(numbers, len(pool))))
        if not all(map(_is_usable, validation)):  # a test fold could be left with nothing to select on
            validation = []
    else:
        test_rows = np.flatnonzero(is_test)
        test = _rolling_origins(holdout, test_rows) if rolling_origins else [Split(pool, test_rows)]
        validation = holdout.selection_splits(pool, seed) or one_fold_out[: 2 if len(pool) > _MANY_ROWS else FOLDS]
        validation = list(filter(_is_usable, validation))
    if not validation:
        raise NoVerdictError(
            "There is no verdict, since too few training rows remain after dropping those that overlap the held-out "
            "rows. Add rows, or make the windows shorter."
        )
    return Folds(fold_of_row, validation, test)


def _fold_pairs(folds: list[int], rows: int) -> list[tuple[int, int]]:
    """Return the pairs of folds that validation fits hold out.

    With more rows, each fit costs more and varies less, so fewer pairs are enough.
    """
    if rows < _FEW_ROWS:
        return list(itertools.combinations(folds, 2))
    ring = list(itertools.pairwise([*folds, folds[0]]))
    return ring[::2] if rows > _MANY_ROWS else ring


def _rolling_origins(holdout: Holdout, test_rows: np.ndarray) -> list[Split]:
    """Cut the test rows into successive periods, and train on all earlier rows for each."""
    times = holdout.label_times
    origins = 2 if len(times) > _MANY_ROWS else 4
    starts = np.unique(np.quantile(times[test_rows], np.arange(origins) / origins, method="lower"))
    period = starts.searchsorted(times[test_rows], "right") - 1
    return [
        holdout.without_related_rows(np.flatnonzero(times < start), test_rows[period == number])
        for number, start in enumerate(starts)
    ]


def _is_usable(split: Split) -> bool:
    return len(split.training) > 1 and len(split.held_out) > 0


def cross_validate(family: CandidateFamily, scorers: list[Scorer], on_progress: Callable[[float], None]) -> Selection:
    """For each test split, select the best candidate in each role without its test rows, and then score it on them.

    For classes, `scorers` must include the log loss, which calibrates the probabilities.
    """
    folds = family.folds
    test_folds = [folds.fold_of_row[split.held_out[0]] for split in folds.test]
    # Rolling origins all have the fold TEST_ONLY, and so share one search.
    searches = {fold: _Search(scorers, family.candidates) for fold in test_folds}
    _validate(family, searches, lambda share: on_progress(0.6 * share))

    variants_of = cache(family.variants_of)  # folds that get the same variant objects can share their fits
    for search in searches.values():
        best = search.best_candidates({})
        finalists = dict.fromkeys(best[scorer, STRICTLY_AWARE].candidate for scorer in scorers)
        search.pending = [variant for finalist in finalists for variant in variants_of(finalist)]
    _validate(family, searches, lambda share: on_progress(0.6 + 0.1 * share))

    by_split = [searches[fold].best_candidates(family.baselines) for fold in test_folds]
    jobs = list(zip(folds.test, by_split, strict=True))
    outputs = in_threads(partial(_test, family), jobs, family.fit_size, lambda share: on_progress(0.7 + 0.3 * share))
    return Selection([_comparison(family, scorer, by_split, outputs) for scorer in scorers], by_split)


class _Search:
    """The validation scores that select the candidates for one test fold."""

    def __init__(self, scorers: list[Scorer], candidates: list[Candidate]) -> None:
        self.scorers = scorers
        self.pending = candidates  # to be validated next
        # Each total has shape (2, calibrations): the sum of the rows' scores, and the number of rows.
        self._totals: dict[Candidate, dict[Scorer, Any]] = defaultdict(lambda: defaultdict(float))

    def add(self, candidate: Candidate, scorer: Scorer, scores: np.ndarray, rows: int) -> None:
        has_score = ~np.isnan(scores)  # a fold with one class has no AUROC
        self._totals[candidate][scorer] += rows * np.array([np.nan_to_num(scores), has_score])

    def best_candidates(self, baselines: dict[str, Candidate]) -> BestCandidates:
        eligible = {role: [candidate] for role, candidate in baselines.items()}
        for role, views in VIEWS_OF_ROLE.items():
            candidates = [candidate for candidate in self._totals if candidate.sees in views]
            if candidates:
                eligible[role] = candidates
            elif role in (BASELINE, STRICTLY_AWARE):
                raise SettingError(
                    f"A verdict needs a learner with `sees: {views[-1]}`, and there is none. Remove the files in your "
                    "panel/ folder that switch off or replace the packaged learners."
                )
        return {(scorer, role): self._best(scorer, eligible[role]) for scorer in self.scorers for role in eligible}

    def _means(self, candidate: Candidate) -> dict[Scorer, np.ndarray]:
        return {scorer: total / np.maximum(rows, 1) for scorer, (total, rows) in self._totals[candidate].items()}

    def _best(self, scorer: Scorer, candidates: list[Candidate]) -> BestCandidate:
        """Select by validation score. In a tie, a candidate that uses order beats a blind one."""

        def criterion(candidate: Candidate, has_head_start: bool) -> tuple[float, ...]:
            means = self._means(candidate)
            score = means[scorer].max()
            if has_head_start:
                rows = self._totals[candidate][scorer][1, 0]
                if scorer.reads == "class":
                    score += _HEAD_START_ROWS / rows
                elif scorer.reads == "value":
                    score += abs(score) / np.sqrt(rows)
            if LOG_LOSS not in means:
                return (score,)
            return round(score, 9), means[LOG_LOSS].max()  # accuracies often tie, and folds may have no AUROC

        # A favoured blind candidate has its head start only over other blind candidates.
        finalists = [each for each in candidates if not is_blind(each)]
        blind = max(filter(is_blind, candidates), key=lambda each: criterion(each, each.favoured), default=None)
        if blind:
            finalists.append(blind)
        best = max(finalists, key=lambda each: criterion(each, each.favoured and each is not blind))
        means = self._means(best)
        return BestCandidate(best, best_calibration(scorer, means), means[scorer].max())


def _validate(family: CandidateFamily, searches: dict[int, _Search], on_progress: Callable[[float], None]) -> None:
    """Score the pending candidates of each search on its validation rows."""

    def score(split: Split) -> list[tuple[Any, ...]]:
        masks = {searches[fold]: mask for fold, mask in family.folds.validation_masks(split).items() if mask.any()}
        candidates = list(dict.fromkeys(candidate for search in masks for candidate in search.pending))
        results: list[tuple[Any, ...]] = []
        if not candidates:
            return results
        for candidate, predictions in family.predict(candidates, split):
            for search, mask in masks.items():
                if candidate in search.pending:
                    targets = family.targets[split.held_out[mask]]
                    for scorer in search.scorers:
                        scores = validation_scores(scorer, predictions.take(mask), targets)
                        results.append((search, candidate, scorer, scores, len(targets)))
        return results

    # The scores are added outside the threads, so that their order and their rounding are reproducible.
    for results in in_threads(score, family.folds.validation, family.fit_size, on_progress):
        for search, *result in results:
            search.add(*result)


def _test(family: CandidateFamily, job: tuple[Split, BestCandidates]) -> dict[tuple[Scorer, str], Any]:
    """Fit the best candidates of a test split, and return two arrays for each metric and role.

    The first holds the metric's inputs, with shape (1 + shuffles, test rows). The second is `RoleScores.predictions`.
    """
    split, best_candidates = job
    candidates = list(dict.fromkeys(best.candidate for best in best_candidates.values()))
    copies = 1 + family.shuffles
    targets = np.tile(family.targets[split.held_out], copies)
    outputs = {}
    for candidate, predictions in family.predict(candidates, split, family.shuffles):
        for (scorer, role), (best, calibration, _) in best_candidates.items():
            if best is candidate:
                inputs = np.array(np.split(metric_inputs(scorer, predictions, calibration, targets), copies))
                kept = inputs[0]
                if scorer == LOG_LOSS and role in (BLIND, AWARE):
                    kept = calibrated(predictions.take(slice(len(kept))), calibration)
                outputs[scorer, role] = inputs, kept
    return outputs


def _comparison(
    family: CandidateFamily, scorer: Scorer, by_split: list[BestCandidates], outputs: list[Any]
) -> Comparison:
    """Join the outputs of all test splits in the rows' own order, and score them by one metric."""
    held_out = [split.held_out for split in family.folds.test]
    order = np.concatenate(held_out).argsort()
    split_of_row = np.repeat(np.arange(len(held_out)), list(map(len, held_out)))[order]
    targets = family.targets[family.folds.test_rows]
    by_role = {}
    for selected_by, role in by_split[0]:
        if selected_by != scorer:
            continue
        inputs, predictions = zip(*(output[scorer, role] for output in outputs), strict=True)
        scores = np.array([scorer.by_row(copy[order], targets, split_of_row) for copy in np.concatenate(inputs, 1)])
        selected = [best[scorer, role] for best in by_split]
        candidate = _most_frequent(selected).candidate
        by_role[role] = RoleScores(
            candidate.name,
            test=scores[:1],
            shuffled=scores[1:].mean(0, keepdims=True),
            validation=float(np.mean([best.validation for best in selected])),
            is_blind=is_blind(candidate),
            predictions=np.concatenate(predictions)[order] if role in (BLIND, AWARE) else None,
        )
    return Comparison(PairedTest(scorer, family.groups, scorer.weights(targets)), by_role)


def _most_frequent(selected: list[BestCandidate]) -> BestCandidate:
    """Return the candidate that was selected most often. It is a blind one only if most splits selected a blind one."""
    blind = [best for best in selected if is_blind(best.candidate)]
    majority = blind if 2 * len(blind) > len(selected) else [best for best in selected if best not in blind]
    counts = Counter(best.candidate.name for best in majority)
    return max(majority, key=lambda best: counts[best.candidate.name])
