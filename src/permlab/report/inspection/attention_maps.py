"""A row's attention weights as the page holds them: with a name for each query and key, and pooled if they are many."""

import base64
from typing import Any

import numpy as np
from torch import nn

from permlab.nn import ClassToken, Predictor
from permlab.nn.set_blocks import ISAB, PMA
from permlab.training.tracing import AttentionCall, Trace

_LONGEST_NAME = 12


def pooled(weights: np.ndarray, side: int) -> tuple[np.ndarray, list[int]]:
    """(H, Q, K) with at most `side` along each axis, and the size of their blocks.

    A block of keys gets the sum of its weights, and a block of queries the mean, so a line keeps its sum.
    """
    steps = [-(-size // side) for size in weights.shape[1:]]
    queries, keys = (np.arange(0, size, step) for size, step in zip(weights.shape[1:], steps, strict=True))
    sums = np.add.reduceat(np.add.reduceat(weights, keys, 2), queries, 1)
    return sums / np.diff(queries, append=weights.shape[1])[:, None], steps


def _trained_axes(predictor: Predictor) -> set[tuple[nn.Module, int]]:
    """The layers whose queries (1) or keys (2) are trained vectors, and not the row's elements."""
    found: set[tuple[nn.Module, int]] = set()
    for module in predictor.modules():
        if isinstance(module, ISAB):
            found |= {(module.gather.attention, 1), (module.spread.attention, 2)}
        elif isinstance(module, PMA):
            found.add((module.block.attention, 1))
    return found


def attention_maps(predictor: Predictor, traced: Trace, elements: list[str], side: int) -> list[dict[str, Any]]:
    """One for each call of an attention layer. Its weights are 16-bit floats, in base 64."""
    places = range(len(elements)) if traced.order is None else traced.order.tolist()
    names = [f"{place}: {_shortened(elements[place])}" for place in places]
    has_token = any(isinstance(module, ClassToken) for module in predictor.modules())
    trained = _trained_axes(predictor)

    def labels(call: AttentionCall, axis: int, step: int) -> list[str]:
        size = call.weights.shape[axis]
        own = ["class token", *names] if has_token and size == len(names) + 1 else names
        if size != len(own) or (call.module, axis) in trained:
            own = [f"vector {number}" for number in range(size)]
        return [name + " …" * (step > 1) for name in own[::step]]

    maps = []
    for call in traced.calls:
        weights, steps = pooled(call.weights.double().numpy(), side)
        maps.append(
            {
                "heads": len(weights),
                "queries": labels(call, 1, steps[0]),
                "keys": labels(call, 2, steps[1]),
                "block": max(steps),
                "query_block": steps[0],
                "weights": base64.b64encode(weights.astype("<f2").tobytes()).decode(),
            }
        )
    return maps


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 1]}…"
