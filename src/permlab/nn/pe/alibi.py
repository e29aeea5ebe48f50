from typing import ClassVar

import torch
from torch import Tensor

from permlab.nn.context import Context
from permlab.nn.pe.base import PositionalEncoding
from permlab.nn.shortcuts import is_known_true


def alibi_slopes(heads: int) -> list[float]:
    """2^(−8h/H) for a power of two; otherwise those of the power p below, then every other one of 2p."""
    power = 1 << (heads.bit_length() - 1)
    slopes = [2 ** (-8 * head / power) for head in range(1, power + 1)]
    between = [2 ** (-4 * head / power) for head in range(1, 2 * power, 2)]
    return (slopes + between)[:heads]


class Alibi(PositionalEncoding):
    """Adds −m · |i − j| to the scaled scores, with a fixed slope m per head (Press et al., 2022).

    The paper is causal; the absolute value is the usual two-way form. On a grid the distance is √(Δx² + Δy²), which
    is blind to the grid's mirrors and turns. Symmetry left: reversal.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.Alibi())
    """

    takes_blocks = True
    takes_positions: ClassVar[tuple[str, ...]] = ("time", "coupled", "grid")

    def encode_bias(self, like: Tensor, context: Context) -> Tensor:
        slopes = like.new_tensor(alibi_slopes(like.shape[1]))
        offsets = context.offsets
        distances = self.distances(offsets) if offsets.ndim == 3 else offsets.to(like.dtype).square().sum(-1).sqrt()
        return -slopes[:, None, None] * distances[:, None].to(like.dtype)

    def encode_bias_factors(self, like: Tensor, context: Context) -> tuple[Tensor, Tensor] | None:
        """Where no key has a later position than its query, the bias is m · j − m · i."""
        positions = context.positions
        if not context.is_causal or positions.ndim == 3 or not is_known_true(positions.diff() >= 0):
            return None
        centred = (positions - positions[:, -1:] // 2).to(like.dtype)[:, None]  # which halves the rounding error
        slopes = like.new_tensor(alibi_slopes(like.shape[1]))[:, None]
        of_queries = torch.stack(torch.broadcast_tensors(-slopes * centred, slopes), -1)
        return of_queries, torch.stack([torch.ones_like(centred), centred], -1)

    def distances(self, offsets: Tensor) -> Tensor:
        """What the slope multiplies."""
        return offsets.abs()
