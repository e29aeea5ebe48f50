"""An example of tensors, arrays or a DataFrame, as rows that can be reordered and cut."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from permlab.data.channels import seem_channels
from permlab.symmetry.inputs import names
from permlab.symmetry.inputs.elements import PADDING, STAYS, Elements, Options
from permlab.symmetry.inputs.layout import Inputs, layout_of
from permlab.symmetry.inputs.padding import Padded, padding_in
from permlab.symmetry.inputs.special_tokens import ASSUMED, declared_ids, special_ids
from permlab.symmetry.outputs import as_array

Named = dict[str, Tensor]  # the inputs that have rows, each as (rows, *the axes that move, ...)


class Tensors(Elements):
    """`modules` are those behind the model. Their configs name its special tokens, and say if it has a decoder."""

    def __init__(self, example: Any, options: Options, modules: Sequence[nn.Module]) -> None:
        options.refuse_all_but("arrays or a dict of them", "axes", "mask", "pad", "separators")
        layers: list[Any] = [layer for module in modules for layer in module.modules()]
        configs = [layer.config for layer in layers if hasattr(getattr(layer, "config", None), "is_encoder_decoder")]
        has_decoder = any(config.is_encoder_decoder for config in configs) if configs else None
        if any(isinstance(layer, nn.TransformerDecoderLayer) for layer in layers):
            has_decoder = True

        self.options = options
        self.inputs = Inputs(example, options.mask)
        self.layout = layout = layout_of(self.inputs, options, has_decoder)
        self.rows: Named = {name: self._as_rows(name) for name in layout.batch or [*layout.axes, *layout.masks]}
        main = as_array(self.rows[layout.main])
        padded = self._padding(main)
        self.pad = padded.value  # the value in the padding, if it is known
        if configs and self.pad is None and main.dtype.kind in "iu":
            self.pad = getattr(configs[0], "pad_token_id", None)

        self.segments, begins = self._segments(padded.real)
        known, assumed = self._special(main, padded.real, begins, declared_ids(configs))
        self.special = sorted(known | assumed)
        staying = self.special if options.separators is None else list(options.separators)
        stays = np.isin(main, staying) if main.ndim == 2 else np.zeros_like(padded.real)
        parts = np.where(padded.real, np.where(stays, STAYS, np.cumsum(stays | begins, 1)), PADDING)
        super().__init__(
            list(parts), self._row, f"positions along {', with '.join(map(self._axes_in_words, layout.axes))}"
        )

        if stays.any():
            self.held.append(f"the special tokens {staying}")
        self.held += padded.held
        still = [name for name in self.inputs.tensors if name not in layout.axes]
        self.held += [f"{name}, which marks the padding" if name in layout.masks else name for name in still]
        if assumed and options.separators is None:
            self.notes.append(ASSUMED)
        self.question = padded.question
        if options.axes is None and main.ndim > 2 and (main.ndim > 3 or seem_channels(*main.shape[1:])):
            self.channels_question = (
                f"{layout.main} has the shape {main.shape}, so axis 1 may hold channels. Say axes=1 or axes=2. For the "
                "patches of an image, pass reorder=permlab.reorder.patches(16)."
            )

    def _axes_in_words(self, name: str) -> str:
        axes = self.layout.axes[name]
        listed = " and ".join(map(str, axes))
        return f"{'axis' if len(axes) == 1 else 'axes'} {listed} of {name} {tuple(self.inputs.tensors[name].shape)}"

    def items_of(self, row: int) -> Any:
        return self.rows[self.layout.main][row]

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
            if names.is_segments(name, self.rows[name]):
                steps = np.diff(as_array(self.rows[name]).astype(int), axis=1) * (real[:, 1:] & real[:, :-1])
                if (steps >= 0).all():
                    return [name], np.pad(steps > 0, ((0, 0), (1, 0)))
        return [], np.zeros_like(real)

    def _special(
        self, main: np.ndarray, real: np.ndarray, begins: np.ndarray, declared: set[int]
    ) -> tuple[set[int], set[int]]:
        if main.ndim != 2 or main.dtype.kind not in "iu" or not real.any():
            return set(), set()
        known, assumed = special_ids(main, real, begins, declared)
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
        positions = [name for name in rows if names.is_positions(name, rows[name])]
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
    """Position p of row k gets what was at position `index[k, p]`, in the inputs that `axes` names."""
    rows, each_row = dict(rows), torch.arange(len(index))[:, None]
    for name in axes:
        for axis in range(1, 1 + len(axes[name])):
            rows[name] = rows[name].movedim(axis, 1)[each_row, index].movedim(1, axis)
    return rows
