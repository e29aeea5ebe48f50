import torch
from torch import Tensor, nn

from permlab.nn.context import Context
from permlab.nn.pe.base import PositionalEncoding, head_width


class Shaw(PositionalEncoding):
    """Adds trained vectors, chosen by j − i clipped to ±max_distance, to keys and values (Shaw et al., 2018).

    Each layer has its own two tables, which its heads share. Symmetry left: none.

    Args:
        width: The model's width.
        heads: The number of attention heads.
        layers: The number of layers.
        max_distance: Offsets beyond it share a vector.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.Shaw(width=32, heads=4, layers=2))
    """

    takes_blocks = True
    takes_positions = ("coupled",)

    def __init__(self, width: int, heads: int, layers: int, max_distance: int = 16) -> None:
        super().__init__()
        self.max_distance = max_distance
        shape = (layers, 2 * max_distance + 1, head_width(width, heads))
        self.keys = nn.Parameter(0.5 * torch.randn(shape))
        self.values = nn.Parameter(0.5 * torch.randn(shape))

    def encode_scores(self, scores: Tensor, query: Tensor, context: Context) -> Tensor:
        scores = super().encode_scores(scores, query, context)
        # Scoring each table row once avoids a tensor of N × N vectors.
        by_offset = query @ self.keys[context.layer].T * query.shape[-1] ** -0.5  # (B, H, N, 2k + 1)
        return scores + by_offset.gather(-1, self._rows(context).expand_as(scores))

    def encode_output(self, output: Tensor, weights: Tensor, context: Context) -> Tensor:
        empty = weights.new_zeros(*weights.shape[:-1], self.values.shape[1])
        by_offset = empty.scatter_add(-1, self._rows(context).expand_as(weights), weights)  # (B, H, N, 2k + 1)
        return output + by_offset @ self.values[context.layer]

    def _rows(self, context: Context) -> Tensor:
        return context.offsets.clamp(-self.max_distance, self.max_distance)[:, None] + self.max_distance
