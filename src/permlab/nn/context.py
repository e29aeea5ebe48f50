"""What an attention layer knows about its elements."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding

from permlab.nn.allowed_pairs import EVERY, AllowedPairs
from permlab.nn.shortcuts import cached_if_eager

_FEW_PAIRS = 32**2


class _BuiltWhenRead:
    """A field that is read as a tensor, and may be given as the means to build one."""

    def __set__(self, context: Any, allowed: Tensor | AllowedPairs) -> None:
        vars(context)["_pairs"] = allowed if isinstance(allowed, AllowedPairs) else AllowedPairs.of(allowed)

    def __get__(self, context: Any, owner: type) -> Tensor:
        return context._pairs.whole  # asked of the class, it raises what tells dataclasses that there is no default


@dataclass(frozen=True)
class Context:
    """What an attention layer knows about its elements. The batch axis is 1 when all rows share it.

    A hook that takes blocks may be given only the Q places in `queries` and the K in `keys`. Others get all N.

    Example:
        >>> context = nn.Context(torch.arange(3)[None], torch.ones(1, 1, 3, 3, dtype=torch.bool))
        >>> context.offsets.tolist()
        [[[0, 1, 2], [-1, 0, 1], [-2, -1, 0]]]
    """

    positions: Tensor  # (B, N) integers, or times in float64; on a grid, (B, N, 2) integers
    allowed: _BuiltWhenRead = _BuiltWhenRead()  # (B, 1, Q, K), true where a query may attend to a key
    layer: int = 0
    valid: Tensor | None = None  # (B, N), if the model says; `real` is always there
    hidden: Tensor | None = None  # (B, N, D): what this layer's attention makes its queries from
    queries: slice = field(default_factory=lambda: EVERY)
    keys: slice = field(default_factory=lambda: EVERY)
    key: Tensor | None = None  # (B, H, N, E): this layer's keys, after `encode_qk`
    sharpness: Tensor | None = None  # (B, H, N, 1): what each query's scores are multiplied by
    is_causal: bool = False  # whether the mask is the plain causal one, so that no query has a later key

    @property
    def pairs(self) -> AllowedPairs:
        """`allowed`, without building it."""
        return vars(self)["_pairs"]

    @cached_if_eager
    def real(self) -> Tensor:
        """(B, N), true for real elements."""
        return self.allowed.any(-2)[:, 0].expand(-1, self.positions.shape[1]) if self.valid is None else self.valid

    @cached_if_eager
    def offsets(self) -> Tensor:
        """(B, Q, K): the key's position minus the query's, j − i. On a grid, (B, Q, K, 2)."""
        offsets = self.positions[:, None, self.keys] - self.positions[:, self.queries, None]
        if offsets.is_floating_point() and self.hidden is not None:  # only the subtraction of times needs float64
            return offsets.to(torch.promote_types(self.hidden.dtype, torch.float32))
        return offsets

    @property
    def diagonal(self) -> int:
        """The diagonal, as `tril` and `triu` count them, on which a query meets itself."""
        return (self.queries.start or 0) - (self.keys.start or 0)

    def distinct_offsets(self) -> tuple[Tensor, Tensor]:
        """Return some offsets, and an index (B, Q, K) into them that gives `offsets`."""
        low, high = self.offsets.aminmax()
        if torch.compiler.is_compiling() and not self.offsets.is_floating_point():
            return torch.arange(low.item(), high.item() + 1, device=low.device), self.offsets - low
        if self.offsets.is_floating_point() or high - low >= self.offsets.numel():
            return self.offsets.unique(return_inverse=True)
        return torch.arange(int(low), int(high) + 1, device=low.device), self.offsets - low

    def by_offset(self, bias_of: Callable[[Tensor], Tensor]) -> Tensor:
        """(B, H, Q, K), from a function that gives (..., H) for offsets. On long rows it is asked once for each."""
        of_queries, of_keys = self.positions[:, self.queries], self.positions[:, self.keys]
        is_short = torch.compiler.is_compiling() or of_queries.shape[1] * of_keys.shape[1] <= _FEW_PAIRS
        if is_short or self.positions.is_floating_point():
            return bias_of(self.offsets).permute(0, 3, 1, 2)
        if len(self.positions) == 1 and (self.positions.diff() == 1).all():
            # The bias is a Toeplitz matrix.
            offsets = torch.cat([of_keys[0, 0] - of_queries[0].flip(0), of_keys[0, 1:] - of_queries[0, 0]])
            return bias_of(offsets).T.contiguous().unfold(1, of_keys.shape[1], 1).flip(1)[None]
        offsets, which = self.distinct_offsets()
        return embedding(which, bias_of(offsets)).permute(0, 3, 1, 2)

    def block(self, queries: slice, length: int) -> "Context":
        """The context for these queries, cut to the range of the `length` keys that they may attend to."""
        allowed = self.pairs.rows(queries)
        allowed = allowed.expand(*allowed.shape[:-1], length)
        is_read = (allowed if self.pairs.key_mask is None else allowed[..., :1, :]).flatten(0, -2).byte().amax(0)
        read = is_read.nonzero()
        keys = slice(int(read[0]), int(read[-1]) + 1) if len(read) else slice(0, 1)
        return replace(self, allowed=allowed[..., keys], valid=self.real, queries=queries, keys=keys)
