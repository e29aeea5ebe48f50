"""`Spec` and `Batch`: what tasks and models agree on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

MAX_LENGTH = 8192
UNSCORED = -100  # the target of an element that is not scored
_PAIRS_PER_PASS = 2**20  # attention holds rows × length² scores for each head
_ELEMENTS_PER_PASS = 2560  # more would not fit in a core's cache, and would be slower


def rows_per_pass(length: int) -> int:
    """Return how many rows of this length to evaluate in one forward pass."""
    return max(1, min(256, _ELEMENTS_PER_PASS // length, _PAIRS_PER_PASS // length**2))


@dataclass(frozen=True, kw_only=True)
class Spec:
    """The shape of a task's inputs and targets.

    Set one of `vocab_size`, `fields` and `features`. For elements that mix categories and numbers, set both `fields`
    and `features`: the inputs are then floats, with an element's ids before its features.

    A model gets standardised features, and predicts a standardised regression target. permlab converts both ways.

    Attributes:
        outputs: The number of classes, or 1 for a regression.
        max_length: The length of the longest training, validation or test row.
        vocab_size: The number of token ids, for inputs (B, N).
        fields: The number of ids in each of F categorical fields, for inputs (B, N, F).
        features: The number F of numeric features, for inputs (B, N, F).
        regression: Whether the target is a number and not a class.
        input_mean: What is subtracted from the features: one value for each, or one for all.
        input_scale: What they are then divided by.
        target_mean: What is subtracted from a regression target.
        target_scale: What it is then divided by.
        per_element: Whether each element has a target. Outputs are then (B, N, outputs), and targets (B, N).
        causal: Whether rows contain their own answers, so that no output may depend on a later element.
        by_loss: Whether the main score is the loss, as for a language model.
        coordinates: "time" or "coupled", if the last column of the inputs holds each element's position.
        time_unit: The time that counts as one step.
        ranking: Whether the classes are items, so many that the score is how high the true one ranks.
        positive: The class that binary metrics score.
        item_classes: For a ranking in which nobody takes an item twice: the class of each input id, or −1. The items
            that a row already has are then ranked last.
        level_channel: For a forecast: the feature whose mean in each row is subtracted from it and from the target.

    Example:
        >>> permlab.Spec(outputs=2, max_length=10, vocab_size=20).sizes
        (20,)
    """

    outputs: int
    max_length: int
    vocab_size: int | None = None
    fields: tuple[int, ...] | None = None
    features: int | None = None
    regression: bool = False
    input_mean: tuple[float, ...] = (0.0,)
    input_scale: tuple[float, ...] = (1.0,)
    target_mean: float = 0.0
    target_scale: float = 1.0
    per_element: bool = False
    causal: bool = False
    by_loss: bool = False
    coordinates: str | None = None
    time_unit: float = 1.0
    ranking: bool = False
    positive: int = 1
    item_classes: tuple[int, ...] | None = field(default=None, repr=False)
    level_channel: int | None = None

    @property
    def is_standardised(self) -> bool:
        """Whether the model's inputs or outputs are in other units than the task's."""
        has_shift = any(self.input_mean) or self.target_mean != 0
        return has_shift or {*self.input_scale, self.target_scale} != {1}

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of ids in each categorical field. It is empty if elements have only numbers."""
        if self.fields:
            return tuple(self.fields)
        return (self.vocab_size,) if self.vocab_size else ()


class Batch(NamedTuple):
    """Some rows of a task, padded to one length.

    Attributes:
        inputs: (B, N, ...), as the task's `Spec` describes them.
        valid: (B, N), true for real elements and false for padding.
        target: (B,), or (B, N) if each element has a target.

    Example:
        >>> batch = permlab.Batch(torch.tensor([[4, 7, 0]]), torch.tensor([[True, True, False]]), torch.tensor([1]))
        >>> batch.rows
        1
    """

    inputs: Tensor
    valid: Tensor
    target: Tensor

    @property
    def rows(self) -> int:
        """The number of rows."""
        return len(self.target)

    def select(self, rows: slice | Tensor) -> Batch:
        """Return some of the rows, without the padding at the end that none of them needs."""
        valid = self.valid[rows]
        end = int(valid.any(0).nonzero()[-1]) + 1
        target = self.target[rows, :end] if self.target.ndim > 1 else self.target[rows]
        return Batch(self.inputs[rows, :end], valid[:, :end], target)

    def cut(self, length: int) -> Batch:
        """Crop the rows to the `length` consecutive positions that hold the most real elements."""
        if self.valid.shape[1] <= length:
            return self
        first = int(self.valid.sum(0).unfold(0, length, 1).sum(1).argmax())
        return Batch(*(part[:, first : first + length] if part.ndim > 1 else part for part in self))

    def masked(self) -> Batch:
        """Return this batch with the targets of its padding marked as unscored."""
        if self.target.ndim > 1:
            return self._replace(target=self.target.masked_fill(~self.valid, UNSCORED))
        return self

    def passes(self) -> list[Batch]:
        """Divide the rows, in their order, into batches that are small enough for one forward pass."""
        size = rows_per_pass(self.valid.shape[1])
        return [self.select(slice(first, first + size)) for first in range(0, self.rows, size)]

    def by_length(self) -> list[Batch]:
        """Divide the rows into batches of similar length, so that one long row does not make all others costly."""
        if self.rows * self.valid.shape[1] ** 2 <= _PAIRS_PER_PASS:
            return [self]
        octaves = self.valid.sum(1).float().log2().ceil()
        return [self.select(octaves == octave) for octave in octaves.unique()]
