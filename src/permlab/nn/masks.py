"""Masks: predicates on query indices (B, N, 1) and key indices (B, 1, N). True means "may attend"."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

Mask = Callable[..., Tensor]
_Function = TypeVar("_Function")
_ROUNDING = 1 + 1e-5  # times were divided by their unit, so one at the very radius may lie just past it


def _takes_blocks(mask: _Function) -> _Function:
    """It judges each pair by itself, so it can be asked about some queries at a time."""
    vars(mask)["takes_blocks"] = True
    return mask


@_takes_blocks
def full_mask(query: Tensor, key: Tensor) -> Tensor:
    """Every element sees every other.

    Args:
        query: Each query's index among the real elements, (B, N, 1).
        key: Each key's index, (B, 1, N).

    Returns:
        A bool tensor that broadcasts to (B, N, N), true where the query may attend to the key.

    Example:
        >>> index = torch.arange(3)
        >>> nn.full_mask(index[:, None], index[None, :]).int().tolist()
        [[1, 1, 1]]
    """
    return torch.ones_like(key, dtype=torch.bool)


@_takes_blocks
def causal_mask(query: Tensor, key: Tensor) -> Tensor:
    """An element sees itself and what comes before it.

    Args:
        query: Each query's index among the real elements, (B, N, 1).
        key: Each key's index, (B, 1, N).

    Returns:
        A bool tensor that broadcasts to (B, N, N), true where the query may attend to the key.

    Example:
        >>> index = torch.arange(3)
        >>> nn.causal_mask(index[:, None], index[None, :]).int().tolist()
        [[1, 0, 0], [1, 1, 0], [1, 1, 1]]
    """
    return key <= query


@_takes_blocks
def window_mask(query: Tensor, key: Tensor, radius: int = 2) -> Tensor:
    """An element sees those within `radius` on either side.

    Args:
        query: Each query's index among the real elements, (B, N, 1).
        key: Each key's index, (B, 1, N).
        radius: How many neighbours on each side are seen.

    Returns:
        A bool tensor that broadcasts to (B, N, N), true where the query may attend to the key.

    Example:
        >>> index = torch.arange(3)
        >>> nn.window_mask(index[:, None], index[None, :], radius=1).int().tolist()
        [[1, 1, 0], [1, 1, 1], [0, 1, 1]]
    """
    return (query - key).abs() <= radius


@_takes_blocks
def causal_window_mask(query: Tensor, key: Tensor, radius: int = 8) -> Tensor:
    """An element sees itself and the `radius` before it.

    Args:
        query: Each query's index among the real elements, (B, N, 1).
        key: Each key's index, (B, 1, N).
        radius: How many earlier elements are seen.

    Returns:
        A bool tensor that broadcasts to (B, N, N), true where the query may attend to the key.

    Example:
        >>> index = torch.arange(3)
        >>> nn.causal_window_mask(index[:, None], index[None, :], radius=1).int().tolist()
        [[1, 0, 0], [1, 1, 0], [0, 1, 1]]
    """
    return (key <= query) & (query - key <= radius)


def _takes_offsets(mask: _Function) -> _Function:
    """It is also given the key's position minus the query's, (B, N, N) or on a grid (B, N, N, 2)."""
    vars(mask)["takes_offsets"] = True
    return mask


@_takes_blocks
@_takes_offsets
def near_mask(query: Tensor, key: Tensor, offsets: Tensor, radius: float | None = 2) -> Tensor:
    """An element sees those whose position, and not whose index, is within `radius` of its own on every axis.

    Args:
        query: Each query's index among the real elements, (B, N, 1).
        key: Each key's index, (B, 1, N).
        offsets: The key's position less the query's, (B, N, N), or on a grid (B, N, N, 2).
        radius: The greatest distance that is seen, or None for any.

    Returns:
        A bool tensor that broadcasts to (B, N, N), true where the query may attend to the key.

    Example:
        >>> index, times = torch.arange(3), torch.tensor([[0.0, 0.5, 9.0]])
        >>> offsets = times[:, None, :] - times[:, :, None]
        >>> nn.near_mask(index[:, None], index[None, :], offsets, radius=1).int().tolist()
        [[[1, 1, 0], [1, 1, 0], [0, 0, 1]]]
    """
    if radius is None:
        return full_mask(query, key)
    distances = offsets.abs() if offsets.ndim == 3 else offsets.abs().amax(-1)
    return distances <= (radius * _ROUNDING if offsets.is_floating_point() else radius)


@_takes_blocks
@_takes_offsets
def causal_near_mask(query: Tensor, key: Tensor, offsets: Tensor, radius: float | None = 2) -> Tensor:
    """Of the near ones, an element sees itself and those that come before it.

    Args:
        query: Each query's index among the real elements, (B, N, 1).
        key: Each key's index, (B, 1, N).
        offsets: The key's position less the query's, (B, N, N), or on a grid (B, N, N, 2).
        radius: The greatest distance that is seen, or None for any.

    Returns:
        A bool tensor that broadcasts to (B, N, N), true where the query may attend to the key.

    Example:
        >>> index, times = torch.arange(3), torch.tensor([[0.0, 0.5, 9.0]])
        >>> offsets = times[:, None, :] - times[:, :, None]
        >>> nn.causal_near_mask(index[:, None], index[None, :], offsets, radius=1).int().tolist()
        [[[1, 0, 0], [1, 1, 0], [0, 0, 1]]]
    """
    return (key <= query) & near_mask(query, key, offsets, radius)
