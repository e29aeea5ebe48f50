"""Keeping the few columns that stand out, so that one telling feature is not lost among hundreds."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin


class Screening(TransformerMixin, BaseEstimator):
    """Keeps the columns that go with the label more than the luckiest of that many would, or else the best one.

    Example:
        >>> matrix = np.array([[0.0, 1.0], [1.0, 1.0], [0.0, 0.0], [1.0, 0.0]])
        >>> permlab.verdict.Screening().fit(matrix, np.array([0, 1, 0, 1])).kept_.tolist()
        [0]
    """

    def fit(self, matrix: Any, targets: np.ndarray) -> "Screening":
        labels = targets[:, None] if targets.dtype.kind == "f" else targets[:, None] == np.unique(targets)
        labels = (labels - labels.mean(0)) / labels.std(0)
        squares = matrix.power(2) if sparse.issparse(matrix) else matrix**2
        spreads = np.sqrt(np.maximum(squares.mean(0) - matrix.mean(0) ** 2, 1e-6))
        evidence = np.abs(matrix.T @ labels).max(1) / (spreads * len(targets) ** 0.5)  # as normal scores
        self.kept_ = np.flatnonzero(evidence >= min(evidence.max(), np.sqrt(2 * np.log(len(evidence) + 1))))
        return self

    def transform(self, matrix: Any) -> Any:
        return matrix[:, self.kept_]
