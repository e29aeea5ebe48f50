"""Calling the model on probe rows, and bringing whatever it returns into one form that can be compared."""

import math
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from permlab.errors import SettingError, describe
from permlab.seeds import derive_seed
from permlab.symmetry.audit.example import Example
from permlab.symmetry.guard import Sandbox
from permlab.symmetry.inputs.elements import WHAT_TO_PASS
from permlab.symmetry.inputs.tensors import NamedTensors, take

MAX_CASES = 256
FIRST_RANDOM_ROW = 8  # of the probe rows. The example's own tensors come before it

# About what the preparation and the first permutations take, if calls need not be saved.
_USUAL_CALLS = 64
_USUAL_ROWS = 512
_MAX_VALUES = 2**25  # in all probe rows together, and in the outputs of one call
_MAX_CACHED_VALUES = 4096
_MAX_FEATURES = 256


class OutputAxes(NamedTuple):
    """One way to interpret an output tensor of the model.

    Attributes:
        output: Which of the model's output tensors it is.
        batch: The axis that runs over rows, if there is one.
        sequence: The axes that run over positions, and so should be reordered with the input.
        class_tokens: How many further entries come before the positions on those axes.
        is_flattened: Whether rows and positions share one axis, which must first be split in two.
        holds_positions: Whether its values are positions in the row, such as the index of a chosen option.
        is_sorted: Whether its values are sorted before they are compared.
        has_odd_shape: Whether its shape depends on the rows' length in a way that leaves the axes in doubt.
        is_evidence: Whether a change in it shows that the model sees order.
    """

    output: int
    batch: int | None
    sequence: tuple[int, ...] = ()
    class_tokens: int = 0
    is_flattened: bool = False
    holds_positions: bool = False
    is_sorted: bool = False
    has_odd_shape: bool = False
    is_evidence: bool = True

    @property
    def is_equivariant(self) -> bool:
        return bool(self.sequence) or self.holds_positions


