"""What data and models agree on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

MAX_LENGTH = 8192
UNSCORED = -100  # as the target of an element
# Attention holds rows × length² scores per head, so that product is what a forward pass must bound.
PAIRS_PER_PASS = 2**20
_ELEMENTS_PER_PASS = 2560  # more would not fit a core's cache, and be slower


def rows_per_pass(length: int) -> int:
    """How many rows of this length to evaluate at once."""
    return max(1, min(256, _ELEMENTS_PER_PASS // length, PAIRS_PER_PASS // length**2))


@dataclass(frozen=True, kw_only=True)
class Spec:
    """The shape of a task. One of `vocab_size`, `fields` and `features` is set, or the last two.

    With both, an element mixes categories and numbers: inputs are reals, its ids first and then its features.

    Models get real features standardised by `input_mean` and `input_scale`, and predict a regression
    target standardised by `target_mean` and `target_scale`. permlab converts both ways.

    Example:
        >>> permlab.Spec(outputs=2, max_length=10, vocab_size=20).sizes
        (20,)
    """

    outputs: int  # classes, or 1 for regression
    max_length: int  # the longest row of the training, validation and test splits
    vocab_size: int | None = None  # inputs are (B, N) token ids
    fields: tuple[int, ...] | None = None  # inputs are (B, N, F) ids; the size of each field
    features: int | None = None  # inputs are (B, N, F) reals
    regression: bool = False
    input_mean: tuple[float, ...] = (0.0,)
    input_scale: tuple[float, ...] = (1.0,)
    target_mean: float = 0.0
    target_scale: float = 1.0
    per_element: bool = False  # outputs are (B, N, outputs), and targets (B, N)
    causal: bool = False  # rows hold their own answers, so no output may depend on a later element
    by_loss: bool = False  # the score is the loss, as for a language model
    coordinates: str | None = None  # "time" or "coupled": inputs have a last column with each element's position
    time_unit: float = 1.0  # what a model takes for one step in time
    ranking: bool = False  # the classes are items, so many that the score is how high the true one ranks
    positive: int = 1  # the class that binary metrics score
    # In a ranking where nobody takes an item twice: each input id's class, or −1. A row's own items then rank last.
    item_classes: tuple[int, ...] | None = field(default=None, repr=False)
    level_channel: int | None = None  # in a forecast: this feature and the target are taken less its mean in the row

    @property
    def is_standardised(self) -> bool:
        """Whether the model gets other values, or predicts in other units, than the task has."""
        has_shift = any(self.input_mean) or self.target_mean != 0
        return has_shift or {*self.input_scale, self.target_scale} != {1}

    @property
    def sizes(self) -> tuple[int, ...]:
        """How many ids each field of an element has. There are none if it is made of numbers alone."""
        return tuple(self.fields or ([self.vocab_size] if self.vocab_size else []))


class Batch(NamedTuple):
    """Rows of a task: `inputs` (B, N, ...), `valid` (B, N), true for real elements, and `target` (B,) or (B, N).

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
        """How many rows there are."""
        return len(self.target)

    def select(self, rows: slice | Tensor) -> Batch:
        """Some of the rows, without the padding that none of them needs."""
        valid = self.valid[rows]
        end = int(valid.any(0).nonzero()[-1]) + 1
        target = self.target[rows, :end] if self.target.ndim > 1 else self.target[rows]
        return Batch(self.inputs[rows, :end], valid[:, :end], target)

    def cut(self, length: int) -> Batch:
        """The `length` neighbouring columns that hold the most real elements, on whichever side the padding is."""
        if self.valid.shape[1] <= length:
            return self
        first = int(self.valid.sum(0).unfold(0, length, 1).sum(1).argmax())
        return Batch(*(part[:, first : first + length] if part.ndim > 1 else part for part in self))

    def masked(self) -> Batch:
        """The same, with no target scored in the padding."""
        return self._replace(target=self.target.masked_fill(~self.valid, UNSCORED)) if self.target.ndim > 1 else self

    def passes(self) -> list[Batch]:
        """The same rows in the same order, in pieces that are small enough to evaluate."""
        size = rows_per_pass(self.valid.shape[1])
        return [self.select(slice(first, first + size)) for first in range(0, self.rows, size)]

    def by_length(self) -> list[Batch]:
        """The rows in pieces of similar length, so that one long row does not make all the others costly."""
        if self.rows * self.valid.shape[1] ** 2 <= PAIRS_PER_PASS:
            return [self]
        octaves = self.valid.sum(1).float().log2().ceil()
        return [self.select(octaves == octave) for octave in octaves.unique()]
