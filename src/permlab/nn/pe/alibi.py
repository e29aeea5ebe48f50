"""ALiBi and its variants."""

from typing import ClassVar

import torch
from torch import Tensor

from permlab.nn.context import Context
from permlab.nn.pe.base import PositionalEncoding, masked_softmax
from permlab.nn.positions import real_indices
from permlab.nn.shortcuts import is_known_true
from permlab.settings import Limit


def alibi_slopes(heads: int) -> list[float]:
    """Return 2^(−8h/H) for each head h, if H is a power of two.

    Otherwise, return the slopes for the power of two below H, and then every other slope for the one above.
    """
    power = 1 << (heads.bit_length() - 1)
    slopes = [2 ** (-8 * head / power) for head in range(1, power + 1)]
    between = [2 ** (-4 * head / power) for head in range(1, 2 * power, 2)]
    return (slopes + between)[:heads]


class Alibi(PositionalEncoding):
    """Adds −m · |i − j| to the scaled scores, with a fixed slope m per head (Press et al., 2022).

    The paper is causal; the absolute value is the usual two-way form. On a grid the distance is √(Δx² + Δy²), which
    is blind to the grid's reflections and rotations. Symmetry left: reversal.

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
        query_factors = torch.stack(torch.broadcast_tensors(-slopes * centred, slopes), -1)
        return query_factors, torch.stack([torch.ones_like(centred), centred], -1)

    def distances(self, offsets: Tensor) -> Tensor:
        """Return the distances that the slope multiplies."""
        return offsets.abs()


class DirectedAlibi(Alibi):
    """ALiBi plus 0.5 · m where the key comes before the query, so that left and right differ.

    Symmetry left: none.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.DirectedAlibi())
    """

    takes_blocks = True
    takes_positions = ("time", "coupled")

    def distances(self, offsets: Tensor) -> Tensor:
        return offsets.abs() - 0.5 * (offsets < 0)


class HardAlibi(PositionalEncoding):
    """Head h = 1 … m sees only the keys with 0 ≤ i − j < h, and the other heads have no PE (Jelassi et al., 2024).

    m is `local_heads`, by default half of all. The paper is causal; here the mask says what the other heads see.
    Symmetry left: none with m > 1.

    Args:
        heads: The number of attention heads.
        local_heads: The number of heads that see only near keys.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.HardAlibi(heads=4))
    """

    takes_blocks = True
    takes_positions = PositionalEncoding.takes_positions  # any, since it does not use them

    def __init__(self, heads: int, local_heads: int | None = None) -> None:
        super().__init__()
        self.local_heads = heads // 2 if local_heads is None else local_heads
        Limit(whole=(0, heads)).check("pe.local_heads", self.local_heads)

    def encode_weights(self, scores: Tensor, context: Context) -> Tensor:
        head = torch.arange(1, scores.shape[1] + 1, device=scores.device)[:, None, None]
        indices = real_indices(context.real)[:, None]
        distances = indices[..., context.queries, None] - indices[..., None, context.keys]
        is_seen = (head > self.local_heads) | ((distances >= 0) & (distances < head))
        return masked_softmax(scores, context.allowed & is_seen)
