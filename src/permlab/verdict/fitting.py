"""Compute a quick learner's feature matrix, fit the learner on the training rows, and predict the other rows."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline

from permlab.data.files.dataset import Dataset
from permlab.data.rows import Rows
from permlab.errors import PermlabError, SettingError, describe
from permlab.verdict import tokens
from permlab.verdict.calibration import RawPredictions
from permlab.verdict.learner_rows import impute_and_expand, subtract_level
from permlab.verdict.panel import Entrant
from permlab.verdict.selection import CandidateFamily

_MAX_STATIC_COLUMNS = 300
# With more classes, a packaged learner gets fewer sparse columns, since L-BFGS keeps 25 copies of its weights.
_MAX_WEIGHTS = 400_000
_MIN_SPARSE_COLUMNS = 20_000
_SOFTNESS = 0.2  # of the smooth rectifier that keeps a linear estimate of a probability above zero
_MAX_Z_SCORE = 10.0  # features are clipped here, for rows that lie far from all training rows


class LearnerFamily(CandidateFamily, Protocol):
    """A `CandidateFamily` whose learners can also be fitted on altered rows, which shows where order matters.

    Attributes:
        sample: The dataset that all row indices refer to.
        rows: The sample's rows as the learners get them.
        n_classes: The number of classes, or 0 for regression.
        seed: Fixes every random choice.
    """

    sample: Dataset
    rows: Rows
    n_classes: int
    seed: int

    def fit_and_predict(
        self, candidates: list[Entrant], training: np.ndarray, rows: Rows
    ) -> Iterator[tuple[Entrant, RawPredictions]]:
        """Fit each candidate on the start of `rows`, which holds the rows `training`, and predict the rest."""


class FeatureMatrices(NamedTuple):
    """The input of one learner.

    Attributes:
        training: The features of the training rows.
        held_out: The features of the rows to predict.
        levels: For all rows, the value that the target is relative to. Zeros unless the learner has `relative_to`.
    """

    training: Any
    held_out: Any
    levels: np.ndarray


def feature_matrices(
    learners: list[Entrant], rows: Rows, n_train: int, n_classes: int
) -> Iterator[tuple[Entrant, FeatureMatrices]]:
    """Yield each learner with its features. The first `n_train` rows are the training rows.

    Learners that transform the rows in the same way are yielded together. They share their blocks of features, which
    are then dropped to save memory.
    """
    rows = impute_and_expand(rows, n_train)
    static = _static_columns(rows.static, n_train)
    max_sparse_columns = max(_MAX_WEIGHTS // (n_classes if n_classes > 2 else 1), _MIN_SPARSE_COLUMNS)

    def matrix_of(learner: Entrant, transformed: Rows, blocks: dict[Callable[..., Any], Any]) -> Any:
        if learner.input == "static":
            return static
        if learner.sees == "nothing" or not learner.features:
            return np.zeros((len(rows), 1))
        for feature in learner.features:
            if feature not in blocks:
                blocks[feature] = _scaled(feature(transformed, n_train), n_train)
        matrix = _joined([blocks[feature] for feature in learner.features])
        if learner.most_columns:
            matrix = _dense(matrix, n_train, learner.most_columns)
        elif learner.is_packaged:
            matrix = _most_common_columns(matrix, n_train, max_sparse_columns)
        return matrix if static is None else _joined([matrix, static])

    for _, group in itertools.groupby(sorted(learners, key=_transform_key), _transform_key):
        blocks: dict[Callable[..., Any], Any] = {}
        previous_recipe = None
        for learner in group:
            recipe = learner.features, learner.most_columns, learner.is_packaged, learner.sees == "nothing"
            with _naming_errors(learner):
                if previous_recipe is None:
                    transformed, levels = _transformed(learner, rows, n_train)
                if recipe != previous_recipe:
                    matrices = _split_rows(matrix_of(learner, transformed, blocks), n_train, levels)
            previous_recipe = recipe
            # A user's estimator may change its input in place.
            yield learner, matrices if learner.is_packaged else FeatureMatrices(*(part.copy() for part in matrices))


def _transform_key(learner: Entrant) -> tuple[Any, ...]:
    """Return a key that is equal for learners whose features are computed from the same transformed rows.

    Candidates are validated in the order of this key, and the first wins a tie. So renaming a sorting function can
    change a result.
    """
    return learner.input, getattr(learner.order, "__name__", ""), learner.relative_to or "", learner.steps_back


def _transformed(learner: Entrant, rows: Rows, n_train: int) -> tuple[Rows, np.ndarray]:
    """Sort the rows for a twin, and subtract their levels if the learner predicts a change. Also return the levels."""
    if learner.order:
        rows = learner.order(rows, n_train)
    if learner.relative_to:
        return subtract_level(rows, learner.relative_to, learner.level_channel, learner.steps_back)
    return rows, np.zeros(len(rows))


def _split_rows(matrix: Any, n_train: int, levels: np.ndarray) -> FeatureMatrices:
    return FeatureMatrices(matrix[:n_train], matrix[n_train:], levels)


class FittedLearner:
    """Fits a quick learner on the training part of `matrices`. `n_classes` is 0 for regression."""

    def __init__(
        self, learner: Entrant, matrices: FeatureMatrices, targets: np.ndarray, n_classes: int, seed: int
    ) -> None:
        self._learner = learner
        self._n_classes = n_classes
        if n_classes:
            self._class_counts = np.bincount(targets, minlength=n_classes)
            self._seen_classes, targets = np.unique(targets, return_inverse=True)
        else:
            targets = targets - matrices.levels[: len(targets)]
            # A change is not centred, so that regularisation shrinks it towards no change.
            is_change = learner.relative_to and np.ptp(targets)
            self._centre = 0 if is_change else np.median(targets)
            self._scale = targets.std()
            targets = (targets - self._centre) / (self._scale or 1)

        self._estimator = None
        if not np.ptp(targets):  # scikit-learn refuses a single class
            return
        self._estimator = estimator = clone(learner.estimator, safe=False)
        if hasattr(estimator, "get_params"):
            for name, value in estimator.get_params().items():
                if name.endswith("random_state") and value is None:
                    estimator.set_params(**{name: seed})
        with _naming_errors(learner):
            if n_classes and learner.is_packaged:
                _fit_on_distinct_rows(estimator, matrices.training, targets)
            else:
                estimator.fit(matrices.training, targets)

    def predict(self, matrices: FeatureMatrices) -> RawPredictions:
        """Predict the held-out part of `matrices`."""
        estimator = self._estimator
        matrix = matrices.held_out
        n_rows = matrix.shape[0]
        with _naming_errors(self._learner):
            if self._n_classes:
                values = np.zeros((n_rows, self._n_classes))
                seen = self._seen_classes
                values[:, seen] = 1 if estimator is None else _probabilities(estimator, matrix, len(seen))
                predictions = RawPredictions(values, self._class_counts)
            else:
                standardised = 0 if estimator is None else np.ravel(estimator.predict(matrix))
                values = matrices.levels[-n_rows:] + self._centre + self._scale * np.float64(standardised)
                predictions = RawPredictions(values)
            if not np.isfinite(values).all():
                raise ValueError("some of its outputs are NaN or infinite")
        return predictions


@contextmanager
def _naming_errors(learner: Entrant) -> Iterator[None]:
    """Name the learner in any error that it raises. Also skip scikit-learn's slow checks where that is safe."""
    try:
        with config_context(assume_finite=True, skip_parameter_validation=learner.is_packaged):
            yield
    except (PermlabError, MemoryError):
        raise
    except Exception as error:
        raise SettingError(f"The learner {learner.name} failed ({describe(error)}). Fix it or remove it.") from error


