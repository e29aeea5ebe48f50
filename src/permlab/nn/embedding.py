"""Any task's inputs as vectors."""

import itertools

import torch
from torch import Tensor, nn

from permlab.errors import SettingError
from permlab.spec import Spec


def zero_padding(values: Tensor, valid: Tensor) -> Tensor:
    """`values` (B, N, ...) with zeros in the padding. A product would let NaN through."""
    return values.masked_fill(~valid.reshape(valid.shape + (1,) * (values.ndim - 2)), 0)


class InputEmbedding(nn.Module):
    """Turns token ids, categorical fields, real features or a mix of the last two into (B, N, width).

    Args:
        spec: The shape of the task.
        width: The model's width.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> nn.InputEmbedding(spec, width=32)(torch.randint(20, (8, 10))).shape
        torch.Size([8, 10, 32])
    """

    def __init__(self, spec: Spec, width: int) -> None:
        super().__init__()
        self.offsets: Tensor | None
        self.lookup: nn.Linear | nn.Embedding
        if sizes := spec.sizes:
            self.lookup = nn.Embedding(sum(sizes), width)
            nn.init.normal_(self.lookup.weight, std=0.15 / len(sizes) ** 0.5)
        elif spec.features:
            self.lookup = nn.Linear(spec.features, width)
        else:
            raise SettingError("The task's Spec must set one of vocab_size, fields and features.")
        self.amounts = nn.Linear(spec.features, width) if spec.fields and spec.features else None
        offsets = torch.tensor([0, *itertools.accumulate(spec.fields[:-1])]) if spec.fields else None
        self.register_buffer("offsets", offsets, persistent=False)

    def forward(self, inputs: Tensor, valid: Tensor | None = None) -> Tensor:
        """With `valid`, whatever lies in the padding is ignored."""
        if valid is not None:
            inputs = zero_padding(inputs, valid)
        if self.amounts is not None and self.offsets is not None:
            ids, amounts = inputs.tensor_split([len(self.offsets)], -1)
            return self.lookup(ids.round().long() + self.offsets).sum(2) + self.amounts(amounts)
        if inputs.is_floating_point():
            return self.lookup(inputs.reshape(*inputs.shape[:2], -1))  # one real each may come as (B, N)
        if self.offsets is None:
            return self.lookup(inputs)
        return self.lookup(inputs + self.offsets).sum(2)
