"""What a model's outputs mean for each kind of task: their loss, their main metric and their per-row results.

Reports use this module too, so torch is imported only inside the functions that need it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from permlab.errors import SettingError
from permlab.scoring.metrics import ACCURACY, MAE, NDCG, TOP
from permlab.spec import UNSCORED

if TYPE_CHECKING:
    from torch import Tensor

    from permlab.spec import Spec


class RowResults(NamedTuple):
    """How a model did on some rows. Its outputs themselves may be too large to keep.

    Attributes:
        score: For each row: whether it is right, its error, or the share of its elements that are right.
        loss: For each row: the mean loss of its scored targets.
        scored: For each row: how many of its targets are scored.
        target: All scored targets, row after row.
        answer: The prediction for each of those.
        kept_outputs: What is kept of the outputs for each of those. For a row's class, that is all the logits. Where
            those would be too many, it is a few numbers that are equal wherever the outputs are.
    """

    score: Tensor
    loss: Tensor
    scored: Tensor
    target: Tensor
    answer: Tensor
    kept_outputs: Tensor

    @classmethod
    def joined(cls, parts: Iterable[RowResults]) -> RowResults:
        import torch

        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def mean(self, by_row: Tensor) -> float:
        """Average a value for each row, weighted by the row's number of scored targets."""
        return float((by_row.double() * self.scored).sum() / self.scored.sum())


class Objective(ABC):
    """A kind of task, with its default loss and its main metric.

    Attributes:
        name: As result.json stores it.
        metric: The main metric, as in test/accuracy.
        title: That metric's name in a sentence.
        meaning: A sentence that explains it.
        sign: 1 if a higher score is better, and otherwise −1.
        has_classes: Whether the targets are classes.
        has_ceiling: Whether the best score of a model that is blind to order can be computed.
        symmetry: What a model that cannot see order is: "invariant" or "equivariant".
        scores: All metrics that are reported by default.
        further: The metrics that are reported at each further test length, beside the main one.
        unit: The size of an ordinary change in an output.
    """

    name: ClassVar[str]
    metric: ClassVar[str]
    title: ClassVar[str]
    meaning: ClassVar[str]
    sign: ClassVar[int] = 1
    has_classes: ClassVar[bool] = True
    has_ceiling: ClassVar[bool] = False
    symmetry: ClassVar[str] = "invariant"
    scores: ClassVar[tuple[str, ...]]
    further: ClassVar[tuple[str, ...]] = ()
    unit: float = 1.0

    def in_units(self, outputs: Tensor) -> Tensor:
        """Convert a model's outputs to the target's own units."""
        return outputs

    def count(self, target: Tensor) -> int:
        """Return the number of scored targets."""
        return len(target)

    def scored(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs and the targets that are scored, each with one entry for a target."""
        return outputs, target

    def for_loss(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Like `scored`, but with a regression's predictions and targets standardised."""
        return self.scored(outputs, target)

    def normalised(self, score: float) -> float:
        """Rescale the main score, so that higher is better and its size is about one."""
        return self.sign * score / self.unit

    @abstractmethod
    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """Return the mean loss of the scored targets."""

    @abstractmethod
    def row_results(self, outputs: Tensor, target: Tensor) -> RowResults: ...

    @abstractmethod
    def chance(self, target: Tensor | np.ndarray) -> float:
        """Return the main score of the best constant prediction for these scored targets."""


class ClassObjective(Objective):
    """A class for each row. Outputs are logits (B, classes), and targets are (B,)."""

    name = "classes"
    metric = title = "accuracy"
    meaning = "Accuracy is the share of test rows that get the right class. Higher is better."
    has_ceiling = True
    scores: ClassVar[tuple[str, ...]] = ("accuracy", "balanced_accuracy")

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs, target)

    def row_results(self, outputs: Tensor, target: Tensor) -> RowResults:
        answer = outputs.argmax(1)
        loss = -outputs.log_softmax(1).gather(1, target[:, None])[:, 0]
        return RowResults((answer == target).float(), loss, target.new_ones(len(target)), target, answer, outputs)

    def chance(self, target: Tensor | np.ndarray) -> float:
        return ACCURACY.chance(np.asarray(target))


class RankingObjective(ClassObjective):
    """A class for each row, among so many items that the score is how high the true one ranks."""

    name = "ranking"
    metric = NDCG.name
    title = NDCG.title
    meaning = (
        f"NDCG@{TOP} is the mean of 1 / log2(rank + 1), where rank is that of the true item among all, and a rank past "
        f"{TOP} counts as 0. The hit rate is the share of rows whose true item is in the top {TOP}, and MRR is the "
        "mean of 1 / rank. Higher is better."
    )
    has_ceiling = False
    scores = ("ndcg", "hit_rate", "mrr")

    def row_results(self, outputs: Tensor, target: Tensor) -> RowResults:
        """Of the outputs, only the true item's rank and the highest output are kept."""
        import torch

        ranks = ranks_of(outputs, target).double()
        kept_outputs = torch.stack([ranks, outputs.amax(1).double()], 1)
        return super().row_results(outputs, target)._replace(score=discounted_gain(ranks), kept_outputs=kept_outputs)

    def chance(self, target: Tensor | np.ndarray) -> float:
        return NDCG.chance(np.asarray(target))


