"""The torchmetrics metrics that permlab adds, and what any metric is given."""

import math
import re
from collections.abc import Mapping
from typing import Any

import torch
import torchmetrics
from torch import Tensor
from torchmetrics.classification import MulticlassAUROC
from torchmetrics.functional.classification import multiclass_auroc
from torchmetrics.utilities import dim_zero_cat

from permlab.errors import SettingError
from permlab.scoring.metrics import TOP
from permlab.scoring.objective import discounted_gain, ranks_of
from permlab.spec import Spec

_NAME = re.compile(r"[A-Za-z][\w-]*")
_TAKEN = ("score", "ceiling", "related_share")


class BalancedAccuracy(torchmetrics.Metric):
    """The mean of each class's accuracy, over the classes that occur among the targets.

    Args:
        num_classes: The number of classes.
        **options: Keywords of `torchmetrics.Metric`.

    Example:
        >>> training.BalancedAccuracy(2)(torch.tensor([0, 0, 0, 0]), torch.tensor([0, 0, 0, 1])).item()
        0.5
    """

    higher_is_better, full_state_update = True, False
    right: Tensor
    total: Tensor

    def __init__(self, num_classes: int, **options: Any) -> None:
        super().__init__(**options)
        for name in ("right", "total"):
            self.add_state(name, torch.zeros(num_classes, dtype=torch.long), "sum")

    def update(self, predictions: Tensor, target: Tensor) -> None:
        answers = predictions.argmax(1) if predictions.ndim > 1 else predictions
        self.right += target[answers == target].bincount(minlength=len(self.right))
        self.total += target.bincount(minlength=len(self.total))

    def compute(self) -> Tensor:
        return (self.right / self.total).nanmean()


class MeanAUROC(MulticlassAUROC):
    """Each class against the rest, as a mean over the classes that occur among the targets.

    Its parent would count a class that does not occur as 0.

    Args:
        num_classes: The number of classes.
        **options: Keywords of `torchmetrics.Metric`.

    Example:
        >>> training.MeanAUROC(2)(torch.tensor([[0.9, 0.1], [0.2, 0.8]]), torch.tensor([0, 1])).item()
        1.0
    """

    def __init__(self, num_classes: int, **options: Any) -> None:
        super().__init__(num_classes, average="macro", thresholds=None, **options)

    def compute(self) -> Tensor:  # type: ignore[override]
        present, target = dim_zero_cat(self.target).unique(return_inverse=True)
        if len(present) < 2:
            return torch.tensor(math.nan)
        return multiclass_auroc(dim_zero_cat(self.preds)[:, present], target, len(present), validate_args=False)


class NDCG(torchmetrics.Metric):
    """The mean of 1 / log2(rank + 1) for the true class among all, and of 0 past rank `top`.

    Args:
        num_classes: The number of classes.
        top: How many of the best-scored classes count.
        **options: Keywords of `torchmetrics.Metric`.

    Example:
        >>> training.NDCG(3)(torch.tensor([[0.1, 0.7, 0.2]]), torch.tensor([0])).item()
        0.5
    """

    higher_is_better, full_state_update = True, False
    total: Tensor
    count: Tensor

    def __init__(self, num_classes: int, top: int = TOP, **options: Any) -> None:
        super().__init__(**options)
        self.num_classes, self.top = num_classes, top
        for name in ("total", "count"):
            self.add_state(name, torch.zeros((), dtype=torch.float64), "sum")

    def _gains(self, ranks: Tensor) -> Tensor:
        return discounted_gain(ranks, self.top)

    def update(self, predictions: Tensor, target: Tensor) -> None:
        self.total += self._gains(ranks_of(predictions, target)).sum()
        self.count += len(target)

    def compute(self) -> Tensor:
        return self.total / self.count


class HitRate(NDCG):
    """The share of rows whose true class is among the first `top`.

    Args:
        num_classes: The number of classes.
        top: How many of the best-scored classes count.
        **options: Keywords of `torchmetrics.Metric`.

    Example:
        >>> training.HitRate(3, top=2)(torch.tensor([[0.1, 0.7, 0.2]]), torch.tensor([2])).item()
        1.0
    """

    def _gains(self, ranks: Tensor) -> Tensor:
        return ranks <= self.top


def is_binary(metric: torchmetrics.Metric) -> bool:
    """torchmetrics says so only in the names of its classes."""
    return any(kind.__name__.startswith("Binary") for kind in type(metric).__mro__)


def inputs_for(metric: torchmetrics.Metric, outputs: Tensor, target: Tensor, positive: int) -> tuple[Tensor, Tensor]:
    """Predicted numbers or probabilities, with their targets. torchmetrics would guess whether a batch is logits."""
    if outputs.ndim == 1:
        return outputs, target
    probabilities = outputs.double().softmax(1)
    if is_binary(metric):
        return probabilities[:, positive], (target == positive).long()
    return probabilities, target


def check_kinds(metrics: Mapping[str, Any], spec: Spec) -> None:
    for name, metric in metrics.items():
        if not isinstance(metric, torchmetrics.Metric):
            raise SettingError(f"metrics.{name} is a {type(metric).__name__}: make it a torchmetrics.Metric.")
        if not _NAME.fullmatch(name) or name in _TAKEN or name.endswith(("_shuffled", "_without_copies")):
            raise SettingError(f"metrics.{name}: choose another name, made of letters, digits and _.")
        is_for_classes = is_binary(metric) or hasattr(metric, "num_classes")
        if (spec.regression and is_for_classes) or (is_binary(metric) and spec.outputs != 2):
            raise SettingError(mismatch_message(f"metrics.{name}", spec, f"it is a {type(metric).__name__}"))


def mismatch_message(setting: str, spec: Spec, why: str) -> str:
    targets = "numbers" if spec.regression else f"{spec.outputs} classes"
    return f"{setting} does not fit this task, whose targets are {targets} ({why}). Choose another."
