"""A model's blind twin."""

import torch
from torch import Tensor, nn

from permlab.nn.predictor import Wrapper
from permlab.spec import Spec


class Twin(Wrapper):
    """Gives `model` each row in a standard order, so that it has the same power and is blind.

    Reals go by value and tokens by their `ranks`. Words stay within their text column, which `separator` ends.
    """

    def __init__(self, model: nn.Module, spec: Spec, takes_valid: bool = True) -> None:
        super().__init__(model, takes_valid)
        sizes, self.fields = spec.sizes or [0], len(spec.sizes)
        self.ranks: Tensor
        self.separator: Tensor
        self.register_buffer("ranks", torch.arange(max(sizes)).repeat(len(sizes), 1))  # (fields, ids)
        self.register_buffer("separator", torch.tensor(-1))

    def order_of(self, inputs: Tensor, valid: Tensor) -> Tensor:
        """(B, N): the places from which the model gets its elements. The padding comes last."""
        fields = inputs.reshape(*valid.shape, -1).masked_fill(~valid[..., None], 0)
        keys = list(fields.unbind(-1))
        if self.fields:
            is_separator = (keys[0] == self.separator).long()
            column = 2 * is_separator.cumsum(1) - is_separator
            places = (ranks[(ids + 0.5).long()] for ranks, ids in zip(self.ranks, keys, strict=False))
            keys = [column, *places, *keys[self.fields :]]
        order = torch.arange(valid.shape[1], device=valid.device).expand_as(valid)
        for key in reversed([(~valid).long(), *keys]):
            order = order.gather(1, key.gather(1, order).argsort(dim=1, stable=True))
        return order

    def forward(self, inputs: Tensor, valid: Tensor, coordinates: Tensor | None = None) -> Tensor:
        order = self.order_of(inputs, valid)
        if coordinates is not None:  # they keep their order, among the real places that now come first
            coordinates = coordinates.gather(1, (~valid).byte().argsort(dim=1, stable=True))
        rows = torch.arange(order.shape[0], device=order.device)[:, None]
        return self.call_model(inputs[rows, order], valid[rows, order], coordinates)
