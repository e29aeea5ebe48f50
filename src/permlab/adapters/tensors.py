"""An example of tensors, arrays or a DataFrame, as rows that can be reordered and cut."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from permlab.adapters import input_names
from permlab.adapters.layout import Inputs, Layout
from permlab.adapters.padding import Padded, padding_in
from permlab.adapters.parts import PADDING, STAYS, Elements, Options, as_array
from permlab.adapters.special_tokens import ASSUMED, special_ids

Named = dict[str, Tensor]  # the inputs that have rows, each as (rows, *the axes that move, ...)


class Tensors(Elements):
    """`declared` holds the special ids that the model names."""

    rival: Layout | None = None  # another reading, in which inputs that can have a length of their own stay

    def __init__(self, inputs: Inputs, layout: Layout, options: Options, declared: set[int]) -> None:
        self.inputs, self.layout, self.options, self._declared = inputs, layout, options, declared
        self.rows: Named = {name: self._as_rows(name) for name in layout.batch or [*layout.axes, *layout.masks]}
        main = as_array(self.rows[layout.main])
        padded = self._padding(main)
        self.segments, begins = self._segments(padded.real)
        known, assumed = self._special(main, padded.real, begins)
        self.special, self.pad = sorted(known | assumed), padded.value
        staying = self.special if options.separators is None else list(options.separators)
        stays = np.isin(main, staying) if main.ndim == 2 else np.zeros_like(padded.real)
        parts = np.where(padded.real, np.where(stays, STAYS, np.cumsum(stays | begins, 1)), PADDING)
        axes = [
            f"{'axis' if len(axes) == 1 else 'axes'} {' and '.join(map(str, axes))} of {name} "
            f"{tuple(inputs.tensors[name].shape)}"
            for name, axes in layout.axes.items()
        ]
        super().__init__(list(parts), self._row, f"positions along {', with '.join(axes)}")
        still = [name for name in inputs.tensors if name not in layout.axes]
        self.held += [f"the special tokens {staying}"] * bool(stays.any()) + list(padded.held)
        self.held += [f"{name}, which marks the padding" if name in layout.masks else name for name in still]
        self.notes += [ASSUMED] * bool(assumed and options.separators is None)
        self.question = padded.question

    def read_as(self, layout: Layout) -> "Tensors":
        return Tensors(self.inputs, layout, self.options, self._declared)

    def _leading_axes(self, name: str) -> tuple[int, ...]:
        return (*([self.layout.batch[name]] if self.layout.batch else []), *self.layout.axes.get(name, ()))

    def _as_rows(self, name: str) -> Tensor:
        leading = self._leading_axes(name)
        value = self.inputs.tensors[name].movedim(leading, tuple(range(len(leading))))
        return value if self.layout.batch else value[None]

    def _padding(self, main: np.ndarray) -> Padded:
        if mask := next(iter(self.layout.masks.values()), None):
            return Padded(mask.real.numpy())
        is_plain = self.layout.batch and not isinstance(self.options.axes, dict)
        options = self.options._replace(pad=None) if not is_plain and self.options.pad == "auto" else self.options
        return padding_in(main, options)

    def _segments(self, real: np.ndarray) -> tuple[list[str], np.ndarray]:
        """The input that numbers a row's texts in rising order, and where each further text begins."""
        for name in self.layout.axes if self.options.separators is None or len(self.options.separators) else ():
            if input_names.is_segments(name, self.rows[name]):
                steps = np.diff(as_array(self.rows[name]).astype(int), axis=1) * (real[:, 1:] & real[:, :-1])
                if (steps >= 0).all():
                    return [name], np.pad(steps > 0, ((0, 0), (1, 0)))
        return [], np.zeros_like(real)

    def _special(self, main: np.ndarray, real: np.ndarray, begins: np.ndarray) -> tuple[set[int], set[int]]:
        if main.ndim != 2 or main.dtype.kind not in "iu" or not real.any():
            return set(), set()
        known, assumed = special_ids(main, real, begins, self._declared)
        assumed = assumed if self.layout.main == "input_ids" else set()
        leaves_elements = (real & ~np.isin(main, [*known, *assumed])).sum(1).max() > 1
        return (known, assumed) if leaves_elements else (set(), set())

    def _row(self, row: int, order: list[int]) -> Any:
        given, values = self.inputs.given[self.layout.main], self.rows[self.layout.main][row][order]
        values = values.movedim(0, max(0, self.layout.axes[self.layout.main][0] - 1))
        return values if isinstance(given, Tensor) else values.numpy()

    def batch(self, rows: Sequence[int], orders: Sequence[np.ndarray]) -> Any:
        return self.batch_of(gathered(take(self.rows, list(rows)), torch.tensor(np.stack(orders)), self.layout.axes))

    def batch_of(self, rows: Named) -> Any:
        """In the form that the model takes."""
        changed = {}
        for name, value in rows.items():
            leading, value = self._leading_axes(name), value if self.layout.batch else value[0]
            changed[name] = value.movedim(tuple(range(len(leading))), leading).contiguous()
        return self.inputs.batch(changed)

    def cut(self, rows: Named, kept: Tensor) -> Named:
        """`rows` with only the positions `kept`."""
        positions = [name for name in rows if input_names.is_positions(name, rows[name])]
        axes = {name: (1,) for name in positions if rows[name].shape[1:2] == (self.layout.width,)} | self.layout.axes
        masks = self.layout.masks.items()
        cut_masks = {name: mask.written(replace(mask, given=rows[name]).real[:, kept]) for name, mask in masks}
        return gathered(rows, kept.expand(len(rows[self.layout.main]), -1), axes) | cut_masks

    def shortened(self, rows: Named) -> Named:
        """`rows`, which are like the longest, without one element from their middle."""
        movable, places = np.flatnonzero(self.parts[self.longest] >= 0), torch.arange(self.layout.width)
        return self.cut(rows, places[places != movable[len(movable) // 2]])


def take(rows: Named, index: Tensor | slice | list[int]) -> Named:
    return {name: value[index] for name, value in rows.items()}


def gathered(rows: Named, index: Tensor, axes: dict[str, tuple[int, ...]]) -> Named:
    """Place p of row k gets what was in place `index[k, p]`, in the inputs that `axes` names."""
    rows, each_row = dict(rows), torch.arange(len(index))[:, None]
    for name in axes:
        for axis in range(1, 1 + len(axes[name])):
            rows[name] = rows[name].movedim(axis, 1)[each_row, index].movedim(1, axis)
    return rows
