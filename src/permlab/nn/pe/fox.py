import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from permlab.nn.context import Context
from permlab.nn.pe.base import PositionalEncoding


class ForgettingGate(PositionalEncoding):
    """Adds Σ ln f_l over l = j + 1 … i to the scores, where f_l = sigmoid(w · x_l + b) (FoX; Lin et al., 2025).

    x is the layer's input, and each layer and head trains its w and b; b starts at `bias`. The paper is causal. As in
    x-transformers, a later key gets the sum of a second gate over i + 1 … j. Symmetry left: none.

    Args:
        width: The model's width.
        heads: The number of attention heads.
        layers: The number of layers.
        bias: The first value of b. A larger one forgets more slowly.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.ForgettingGate(width=32, heads=4, layers=2))
    """

    takes_blocks = True
    takes_positions = PositionalEncoding.takes_positions  # any, since it does not use them

    def __init__(self, width: int, heads: int, layers: int, bias: float = 2.0) -> None:
        super().__init__()
        gates = [nn.Linear(width, 2 * heads) for _ in range(layers)]
        for gate in gates:
            nn.init.constant_(gate.bias, bias)
        self.gates = nn.ModuleList(gates)

    def _sums(self, context: Context) -> tuple[Tensor, ...]:
        """Return two cumulative sums of ln f, each (B, H, N): of the gates for earlier keys, and for later keys."""
        logs = logsigmoid(self.gates[context.layer](context.hidden)).masked_fill(~context.real[..., None], 0)
        return logs.to(torch.promote_types(logs.dtype, torch.float32)).cumsum(1).mT.chunk(2, 1)

    def encode_bias_factors(self, like: Tensor, context: Context) -> tuple[Tensor, Tensor] | None:
        """Under a causal mask, the bias is the sum up to i minus the sum up to j."""
        if not context.is_causal:
            return None
        sums, _ = self._sums(context)
        centred = sums - sums[..., -1:].detach() / 2  # which halves the rounding error
        ones = torch.ones_like(centred)
        return torch.stack([centred, ones], -1), torch.stack([ones, -centred], -1)

    def encode_bias(self, like: Tensor, context: Context) -> Tensor:
        earlier, later = self._sums(context)

        def between(sums: Tensor) -> Tensor:
            return sums[..., context.queries, None] - sums[..., None, context.keys]

        bias = between(earlier).tril(context.diagonal)
        if not context.is_causal:
            bias = bias - between(later).triu(context.diagonal)
        return bias.to(like.dtype)
