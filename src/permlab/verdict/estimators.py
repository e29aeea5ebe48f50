"""A verdict's winner as a scikit-learn estimator of raw rows."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from permlab.data.files.dataset import Dataset
from permlab.data.files.in_memory import dataset_in_memory, new_rows_in_memory
from permlab.data.rows import Rows
from permlab.errors import SettingError
from permlab.scoring.metrics import ACCURACY
from permlab.seeds import derive_seed
from permlab.settings import Limit
from permlab.verdict.calibration import Calibration, Predictions, answers_for, calibrated
from permlab.verdict.fitting import Features, FittedLearner, Matrices, fingerprints
from permlab.verdict.learner_rows import for_learners
from permlab.verdict.panel import Entrant
from permlab.verdict.rankers import MOST_HAD, Counts, Histories, Ranker, items_in
from permlab.verdict.threads import quiet_learners

_MOST_VALUES = 5_000_000  # of windows and prefixes, which take far more memory than their file


class _OfRawRows(BaseEstimator):
    """`reading` holds the `task.*` settings by which `fit` reads X and y, as `order_matters` takes them."""

    reading: dict[str, Any] | None
    seed: int

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit on rows of the kind that `order_matters` was asked about."""
        reading = self.reading or {}
        if isinstance(self, RegressorMixin | ClassifierMixin):  # fewer rows could pass for the other kind
            reading = reading | {"regression": isinstance(self, RegressorMixin)}
        return self.fit_dataset(dataset_in_memory((X, y), None, None, reading, self.seed))

    def fit_dataset(self, dataset: Dataset) -> Self:
        raise NotImplementedError


class _QuickEstimator(_OfRawRows):
    """It keeps its training rows, since a feature is a function of those and the new rows together."""

    def __init__(
        self, learner: Entrant, calibration: Calibration, reading: dict[str, Any] | None = None, seed: int = 0
    ) -> None:
        self.learner = learner
        self.calibration = calibration
        self.reading = reading
        self.seed = seed

    def fit_dataset(self, dataset: Dataset) -> Self:
        rows = dataset.rows
        share = 1 if rows.offsets is None else _MOST_VALUES / (rows.lengths.sum() * sum(rows.widths))
        # The sample is random, since a fixed stride could match a season.
        is_kept = np.random.default_rng(derive_seed(self.seed, "predict")).random(len(rows)) < share
        self.dataset_ = dataset._replace(rows=rows.take(np.flatnonzero(is_kept)))
        matrices = self._matrices(self.dataset_.rows)
        self.fingerprint_ = fingerprints(matrices.training)
        self.fitted_ = self._fit(matrices)
        return self

    def _matrices(self, rows: Rows) -> Matrices:
        known = len(self.dataset_.rows)
        rows = for_learners(rows, known)
        if self.learner.input == "numbers" and rows.widths[1] < for_learners(self.dataset_.rows, known).widths[1]:
            raise SettingError("X holds a word where the training rows have only numbers: mend it.")
        return Features(rows, known, len(self.dataset_.labels)).of(self.learner)

    def _fit(self, matrices: Matrices) -> FittedLearner:
        with quiet_learners():
            classes = len(self.dataset_.labels)
            return FittedLearner(self.learner, matrices, self.dataset_.rows.targets, classes, self.seed)

    def _predictions(self, X: Any) -> tuple[Predictions, pd.Index | None]:
        check_is_fitted(self)
        training = self.dataset_.rows
        new, index = new_rows_in_memory(X, self.dataset_)
        matrices = self._matrices(Rows.joined([training, new]))
        if unknown := sorted(set(new.tokens or []) - {"", *(training.tokens or [])}):
            warnings.warn(f"X has tokens that training lacks: {len(unknown):,}, such as {unknown[0]!r}.", stacklevel=4)
        # A user's feature may choose its columns by all the rows. The fit then no longer matches them.
        has_same_columns = np.allclose(fingerprints(matrices.training), self.fingerprint_, atol=1e-4)
        fitted = self.fitted_ if has_same_columns else self._fit(matrices)
        return fitted.predict(matrices), index


