"""What each input of a call is, by `axes=` and `mask=` or else by its name and shape."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from permlab.adapters import input_names
from permlab.adapters.padding_masks import Mask
from permlab.adapters.parts import WHAT_TO_PASS, Options
from permlab.errors import SettingError, suggestion

_ONLY_INPUT = "inputs"


class Inputs:
    """The caller's example as named tensors, and the way back to its own form."""

    def __init__(self, example: Any, mask: Any = None) -> None:
        self._is_positional = not isinstance(example, Mapping)
        self.given = {_ONLY_INPUT: example} if self._is_positional else dict(example)
        self.tensors: dict[str, Tensor] = {}
        for name, value in self.given.items():
            is_counts = isinstance(value, list | tuple) and all(type(each) is int for each in value)
            if isinstance(value, Tensor):
                self.tensors[name] = value.detach()
            elif is_counts and (input_names.says_lengths(name) or (isinstance(mask, str) and name == mask)):
                self.tensors[name] = torch.tensor(value)
            elif hasattr(value, "take") and value.ndim:  # of NumPy or pandas
                array = np.array(value)
                # Torch can neither index wide unsigned numbers nor hold texts, for which their rows' numbers stand.
                array = array.astype(np.int64) if array.dtype.kind == "u" and array.itemsize > 1 else array
                self.tensors[name] = torch.from_numpy(array if array.dtype.kind in "biufc" else np.arange(len(array)))

    def batch(self, changed: Mapping[str, Tensor]) -> Any:
        values = self.given | {name: _like(self.given[name], tensor) for name, tensor in changed.items()}
        return values[_ONLY_INPUT] if self._is_positional else values

    def named(self, name: Any, option: str) -> Tensor:
        if name not in self.tensors:
            raise SettingError(
                f"{option} names {name!r}, and the example's tensors are: {', '.join(self.tensors) or 'none'}."
                + suggestion(str(name), self.tensors)
            )
        return self.tensors[name]


def _like(given: Any, tensor: Tensor) -> Any:
    if isinstance(given, Tensor | list | tuple):
        return tensor if isinstance(given, Tensor) else tensor.tolist()
    if (dtype := np.asarray(given[:1]).dtype).kind not in "biufc":
        return given.take(tensor.numpy(), axis=0)
    values = tensor.numpy().astype(dtype, copy=False)
    if hasattr(given, "columns"):
        return type(given)(values, columns=given.columns)
    return type(given)(values, name=given.name) if hasattr(given, "iloc") else values


@dataclass(frozen=True)
class Layout:
    width: int
    axes: dict[str, tuple[int, ...]]  # what moves, the main input first
    masks: dict[str, Mask]  # what marks padding
    batch: dict[str, int]  # for each input that has rows, their axis; empty if the example is one whole

    @property
    def main(self) -> str:
        return next(iter(self.axes))


def layout_of(inputs: Inputs, options: Options) -> Layout:
    axes, masks = options.axes, _named_masks(inputs, options)
    if isinstance(axes, Mapping):
        moving = {name: _axes_of(name, inputs.named(name, "axes="), each) for name, each in axes.items()}
    else:
        moving = _likely_to_move(inputs.tensors, 1 if axes is None else axes, masks)
    if not moving or not all(inputs.tensors[name].numel() for name in moving):
        where = "" if axes is None else f" at axes={axes}"
        raise SettingError(f"The example has no sequence axis{where}. {WHAT_TO_PASS}")
    sizes = {f"axis {axis} of {name}": inputs.tensors[name].shape[axis] for name in moving for axis in moving[name]}
    if len(set(sizes.values())) > 1:
        found = ", ".join(f"{where} has {size}" for where, size in sizes.items())
        raise SettingError(f"Axes that are reordered together must have one size, but {found}. Check axes=.")
    width, still = max(sizes.values()), {name: each for name, each in inputs.tensors.items() if name not in moving}
    likely = _likely_masks(still, next(iter(moving))) if masks is None else masks
    batch = _batch_axes(inputs.tensors, moving, likely, width)
    fitting = [name for name in likely if name in still and _marks_rows(name, still[name], batch, width)]
    if unfit := [name for name in masks or [] if name not in fitting]:
        raise SettingError(
            f"mask={unfit[0]!r} has the shape {tuple(inputs.tensors[unfit[0]].shape)}. It must hold a flag for each "
            f"of a row's {width} places or a length for each row, and must not be named in axes=."
        )
    padding = _agreeing({name: Mask.of(name, _as_rows(still[name], batch.get(name)), width) for name in fitting}, masks)
    if not isinstance(axes, Mapping):  # the other masks belong to the elements
        unexplained = [name for name in _likely_masks(still, next(iter(moving))) if still[name].ndim == 2]
        if masks == [] and unexplained:
            raise SettingError(
                f"If {unexplained[0]} does not mark padding, it may belong to the elements: name all the inputs that "
                "move, as in axes={'x': 1, 'flags': 1}."
            )
        flags = [name for name in fitting if name not in padding and still[name].ndim == 2 and name in batch]
        moving |= {name: (1 - batch[name],) for name in flags}
    return Layout(width, moving, padding, batch)


