"""Multi-head attention that calls a PE's hooks, by one of three paths: plain, fused, or in blocks of queries.

Torch's own module cannot carry a PE, since its fast path reads a float bias as a mask. Queries are (B, H, N, E), keys
and values are (B, H, M, E), and the output is (B, H, N, E).
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from permlab.nn.context import Context
from permlab.nn.pe.base import PositionalEncoding, head_width
from permlab.nn.shortcuts import is_known_true

SHORTEST_FUSED = 64  # on shorter rows the fused kernel gains nothing
SHORTEST_IN_BLOCKS = 257
SCORES_IN_A_BLOCK = 2**20  # so that they stay in a core's cache
FEWEST_QUERIES = 32  # in a block, unless that would take more than _MAX_SCORES
_MAX_SCORES = 2**22
_MAX_FACTORED_BIAS = 2**14  # float32 rounds a score of this size by 0.001
_CHANNEL_MULTIPLE = 8  # the kernels want widths that are a multiple of it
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
        """Return the output (B, N, D) and the weights (B, H, N, M). The keys come from `source`, or else from `hidden`.

        Without `need_weights`, the weights are None and long rows cost less. A forward hook always gets the weights.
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
            counts = context.pairs.counts(query.shape[-2], key.shape[-2]).clamp(min=1)
            sharpness = self.sharpness * counts.to(self.sharpness.dtype).log()
        context = replace(context, allowed=context.pairs, key=key, sharpness=sharpness)
        has_forward_hook = self._forward_hooks or nn.modules.module._global_forward_hooks
        if need_weights or has_forward_hook:
            output, weights = plain(query, key, value, context, pe, self.scale)
        else:
            output = attend(query, key, value, context, pe, self.scale)
            weights = None
        return self.output(output.transpose(1, 2).flatten(2)), weights  # (B, N, D)


def attend(query: Tensor, key: Tensor, value: Tensor, context: Context, pe: PositionalEncoding, scale: float) -> Tensor:
    """Return the output by the cheapest path that the PE's hooks and the mask allow."""
    is_compiling = torch.compiler.is_compiling()  # then one path must serve all lengths
    path: Callable[..., Tensor] = _plain_output

    if (is_compiling or key.shape[-2] >= SHORTEST_FUSED) and _can_fuse(query, pe):
        has_bias = pe.overrides("encode_bias", "encode_bias_factors")
        if context.pairs.is_causal or context.pairs.key_mask is not None:
            factors = _precise_factors(pe, query, context) if has_bias and not is_compiling else None
            if factors or not has_bias:
                return _fused_without_dense_mask(query, key, value, context, factors, scale)
        if not (has_bias and _is_training_a_bias(pe, context)):
            path = _fused_with_dense_mask

    path = partial(path, pe=pe, scale=scale)
    if is_compiling or key.shape[-2] < SHORTEST_IN_BLOCKS or not pe.can_take_blocks():
        return path(query, key, value, context)
    return _in_blocks(path, query, key, value, context)


def _can_fuse(query: Tensor, pe: PositionalEncoding) -> bool:
    """The fused kernel does not expose scores or weights. Audits run in float64, and need the plain formula."""
    return query.dtype != torch.float64 and not pe.overrides("encode_scores", "encode_weights", "encode_output")


def _is_training_a_bias(pe: PositionalEncoding, context: Context) -> bool:
    """Such a bias cannot be passed to the kernel as a mask, since a mask gets no gradient."""
    has_weights = context.sharpness is not None or any(weight.requires_grad for weight in pe.parameters())
    return has_weights and torch.is_grad_enabled()


