"""The quick learners as candidates for model selection: their sample of rows, their folds and their fits."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.dummy import DummyRegressor

from permlab.data.files.dataset import Dataset
from permlab.data.holdouts import Holdout, LatestRows, Split
from permlab.data.rows import Rows, numbered
from permlab.data.splits.grouping import FEWEST_GROUPS
from permlab.data.splits.stratified import TRAINING, copied_test_rows
from permlab.errors import SettingError
from permlab.phrases import MOST_LABELS_ARE_UNIQUE
from permlab.scoring.intervals import PairedTest, effective_count
from permlab.scoring.metrics import Scorer
from permlab.seeds import derive_seed
from permlab.verdict import timing
from permlab.verdict.calibration import RawPredictions
from permlab.verdict.comparison import (
    AWARE,
    BASELINE,
    BLIND,
    LAST_VALUE,
    SEASONAL,
    Comparison,
    Evidence,
    NoVerdictError,
    check_test_rows,
)
from permlab.verdict.decision import Decision
from permlab.verdict.estimators import QuickClassifier, QuickRegressor
from permlab.verdict.findings import collect_findings
from permlab.verdict.fitting import FittedLearner, feature_matrices
from permlab.verdict.learner_rows import LEVELS, encode, subtract_level, values_per_row
from permlab.verdict.panel import Entrant, load_panel
from permlab.verdict.selection import FOLDS, BestCandidate, Question, Selection, is_blind, make_folds

# Limits on the sample. They apply to the training rows and to the test rows separately.
_MAX_ROWS = 40_000
_MAX_VALUES = 1_500_000
_MAX_EXPANDED_VALUES = 4_000_000  # elements that mix tokens and numbers get many extra channels
_MIN_SAMPLE = 500
# Limits on one validation fit. They apply to its training rows and to its held-out rows separately.
_MAX_VALIDATION_ROWS = 3000
_MAX_VALIDATION_VALUES = 1_500_000
_REGRESSION_COST = 3  # relative to classification, since regression trees grow deeper and try more columns
# Above both limits, the learners use their faster `many_classes` estimators.
_MANY_CLASSES = 20
_MANY_ROWS_TIMES_CLASSES = 100_000
_MIN_TRAINING_ROWS = 2 * FOLDS
_ROWS_FOR_ONE_SHUFFLE = 1000  # with this many test rows, the luck of a single shuffle averages out
_MIN_SHARE_OF_NEW_ROWS = 0.2  # fewer new test rows may be just the near-duplicates that the search missed


class QuickLearners:
    """The `LearnerFamily` for classification and regression. If `split` is None, every row is tested once.

    Attributes:
        sample: The dataset, cut to a random sample if it is too large. All row indices refer to this sample.

    Raises:
        NoVerdictError: If there are too few training rows or test rows.
    """

    def __init__(
        self, dataset: Dataset, holdout: Holdout, split: Split | None, scorer: Scorer, question: Question
    ) -> None:
        self._question = question
        self.seed = question.seed
        self.n_classes = len(dataset.labels)
        all_rows = dataset.rows
        self._examples = examples = len(all_rows)
        row_size = values_per_row(all_rows)
        used = _sample(all_rows, holdout.groups, split, question, row_size)
        n_used = len(used)
        rows = all_rows.take(used)
        self.sample = dataset._replace(rows=rows)
        self.targets = targets = rows.targets
        self.fit_size = int(row_size * n_used)
        self._holdout = holdout.take(used)

        if split is None:
            is_test = None
            test_rows = np.arange(n_used)
            all_test_rows = np.arange(examples)
            available = examples
        else:
            is_test = np.isin(used, split.held_out)
            test_rows = np.flatnonzero(is_test)
            all_test_rows = split.held_out
            available = sum(map(len, split))
        self.groups = self._holdout.independent_groups(test_rows)
        check_test_rows(self.groups, scorer, targets[test_rows])
        _check_training_rows(targets, is_test)
        self.shuffles = 3 if len(test_rows) < _ROWS_FOR_ONE_SHUFFLE else 1
        self._is_sampled = len(test_rows) < len(all_test_rows)

        rolling = isinstance(holdout, LatestRows) and question.shares is None and not holdout.has_given_split
        folds = make_folds(targets, self._holdout.for_model_selection(rows.groups), is_test, rolling, self.seed)
        self.folds = folds._replace(validation=[self._subsampled(each, row_size) for each in folds.validation])

        self.rows = encode(rows, n_used)
        self._has_gaps = timing.gaps_vary(self.rows)
        many_classes = self.n_classes > _MANY_CLASSES and n_used * self.n_classes > _MANY_ROWS_TIMES_CLASSES
        panel = load_panel(self.rows, bool(self.n_classes), question.config_dir, question.learners, many_classes)
        self.candidates = [learner for learner in panel if self._has_gaps or learner.sees != "timing"]
        self.baselines: dict[str, Entrant] = {}
        if not self.n_classes and self.rows.values is not None:
            self._adapt_to_levels()

        held_out = holdout.describe(all_test_rows)
        if rolling:
            held_out += f" They are predicted from {len(folds.test)} rolling origins."
        self.notes = [" ".join([held_out, *holdout.notes(all_rows, split)])]
        if many_classes:
            self.notes.append("With so many classes, the linear models are fitted by least squares to save time.")
        self._cautions = []
        if n_used < available:
            self._cautions.append(f"To save time, the quick learners used a random {n_used:,} of {available:,} rows.")

    def _subsampled(self, split: Split, row_size: float) -> Split:
        """Cut a validation split to a size that is fast to fit."""
        cost = row_size if self.n_classes else row_size * _REGRESSION_COST
        limit = int(np.clip(_MAX_VALIDATION_VALUES / cost, _MIN_SAMPLE, _MAX_VALIDATION_ROWS))
        rng = np.random.default_rng(derive_seed(self.seed, "choosing"))
        return Split(*(np.sort(rng.permutation(part)[:limit]) for part in split))

    def _adapt_to_levels(self) -> None:
        """Set up the learners that predict a change from a row's level, and add a forecast's naive baselines."""
        training = self.folds.test[0].training
        rows = self.rows.take(training).filled(len(training))
        targets = self.targets[training]
        schema = self.sample.schema
        channel = schema.forecast_channel
        if channel is None:
            channel = _channel_nearest_target(rows, targets)
        else:
            last_value = Entrant(
                name="the last value",
                estimator=DummyRegressor(strategy="constant", constant=0.0),
                input="numbers",
                sees="ends",
                relative_to="last",
                level_channel=channel,
            )
            steps_back = _seasonal_lag(rows, targets, channel)
            name = f"the value {steps_back + schema.settings.horizon} steps before"
            seasonal = replace(last_value, name=name, sees="everything", steps_back=steps_back)
            self.baselines = {LAST_VALUE: last_value, SEASONAL: seasonal}

        absolute = [learner for learner in self.candidates if not learner.relative_to]
        relative = [replace(learner, level_channel=channel) for learner in self.candidates if learner.relative_to]
        residuals = (targets - subtract_level(rows, level, channel)[1] for level in LEVELS)
        if any(residual.std() < targets.std() for residual in residuals):
            # The target follows a level. Other learners can win validation by luck, and then fail badly once the
            # level leaves the range that they were trained on.
            absolute = [replace(learner, favoured=False) if learner.is_packaged else learner for learner in absolute]
            relative = [replace(learner, favoured=True) for learner in relative]
        else:
            relative = [learner for learner in relative if not learner.is_packaged]
        self.candidates = [*self.baselines.values(), *absolute, *relative]

    def variants_of(self, candidate: Entrant) -> list[Entrant]:
        """Return the learner's blind twins, and a version of it that also sees the gaps in time.

        The twins keep the aware side from winning just because it has the stronger learner.
        """
        variants = candidate.twins(self.rows)
        if self._has_gaps:
            variants.append(replace(candidate, features=[*candidate.features, timing.gaps], sees="timing"))
        return variants

    def predict(
        self, candidates: list[Entrant], split: Split, shuffles: int = 0
    ) -> Iterator[tuple[Any, RawPredictions]]:
        training, held_out = split
        rows = self.rows.take(np.concatenate([training, np.tile(held_out, 1 + shuffles)]))
        if shuffles:
            rng = np.random.default_rng(derive_seed(self.seed, "shuffling", int(held_out[0])))
            rows = rows.shuffled(rng, first=len(training) + len(held_out))
        for candidate, predictions in self.fit_and_predict(candidates, training, rows):
            if shuffles and is_blind(candidate):
                original, shuffled, *_ = np.split(predictions.values, 1 + shuffles)
                self._check_blind(candidate, original, shuffled)
            yield candidate, predictions

    def fit_and_predict(
        self, candidates: list[Entrant], training: np.ndarray, rows: Rows
    ) -> Iterator[tuple[Entrant, RawPredictions]]:
        for candidate, matrices in feature_matrices(candidates, rows, len(training), self.n_classes):
            fitted = FittedLearner(candidate, matrices, self.targets[training], self.n_classes, self.seed)
            yield candidate, fitted.predict(matrices)

    def _check_blind(self, candidate: Entrant, original: np.ndarray, shuffled: np.ndarray) -> None:
        """Refuse a learner that claims to be blind, but predicts differently for shuffled rows."""
        tolerance = 1e-3 if self.n_classes else 1e-3 * self.targets.std()
        changed = np.abs(original - shuffled).reshape(len(original), -1).max(1) > tolerance
        # A few may change, since a matrix product's rounding depends on a row's position and can flip a tie.
        if changed.sum() > 1 + len(original) / 200:
            raise SettingError(
                f"The learner {candidate.name} should be blind to order, but {changed.mean():.0%} of its predictions "
                "change when rows are shuffled. Correct its `sees`, and make sure that it predicts deterministically."
            )

    def evidence(self, selection: Selection) -> Evidence:
        first = selection.comparisons[0]
        test_rows = self.folds.test_rows
        targets = self.targets[test_rows]
        is_forecast = self.sample.schema.forecast_channel is not None
        return Evidence(
            comparisons=selection.comparisons,
            is_metric_named=self._question.metric is not None,
            examples=self._examples,
            is_sampled=self._is_sampled,
            chance=first.scorer.chance(targets),
            targets=targets,
            start_times=None if is_forecast else _start_times(self.rows, test_rows),
            cautions=[*self._cautions, *_cautions_about_duplicates(first, self.sample.rows, test_rows)],
        )

    def findings(self, selection: Selection, evidence: Evidence, decision: Decision) -> dict[str, Any]:
        if decision.shown_by:
            _check_gain_on_new_rows(decision.shown_by, self._holdout, self.folds.test_rows)
        return collect_findings(self, selection, evidence, decision)

    def estimator(self, best: BestCandidate) -> Any:
        kind = QuickClassifier if self.n_classes else QuickRegressor
        return kind(best.candidate, best.calibration, self._question.reading, self.seed)


def _sample(rows: Rows, groups: np.ndarray, split: Split | None, question: Question, row_size: float) -> np.ndarray:
    """Return the indices of all rows, or of a random sample that bounds time and memory.

    If there are many groups, whole groups are sampled. Otherwise single rows are.
    """
    rng = np.random.default_rng(derive_seed(question.seed, "sample"))
    units = groups if groups.max() > _MAX_ROWS / 10 else np.arange(len(groups))
    order = rng.permutation(units.max() + 1)[units].argsort(kind="stable")
    affordable = min(_MAX_VALUES / (rows.lengths.mean() * sum(rows.widths)), _MAX_EXPANDED_VALUES / row_size)
    limit = min(_MAX_ROWS, max(_MIN_SAMPLE, int(affordable)))
    if split is None:
        return np.sort(order[:limit])
    training, test = (order[np.isin(order, part)] for part in split)
    return np.union1d(training[:limit], test if question.for_sweep else test[:limit])


def _check_training_rows(targets: np.ndarray, is_test: np.ndarray | None) -> None:
    if targets.dtype.kind != "f" and (np.bincount(targets) == 1).sum() > len(targets) / 2:
        raise NoVerdictError(f"There is no verdict, since {MOST_LABELS_ARE_UNIQUE}")
    training = targets if is_test is None else targets[~is_test]
    if len(training) < _MIN_TRAINING_ROWS or not np.ptp(training):
        raise NoVerdictError(
            f"There is no verdict, since it needs {_MIN_TRAINING_ROWS} training rows that do not overlap the test rows "
            "and do not all have the same label. Add rows, or make any windows shorter."
        )


def _channel_nearest_target(rows: Rows, targets: np.ndarray) -> int:
    """Return the channel whose mean over a row is usually closest to the row's target."""
    means = np.add.reduceat(np.asarray(rows.values), rows.starts) / rows.lengths[:, None]
    return int(np.abs(means - targets[:, None]).mean(0).argmin())


