"""How outputs meet targets. Reports use it too, so torch is not imported here."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

    from permlab.spec import Spec


class Objective(ABC):
    """The loss and the scores of outputs (B, spec.outputs) for targets (B,)."""

    metric: ClassVar[str]  # as in test/accuracy
    title: ClassVar[str]  # for people
    sign: ClassVar[int]  # 1 if a higher score is better, or else −1
    has_classes: ClassVar[bool]
    unit: float = 1.0  # the size of an ordinary change in an output

    def in_units(self, outputs: Tensor) -> Tensor:
        """A model's outputs as its user wants them."""
        return outputs

    @abstractmethod
    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The mean over the rows."""

    @abstractmethod
    def row_scores(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The metric of each row."""

    @abstractmethod
    def score_answers(self, answers: np.ndarray, target: np.ndarray) -> np.ndarray:
        """The metric of each row, for answers that are of the targets' own kind."""

    @abstractmethod
    def chance(self, target: Tensor | np.ndarray) -> float:
        """The metric of the best constant answer."""

    def metrics(self, outputs: Tensor, target: Tensor) -> dict[str, float]:
        """The metric, and any that go with it."""
        return {self.metric: float(self.row_scores(outputs, target).double().mean())}

    def merit(self, score: float) -> float:
        """The metric with higher being better, and on a scale near one."""
        return self.sign * score / self.unit


class Classes(Objective):
    """Outputs are logits, and a target is a class's number."""

    metric, title, sign, has_classes = "accuracy", "accuracy", 1, True

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs, target)

    def row_scores(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs.argmax(1) == target).float()

    def score_answers(self, answers: np.ndarray, target: np.ndarray) -> np.ndarray:
        return (answers == target).astype(np.float64)

    def chance(self, target: Tensor | np.ndarray) -> float:
        return int(np.bincount(np.asarray(target)).max()) / len(target)

    def metrics(self, outputs: Tensor, target: Tensor) -> dict[str, float]:
        right, rows = target.bincount(self.row_scores(outputs, target).double()), target.bincount()
        return {"accuracy": float(right.sum() / rows.sum()), "balanced_accuracy": float((right / rows).nanmean())}


@dataclass(frozen=True)
class Amounts(Objective):
    """The one output is an amount. A model predicts it less `mean` and divided by `unit`."""

    metric, title, sign, has_classes = "mae", "MAE", -1, False
    mean: float = 0.0
    unit: float = 1.0

    def in_units(self, outputs: Tensor) -> Tensor:
        # A target far from zero would lose its detail in float32. Apple's GPUs have no float64.
        return (outputs.cpu() if outputs.is_mps else outputs).double() * self.unit + self.mean

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return self.row_scores(outputs, target).mean() / self.unit

    def row_scores(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs[:, 0] - target).abs()

    def score_answers(self, answers: np.ndarray, target: np.ndarray) -> np.ndarray:
        return np.abs(answers - target)

    def chance(self, target: Tensor | np.ndarray) -> float:
        amounts = np.asarray(target).astype(np.float64)
        return float(np.abs(amounts - np.median(amounts)).mean())


def is_skewed(classes: int, chance: float) -> bool:
    """Whether one class is so common that accuracy alone flatters."""
    return classes > 1 and chance > min(0.6, 1.5 / classes)


def objective_of(spec: Spec) -> Objective:
    return Amounts(spec.target_mean, spec.target_scale) if spec.regression else Classes()


def objective_behind(metrics: Mapping[str, Any]) -> Objective:
    """The kind of objective that gave a stored run's metrics."""
    return Classes() if metrics.get(f"test/{Amounts.metric}") is None else Amounts()
