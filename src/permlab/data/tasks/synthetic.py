"""Tasks that draw their own rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Generator, Tensor

from permlab.data.tasks.coupling import coupled
from permlab.data.tasks.protocol import DataSettings, Splits
from permlab.errors import SettingError
from permlab.scoring.objective import objective_of
from permlab.seeds import derive_seed
from permlab.settings import check_limits
from permlab.spec import MAX_LENGTH, UNSCORED, Batch, Spec

# Training rows are drawn a chunk at a time, so memory does not grow with the budget.
_CHUNK_ELEMENTS = 2**18


class SyntheticTask(ABC):
    """A task that is defined by `spec`, `draw` and `label`, at any length.

    Training lengths are uniform from `min_length` to `length`. Every training row is a fresh draw. For
    `positions=coupled`, add a method `coupling(places, lengths)`.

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
    one_length_a_batch = False  # whether a training batch's rows share their length, which saves the padding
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
        if (longest := self.row_length(max([length, *test_lengths]))) > MAX_LENGTH:
            raise SettingError(
                f"{type(self).__name__} would have rows of {longest:,} elements, past the limit of {MAX_LENGTH:,}: "
                "lower task.length or task.test_lengths."
            )

    def row_length(self, length: int) -> int:
        """How many elements a row has, if that is more than its `length`, as with places for an answer."""
        return length

    @property
    @abstractmethod
    def spec(self) -> Spec:
        """The shape of the inputs and outputs."""

    @abstractmethod
    def draw(self, rows: int, length: int, generator: Generator) -> Tensor:
        """Inputs (rows, row_length, ...) with no padding, using `generator` alone. `rows` is even."""

    @abstractmethod
    def label(self, inputs: Tensor) -> Tensor:
        """The target of inputs that have no padding: (rows,), or with `spec.per_element`, (rows, row_length)."""

    def sample(self, rows: int, generator: Generator, length: int | None = None, together: int = 2) -> Batch:
        """Labelled, padded rows of the training lengths, or else of `length`. An odd count is rounded up.

        Each run of `together` rows has one length.
        """
        low, high = (length, length) if length else (self.min_length, self.length)
        lengths = torch.randint(low, high + 1, (-(-rows // together),), generator=generator).repeat_interleave(together)
        spec, width = self.spec, self.row_length(high)
        has_classes = objective_of(spec).has_classes
        element = spec.features or (spec.fields and len(spec.fields))
        shape = (element,) if element else ()
        inputs = torch.zeros(len(lengths), width, *shape, dtype=torch.float32 if spec.features else torch.long)
        target = torch.zeros(len(lengths), dtype=torch.long if has_classes else torch.float32)
        target = torch.full((len(lengths), width), UNSCORED) if spec.per_element else target
        valid = torch.zeros(len(lengths), width, dtype=torch.bool)
        for size in lengths.unique().tolist():
            chosen, end = lengths == size, self.row_length(size)
            count = int(chosen.sum())
            even = count + count % 2
            drawn = self._checked("draw", self.draw(even, size, generator), (even, end, *shape), inputs)
            labels = self._checked("label", self.label(drawn), (even, end) if spec.per_element else (even,), target)
            inputs[chosen, :end], valid[chosen, :end] = drawn[:count].to(inputs.dtype), True
            (target[:, :end] if spec.per_element else target)[chosen] = labels[:count].to(target.dtype)
        scored = target[target != UNSCORED] if spec.per_element else target
        if has_classes and not (len(scored) and 0 <= scored.min() <= scored.max() < spec.outputs):
            raise SettingError(f"task: label must return classes from 0 to {spec.outputs - 1}, as its spec says.")
        return Batch(inputs, valid, target)

    def splits(self, settings: DataSettings) -> Splits:
        """Training, validation and test rows, each from a stream of its own."""
        test = self.sample(settings.test_rows, _stream(settings, "test"))
        test_lengths = self.test_lengths
        if test_lengths and self.min_length < self.length:  # a curve by length needs the score at `length` alone
            test_lengths = (self.length, *test_lengths)
        by_length = {
            length: self.sample(settings.length_rows, _stream(settings, "length", length), length)
            for length in test_lengths
        }
        splits = Splits(
            spec=self.spec,
            train=partial(self._training_batches, settings),
            train_rows=settings.steps * settings.batch_size,
            validation=[self.sample(settings.validation_rows, _stream(settings, "validation"))],
            test=[test],
            test_groups=torch.arange(test.rows) // 2 if self.twins else None,
            lengths={length: [batch] for length, batch in by_length.items()},
            length_groups={length: torch.arange(batch.rows) // 2 for length, batch in by_length.items() if self.twins},
        )
        coupling = getattr(self, "coupling", None)
        return coupled(splits, coupling) if coupling and settings.coordinates == "coupled" else splits

    def _training_batches(self, settings: DataSettings, step: int) -> Iterator[Batch]:
        size = settings.batch_size
        per_chunk = max(1, _CHUNK_ELEMENTS // (size * self.row_length(self.length)))
        for first in range(step - step % per_chunk, settings.steps, per_chunk):
            count = min(per_chunk, settings.steps - first)
            together = {"together": size} if self.one_length_a_batch else {}  # a subclass may replace `sample`
            chunk = self.sample(count * size, _stream(settings, "train", first), **together)
            shuffler = Generator().manual_seed(derive_seed(settings.order_seed, "order", first))
            for index in torch.randperm(count, generator=shuffler).tolist()[max(0, step - first) :]:
                yield chunk.select(slice(index * size, (index + 1) * size))

    def _checked(self, method: str, values: Tensor, shape: tuple[int, ...], like: Tensor) -> Tensor:
        if not isinstance(values, Tensor) or values.shape != shape:
            raise SettingError(f"task: {type(self).__name__}.{method} must return a tensor of shape {shape}.")
        if values.is_floating_point() and not like.is_floating_point() and not values.equal(values.round()):
            remedy = "features" if method == "draw" else "regression=True"
            raise SettingError(f"task: {type(self).__name__}.{method} returns fractions, so set {remedy} in its spec.")
        return values


def _stream(settings: DataSettings, *name: int | str) -> Generator:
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
