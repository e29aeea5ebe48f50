"""The model under audit: how it can be called, and what its outputs' axes mean. All found by trying."""

import torch
from torch import Generator, Tensor

from permlab.errors import SettingError, describe
from permlab.symmetry.example import WHAT_TO_PASS, Example, Rows, take
from permlab.symmetry.outputs import Axes, axes_that_follow, comparable, tensors_in
from permlab.symmetry.probes import probe_rows
from permlab.symmetry.sandbox import Sandbox

MOST_CASES = 256


class Subject:
    """Gives the model's outputs for cases.

    A case is one probe row, and many share a call. Once `couple` is called, a case is a whole batch with a call
    to itself: that is for models whose output for a row depends on its place in the batch or on its neighbours.
    """

    def __init__(self, sandbox: Sandbox, example: Example, seed: int) -> None:
        self.sandbox = sandbox
        self.example = example
        self.length = len(example.slots)
        self.calls = 0
        try:
            first = self.call(example.rows)
        except Exception as error:
            raise SettingError(f"The model raised on the example ({describe(error)}). {WHAT_TO_PASS}") from error
        if not first:
            raise SettingError("The model returned no tensor. Wrap it in a function that returns the tensor to audit.")
        self.finite = all(bool(output.isfinite().all()) for output in first)
        sandbox.use_float64_if(lambda: self.call(example.rows))
        self._spare = torch.arange(example.size)  # rows for a call of the example's own batch size
        self.rows = probe_rows(
            example,
            MOST_CASES + example.size + 8,
            Generator().manual_seed(seed),
            lambda rows: self.attempt(take(rows, self._spare)) is not None,
        )
        self.case_size = 1
        self.coupled = False
        self._find_axes(first)

    def call(self, rows: Rows, seed: int = 0) -> list[Tensor]:
        self.calls += 1
        return tensors_in(self.sandbox.call(*self.example.arguments(rows), seed))

    def attempt(self, rows: Rows) -> list[Tensor] | None:
        """The outputs, or None if the model does not take such rows."""
        try:
            return self.call(rows)
        except Exception:
            return None

    def _find_axes(self, first: list[Tensor]) -> None:
        size, width = self.example.size, self.example.width
        other_size = 3 if size == 2 else 2
        resized = self.attempt(take(self.rows, slice(other_size)))
        shortened = self.attempt(self.example.cut(take(self.rows, self._spare), width - 1))
        self.takes_any_batch = resized is not None and len(resized) == len(first)
        self.takes_any_length = shortened is not None and len(shortened) == len(first)
        self.axes: list[Axes] = []
        for index, output in enumerate(first):
            if resized and self.takes_any_batch:
                batch = next(iter(axes_that_follow(output, resized[index], (size, other_size))), None)
            else:
                batch = 0 if output.shape[:1] == (size,) else None
            if shortened and self.takes_any_length:
                sequence = axes_that_follow(output, shortened[index], (width, width - 1))
            else:
                sequence = self.axis_of_length(output, batch)
            self.axes.append(Axes(batch, sequence))
        self.shapes = [output.shape for output in first]
        if not self.takes_any_batch or any(axes.batch is None for axes in self.axes):
            self.couple()

    def axis_of_length(self, output: Tensor | torch.Size, batch: int | None) -> tuple[int, ...]:
        """The first axis that is as long as the rows, if there is one."""
        shape = output.shape if isinstance(output, Tensor) else output
        return tuple(axis for axis, size in enumerate(shape) if size == self.example.width and axis != batch)[:1]

    def couple(self) -> None:
        self.coupled = True
        self.case_size = 4 if self.takes_any_batch else self.example.size

    def per_row(self, rows: Rows, slots: Tensor | None = None, seed: int = 0) -> list[Tensor]:
        """The comparable outputs of one call, at `slots` or else at the example's real positions."""
        slots = self.example.slots if slots is None else slots
        return [comparable(output, axes, slots) for output, axes in zip(self.call(rows, seed), self.axes, strict=True)]

    def rows_of(self, cases: Tensor, orders: Tensor) -> Rows:
        index = (cases[:, None] + torch.arange(self.case_size)).flatten()
        return self.example.rearranged(take(self.rows, index), orders.repeat_interleave(self.case_size, 0))

    def outputs(self, cases: Tensor, orders: Tensor | None = None) -> list[Tensor]:
        """Each output as (cases, *positions, features), with case k rearranged by `orders[k]`."""
        if orders is None:
            orders = torch.arange(self.length).expand(len(cases), -1)
        step = 1 if self.coupled else self._rows_per_call()
        parts = [self.per_row(self.rows_of(*part)) for part in zip(cases.split(step), orders.split(step), strict=True)]
        if self.coupled:
            parts = [[output.movedim(0, -1).flatten(-2)[None] for output in part] for part in parts]
        return [torch.cat(outputs) for outputs in zip(*parts, strict=True)]

    def _rows_per_call(self) -> int:
        """A number that does not fall with length until memory requires it, so that calls grow linearly."""
        width = self.example.width
        by_output = 2**25 * self.example.size // sum(shape.numel() for shape in self.shapes)
        return max(1, min(128 if width <= 12 else 8, 2**21 // width**2, by_output))
