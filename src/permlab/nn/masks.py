"""Attention masks, and `AllowedPairs`, which evaluates one for a block of queries at a time.

A mask is a function of query indices (B, N, 1) and key indices (B, 1, N). It returns true where a query may attend.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from permlab.errors import SettingError
from permlab.nn.positions import real_indices
from permlab.nn.shortcuts import cached_if_eager, is_known_true

Mask = Callable[..., Tensor]
_Function = TypeVar("_Function")
ALL = slice(None)
_COUNTED_AT_ONCE = 256  # queries
_ROUNDING = 1 + 1e-5  # times were divided by their unit, so one that is exactly at the radius may lie just past it


def _takes_blocks(mask: _Function) -> _Function:
    """Mark a mask that decides each pair by itself, and so can be called for a block of queries."""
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
    """Mark a mask that also takes the key's position minus the query's: (B, N, N), or on a grid (B, N, N, 2)."""
    vars(mask)["takes_offsets"] = True
    return mask


@_takes_blocks
@_takes_offsets
def near_mask(query: Tensor, key: Tensor, offsets: Tensor, radius: float | None = 2) -> Tensor:
    """An element sees those whose position, such as a time, is within `radius` of its own on every axis.

    Args:
        query: Each query's index among the real elements, (B, N, 1).
        key: Each key's index, (B, 1, N).
        offsets: The key's position minus the query's, (B, N, N), or on a grid (B, N, N, 2).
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
    """An element sees itself and the earlier elements whose position is within `radius` of its own.

    Args:
        query: Each query's index among the real elements, (B, N, 1).
        key: Each key's index, (B, 1, N).
        offsets: The key's position minus the query's, (B, N, N), or on a grid (B, N, N, 2).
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


@dataclass(frozen=True)
class AllowedPairs:
    """Which keys each query may attend to, without building the N × N tensor until it is needed.

    Attributes:
        rows: Gives (B, 1, Q, N) for a slice of Q queries.
        is_causal: Whether the mask is `causal_mask`.
        valid: (B, N), true for real elements. It is None if no row is padded.
    """

    rows: Callable[[slice], Tensor]
    is_causal: bool = False
    valid: Tensor | None = None

    @classmethod
    def from_tensor(cls, allowed: Tensor) -> "AllowedPairs":
        """Wrap a bool tensor that broadcasts to (B, 1, N, N)."""
        pairs = allowed[(None,) * (4 - allowed.ndim)]
        return cls(lambda queries: pairs if pairs.shape[-2] == 1 else pairs[..., queries, :])

    @classmethod
    def from_mask(cls, mask: Mask, valid: Tensor, positions: Tensor) -> "AllowedPairs":
        """Wrap a mask function. It is called for whole rows, unless it has a true attribute `takes_blocks`."""
        function = mask.func if isinstance(mask, partial) else mask
        takes_offsets = getattr(function, "takes_offsets", False)
        rows = partial(_call_mask, mask, valid, real_indices(valid), positions if takes_offsets else None)
        if not getattr(function, "takes_blocks", False):
            return cls.from_tensor(rows(ALL))
        return cls(rows, function is causal_mask, None if is_known_true(valid) else valid)

    @cached_if_eager
    def whole(self) -> Tensor:
        return self.rows(ALL)

    @cached_if_eager
    def key_mask(self) -> Tensor | None:
        """The mask (B, 1, 1, N) that all queries share, or None. They share one if the query axis is only broadcast."""
        first = self.rows(slice(2))
        return first[..., :1, :] if first.shape[-2] == 1 or first.stride(-2) == 0 else None

    def counts(self, queries: int, keys: int) -> Tensor:
        """Return (B, 1, queries, 1): how many of the `keys` each query may attend to."""
        blocks: Iterable[Tensor]
        if torch.compiler.is_compiling():  # a loop would fix the length
            blocks = [self.whole]
        elif self.key_mask is not None:
            blocks = [self.key_mask]
        else:
            starts = range(0, queries, _COUNTED_AT_ONCE)
            blocks = (self.rows(slice(start, start + _COUNTED_AT_ONCE)) for start in starts)
        counts = torch.cat([block.expand(-1, -1, -1, keys).sum(-1, keepdim=True) for block in blocks], -2)
        return counts.expand(-1, -1, queries, -1)

    def with_class_token(self, valid: Tensor) -> "AllowedPairs":
        """Prepend a token that attends to every element.

        Only elements that see all others may attend to the token. The others would learn from it what the mask hides.
        """
        elements = valid[:, None, None, :]
        everything = pad(elements, (1, 0), value=True)
        if self.key_mask is not None and is_known_true(self.key_mask == elements):
            return AllowedPairs.from_tensor(everything.expand(-1, -1, everything.shape[-1], -1))

        def rows(queries: slice) -> Tensor:
            start = queries.start or 0
            allowed = self.rows(slice(max(0, start - 1), None if queries.stop is None else queries.stop - 1))
            sees_token = (allowed == elements).all(-1, keepdim=True)
            allowed = torch.cat([sees_token, allowed], -1)
            return allowed if start else torch.cat([everything, allowed], -2)

        return AllowedPairs(rows)


def _call_mask(mask: Mask, valid: Tensor, indices: Tensor, positions: Tensor | None, queries: slice) -> Tensor:
    """Return (B, 1, Q, N) for these queries, with the padding hidden. Given `positions`, the mask gets offsets too."""
    query_indices = indices[:, queries]
    arguments = [query_indices[:, :, None], indices[:, None, :]]
    if positions is not None:
        arguments.append(positions[:, None] - positions[:, queries, None])
    pairs = mask(*arguments)

    if not isinstance(pairs, Tensor) or pairs.dtype != torch.bool:
        raise SettingError("mask: it must return a bool tensor, true where the query may attend to the key.")
    shape = (*query_indices.shape, valid.shape[1])
    if pairs.ndim > 3 or any(size not in (1, shape[-axis]) for axis, size in enumerate(pairs.shape[::-1], 1)):
        raise SettingError(f"mask: it returned the shape {tuple(pairs.shape)}, but must return {shape}.")
    return (pairs & valid[:, None, :]).expand(shape)[:, None]