def _static_columns(static: Rows | None, n_train: int) -> Any:
    """Encode the rows' static values. Blind and aware learners both get them, so they never count as order."""
    if static is None:
        return None
    blocks = []
    if static.values is not None:
        blocks.append(static.filled(n_train).values)
    if static.codes is not None:
        field_offsets = len(static.tokens or []) * np.arange(static.codes.shape[1])
        blocks.append(tokens.counts(Rows(static.lengths, static.codes + field_offsets), n_train))
    return _dense(_joined([_scaled(block, n_train) for block in blocks]), n_train, _MAX_STATIC_COLUMNS)


def _scaled(block: Any, n_train: int) -> Any:
    """Scale a block's columns to about 1, and drop those that are constant or too rare in the training rows."""
    if sparse.issparse(block):
        block = sparse.csr_array(block, dtype=np.float32)
        training = block[:n_train]
        columns = training.indices
        counts = np.bincount(columns, minlength=block.shape[1])
        is_one_hot = len(columns) <= n_train  # then a column that only one row has is still that row's only feature
        kept = np.flatnonzero(counts > (0 if is_one_hot else 1))
        root_mean_square = np.sqrt(np.bincount(columns, training.data**2, len(counts))[kept] / counts[kept])
        block = block[:, kept]
        block.data /= np.sqrt(root_mean_square)[block.indices]  # only by the root, since large counts are less noisy
        return block
    block = np.asarray(block, dtype=np.float64).reshape(len(block), -1)
    block = block[:, np.ptp(block[:n_train], axis=0) > 1e-9]
    training = block[:n_train]
    z_scores = (block - training.mean(0)) / training.std(0)
    return z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE).astype(np.float32)


