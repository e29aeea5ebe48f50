"""What a model's attention layers and its PE do with one row, as forward hooks see it."""

import inspect
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from permlab.nn import Attention, Context, PositionalEncoding, Predictor
from permlab.nn.twin import Twin

_ROUNDING = 1e-5  # as a share of the scores


def at_even_steps(positions: Tensor) -> Tensor:
    """Return 0, 1, 2 and so on, up to the row's largest position. A grid's positions stay as they are."""
    if positions.ndim > 2:
        return positions
    length = positions.shape[1] if positions.is_floating_point() else min(positions.shape[1], int(positions.max()) + 1)
    return torch.arange(length)[None].to(positions)


class AttentionCall(NamedTuple):
    module: nn.Module
    arguments: dict[str, Any]
    weights: Tensor  # (H, queries, keys)

    def effect_of_pe(self, longest: int, evenly: bool = False) -> Tensor | None:
        """(H, N, N): what the PE adds to the scores if all queries and keys are the same. None if that is nothing."""
        context, pe = self.arguments.get("context"), self.arguments.get("pe")
        if not isinstance(self.module, Attention) or context is None or pe is None:
            return None
        hidden, heads, scale = self.arguments["hidden"], self.module.heads, self.module.scale
        positions = (at_even_steps(context.positions) if evenly else context.positions)[:, :longest]
        length = positions.shape[1]
        equal, allowed = hidden[:, :1].expand(-1, length, -1), context.allowed[..., :length, :length]
        start = Context(positions, allowed, context.layer, hidden=equal)
        ones = hidden.new_ones(1, heads, length, hidden.shape[2] // heads)
        query, key = pe.encode_qk(ones, ones, start)
        scores = pe.encode_scores(query @ key.mT * scale, query, replace(start, key=key))[0]
        finite = scores.nan_to_num(neginf=0)  # a PE may hide keys
        is_level = finite.std((1, 2), correction=0).max() <= _ROUNDING * finite.abs().max()
        return None if is_level else scores - ones.shape[-1] * scale


@dataclass
class Trace:
    calls: list[AttentionCall] = field(default_factory=list)
    encoded: tuple[PositionalEncoding, Tensor, Tensor] | None = None  # a PE that changed the inputs, with its arguments
    order: Tensor | None = None  # for a twin: the places from which its model got the elements

    def added(self, evenly: bool = False) -> Tensor | None:
        """(N, D): what the PE adds to the inputs."""
        if self.encoded is None:
            return None
        pe, hidden, positions = self.encoded
        positions = at_even_steps(positions) if evenly else positions
        hidden = hidden[:, : positions.shape[1]]
        return (pe(hidden, positions) - hidden)[0]

    def _watch(self, module: nn.Module, positional: tuple[Any, ...], keywords: dict[str, Any], output: Any) -> None:
        arguments = inspect.signature(module.forward).bind(*positional, **keywords).arguments
        if isinstance(module, Twin):
            self.order = module.order_of(arguments["inputs"], arguments["valid"])[0]
        elif isinstance(module, PositionalEncoding):
            if (output != arguments["hidden"]).any():
                self.encoded = module, arguments["hidden"], arguments["positions"]
        else:
            if isinstance(module, nn.MultiheadAttention):  # its caller may not have asked for the weights
                arguments.update(need_weights=True, average_attn_weights=False)
                output = module.forward(**arguments)
            self.calls.append(AttentionCall(module, arguments, output[1].flatten(0, -3)))


@torch.no_grad()
def trace(predictor: Predictor, inputs: Tensor, valid: Tensor) -> Trace:
    """For a batch of one row. It sees permlab's attention and torch's `MultiheadAttention`."""
    found = Trace()
    with ExitStack() as watching:
        watching.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)  # which would call no hook
        for module in predictor.modules():
            is_torchs = type(module).forward is nn.MultiheadAttention.forward
            if is_torchs or isinstance(module, Attention | PositionalEncoding | Twin):
                watching.enter_context(module.register_forward_hook(found._watch, with_kwargs=True))
        predictor.eval()(inputs, valid)
    return found
