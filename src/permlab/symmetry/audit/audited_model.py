"""The model under audit: its probe rows, the batches that it takes, and the axes of its outputs."""

import numpy as np
import torch
from torch import Generator, Tensor

from permlab.errors import SettingError, describe
from permlab.seeds import derive_seed
from permlab.symmetry.audit.comparable import Axes, axes_of, axes_that_follow, comparable, usual_size
from permlab.symmetry.audit.example import Example
from permlab.symmetry.audit.probes import drawn_rows, shuffled_rows
from permlab.symmetry.groups import Group
from permlab.symmetry.guard import Sandbox
from permlab.symmetry.inputs.elements import WHAT_TO_PASS
from permlab.symmetry.inputs.tensors import Named, take

MOST_CASES = 256

_USUAL_CALLS, _USUAL_ROWS = 64, 512  # about what the usual preparations and a first look take
_MOST_PROBE_VALUES, _MOST_REMEMBERED_VALUES = 2**25, 4096


class AuditedModel:
    """Gives the model's outputs for cases.

    A case is one probe row, and many share a call. After `use_whole_batches`, a case is a batch with a call to itself,
    for models whose output for a row depends on the rest of the batch. If the calls are expensive (`saves_calls`),
    that is done from the start, which spares the checks for such a dependence.
    """

    def __init__(self, sandbox: Sandbox, example: Example, seed: int, saves_calls: bool = False) -> None:
        self.sandbox, self.example = sandbox, example
        self.case_size, self.whole_batches, self.axes = 1, False, list[Axes]()
        self._remembered: dict[object, list[Tensor]] = {}
        given = example.rows if example.has_batch else take(example.rows, [0])
        self._given_size = len(given[example.main])
        first = self.first_outputs = self._outputs_for_example(given)
        self.finite = all(bool(output.isfinite().all()) for output in first)
        self.has_nan = any(bool(output.isnan().any()) for output in first)
        self.length, self.positions = len(example.slots), torch.cat([example.slots, example.pinned])
        parts = tuple(tuple(np.flatnonzero(example.part_of == part).tolist()) for part in np.unique(example.part_of))
        self.full_group, self.notes = Group(parts, parts=parts), list[str]()  # all the reorderings that may be tried
        self._make_probes(seed)
        self.can_repeat = not self.only_reorders or example.elements.takes_repeats
        self.saves_calls = saves_calls or not example.tensors or not sandbox.budget.affords(_USUAL_CALLS, _USUAL_ROWS)
        self._find_axes(first)  # before float64, since a model may cache a table for each length that it meets
        sandbox.use_float64_if(lambda: self.outputs(torch.tensor([0])))

    def _outputs_for_example(self, rows: Named) -> list[Tensor]:
        try:
            outputs = self.call(rows)
        except Exception as error:
            raise SettingError(f"The model raised on the example ({describe(error)}). {WHAT_TO_PASS}") from error
        if not outputs:
            raise SettingError("The model returned no tensor. Wrap it in a function that returns the tensor to audit.")
        return outputs

    def _make_probes(self, seed: int) -> None:
        example, size = self.example, self._given_size
        row_values = sum(value[0].numel() for value in example.rows.values())
        count = 2 * size + 16 + min(MOST_CASES, max(16, _MOST_PROBE_VALUES // row_values))
        self._rows = shuffled_rows(example, count, Generator().manual_seed(derive_seed(seed, "orders")))
        special = torch.tensor(example.tensors.special if example.tensors else [])
        moves_special_tokens = (
            len(special) and torch.isin(example.rows[example.main][example.longest, example.slots].cpu(), special).any()
        )
        self.only_reorders = not example.tensors or bool(moves_special_tokens)
        if example.tensors and example.drawn and not self.only_reorders:
            generator = Generator().manual_seed(seed)
            drawn = drawn_rows(
                example,
                example.tensors,
                self._rows,
                generator,
                lambda rows: bool(self.attempt(take(rows, slice(size)))),
            )
            self.only_reorders = not self.attempt(take(drawn, slice(8, 8 + size)))
            self._rows = self._rows if self.only_reorders else drawn

    def rows(self, index: Tensor | list[int]) -> Named:
        """The probe rows with these numbers. Large ones are few, and come round again."""
        return take(self._rows, torch.as_tensor(index) % len(self._rows[self.example.main]))

    def call(self, rows: Named, seed: int = 0, afresh: bool = False) -> list[Tensor]:
        """An opaque example has few orders, and its model may cost money, so its answers are remembered."""
        size, key = len(rows[self.example.main]), None
        if not self.example.tensors and not afresh:
            key = self.sandbox.conditions, seed, *(value.numpy().tobytes() for value in rows.values())
        if key in self._remembered:
            return self._remembered[key]
        outputs = self.example.tensors_of(self.sandbox.call(self.example.batch(rows), seed=seed, rows=size), rows)
        self.sandbox.notice_types(outputs)
        if key and sum(output.numel() for output in outputs) <= _MOST_REMEMBERED_VALUES:
            self._remembered[key] = outputs
        return outputs

    def attempt(self, rows: Named) -> list[Tensor] | None:
        """The outputs, or None if the model does not take such rows."""
        try:
            return self.call(rows)
        except Exception:
            return None

    def _find_axes(self, first: list[Tensor]) -> None:
        example, width = self.example, self.example.width
        size, usual, fewer = self._given_size, first, None

        def probes(count: int) -> Named:
            return self.rows(list(range(8, 8 + count)))

        if self.saves_calls and size > 1 and (one := self.attempt(probes(1))):
            size, usual = 1, one
        elif example.has_batch and not self.saves_calls:
            two, three = self.attempt(probes(2)), self.attempt(probes(3))
            if two and three and len(two) == len(three):
                size, usual, fewer = 3, three, two
        self.takes_any_batch, self._usual_batch = fewer is not None, size
        shortened = example.tensors and self.attempt(example.tensors.shortened(probes(size)))
        self.takes_any_length = len(shortened or ()) == len(usual)
        for index, output in enumerate(usual):
            axes = Axes(index, 0 if output.shape[:1] == (size,) and example.has_batch else None)
            if fewer:
                axes = Axes(index, next(iter(axes_that_follow(output, fewer[index], (3, 2))), None))
            if shortened and self.takes_any_length:
                axes = axes_of(axes, output, shortened[index], size, width)
            self.axes.append(axes)
        self.found_axes = self.axes
        self.shapes = [output.shape for output in usual]
        self._usual_sizes = list(map(usual_size, usual))
        by_output = 2**25 * size // sum(shape.numel() for shape in self.shapes)
        # It does not fall with length until memory requires it, so that the number of calls grows linearly.
        self._rows_per_call = max(1, min(128 if width <= 12 else 8, 2**21 // width**2, by_output))
        if not self.takes_any_batch or any(axes.batch is None for axes in self.axes):
            self.use_whole_batches()

    @property
    def small_batch(self) -> list[int]:
        """The numbers of a few probe rows that the model takes together."""
        return list(range(8, 8 + (4 if self.takes_any_batch else self._usual_batch)))

    def use_whole_batches(self) -> None:
        self.whole_batches, self.case_size = True, len(self.small_batch)

    def compared(self, outputs: list[Tensor], axes: Axes, rows: Named, positions: Tensor | None = None) -> Tensor:
        """One of the `outputs` for `rows` in comparable form, at `positions` or else at the real positions."""
        output = outputs[axes.output]
        if axes.holds_indices:
            indices = output.long().cpu()
            in_row = indices.clamp(0, self.example.width - 1)
            output = rows[self.example.main][0, in_row].where(indices == in_row, indices)
        if axes.joined:
            output = output.unflatten(axes.batch or 0, (len(rows[self.example.main]), -1))
        return comparable(
            output, axes, self.positions if positions is None else positions, self._usual_sizes[axes.output]
        )

    def per_row(
        self, rows: Named, positions: Tensor | None = None, seed: int = 0, afresh: bool = False
    ) -> list[Tensor]:
        """The comparable outputs of one call."""
        if len(rows[self.example.main]) == 1 and self.takes_any_batch and self._rows_per_call > 1:
            # A model that squeezes would lose its batch axis.
            return [output[:1] for output in self.per_row(take(rows, [0, 0]), positions, seed)]
        outputs = self.call(rows, seed, afresh)
        return [self.compared(outputs, axes, rows, positions) for axes in self.axes]

    def rows_of(self, cases: Tensor, orders: Tensor) -> Named:
        index = (cases[:, None] + torch.arange(self.case_size)).flatten()
        return self.example.rearranged(self.rows(index), orders.repeat_interleave(self.case_size, 0))

    def outputs(self, cases: Tensor, orders: Tensor | None = None, afresh: bool = False) -> list[Tensor]:
        """Each output as (cases, *positions, features), with case k rearranged by `orders[k]`."""
        if orders is None:
            orders = torch.arange(self.length).expand(len(cases), -1)
        step = 1 if self.whole_batches else self._rows_per_call
        calls = zip(cases.split(step), orders.split(step), strict=True)
        parts = [self.per_row(self.rows_of(*call), afresh=afresh) for call in calls]
        if self.whole_batches:
            parts = [[output.movedim(0, -1).flatten(-2)[None] for output in part] for part in parts]
        return [torch.cat(outputs) for outputs in zip(*parts, strict=True)]
