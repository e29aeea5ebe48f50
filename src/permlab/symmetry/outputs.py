"""Bringing whatever a model returns into one comparable form."""

import dataclasses
import math
from collections.abc import Callable, Mapping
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
    if isinstance(output, np.ndarray | np.number | float | int):
        return [torch.as_tensor(np.array(output))]
    if isinstance(output, Mapping):
        output = list(output.values())
    elif dataclasses.is_dataclass(output):
        output = [getattr(output, field.name) for field in dataclasses.fields(output)]
    return [tensor for part in output for tensor in tensors_in(part)] if isinstance(output, list | tuple) else []


class Axes(NamedTuple):
    """Which axes of an output tensor run over rows and over positions."""

    batch: int | None
    sequence: tuple[int, ...]


def axes_that_follow(before: Tensor, after: Tensor, sizes: tuple[int, int]) -> tuple[int, ...]:
    """The axes whose size went from `sizes[0]` to `sizes[1]`."""
    return tuple(axis for axis, pair in enumerate(zip(before.shape, after.shape, strict=False)) if pair == sizes)


Regrouping = Callable[[Tensor, int], list[Tensor]]  # from an output and its batch size


def regrouping(usual: Tensor, shortened: Tensor, size: int, width: int) -> Regrouping | None:
    """How to get at an axis of the rows' length where it is joined with the batch, or has class tokens before it."""
    changed = [axis for axis, pair in enumerate(zip(usual.shape, shortened.shape, strict=False)) if pair[0] != pair[1]]
    if len(changed) != 1 or usual.shape[axis := changed[0]] == width:
        return None
    extra = usual.shape[axis] - width
    if (usual.shape[axis], shortened.shape[axis]) == (size * width, size * (width - 1)):
        return lambda output, rows: [output.unflatten(axis, (rows, -1))]
    if extra > 0 and shortened.shape[axis] == usual.shape[axis] - 1:
        return lambda output, rows: list(output.tensor_split([extra], axis))
    return None


def usual_size(output: Tensor) -> float:
    """The median of the different magnitudes in an output, or 0."""
    sizes = output.flatten()[:100_000].cpu().to(torch.complex128).abs().nan_to_num(0, 0, 0).unique()
    return float(sizes[sizes > 0].median()) if sizes.any() else 0.0


def comparable(output: Tensor, axes: Axes, slots: Tensor, usual: float) -> Tensor:
    """`output` as finite float64 of shape (rows, *real positions, features). With no batch axis, rows is 1."""
    output = output.detach().cpu()
    if output.is_complex():
        output = torch.view_as_real(output)
    for axis in axes.sequence:
        output = output.index_select(axis, slots)
    leading = axes.sequence if axes.batch is None else (axes.batch, *axes.sequence)
    output = output.movedim(leading, tuple(range(len(leading))))
    output = output.reshape(*output.shape[: len(leading)], -1).double().nan_to_num(0, 0, 0)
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
    """A comparable output with each row's positions in that row's order."""
    for axis in range(1, output.ndim - 1):
        shape = [len(orders)] + [1] * (output.ndim - 1)
        shape[axis] = -1
        output = output.take_along_dim(orders.view(shape), axis)
    return output


def largest(values: Tensor) -> Tensor:
    """The largest magnitude in each row."""
    return values.abs().flatten(1).amax(1)
