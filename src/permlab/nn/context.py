"""What an attention layer knows about its elements."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding

from permlab.nn.masks import ALL, AllowedPairs
from permlab.nn.shortcuts import cached_if_eager

_FEW_PAIRS = 32**2  # up to this many, finding the distinct offsets costs more than it saves


class _LazyMask:
    """A dataclass field that may be set to a tensor or to `AllowedPairs`, and always reads as a tensor."""

    def __set__(self, context: Any, allowed: Tensor | AllowedPairs) -> None:
        vars(context)["_pairs"] = allowed if isinstance(allowed, AllowedPairs) else AllowedPairs.from_tensor(allowed)

    def __get__(self, context: Any, owner: type) -> Tensor:
        # On the class, `context` is None. The AttributeError then tells dataclasses that the field has no default.
        return context._pairs.whole


@dataclass(frozen=True)
class Context:
    """What an attention layer tells a PE's hooks about its elements. A batch axis is 1 if all rows share the values.

    A hook that takes blocks may be given only the Q positions in `queries` and the K in `keys`. Others get all N.

    Attributes:
        positions: (B, N) integers, or times in float64. On a grid, (B, N, 2) integers.
        allowed: (B, 1, Q, K), true where a query may attend to a key.
        layer: The index of the layer.
        valid: (B, N), true for real elements, or None. Hooks should read `real`, which is never None.
        hidden: (B, N, D), the input of this layer's attention.
        queries: The slice of the row that the queries come from.
        keys: The slice of the row that the keys come from.
        key: (B, H, N, E), this layer's keys after `encode_qk`.
        sharpness: (B, H, N, 1), the factor by which a scalable softmax multiplies each query's scores.
        is_causal: Whether the mask is `causal_mask`, so that no query has a later key.

    Example:
        >>> context = nn.Context(torch.arange(3)[None], torch.ones(1, 1, 3, 3, dtype=torch.bool))
        >>> context.offsets.tolist()
        [[[0, 1, 2], [-1, 0, 1], [-2, -1, 0]]]
    """

    positions: Tensor
    allowed: _LazyMask = _LazyMask()
    layer: int = 0
    valid: Tensor | None = None
    hidden: Tensor | None = None
    queries: slice = field(default_factory=lambda: ALL)
    keys: slice = field(default_factory=lambda: ALL)
    key: Tensor | None = None
    sharpness: Tensor | None = None
    is_causal: bool = False

    @property
    def pairs(self) -> AllowedPairs:
        """The mask `allowed`, in a form that need not be built as a whole."""
        return vars(self)["_pairs"]

    @cached_if_eager
    def real(self) -> Tensor:
        """(B, N), true for real elements."""
        if self.valid is not None:
            return self.valid
        return self.allowed.any(-2)[:, 0].expand(-1, self.positions.shape[1])

    @cached_if_eager
    def offsets(self) -> Tensor:
        """(B, Q, K): the key's position minus the query's, j − i. On a grid, (B, Q, K, 2)."""
        offsets = self.positions[:, None, self.keys] - self.positions[:, self.queries, None]
        if offsets.is_floating_point() and self.hidden is not None:  # only the subtraction of times needs float64
            return offsets.to(torch.promote_types(self.hidden.dtype, torch.float32))
        return offsets

    @property
    def diagonal(self) -> int:
        """The diagonal of the scores on which a query meets itself, as `tril` and `triu` count them."""
        return (self.queries.start or 0) - (self.keys.start or 0)

    def distinct_offsets(self) -> tuple[Tensor, Tensor]:
        """Return a short list of offsets, and an index into it that has the shape of `offsets` and gives them."""
        low, high = self.offsets.aminmax()
        if torch.compiler.is_compiling() and not self.offsets.is_floating_point():
            return torch.arange(low.item(), high.item() + 1, device=low.device), self.offsets - low
        if self.offsets.is_floating_point() or high - low >= self.offsets.numel():
            return self.offsets.unique(return_inverse=True)
        return torch.arange(int(low), int(high) + 1, device=low.device), self.offsets - low

    def by_offset(self, bias_of: Callable[[Tensor], Tensor]) -> Tensor:
        """Return a bias (B, H, Q, K) that depends only on the offsets, computing it once for each where that pays.

        `bias_of` maps offsets (...) to (..., H). On a grid, it maps (..., 2) to (..., H).
        """
        query_positions = self.positions[:, self.queries]
        key_positions = self.positions[:, self.keys]
        is_short = torch.compiler.is_compiling() or query_positions.shape[1] * key_positions.shape[1] <= _FEW_PAIRS
        if is_short or self.positions.is_floating_point() or self.positions.ndim == 3:
            return bias_of(self.offsets).permute(0, 3, 1, 2)
        if len(self.positions) == 1 and (self.positions.diff() == 1).all():
            # The bias is a Toeplitz matrix.
            offsets = torch.arange(-query_positions.shape[1] + 1, key_positions.shape[1], device=self.positions.device)
            by_head = bias_of(offsets - self.diagonal).T.contiguous()
            return by_head.unfold(1, key_positions.shape[1], 1).flip(1)[None]
        offsets, index = self.distinct_offsets()
        return embedding(index, bias_of(offsets)).permute(0, 3, 1, 2)

    def block(self, queries: slice, length: int) -> "Context":
        """Return the context of these queries, cut to the range of the `length` keys that they may attend to."""
        allowed = self.pairs.rows(queries).expand(-1, -1, -1, length)
        distinct = allowed if self.pairs.key_mask is None else allowed[..., :1, :]
        attended = distinct.flatten(0, -2).byte().amax(0).nonzero()
        keys = slice(int(attended[0]), int(attended[-1]) + 1) if len(attended) else slice(0, 1)
        return replace(self, allowed=allowed[..., keys], valid=self.real, queries=queries, keys=keys)
