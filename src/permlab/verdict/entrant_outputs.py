"""Fitting entrants on some rows, and getting their outputs for others."""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline

from permlab.data.rows import Rows
from permlab.errors import PermlabError, SettingError, describe
from permlab.verdict import tokens
from permlab.verdict.calibration import Outputs
from permlab.verdict.learner_rows import prepared
from permlab.verdict.levels import less_level
from permlab.verdict.panel import Entrant, Feature
from permlab.verdict.standard_orders import Order

_MOST_STATIC_COLUMNS = 300
_SOFTNESS = 0.2  # of the bend that keeps a linear estimate of a chance above zero
_FURTHEST = 10.0  # standard deviations, for a feature of a row that is far from all training rows


def outputs_of(entrants: list[Entrant], rows: Rows, targets: np.ndarray, classes: int, seed: int) -> Iterator[Outputs]:
    """Each entrant's outputs for the rows after the training rows, which come first and have `targets`."""
    known, counts = len(targets), np.bincount(targets, minlength=classes) if classes else np.empty(0)
    rows, static = prepared(rows, known), _static_columns(rows.static, known)

    @cache
    def view(order: Order | None, level: str | None) -> tuple[Rows, np.ndarray | None]:
        if level:
            return less_level(view(order, None)[0], targets, level, entrants[0].level_channel)
        return order(rows, known) if order else rows, None

    @cache
    def block(order: Order | None, level: str | None, feature: Feature) -> Any:
        return _scaled(feature(view(order, level)[0], known), known)

    @lru_cache(maxsize=3)  # a file's estimators follow each other, each with its twins
    def matrices(
        order: Order | None, level: str | None, features: tuple[Feature, ...], most: int | None, with_static: bool
    ) -> Any:
        matrix = _joined([block(order, level, each) for each in features], known, most) if features else static
        if features and static is not None and with_static:
            matrix = _joined([matrix, static], known, None)
        return matrix[:known], matrix[known:]

    for entrant in entrants:
        try:
            form = entrant.order, entrant.relative_to
            parts = matrices(*form, tuple(entrant.features), entrant.most_columns, entrant.rung > 0)
            training, others = parts if entrant.is_packaged else (part.copy() for part in parts)  # it may change them
            if (levels := view(*form)[1]) is None:
                yield Outputs(_fit(entrant, training, targets, others, classes, seed), counts)
            else:
                yield Outputs(
                    levels[known:] + _fit(entrant, training, targets - levels[:known], others, 0, seed), counts
                )
        except (PermlabError, MemoryError):
            raise
        except Exception as error:
            raise SettingError(f"The learner {entrant.name} failed ({describe(error)}): mend or drop it.") from error


def _static_columns(static: Rows | None, known: int) -> Any:
    """Blind and aware learners get the same, so that they are never taken for order."""
    if static is None:
        return None
    blocks = [] if static.values is None else [static.filled(known).values]
    if static.codes is not None:
        codes = static.codes + len(static.tokens or []) * np.arange(static.codes.shape[1])  # each field its own
        blocks.append(tokens.counts(Rows(static.lengths, codes), known))
    return _joined([_scaled(block, known) for block in blocks], known, _MOST_STATIC_COLUMNS)


def _scaled(block: Any, known: int) -> Any:
    """Columns of about one in size, without those that the training rows could teach nothing about."""
    if sparse.issparse(block):
        block = sparse.csr_array(block, dtype=np.float32)
        training = block[:known]
        present = np.bincount(training.indices, minlength=block.shape[1])
        is_table = len(training.indices) <= known  # with one column a row, even one row's column is all that is known
        kept = np.flatnonzero(present > (0 if is_table else 1))
        sizes = np.sqrt(np.bincount(training.indices, training.data**2, block.shape[1])[kept] / present[kept])
        block = block[:, kept]
        block.data /= np.sqrt(sizes)[block.indices]  # only halfway, since a larger count also varies less for its size
        return block
    block = np.asarray(block, dtype=np.float64).reshape(len(block), -1)
    block = block[:, np.ptp(block[:known], axis=0) > 1e-9]
    standard = (block - block[:known].mean(0)) / block[:known].std(0)
    return np.clip(standard, -_FURTHEST, _FURTHEST).astype(np.float32)


def _joined(blocks: list[Any], known: int, most_columns: int | None) -> Any:
    filler = np.zeros((blocks[0].shape[0], 1), dtype=np.float32)  # in case no column is left
    if not any(map(sparse.issparse, blocks)):
        return np.hstack([*blocks, filler])
    matrix = sparse.hstack([sparse.csr_array(each) for each in (*blocks, filler)], format="csr")
    if most_columns is None:
        return matrix
    present = np.bincount(matrix[:known].indices, minlength=matrix.shape[1])
    return matrix[:, np.sort((-present).argsort(kind="stable")[:most_columns])].toarray()


def _fit(entrant: Entrant, training: Any, targets: np.ndarray, others: Any, classes: int, seed: int) -> np.ndarray:
    if np.ptp(targets) == 0:
        return np.repeat(np.eye(classes)[targets[:1]] if classes else targets[:1], others.shape[0], axis=0)
    estimator = clone(entrant.estimator, safe=False)
    settings = estimator.get_params() if hasattr(estimator, "get_params") else {}
    if unseeded := [name for name, value in settings.items() if name.endswith("random_state") and value is None]:
        estimator.set_params(**dict.fromkeys(unseeded, seed))
    with config_context(assume_finite=True, skip_parameter_validation=entrant.is_packaged):
        if classes:
            present, numbers = np.unique(targets, return_inverse=True)
            if entrant.is_packaged:
                _fit_distinct(estimator, training, numbers)
            else:
                estimator.fit(training, numbers)
            found = np.zeros((others.shape[0], classes))
            found[:, present] = _chances(estimator, others, len(present))
        else:
            centre, spread = 0 if entrant.relative_to else np.median(targets), targets.std()
            estimator.fit(training, (targets - centre) / spread)
            found = np.ravel(estimator.predict(others)).astype(np.float64) * spread + centre
    if not np.isfinite(found).all():
        raise ValueError("some of its outputs are NaN or infinite")
    return found


def _fit_distinct(estimator: Any, matrix: Any, classes: np.ndarray) -> None:
    """A logistic regression takes equal rows once, with a weight. That is the same fit, and logs repeat most rows."""
    if isinstance(estimator, Pipeline) and len(estimator) > 1:
        matrix, estimator = estimator[:-1].fit_transform(matrix, classes), estimator[-1]
    if not isinstance(estimator, LogisticRegression):
        estimator.fit(matrix, classes)
        return
    fingerprints = matrix @ np.random.default_rng(0).random(matrix.shape[1]) + 1j * classes
    _, firsts, copies = np.unique(fingerprints, return_index=True, return_counts=True)
    estimator.fit(matrix[firsts], classes[firsts], sample_weight=copies)


def _chances(estimator: Any, matrix: Any, classes: int) -> np.ndarray:
    """They need only be in the right order, since they are calibrated later."""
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
