"""The metrics and the loss that permlab adds to those of torchmetrics and torch."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torchmetrics
from torch import Tensor, nn
from torchmetrics.classification import MulticlassAUROC
from torchmetrics.functional.classification import multiclass_auroc
from torchmetrics.utilities import dim_zero_cat

from permlab.scoring.metrics import TOP
from permlab.scoring.objective import discounted_gain, ranks_of


class BalancedAccuracy(torchmetrics.Metric):
    """The mean recall of the classes that occur among the targets.

    Args:
        num_classes: The number of classes.
        **options: Keyword arguments of `torchmetrics.Metric`.

    Example:
        >>> training.BalancedAccuracy(2)(torch.tensor([0, 0, 0, 0]), torch.tensor([0, 0, 0, 1])).item()
        0.5
    """

    higher_is_better = True
    full_state_update = False
    correct: Tensor
    total: Tensor

    def __init__(self, num_classes: int, **options: Any) -> None:
        super().__init__(**options)
        for name in ("correct", "total"):
            self.add_state(name, torch.zeros(num_classes, dtype=torch.long), "sum")

    def update(self, predictions: Tensor, target: Tensor) -> None:
        predicted = predictions.argmax(1) if predictions.ndim > 1 else predictions
        self.correct += target[predicted == target].bincount(minlength=len(self.correct))
        self.total += target.bincount(minlength=len(self.total))

    def compute(self) -> Tensor:
        return (self.correct / self.total).nanmean()


class MeanAUROC(MulticlassAUROC):
    """The one-vs-rest AUROC, averaged over the classes that occur among the targets.

    torchmetrics' own `MulticlassAUROC` counts a class that does not occur as 0.

    Args:
        num_classes: The number of classes.
        **options: Keyword arguments of `torchmetrics.Metric`.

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
    """Normalised discounted cumulative gain, for rows that each have one true class.

    A row scores 1 / log2(rank + 1), by the rank of its true class among all classes, or 0 if that rank is past `top`.

    Args:
        num_classes: The number of classes.
        top: The last rank that counts.
        **options: Keyword arguments of `torchmetrics.Metric`.

    Example:
        >>> training.NDCG(3)(torch.tensor([[0.1, 0.7, 0.2]]), torch.tensor([0])).item()
        0.5
    """

    higher_is_better = True
    full_state_update = False
    total: Tensor
    count: Tensor

    def __init__(self, num_classes: int, top: int = TOP, **options: Any) -> None:
        super().__init__(**options)
        self.num_classes = num_classes
        self.top = top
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
    """The share of rows whose true class is among the `top` classes with the highest scores.

    Args:
        num_classes: The number of classes.
        top: The last rank that counts.
        **options: Keyword arguments of `torchmetrics.Metric`.

    Example:
        >>> training.HitRate(3, top=2)(torch.tensor([[0.1, 0.7, 0.2]]), torch.tensor([2])).item()
        1.0
    """

    def _gains(self, ranks: Tensor) -> Tensor:
        return ranks <= self.top


class BalancedCrossEntropy(nn.Module):
    """Cross-entropy weighted by inverse class frequency, so that every class has the same total weight.

    Args:
        class_counts: The number of training targets in each class.

    Example:
        >>> loss = training.BalancedCrossEntropy([900, 100])
        >>> loss(torch.zeros(1, 2), torch.tensor([1]))
        tensor(3.4657)
    """

    weight: Tensor

    def __init__(self, class_counts: Sequence[int]) -> None:
        super().__init__()
        counts = torch.tensor(class_counts)
        self.register_buffer("weight", counts.sum() / counts.count_nonzero() / counts.clamp(min=1), persistent=False)

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        # Torch's weighted mean divides by the batch's total weight, which cancels the weights in a batch of one class.
        return (nn.functional.cross_entropy(logits, target, reduction="none") * self.weight[target]).mean()
