"""The positions that a PE is given. They count only real elements, so padding never shifts them.

A class with a `position_kind` takes its positions from the data. It needs a PE with that kind in `takes_positions`.
"""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor, nn

from permlab.errors import SettingError, TooLongError
from permlab.nn.shortcuts import is_known_true
from permlab.seeds import derive_seed
from permlab.settings import Limit
from permlab.spec import MAX_LENGTH, Spec


def real_indices(valid: Tensor) -> Tensor:
    """Return (B, N): each element's index among the real elements of its row."""
    return (valid.cumsum(1) - 1).clamp(min=0)


class IndexPositions(nn.Module):
    """The default positions: 0, 1, 2 and so on.

    Example:
        >>> nn.IndexPositions()(torch.tensor([[True, False, True, True]]))
        tensor([[0, 0, 1, 2]])
    """

    def forward(self, valid: Tensor) -> Tensor:
        return real_indices(valid)


class RandomPositions(nn.Module):
    """A sorted sample of distinct positions below `bound` (Ruoss et al., 2023).

    Training draws afresh for each batch and length. In evaluation the sample follows from a stored seed and the
    row's own length, so a row's output is repeatable and does not depend on its batch.

    Args:
        bound: One more than the largest position.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.Sinusoidal(), positions=nn.RandomPositions(bound=256))
    """

    def __init__(self, bound: int = 2048) -> None:
        super().__init__()
        self.bound = bound
        self.seed: Tensor
        self.register_buffer("seed", torch.randint(2**31, ()))

    def forward(self, valid: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            raise SettingError("A model with positions=random cannot be exported: it draws a sample for each length.")
        lengths = valid.sum(1).clamp(min=1)
        positions = real_indices(valid)
        for length in lengths.unique().tolist():
            if length > self.bound:
                raise TooLongError(f"A row has {length} elements: raise positions.bound={self.bound} to match.")
            generator = None if self.training else Generator().manual_seed(derive_seed(int(self.seed), length))
            sample = torch.randperm(self.bound, generator=generator)[:length].sort().values.to(valid.device)
            rows = lengths == length
            positions[rows] = sample[positions[rows]]
        return positions


class TimePositions(nn.Module):
    """Each element's time since the first of its row, in units of `spec.time_unit` and in float64.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20, coordinates="time")
        >>> model = nn.Transformer(spec, pe=nn.Alibi(), positions=nn.TimePositions())
    """

    position_kind = "time"

    def forward(self, valid: Tensor, coordinates: Tensor) -> Tensor:
        return coordinates


class CoupledPositions(TimePositions):
    """Integer positions from the task, which gives tokens that belong together the same one (Cho et al., 2024).

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20, coordinates="coupled")
        >>> model = nn.Transformer(spec, pe=nn.Sinusoidal(), positions=nn.CoupledPositions())
    """

    position_kind = "coupled"


class GridPositions(nn.Module):
    """Each element's column x and line y, as (B, N, 2), for rows that list the cells of a grid line by line.

    Args:
        grid: The numbers of lines and columns.

    Example:
        >>> nn.GridPositions((2, 2))(torch.ones(1, 4, dtype=torch.bool)).tolist()
        [[[0, 0], [1, 0], [0, 1], [1, 1]]]
    """

    position_kind = "grid"

    def __init__(self, grid: Sequence[int]) -> None:
        super().__init__()
        Limit(whole=(2, MAX_LENGTH), count=(2, 2)).check("task.grid", list(grid))
        self.lines, self.columns = grid

    def forward(self, valid: Tensor) -> Tensor:
        lengths = valid.sum(1)
        indices = real_indices(valid)
        is_misfit = lengths != self.lines * self.columns
        if is_known_true(is_misfit.any()):
            raise SettingError(
                f"task.grid=[{self.lines},{self.columns}] has {self.lines * self.columns} cells, and a row has "
                f"{int(lengths[is_misfit][0])} elements: make them match."
            )
        return torch.stack([indices % self.columns, indices // self.columns], -1)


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
