import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from permlab.nn.context import Context
from permlab.nn.pe.base import PositionalEncoding

_LEAST_LOG = -60  # such a weight adds nothing, and a CPU is many times slower on the tiniest numbers


class StickBreaking(PositionalEncoding):
    """Replaces the softmax: key j < i weighs σ(z_ij) · Π (1 − σ(z_il)) over j < l < i (Tan et al., 2025).

    An element does not attend to itself, and its weights need not sum to one. The paper is causal. The two-way form is
    ours: the later keys break a second stick, also from the nearest outwards. Symmetry left: reversal.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.StickBreaking())
    """

    takes_blocks = True
    takes_positions = PositionalEncoding.takes_positions  # any, since it does not use them

    def encode_weights(self, scores: Tensor, context: Context) -> Tensor:
        left = logsigmoid(-scores).masked_fill(~context.allowed, 0)  # what each key leaves of the stick, as a logarithm
        # These sums include the key itself, which ln σ(z) = z + ln(1 − σ(z)) needs.
        itself = context.diagonal
        towards_start = left.tril(itself - 1).flip(-1).cumsum(-1).flip(-1).tril(itself - 1)
        towards_end = left.triu(itself + 1).cumsum(-1)
        is_itself = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril(itself).triu(itself)
        is_unread = ~context.allowed | is_itself
        logs = (scores + towards_start + towards_end).masked_fill(is_unread, 0).clamp(min=_LEAST_LOG)
        return logs.exp().masked_fill(is_unread, 0)