def _in_blocks(path: Callable[..., Tensor], query: Tensor, key: Tensor, value: Tensor, context: Context) -> Tensor:
    """Apply `path` to a block of queries at a time, so that memory grows with the length and not with its square."""
    length = key.shape[-2]
    scores_per_query = query.shape[:2].numel() * length
    size = max(1, SCORES_IN_A_BLOCK // scores_per_query, min(FEWEST_QUERIES, _MAX_SCORES // scores_per_query))
    if size >= query.shape[-2]:
        return path(query, key, value, context)

    def block_output(query: Tensor, key: Tensor, value: Tensor, start: int) -> Tensor:
        block = context.block(slice(start, start + size), length)
        return path(query, key[..., block.keys, :], value[..., block.keys, :], block)

    # The backward pass computes each block's scores again. Otherwise all of them would be kept until then.
    run: Callable[..., Tensor] = block_output
    if torch.is_grad_enabled():
        run = partial(checkpoint, block_output, use_reentrant=False)
    key = key.contiguous()
    value = value.contiguous()
    # Under a causal mask the last block is the largest. With that first, the others fit into the memory that it frees.
    blocks = reversed(list(enumerate(query.split(size, -2))))
    outputs = [run(block, key, value, number * size) for number, block in blocks]
    return torch.cat(outputs[::-1], -2)


def _plain_output(*arguments: Any, **options: Any) -> Tensor:
    return plain(*arguments, **options)[0]


def plain(
    query: Tensor, key: Tensor, value: Tensor, context: Context, pe: PositionalEncoding, scale: float
) -> tuple[Tensor, Tensor]:
    """Return the output and the weights (B, H, N, M), by the textbook formula."""
    scores = pe.encode_scores((query * scale) @ key.mT, query, context)
    weights = pe.encode_weights(_sharpened(scores, context), context)
    return pe.encode_output(weights @ value, weights, context), weights


def _precise_factors(pe: PositionalEncoding, query: Tensor, context: Context) -> tuple[Tensor, Tensor] | None:
    """Return the factors of the PE's bias, if it has any and the kernel can sum their products precisely enough."""
    is_float32 = query.dtype == torch.float32 and not torch.is_autocast_enabled(query.device.type)
    # A scalable softmax would multiply the factors, and with them their rounding errors.
    if not is_float32 or context.sharpness is not None or not pe.has_bias_factors():
        return None
    factors = pe.checked_bias_factors(query.detach()[..., :0], context)
    if factors is None:
        return None
    query_factors, key_factors = (each.detach().abs().amax(-2) for each in factors)
    return factors if (query_factors * key_factors).sum(-1).max() <= _MAX_FACTORED_BIAS else None


def _fused_without_dense_mask(
    query: Tensor, key: Tensor, value: Tensor, context: Context, factors: tuple[Tensor, Tensor] | None, scale: float
) -> Tensor:
    """Use the fused kernel without any N × N tensor. The mask must be causal, or the same for all queries.

    A bias's factors are appended to the queries and keys as further channels (FlashBias; Wu et al., 2025). So is the
    padding under a causal mask, since the kernel takes no second mask.
    """
    pairs = context.pairs
    if factors is not None:
        # The bias comes first, so that its large terms cancel before the small ones are added.
        query = _concatenate(factors[0], query * scale, like=query)
        key = _concatenate(factors[1], key, like=key)
        scale = 1.0
    query = _sharpened(query, context)
    if not pairs.is_causal:
        assert pairs.key_mask is not None
        return _kernel(query, key, value, None if is_known_true(pairs.key_mask) else pairs.key_mask, False, scale)
    if pairs.valid is None:
        return _kernel(query, key, value, None, True, scale)

    valid = pairs.valid[:, None, :, None]
    padding_bias = torch.where(valid, 0.0, torch.finfo(query.dtype).min / 2)
    query = _concatenate(query, torch.ones_like(padding_bias), like=query)
    output = _kernel(query, _concatenate(key, padding_bias, like=query), value, None, True, scale)
    # This matches the plain path, where padding at a row's start attends only to the first real element.
    counts = valid.cumsum(-2)
    first = value.masked_fill(~valid | (counts > 1), 0).sum(-2, keepdim=True)
    return torch.where(counts > 0, output, first.to(output.dtype))


def _concatenate(*parts: Tensor, like: Tensor) -> Tensor:
    """Join the channels of the `parts`, in the type of `like` and broadcast to its other axes."""
    return torch.cat([part.to(like.dtype).expand(*like.shape[:-1], -1) for part in parts], -1)


def _fused_with_dense_mask(
    query: Tensor, key: Tensor, value: Tensor, context: Context, pe: PositionalEncoding, scale: float
) -> Tensor:
    """Use the fused kernel with any mask, and with a bias that needs no gradient."""
    mask = context.allowed if context.pairs.key_mask is None else context.pairs.key_mask
    bias = pe.encode_bias(query.detach()[..., :0], context)
    if bias is not None:
        mask = torch.where(mask, _sharpened(bias, context).to(query.dtype), -torch.inf)
    return _kernel(_sharpened(query, context), key, value, mask, False, scale)


def _kernel(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool, scale: float) -> Tensor:
    """Call torch's fused attention. As on the plain path, a query with no allowed key gets zeros."""
    width = padded_width = value.shape[-1]
    if query.shape[-1] > width:  # a bias or the PE has added channels
        padded_width = math.ceil(query.shape[-1] / _CHANNEL_MULTIPLE) * _CHANNEL_MULTIPLE
    query, key, value = (_for_kernel(each, query, padded_width) for each in (query, key, value))
    return scaled_dot_product_attention(query, key, value, mask, is_causal=is_causal, scale=scale)[..., :width]


def _sharpened(values: Tensor, context: Context) -> Tensor:
    """Multiply each query's `values` by its factor for the scalable softmax."""
    if context.sharpness is None:
        return values
    is_hidden = values.isneginf()  # −∞ in the product would make the factor's gradient NaN
    product = values.masked_fill(is_hidden, 0) * context.sharpness[..., context.queries, :].to(values.dtype)
    return product.masked_fill(is_hidden, -torch.inf)


def _for_kernel(values: Tensor, query: Tensor, width: int) -> Tensor:
    """Give queries, keys and values one type, batch shape and width. Otherwise torch holds all N × N scores."""
    values = values.to(query.dtype).expand(*query.shape[:2], -1, -1)
    if values.shape[-1] < width:
        return pad(values, (0, width - values.shape[-1]))
    return values if values.stride(-1) == 1 else values.contiguous()