def ranks_of(outputs: Tensor, target: Tensor) -> Tensor:
    """Return the rank of each true class, from 1. Ties are broken by a fixed random order of the classes."""
    import torch

    tie_order = torch.randperm(outputs.shape[1], generator=torch.Generator().manual_seed(0)).to(outputs.device)
    true_outputs = outputs.gather(1, target[:, None])
    wins_tie = (outputs == true_outputs) & (tie_order < tie_order[target, None])
    return 1 + ((outputs > true_outputs) | wins_tie).sum(1)


def discounted_gain(ranks: Tensor, top: int = TOP) -> Tensor:
    return (ranks <= top) / (1 + ranks.double()).log2()


class ElementObjective(ClassObjective):
    """A class for each element. Outputs are logits (B, N, classes), and targets are (B, N), with −100 if unscored."""

    name = "elements"
    meaning = (
        "Accuracy is the share of scored elements that get the right class, and exact match the share of rows in which "
        "all do. Higher is better."
    )
    symmetry = "equivariant"
    further = ("accuracy", "exact_match", "loss")
    scores: ClassVar[tuple[str, ...]] = further

    def count(self, target: Tensor) -> int:
        return int((target != UNSCORED).sum())

    def scored(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        is_scored = target != UNSCORED
        return outputs[is_scored], target[is_scored]

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs.flatten(0, 1), target.flatten(), reduction="sum") / max(1, self.count(target))

    def row_results(self, outputs: Tensor, target: Tensor) -> RowResults:
        import torch

        is_scored = target != UNSCORED
        counts = is_scored.sum(1)
        row_of_element = is_scored.nonzero()[:, 0]

        def row_means(values: Tensor) -> Tensor:
            return torch.zeros(len(target)).double().index_add(0, row_of_element, values.double()) / counts.clamp(min=1)

        score, loss, _, targets, answers, logits = super().row_results(*self.scored(outputs, target))
        kept_outputs = torch.stack([logits.amax(1), logits.amin(1), logits[:, 0]], 1)
        return RowResults(row_means(score), row_means(loss), counts, targets, answers, kept_outputs)


class LanguageObjective(ElementObjective):
    """A next token for each element. That is uncertain by nature, so the main score is the loss."""

    name = "language"
    metric = title = "loss"
    meaning = (
        "Loss is the mean of −ln p, in nats, where p is the probability that the model gives the true next token. "
        "Lower is better."
    )
    sign = -1
    has_ceiling = False
    scores = (*ElementObjective.scores, "bits")

    def chance(self, target: Tensor | np.ndarray) -> float:
        shares = np.unique(np.asarray(target), return_counts=True)[1] / len(target)
        return float(-(shares * np.log(shares)).sum())


@dataclass(frozen=True)
class RegressionObjective(Objective):
    """A number for each row. The model's single output is that number, standardised by `mean` and `unit`."""

    name = "regression"
    metric = MAE.name
    title = MAE.title
    meaning = "MAE is the mean absolute error of the predictions, in the label's own units. Lower is better."
    sign = -1
    has_classes = False
    scores = ("mae",)

    mean: float = 0.0
    unit: float = 1.0

    def in_units(self, outputs: Tensor) -> Tensor:
        # A target far from zero would lose its detail in float32. Apple's GPUs have no float64.
        return (outputs.cpu() if outputs.is_mps else outputs).double() * self.unit + self.mean

    def scored(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        return outputs[:, 0], target.to(outputs)

    def for_loss(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        predicted, true = self.scored(outputs, target)
        return (predicted - self.mean) / self.unit, (true - self.mean) / self.unit

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs[:, 0] - target).abs().mean() / self.unit

    def row_results(self, outputs: Tensor, target: Tensor) -> RowResults:
        predicted = outputs[:, 0]
        errors = (predicted - target).abs()
        return RowResults(errors, errors / self.unit, errors.new_ones(len(target)), target, predicted, outputs)

    def chance(self, target: Tensor | np.ndarray) -> float:
        return MAE.chance(np.asarray(target).astype(np.float64))


def is_skewed(classes: int, chance: float) -> bool:
    """Return True if one class is so common that accuracy alone would flatter a model."""
    return classes > 1 and chance > min(0.6, 1.5 / classes)


def objective_of(spec: Spec) -> Objective:
    if spec.per_element:
        if spec.regression:
            raise SettingError("task: in its Spec, per_element does not go with regression. Unset one of them.")
        return LanguageObjective() if spec.by_loss else ElementObjective()
    if spec.causal or spec.by_loss:
        raise SettingError("task: in its Spec, causal and by_loss need per_element=True.")
    if spec.regression:
        return RegressionObjective(spec.target_mean, spec.target_scale)
    return RankingObjective() if spec.ranking else ClassObjective()


_KINDS = (ClassObjective, RankingObjective, ElementObjective, LanguageObjective, RegressionObjective)
OBJECTIVES = {kind.name: kind() for kind in _KINDS}
