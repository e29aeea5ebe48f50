"""A model to audit: `permlab audit examples/my_model.py:make`."""

import torch
from torch import Tensor, nn


def make() -> tuple[nn.Module, Tensor]:
    """The model and an example. It has no positional encoding, so it should be equivariant."""
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    return nn.Sequential(nn.Embedding(100, 16), layer), torch.randint(100, (4, 6))
