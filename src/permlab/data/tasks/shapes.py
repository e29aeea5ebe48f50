"""Point clouds."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from permlab.data.tasks.synthetic import SyntheticTask
from permlab.settings import check_limits
from permlab.spec import Spec

# Each shape is a surface a·x² + b·y² + c·z² = 1, so the points alone determine the label.
_COEFFICIENTS = ((1.0, 1.0, 1.0), (1.0, 1.0, 0.0), (1.0, 0.0, 0.0), (1.0, 1.0, -1.0))


class Shapes(SyntheticTask):
    """Which surface do these 3-D points lie on: 0 a sphere, 1 a cylinder, 2 two planes or 3 a hyperboloid?

    Each cloud is rotated and scaled at random, and `noise` is the standard deviation added to each coordinate.

    Args:
        length: The greatest number of points.
        min_length: The fewest points in training. By default all clouds have `length`.
        test_lengths: Further lengths to test at.
        noise: The standard deviation that is added to each coordinate.

    Example:
        >>> data.Shapes().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 32, 3])
    """

    shortest = 12

    def __init__(
        self, length: int = 32, min_length: int | None = None, test_lengths: Sequence[int] = (), noise: float = 0.05
    ) -> None:
        super().__init__(length, min_length, test_lengths)
        check_limits("task/shapes", noise=noise)
        self.noise = noise

    @property
    def spec(self) -> Spec:
        return Spec(outputs=len(_COEFFICIENTS), max_length=self.length, features=3)

    def draw(self, rows: int, length: int, generator: Generator) -> Tensor:
        shapes = torch.randint(len(_COEFFICIENTS), (rows,), generator=generator)
        clouds = self._clouds(shapes, length, generator)
        # Noise makes a few clouds fit another surface better than their own. Those are drawn again.
        while (unclear := self.label(clouds) != shapes).any():
            clouds[unclear] = self._clouds(shapes[unclear], length, generator)
        return clouds

    def _clouds(self, shapes: Tensor, length: int, generator: Generator) -> Tensor:
        rows = len(shapes)
        _, b, c = torch.tensor(_COEFFICIENTS)[shapes[:, None]].unbind(-1)
        turn, z = 2 * torch.rand(2, rows, length, generator=generator) - 1
        radius = (1 - c * z**2).sqrt()
        x = torch.where(b > 0, radius * (torch.pi * turn).cos(), turn.sign())
        y = torch.where(b > 0, radius * (torch.pi * turn).sin(), 2 * turn.abs() - 1)
        points = torch.stack([x, y, z], -1) + self.noise * torch.randn(rows, length, 3, generator=generator)
        # Every shape is its own mirror image, so any orthogonal matrix acts as a rotation.
        rotations = torch.linalg.qr(torch.randn(rows, 3, 3, generator=generator)).Q
        return points @ rotations.mT * (0.5 + torch.rand(rows, 1, 1, generator=generator))

    def label(self, inputs: Tensor) -> Tensor:
        """Fit xᵀ A x = 1 by least squares, and take the shape whose coefficients are nearest A's eigenvalues."""
        products = (inputs[..., :, None] * inputs[..., None, :]).flatten(2).double()  # (B, N, 9)
        fitted = torch.linalg.pinv(products, rtol=1e-10).sum(-1).unflatten(-1, (3, 3))
        eigenvalues = torch.linalg.eigvalsh(fitted).flip(-1).float()
        return torch.cdist(eigenvalues / eigenvalues[:, :1], torch.tensor(_COEFFICIENTS)).argmin(1)
