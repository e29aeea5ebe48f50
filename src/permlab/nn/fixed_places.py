"""A wrapper through which the audit calls a model that reads coordinates."""

from dataclasses import replace

import torch
from torch import Generator, Tensor

from permlab.nn.coordinates import with_coordinates
from permlab.nn.positions import real_indices
from permlab.nn.predictor import Predictor
from permlab.spec import MAX_LENGTH

WHAT_MOVES = (
    "The elements were moved alone, while each position kept a made-up coordinate. With other coordinates, the model "
    "may be blind to other reorderings, so there is no ceiling."
)


class FixedPlaces(Predictor):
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

    def placed(self, inputs: Tensor, valid: Tensor | None = None) -> Tensor:
        """Return `inputs` with the fixed coordinates as their last column."""
        real = torch.ones(inputs.shape[:2], dtype=torch.bool) if valid is None else valid.cpu().bool()
        return with_coordinates(inputs, self._coordinates[real_indices(real)].to(inputs.device))

    def forward(self, inputs: Tensor, valid: Tensor | None = None) -> Tensor:
        return self.predictor(self.placed(inputs, valid), valid)
