import math
from typing import Any

import torch
from torch import Tensor, nn

from permlab.nn.context import Context
from permlab.nn.pe.base import PositionalEncoding


class Fire(PositionalEncoding):
    """Adds MLP(ψ(i − j) / ψ(max(i, L))) to the scores, where ψ(x) = log(|c · x| + 1) (Li et al., 2024).

    Each layer trains its own MLP, c and L; L starts at `threshold`, and c at 1, not at the authors' 0.1. The paper is
    causal. The two-way form is ours: a later key gives −ψ(j − i) / ψ(max(j, L)), which stays above −1.

    Symmetry left: none.

    Args:
        heads: The number of attention heads.
        layers: The number of layers.
        hidden: The width of the MLP's hidden layer.
        threshold: The first value of L.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.Fire(heads=4, layers=2))
    """

    takes_blocks = True
    takes_positions = ("time", "coupled")

    def __init__(self, heads: int, layers: int, hidden: int = 32, threshold: float = 16.0) -> None:
        super().__init__()
        self.networks = nn.ModuleList(
            nn.Sequential(nn.Linear(1, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, heads)) for _ in range(layers)
        )
        self.log_rate = nn.Parameter(torch.zeros(layers))
        self.log_threshold = nn.Parameter(torch.full((layers,), math.log(threshold)))

    def encode_bias(self, like: Tensor, context: Context) -> Tensor:
        rate = self.log_rate[context.layer].exp()
        threshold = self.log_threshold[context.layer].exp()
        later = torch.maximum(context.positions[:, context.queries, None], context.positions[:, None, context.keys])
        distances = -context.offsets.sign() * (rate * context.offsets.abs()).log1p()
        progress = distances / (rate * torch.maximum(later.to(threshold.dtype), threshold)).log1p()
        return _by_segments(self.networks[context.layer], progress)


def _by_segments(network: Any, inputs: Tensor) -> Tensor:
    """Return the network's outputs (B, H, Q, K) without computing its hidden layer for each pair.

    A network with one input and one ReLU layer is linear between the kinks of its hidden units.
    """
    first, _, last = network
    weight = first.weight[:, 0]
    kinks = (-first.bias / weight).detach().nan_to_num().sort()
    is_passed = torch.arange(len(weight) + 1, device=weight.device)[:, None] > kinks.indices.argsort()
    # A unit is active to the right of its kink if its weight is positive, and otherwise to the left.
    is_active = is_passed == (weight >= 0)  # (segments, hidden units)
    slopes = last.weight @ (is_active * weight).T
    intercepts = last.weight @ (is_active * first.bias).T + last.bias[:, None]
    segment = torch.bucketize(inputs.detach().contiguous(), kinks.values).flatten().expand(len(slopes), -1)
    outputs = slopes.gather(1, segment) * inputs.flatten() + intercepts.gather(1, segment)
    return outputs.unflatten(1, inputs.shape).transpose(0, 1)
