"""The blocks of the Set Transformer (Lee et al., 2019), as in its equations 6 to 11.

Scores are divided by the root of a head's width, where the paper has the model's. PMA has the feed-forward block of
equation 11, which the paper's experiments omit. The authors' code also has no output projection, and puts the residual
on the projected query.
"""

import torch
from torch import Tensor, nn

from permlab.nn.attention import Attention
from permlab.nn.context import Context
from permlab.nn.embedding import zero_padding
from permlab.nn.encoder import feedforward_block
from permlab.nn.positions import real_indices


class MAB(nn.Module):
    """MAB(X, Y) = LayerNorm(H + rFF(H)), where H = LayerNorm(X + Multihead(X, Y, Y))."""

    def __init__(self, width: int, heads: int, layer_norm: bool) -> None:
        super().__init__()
        norm = nn.LayerNorm if layer_norm else nn.Identity
        self.attention = Attention(width, heads)
        self.attention_norm = norm(width)
        self.feedforward = feedforward_block(width, width)
        self.feedforward_norm = norm(width)

    def forward(self, queries: Tensor, source: Tensor, valid: Tensor) -> Tensor:
        context = Context(real_indices(valid), valid[:, None, None, :])
        attended, _ = self.attention(queries, context, source=zero_padding(source, valid), need_weights=False)
        hidden = self.attention_norm(queries + attended)
        return self.feedforward_norm(hidden + self.feedforward(hidden))


class SAB(nn.Module):
    """SAB(X) = MAB(X, X)."""

    def __init__(self, width: int, heads: int, layer_norm: bool = True) -> None:
        super().__init__()
        self.block = MAB(width, heads, layer_norm)

    def forward(self, hidden: Tensor, valid: Tensor) -> Tensor:
        return self.block(hidden, hidden, valid)


class ISAB(nn.Module):
    """ISAB(X) = MAB(X, MAB(I, X)) with trained inducing points I: linear in the size of the set."""

    def __init__(self, width: int, heads: int, points: int, layer_norm: bool = True) -> None:
        super().__init__()
        self.points = nn.Parameter(nn.init.xavier_uniform_(torch.empty(points, width)))
        self.gather = MAB(width, heads, layer_norm)
        self.spread = MAB(width, heads, layer_norm)

    def forward(self, hidden: Tensor, valid: Tensor) -> Tensor:
        summary = self.gather(self.points.expand(hidden.shape[0], -1, -1), hidden, valid)
        return self.spread(hidden, summary, valid.new_ones(summary.shape[:2]))


class PMA(nn.Module):
    """PMA(Z) = MAB(S, rFF(Z)) with one trained seed vector S."""

    def __init__(self, width: int, heads: int, layer_norm: bool = True) -> None:
        super().__init__()
        self.seed = nn.Parameter(nn.init.xavier_uniform_(torch.empty(1, width)))
        self.feedforward = feedforward_block(width, width)
        self.block = MAB(width, heads, layer_norm)

    def forward(self, hidden: Tensor, valid: Tensor) -> Tensor:
        return self.block(self.seed.expand(hidden.shape[0], -1, -1), self.feedforward(hidden), valid)[:, 0]
