"""The quick learners as candidates for model selection: their rows, their folds and their fits."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.dummy import DummyRegressor

from permlab.data.files.dataset import Dataset
from permlab.data.rows import Rows
from permlab.data.splits.holdouts import Holdout, LatestRows, Split
from permlab.data.splits.stratified import TRAINING
from permlab.errors import SettingError
from permlab.phrases import NAMES_AS_LABELS
from permlab.scoring.metrics import Scorer
from permlab.seeds import derive_seed
from permlab.verdict import timing
from permlab.verdict.calibration import Predictions
from permlab.verdict.comparison import LAST_VALUE, SEASONAL, Evidence, NoVerdictError, check_test_rows
from permlab.verdict.copied_rows import cautions_about_copies, check_gain_on_new_rows
from permlab.verdict.decision import Decision
from permlab.verdict.estimators import QuickClassifier, QuickRegressor
from permlab.verdict.findings import findings_of
from permlab.verdict.fitting import Features, FittedLearner, form_of
from permlab.verdict.folds import FOLDS, TOO_FEW_ROWS_LEFT, folds_of
from permlab.verdict.learner_rows import for_learners, values_a_row
from permlab.verdict.levels import follows_a_level, nearest_channel, steps_to_last_season
from permlab.verdict.panel import Entrant, has_many_classes, panel_for
from permlab.verdict.periods import start_times
from permlab.verdict.selection import Learners, Question, Selection, Winner, is_blind

# These limits apply to the training rows and to the test rows separately.
MOST_ROWS = 40_000
_MOST_VALUES = 1_500_000
_MOST_PREPARED_VALUES = 4_000_000  # mixed elements get many further channels
# A validation fit is trained on no more than this, and again scored on no more.
_MOST_VALIDATION_ROWS = 3000
_MOST_VALIDATION_VALUES = 1_500_000
_COST_OF_REGRESSION = 3  # against classes, since its trees grow deeper and try more columns
_FEWEST_ROWS = 500  # that any sample has
_FEWEST_TRAINING_ROWS = 2 * FOLDS
_MANY_TESTED = 1000  # rows, over which the luck of one shuffle evens out


class QuickLearners(Learners):
    """With no `split`, every row is tested once. Raise NoVerdictError if the rows are too few."""

    def __init__(
        self, dataset: Dataset, holdout: Holdout, split: Split | None, scorer: Scorer, question: Question
    ) -> None:
        self.seed = question.seed
        self._question = question
        self._examples = len(dataset.rows)
        row_size = values_a_row(dataset.rows)
        used = _sample(dataset.rows, holdout.groups, split, question, row_size)
        self.sample = dataset._replace(rows=dataset.rows.take(used))
        self.holdout = holdout.take(used)
        self.targets = self.sample.rows.targets
        self.classes = len(dataset.labels)

        is_test = None if split is None else np.isin(used, split.held_out)
        tested = np.arange(len(used)) if is_test is None else np.flatnonzero(is_test)
        self.groups = self.holdout.units(tested)
        check_test_rows(self.groups, scorer, self.targets[tested])
        if split:
            _check_rows_left(split, self._examples)
        _check_training_rows(self.targets, is_test)
        for_choosing = self.holdout.for_choosing(self.sample.rows.groups)
        rolls = isinstance(holdout, LatestRows) and question.shares is None and holdout.given.max() == TRAINING
        folds = folds_of(self.targets, for_choosing, is_test, rolls, self.seed)
        self.folds = folds._replace(validation=[self._thinned(each, row_size) for each in folds.validation])
        self.shuffles = 3 if len(tested) < _MANY_TESTED else 1
        self.fit_size = int(row_size * len(used))

        self.rows = for_learners(self.sample.rows, len(used))
        many_classes = has_many_classes(len(used), self.classes)
        self._has_gaps = timing.gaps_vary(self.rows)
        panel = panel_for(self.rows, bool(self.classes), question.config_dir, question.learners, many_classes)
        self.baselines = {}
        self.candidates = self._with_levels([each for each in panel if self._has_gaps or each.sees != "timing"])

        could_test = np.arange(self._examples) if split is None else split.held_out
        self._is_sampled = len(tested) < len(could_test)
        held_out = holdout.describe(could_test)
        origins = f" They are predicted from {len(folds.test)} rolling origins." if rolls else ""
        self.notes = [" ".join([held_out + origins, *holdout.notes(dataset.rows, split)])]
        if many_classes:
            self.notes.append("With so many classes, the linear models are fitted by least squares.")
        offered = self._examples if split is None else sum(map(len, split))
        sampled = f"To save time, the quick learners took a random {len(used):,} of {offered:,} examples."
        self._cautions = [sampled] if len(used) < offered else []

    def _thinned(self, split: Split, row_size: float) -> Split:
        cost = row_size * (1 if self.classes else _COST_OF_REGRESSION)
        most = int(np.clip(_MOST_VALIDATION_VALUES / cost, _FEWEST_ROWS, _MOST_VALIDATION_ROWS))
        source = np.random.default_rng(derive_seed(self.seed, "choosing"))
        return Split(*(np.sort(source.permutation(part)[:most]) for part in split))

    def _with_levels(self, panel: list[Entrant]) -> list[Entrant]:
        """The panel with the learners that follow a level, if there is one. For a forecast, also set `baselines`."""
        if self.classes or self.rows.values is None:
            return panel
        training = self.folds.test[0].training
        rows, targets = self.rows.take(training).filled(len(training)), self.targets[training]
        if (channel := self.sample.schema.forecast_channel) is None:
            channel = nearest_channel(rows, targets)
        else:
            last_value = Entrant(
                name="the last value",
                estimator=DummyRegressor(strategy="constant", constant=0.0),
                input="numbers",
                sees="ends",
                relative_to="last",
            )
            steps_back = steps_to_last_season(rows, targets, channel)
            name = f"the value {steps_back + self.sample.schema.settings.horizon} steps before"
            self.baselines[LAST_VALUE] = replace(last_value, level_channel=channel)
            self.baselines[SEASONAL] = replace(
                last_value, level_channel=channel, name=name, sees="everything", steps_back=steps_back
            )
        plain = [each for each in panel if not each.relative_to]
        relative = [replace(each, level_channel=channel) for each in panel if each.relative_to]
        if not follows_a_level(rows, targets, channel):
            return [*self.baselines.values(), *plain, *(each for each in relative if not each.is_packaged)]
        # The others can win on validation by luck, and then fail badly once the level leaves the range that they saw.
        plain = [replace(each, favoured=False) if each.is_packaged else each for each in plain]
        return [*self.baselines.values(), *plain, *(replace(each, favoured=True) for each in relative)]

    def variants_of(self, candidate: Entrant) -> list[Entrant]:
        """The same learner on sorted rows (its blind twins), and with the gaps in time.

        The twins keep it from winning just by being the stronger learner.
        """
        variants = candidate.twins(self.rows)
        if self._has_gaps:
            variants.append(replace(candidate, features=[*candidate.features, timing.gaps], sees="timing"))
        return variants

    def predict(self, candidates: list[Entrant], split: Split, shuffles: int = 0) -> Iterator[tuple[Any, Predictions]]:
        training, held_out = split
        rows = self.rows.take(np.concatenate([training, np.tile(held_out, 1 + shuffles)]))
        if shuffles:
            source = np.random.default_rng(derive_seed(self.seed, "shuffling", int(held_out[0])))
            rows = rows.shuffled(source, first=len(training) + len(held_out))
        for candidate, predictions in self.fit_and_predict(candidates, training, rows):
            if shuffles and is_blind(candidate):
                self._check_blind(candidate, *np.split(predictions.values, 1 + shuffles)[:2])
            yield candidate, predictions

    def fit_and_predict(
        self, candidates: list[Entrant], training: np.ndarray, rows: Rows
    ) -> Iterator[tuple[Entrant, Predictions]]:
        """`rows` start with those of `training`. The predictions are for the others."""
        features = Features(rows, len(training), self.classes)
        for candidate in sorted(candidates, key=form_of):
            matrices = features.of(candidate)
            fitted = FittedLearner(candidate, matrices, self.targets[training], self.classes, self.seed)
            yield candidate, fitted.predict(matrices)

    def evidence(self, selection: Selection) -> Evidence:
        main, tested = selection.comparisons[0], self.folds.tested
        is_forecast = self.sample.schema.forecast_channel is not None
        return Evidence(
            comparisons=selection.comparisons,
            is_metric_named=self._question.metric is not None,
            examples=self._examples,
            is_sampled=self._is_sampled,
            chance=main.scorer.chance(self.targets[tested]),
            targets=self.targets[tested],
            start_times=None if is_forecast else start_times(self.rows.take(tested)),
            cautions=[*self._cautions, *cautions_about_copies(main, self.sample.rows, tested)],
        )

    def findings(self, selection: Selection, decision: Decision) -> dict[str, Any]:
        if decision.shown_by:
            check_gain_on_new_rows(decision.shown_by, self.holdout, self.folds.tested)
        return findings_of(self, selection, decision)

    def estimator(self, winner: Winner) -> Any:
        kind = QuickClassifier if self.classes else QuickRegressor
        return kind(winner.candidate, winner.calibration, self._question.reading, self.seed)

    def _check_blind(self, candidate: Entrant, kept: np.ndarray, shuffled: np.ndarray) -> None:
        """A matrix product may round by a row's position in it, which can flip a tie."""
        tolerance = 1e-3 * (1 if self.classes else self.targets.std())
        changed = np.abs(kept - shuffled).reshape(len(kept), -1).max(1) > tolerance
        if changed.sum() > 1 + len(kept) / 200:
            raise SettingError(
                f"The learner {candidate.name} should be blind to order, yet {changed.mean():.0%} of its answers "
                "change when rows are shuffled. Mend its `sees`, and let it give equal rows equal answers."
            )