class AuditedModel:
    """The model under audit, which gives comparable outputs for numbered test cases.

    A case is one probe row, and many cases share a call. If a row's output may depend on the rest of its batch, a case
    is a whole batch with a call of its own: see `use_whole_batches`.

    Attributes:
        saves_calls: Whether calls are scarce or expensive. The audit then skips the checks for a dependence on the
            batch, and uses whole batches from the start.
        only_reorders: Whether the probe rows are all reorderings of the example's, with no random values.
        takes_any_batch: Whether the model took batches of other sizes.
        takes_any_length: Whether the model took shorter rows.
        small_batch: The numbers of a few probe rows that the model takes in one call.
        first_outputs: The output tensors for the example itself.
        shapes: The shapes of the output tensors for a few probe rows.
        measured_axes: The axes of each output tensor, as far as other batch sizes and lengths showed them.
        axes: The interpretations that are compared, which `choose_axes` sets. An output tensor may have two.
    """

    def __init__(self, sandbox: Sandbox, example: Example, seed: int, saves_calls: bool = False) -> None:
        self.sandbox = sandbox
        self.example = example
        self.whole_batches = False
        self.rows_per_case = 1
        self._cache: dict[object, list[Tensor]] = {}

        rows = example.rows if example.has_batch else take(example.rows, example.own_rows[:1])
        try:
            self.first_outputs = outputs = self.call(rows)
        except Exception as error:
            raise SettingError(f"The model raised on the example ({describe(error)}). {WHAT_TO_PASS}") from error
        if not outputs:
            raise SettingError("The model returned no tensor. Wrap it in a function that returns the tensor to audit.")
        self.is_finite = all(output.isfinite().all() for output in outputs)
        self.has_nan = any(output.isnan().any() for output in outputs)

        batch_size = len(rows[example.main])
        self._make_probes(batch_size, seed)
        self.saves_calls = saves_calls or not example.tensors or not sandbox.budget.affords(_USUAL_CALLS, _USUAL_ROWS)
        self._measure_axes(batch_size)  # before float64, since a model may cache a table for each length that it meets
        sandbox.use_float64_if(lambda: self.outputs(torch.arange(1)))

    def _make_probes(self, batch_size: int, seed: int) -> None:
        example = self.example
        values_per_row = sum(values[0].numel() for values in example.rows.values())
        self._probe_count = 2 * batch_size + 16 + min(MAX_CASES, max(16, _MAX_VALUES // values_per_row))
        shuffled = example.shuffled_rows(self._probe_count, Generator().manual_seed(derive_seed(seed, "orders")))
        drawn = example.random_rows(
            shuffled, Generator().manual_seed(seed), lambda rows: self._try_call(take(rows, slice(batch_size)))
        )
        if drawn and example.drawable and not self._try_call(take(drawn, _random_rows(batch_size))):
            drawn = None
        self._probes = drawn or shuffled
        self.only_reorders = not drawn

    def _measure_axes(self, batch_size: int) -> None:
        """Find each output's batch and sequence axes, by how its shape changes with fewer rows and shorter rows."""
        example = self.example
        outputs = self.first_outputs
        of_two_rows = []
        if self.saves_calls:
            if batch_size > 1 and (of_one_row := self._try_call(self.rows(_random_rows(1)))):
                batch_size = 1
                outputs = of_one_row
        elif example.has_batch:
            two, three = (self._try_call(self.rows(_random_rows(count))) for count in (2, 3))
            if two and len(two) == len(three):
                batch_size = 3
                outputs = three
                of_two_rows = two
        self.takes_any_batch = bool(of_two_rows)
        self.small_batch = _random_rows(4 if of_two_rows else batch_size)

        of_shorter_rows = []
        if example.tensors:
            of_shorter_rows = self._try_call(example.tensors.shortened(self.rows(_random_rows(batch_size))))
        self.takes_any_length = len(of_shorter_rows) == len(outputs)

        self.axes = self.measured_axes = list[OutputAxes]()
        for index, output in enumerate(outputs):
            if of_two_rows:
                batch_axis = min(_resized_axes(output, of_two_rows[index], 3, 2), default=None)
            else:
                batch_axis = 0 if example.has_batch and output.shape[:1] == (batch_size,) else None
            axes = OutputAxes(index, batch_axis)
            if self.takes_any_length:
                axes = _with_sequence_axes(axes, output, of_shorter_rows[index], batch_size, example.width)
            self.axes.append(axes)
            if not of_two_rows or axes.batch is None:
                self.use_whole_batches()

        self.shapes = [output.shape for output in outputs]
        self._typical_sizes = list(map(_typical_size, outputs))
        # Until memory requires it, this does not fall with the length, so that the number of calls grows linearly.
        usual = 128 if example.width <= 12 else 8
        fit_in_memory = min(2**21 // example.width**2, _MAX_VALUES * batch_size // sum(map(torch.numel, outputs)))
        self._rows_per_call = max(1, min(usual, fit_in_memory))

    def use_whole_batches(self) -> None:
        """From now on, make each case a batch that has a call to itself."""
        self.whole_batches = True
        self.rows_per_case = len(self.small_batch)

    def rows(self, numbers: Tensor | list[int]) -> NamedTensors:
        """Return the probe rows with these numbers. Large rows are few, so the numbers wrap round."""
        return take(self._probes, torch.as_tensor(numbers) % self._probe_count)

    def rows_of(self, cases: Tensor, orders: Tensor) -> NamedTensors:
        """Return the rows of these cases, with those of case k reordered by `orders[k]`."""
        numbers = cases[:, None] + torch.arange(self.rows_per_case)
        return self.example.reordered(self.rows(numbers.flatten()), orders.repeat_interleave(self.rows_per_case, 0))

    def call(self, rows: NamedTensors, seed: int = 0, use_cache: bool = True) -> list[Tensor]:
        """Call the model once, and return its output tensors.

        Answers for rows that are not tensors are cached, because they have few orders and a call may cost money.
        """
        example = self.example
        sandbox = self.sandbox
        key = None
        if use_cache and not example.tensors:
            key = sandbox.conditions, seed, *(values.numpy().tobytes() for values in rows.values())
        if key in self._cache:
            return self._cache[key]
        output = sandbox.call(example.model_input(rows), seed=seed, rows=len(rows[example.main]))
        outputs = example.output_tensors(output, rows)
        sandbox.record_dtypes(outputs)
        if key and sum(map(torch.numel, outputs)) <= _MAX_CACHED_VALUES:
            self._cache[key] = outputs
        return outputs

    def _try_call(self, rows: NamedTensors) -> list[Tensor]:
        """Return the output tensors, or an empty list if the model raises on these rows."""
        with suppress(Exception):
            return self.call(rows)
        return []

    def outputs(self, cases: Tensor, orders: Tensor | None = None, use_cache: bool = True) -> list[Tensor]:
        """Return a (cases, *positions, features) tensor for each of `axes`. Case k is reordered by `orders[k]`."""
        if orders is None:
            orders = torch.arange(self.example.length).expand(len(cases), -1)
        cases_per_call = 1 if self.whole_batches else self._rows_per_call
        calls = []
        for rows in map(self.rows_of, cases.split(cases_per_call), orders.split(cases_per_call)):
            outputs = self.row_outputs(rows, use_cache=use_cache)
            if self.whole_batches:  # the rows of the batch become features of its one case
                outputs = [output.movedim(0, -1).flatten(-2)[None] for output in outputs]
            calls.append(outputs)
        return concatenated(calls)

    def row_outputs(
        self, rows: NamedTensors, positions: Tensor | None = None, seed: int = 0, use_cache: bool = True
    ) -> list[Tensor]:
        """Call the model once, and return a (rows, *positions, features) tensor for each of `axes`."""
        if len(rows[self.example.main]) == 1 and self.takes_any_batch and self._rows_per_call > 1:
            # A model that squeezes its output would lose the batch axis of a single row.
            return [output[:1] for output in self.row_outputs(take(rows, [0, 0]), positions, seed)]
        outputs = self.call(rows, seed, use_cache)
        return [self.comparable(outputs, axes, rows, positions) for axes in self.axes]

    def comparable(
        self, outputs: list[Tensor], axes: OutputAxes, rows: NamedTensors, positions: Tensor | None = None
    ) -> Tensor:
        """Return one of the `outputs` for `rows` as finite float64 values of shape (rows, *positions, features).

        The default `positions` are all but the padding. An output with no batch axis counts as one row.
        """
        example = self.example
        inputs = rows[example.main]
        if positions is None:
            positions = example.real_positions
        output = outputs[axes.output].detach().cpu()
        if axes.holds_positions:  # compare which elements they point at
            output = output.long()
            in_range = output.clamp(0, example.width - 1)
            output = inputs[0, in_range].where(output == in_range, output)
        if axes.is_flattened:
            output = output.unflatten(axes.batch, (len(inputs), -1))
        if output.is_complex():
            output = torch.view_as_real(output)

        for axis in axes.sequence:
            output = output.index_select(
                axis, torch.cat([positions + axes.class_tokens, torch.arange(axes.class_tokens)])
            )
        leading = axes.sequence if axes.batch is None else (axes.batch, *axes.sequence)
        output = output.movedim(leading, tuple(range(len(leading))))
        output = output.reshape(*output.shape[: len(leading)], -1).double().nan_to_num(0, 0, 0)
        if axes.is_sorted:
            output = output.sort().values

        # A few huge values, such as masked logits, would drown the rest, so they go on a log scale.
        limit = 32 * self._typical_sizes[axes.output]
        magnitudes = output.abs()
        if 0 < limit < magnitudes.max():
            logarithmic = output.sign() * limit * (1 + magnitudes.log() - math.log(limit))
            output = logarithmic.where(magnitudes > limit, output)
        features = output.size(-1)
        if features > _MAX_FEATURES:  # logits over a vocabulary would fill the memory
            output = output @ _random_projection(features)
        return output[None] if axes.batch is None else output


def _random_rows(count: int) -> list[int]:
    """Return the numbers of `count` probe rows that are not the example's own."""
    return list(range(FIRST_RANDOM_ROW, FIRST_RANDOM_ROW + count))


def _resized_axes(before: Tensor, after: Tensor, old_size: int, new_size: int) -> tuple[int, ...]:
    """Return the axes that have `old_size` in one tensor and `new_size` in the other."""
    sizes = zip(before.shape, after.shape, strict=False)
    return tuple(axis for axis, pair in enumerate(sizes) if pair == (old_size, new_size))


def _with_sequence_axes(axes: OutputAxes, output: Tensor, shorter: Tensor, batch_size: int, width: int) -> OutputAxes:
    """Add the sequence axes of `output`. `shorter` is the same output for rows with one position less."""
    sequence = _resized_axes(output, shorter, width, width - 1)
    if sequence:
        return axes._replace(sequence=sequence)
    axes = axes._replace(has_odd_shape=output.shape != shorter.shape)
    for axis in _resized_axes(output, shorter, batch_size * width, batch_size * (width - 1)):
        return axes._replace(batch=axis, sequence=(axis + 1,), is_flattened=True)
    for size in output.shape:
        sequence = _resized_axes(output, shorter, size, size - 1)
        if sequence and size > width:
            return axes._replace(sequence=sequence, class_tokens=size - width)
    return axes


def _typical_size(output: Tensor) -> float:
    """Return the median of the distinct non-zero magnitudes in an output, or 0 if there are none."""
    sizes = output.flatten()[:100_000].cpu().to(torch.complex128).abs().nan_to_num(0, 0, 0).unique()
    return float(sizes[sizes > 0].median()) if sizes.any() else 0.0


@lru_cache(maxsize=1)
def _random_projection(features: int) -> Tensor:
    """Return a matrix that reduces many features to 16. If any feature changes, so do these."""
    return torch.randn(features, 16, generator=Generator().manual_seed(0), dtype=torch.float64) / features**0.5


def concatenated(parts: list[list[Tensor]]) -> list[Tensor]:
    """Join lists of outputs into one list, by concatenating the rows of each output."""
    return list(map(torch.cat, zip(*parts, strict=True)))


def largest(values: Tensor) -> Tensor:
    """Return the largest magnitude in each row."""
    return values.abs().flatten(1).amax(1)


def change_from(reference: Tensor, output: Tensor, orders: Tensor) -> Tensor:
    """Return, for each row, how far the `output` for a reordered input is from what a blind model would give.

    A blind model gives the `reference`, which is the output for the original input, with its positions reordered too.
    Both tensors are in comparable form, where the positions that stay come after the movable ones.
    """
    count, length = orders.shape
    for axis in range(1, reference.ndim - 1):
        staying = torch.arange(length, reference.size(axis)).expand(count, -1)
        shape = [count] + [1] * (reference.ndim - 1)
        shape[axis] = -1
        reference = reference.take_along_dim(torch.cat([orders, staying], 1).view(shape), axis)
    return largest(output - reference)
