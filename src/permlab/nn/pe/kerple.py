import torch
from torch import Tensor, nn

from permlab.nn.context import Context
from permlab.nn.pe.base import PositionalEncoding


class Kerple(PositionalEncoding):
    """Adds −p · log(1 + a · |i − j|) to the scores, with trained p, a > 0 per head (Chi et al., 2022).

    Both are stored as logarithms, which keeps them positive, and all layers share them. Symmetry left: reversal.

    Args:
        heads: The number of attention heads.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.Kerple(heads=4))
    """

    takes_blocks = True
    takes_positions = ("time", "coupled")

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.log_power = nn.Parameter(torch.empty(heads, 1, 1).uniform_(0.1, 2).log())
        self.log_rate = nn.Parameter(torch.empty(heads, 1, 1).uniform_(0.1, 1).log())

    def encode_bias(self, like: Tensor, context: Context) -> Tensor:
        power = self.log_power.exp().flatten()
        rate = self.log_rate.exp().flatten()
        return context.by_offset(lambda offsets: -power * (rate * offsets.abs()[..., None]).log1p())
