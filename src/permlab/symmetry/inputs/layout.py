"""Give each tensor of an example its role: it moves, it marks padding, or it stays.

`axes=` and `mask=` decide where they are given. Otherwise names and shapes do, by the defaults in docs/audit.md.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from permlab.errors import SettingError, suggestion
from permlab.symmetry.inputs import names
from permlab.symmetry.inputs.elements import WHAT_TO_PASS, Options
from permlab.symmetry.inputs.padding import PaddingMask

AxesByInput = dict[str, tuple[int, ...]]


class TensorLayout(NamedTuple):
    """The roles of an example's tensors.

    Attributes:
        main: The name of the input that holds the elements themselves.
        width: The number of positions in a row, with its padding.
        axes: The axes that are reordered together, for each input that moves. The main input comes first.
        masks: The inputs that mark padding.
        batch: The batch axis of each input that has one. It is empty if the example is a single row with no such axis.
    """

    main: str
    width: int
    axes: AxesByInput
    masks: dict[str, PaddingMask]
    batch: dict[str, int]


def layout_of(tensors: dict[str, Tensor], options: Options, has_decoder: bool | None) -> TensorLayout:
    """Find the role of each tensor. `has_decoder` says whether the model is an encoder-decoder, if that is known."""
    stated_masks = _stated_masks(tensors, options)
    if isinstance(options.axes, Mapping):
        moving = _stated_axes(tensors, options.axes)
    else:
        moving = _default_axes(tensors, 1 if options.axes is None else options.axes, stated_masks, has_decoder)
    width = _width_of(tensors, moving, options)
    main = next(iter(moving))

    still = {name: value for name, value in tensors.items() if name not in moving}
    usual_masks = _usual_masks(still, main)
    candidates = usual_masks if stated_masks is None else stated_masks
    batch = _batch_axes(tensors, moving, candidates, width)
    masks = _padding_masks(still, candidates, bool(stated_masks), batch, width)

    if not isinstance(options.axes, Mapping):
        main_shape = tensors[main].shape
        for name in usual_masks:
            shape = still[name].shape
            if stated_masks == [] and len(shape) == 2:
                raise SettingError(
                    f"If {name} does not mark padding, it may belong to the elements: name all the inputs that move, "
                    "as in axes={'x': 1, 'flags': 1}."
                )
            has_flag_per_element = shape in (main_shape, main_shape[:2]) and len(shape) > max(moving[main])
            if has_flag_per_element and name in batch and name not in masks:
                moving[name] = moving[main]

    layout = TensorLayout(main, width, moving, masks, batch)
    if options.axes is None:
        _refuse_other_axes(tensors, layout)
    return layout


def _check_name(name: Any, tensors: dict[str, Tensor], option: str) -> None:
    if name not in tensors:
        raise SettingError(
            f"{option} names {name!r}, but the example's tensors are {list(tensors)}.{suggestion(str(name), tensors)}"
        )


def _stated_masks(tensors: dict[str, Tensor], options: Options) -> list[str] | None:
    """Return the inputs that `mask=` names.

    The list is empty if the caller described the padding in another way, and None if they did not describe it.
    """
    masks = [options.mask] if isinstance(options.mask, str) else options.mask
    if masks is None and not options.has_pad:
        return None
    if not isinstance(masks, list | tuple) or not all(isinstance(name, str) for name in masks):
        return []
    for name in masks:
        _check_name(name, tensors, "mask=")
    return list(masks)


def _axes_in(value: Tensor, axes: Any) -> tuple[int, ...]:
    """Return one axis or several as sorted, non-negative numbers. Return () if the tensor lacks one of them."""
    listed = axes if isinstance(axes, list | tuple) else [axes]
    if not listed or not all(type(axis) is int or isinstance(axis, np.integer) for axis in listed):
        raise SettingError(f"axes= holds {axes!r}: give an axis, a list of axes, or a dict of those by input name.")
    if min(listed) < -value.ndim or max(listed) >= value.ndim:
        return ()
    return tuple(sorted({int(axis) % value.ndim for axis in listed}))


def _stated_axes(tensors: dict[str, Tensor], axes_by_name: Mapping[str, Any]) -> AxesByInput:
    moving = {}
    for name, axes in axes_by_name.items():
        _check_name(name, tensors, "axes=")
        moving[name] = _axes_in(tensors[name], axes)
        if not moving[name]:
            raise SettingError(f"axes= gives {axes} for {name}, which has the shape {tuple(tensors[name].shape)}.")
    return moving


def _default_axes(
    tensors: dict[str, Tensor], axes: Any, stated_masks: list[str] | None, has_decoder: bool | None
) -> AxesByInput:
    """Move the main input, and every input with its rows and length that does not belong to another sequence."""
    candidates = {}
    for name, value in tensors.items():
        own_axes = _axes_in(value, axes)
        stays = name in (stated_masks or []) or names.is_mask(name, value) or names.is_positions(name, value)
        if own_axes and not stays:
            candidates[name] = own_axes
    if not candidates:
        return {}

    def role(name: str) -> tuple[bool, int]:
        return names.is_labels(name, tensors[name]), names.sequence_of(name)

    def claim_to_be_main(name: str) -> tuple[bool, int]:
        return name in names.USUAL_MAIN_INPUTS, tensors[name].ndim

    def lengths(name: str) -> list[int]:
        return [tensors[name].shape[axis] for axis in candidates[name]]

    main = min(candidates, key=role)
    only_main = {main: candidates[main]}
    moving = dict(only_main)
    for name, own_axes in candidates.items():
        if len(tensors[name]) != len(tensors[main]) or names.is_of_decoder(name) != names.is_of_decoder(main):
            continue
        only_this = {name: own_axes}
        has_same_role = role(name) == role(main)
        if lengths(name) != lengths(main):
            if has_same_role and claim_to_be_main(name) >= claim_to_be_main(main):
                raise _axes_question(f"{main} and {name} differ in length", only_main, only_this)
        elif has_same_role or (has_decoder is False and names.sequence_of(name) == names.sequence_of(main)):
            moving |= only_this
        elif has_decoder is None:
            reason = f"{name} may belong to the elements of {main}, or to another sequence"
            raise _axes_question(reason, moving | only_this, moving)
    return moving


def _width_of(tensors: dict[str, Tensor], moving: AxesByInput, options: Options) -> int:
    if not moving or not all(tensors[name].numel() for name in moving):
        where = "" if options.axes is None else f" at axes={options.axes}"
        raise SettingError(f"The example has no sequence axis{where}. {WHAT_TO_PASS}")
    sizes = {f"axis {axis} of {name}": tensors[name].shape[axis] for name in moving for axis in moving[name]}
    if len(set(sizes.values())) > 1:
        raise SettingError(f"Axes that are reordered together must have one size, but they have {sizes}. Check axes=.")
    return max(sizes.values())


def _usual_masks(still: dict[str, Tensor], main: str) -> list[str]:
    """List the inputs that look like masks or lengths of the main sequence, with the likely padding masks first."""
    found = []
    for name, value in still.items():
        looks_like_mask = names.is_mask(name, value) or names.is_lengths(name, value)
        is_of_main = names.sequence_of(name) in (names.SOURCE, names.sequence_of(main))
        if looks_like_mask and is_of_main and not names.is_pair_mask(name, value):
            found.append(name)
    return sorted(found, key=names.suggests_padding, reverse=True)


def _batch_axes(tensors: dict[str, Tensor], moving: AxesByInput, masks: list[str], width: int) -> dict[str, int]:
    """Find each input's batch axis.

    It is axis 0, unless that axis moves. The example is then (length, batch, ...) if a mask has an entry for each row
    of such a batch, and otherwise a single row.
    """
    first_still_axis = {name: min(set(range(tensors[name].ndim + 1)) - set(axes)) for name, axes in moving.items()}
    # These are shapes of one axis, or empty for an input whose axes all move.
    batch_shapes = {tensors[name].shape[axis : axis + 1] for name, axis in first_still_axis.items()}
    batch_shape = batch_shapes.pop()
    if batch_shapes or not batch_shape:
        return {}
    if not any(first_still_axis.values()):
        return {
            name: 0
            for name, value in tensors.items()
            if value.shape[:1] == batch_shape and not names.is_pair_mask(name, value)
        }

    mask_axes = {}
    for name in masks:
        shape = tensors[name].shape
        if shape == (*batch_shape, width) or (shape == batch_shape and names.is_lengths(name, tensors[name])):
            mask_axes[name] = 0
        elif shape == (width, *batch_shape):
            mask_axes[name] = 1
    return first_still_axis | mask_axes if mask_axes else {}


def _padding_masks(
    still: dict[str, Tensor], candidates: list[str], are_stated: bool, batch: dict[str, int], width: int
) -> dict[str, PaddingMask]:
    """Return the candidate that is likeliest to mark padding, and the others that mark the same positions."""
    masks = {}
    for name in candidates:
        if name in still and (name in batch or not batch):
            by_row = still[name].movedim(batch[name], 0) if batch else still[name][None]
            if _holds_flags(by_row, width) or _holds_lengths(still[name], len(by_row), width):
                masks[name] = PaddingMask(name, by_row, width)
        if name in masks and not are_stated:
            masks[name].refuse_if_ambiguous()
        elif name not in masks and are_stated:
            raise SettingError(
                f"mask={name!r} cannot mark the padding. It must hold a flag for each of a row's {width} positions "
                "or a length for each row, and axes= must not name it."
            )
    for name, mask in masks.items():
        if are_stated or names.suggests_padding(name) or mask.is_contiguous:
            return {name: other for name, other in masks.items() if np.array_equal(other.real, mask.real)}
    return {}


def _holds_flags(by_row: Tensor, width: int) -> bool:
    row_shape = by_row.shape[1:]
    return row_shape.numel() == width and width in row_shape


def _holds_lengths(value: Tensor, rows: int, width: int) -> bool:
    return value.ndim <= 1 and value.numel() == rows and value.dtype != torch.bool and bool(value.max() <= width)


def _refuse_other_axes(tensors: dict[str, Tensor], layout: TensorLayout) -> None:
    """Ask for `axes=` if an axis that would not move seems to index the elements, as in an adjacency matrix."""
    main = layout.main
    rows = len(tensors[main])
    all_axes = dict(layout.axes)
    for name, value in tensors.items():
        if name in layout.masks or names.is_positions(name, value) or names.is_labels(name, value):
            continue
        if name not in layout.axes:
            if names.sequence_of(name) != names.sequence_of(main) or names.is_part_of_model(name, value):
                continue
            if value.shape == (rows, rows) and rows > 1:
                raise _axes_question("The example seems to have no batch axis", {main: (0,), name: (0, 1)}, layout.axes)
            if names.is_edge_list(name, value, rows):
                raise SettingError(
                    f"{name} {tuple(value.shape)} looks like an edge list, which must be renumbered when nodes move: "
                    "pass reorder=permlab.reorder.edges(). If it is not an edge list, say what moves with axes=."
                )
        batch_axis = layout.batch.get(name)
        matching = tuple(axis for axis, size in enumerate(value.shape) if size == layout.width and axis != batch_axis)
        if matching:
            all_axes[name] = matching
    if len(all_axes) > 1 and all_axes != layout.axes:
        raise _axes_question("More than one axis has the rows' length", all_axes, layout.axes)


def _axes_question(reason: str, first: AxesByInput, second: AxesByInput) -> SettingError:
    def as_typed(option: AxesByInput) -> dict[str, Any]:
        return {name: axes[0] if len(axes) == 1 else axes for name, axes in option.items()}

    return SettingError(
        f"{reason}, so it is not clear what should move. Pass axes={as_typed(first)} or axes={as_typed(second)}, or a "
        "function in reorder=. Inputs that axes= does not name stay in place."
    )
