"""The positions that a PE is given. They count real elements, so padding never shifts them."""

import torch
from torch import Generator, Tensor, nn

from permlab.errors import TooLongError
from permlab.seeds import derive_seed


def real_indices(valid: Tensor) -> Tensor:
    """(B, N): how many real elements come before each one."""
    return (valid.cumsum(1) - 1).clamp(min=0)


class IndexPositions(nn.Module):
    """0, 1, 2 and so on."""

    def forward(self, valid: Tensor) -> Tensor:
        return real_indices(valid)


class RandomPositions(nn.Module):
    """A sorted sample of distinct positions below `bound` (Ruoss et al., 2023).

    Training draws afresh for each batch and length. In evaluation the sample follows from a stored seed and the
    row's own length, so a row's output is repeatable and does not depend on its batch.
    """

    def __init__(self, bound: int = 2048) -> None:
        super().__init__()
        self.bound = bound
        self.seed: Tensor
        self.register_buffer("seed", torch.randint(2**31, ()))

    def forward(self, valid: Tensor) -> Tensor:
        lengths, positions = valid.sum(1).clamp(min=1), real_indices(valid)
        for length in lengths.unique().tolist():
            if length > self.bound:
                raise TooLongError(f"A row has {length} elements: raise positions.bound={self.bound} to match.")
            generator = None if self.training else Generator().manual_seed(derive_seed(int(self.seed), length))
            sample = torch.randperm(self.bound, generator=generator)[:length].sort().values.to(valid.device)
            rows = lengths == length
            positions[rows] = sample[positions[rows]]
        return positions
