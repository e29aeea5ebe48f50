"""Bringing whatever a model returns into one comparable form."""

import math
from collections.abc import Container
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from permlab.symmetry.outputs import arrays_in, is_text

TEXT_TYPE = torch.int32  # of the numbers that stand for texts

_MOST_FEATURES = 256


def tensors_in(output: Any, texts: dict[str, int], items: Container[int] = ()) -> list[Tensor]:
    """The arrays in an output as tensors. Each text becomes its number in `texts`, to which new ones are added."""
    tensors = []
    for array in arrays_in(output, items):
        if is_text(array):
            numbers = [texts.setdefault(str(text), len(texts)) for text in array.ravel()]
            array = torch.tensor(numbers, dtype=TEXT_TYPE).view(array.shape)
        tensors.append(torch.from_numpy(array.copy()) if isinstance(array, np.ndarray) else array)
    return [tensor for tensor in tensors if tensor.numel()]


class Axes(NamedTuple):
    """A way to read an output tensor: which of its axes run over rows and over positions."""

    output: int  # its number among the model's
    batch: int | None
    sequence: tuple[int, ...] = ()
    leading: int = 0  # how many class tokens stand before the positions
    joined: bool = False  # whether rows and positions come as one axis, which is then split in two
    holds_indices: bool = False  # whether its values are positions
    compares_sorted: bool = False  # whether only its values count, and not their positions
    has_odd_shape: bool = False  # whether its shape follows the length in a way that a wrong reading could also fit
    is_evidence: bool = True  # whether a change shows that the model sees order

    @property
    def sorted(self) -> "Axes":
        return self._replace(sequence=(), compares_sorted=True)

    @property
    def follows(self) -> bool:
        """Whether it should change along with the inputs' order."""
        return bool(self.sequence) or self.holds_indices


def axes_that_follow(before: Tensor, after: Tensor, sizes: tuple[int, int]) -> tuple[int, ...]:
    """The axes whose size went from `sizes[0]` to `sizes[1]`."""
    return tuple(axis for axis, pair in enumerate(zip(before.shape, after.shape, strict=False)) if pair == sizes)


def axes_of(plain: Axes, usual: Tensor, shortened: Tensor, size: int, width: int) -> Axes:
    """An output's axes, by how its shape changes when `size` rows of `width` lose one position."""
    if sequence := axes_that_follow(usual, shortened, (width, width - 1)):
        return plain._replace(sequence=sequence)
    odd = plain._replace(has_odd_shape=usual.shape != shortened.shape)
    if joined := axes_that_follow(usual, shortened, (size * width, size * (width - 1))):
        return odd._replace(batch=joined[0], sequence=(joined[0] + 1,), joined=True)
    for longer in (each for each in usual.shape if each > width):
        if sequence := axes_that_follow(usual, shortened, (longer, longer - 1)):
            return odd._replace(sequence=sequence, leading=longer - width)
    return odd


def usual_size(output: Tensor) -> float:
    """The median of the different magnitudes in an output, or 0."""
    sizes = output.flatten()[:100_000].cpu().to(torch.complex128).abs().nan_to_num(0, 0, 0).unique()
    return float(sizes[sizes > 0].median()) if sizes.any() else 0.0


def comparable(output: Tensor, axes: Axes, positions: Tensor, usual: float) -> Tensor:
    """`output` as finite float64 of shape (rows, *positions, features). With no batch axis, rows is 1."""
    output = output.detach().cpu()
    if output.is_complex():
        output = torch.view_as_real(output)
    for axis in axes.sequence:
        output = output.index_select(axis, torch.cat([positions + axes.leading, torch.arange(axes.leading)]))
    first = axes.sequence if axes.batch is None else (axes.batch, *axes.sequence)
    output = output.movedim(first, tuple(range(len(first))))
    output = output.reshape(*output.shape[: len(first)], -1).double().nan_to_num(0, 0, 0)
    output = output.sort().values if axes.compares_sorted else output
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
