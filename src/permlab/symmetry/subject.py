"""The model under audit: how it can be called, and what its outputs' axes mean. All found by trying."""

import torch
from torch import Generator, Tensor

from permlab.errors import SettingError, describe
from permlab.symmetry.example import WHAT_TO_PASS, Example, Rows, take
from permlab.symmetry.outputs import Axes, Regrouping, axes_that_follow, comparable, regrouping, tensors_in, usual_size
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
        self.calls = 0
        self.case_size = 1
        self.coupled = False
        self._regroupings: dict[int, Regrouping] = {}
        try:
            first = self.call(example.rows)
        except Exception as error:
            raise SettingError(f"The model raised on the example ({describe(error)}). {WHAT_TO_PASS}") from error
        if not first:
            raise SettingError("The model returned no tensor. Wrap it in a function that returns the tensor to audit.")
        self.finite = all(bool(output.isfinite().all()) for output in first)
        self.has_nan = any(bool(output.isnan().any()) for output in first)
        if example.could_be_inverted and self._ignores(example.real, first) and not self._ignores(~example.real, first):
            example.invert_masks()
        self.length = len(example.slots)
        self.rows = probe_rows(
            example,
            MOST_CASES + 2 * example.size + 16,
            Generator().manual_seed(seed),
            lambda rows: self.attempt(take(rows, slice(example.size))) is not None,
        )
        self._find_axes(first)  # before float64, since a model may cache a table for each length that it meets
        sandbox.use_float64_if(lambda: self.call(example.rows))

    def call(self, rows: Rows, seed: int = 0) -> list[Tensor]:
        self.calls += 1
        outputs = tensors_in(self.sandbox.call(*self.example.arguments(rows), seed))
        size = len(rows[self.example.moving[0]])
        return [
            part
            for index, output in enumerate(outputs)
            for part in (self._regroupings[index](output, size) if index in self._regroupings else [output])
        ]

    def attempt(self, rows: Rows) -> list[Tensor] | None:
        """The outputs, or None if the model does not take such rows."""
        try:
            return self.call(rows)
        except Exception:
            return None

    def _ignores(self, places: Tensor, outputs: list[Tensor]) -> bool:
        """Whether the example's outputs stay the same with other elements at `places` (batch, width)."""
        rows = self.example.rows | {name: self.example.rows[name].clone() for name in self.example.moving}
        for name in self.example.moving:
            rows[name][places] = rows[name][~places][:1]
        return all(map(torch.equal, outputs, self.attempt(rows) or [torch.empty(0)]))

    def _find_axes(self, first: list[Tensor]) -> None:
        width = self.example.width
        two, three = (self.attempt(take(self.rows, slice(8, 8 + size))) for size in (2, 3))
        self.takes_any_batch = bool(two and three and len(two) == len(three))
        size = 3 if self.takes_any_batch else self.example.size
        usual = three if three and self.takes_any_batch else first
        shortened = self.attempt(self.example.cut(take(self.rows, slice(8, 8 + size)), width - 1)) or []
        self.takes_any_length = len(shortened) == len(usual)
        if self.takes_any_length and not self._regroupings:
            pairs = enumerate(zip(usual, shortened, strict=True))
            self._regroupings = {index: way for index, pair in pairs if (way := regrouping(*pair, size, width))}
            if self._regroupings:
                return self._find_axes(self.call(self.example.rows))
        self.axes: list[Axes] = []
        self.follows_length_oddly = bool(self._regroupings)  # then a wrong reading could pass for seeing order
        for index, output in enumerate(usual):
            if two and self.takes_any_batch:
                batch = next(iter(axes_that_follow(output, two[index], (3, 2))), None)
            else:
                batch = 0 if output.shape[:1] == (size,) else None
            sequence = axes_that_follow(output, shortened[index], (width, width - 1)) if self.takes_any_length else ()
            self.follows_length_oddly |= (
                self.takes_any_length and not sequence and output.shape != shortened[index].shape
            )
            self.axes.append(Axes(batch, sequence))
        self.shapes = [output.shape for output in usual]
        self._usual_sizes = list(map(usual_size, usual))
        by_output = 2**25 * size // sum(shape.numel() for shape in self.shapes)
        # It does not fall with length until memory requires it, so that the number of calls grows linearly.
        self._rows_per_call = max(1, min(128 if width <= 12 else 8, 2**21 // width**2, by_output))
        if not self.takes_any_batch or any(axes.batch is None for axes in self.axes):
            self.couple()

    def couple(self) -> None:
        self.coupled = True
        self.case_size = 4 if self.takes_any_batch else self.example.size

    def per_row(self, rows: Rows, slots: Tensor | None = None, seed: int = 0) -> list[Tensor]:
        """The comparable outputs of one call, at `slots` or else at the example's real positions."""
        slots, size = self.example.slots if slots is None else slots, len(rows[self.example.moving[0]])
        if (
            size == 1 and self.takes_any_batch and self._rows_per_call > 1
        ):  # a model that squeezes would lose its batch axis
            return [output[:1] for output in self.per_row(take(rows, [0, 0]), slots, seed)]
        triples = zip(self.call(rows, seed), self.axes, self._usual_sizes, strict=True)
        return [comparable(output, axes, slots, usual) for output, axes, usual in triples]

    def rows_of(self, cases: Tensor, orders: Tensor) -> Rows:
        index = (cases[:, None] + torch.arange(self.case_size)).flatten()
        return self.example.rearranged(take(self.rows, index), orders.repeat_interleave(self.case_size, 0))

    def outputs(self, cases: Tensor, orders: Tensor | None = None) -> list[Tensor]:
        """Each output as (cases, *positions, features), with case k rearranged by `orders[k]`."""
        if orders is None:
            orders = torch.arange(self.length).expand(len(cases), -1)
        step = 1 if self.coupled else self._rows_per_call
        parts = [self.per_row(self.rows_of(*part)) for part in zip(cases.split(step), orders.split(step), strict=True)]
        if self.coupled:
            parts = [[output.movedim(0, -1).flatten(-2)[None] for output in part] for part in parts]
        return [torch.cat(outputs) for outputs in zip(*parts, strict=True)]
