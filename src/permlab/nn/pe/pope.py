import math

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from permlab.nn.context import Context
from permlab.nn.pe.base import PositionalEncoding, head_width
from permlab.nn.pe.sinusoidal import angles_of, frequencies


class Pope(PositionalEncoding):
    """Scores Σ_c softplus(q_c) softplus(k_c) cos((j − i) · base^(−c/E) + δ_c) (Gopalakrishnan et al., 2025).

    Each layer and head trains its δ, which starts at 0 and is held within [−2π, 0].
    Symmetry left: reversal while δ is 0, and none once trained.

    Args:
        width: The model's width.
        heads: The number of attention heads.
        layers: The number of layers.
        base: The base of the frequencies. A larger one gives longer wavelengths.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.Pope(width=32, heads=4, layers=2))
    """

    takes_positions = ("time", "coupled")

    def __init__(self, width: int, heads: int, layers: int, base: float = 10000.0) -> None:
        super().__init__()
        self.base = base
        self.shifts = nn.Parameter(torch.zeros(layers, heads, 1, head_width(width, heads)))

    def encode_qk(self, query: Tensor, key: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        rates = frequencies(2 * query.shape[-1], self.base, query, context.positions)
        free = self.shifts[context.layer]
        angles = angles_of(context.positions[:, None], rates)  # (B, 1, N, E)
        # A plain clamp has no gradient outside its range, so a δ that once passed 0 would stay there.
        shifts = free + (free.clamp(-2 * math.pi, 0) - free).detach()
        return _polar(query, angles), _polar(key, angles + shifts)


def _polar(values: Tensor, angles: Tensor) -> Tensor:
    sizes = softplus(values)
    return torch.cat([sizes * angles.cos(), sizes * angles.sin()], -1).to(values.dtype)  # (B, H, N, 2E)
