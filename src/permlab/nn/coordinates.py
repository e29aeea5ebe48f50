"""Times and coupled positions, which travel as the last column of a task's inputs."""

import torch
from torch import Tensor

from permlab.errors import SettingError
from permlab.spec import Spec


def split_coordinates(inputs: Tensor, spec: Spec) -> tuple[Tensor, Tensor | None]:
    """Return the inputs without their coordinates, and the coordinates (B, N) or None."""
    if not spec.coordinates:
        return inputs, None
    columns = len(spec.sizes) + (spec.features or 0) + 1
    if inputs.shape[2:] != (columns,):
        raise SettingError(f"This model takes inputs (rows, length, {columns}), with the position in the last column.")
    elements = inputs[..., :-1] if spec.features else inputs[..., :-1].round().long()
    if spec.vocab_size:
        elements = elements[..., 0]
    return elements, inputs[..., -1]


def with_coordinates(elements: Tensor, coordinates: Tensor) -> Tensor:
    """Append the coordinates to the elements, which undoes `split_coordinates`."""
    return torch.cat([elements.reshape(*coordinates.shape, -1), coordinates[..., None]], -1)


def in_units(coordinates: Tensor, valid: Tensor, spec: Spec) -> Tensor:
    """Return times since each row's first, in training's unit and in float64. Return coupled positions as integers."""
    if spec.coordinates != "time":
        return coordinates.masked_fill(~valid, 0).long()
    times = coordinates.double()
    first = times.masked_fill(~valid, torch.inf).amin(1, keepdim=True)
    return ((times - first) / spec.time_unit).masked_fill(~valid, 0)
