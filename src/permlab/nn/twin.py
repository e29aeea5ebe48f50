"""A model's blind twin."""

import torch
from torch import Tensor, nn

from permlab.nn.predictor import ModelWrapper
from permlab.spec import Spec


class Twin(ModelWrapper):
    """Sorts each row before `model` gets it. The result has the same capacity as `model`, and is blind to order.

    Numbers are sorted by value, and tokens by their `ranks`. Words stay in their text column, which `separator` ends.
    """

    def __init__(self, model: nn.Module, spec: Spec, takes_valid: bool = True) -> None:
        super().__init__(model, takes_valid)
        sizes = spec.sizes or [0]
        self.fields = len(spec.sizes)
        self.ranks: Tensor
        self.separator: Tensor
        self.register_buffer("ranks", torch.arange(max(sizes)).repeat(len(sizes), 1))  # (fields, ids)
        self.register_buffer("separator", torch.tensor(-1))

    def order_of(self, inputs: Tensor, valid: Tensor) -> Tensor:
        """Return (B, N): the indices that sort each row, with the padding last."""
        fields = inputs.reshape(*valid.shape, -1).masked_fill(~valid[..., None], 0)
        keys = list(fields.unbind(-1))
        if self.fields:
            is_separator = (keys[0] == self.separator).long()
            column = 2 * is_separator.cumsum(1) - is_separator
            ranked = (ranks[(ids + 0.5).long()] for ranks, ids in zip(self.ranks, keys, strict=False))
            keys = [column, *ranked, *keys[self.fields :]]
        order = torch.arange(valid.shape[1], device=valid.device).expand_as(valid)
        for key in reversed([(~valid).long(), *keys]):
            order = order.gather(1, key.gather(1, order).argsort(dim=1, stable=True))
        return order

    def forward(self, inputs: Tensor, valid: Tensor, coordinates: Tensor | None = None) -> Tensor:
        order = self.order_of(inputs, valid)
        if coordinates is not None:  # they keep their order, but move in front of the padding too
            coordinates = coordinates.gather(1, (~valid).byte().argsort(dim=1, stable=True))
        rows = torch.arange(order.shape[0], device=order.device)[:, None]
        return self.call_model(inputs[rows, order], valid[rows, order], coordinates)
