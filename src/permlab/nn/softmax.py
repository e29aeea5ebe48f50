"""The softmax that attention uses unless a PE replaces it."""

import torch
from torch import Tensor

from permlab.nn.shortcuts import is_known_on_cpu


def _softmax(scores: Tensor) -> Tensor:
    if scores.is_cpu and not torch.compiler.is_compiling() and scores.shape[-1] < 16:
        # The CPU kernel is several times slower along a last axis that is shorter than one vector register.
        return scores.movedim(-1, 0).softmax(0).movedim(0, -1).contiguous()
    return scores.softmax(-1)


def masked_softmax(scores: Tensor, allowed: Tensor) -> Tensor:
    """Softmax over the allowed keys. A query with no allowed key gets zeros, not NaN."""
    if is_known_on_cpu(allowed):
        return _softmax(scores)
    # The finite floor keeps an empty row free of NaN; the product then clears it.
    weights = _softmax(scores.masked_fill(~allowed, torch.finfo(scores.dtype).min))
    has_key = allowed.any(-1, keepdim=True)
    return weights if is_known_on_cpu(has_key) else weights * has_key
