"""Fitting a quick learner on the features of some rows, and predicting others."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline

from permlab.data.rows import Rows
from permlab.errors import PermlabError, SettingError, describe
from permlab.verdict import tokens
from permlab.verdict.calibration import Predictions
from permlab.verdict.learner_rows import prepared
from permlab.verdict.levels import less_level
from permlab.verdict.panel import Entrant

_MOST_STATIC_COLUMNS = 300
# With more classes a packaged learner gets fewer sparse columns, since L-BFGS keeps 25 copies of its weights.
_MOST_WEIGHTS = 400_000
_FEWEST_SPARSE_COLUMNS = 20_000
_SOFTNESS = 0.2  # of the bend that keeps a linear estimate of a probability above zero
_FURTHEST = 10.0  # standard deviations, for a feature of a row that is far from all training rows


class Matrices(NamedTuple):
    """What one learner gets."""

    training: Any
    others: Any
    levels: np.ndarray  # that each row's target is relative to, or zeros


def form_of(learner: Entrant) -> tuple[Any, ...]:
    """A key that is the same for learners whose features are computed from the same rows."""
    return learner.input, getattr(learner.order, "__name__", ""), learner.relative_to or "", learner.steps_back


class Features:
    """The features of some rows, of which the first `known` are for training.

    To save memory it keeps those of one form at a time, so ask for learners in the order of `form_of`.
    """

    def __init__(self, rows: Rows, known: int, classes: int) -> None:
        self._rows = prepared(rows, known)
        self._known = known
        self._most_sparse_columns = max(_MOST_WEIGHTS // (classes if classes > 2 else 1), _FEWEST_SPARSE_COLUMNS)
        self._static = _static_columns(rows.static, known)
        self._form: tuple[Any, ...] = ()
        self._recipe: tuple[Any, ...] = ()

    def of(self, learner: Entrant) -> Matrices:
        form = form_of(learner)
        recipe = form, learner.features, learner.most_columns, learner.is_packaged, learner.sees == "nothing"
        with _blaming(learner):
            if form != self._form:
                self._change_form(learner)
            if recipe != self._recipe:
                matrix = self._matrix(learner)
                self._matrices = Matrices(matrix[: self._known], matrix[self._known :], self._levels)
        self._form, self._recipe = form, recipe
        if learner.is_packaged:
            return self._matrices
        return Matrices(*(each.copy() for each in self._matrices))  # a user's estimator may change them

    def _change_form(self, learner: Entrant) -> None:
        """Sort the rows for a twin, and subtract their levels."""
        self._view = learner.order(self._rows, self._known) if learner.order else self._rows
        self._levels = np.zeros(len(self._rows))
        if learner.relative_to:
            self._view, self._levels = less_level(
                self._view, learner.relative_to, learner.level_channel, learner.steps_back
            )
        self._blocks: dict[Any, Any] = {}

    def _matrix(self, learner: Entrant) -> Any:
        if learner.input == "static":
            return self._static
        if learner.sees == "nothing" or not learner.features:
            return np.zeros((len(self._rows), 1))
        for feature in learner.features:
            if feature not in self._blocks:
                self._blocks[feature] = _scaled(feature(self._view, self._known), self._known)
        matrix = _joined([self._blocks[feature] for feature in learner.features])
        if learner.most_columns:
            matrix = _dense(matrix, self._known, learner.most_columns)
        elif learner.is_packaged and sparse.issparse(matrix):
            matrix = _commonest(matrix, self._known, self._most_sparse_columns)
        return matrix if self._static is None else _joined([matrix, self._static])


class FittedLearner:
    """A quick learner after its fit. `classes` is 0 for a numeric target."""

    def __init__(self, learner: Entrant, matrices: Matrices, targets: np.ndarray, classes: int, seed: int) -> None:
        self._learner = learner
        self._class_counts = np.bincount(targets, minlength=classes) if classes else np.empty(0)
        if classes:
            self._present, targets = np.unique(targets, return_inverse=True)
        else:
            targets = targets - matrices.levels[: len(targets)]
            is_a_change = learner.relative_to and np.ptp(targets)  # which shrinks towards no change
            self._centre = 0 if is_a_change else np.median(targets)
            self._spread = targets.std()
            targets = (targets - self._centre) / (self._spread or 1)
        self._estimator = None
        if not np.ptp(targets):  # scikit-learn refuses a single class
            return
        self._estimator = clone(learner.estimator, safe=False)
        settings = self._estimator.get_params() if hasattr(self._estimator, "get_params") else {}
        if unseeded := [name for name, value in settings.items() if name.endswith("random_state") and value is None]:
            self._estimator.set_params(**dict.fromkeys(unseeded, seed))
        with _blaming(learner):
            if classes and learner.is_packaged:
                _fit_distinct(self._estimator, matrices.training, targets)
            else:
                self._estimator.fit(matrices.training, targets)

    def predict(self, matrices: Matrices) -> Predictions:
        rows = matrices.others.shape[0]
        with _blaming(self._learner):
            if len(self._class_counts):
                values = np.zeros((rows, len(self._class_counts)))
                values[:, self._present] = _probabilities(self._estimator, matrices.others, len(self._present))
            else:
                standard = 0 if self._estimator is None else np.ravel(self._estimator.predict(matrices.others))
                values = matrices.levels[-rows:] + self._centre + self._spread * np.float64(standard)
            if not np.isfinite(values).all():
                raise ValueError("some of its outputs are NaN or infinite")
        return Predictions(values, self._class_counts)


@contextmanager
def _blaming(learner: Entrant) -> Iterator[None]:
    """Name the learner in any error. A packaged one is spared scikit-learn's checks, which are slow."""
    try:
        with config_context(assume_finite=True, skip_parameter_validation=learner.is_packaged):
            yield
    except (PermlabError, MemoryError):
        raise
    except Exception as error:
        raise SettingError(f"The learner {learner.name} failed ({describe(error)}): mend or drop it.") from error


