"""Recording with forward hooks what a model's attention layers and its PE do with one row."""

import inspect
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.backends import mha

from permlab.nn import Attention, Context, PositionalEncoding, Predictor
from permlab.nn.wrappers import Twin

_TOLERANCE = 1e-5  # relative to the largest attention score


def _evenly_spaced(positions: Tensor) -> Tensor:
    """Return 0, 1, 2 and so on, up to the row's largest position. A grid's positions stay as they are."""
    if positions.ndim > 2:
        return positions
    length = positions.shape[1]
    if not positions.is_floating_point():
        length = min(length, int(positions.max()) + 1)
    return torch.arange(length)[None].to(positions)


class AttentionCall(NamedTuple):
    """One call of an attention layer, with its arguments by name and the attention weights that it gave."""

    module: nn.Module
    arguments: dict[str, Any]
    weights: Tensor  # (H, queries, keys)

    def effect_of_pe(self, longest: int, evenly: bool = False) -> Tensor | None:
        """Return what the PE adds to the attention scores (H, N, N) of identical elements, or None if it adds nothing.

        At most `longest` positions are used. With `evenly`, they are 0, 1, 2 and so on instead of the row's own.
        """
        layer, arguments, _ = self
        context = arguments.get("context")
        pe = arguments.get("pe")
        if not isinstance(layer, Attention) or context is None or pe is None:
            return None
        positions = _evenly_spaced(context.positions) if evenly else context.positions
        positions = positions[:, :longest]
        length = positions.shape[1]
        hidden = arguments["hidden"][:, :1].expand(-1, length, -1)
        context = Context(positions, context.allowed[..., :length, :length], context.layer, hidden=hidden)

        head_width = hidden.shape[2] // layer.heads
        ones = hidden.new_ones(1, layer.heads, length, head_width)
        query, key = pe.encode_qk(ones, ones, context)
        scores = pe.encode_scores(query @ key.mT * layer.scale, query, replace(context, key=key))[0]
        finite = scores.nan_to_num(neginf=0)  # a PE may mask keys
        is_constant = finite.std((1, 2), correction=0).max() <= _TOLERANCE * finite.abs().max()
        return None if is_constant else scores - head_width * layer.scale


@dataclass
class Trace:
    """What was recorded during one forward pass.

    Attributes:
        calls: The calls of attention layers, in order.
        input_pe: A PE that changed the inputs, with the hidden states and the positions that it was given.
        order: For a twin, which sorts a row before its model reads it: the original position of each sorted element.
    """

    calls: list[AttentionCall] = field(default_factory=list)
    input_pe: tuple[PositionalEncoding, Tensor, Tensor] | None = None
    order: Tensor | None = None

    def added(self, evenly: bool = False) -> Tensor | None:
        """Return what the PE adds to the inputs (N, D), or None. With `evenly`, at the positions 0, 1, 2 and so on."""
        if self.input_pe is None:
            return None
        pe, hidden, positions = self.input_pe
        positions = _evenly_spaced(positions) if evenly else positions
        hidden = hidden[:, : positions.shape[1]]
        return (pe(hidden, positions) - hidden)[0]

    def _record(self, module: nn.Module, positional: tuple[Any, ...], keywords: dict[str, Any], output: Any) -> None:
        arguments = inspect.signature(module.forward).bind(*positional, **keywords).arguments
        if isinstance(module, Twin):
            self.order = module.order_of(arguments["inputs"], arguments["valid"])[0]
        elif isinstance(module, PositionalEncoding):
            if (output != arguments["hidden"]).any():
                self.input_pe = module, arguments["hidden"], arguments["positions"]
        else:
            if isinstance(module, nn.MultiheadAttention):  # its caller may not have asked for the weights
                arguments.update(need_weights=True, average_attn_weights=False)
                output = module.forward(**arguments)
            self.calls.append(AttentionCall(module, arguments, output[1].flatten(0, -3)))


@torch.no_grad()
def trace(predictor: Predictor, inputs: Tensor, valid: Tensor) -> Trace:
    """Run the model on a batch of one row, and record its PEs and its `Attention` and `MultiheadAttention` layers."""
    recorded = Trace()
    with ExitStack() as stack:
        stack.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
        mha.set_fastpath_enabled(False)  # the fast path calls no hooks
        for module in predictor.modules():
            is_torch_attention = type(module).forward is nn.MultiheadAttention.forward
            if is_torch_attention or isinstance(module, Attention | PositionalEncoding | Twin):
                stack.enter_context(module.register_forward_hook(recorded._record, with_kwargs=True))
        predictor.eval()(inputs, valid)
    return recorded
