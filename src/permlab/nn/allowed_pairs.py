"""Which keys each query may attend to. For a long row that is worked out a block of queries at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from permlab.errors import SettingError
from permlab.nn.masks import Mask, causal_mask
from permlab.nn.positions import real_indices
from permlab.nn.shortcuts import cached_if_eager, is_known_true

EVERY = slice(None)
_COUNTED_AT_ONCE = 256


@dataclass(frozen=True)
class AllowedPairs:
    rows: Callable[[slice], Tensor]  # (B, 1, Q, N) for those queries
    is_causal: bool = False  # true for the plain causal mask
    valid: Tensor | None = None  # (B, N), for a causal mask on rows that may be padded

    @cached_if_eager
    def whole(self) -> Tensor:
        return self.rows(EVERY)

    @cached_if_eager
    def key_mask(self) -> Tensor | None:
        """The mask (B, 1, 1, N) that all queries share, or None. It shows in a query axis that is only broadcast."""
        first = self.rows(slice(2))
        return first[..., :1, :] if first.shape[-2] == 1 or first.stride(-2) == 0 else None

    def counts(self, length: int) -> Tensor:
        """(B, 1, N, 1): how many keys each of `length` queries has."""
        if torch.compiler.is_compiling():  # a loop would fix the length
            return self.whole.expand(-1, -1, length, length).sum(-1, keepdim=True)
        blocks = (self.rows(slice(first, first + _COUNTED_AT_ONCE)) for first in range(0, length, _COUNTED_AT_ONCE))
        if self.key_mask is not None:
            return (
                self.key_mask.expand(*self.key_mask.shape[:-1], length).sum(-1, keepdim=True).expand(-1, -1, length, -1)
            )
        return torch.cat([block.sum(-1, keepdim=True) for block in blocks], -2)

    @classmethod
    def of(cls, allowed: Tensor) -> "AllowedPairs":
        """From all the pairs at once. An axis of size 1 stands for all."""
        pairs = allowed if allowed.ndim > 1 else allowed[None]
        return cls(lambda queries: pairs if queries == EVERY or pairs.shape[-2] == 1 else pairs[..., queries, :])

    @classmethod
    def under(cls, mask: Mask, valid: Tensor, positions: Tensor | None = None) -> "AllowedPairs":
        """A mask is given whole rows, unless it says that it `takes_blocks`."""
        function, indices = mask.func if isinstance(mask, partial) else mask, real_indices(valid)
        read = (indices if positions is None else positions) if getattr(function, "takes_offsets", False) else None
        rows = partial(_rows_under, mask, valid, indices, read)
        if not getattr(function, "takes_blocks", False):
            return cls.of(rows(EVERY))
        return cls(rows, function is causal_mask, None if is_known_true(valid) else valid)

    def with_class_token(self, valid: Tensor) -> "AllowedPairs":
        """The token attends to every element. Only elements that see all others attend to it, so that none leaks."""
        elements, everything = valid[:, None, None, :], pad(valid, (1, 0), value=True)[:, None, None, :]
        if self.key_mask is not None and is_known_true(self.key_mask == elements):
            return AllowedPairs.of(everything.expand(-1, -1, everything.shape[-1], -1))

        def rows(queries: slice) -> Tensor:
            start = queries.start or 0
            allowed = self.rows(slice(max(0, start - 1), None if queries.stop is None else queries.stop - 1))
            allowed = torch.cat([(allowed == elements).all(-1, keepdim=True), allowed], -1)
            return allowed if start else torch.cat([everything, allowed], -2)

        return AllowedPairs(rows)


def _rows_under(mask: Mask, valid: Tensor, indices: Tensor, positions: Tensor | None, queries: slice) -> Tensor:
    of_queries = indices[:, queries]
    offsets = () if positions is None else (positions[:, None] - positions[:, queries, None],)
    pairs, shape = mask(of_queries[:, :, None], indices[:, None, :], *offsets), (*of_queries.shape, valid.shape[1])
    if not isinstance(pairs, Tensor) or pairs.dtype != torch.bool:
        raise SettingError("mask: it must return a bool tensor, true where the query may attend to the key.")
    if pairs.ndim > 3 or any(size not in (1, shape[-axis]) for axis, size in enumerate(pairs.shape[::-1], 1)):
        raise SettingError(f"mask: it returned the shape {tuple(pairs.shape)}; return {shape}.")
    return (pairs & valid[:, None, :]).expand(shape)[:, None]