def _seasonal_lag(rows: Rows, targets: np.ndarray, channel: int) -> int:
    """Return how many steps before a window's last value lies the value that best predicts the target.

    A value counts only if it beats the one after it, since a smooth series would always favour the latest. If no value
    does, the window is taken to be one season long.
    """
    windows = np.asarray(rows.values)[:, channel].reshape(len(rows), -1)
    errors = np.abs(windows - targets[:, None]).mean(0)
    errors = np.where(errors[:-1] < errors[1:], errors[:-1], np.inf)
    return len(errors) - int(errors.argmin())


def _start_times(rows: Rows, test_rows: np.ndarray) -> np.ndarray | None:
    """Return when each test row starts, if the starts vary by more than a typical row lasts."""
    if rows.times is None:
        return None
    starts, ends = (rows.times[elements[test_rows]] for elements in (rows.starts, rows.lasts))
    return starts if starts.std() > np.median(ends - starts) else None


def _check_gain_on_new_rows(comparison: Comparison, holdout: Holdout, test_rows: np.ndarray) -> None:
    """Raise NoVerdictError if the gain comes from test rows that overlap or nearly duplicate training rows.

    That can happen in the user's own split, which is kept as it is. On the other test rows, the gain must be
    significant or keep half its size. It must also hold over the baseline, since a blind learner that memorised
    near-duplicates is overconfident on new rows.
    """
    training = np.delete(np.arange(len(holdout.groups)), test_rows)
    if not (holdout.found_related and len(training)):
        return
    is_new = ~holdout.found_related.among(test_rows, training)
    if is_new.all():
        return
    groups = comparison.paired_test.groups[is_new]
    weights = comparison.paired_test.weights
    if is_new.mean() >= _MIN_SHARE_OF_NEW_ROWS and effective_count(groups) >= FEWEST_GROUPS:
        on_new_rows = Comparison(
            PairedTest(comparison.scorer, groups, None if weights is None else weights[is_new]),
            {role: replace(scores, test=scores.test[:, is_new]) for role, scores in comparison.best.items()},
        )
        gains = (on_new_rows.gain(over=role) for role in (BLIND, BASELINE))
        if all(gain.low > 0 or gain.mean >= comparison.gain().mean / 2 for gain in gains):
            return
    raise NoVerdictError(
        "There is no verdict, since the gain comes from test rows that overlap or nearly copy training rows. Instead "
        "of your own split, use task.group or task.holdout=latest."
    )


def _cautions_about_duplicates(comparison: Comparison, rows: Rows, test_rows: np.ndarray) -> Iterator[str]:
    contents = rows.copies()  # the same number for identical rows
    # There is one more distinct (row, group) pair for each further group that holds a copy of a row.
    in_several_groups = numbered(zip(contents, rows.groups, strict=True)).max() - contents.max()
    if in_several_groups > len(rows) / 10:
        yield (
            "Many rows have copies on both sides of the split, so the scores apply only to new data that repeat the "
            "training rows as often."
        )
    if rows.subsets.max() == TRAINING:  # the user gave no test rows
        return
    is_new = ~copied_test_rows(rows, np.isin(np.arange(len(rows)), test_rows))[test_rows]
    if is_new.any() and not is_new.all():
        targets = rows.targets[test_rows][is_new]
        predictions = (np.asarray(comparison.best[role].predictions)[is_new] for role in (BLIND, AWARE))
        blind, aware = (comparison.scorer.score(each, targets) for each in predictions)
        if np.isfinite(blind):
            yield (
                f"On the {len(targets):,} test rows that have no copy in training, the scores are {blind:.3f} "
                f"without order and {aware:.3f} with it."
            )
