"""The rankers as candidates for model selection, where the next item is one of many."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from permlab.data.files.dataset import Dataset
from permlab.data.splits.holdouts import Holdout, Split
from permlab.errors import SettingError
from permlab.phrases import figure
from permlab.scoring.metrics import HIT_RATE
from permlab.seeds import derive_seed
from permlab.verdict.calibration import Predictions
from permlab.verdict.comparison import AWARE, BASELINE, BLIND, Evidence, check_test_rows
from permlab.verdict.decision import Decision
from permlab.verdict.estimators import ItemRanker
from permlab.verdict.folds import SET_ASIDE, Folds
from permlab.verdict.rankers import RANKERS, Counts, Histories, Ranker
from permlab.verdict.selection import Learners, Question, Selection, Winner, is_blind
from permlab.verdict.threads import in_threads
from permlab.verdict.timing import gaps_vary

_MOST_VALIDATED = 10_000
_MOST_TESTED = 40_000
_MANY_ITEMS = 50
_NEAR_ZERO = 0.1  # accuracy


def objection_to_ranking(dataset: Dataset) -> str | None:
    roles, rows = dataset.schema.roles, dataset.rows
    if not dataset.schema.settings.next or rows.classes is None or rows.codes is None:
        return "it ranks the next item. Set task.next=true, and task.tokens=categories if the items are numbers"
    if rows.widths != (1, 0) or rows.static or roles.label not in ([], roles.input[:1]):
        return "it reads the items alone. Name only their column in task.input, and drop task.label and task.static"
    return None


def has_hopeless_accuracy(dataset: Dataset) -> bool:
    """Whether the items are many, and what most often followed the last one elsewhere is seldom the next."""
    rows = dataset.rows
    if len(rows.classes or []) <= _MANY_ITEMS or objection_to_ranking(dataset):
        return False
    last, counted = np.asarray(rows.codes)[rows.lasts, 0], np.arange(len(rows)) % 5 > 0
    shape = len(rows.tokens or []), len(rows.classes or [])
    followers = sparse.csr_array((np.ones(counted.sum()), (last[counted], rows.targets[counted])), shape)
    return bool((followers.argmax(1)[last] == rows.targets)[~counted].mean() < _NEAR_ZERO)


class Rankers(Learners):
    """Their weights are fitted on the validation rows, and their counts on the rows before those that they rank."""

    shuffles = 1
    fit_size = 1  # they rank a few rows at a time

    def __init__(self, dataset: Dataset, holdout: Holdout, split: Split, question: Question) -> None:
        check_test_rows(holdout.units(split.held_out))
        self._log = dataset.rows
        self._question = question
        self._source = np.random.default_rng(derive_seed(question.seed, "ranking"))
        self.targets = np.asarray(self._log.codes)[self._log.lasts + 1, 0]
        training, validation = holdout.validated(split.training, question.seed)
        if not len(training) or not len(validation):
            raise SettingError(
                f"{holdout.source} leaves no events to learn from beside those that are held out: add rows."
            )
        validation = self._source.permutation(validation)[:_MOST_VALIDATED]
        test = split.held_out
        if not question.is_beside_runs:
            test = np.sort(self._source.permutation(test)[:_MOST_TESTED])
        of_row = np.zeros(len(self._log), int)
        of_row[test] = SET_ASIDE
        self.folds = Folds(of_row, [Split(training, validation)], [Split(split.training, test)])
        self.groups = holdout.units(test)

        # For validation, and for the test, which also learns from the validation rows.
        self._counts = in_threads(
            lambda rows: Counts.of(self._log, rows, question.seed), [training, split.training], self.fit_size
        )
        has_gaps = gaps_vary(self._log.take(test[:_MOST_TESTED]))
        rankers = [each for each in RANKERS if has_gaps or each.sees != "timing"]
        self.candidates = self._counts[0].fit(rankers, Histories.of(self._log, validation), self.targets[validation])
        self.baselines = {}

        self.notes = [" ".join([holdout.describe(split.held_out), *holdout.notes(self._log, split)])]
        if not question.metric:
            self.notes.append("The items are so many that accuracy would be near zero, so they are ranked.")
        self._cautions = []
        if not self._counts[1].has_repeats:
            self._cautions.append("Items that a sequence already has are left out of its ranking.")
        self._is_sampled = len(test) < len(split.held_out)
        if self._is_sampled:
            self._cautions.append(f"To save time, a random {len(test):,} sequences were tested.")

    def predict(self, candidates: list[Ranker], split: Split, shuffles: int = 0) -> Iterable[tuple[Any, Predictions]]:
        counts = self._counts[split is self.folds.test[0]]
        histories, targets = Histories.of(self._log, split.held_out), self.targets[split.held_out]
        shuffled = [histories._replace(rows=histories.rows.shuffled(self._source)) for _ in range(shuffles)]

        def ranks(ranker: Ranker) -> Predictions:
            kept = counts.ranks(ranker, histories, targets)
            others = [kept if is_blind(ranker) else counts.ranks(ranker, each, targets) for each in shuffled]
            return Predictions(np.concatenate([kept, *others]))

        slowest_first = sorted(candidates, key=lambda each: -len(each.terms))
        found = dict(zip(slowest_first, in_threads(ranks, slowest_first, self.fit_size), strict=True))
        return [(each, found[each]) for each in candidates]

    def evidence(self, selection: Selection) -> Evidence:
        (main,) = selection.comparisons
        blind, aware = map(figure, self._hit_rates(selection).values())
        hit_rate = f"The hit rate in the first ten items is {blind} without order, and {aware} with it."
        return Evidence(
            comparisons=[main],
            is_metric_named=True,
            examples=len(self._log),
            is_sampled=self._is_sampled,
            chance=main.score(BASELINE),
            cautions=[hit_rate, *self._cautions],
        )

    def findings(self, selection: Selection, decision: Decision) -> dict[str, Any]:
        return {"hit_rates": self._hit_rates(selection)}

    def _hit_rates(self, selection: Selection) -> dict[str, float]:
        best, targets = selection.comparisons[0].best, self.targets[self.folds.tested]
        return {role: HIT_RATE.score(np.asarray(best[role].predictions), targets) for role in (BLIND, AWARE)}

    def estimator(self, winner: Winner) -> Any:
        return ItemRanker(winner.candidate, self._question.reading, self._question.seed)
