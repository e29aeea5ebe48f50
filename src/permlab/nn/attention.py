"""Multi-head attention. Torch's own reads a float bias as a mask on its fast path, so it cannot carry a PE."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from permlab.nn.attention_paths import attend, plain
from permlab.nn.context import Context
from permlab.nn.pe.base import PositionalEncoding, head_width

_NO_ENCODING = PositionalEncoding()


class Attention(nn.Module):
    """Scaled dot-product attention that calls a PE's hooks and returns its weights.

    With `scalable_softmax`, a query's scores are multiplied by s ln n, where n is how many keys it has and each head
    trains its s (Nakanishi, 2025). That comes after the PE's hooks, so a bias is multiplied too.

    Args:
        width: The model's width.
        heads: The number of attention heads.
        scalable_softmax: Whether each query's scores are multiplied by a trained factor times the log of its number of
            keys.

    Example:
        >>> output, weights = nn.Attention(width=32, heads=4)(torch.randn(8, 10, 32))
        >>> output.shape, weights.shape
        (torch.Size([8, 10, 32]), torch.Size([8, 4, 10, 10]))
    """

    def __init__(self, width: int, heads: int, scalable_softmax: bool = False) -> None:
        super().__init__()
        self.heads = heads
        self.scale = head_width(width, heads) ** -0.5
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)
        self.sharpness = nn.Parameter(torch.ones(heads, 1, 1)) if scalable_softmax else None

    def forward(
        self,
        hidden: Tensor,
        context: Context | None = None,
        pe: PositionalEncoding = _NO_ENCODING,
        source: Tensor | None = None,
        need_weights: bool = True,
    ) -> tuple[Tensor, Tensor | None]:
        """The output (B, N, D) and the weights (B, H, N, M). Keys come from `source`, or else `hidden`.

        Without `need_weights`, and unless a forward hook is watching, the weights are None and long rows cost less.
        """
        if context is None:
            everything = torch.ones(1, 1, 1, 1, dtype=torch.bool, device=hidden.device)
            context = Context(torch.arange(hidden.shape[1], device=hidden.device)[None], everything)
        context = replace(context, allowed=context.pairs, hidden=hidden)
        query = self.query(hidden).unflatten(-1, (self.heads, -1)).transpose(1, 2)  # (B, H, N, E)
        key_value = self.key_value(hidden if source is None else source)
        key, value = key_value.unflatten(-1, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)  # (B, H, M, E)
        query, key = pe.encode_qk(query, key, context)
        sharpness = None
        if self.sharpness is not None:
            counts = context.pairs.counts(hidden.shape[1]).clamp(min=1)
            sharpness = self.sharpness * counts.to(self.sharpness.dtype).log()
        context = replace(context, allowed=context.pairs, key=key, sharpness=sharpness)
        if need_weights or self._forward_hooks or nn.modules.module._global_forward_hooks:
            output, weights = plain(query, key, value, context, pe, self.scale)
        else:
            output, weights = attend(query, key, value, context, pe, self.scale), None
        return self.output(output.transpose(1, 2).flatten(2)), weights  # (B, N, D)
