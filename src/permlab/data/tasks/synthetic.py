"""The base classes of tasks that draw their own rows, with coupled positions for those that define them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Generator, Tensor

from permlab.data.protocol import DataSettings, Splits
from permlab.errors import SettingError
from permlab.scoring.objective import objective_of
from permlab.seeds import derive_seed
from permlab.settings import check_limits
from permlab.spec import MAX_LENGTH, UNSCORED, Batch, Spec

# Training rows are drawn a chunk at a time, so memory does not grow with the budget.
_CHUNK_ELEMENTS = 2**18
_MAX_PARTS = 8  # of a row with coupled positions

Coupling = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class SyntheticTask(ABC):
    """A task that is defined by `spec`, `draw` and `label`, at any length.

    Training lengths are uniform from `min_length` to `length`. Every training row is a fresh draw.

    For `positions=coupled`, add a method `coupling(indices, lengths)`. It gets the indices (1, N) and each row's number
    of elements (B, 1). It returns each token's position, and the part of the row that it is in, from 0 to 7.

    Args:
        length: The greatest length of a training row.
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.

    Example:
        >>> class FirstValue(data.SyntheticTask):
        ...     spec = permlab.Spec(outputs=1, max_length=10, features=1, regression=True)
        ...     def draw(self, rows, length, generator):
        ...         return torch.rand(rows, length, 1, generator=generator)
        ...     def label(self, inputs):
        ...         return inputs[:, 0, 0]
        >>> FirstValue().sample(4, torch.Generator()).inputs.shape
        torch.Size([4, 10, 1])
    """

    twins = False  # whether rows 2k and 2k + 1 of a draw belong together
    one_length_a_batch = False  # whether all rows of a training batch have one length, which saves padding
    shortest = 1  # the shortest row that the task is defined for

    def __init__(self, length: int = 10, min_length: int | None = None, test_lengths: Sequence[int] = ()) -> None:
        check_limits("task/shared/drawn", length=length, min_length=min_length, test_lengths=test_lengths)
        self.length = length
        self.min_length = min_length or length
        self.test_lengths = tuple(test_lengths)
        if min([self.min_length, *test_lengths]) < self.shortest:
            raise SettingError(
                f"{type(self).__name__} needs rows of at least {self.shortest} elements: "
                "raise task.length, task.min_length or task.test_lengths."
            )
        longest = self.row_length(max([length, *test_lengths]))
        if longest > MAX_LENGTH:
            raise SettingError(
                f"{type(self).__name__} would have rows of {longest:,} elements, past the limit of {MAX_LENGTH:,}: "
                "lower task.length or task.test_lengths."
            )

    def row_length(self, length: int) -> int:
        """Return the number of elements in a row of this `length`, which is more if it has blanks for an answer."""
        return length

    @property
    @abstractmethod
    def spec(self) -> Spec:
        """The shape of the inputs and outputs."""

    @abstractmethod
    def draw(self, rows: int, length: int, generator: Generator) -> Tensor:
        """Return unpadded inputs (rows, row_length, ...), using no randomness but `generator`. `rows` is even."""

    @abstractmethod
    def label(self, inputs: Tensor) -> Tensor:
        """Return the targets of unpadded inputs: (rows,), or (rows, row_length) with `spec.per_element`."""

    def sample(self, rows: int, generator: Generator, length: int | None = None, together: int = 2) -> Batch:
        """Draw and label a padded batch of the training lengths, or of `length` if that is given.

        Each `together` consecutive rows have one length, and `rows` is rounded up to a multiple of that.
        """
        shortest = length or self.min_length
        longest = length or self.length
        lengths = torch.randint(shortest, longest + 1, (math.ceil(rows / together),), generator=generator)
        lengths = lengths.repeat_interleave(together)

        spec = self.spec
        has_classes = objective_of(spec).has_classes
        columns = spec.features or len(spec.fields or ())
        element_shape = (columns,) if columns else ()
        valid = torch.zeros(len(lengths), self.row_length(longest), dtype=torch.bool)
        inputs = torch.zeros(valid.shape + element_shape, dtype=torch.float32 if spec.features else torch.long)
        target_shape = valid.shape if spec.per_element else lengths.shape
        target = torch.full(target_shape, UNSCORED, dtype=torch.long if has_classes else torch.float32)

        for size in lengths.unique().tolist():
            chosen = lengths == size
            count = int(chosen.sum())
            end = self.row_length(size)
            shape = (count + count % 2, end)
            drawn = self.draw(shape[0], size, generator)
            inputs[chosen, :end] = self._checked("draw", drawn, shape + element_shape, inputs)[:count]
            labels = self._checked("label", self.label(drawn), shape[: target.ndim], target)
            (target[:, :end] if spec.per_element else target)[chosen] = labels[:count]
            valid[chosen, :end] = True

        scored = target[target != UNSCORED] if spec.per_element else target
        if has_classes and not (len(scored) and 0 <= scored.min() <= scored.max() < spec.outputs):
            raise SettingError(f"task: label must return classes from 0 to {spec.outputs - 1}, as its spec says.")
        return Batch(inputs, valid, target)

    def splits(self, settings: DataSettings) -> Splits:
        """Draw the training, validation and test rows, each from a random stream of its own."""
        test = self.sample(settings.test_rows, _generator(settings, "test"))
        test_lengths = self.test_lengths
        if test_lengths and self.min_length < self.length:  # a curve by length needs a point at exactly `length`
            test_lengths = (self.length, *test_lengths)
        by_length = {
            length: self.sample(settings.length_rows, _generator(settings, "length", length), length)
            for length in test_lengths
        }
        splits = Splits(
            spec=self.spec,
            train=partial(self._training_batches, settings),
            train_rows=settings.steps * settings.batch_size,
            validation=[self.sample(settings.validation_rows, _generator(settings, "validation"))],
            test=[test],
            test_groups=torch.arange(test.rows) // 2 if self.twins else None,
            lengths={length: [batch] for length, batch in by_length.items()},
            length_groups={length: torch.arange(batch.rows) // 2 for length, batch in by_length.items() if self.twins},
        )
        coupling = getattr(self, "coupling", None)
        return _coupled(splits, coupling) if coupling and settings.coordinates == "coupled" else splits

    def _training_batches(self, settings: DataSettings, step: int) -> Iterator[Batch]:
        size = settings.batch_size
        per_chunk = max(1, _CHUNK_ELEMENTS // (size * self.row_length(self.length)))
        for first in range(step - step % per_chunk, settings.steps, per_chunk):
            count = min(per_chunk, settings.steps - first)
            together = {"together": size} if self.one_length_a_batch else {}  # a subclass's `sample` may lack it
            chunk = self.sample(count * size, _generator(settings, "train", first), **together)
            shuffler = Generator().manual_seed(derive_seed(settings.order_seed, "order", first))
            for index in torch.randperm(count, generator=shuffler).tolist()[max(0, step - first) :]:
                yield chunk.select(slice(index * size, (index + 1) * size))

    def _checked(self, method: str, values: Tensor, shape: tuple[int, ...], like: Tensor) -> Tensor:
        """Return what `method` gave in the dtype of `like`, unless its shape is wrong or it would lose fractions."""
        if not isinstance(values, Tensor) or values.shape != shape:
            raise SettingError(f"task: {type(self).__name__}.{method} must return a tensor of shape {shape}.")
        if values.is_floating_point() and not like.is_floating_point() and not values.equal(values.round()):
            remedy = "features" if method == "draw" else "regression=True"
            raise SettingError(f"task: {type(self).__name__}.{method} returns fractions, so set {remedy} in its spec.")
        return values.to(like.dtype)


def _generator(settings: DataSettings, *name: int | str) -> Generator:
    return Generator().manual_seed(derive_seed(settings.seed, *name))


class TokenTask(SyntheticTask):
    """A yes-or-no question about rows of integers below `vocab_size`. Rows are uniform unless `draw` is replaced.

    Args:
        length: The greatest length of a training row.
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.
        vocab_size: The number of different tokens.

    Example:
        >>> class StartsHigh(data.TokenTask):
        ...     def label(self, inputs):
        ...         return (inputs[:, 0] > inputs[:, -1]).long()
        >>> StartsHigh(length=6).sample(4, torch.Generator()).inputs.shape
        torch.Size([4, 6])
    """

    def __init__(
        self, length: int = 10, min_length: int | None = None, test_lengths: Sequence[int] = (), vocab_size: int = 20
    ) -> None:
        super().__init__(length, min_length, test_lengths)
        check_limits("task/shared/drawn", vocab_size=vocab_size)
        self.vocab_size = vocab_size

    @property
    def spec(self) -> Spec:
        return Spec(outputs=2, max_length=self.length, vocab_size=self.vocab_size)

    def draw(self, rows: int, length: int, generator: Generator) -> Tensor:
        return torch.randint(self.vocab_size, (rows, length), generator=generator)


def _coupled(splits: Splits, coupling: Coupling) -> Splits:
    """Append two columns to each token: its part of the row, and its coupled position (Cho et al., 2024)."""
    if not splits.spec.sizes or splits.spec.features:
        raise SettingError("task: positions=coupled needs rows of tokens, with no numeric features.")
    couple = partial(_with_positions, coupling)
    return replace(
        splits,
        spec=replace(splits.spec, vocab_size=None, fields=(*splits.spec.sizes, _MAX_PARTS), coordinates="coupled"),
        train=partial(_mapped_batches, couple, splits.train),
        validation=list(map(couple, splits.validation)),
        test=list(map(couple, splits.test)),
        lengths={length: list(map(couple, batches)) for length, batches in splits.lengths.items()},
    )


def _mapped_batches(
    change: Callable[[Batch], Batch], train: Callable[[int], Iterator[Batch]], step: int
) -> Iterator[Batch]:
    return map(change, train(step))


def _with_positions(coupling: Coupling, batch: Batch) -> Batch:
    inputs, valid, _ = batch
    found = coupling(torch.arange(valid.shape[1])[None], valid.sum(1, keepdim=True))
    positions, parts = (each.expand_as(valid).masked_fill(~valid, 0) for each in found)
    if positions.min() < 0 or not 0 <= parts.min() <= parts.max() < _MAX_PARTS:
        raise SettingError(f"task: coupling must give positions from 0, and parts from 0 to {_MAX_PARTS - 1}.")
    return batch._replace(inputs=torch.dstack([inputs, parts, positions]))
