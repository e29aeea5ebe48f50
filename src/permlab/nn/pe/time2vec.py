import torch
from torch import Tensor, nn

from permlab.nn.pe.base import PositionalEncoding


class Time2Vec(PositionalEncoding):
    """Adds w_0 t + b_0 to column 0 and sin(w_c t + b_c) to each other, all trained (Kazemi et al., 2019).

    The paper joins this vector to the input; here it is added. The w_c start from 1 down to 1/1000, and w_0 at 0.
    Symmetry left: none.

    Args:
        width: The model's width.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.Time2Vec(width=32))
    """

    takes_positions = ("time", "coupled")

    def __init__(self, width: int) -> None:
        super().__init__()
        self.rates = nn.Parameter(torch.cat([torch.zeros(1), torch.logspace(0, -3, width - 1)]))
        self.phases = nn.Parameter(torch.cat([torch.zeros(1), 2 * torch.pi * torch.rand(width - 1)]))

    def encode_input(self, hidden: Tensor, positions: Tensor) -> Tensor:
        angles = positions[..., None] * self.rates + self.phases
        return hidden + torch.cat([angles[..., :1], angles[..., 1:].sin()], -1).to(hidden.dtype)