def _as_rows(value: Tensor, batch_axis: int | None) -> Tensor:
    return value[None] if batch_axis is None else value.movedim(batch_axis, 0)


def _agreeing(found: dict[str, Mask], named: list[str] | None) -> dict[str, Mask]:
    """The likeliest to mark padding, and those that mark the same."""
    likely = [each for name, each in found.items() if named or input_names.says_padding(name) or each.is_in_one_piece]
    return {name: each for name, each in found.items() if likely and each.real.equal(likely[0].real)}


def _named_masks(inputs: Inputs, options: Options) -> list[str] | None:
    """None if they are to be guessed."""
    masks = [options.mask] if isinstance(options.mask, str) else options.mask
    if masks is None and options.pad in ("auto", None):
        return None
    if not isinstance(masks, list | tuple) or not all(isinstance(name, str) for name in masks):
        return []
    for name in masks:
        inputs.named(name, "mask=")
    return list(masks)


def _listed(axes: Any) -> list[int]:
    listed = list(axes) if isinstance(axes, list | tuple) else [axes]
    if not listed or not all(isinstance(axis, int | np.integer) and not isinstance(axis, bool) for axis in listed):
        raise SettingError(f"axes= holds {axes!r}: give an axis, several, or a dict of those by the inputs' names.")
    return list(map(int, listed))


def _has_axes(value: Tensor, axes: Any) -> bool:
    return all(-value.ndim <= axis < value.ndim for axis in _listed(axes))


def _axes_of(name: str, value: Tensor, axes: Any) -> tuple[int, ...]:
    if not _has_axes(value, axes):
        raise SettingError(f"axes= gives {axes} for {name}, which has the shape {tuple(value.shape)}.")
    return tuple(sorted({axis % value.ndim for axis in _listed(axes)}))


def _likely_to_move(tensors: dict[str, Tensor], axes: Any, masks: list[str] | None) -> dict[str, tuple[int, ...]]:
    """The main input, and all that has its rows and its length. A decoder's inputs are another sequence."""

    def stays(name: str, value: Tensor) -> bool:
        return name in (masks or []) or input_names.is_mask(name, value) or input_names.is_positions(name, value)

    options = {
        name: _axes_of(name, value, axes)
        for name, value in tensors.items()
        if _has_axes(value, axes) and not stays(name, value)
    }

    def unlikeliness(name: str) -> tuple[bool, bool, int]:
        return (
            input_names.is_mask(name, tensors[name]),
            input_names.is_labels(name, tensors[name]),
            input_names.side_of(name),
        )

    def outline(name: str) -> tuple[Any, ...]:
        shape = tensors[name].shape
        return shape[0], [shape[axis] for axis in options[name]], input_names.is_of_decoder(name)

    ranked = sorted(options, key=unlikeliness)
    return {name: options[name] for name in ranked if outline(name) == outline(ranked[0])}


def _likely_masks(still: dict[str, Tensor], main: str) -> list[str]:
    found = [
        name
        for name, value in still.items()
        if (input_names.is_mask(name, value) or input_names.is_lengths(name, value))
        and input_names.side_of(name) in (0, input_names.side_of(main))
        and not input_names.is_pair_mask(name, value)
    ]
    return sorted(found, key=lambda name: not input_names.says_padding(name))


def _batch_axes(
    tensors: dict[str, Tensor], moving: dict[str, tuple[int, ...]], masks: list[str], width: int
) -> dict[str, int]:
    """Rows run along axis 0. Where the length does, only a mask with a line for each row shows that there are rows."""
    first_free = {name: min(set(range(tensors[name].ndim + 1)) - set(axes)) for name, axes in moving.items()}
    sizes = {tensors[name].shape[axis : axis + 1] for name, axis in first_free.items()}
    if len(sizes) > 1 or not (size := sizes.pop()):
        return {}
    if not any(first_free.values()):
        return {name: 0 for name, value in tensors.items() if value.shape[:1] == size}
    shapes: dict[tuple[int, ...], int] = {(size[0], width): 0, (width, size[0]): int(width != size[0])}
    shapes |= {tuple(size): 0} if any(input_names.is_lengths(name, tensors[name]) for name in masks) else {}
    of_masks = {name: shapes[shape] for name in masks if (shape := tuple(tensors[name].shape)) in shapes}
    return first_free | of_masks if of_masks else {}


def _marks_rows(name: str, value: Tensor, batch: dict[str, int], width: int) -> bool:
    if batch and name not in batch:
        return False
    rows = value.shape[batch[name]] if batch else 1
    if value.numel() == rows * width:
        return width in [size for axis, size in enumerate(value.shape) if axis != batch.get(name)]
    return value.ndim <= 1 and value.numel() == rows and value.dtype != torch.bool and bool(value.max() <= width)
