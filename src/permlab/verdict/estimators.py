"""Wrap the best candidate of a verdict as a scikit-learn estimator that takes raw rows."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from permlab.data.files.dataset import Dataset
from permlab.data.files.in_memory import dataset_in_memory, new_rows_in_memory
from permlab.data.rows import Rows
from permlab.errors import SettingError
from permlab.phrases import counted
from permlab.scoring.metrics import ACCURACY
from permlab.seeds import derive_seed
from permlab.settings import Limit
from permlab.verdict.calibration import Calibration, RawPredictions, calibrated, metric_inputs
from permlab.verdict.fitting import FeatureMatrices, FittedLearner, feature_matrices, row_hashes
from permlab.verdict.learner_rows import encode
from permlab.verdict.panel import Entrant
from permlab.verdict.rankers import MAX_SEEN, Histories, ItemStatistics, Ranker, seen_items
from permlab.verdict.threads import quiet_learners

_MAX_VALUES = 5_000_000  # in all windows or prefixes, which take far more memory than the file that they come from


@dataclass(eq=False, repr=False)
class _QuickEstimator:
    """A quick learner, with the settings that read its rows.

    It keeps its training rows, since features are computed from the training rows and the new rows together.

    Args:
        learner: The estimator and its features.
        calibration: The calibration that validation chose.
        reading: The `task.*` settings that say how to read X and y, as `order_matters` takes them.
        seed: The seed of the fit.
    """

    learner: Entrant
    calibration: Calibration
    reading: dict[str, Any] | None = None
    seed: int = 0

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit on rows in the form that was given to `order_matters`."""
        # Fix the kind of target, since a subset of the rows could be read as the other kind.
        reading = {**(self.reading or {}), "regression": is_regressor(self)}
        return self.fit_dataset(dataset_in_memory((X, y), None, None, reading, self.seed))

    def fit_dataset(self, dataset: Dataset) -> Self:
        """Fit on rows that have already been read."""
        rows = dataset.rows
        share = 1 if rows.offsets is None else _MAX_VALUES / (rows.lengths.sum() * sum(rows.widths))
        # The sample is random, since a fixed stride could coincide with a season.
        is_kept = np.random.default_rng(derive_seed(self.seed, "predict")).random(len(rows)) < share
        rows = rows.take(np.flatnonzero(is_kept))
        self.dataset_ = dataset._replace(rows=rows)
        matrices = self._matrices(rows)
        self.row_hashes_ = row_hashes(matrices.training)
        self.fitted_ = self._fit(matrices)
        return self

    def predict(self, X: Any) -> Any:
        raise NotImplementedError

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy or R². If `predict` returns a Series, labels and weights are aligned by its index."""
        predicted = self.predict(X)
        metric = accuracy_score if is_classifier(self) else r2_score
        return float(metric(_aligned(y, predicted), predicted, sample_weight=_aligned(sample_weight, predicted)))

    def _matrices(self, rows: Rows) -> FeatureMatrices:
        """Compute the features of `rows`, which start with the training rows."""
        training = self.dataset_.rows
        n_train = len(training)
        rows = encode(rows, n_train)
        if self.learner.input == "numbers" and rows.widths[1] < encode(training, n_train).widths[1]:
            raise SettingError("X holds a word where the training rows have only numbers. Replace it with a number.")
        _, matrices = next(feature_matrices([self.learner], rows, n_train, len(self.dataset_.labels)))
        return matrices

    def _fit(self, matrices: FeatureMatrices) -> FittedLearner:
        dataset = self.dataset_
        with quiet_learners():
            return FittedLearner(self.learner, matrices, dataset.rows.targets, len(dataset.labels), self.seed)

    def _predictions(self, X: Any) -> tuple[RawPredictions, pd.Index | None]:
        check_is_fitted(self)
        training = self.dataset_.rows
        new, index = new_rows_in_memory(X, self.dataset_)
        matrices = self._matrices(Rows.joined([training, new]))
        unknown = set(new.tokens or []) - {"", *(training.tokens or [])}
        if unknown:
            message = f"X has {counted(len(unknown), 'token')} that training lacks, such as {min(unknown)!r}."
            warnings.warn(message, stacklevel=4)
        # A user's feature may choose its columns from all the rows. The stored fit then no longer matches them.
        has_same_columns = np.allclose(row_hashes(matrices.training), self.row_hashes_, atol=1e-4)
        fitted = self.fitted_ if has_same_columns else self._fit(matrices)
        return fitted.predict(matrices), index


class QuickRegressor(_QuickEstimator, RegressorMixin, BaseEstimator):
    """The estimator that `answer.estimator` gives for a numeric target."""

    def predict(self, X: Any) -> Any:
        """Predict a number for each row. A forecast is indexed by its time, if the series has times."""
        predictions, index = self._predictions(X)
        return _with_index(predictions.values, index)


class QuickClassifier(_QuickEstimator, ClassifierMixin, BaseEstimator):
    """The estimator that `answer.estimator` gives for classes."""

    @property
    def classes_(self) -> np.ndarray:
        return _label_array(self.dataset_.labels)

    def predict(self, X: Any) -> Any:
        """Predict a class for each row. With F1 or balanced accuracy, it may be a rare class and not the likeliest."""
        predictions, index = self._predictions(X)
        return _with_index(self.classes_[metric_inputs(ACCURACY, predictions, self.calibration)], index)

    def predict_proba(self, X: Any) -> Any:
        """Return calibrated probabilities, with a column for each of `classes_`."""
        predictions, index = self._predictions(X)
        return _with_index(calibrated(predictions, self.calibration), index, self.dataset_.labels)


@dataclass(eq=False, repr=False)
class ItemRanker(BaseEstimator):
    """The estimator that `answer.estimator` gives when the next item is ranked.

    Args:
        ranker: The ranker, with the weights that validation gave it.
        reading: The `task.*` settings that say how to read X, as `order_matters` takes them.
        seed: The seed that breaks ties.
    """

    ranker: Ranker
    reading: dict[str, Any] | None = None
    seed: int = 0

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit on a log of events in the form that was given to `order_matters`."""
        return self.fit_dataset(dataset_in_memory((X, y), None, None, self.reading or {}, self.seed))

    def fit_dataset(self, dataset: Dataset) -> Self:
        """Fit on a log that has already been read."""
        self.dataset_ = dataset
        self.statistics_ = ItemStatistics(dataset.rows, np.arange(len(dataset.rows)), self.seed)
        return self

    def predict(self, X: Any) -> Any:
        """Return the best next item for each sequence."""
        items, index = self._top_items(X, 1)
        return _with_index(items[:, 0], index)

    def rank(self, X: Any, count: int = 10) -> Any:
        """Return the best `count` next items for each sequence, best first."""
        Limit(whole=(1, 1_000_000)).check("count", count)
        items, index = self._top_items(X, count)
        return _with_index(items, index, list(range(1, 1 + items.shape[1])))

    def _top_items(self, X: Any, count: int) -> tuple[np.ndarray, pd.Index | None]:
        check_is_fitted(self)
        dataset = self.dataset_
        schema = dataset.schema
        tokens = dataset.rows.tokens or []
        # Read long histories, to know all the items that a sequence already has.
        long_schema = replace(schema, settings=replace(schema.settings, recent=MAX_SEEN))
        new, index = new_rows_in_memory(X, dataset._replace(schema=long_schema))
        codes = pd.Index(tokens).get_indexer(new.tokens)[np.asarray(new.codes)]
        kept = np.flatnonzero(codes[:, 0] >= 0)  # an item that training lacks says nothing about the next one
        whole = replace(new, codes=codes).with_elements(kept, np.bincount(new.owner[kept], minlength=len(new)))
        lengths = np.minimum(whole.lengths, schema.settings.max_elements or 0)
        recent = whole.stretches(np.arange(len(new)), whole.lasts + 1, lengths)
        top = self.statistics_.top_items(self.ranker, Histories(recent, seen_items(whole, len(tokens))), count)
        label_of_token = dict(zip(dataset.rows.classes or [], dataset.labels, strict=True))
        return _label_array([label_of_token.get(token, token) for token in tokens])[top], index


def _aligned(values: Any, predicted: Any) -> Any:
    """Put labels or weights in the order of the predictions, if both are Series."""
    if not (isinstance(values, pd.Series) and isinstance(predicted, pd.Series)):
        return values
    if not values.index.is_unique or set(values.index) != set(predicted.index):
        raise SettingError("y must have the same index as predict(X), with one label for each sequence or forecast.")
    return values.reindex(predicted.index)


def _label_array(labels: list[Any]) -> np.ndarray:
    """Make an array that keeps each label's type. By default NumPy turns a mix of numbers and strings into strings."""
    is_mixed = len(set(map(type, labels))) > 1
    return np.array(labels, object if is_mixed else None)


def _with_index(values: np.ndarray, index: pd.Index | None, columns: list[Any] | None = None) -> Any:
    """Label predictions by their sequence or time, for inputs that do not have one row for each prediction."""
    if index is None:
        return values
    return pd.DataFrame(values, index, columns) if columns else pd.Series(values, index)
