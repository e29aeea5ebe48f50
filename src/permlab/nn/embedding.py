"""Turning any task's inputs into vectors."""

import itertools

import torch
from torch import Tensor, nn

from permlab.errors import SettingError
from permlab.spec import Spec


def zero_padding(values: Tensor, valid: Tensor) -> Tensor:
    """Return `values` (B, N, ...) with zeros in the padding. Multiplying by the mask would let NaN through."""
    return values.masked_fill(~valid.reshape(valid.shape + (1,) * (values.ndim - 2)), 0)


class InputEmbedding(nn.Module):
    """Turns token ids, categorical fields, numeric features or a mix of the last two into (B, N, width).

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
        sizes = spec.sizes
        self._sizes = sizes
        if sizes:
            self.lookup = nn.Embedding(sum(sizes), width)
            nn.init.normal_(self.lookup.weight, std=0.15 / len(sizes) ** 0.5)
        elif spec.features:
            self.lookup = nn.Linear(spec.features, width)
        else:
            raise SettingError("The task's Spec must set one of vocab_size, fields and features.")
        # This embeds the numbers of mixed elements. Its name is a key in stored checkpoints.
        self.amounts = nn.Linear(spec.features, width) if spec.fields and spec.features else None
        offsets = torch.tensor([0, *itertools.accumulate(spec.fields[:-1])]) if spec.fields else None
        self.register_buffer("offsets", offsets, persistent=False)

    def forward(self, inputs: Tensor, valid: Tensor | None = None) -> Tensor:
        """Return (B, N, width). If `valid` is given, the values in the padding are ignored."""
        if valid is not None:
            inputs = zero_padding(inputs, valid)
        if self.amounts is not None and self.offsets is not None:
            ids, numbers = inputs.tensor_split([len(self.offsets)], -1)
            return self._embed_ids(ids.round().long() + self.offsets).sum(2) + self.amounts(numbers)
        if inputs.is_floating_point():
            return self.lookup(inputs.reshape(*inputs.shape[:2], -1))  # a single feature may come as (B, N)
        if self.offsets is None:
            return self._embed_ids(inputs)
        return self._embed_ids(inputs + self.offsets).sum(2)

    def _embed_ids(self, ids: Tensor) -> Tensor:
        try:
            return self.lookup(ids)
        except IndexError as error:
            known = " and ".join(f"from 0 to {size - 1}" for size in self._sizes)
            raise IndexError(f"The inputs hold an id that the model does not know. Its ids are {known}.") from error
