"""The rankers as candidates for model selection, for logs in which the next event is one of many items."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from permlab.data.files.dataset import Dataset
from permlab.data.holdouts import Holdout, Split
from permlab.errors import SettingError
from permlab.phrases import figure
from permlab.scoring.metrics import HIT_RATE, NDCG
from permlab.seeds import derive_seed
from permlab.verdict.calibration import RawPredictions
from permlab.verdict.comparison import AWARE, BASELINE, BLIND, Evidence, check_test_rows
from permlab.verdict.decision import Decision
from permlab.verdict.estimators import ItemRanker
from permlab.verdict.rankers import RANKERS, Histories, ItemStatistics, Ranker, item_codes
from permlab.verdict.selection import TEST_ONLY, BestCandidate, Folds, Question, Selection, is_blind
from permlab.verdict.threads import in_threads
from permlab.verdict.timing import gaps_vary

_MAX_VALIDATION_ROWS = 10_000
_MAX_TEST_ROWS = 40_000
_MANY_ITEMS = 50
_LOW_ACCURACY = 0.1


def why_not_rankable(dataset: Dataset) -> str | None:
    """Return the reason why the rankers cannot take these data, or None if they can."""
    roles = dataset.schema.roles
    rows = dataset.rows
    if not dataset.schema.settings.next or rows.classes is None or rows.codes is None:
        return "Ranking predicts the next item. Set task.next=true, and task.tokens=categories if items are numbers."
    if rows.widths != (1, 0) or rows.static or roles.label not in ([], roles.input[:1]):
        return "Ranking reads only items. Name just their column in task.input, and drop task.label and task.static."
    return None


def is_better_ranked(dataset: Dataset) -> bool:
    """Return True if accuracy would be near zero: items are many, and the last item seldom predicts the next one."""
    rows = dataset.rows
    n_classes = len(dataset.labels)
    if n_classes <= _MANY_ITEMS or why_not_rankable(dataset):
        return False
    last_items = item_codes(rows)[rows.lasts]
    is_training = np.arange(len(rows)) % 5 > 0
    pairs = last_items[is_training], rows.targets[is_training]
    followers = sparse.csr_array((np.ones(is_training.sum()), pairs), (len(rows.tokens or []), n_classes))
    is_correct = followers.argmax(1)[last_items] == rows.targets
    return bool(is_correct[~is_training].mean() < _LOW_ACCURACY)


class RankerFamily:
    """The `CandidateFamily` for ranking.

    The rankers' weights are fitted on the validation rows. Their item statistics come from the training rows, and for
    the test also from the validation rows.
    """

    shuffles = 1
    fit_size = 1  # rankers work on a few rows at a time

    def __init__(self, dataset: Dataset, holdout: Holdout, split: Split, question: Question) -> None:
        check_test_rows(holdout.independent_groups(split.held_out), NDCG)
        seed = question.seed
        self._question = question
        self._log = log = dataset.rows
        self._rng = rng = np.random.default_rng(derive_seed(seed, "ranking"))
        self.targets = item_codes(log)[log.lasts + 1]

        training, validation = holdout.split_off_validation(split.training, seed)
        if not len(training) or not len(validation):
            raise SettingError(f"{holdout.source} has no events left to train on after holding some out. Add rows.")
        validation = rng.permutation(validation)[:_MAX_VALIDATION_ROWS]
        test = split.held_out
        if not question.for_sweep:
            test = np.sort(rng.permutation(test)[:_MAX_TEST_ROWS])
        fold_of_row = np.zeros(len(log), int)
        fold_of_row[test] = TEST_ONLY
        self.folds = Folds(fold_of_row, [Split(training, validation)], [Split(split.training, test)])
        self.groups = holdout.independent_groups(test)

        self._for_validation, self._for_test = in_threads(
            lambda rows: ItemStatistics(log, rows, seed), [training, split.training]
        )
        has_gaps = gaps_vary(log.take(test[:_MAX_TEST_ROWS]))
        rankers = [ranker for ranker in RANKERS if has_gaps or ranker.sees != "timing"]
        histories = Histories.from_log(log, validation)
        self.candidates = self._for_validation.fit(rankers, histories, self.targets[validation])
        self.baselines: dict[str, Ranker] = {}

        self.notes = [" ".join([holdout.describe(split.held_out), *holdout.notes(log, split)])]
        if not question.metric:
            self.notes.append("With so many items, accuracy would be near zero, so the items are ranked instead.")
        self._cautions = []
        if not self._for_test.has_repeats:
            self._cautions.append("Items that a sequence already has are left out of its ranking.")
        self._is_sampled = len(test) < len(split.held_out)
        if self._is_sampled:
            self._cautions.append(f"To save time, only a random {len(test):,} sequences were tested.")

    def predict(
        self, candidates: list[Ranker], split: Split, shuffles: int = 0
    ) -> Iterable[tuple[Any, RawPredictions]]:
        statistics = self._for_test if split is self.folds.test[0] else self._for_validation
        histories = Histories.from_log(self._log, split.held_out)
        targets = self.targets[split.held_out]
        shuffled = [histories._replace(rows=histories.rows.shuffled(self._rng)) for _ in range(shuffles)]

        def rank_targets(ranker: Ranker) -> RawPredictions:
            ranks = [statistics.target_ranks(ranker, histories, targets)]
            for copy in shuffled:
                ranks.append(ranks[0] if is_blind(ranker) else statistics.target_ranks(ranker, copy, targets))
            return RawPredictions(np.concatenate(ranks))

        slowest_first = sorted(candidates, key=lambda ranker: -len(ranker.terms))
        predictions = dict(zip(slowest_first, in_threads(rank_targets, slowest_first), strict=True))
        return [(ranker, predictions[ranker]) for ranker in candidates]

    def variants_of(self, candidate: Ranker) -> list[Ranker]:
        return []

    def evidence(self, selection: Selection) -> Evidence:
        blind, aware = map(figure, self._hit_rates(selection).values())
        hit_rates = f"The hit rate in the top ten is {blind} without order, and {aware} with it."
        return Evidence(
            comparisons=selection.comparisons,
            is_metric_named=True,
            examples=len(self._log),
            is_sampled=self._is_sampled,
            chance=selection.comparisons[0].score(BASELINE),
            cautions=[hit_rates, *self._cautions],
        )

    def findings(self, selection: Selection, evidence: Evidence, decision: Decision) -> dict[str, Any]:
        return {"hit_rates": self._hit_rates(selection)}

    def _hit_rates(self, selection: Selection) -> dict[str, float]:
        best = selection.comparisons[0].best
        targets = self.targets[self.folds.test_rows]
        return {role: HIT_RATE.score(np.asarray(best[role].predictions), targets) for role in (BLIND, AWARE)}

    def estimator(self, best: BestCandidate) -> Any:
        return ItemRanker(best.candidate, self._question.reading, self._question.seed)
