"""A PE: a subclass that overrides the hooks that it needs."""

import torch
from torch import Tensor, nn

from permlab.nn import Context, PositionalEncoding


class SideBias(PositionalEncoding):
    """Tells each head only whether a key lies to the left or to the right of the query."""

    def __init__(self, heads: int) -> None:  # `heads` is filled in from the model
        super().__init__()
        self.bias = nn.Parameter(torch.randn(heads, 1, 1))

    def encode_scores(self, scores: Tensor, query: Tensor, context: Context) -> Tensor:
        return scores + self.bias * context.offsets.sign()[:, None]
