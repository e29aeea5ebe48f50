"""Reordering the patches of images, and spans of tokens."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from permlab.errors import SettingError
from permlab.reorder.reorderer import ByKey, Reorderer, chosen


def patches(size: int | tuple[int, int], inputs: Any = None, channels_last: bool = False) -> Reorderer:
    """The patches of images (..., channels, height, width), numbered row by row. `inputs` names the images.

    Args:
        size: A patch's side in pixels, or its height and width.
        inputs: The names of the images. By default, all tensors that the patches divide.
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
    down, across = (-3, -2) if channels_last else (-2, -1)

    def fits(name: Any, image: Tensor) -> bool:
        return image.ndim >= 3 and image.shape[down] % height == image.shape[across] % width == 0

    def images(tensors: ByKey) -> ByKey:
        layout = "height, width, channels" if channels_last else "channels, height, width"
        return chosen(tensors, inputs, fits, f"images (..., {layout}) that patches of {height} × {width} divide")

    def count(tensors: ByKey) -> int:
        image = next(iter(images(tensors).values()))
        return image.shape[down] // height * (image.shape[across] // width)

    def moved(image: Tensor, order: Tensor) -> Tensor:
        image = image.movedim((down, across), (0, 1))
        grid = image.unflatten(1, (-1, width)).unflatten(0, (-1, height)).transpose(1, 2)  # (down, across, h, w, ...)
        grid = grid.flatten(0, 1)[order].view(grid.shape)
        return grid.transpose(1, 2).reshape(image.shape).movedim((0, 1), (down, across)).contiguous()

    return Reorderer(
        f"patches of {height} × {width}",
        count,
        lambda tensors, order: {name: moved(image, order) for name, image in images(tensors).items()},
        takes_repeats=True,
    )


def spans(bounds: Sequence[tuple[int, int]], inputs: Any = None) -> Reorderer:
    """Runs of tokens, each given as (start, stop) along axis 1. What lies before, between and after them stays.

    Spans may differ in length. `inputs` names what moves: by default all that is long enough, but `position_ids`.

    Args:
        bounds: The (start, stop) of each span, in rising order.
        inputs: The names of the tensors that move.

    Returns:
        A value for `reorder=`.

    Example:
        >>> permlab.reorder.spans([(0, 2), (3, 4)])(torch.tensor([[1, 2, 0, 3]]), [1, 0]).tolist()
        [[3, 0, 1, 2]]
    """
    edges_of_spans = [0, *itertools.chain.from_iterable(bounds)]
    if edges_of_spans != sorted(edges_of_spans) or any(start == stop for start, stop in bounds):
        raise SettingError(f"spans({bounds}) is not allowed: give rising (start, stop) pairs that do not overlap.")
    end = edges_of_spans[-1]

    def fits(name: Any, tokens: Tensor) -> bool:
        return tokens.ndim > 1 and tokens.shape[1] >= end and name != "position_ids"

    def move(tensors: ByKey, order: Tensor) -> ByKey:
        rows = chosen(tensors, inputs, fits, f"(batch, length, ...) with a length of at least {end}")
        if len({each.shape[1] for each in rows.values()}) > 1:
            raise SettingError(f"{', '.join(map(str, rows))} differ in length: name those that move with inputs=.")
        pieces = list(torch.arange(next(iter(rows.values())).shape[1]).tensor_split(edges_of_spans[1:]))
        pieces[1::2] = [pieces[1::2][source] for source in order.tolist()]
        return {name: tokens[:, torch.cat(pieces)] for name, tokens in rows.items()}

    return Reorderer("spans of tokens", lambda tensors: len(bounds), move)
