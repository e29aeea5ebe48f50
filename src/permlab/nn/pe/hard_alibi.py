import torch
from torch import Tensor

from permlab.nn.context import Context
from permlab.nn.pe.base import PositionalEncoding
from permlab.nn.positions import real_indices
from permlab.nn.softmax import masked_softmax
from permlab.settings import Limit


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
    takes_positions = PositionalEncoding.takes_positions  # it reads none

    def __init__(self, heads: int, local_heads: int | None = None) -> None:
        super().__init__()
        self.local_heads = heads // 2 if local_heads is None else local_heads
        Limit(whole=(0, heads)).check("pe.local_heads", self.local_heads)

    def encode_weights(self, scores: Tensor, context: Context) -> Tensor:
        head = torch.arange(1, scores.shape[1] + 1, device=scores.device)[:, None, None]
        places = real_indices(context.real)[:, None]
        distances = places[..., context.queries, None] - places[..., None, context.keys]
        is_seen = (head > self.local_heads) | ((distances >= 0) & (distances < head))
        return masked_softmax(scores, context.allowed & is_seen)
