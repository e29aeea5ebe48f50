"""Wrappers that change what a model sees of order: its blind twin, and fixed coordinates for the audit."""

from dataclasses import replace

import torch
from torch import Generator, Tensor, nn

from permlab.nn.positions import real_indices, with_coordinates
from permlab.nn.predictor import ModelWrapper, Predictor
from permlab.spec import MAX_LENGTH, Spec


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


WHAT_MOVES = (
    "The elements were moved alone, while each position kept a made-up coordinate. With other coordinates, the model "
    "may be blind to other reorderings, so there is no ceiling."
)


class FixedCoordinates(Predictor):
    """Takes elements without coordinates, and gives each position a fixed one: uneven times, or 0, 1, 2.

    If coordinates moved with their elements, a model that reads order from the times would pass for a blind one.
    """

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor.model, predictor.spec, predictor.takes_valid)
        self.spec = replace(predictor.spec, coordinates=None)
        self.predictor = predictor
        self._coordinates = torch.arange(MAX_LENGTH)
        if predictor.spec.coordinates == "time":
            gaps = 0.5 + torch.rand(MAX_LENGTH, generator=Generator().manual_seed(0), dtype=torch.float64)
            self._coordinates = gaps.cumsum(0) * predictor.spec.time_unit
        self.train(predictor.training)

    def add_coordinates(self, inputs: Tensor, valid: Tensor | None = None) -> Tensor:
        """Return `inputs` with the fixed coordinates as their last column."""
        real = torch.ones(inputs.shape[:2], dtype=torch.bool) if valid is None else valid.cpu().bool()
        return with_coordinates(inputs, self._coordinates[real_indices(real)].to(inputs.device))

    def forward(self, inputs: Tensor, valid: Tensor | None = None) -> Tensor:
        return self.predictor(self.add_coordinates(inputs, valid), valid)
