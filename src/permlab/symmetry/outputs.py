"""Bringing whatever a model returns into one comparable form."""

import dataclasses
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_MOST_FEATURES = 256


def tensors_in(output: Any) -> list[Tensor]:
    """The tensors in an output, however they are nested."""
    if isinstance(output, Tensor):
        return [output.to_padded_tensor(0.0) if output.is_nested else output] if output.numel() else []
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


def comparable(output: Tensor, axes: Axes, slots: Tensor) -> Tensor:
    """`output` as finite float64 of shape (rows, *real positions, features). With no batch axis, rows is 1."""
    output = output.detach().cpu()
    if output.is_complex():
        output = torch.view_as_real(output)
    for axis in axes.sequence:
        output = output.index_select(axis, slots)
    leading = axes.sequence if axes.batch is None else (axes.batch, *axes.sequence)
    output = output.movedim(leading, tuple(range(len(leading))))
    output = output.reshape(*output.shape[: len(leading)], -1).double().nan_to_num(0, 0, 0)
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