def _static_columns(static: Rows | None, known: int) -> Any:
    """Blind and aware learners get the same, so that they are never taken for order."""
    if static is None:
        return None
    blocks = [] if static.values is None else [static.filled(known).values]
    if static.codes is not None:
        codes = static.codes + len(static.tokens or []) * np.arange(static.codes.shape[1])  # each field its own
        blocks.append(tokens.counts(Rows(static.lengths, codes), known))
    return _dense(_joined([_scaled(block, known) for block in blocks]), known, _MOST_STATIC_COLUMNS)


def _scaled(block: Any, known: int) -> Any:
    """Columns of about one in size, without those that the training rows could teach nothing about."""
    if sparse.issparse(block):
        block = sparse.csr_array(block, dtype=np.float32)
        training = block[:known]
        present = np.bincount(training.indices, minlength=block.shape[1])
        is_one_hot = len(training.indices) <= known  # then a column that one row has is all that is known of it
        kept = np.flatnonzero(present > (0 if is_one_hot else 1))
        sizes = np.sqrt(np.bincount(training.indices, training.data**2, block.shape[1])[kept] / present[kept])
        block = block[:, kept]
        block.data /= np.sqrt(sizes)[block.indices]  # only by the root, since larger counts are less noisy
        return block
    block = np.asarray(block, dtype=np.float64).reshape(len(block), -1)
    block = block[:, np.ptp(block[:known], axis=0) > 1e-9]
    standard = (block - block[:known].mean(0)) / block[:known].std(0)
    return np.clip(standard, -_FURTHEST, _FURTHEST).astype(np.float32)


def _joined(blocks: list[Any]) -> Any:
    filler = np.zeros((blocks[0].shape[0], 1), dtype=np.float32)  # in case no column is left
    if not any(map(sparse.issparse, blocks)):
        return np.hstack([*blocks, filler])
    return sparse.hstack([sparse.csr_array(each) for each in (*blocks, filler)], format="csr")


def _commonest(matrix: sparse.csr_array, known: int, most_columns: int) -> sparse.csr_array:
    """The columns that most training rows have."""
    if matrix.shape[1] <= most_columns:
        return matrix
    present = np.bincount(matrix[:known].indices, minlength=matrix.shape[1])
    return matrix[:, np.sort((-present).argsort(kind="stable")[:most_columns])]


def _dense(matrix: Any, known: int, most_columns: int) -> np.ndarray:
    return _commonest(matrix, known, most_columns).toarray() if sparse.issparse(matrix) else matrix


def fingerprints(matrix: Any) -> np.ndarray:
    """A number for each row, which is the same for equal rows and almost surely differs for others."""
    return matrix @ np.random.default_rng(0).random(matrix.shape[1])


def _fit_distinct(estimator: Any, matrix: Any, classes: np.ndarray) -> None:
    """Fit on equal rows once, with a weight, where that is the same fit. Logs repeat most rows."""
    if isinstance(estimator, Pipeline) and len(estimator) > 1:
        matrix, estimator = estimator[:-1].fit_transform(matrix, classes), estimator[-1]
    if isinstance(estimator, ExtraTreesClassifier):  # a leaf's least size must count the copies
        least_share = (estimator.min_samples_leaf - 0.5) / len(classes)
        estimator.set_params(min_samples_leaf=1, min_weight_fraction_leaf=min(least_share, 0.5))
    elif not isinstance(estimator, LogisticRegression):
        estimator.fit(matrix, classes)
        return
    # The imaginary part keeps equal rows of different classes apart.
    _, firsts, copies = np.unique(fingerprints(matrix) + 1j * classes, return_index=True, return_counts=True)
    estimator.fit(matrix[firsts], classes[firsts], sample_weight=copies)


def _probabilities(estimator: Any, matrix: Any, classes: int) -> np.ndarray:
    """They need only be in the right order, since they are calibrated later."""
    if estimator is None:
        return np.ones((matrix.shape[0], 1))
    if hasattr(estimator, "predict_proba"):
        return estimator.predict_proba(matrix)
    answers = np.ravel(estimator.predict(matrix)).astype(int)
    margins = estimator.decision_function(matrix) if hasattr(estimator, "decision_function") else np.zeros((1, 1))
    margins = np.column_stack([-margins, margins]) if margins.ndim == 1 else margins
    if margins.shape[1] != classes or (margins.argmax(1) == answers).mean() < 0.9:  # they are not one for each class
        return np.eye(classes)[answers]
    linear = (margins.astype(np.float64) + 1) / 2  # least squares aims at −1 and 1
    positive = linear + np.hypot(linear, _SOFTNESS / classes)
    return positive / positive.sum(1, keepdims=True)
