"""Reordering the tensors of an example, whatever container holds them: in general, by patches and by spans."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from permlab.errors import SettingError

TensorsByKey = dict[Any, Tensor]  # by name, or by index in a tuple
SplitBatch = tuple[list[Any], Callable[[list[Any]], Any], "Reorderer"]


@dataclass(frozen=True)
class Reorderer:
    """A value for `reorder=` that counts the elements of an example by itself.

    Call it with an example and a permutation `p`. It returns a copy in which position k has what was at `p[k]`.

    Args:
        things: What reports call the elements that move.
        count: A function that gets a dict of the example's tensors, and returns the number of elements.
        move: A function that gets that dict and a permutation, and returns a dict of the tensors that change.
        takes_repeats: Whether `move` also works with an order that names an element twice. The audit needs that to
            rule out a larger group.

    Example:
        >>> move = lambda tensors, order: {"x": tensors["x"][order]}
        >>> lines = permlab.reorder.Reorderer("lines", lambda tensors: len(tensors["x"]), move)
        >>> lines({"x": torch.tensor([5, 6, 7])}, [2, 0, 1])
        {'x': tensor([7, 5, 6])}
    """

    things: str
    count: Callable[[TensorsByKey], int]
    move: Callable[[TensorsByKey, Tensor], TensorsByKey]
    takes_repeats: bool = False

    def __call__(self, example: Any, permutation: Sequence[int]) -> Any:
        return with_tensors(example, self.move(tensors_of(example), torch.as_tensor(permutation)))

    def length(self, example: Any) -> int:
        """Return the number of elements in `example`."""
        return self.count(tensors_of(example))

    def parts(self, example: Any) -> list[int]:
        """Return, for each element, the number of the part of the example that it may not leave."""
        return [0] * self.length(example)

    def split_batch(self, batch: Any) -> SplitBatch:
        """Split a batch along axis 0. Return its rows, a function that joins rows again, and the reorderer of a row."""
        tensors = tensors_of(batch)
        moved, *_ = self.move(tensors, torch.arange(self.count(tensors))).values()
        keys = [key for key, tensor in tensors.items() if tensor.shape[:1] == moved.shape[:1]]

        def row(index: int) -> Any:
            return with_tensors(batch, {key: tensors[key][index, None].clone() for key in keys})

        def join(rows: list[Any]) -> Any:
            return with_tensors(batch, concatenate(list(map(tensors_of, rows)), keys))

        return list(map(row, range(len(moved)))), join, self


def patches(size: int | tuple[int, int], inputs: Any = None, channels_last: bool = False) -> Reorderer:
    """Reorder the patches of images (..., channels, height, width). The patches are numbered row by row.

    Args:
        size: A patch's side in pixels, or its height and width.
        inputs: The names of the images. By default, all tensors whose sizes are multiples of the patch's.
        channels_last: Whether images are (..., height, width, channels).

    Returns:
        A value for `reorder=`.

    Example:
        >>> permlab.reorder.patches(1)(torch.tensor([[[1, 2], [3, 4]]]), [3, 2, 1, 0]).tolist()
        [[[4, 3], [2, 1]]]
    """
    height, width = (size, size) if isinstance(size, int) else size
    if min(height, width) < 1:
        raise SettingError(f"patches({size}) is not allowed: give a patch's size in pixels.")
    down, across = pixel_axes = (-3, -2) if channels_last else (-2, -1)
    layout = "height, width, channels" if channels_last else "channels, height, width"
    things = f"patches of {height} × {width}"

    def is_image(name: Any, tensor: Tensor) -> bool:
        return tensor.ndim >= 3 and tensor.size(down) % height == tensor.size(across) % width == 0

    def images(tensors: TensorsByKey) -> TensorsByKey:
        return select(tensors, inputs, is_image, f"images (..., {layout}) that can be cut into {things}")

    def count(tensors: TensorsByKey) -> int:
        image, *_ = images(tensors).values()
        return image.size(down) * image.size(across) // (height * width)

    def move(tensors: TensorsByKey, order: Tensor) -> TensorsByKey:
        moved = {}
        for name, image in images(tensors).items():
            pixels = image.movedim(pixel_axes, (0, 1))
            # (patches down, patches across, height, width, ...)
            grid = pixels.unflatten(1, (-1, width)).unflatten(0, (-1, height)).transpose(1, 2)
            grid = grid.flatten(0, 1)[order].view_as(grid)
            moved[name] = grid.transpose(1, 2).reshape_as(pixels).movedim((0, 1), pixel_axes).contiguous()
        return moved

    return Reorderer(things, count, move, takes_repeats=True)


def spans(bounds: Sequence[tuple[int, int]], inputs: Any = None) -> Reorderer:
    """Reorder spans of tokens along axis 1. They may differ in length, and the tokens around them keep their order.

    Args:
        bounds: The (start, stop) of each span, in rising order.
        inputs: The names of the tensors that move. By default, all that are long enough, except `position_ids`.

    Returns:
        A value for `reorder=`.

    Example:
        >>> permlab.reorder.spans([(0, 2), (3, 4)])(torch.tensor([[1, 2, 0, 3]]), [1, 0]).tolist()
        [[3, 0, 1, 2]]
    """
    cuts = [0, *chain(*bounds)]
    if cuts != sorted(cuts) or any(start == stop for start, stop in bounds):
        raise SettingError(f"spans({bounds}) is not allowed: give rising (start, stop) pairs that do not overlap.")
    end = max(cuts)

    def is_sequence(name: Any, tensor: Tensor) -> bool:
        return tensor.ndim > 1 and tensor.size(1) >= end and name != "position_ids"

    def move(tensors: TensorsByKey, order: Tensor) -> TensorsByKey:
        sequences = select(
            tensors, inputs, is_sequence, f"a (batch, length, ...) tensor with a length of at least {end}"
        )
        length, *other_lengths = {tensor.size(1) for tensor in sequences.values()}
        if other_lengths:
            raise SettingError(f"The inputs {list(sequences)} differ in length: name those that move with inputs=.")
        pieces = list(torch.arange(length).tensor_split(cuts[1:]))  # gaps and spans in turn
        span_positions = pieces[1::2]
        pieces[1::2] = [span_positions[source] for source in order]
        return {name: tensor[:, torch.cat(pieces)] for name, tensor in sequences.items()}

    return Reorderer("spans of tokens", lambda tensors: len(bounds), move)


def _values_of(example: Any) -> dict[Any, Any]:
    if hasattr(example, "keys"):
        return dict(example)
    return dict(enumerate(example if isinstance(example, tuple | list) else [example]))


def tensors_of(example: Any) -> TensorsByKey:
    """Return the tensors and arrays of an example, all as tensors."""
    tensors = {}
    for key, value in _values_of(example).items():
        if isinstance(value, np.ndarray):
            tensors[key] = torch.as_tensor(value.copy())
        elif isinstance(value, Tensor):
            tensors[key] = value
    if hasattr(example, "keys") and not isinstance(example, Mapping):
        # PyTorch Geometric takes a graph's keys from a set, so their order would differ between runs.
        return {key: tensors[key] for key in sorted(tensors, key=lambda key: (tensors[key].shape[:1], key))}
    return tensors


def with_tensors(example: Any, tensors: TensorsByKey) -> Any:
    """Return a shallow copy of `example` in which these tensors replace its own. An array is replaced by an array."""
    values = _values_of(example)
    result = copy.copy(example) if hasattr(example, "keys") else values
    for key, tensor in tensors.items():
        result[key] = tensor.numpy() if isinstance(values[key], np.ndarray) else tensor
    if isinstance(example, tuple | list):
        return tuple(values.values())
    return values[0] if result is values else result


def concatenate(examples: list[TensorsByKey], keys: Iterable[Any]) -> TensorsByKey:
    """Join the tensors with these keys along axis 0."""
    return {key: torch.cat([example[key] for example in examples]) for key in keys}


def select(tensors: TensorsByKey, names: Any, fits: Callable[[Any, Tensor], bool], wanted: str) -> TensorsByKey:
    """Return the tensors with the given name or names, or by default all for which `fits(name, tensor)` is true.

    Tensors that the user named are checked with `fits(None, tensor)`. `wanted` describes a fit for the error message.
    """
    if names is None:
        names = [name for name, tensor in tensors.items() if fits(name, tensor)]
    names = [names] if isinstance(names, str | int) else list(names)
    if not names or not all(name in tensors and fits(None, tensors[name]) for name in names):
        shapes = ", ".join(f"{name} {tuple(tensor.shape)}" for name, tensor in tensors.items()) or "no tensors"
        raise SettingError(f"This reorder= needs {wanted}, but the example has {shapes}.")
    return {name: tensors[name] for name in names}
