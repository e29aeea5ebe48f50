"""Multi-head attention. Torch's own reads a float bias as a mask on its fast path, so it cannot carry a PE."""

import torch
from torch import Tensor, nn

from permlab.nn.pe.base import Context, PositionalEncoding, head_width

_NO_ENCODING = PositionalEncoding()


def _softmax(scores: Tensor) -> Tensor:
    if scores.is_cpu and scores.shape[-1] < 16:
        # The CPU kernel is several times slower along a last axis that is shorter than one vector register.
        return scores.movedim(-1, 0).softmax(0).movedim(0, -1).contiguous()
    return scores.softmax(-1)


def masked_softmax(scores: Tensor, allowed: Tensor) -> Tensor:
    """Softmax over the allowed keys. A query with no allowed key gets zeros, not NaN."""
    if allowed.all():
        return _softmax(scores)
    # The finite floor keeps an empty row free of NaN; the product then clears it.
    weights = _softmax(scores.masked_fill(~allowed, torch.finfo(scores.dtype).min))
    has_key = allowed.any(-1, keepdim=True)
    return weights if has_key.all() else weights * has_key


class Attention(nn.Module):
    """Scaled dot-product attention that calls a PE's hooks and returns its weights."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.scale = head_width(width, heads) ** -0.5
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)

    def forward(
        self,
        hidden: Tensor,
        context: Context | None = None,
        pe: PositionalEncoding = _NO_ENCODING,
        source: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The output (B, N, D) and the weights (B, H, N, M). Keys come from `source`, or else `hidden`."""
        if context is None:
            everything = torch.ones(1, 1, 1, 1, dtype=torch.bool, device=hidden.device)
            context = Context(torch.arange(hidden.shape[1], device=hidden.device)[None], everything)
        query = self.query(hidden).unflatten(-1, (self.heads, -1)).transpose(1, 2)  # (B, H, N, E)
        key_value = self.key_value(hidden if source is None else source)
        key, value = key_value.unflatten(-1, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)  # (B, H, M, E)
        query, key = pe.encode_qk(query, key, context)
        scores = pe.encode_scores((query * self.scale) @ key.mT, query, context)  # (B, H, N, M)
        weights = masked_softmax(scores, context.allowed)
        output = pe.encode_output(weights @ value, weights, context)  # (B, H, N, E)
        return self.output(output.transpose(1, 2).flatten(2)), weights  # (B, N, D)