def _joined(blocks: list[Any]) -> Any:
    """Stack blocks side by side. The result is sparse if any block is."""
    filler = np.zeros((blocks[0].shape[0], 1), dtype=np.float32)  # in case all other columns were dropped
    blocks = [*blocks, filler]
    if any(map(sparse.issparse, blocks)):
        return sparse.hstack(list(map(sparse.csr_array, blocks)), format="csr")
    return np.hstack(blocks)


def _most_common_columns(matrix: Any, n_train: int, max_columns: int) -> Any:
    """Keep the columns of a sparse matrix that the most training rows have. A dense matrix is returned whole."""
    if not sparse.issparse(matrix) or matrix.shape[1] <= max_columns:
        return matrix
    counts = np.bincount(matrix[:n_train].indices, minlength=matrix.shape[1])
    return matrix[:, np.sort((-counts).argsort(kind="stable")[:max_columns])]


def _dense(matrix: Any, n_train: int, max_columns: int) -> np.ndarray:
    return _most_common_columns(matrix, n_train, max_columns).toarray() if sparse.issparse(matrix) else matrix


def row_hashes(matrix: Any) -> np.ndarray:
    """Return a number for each row, which is the same for equal rows and almost surely differs for others."""
    return matrix @ np.random.default_rng(0).random(matrix.shape[1])


def _fit_on_distinct_rows(estimator: Any, matrix: Any, labels: np.ndarray) -> None:
    """Fit a classifier, with duplicate rows replaced by sample weights if that gives the same model.

    This saves much time on event logs, where most rows are duplicates.
    """
    if isinstance(estimator, Pipeline) and len(estimator) > 1:
        matrix = estimator[:-1].fit_transform(matrix, labels)
        estimator = estimator[-1]
    if isinstance(estimator, ExtraTreesClassifier):  # the minimum size of a leaf must count the duplicates
        min_share = (estimator.min_samples_leaf - 0.5) / len(labels)
        estimator.set_params(min_samples_leaf=1, min_weight_fraction_leaf=min(min_share, 0.5))
    elif not isinstance(estimator, LogisticRegression):
        estimator.fit(matrix, labels)
        return
    # The imaginary part keeps equal rows with different labels apart.
    _, distinct, copies = np.unique(row_hashes(matrix) + 1j * labels, return_index=True, return_counts=True)
    estimator.fit(matrix[distinct], labels[distinct], sample_weight=copies)


def _probabilities(estimator: Any, matrix: Any, n_classes: int) -> np.ndarray:
    """Get probabilities from any classifier. They only need to rank the classes, since they are calibrated later."""
    if hasattr(estimator, "predict_proba"):
        return estimator.predict_proba(matrix)
    predicted = np.ravel(estimator.predict(matrix)).astype(int)
    if hasattr(estimator, "decision_function"):
        margins = estimator.decision_function(matrix)
        if margins.ndim == 1:
            margins = np.column_stack([-margins, margins])
        # A one-against-one classifier has a margin for each pair of classes, which cannot be used.
        if margins.shape[1] == n_classes and (margins.argmax(1) == predicted).mean() >= 0.9:
            linear = (margins.astype(np.float64) + 1) / 2  # least squares aims at −1 and 1
            positive = linear + np.hypot(linear, _SOFTNESS / n_classes)
            return positive / positive.sum(1, keepdims=True)
    return np.eye(n_classes)[predicted]
