"""A pooling: from (batch, length, width) to (batch, width), without reading the padding."""

import torch
from torch import Tensor


def soft_max_pool(hidden: Tensor, valid: Tensor) -> Tensor:
    return hidden.masked_fill(~valid[..., None], -torch.inf).logsumexp(1)
