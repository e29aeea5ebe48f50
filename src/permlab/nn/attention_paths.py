"""Three ways to the same attention: plainly, in torch's fused kernel, and a block of queries at a time.

Queries are (B, H, N, E), keys and values (B, H, M, E), and the output is (B, H, N, E).
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from permlab.nn.context import Context
from permlab.nn.pe.base import PositionalEncoding
from permlab.nn.shortcuts import is_known_true

SHORTEST_FUSED = 64  # on shorter rows the kernel gains nothing
SHORTEST_IN_BLOCKS = 257
SCORES_IN_A_BLOCK, FEWEST_QUERIES = 2**20, 32  # a block's scores should stay in a core's cache
_MOST_SCORES = 2**22  # in a block of a large batch, which then has fewer queries
_LARGEST_FACTORED_BIAS = 2**14  # float32 rounds a score of this size by 0.001
_CHANNEL_MULTIPLE = 8  # the kernels want widths that are a multiple of it


def attend(query: Tensor, key: Tensor, value: Tensor, context: Context, pe: PositionalEncoding, scale: float) -> Tensor:
    """By the cheapest path that the PE's hooks and the mask allow."""
    length = key.shape[-2]
    pairs = context.pairs
    is_compiling = torch.compiler.is_compiling()  # then one path must serve all lengths
    if not is_compiling and length < min(SHORTEST_FUSED, SHORTEST_IN_BLOCKS):
        return plain(query, key, value, context, pe, scale)[0]

    # The fused kernel does not expose scores or weights. float64, which audits use, takes the plain formula.
    reads_scores = pe.overrides("encode_scores", "encode_weights", "encode_output")
    is_fused = (is_compiling or length >= SHORTEST_FUSED) and query.dtype != torch.float64 and not reads_scores
    has_bias = pe.overrides("encode_bias", "encode_bias_factors")
    if is_fused and (pairs.is_causal or pairs.key_mask is not None):
        factors = _precise_factors(pe, query, context) if has_bias and not is_compiling else None
        if factors is not None or not has_bias:
            return _fused_without_dense_mask(query, key, value, context, factors, scale)
    if has_bias and torch.is_grad_enabled():  # the kernel gives a mask no gradient
        is_fused = is_fused and context.sharpness is None and not any(each.requires_grad for each in pe.parameters())

    def at_once(query: Tensor, key: Tensor, value: Tensor, context: Context) -> Tensor:
        parts = query, key, value, context, pe, scale
        return _fused_with_dense_mask(*parts) if is_fused else plain(*parts)[0]

    def block(query: Tensor, key: Tensor, value: Tensor, queries: slice) -> Tensor:
        part = context.block(queries, length)
        return at_once(query, key[..., part.keys, :], value[..., part.keys, :], part)

    if is_compiling:
        return at_once(query, key, value, context)
    per_query = query.shape[:2].numel() * length
    size = max(1, SCORES_IN_A_BLOCK // per_query, min(FEWEST_QUERIES, _MOST_SCORES // per_query))
    if length < SHORTEST_IN_BLOCKS or size >= query.shape[-2] or not pe.can_take_blocks():
        return at_once(query, key, value, context)
    outputs, key, value = [], key.contiguous(), value.contiguous()
    # Under a causal mask the last block is the largest. With that first, the others fit into the memory that it frees.
    for number, of_block in reversed(list(enumerate(query.split(size, -2)))):
        arguments = of_block, key, value, slice(number * size, (number + 1) * size)
        # The backward pass works a block's scores out again, or all of them would be kept until then.
        outputs.append(
            checkpoint(block, *arguments, use_reentrant=False) if torch.is_grad_enabled() else block(*arguments)
        )
    return torch.cat(outputs[::-1], -2)


def plain(
    query: Tensor, key: Tensor, value: Tensor, context: Context, pe: PositionalEncoding, scale: float
) -> tuple[Tensor, Tensor]:
    """The output, and the weights (B, H, N, M)."""
    scores = pe.encode_scores((query * scale) @ key.mT, query, context)
    weights = pe.encode_weights(_sharpened(scores, context), context)
    return pe.encode_output(weights @ value, weights, context), weights


def _precise_factors(pe: PositionalEncoding, query: Tensor, context: Context) -> tuple[Tensor, Tensor] | None:
    """The factors of the PE's bias, if it has any and the kernel can sum their products precisely enough."""
    is_float32 = query.dtype == torch.float32 and not torch.is_autocast_enabled(query.device.type)
    # A scalable softmax would multiply the factors, and with them their rounding errors.
    if not is_float32 or context.sharpness is not None or not pe.has_bias_factors():
        return None
    factors = pe.checked_bias_factors(query.detach()[..., :0], context)
    if factors is None:
        return None
    of_queries, of_keys = (each.detach().abs().amax(-2) for each in factors)
    return factors if (of_queries * of_keys).sum(-1).max() <= _LARGEST_FACTORED_BIAS else None


def _fused_without_dense_mask(
    query: Tensor, key: Tensor, value: Tensor, context: Context, factors: tuple[Tensor, Tensor] | None, scale: float
) -> Tensor:
    """For a causal mask, or one that only hides keys. No N × N tensor is made.

    A bias joins the queries and keys as further channels (FlashBias; Wu et al., 2025). So does the padding under a
    causal mask, since the kernel takes no other mask beside that.
    """
    pairs = context.pairs
    if factors is not None:
        # The bias comes first, so that its large terms cancel before the small ones are added.
        query = _joined(factors[0], query * scale, like=query)
        key = _joined(factors[1], key, like=key)
        scale = 1.0
    query = _sharpened(query, context)
    if not pairs.is_causal:
        assert pairs.key_mask is not None
        return _kernel(query, key, value, None if is_known_true(pairs.key_mask) else pairs.key_mask, False, scale)
    if pairs.valid is None:
        return _kernel(query, key, value, None, True, scale)

    valid = pairs.valid[:, None, :, None]
    floor = torch.where(valid, 0.0, torch.finfo(query.dtype).min / 2)
    query = _joined(query, torch.ones_like(floor), like=query)
    output = _kernel(query, _joined(key, floor, like=query), value, None, True, scale)
    # This matches the plain path, where padding at a row's start attends only to the first real element.
    counts = valid.cumsum(-2)
    first = value.masked_fill(~valid | (counts > 1), 0).sum(-2, keepdim=True)
    return torch.where(counts > 0, output, first.to(output.dtype))


def _joined(*parts: Tensor, like: Tensor) -> Tensor:
    """The channels of the parts side by side, with the type and the other axes of `like`."""
    return torch.cat([part.to(like.dtype).expand(*like.shape[:-1], -1) for part in parts], -1)


def _fused_with_dense_mask(
    query: Tensor, key: Tensor, value: Tensor, context: Context, pe: PositionalEncoding, scale: float
) -> Tensor:
    """For any mask, and a bias that needs no gradient."""
    mask = context.allowed if context.pairs.key_mask is None else context.pairs.key_mask
    bias = pe.encode_bias(query.detach()[..., :0], context)
    if bias is not None:
        mask = torch.where(mask, _sharpened(bias, context).to(query.dtype), -torch.inf)
    return _kernel(_sharpened(query, context), key, value, mask, False, scale)


def _kernel(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool, scale: float) -> Tensor:
    """A query with no allowed key gets zeros here too."""
    width = value.shape[-1]
    widest = width
    if query.shape[-1] > width:  # a bias or the PE has added channels
        widest = math.ceil(query.shape[-1] / _CHANNEL_MULTIPLE) * _CHANNEL_MULTIPLE
    query, key, value = (_as_the_kernel_needs(each, query, widest) for each in (query, key, value))
    return scaled_dot_product_attention(query, key, value, mask, is_causal=is_causal, scale=scale)[..., :width]


def _sharpened(values: Tensor, context: Context) -> Tensor:
    """Multiply each query's line of `values` by its factor for the scalable softmax."""
    if context.sharpness is None:
        return values
    is_hidden = values.isneginf()  # in the product, it would make the factor's gradient NaN
    product = values.masked_fill(is_hidden, 0) * context.sharpness[..., context.queries, :].to(values.dtype)
    return product.masked_fill(is_hidden, -torch.inf)


def _as_the_kernel_needs(values: Tensor, query: Tensor, width: int) -> Tensor:
    """Give queries, keys and values one type, batch shape and width. Otherwise torch holds all N × N scores."""
    values = values.to(query.dtype).expand(*query.shape[:2], -1, -1)
    if values.shape[-1] < width:
        return pad(values, (0, width - values.shape[-1]))
    return values if values.stride(-1) == 1 else values.contiguous()
