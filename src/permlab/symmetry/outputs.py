"""Bringing whatever a model returns into one comparable form."""

import dataclasses
import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

_MOST_FEATURES = 256


def tensors_in(output: Any) -> list[Tensor]:
    """The tensors in an output, however they are nested."""
    if isinstance(output, Tensor):
        return [output.to_padded_tensor(0.0) if output.is_nested else output] if output.numel() else []
    if isinstance(output, PackedSequence):
        return [pad_packed_sequence(output, batch_first=True)[0]]
    if isinstance(output, np.ndarray | np.number | np.bool_ | float | int) or _is_list_of_numbers(output):
        array = np.array(output)
        return [torch.as_tensor(array)] if array.dtype.kind in "biufc" and array.size else []
    if hasattr(output, "to_numpy"):
        return tensors_in(output.to_numpy())
    if isinstance(output, Mapping):
        output = list(output.values())
    elif dataclasses.is_dataclass(output):
        output = [getattr(output, field.name) for field in dataclasses.fields(output)]
    return [tensor for part in output for tensor in tensors_in(part)] if isinstance(output, list | tuple) else []


def _is_list_of_numbers(output: Any) -> bool:
    """As `tolist` gives them."""
    if not isinstance(output, list) or not output:
        return False
    if all(isinstance(each, float | int | np.number) for each in output):
        return True
    return all(map(_is_list_of_numbers, output)) and len({np.shape(each) for each in output}) == 1


class Axes(NamedTuple):
    """Which axes of an output tensor run over rows and over positions."""

    batch: int | None
    sequence: tuple[int, ...] = ()
    leading: int = 0  # how many class tokens stand before the positions
    joined: bool = False  # whether rows and positions come as one axis, which is then split in two
    points: bool = False  # whether its values are positions

    @property
    def follows(self) -> bool:
        """Whether it should change along with the inputs' order."""
        return bool(self.sequence) or self.points


def axes_that_follow(before: Tensor, after: Tensor, sizes: tuple[int, int]) -> tuple[int, ...]:
    """The axes whose size went from `sizes[0]` to `sizes[1]`."""
    return tuple(axis for axis, pair in enumerate(zip(before.shape, after.shape, strict=False)) if pair == sizes)


def axes_of(usual: Tensor, shortened: Tensor, batch: int | None, size: int, width: int) -> Axes:
    """An output's axes, by how its shape changes when `size` rows of `width` lose one position."""
    if sequence := axes_that_follow(usual, shortened, (width, width - 1)):
        return Axes(batch, sequence)
    if joined := axes_that_follow(usual, shortened, (size * width, size * (width - 1))):
        return Axes(joined[0], (joined[0] + 1,), joined=True)
    for longer in (each for each in usual.shape if each > width):
        if sequence := axes_that_follow(usual, shortened, (longer, longer - 1)):
            return Axes(batch, sequence, longer - width)
    return Axes(batch)


def usual_size(output: Tensor) -> float:
    """The median of the different magnitudes in an output, or 0."""
    sizes = output.flatten()[:100_000].cpu().to(torch.complex128).abs().nan_to_num(0, 0, 0).unique()
    return float(sizes[sizes > 0].median()) if sizes.any() else 0.0


def comparable(output: Tensor, axes: Axes, places: Tensor, usual: float) -> Tensor:
    """`output` as finite float64 of shape (rows, *places, features). With no batch axis, rows is 1."""
    output = output.detach().cpu()
    if output.is_complex():
        output = torch.view_as_real(output)
    for axis in axes.sequence:
        output = output.index_select(axis, torch.cat([places + axes.leading, torch.arange(axes.leading)]))
    first = axes.sequence if axes.batch is None else (axes.batch, *axes.sequence)
    output = output.movedim(first, tuple(range(len(first))))
    output = output.reshape(*output.shape[: len(first)], -1).double().nan_to_num(0, 0, 0)
    if (knee := 32 * usual) and output.abs().max() > knee:
        # A few huge values, such as masked logits, must not drown the rest, so they go on a log scale.
        logarithmic = output.sign() * knee * (1 + output.abs().log() - math.log(knee))
        output = torch.where(output.abs() > knee, logarithmic, output)
    if output.shape[-1] > _MOST_FEATURES:  # logits over a vocabulary would fill the memory
        output = output @ _projection(output.shape[-1])
    return output[None] if axes.batch is None else output


@lru_cache(maxsize=1)
def _projection(features: int) -> Tensor:
    """Random mixtures differ wherever the features do."""
    generator = torch.Generator().manual_seed(0)
    return torch.randn(features, 16, generator=generator, dtype=torch.float64) / features**0.5


def reordered(output: Tensor, orders: Tensor) -> Tensor:
    """A comparable output with each row's slots in that row's order. What is pinned stands after them, and stays."""
    if output.ndim > 2:
        orders = torch.cat([orders, torch.arange(orders.shape[1], output.shape[1]).expand(len(orders), -1)], 1)
    for axis in range(1, output.ndim - 1):
        shape = [len(orders)] + [1] * (output.ndim - 1)
        shape[axis] = -1
        output = output.take_along_dim(orders.view(shape), axis)
    return output


def largest(values: Tensor) -> Tensor:
    """The largest magnitude in each row."""
    return values.abs().flatten(1).amax(1)