def _sample(rows: Rows, groups: np.ndarray, split: Split | None, question: Question, row_size: float) -> np.ndarray:
    """All rows, or as many as keep the time and memory bounded. Small groups are taken whole."""
    source = np.random.default_rng(derive_seed(question.seed, "sample"))
    units = groups if groups.max() > MOST_ROWS / 10 else np.arange(len(groups))
    order = source.permutation(units.max() + 1)[units].argsort(kind="stable")
    affordable = min(_MOST_VALUES / (rows.lengths.mean() * sum(rows.widths)), _MOST_PREPARED_VALUES / row_size)
    most = min(MOST_ROWS, max(_FEWEST_ROWS, int(affordable)))
    if split is None:
        return np.sort(order[:most])
    training, test = (order[np.isin(order, part)] for part in split)
    return np.sort(np.concatenate([training[:most], test if question.is_beside_runs else test[:most]]))


def _check_rows_left(split: Split, examples: int) -> None:
    """Blame the overlap where there would be enough training rows without it."""
    with_overlapping = examples - len(split.held_out)
    if len(split.training) < _FEWEST_TRAINING_ROWS < with_overlapping:
        raise NoVerdictError(TOO_FEW_ROWS_LEFT)


def _check_training_rows(targets: np.ndarray, is_test: np.ndarray | None) -> None:
    if targets.dtype.kind != "f" and (np.bincount(targets) == 1).sum() > len(targets) / 2:
        raise NoVerdictError(NAMES_AS_LABELS)
    training = targets if is_test is None else targets[~is_test]
    if len(training) < _FEWEST_TRAINING_ROWS or not np.ptp(training):
        raise NoVerdictError(f"it takes {_FEWEST_TRAINING_ROWS} training rows that differ in their labels: add rows.")