class _ScoresByIndex:
    """It replaces scikit-learn's `score`, which matches labels to predictions by position."""

    predict: Any

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy or R². Where `predict` names its answers, a Series of labels or weights is matched by its index."""
        predicted = self.predict(X)
        metric = accuracy_score if is_classifier(self) else r2_score
        return float(metric(_matched(y, predicted), predicted, sample_weight=_matched(sample_weight, predicted)))


class QuickRegressor(_ScoresByIndex, RegressorMixin, _QuickEstimator):
    def predict(self, X: Any) -> Any:
        """A number for each row. A forecast is indexed by its time, if the series has times."""
        predictions, index = self._predictions(X)
        return _indexed(predictions.values, index)


class QuickClassifier(_ScoresByIndex, ClassifierMixin, _QuickEstimator):
    @property
    def classes_(self) -> np.ndarray:
        return _as_array(self.dataset_.labels)

    def predict(self, X: Any) -> Any:
        """A class for each row. For F1 and balanced accuracy it may be a rare one that is not the likeliest."""
        predictions, index = self._predictions(X)
        return _indexed(self.classes_[answers_for(ACCURACY, predictions, self.calibration)], index)

    def predict_proba(self, X: Any) -> Any:
        """Each row's calibrated probability of each of `classes_`."""
        predictions, index = self._predictions(X)
        return _indexed(calibrated(predictions, self.calibration.sharpness), index, self.dataset_.labels)


class ItemRanker(_OfRawRows):
    def __init__(self, ranker: Ranker, reading: dict[str, Any] | None = None, seed: int = 0) -> None:
        self.ranker = ranker
        self.reading = reading
        self.seed = seed

    def fit_dataset(self, dataset: Dataset) -> Self:
        self.dataset_ = dataset
        self.counts_ = Counts.of(dataset.rows, np.arange(len(dataset.rows)), self.seed)
        return self

    def predict(self, X: Any) -> Any:
        """The best next item for each sequence."""
        best, index = self._best(X, 1)
        return _indexed(best[:, 0], index)

    def rank(self, X: Any, count: int = 10) -> Any:
        """The best `count` next items for each sequence, the best first."""
        Limit(whole=(1, 10**6)).check("count", count)
        best, index = self._best(X, count)
        return _indexed(best, index, list(range(1, 1 + best.shape[1])))

    def _best(self, X: Any, count: int) -> tuple[np.ndarray, pd.Index | None]:
        check_is_fitted(self)
        log, schema = self.dataset_.rows, self.dataset_.schema
        longer = replace(schema, settings=replace(schema.settings, recent=MOST_HAD))
        new, index = new_rows_in_memory(X, self.dataset_._replace(schema=longer))
        tokens = log.tokens or []
        codes = pd.Index(tokens).get_indexer(new.tokens)[np.asarray(new.codes)]
        known = np.flatnonzero(codes[:, 0] >= 0)  # an item that the log lacks speaks for no other
        whole = replace(new, codes=codes).with_elements(known, np.bincount(new.owner[known], minlength=len(new)))
        lengths = np.minimum(whole.lengths, schema.settings.most_elements or 0)
        latest = whole.stretches(np.arange(len(new)), whole.lasts + 1, lengths)
        best = self.counts_.best(self.ranker, Histories(latest, items_in(whole, len(tokens))), count)
        as_written = dict(zip(log.classes or [], self.dataset_.labels, strict=True))
        return _as_array([as_written.get(token, token) for token in tokens])[best], index


def _matched(values: Any, predicted: Any) -> Any:
    """Labels or weights in the order of the predictions, if both have an index."""
    if not (isinstance(values, pd.Series) and isinstance(predicted, pd.Series)):
        return values
    if not values.index.is_unique or set(values.index) != set(predicted.index):
        raise SettingError("y must have the index of predict(X), with one label for each sequence or forecast.")
    return values.reindex(predicted.index)


def _as_array(labels: list[Any]) -> np.ndarray:
    """NumPy would turn a mix of numbers and words into words."""
    return np.array(labels, object if len(set(map(type, labels))) > 1 else None)


def _indexed(values: np.ndarray, index: pd.Index | None, columns: list[Any] | None = None) -> Any:
    """A table of events has no line for each answer, so its answers go by the names of its sequences."""
    if index is None:
        return values
    return pd.DataFrame(values, index, columns) if columns else pd.Series(values, index)
