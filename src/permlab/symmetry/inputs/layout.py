"""The role of each tensor in an example: by `axes=` and `mask=`, or else by its name and shape."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from permlab.errors import SettingError, suggestion
from permlab.symmetry.inputs import names
from permlab.symmetry.inputs.elements import WHAT_TO_PASS, Options
from permlab.symmetry.inputs.items import in_form_of
from permlab.symmetry.inputs.padding_masks import PaddingMask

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
            elif is_counts and (names.says_lengths(name) or (isinstance(mask, str) and name == mask)):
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
    return in_form_of(given, tensor.numpy().astype(dtype, copy=False))


@dataclass(frozen=True)
class Layout:
    width: int
    axes: dict[str, tuple[int, ...]]  # what moves, the main input first
    masks: dict[str, PaddingMask]  # what marks padding
    batch: dict[str, int]  # for each input that has rows, their axis; empty if the example is one whole

    @property
    def main(self) -> str:
        return next(iter(self.axes))


def layout_of(inputs: Inputs, options: Options, has_decoder: bool | None) -> Layout:
    """`has_decoder` says whether the model is an encoder-decoder, if that is known."""
    tensors = inputs.tensors
    named_masks = _named_masks(inputs, options)
    is_named = isinstance(options.axes, Mapping)
    if isinstance(options.axes, Mapping):
        moving = {name: _axes_of(name, inputs.named(name, "axes="), each) for name, each in options.axes.items()}
    else:
        moving = _moving_by_default(tensors, 1 if options.axes is None else options.axes, named_masks, has_decoder)
    width = _width_of(tensors, moving, options)
    main = next(iter(moving))

    still = {name: value for name, value in tensors.items() if name not in moving}
    usual_masks = _usual_masks(still, main)
    candidates = usual_masks if named_masks is None else named_masks
    batch = _batch_axes(tensors, moving, candidates, width)
    masks = {}
    for name in candidates:
        if name in still and _marks_rows(name, still[name], batch, width):
            masks[name] = PaddingMask.of(name, _as_rows(still[name], batch.get(name)), width, bool(named_masks))
        elif named_masks:
            raise SettingError(
                f"mask={name!r} has the shape {tuple(tensors[name].shape)}. It must hold a flag for each of a row's "
                f"{width} positions or a length for each row, and must not be named in axes=."
            )
    masks = _agreeing(masks, named_masks)

    for name in () if is_named else usual_masks:  # the other masks flag elements, and move with them
        shape = still[name].shape
        has_flags = name in batch and (shape == tensors[main].shape or shape == tensors[main].shape[:2])
        if named_masks == [] and len(shape) == 2:
            raise SettingError(
                f"If {name} does not mark padding, it may belong to the elements: name all the inputs that move, as "
                "in axes={'x': 1, 'flags': 1}."
            )
        if has_flags and name not in masks:
            moving[name] = moving[main]
    layout = Layout(width, moving, masks, batch)
    if options.axes is None:
        _refuse_other_axes(tensors, layout)
    return layout


def _width_of(tensors: dict[str, Tensor], moving: dict[str, tuple[int, ...]], options: Options) -> int:
    if not moving or not all(tensors[name].numel() for name in moving):
        where = "" if options.axes is None else f" at axes={options.axes}"
        raise SettingError(f"The example has no sequence axis{where}. {WHAT_TO_PASS}")
    sizes = {f"axis {axis} of {name}": tensors[name].shape[axis] for name in moving for axis in moving[name]}
    if len(set(sizes.values())) > 1:
        found = ", ".join(f"{where} has {size}" for where, size in sizes.items())
        raise SettingError(f"Axes that are reordered together must have one size, but {found}. Check axes=.")
    return max(sizes.values())


def _as_rows(value: Tensor, batch_axis: int | None) -> Tensor:
    return value[None] if batch_axis is None else value.movedim(batch_axis, 0)


def _agreeing(found: dict[str, PaddingMask], named: list[str] | None) -> dict[str, PaddingMask]:
    """The likeliest to mark padding, and those that mark the same."""
    likely = [each for name, each in found.items() if named or names.says_padding(name) or each.is_in_one_piece]
    return {name: each for name, each in found.items() if likely and each.real.equal(likely[0].real)}


def _named_masks(inputs: Inputs, options: Options) -> list[str] | None:
    """The inputs that `mask=` names, or None if the usual names apply."""
    masks = [options.mask] if isinstance(options.mask, str) else options.mask
    if masks is None and not options.has_pad:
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


def _moving_by_default(
    tensors: dict[str, Tensor], axes: Any, masks: list[str] | None, has_decoder: bool | None
) -> dict[str, tuple[int, ...]]:
    """The main input, and every input with its rows and its length, but for those of another sequence."""
    found = {}
    for name, value in tensors.items():
        stays = name in (masks or []) or names.is_mask(name, value) or names.is_positions(name, value)
        if _has_axes(value, axes) and not stays:
            found[name] = _axes_of(name, value, axes)
    if not found:
        return {}

    def role(name: str) -> tuple[bool, int]:
        return names.is_labels(name, tensors[name]), names.side_of(name)

    def claim(name: str) -> tuple[bool, int]:
        return names.is_usual_main(name), tensors[name].ndim

    def length(name: str) -> list[int]:
        return [tensors[name].shape[axis] for axis in found[name]]

    main = min(found, key=role)
    moving = {main: found[main]}
    for name in found:
        if len(tensors[name]) != len(tensors[main]) or names.is_of_decoder(name) != names.is_of_decoder(main):
            continue
        if length(name) != length(main):
            if role(name) == role(main) and claim(name) >= claim(main):
                raise _asking_for_axes(f"{main} and {name} differ in length", {main: found[main]}, {name: found[name]})
        elif role(name) == role(main) or (has_decoder is False and names.side_of(name) == names.side_of(main)):
            moving[name] = found[name]
        elif has_decoder is None:
            why = f"{name} may belong to the elements of {main}, or to another sequence"
            raise _asking_for_axes(why, moving | {name: found[name]}, moving)
    return moving


def _usual_masks(still: dict[str, Tensor], main: str) -> list[str]:
    """The inputs whose names and values are those of masks or lengths, the likeliest to mark padding first."""
    found = [
        name
        for name, value in still.items()
        if (names.is_mask(name, value) or names.is_lengths(name, value))
        and names.side_of(name) in (0, names.side_of(main))
        and not names.is_pair_mask(name, value)
    ]
    return sorted(found, key=lambda name: not names.says_padding(name))


def _batch_axes(
    tensors: dict[str, Tensor], moving: dict[str, tuple[int, ...]], masks: list[str], width: int
) -> dict[str, int]:
    """Rows run along axis 0. Where the length does, only a mask with a line for each row shows that there are rows."""
    first_free = {name: min(set(range(tensors[name].ndim + 1)) - set(axes)) for name, axes in moving.items()}
    sizes = {tensors[name].shape[axis : axis + 1] for name, axis in first_free.items()}
    if len(sizes) > 1 or not (size := sizes.pop()):
        return {}
    if not any(first_free.values()):
        return {
            name: 0
            for name, value in tensors.items()
            if value.shape[:1] == size and not names.is_pair_mask(name, value)
        }
    shapes: dict[tuple[int, ...], int] = {(size[0], width): 0, (width, size[0]): int(width != size[0])}
    shapes |= {tuple(size): 0} if any(names.is_lengths(name, tensors[name]) for name in masks) else {}
    of_masks = {name: shapes[shape] for name in masks if (shape := tuple(tensors[name].shape)) in shapes}
    return first_free | of_masks if of_masks else {}


def _marks_rows(name: str, value: Tensor, batch: dict[str, int], width: int) -> bool:
    if batch and name not in batch:
        return False
    rows = value.shape[batch[name]] if batch else 1
    if value.numel() == rows * width:
        return width in [size for axis, size in enumerate(value.shape) if axis != batch.get(name)]
    return value.ndim <= 1 and value.numel() == rows and value.dtype != torch.bool and bool(value.max() <= width)


def _refuse_other_axes(tensors: dict[str, Tensor], layout: Layout) -> None:
    """Ask for `axes=` where inputs seem to index the elements in a way that the default misses, as a graph's do."""
    rows = len(tensors[layout.main])
    wider = dict(layout.axes)
    for name, value in tensors.items():
        if name in layout.masks or names.is_positions(name, value) or names.is_labels(name, value):
            continue
        if name not in layout.axes:
            if names.side_of(name) != names.side_of(layout.main) or names.is_part_of_model(name, value):
                continue
            if value.shape == (rows, rows) and rows > 1:
                unbatched = {layout.main: (0,), name: (0, 1)}
                raise _asking_for_axes("The example seems to have no batch axis", unbatched, layout.axes)
            if names.is_edge_list(name, value, rows):
                raise SettingError(
                    f"{name} {tuple(value.shape)} looks like an edge list, which must be renumbered when nodes move: "
                    "pass reorder=permlab.reorder.edges(). If it is none, say what moves with axes=."
                )
        long = [
            axis for axis, size in enumerate(value.shape) if size == layout.width and axis != layout.batch.get(name)
        ]
        if long:
            wider[name] = tuple(long)
    if len(wider) > 1 and wider != layout.axes:
        raise _asking_for_axes("More than one axis has the rows' length", wider, layout.axes)


def _asking_for_axes(why: str, *readings: Mapping[str, tuple[int, ...]]) -> SettingError:
    options = [{name: axes[0] if len(axes) == 1 else axes for name, axes in each.items()} for each in readings]
    choices = " or ".join(f"axes={each}" for each in options)
    return SettingError(
        f"{why}, so it is not clear what should move. Say it with {choices}, or with a function in reorder=. Inputs "
        "that axes= does not name stay still."
    )
