"""The Transformer encoder."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

from permlab.errors import SettingError
from permlab.nn.attention import Attention
from permlab.nn.context import Context
from permlab.nn.masks import AllowedPairs, Mask
from permlab.nn.pe.base import PositionalEncoding
from permlab.nn.shortcuts import is_known_true
from permlab.settings import check_limits

_POSITION_KINDS = {"time": "which are real numbers", "coupled": "which repeat", "grid": "which have two axes"}
_ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "silu": nn.SiLU}


def feedforward_block(width: int, inner: int, activation: str = "relu") -> nn.Sequential:
    check_limits("model/transformer", activation=activation)
    return nn.Sequential(nn.Linear(width, inner), _ACTIVATIONS[activation](), nn.Linear(inner, width))


class EncoderLayer(nn.Module):
    """Attention, then a feed-forward block. Each is residual, with LayerNorm after the sum or before the block."""

    def __init__(
        self,
        width: int,
        heads: int,
        feedforward: int,
        dropout: float,
        norm_first: bool,
        activation: str,
        scalable_softmax: bool = False,
    ) -> None:
        super().__init__()
        self.attention = Attention(width, heads, scalable_softmax)
        self.attention_norm = nn.LayerNorm(width)
        self.feedforward = feedforward_block(width, feedforward, activation)
        self.feedforward_norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)
        self.norm_first = norm_first

    def forward(
        self, hidden: Tensor, context: Context, pe: PositionalEncoding, need_weights: bool = True
    ) -> tuple[Tensor, Tensor | None]:
        normed = self.attention_norm(hidden) if self.norm_first else hidden
        attended, weights = self.attention(normed, context, pe, need_weights=need_weights)
        hidden = hidden + self.dropout(attended)
        if self.norm_first:
            return hidden + self.dropout(self.feedforward(self.feedforward_norm(hidden))), weights
        hidden = self.attention_norm(hidden)
        return self.feedforward_norm(hidden + self.dropout(self.feedforward(hidden))), weights


class Encoder(nn.Module):
    """A stack of layers that share one PE, one mask and one set of positions."""

    def __init__(self, layers: list[EncoderLayer], pe: PositionalEncoding, positions: nn.Module, mask: Mask) -> None:
        super().__init__()
        if not isinstance(pe, PositionalEncoding):
            raise SettingError(f"pe: {type(pe).__name__} must be a subclass of permlab.nn.PositionalEncoding.")
        kind = getattr(positions, "position_kind", None)
        if kind and kind not in pe.takes_positions:
            raise SettingError(
                f"pe: {type(pe).__name__} with these settings has no formula for positions={kind}, "
                f"{_POSITION_KINDS.get(kind, 'which are your own')}. Choose another PE, or list the kind in "
                "its `takes_positions`."
            )
        self.layers = nn.ModuleList(layers)
        self.pe = pe
        self.positions = positions
        self.mask = mask

    def forward(
        self, hidden: Tensor, valid: Tensor, token: Tensor | None = None, coordinates: Tensor | None = None
    ) -> Tensor:
        for state, _ in self.trace(hidden, valid, token, need_weights=False, coordinates=coordinates):
            hidden = state
        return hidden

    def trace(
        self,
        hidden: Tensor,
        valid: Tensor,
        token: Tensor | None = None,
        need_weights: bool = True,
        coordinates: Tensor | None = None,
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Yield the states (B, N, D) before the first layer and after each one, with that layer's attention weights.

        A class `token` (D,) is put before the elements, which makes the states one longer.
        """
        # Without padding all rows share their positions and mask, so a bias is computed once per batch.
        if is_known_true(valid) and (coordinates is None or is_known_true(coordinates == coordinates[:1])):
            valid = valid[:1]
            coordinates = None if coordinates is None else coordinates[:1]
        real = valid if token is None else nn.functional.pad(valid, (1, 0), value=True)
        positions = self.positions(real) if coordinates is None else self.positions(real, coordinates)
        allowed = AllowedPairs.from_mask(self.mask, valid, positions[:, -valid.shape[1] :])
        if token is not None:
            hidden = torch.cat([token.expand(hidden.shape[0], 1, -1), hidden], 1)
            allowed = allowed.with_class_token(valid)

        context_of_layer = partial(Context, positions, allowed, valid=real, is_causal=allowed.is_causal)
        encoded = self.pe(hidden, positions, context_of_layer())
        yield encoded, None
        for index, layer in enumerate(self.layers):
            encoded, weights = layer(encoded, context_of_layer(index), self.pe, need_weights)
            yield encoded, weights
