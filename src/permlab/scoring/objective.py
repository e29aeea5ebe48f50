"""How outputs meet targets. Reports use it too, so torch is not imported here."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from permlab.errors import SettingError
from permlab.scoring.metrics import TOP
from permlab.spec import UNSCORED

if TYPE_CHECKING:
    from torch import Tensor

    from permlab.spec import Spec


class RowResults(NamedTuple):
    """How some rows fared. The outputs themselves may be too many to keep."""

    score: Tensor  # for each row: whether it is right, its error, or the share of its elements that are right
    loss: Tensor  # for each row: the mean over its scored targets
    scored: Tensor  # for each row: how many of its targets are scored
    target: Tensor  # this and the next two: for each scored target, row by row
    answer: Tensor
    signature: Tensor  # (targets, some): equal where the outputs are

    @classmethod
    def joined(cls, parts: Iterable[RowResults]) -> RowResults:
        import torch

        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def mean(self, by_row: Tensor) -> float:
        """Over the scored targets."""
        return float((by_row.double() * self.scored).sum() / self.scored.sum())


class Objective(ABC):
    """The kind of a model's outputs, with its usual loss and its main score."""

    name: ClassVar[str]  # as result.json stores it
    metric: ClassVar[str]  # as in test/accuracy
    title: ClassVar[str]  # for people
    meaning: ClassVar[str]  # a sentence for people
    sign: ClassVar[int]  # 1 if a higher score is better, or else −1
    has_classes: ClassVar[bool]
    has_ceiling: ClassVar[bool]
    symmetry: ClassVar[str] = "invariant"  # what a model is that cannot see order
    scores: ClassVar[tuple[str, ...]]  # all that are reported without being asked for
    further: ClassVar[tuple[str, ...]] = ()  # the other metrics that are given at each test length
    unit: float = 1.0  # the size of an ordinary change in an output

    def in_units(self, outputs: Tensor) -> Tensor:
        """A model's outputs as its user wants them."""
        return outputs

    def count(self, target: Tensor) -> int:
        """How many targets are scored."""
        return len(target)

    def scored(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """A line for each scored target: logits and classes, or predicted and true amounts."""
        return outputs, target

    def for_loss(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """The same, with amounts standardised."""
        return self.scored(outputs, target)

    def merit(self, score: float) -> float:
        """The main score with higher being better, and on a scale near one."""
        return self.sign * score / self.unit

    @abstractmethod
    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The mean over the scored targets."""

    @abstractmethod
    def row_results(self, outputs: Tensor, target: Tensor) -> RowResults: ...

    @abstractmethod
    def chance(self, target: Tensor | np.ndarray) -> float:
        """The metric of the best constant answer for these scored targets."""


class Classes(Objective):
    """Outputs (B, classes) are logits, and a target (B,) is a class's number."""

    name = "classes"
    metric, title, sign, has_classes, has_ceiling = "accuracy", "accuracy", 1, True, True
    scores: ClassVar[tuple[str, ...]] = ("accuracy", "balanced_accuracy")
    meaning = "Accuracy is the share of test rows that get the right class. Higher is better."

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs, target)

    def row_results(self, outputs: Tensor, target: Tensor) -> RowResults:
        answer, loss = outputs.argmax(1), -outputs.log_softmax(1).gather(1, target[:, None])[:, 0]
        return RowResults((answer == target).float(), loss, target.new_ones(len(target)), target, answer, outputs)

    def chance(self, target: Tensor | np.ndarray) -> float:
        return int(np.bincount(np.asarray(target)).max()) / len(target)


class Ranking(Classes):
    """Classes that are items, so many that a model is judged by how high it ranks the true one."""

    name = "ranking"
    metric, title, has_ceiling = "ndcg", f"NDCG@{TOP}", False
    scores: ClassVar[tuple[str, ...]] = ("ndcg", "hit_rate", "mrr")
    meaning = (
        f"NDCG@{TOP} is the mean of 1 / log2(rank + 1) for the true item among all, and of 0 past rank {TOP}. The hit "
        "rate is the share of ranks up to there, and MRR the mean of 1 / rank. Higher is better."
    )

    def row_results(self, outputs: Tensor, target: Tensor) -> RowResults:
        """The signature is the rank, and the highest output."""
        import torch

        ranks = ranks_of(outputs, target).double()
        signature = torch.stack([ranks, outputs.amax(1).double()], 1)
        return super().row_results(outputs, target)._replace(score=discounted_gain(ranks), signature=signature)

    def chance(self, target: Tensor | np.ndarray) -> float:
        commonest = np.sort(np.bincount(np.asarray(target)))[::-1][:TOP]
        return float(commonest @ (1 / np.log2(2 + np.arange(len(commonest)))) / len(target))


def ranks_of(outputs: Tensor, target: Tensor) -> Tensor:
    """From 1. Ties go by a fixed scrambling of the classes' numbers, which cannot know the target."""
    import torch

    lots = torch.randperm(outputs.shape[1], generator=torch.Generator().manual_seed(0)).to(outputs.device)
    own = outputs.gather(1, target[:, None])
    return 1 + ((outputs > own) | ((outputs == own) & (lots < lots[target, None]))).sum(1)


def discounted_gain(ranks: Tensor, top: int = TOP) -> Tensor:
    return (ranks <= top) / (1 + ranks.double()).log2()


class Elements(Classes):
    """Outputs (B, N, classes) are logits, and a target (B, N) is a class's number, or −100 where none is scored."""

    name = "elements"
    symmetry = "equivariant"
    further = ("accuracy", "exact_match", "loss")
    scores: ClassVar[tuple[str, ...]] = further
    meaning = (
        "Accuracy is the share of scored elements that get the right class, and exact match the share of rows in which "
        "all do. Higher is better."
    )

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

        scored = target != UNSCORED
        each, count = super().row_results(*self.scored(outputs, target)), scored.sum(1)
        rows, zeros = scored.nonzero()[:, 0], torch.zeros(len(target), dtype=torch.float64)
        score, loss = (zeros.index_add(0, rows, part.double()) / count.clamp(min=1) for part in each[:2])
        signature = torch.stack([each.signature.amax(1), each.signature.amin(1), each.signature[:, 0]], 1)
        return RowResults(score, loss, count, each.target, each.answer, signature)


class Language(Elements):
    """Elements whose targets are open to chance, so that a model is judged by its loss."""

    name = "language"
    metric, title, sign, has_ceiling = "loss", "loss", -1, False
    scores = (*Elements.scores, "bits")
    meaning = "Loss is the mean of −ln p, in nats, where p is the chance given to the true next token. Lower is better."

    def chance(self, target: Tensor | np.ndarray) -> float:
        shares = np.unique(np.asarray(target), return_counts=True)[1] / len(target)
        return float(-(shares * np.log(shares)).sum())


@dataclass(frozen=True)
class Amounts(Objective):
    """The one output is an amount. A model predicts it less `mean` and divided by `unit`."""

    name = "regression"
    metric, title, sign, has_classes, has_ceiling = "mae", "MAE", -1, False, False
    scores = ("mae",)
    meaning = "MAE is the mean absolute error of the predicted amounts, in the label's own units. Lower is better."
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
        errors = (outputs[:, 0] - target).abs()
        return RowResults(errors, errors / self.unit, errors.new_ones(len(target)), target, outputs[:, 0], outputs)

    def chance(self, target: Tensor | np.ndarray) -> float:
        amounts = np.asarray(target).astype(np.float64)
        return float(np.abs(amounts - np.median(amounts)).mean())


def is_skewed(classes: int, chance: float) -> bool:
    """Whether one class is so common that accuracy alone flatters."""
    return classes > 1 and chance > min(0.6, 1.5 / classes)


def objective_of(spec: Spec) -> Objective:
    if (spec.per_element and spec.regression) or ((spec.causal or spec.by_loss) and not spec.per_element):
        raise SettingError(
            "task: in its Spec, per_element does not go with regression, and causal and by_loss need it."
        )
    if spec.per_element:
        return Language() if spec.by_loss else Elements()
    return Amounts(spec.target_mean, spec.target_scale) if spec.regression else Ranking() if spec.ranking else Classes()


OBJECTIVES = {each.name: each for each in (Classes(), Ranking(), Elements(), Language(), Amounts())}
