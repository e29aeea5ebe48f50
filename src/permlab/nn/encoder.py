"""The Transformer encoder."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from permlab.errors import SettingError
from permlab.nn.attention import Attention
from permlab.nn.masks import Mask
from permlab.nn.pe.base import Context, PositionalEncoding
from permlab.nn.positions import real_indices


def feedforward_block(width: int, inner: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, inner), nn.ReLU(), nn.Linear(inner, width))


class EncoderLayer(nn.Module):
    """Attention, then a feed-forward block, each followed by a residual sum and LayerNorm."""

    def __init__(self, width: int, heads: int, feedforward: int, dropout: float) -> None:
        super().__init__()
        self.attention = Attention(width, heads)
        self.attention_norm = nn.LayerNorm(width)
        self.feedforward = feedforward_block(width, feedforward)
        self.feedforward_norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, hidden: Tensor, context: Context, pe: PositionalEncoding) -> tuple[Tensor, Tensor]:
        attended, weights = self.attention(hidden, context, pe)
        hidden = self.attention_norm(hidden + self.dropout(attended))
        return self.feedforward_norm(hidden + self.dropout(self.feedforward(hidden))), weights


class Encoder(nn.Module):
    """A stack of layers that share one PE, one mask and one set of positions."""

    def __init__(self, layers: list[EncoderLayer], pe: PositionalEncoding, positions: nn.Module, mask: Mask) -> None:
        super().__init__()
        if not isinstance(pe, PositionalEncoding):
            raise SettingError(f"pe: {type(pe).__name__} must be a subclass of permlab.nn.PositionalEncoding.")
        self.layers = nn.ModuleList(layers)
        self.pe = pe
        self.positions = positions
        self.mask = mask

    def forward(self, hidden: Tensor, valid: Tensor) -> Tensor:
        for state, _ in self.trace(hidden, valid):
            hidden = state
        return hidden

    def trace(self, hidden: Tensor, valid: Tensor) -> Iterator[tuple[Tensor, Tensor | None]]:
        """The states (B, N, D) before the first layer and after each, with that layer's attention weights."""
        # Without padding all rows share their positions and mask, so a bias is computed once per batch.
        valid = valid[:1] if valid.all() else valid
        positions, allowed = self.positions(valid), self._allowed(valid)
        encoded = self.pe(hidden, positions)
        yield encoded, None
        for index, layer in enumerate(self.layers):
            encoded, weights = layer(encoded, Context(positions, allowed, index), self.pe)
            yield encoded, weights

    def _allowed(self, valid: Tensor) -> Tensor:
        indices = real_indices(valid)
        pairs = self.mask(indices[:, :, None], indices[:, None, :])
        shape = (*valid.shape, valid.shape[1])
        if not isinstance(pairs, Tensor) or pairs.dtype != torch.bool:
            raise SettingError("mask: it must return a bool tensor, true where the query may attend to the key.")
        if pairs.ndim > 3 or any(size not in (1, shape[-axis]) for axis, size in enumerate(pairs.shape[::-1], 1)):
            raise SettingError(f"mask: it returned the shape {tuple(pairs.shape)}; return {shape}.")
        return (pairs & valid[:, None, :]).expand(shape)[:, None]  # (B, 1, N, N)
