"""Checking a guessed layout against the model. Where the reading is not plain, this asks for `axes=`."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from permlab.adapters import input_names
from permlab.adapters.layout import Layout
from permlab.adapters.nested_outputs import tensors_in
from permlab.adapters.parts import PADDING
from permlab.adapters.tensors import Tensors, take
from permlab.channels import seem_channels
from permlab.errors import SettingError

Attempt = Callable[[Any], Any]  # the model's output for a batch, or None if it raises

_MOST_ROWS = 64
_OTHER_AXES = (
    "If the elements lie along another axis, name it, as with axes=2 for (batch, channels, length). For the patches "
    "of an image, pass reorder=permlab.reorder.patches(16)."
)


def checked(tensors: Tensors, attempt: Attempt) -> Tensors:
    tensors = _with_true_polarity(_without_false_rows(tensors, attempt), attempt)
    if not isinstance(tensors.options.axes, Mapping):
        tensors = _one_sequence(tensors, attempt)
    if tensors.options.axes is None:
        _check_axis_one(tensors, attempt)
    return tensors


def _without_false_rows(tensors: Tensors, attempt: Attempt) -> Tensors:
    """With as many rows as positions, a (length, length) mask looks like one of padding. One more row tells."""
    inputs, layout = tensors.inputs, tensors.layout
    if layout.batch.get(layout.main) != 0 or len(tensors.parts) != layout.width:
        return tensors
    doubtful = [name for name in layout.batch if name != layout.main and inputs.tensors[name].ndim <= 2][:4]
    more = [0, *range(layout.width)]
    for count in range(len(doubtful) + 1) if doubtful else ():
        for shared in itertools.combinations(doubtful, count):
            batch = {name: 0 for name in layout.batch if name not in shared}
            if attempt(inputs.batch(take({name: inputs.tensors[name] for name in batch}, more))) is not None:
                masks = {name: each for name, each in layout.masks.items() if name in batch}
                return tensors.read_as(replace(_without(layout, shared), masks=masks, batch=batch))
    return tensors


def _with_true_polarity(tensors: Tensors, attempt: Attempt) -> Tensors:
    """Masks are read the other way round if the model ignores what they call real, and not the rest."""
    layout, rows = tensors.layout, take(tensors.rows, slice(_MOST_ROWS))
    padded = torch.tensor(np.stack(tensors.parts[:_MOST_ROWS]) == PADDING)
    if not layout.masks or not padded.any(1).all() or padded.all() or padded.sum(1).max() < 2:
        return tensors
    usual = tensors_in(attempt(tensors.batch_of(rows)))

    def ignores(places: torch.Tensor) -> bool:
        changed = {name: rows[name].clone() for name, axes in layout.axes.items() if len(axes) == 1}
        for name, values in changed.items():
            values[places] = rows[name][~places][:1]
        found = tensors_in(attempt(tensors.batch_of(rows | changed)))
        return bool(found) and all(map(torch.equal, usual, found))

    if not ignores(~padded) or ignores(padded):
        return tensors
    masks = {name: replace(mask, inverted=not mask.inverted) for name, mask in layout.masks.items()}
    return tensors.read_as(replace(layout, masks=masks))


def _without(layout: Layout, still: Sequence[str]) -> Layout:
    return replace(layout, axes={name: axes for name, axes in layout.axes.items() if name not in still})


def _fits(tensors: Tensors, layout: Layout, attempt: Attempt) -> bool:
    """A model that takes shorter rows, cut as a layout would cut them, bears that layout out."""
    other = tensors.read_as(layout)
    rows = take(other.rows, [other.longest] * min(2, len(other.parts)))
    return attempt(other.batch_of(other.shortened(rows))) is not None


def _one_sequence(tensors: Tensors, attempt: Attempt) -> Tensors:
    """What the model takes at another length than the main input's is another sequence.

    It stays if its name says so as well. Otherwise both readings are kept.
    """
    layout, side = tensors.layout, input_names.side_of(tensors.layout.main)
    others = [name for name in list(layout.axes)[1:] if name not in tensors.segments]
    named = [
        name for name in others if input_names.side_of(name) != side or input_names.is_labels(name, tensors.rows[name])
    ]
    if len(named) > 1 and _fits(tensors, _without(layout, named), attempt):
        layout, others = _without(layout, named), [name for name in others if name not in named]
    apart = [name for name in others if _fits(tensors, _without(layout, [name]), attempt)]
    reading = _without(layout, [name for name in apart if name in named])
    tensors = tensors if reading.axes == tensors.layout.axes else tensors.read_as(reading)
    tensors.rival = _without(layout, apart) if set(apart) - set(named) else None
    return tensors


def _check_axis_one(tensors: Tensors, attempt: Attempt) -> None:
    """Refuse the guess of axis 1, or note any doubt about it."""
    layout, inputs, size = tensors.layout, tensors.inputs.tensors, len(tensors.parts)
    _refuse_edge_lists({name: value for name, value in inputs.items() if input_names.is_edge_list(name, value)})
    still = {name: value for name, value in inputs.items() if name not in layout.axes and value.ndim == 2}
    pairs = {name: value for name, value in still.items() if len(value) == 2 != size and value.dtype == torch.int64}
    over_rows = [name for name, value in still.items() if value.shape == (size, size) and name in tensors.rows]
    over_rows = [name for name in over_rows if name not in layout.masks and size > 1]
    if over_rows and attempt(tensors.batch_of(take(tensors.rows, [0, *range(size)]))) is None:
        unbatched = dict.fromkeys(layout.axes, (0,)) | dict.fromkeys(over_rows, (0, 1))
        raise asking_for_axes("The example seems to have no batch axis", unbatched, layout.axes)
    shape, wider = tensors.rows[layout.main].shape, _every_long_axis(tensors)
    widest = max(shape[2:], default=0)
    has_few_channels = seem_channels(layout.width, widest)
    if len(shape) > 3 or has_few_channels:
        tensors.question = (
            f"{layout.main} has the shape {tuple(shape)}, so axis 1 may hold channels. Say axes=1 or axes=2."
        )
    is_plain = wider == layout.axes and len(shape) < 4 and widest <= layout.width and not pairs
    if is_plain or _fits(tensors, layout, attempt):
        tensors.notes += [_OTHER_AXES] * has_few_channels
        return
    _refuse_edge_lists(pairs)  # whatever their name
    if len(wider) > 1 or _fits(tensors, replace(layout, axes=wider), attempt):
        raise asking_for_axes("More than one axis has the rows' length", wider, layout.axes, {layout.main: (1,)})
    narrower = tensors.inputs.batch({layout.main: inputs[layout.main][..., :-1]})
    tensors.is_doubtful = has_few_channels and (len(shape) > 3 or attempt(narrower) is not None)
    why = "Axis 1 seems to hold channels" if tensors.is_doubtful else "The model takes one length"
    tensors.notes.append(f"{why}. The elements were assumed to lie along axis 1 of {layout.main}. {_OTHER_AXES}")


def _every_long_axis(tensors: Tensors) -> dict[str, tuple[int, ...]]:
    """Each axis that is as long as the rows, in the inputs that could belong to the elements."""
    layout, found = tensors.layout, dict(tensors.layout.axes)
    for name, value in tensors.inputs.tensors.items():
        axes = tuple(at for at, size in enumerate(value.shape) if size == layout.width and at != layout.batch.get(name))
        is_explained = (
            name in layout.masks
            or input_names.is_part_of_model(name, value)
            or input_names.is_labels(name, value)
            or input_names.is_positions(name, value)
            or input_names.side_of(name) != input_names.side_of(layout.main)
        )
        if axes and not is_explained:
            found[name] = axes
    return found


def _refuse_edge_lists(found: dict[str, torch.Tensor]) -> None:
    if name := next(iter(found), None):
        raise SettingError(
            f"{name} {tuple(found[name].shape)} looks like an edge list, which must be renumbered when nodes move: "
            "pass reorder=permlab.reorder.edges(). If it is none, say what moves with axes=."
        )


def asking_for_axes(why: str, *readings: Mapping[str, tuple[int, ...]]) -> SettingError:
    options = [{name: axes[0] if len(axes) == 1 else axes for name, axes in each.items()} for each in readings]
    choices = " or ".join(dict.fromkeys(f"axes={each}" for each in options))
    return SettingError(
        f"{why}, so it is not plain what should move. Say it with {choices}, or with a function in reorder=. Inputs "
        "that axes= does not name stay still."
    )
