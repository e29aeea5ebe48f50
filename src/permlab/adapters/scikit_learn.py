"""The adapter of a scikit-learn estimator, or of one of its methods."""

from typing import Any

import numpy as np

from permlab.adapters.adapter import Adapter


class Estimator(Adapter):
    """A classifier gives its scores as well as its own choice, which need not be the highest."""

    def __init__(self, estimator: Any, method: Any) -> None:
        super().__init__(method)
        classes, name = getattr(estimator, "classes_", None), getattr(method, "__name__", None)
        self.classes = None if classes is None else np.asarray(classes, object).tolist()
        methods = ["predict_proba"] if _decides_by_pairs(estimator) else ["predict_proba", "decision_function"]
        scoring = (getattr(estimator, each, None) for each in methods)
        self._scores = next(filter(None, scoring), None) if name == "predict" and self.classes else None
        self._decides = name == "decision_function"
        if hasattr(estimator, "__sklearn_tags__") and estimator.__sklearn_tags__().estimator_type == "regressor":
            self.gives = "amounts"
        elif self._scores:
            self.gives = "choices"

    def predict(self, *arguments: Any, **keywords: Any) -> Any:
        answers = self.model(*arguments, **keywords)
        if not self._scores or not self.classes:
            return _by_class(answers) if self._decides and self.classes else answers
        numbers = {label: number for number, label in enumerate(self.classes)}
        chosen = [numbers[each] for each in np.ravel(answers).tolist()]
        return np.column_stack([_by_class(self._scores(*arguments, **keywords)), chosen])


def _decides_by_pairs(estimator: Any) -> bool:
    """Its decision function then has a column for each pair of classes, and none for a class."""
    settings = estimator.get_params() if hasattr(estimator, "get_params") else {}
    return "ovo" in [value for name, value in settings.items() if name.endswith("decision_function_shape")]


def _by_class(scores: np.ndarray) -> np.ndarray:
    """A decision between two classes is one number, which favours the second from 0 on."""
    return np.column_stack([-scores, scores]) / 2 if scores.ndim == 1 else scores
