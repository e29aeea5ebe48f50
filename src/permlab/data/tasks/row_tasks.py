"""Synthetic tasks with one target for each row: three that only order can solve, and four on sets."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from permlab.data.tasks.synthetic import SyntheticTask, TokenTask
from permlab.settings import check_limits
from permlab.spec import Spec


def _is_ascending(rows: Tensor) -> Tensor:
    return (rows.diff(dim=1) >= 0).all(1)


class _OrderTask(TokenTask):
    """Draws pairs of rows with the same values: an ascending one with label 1, and a reordering with label 0."""

    twins = True
    shortest = 2

    def draw(self, rows: int, length: int, generator: Generator) -> Tensor:
        values = super().draw(rows // 2, length, generator)
        # A constant row has no other order.
        while (is_constant := (values == values[:, :1]).all(1)).any():
            values[is_constant] = super().draw(int(is_constant.sum()), length, generator)
        ascending = values.sort(1).values
        return torch.stack([ascending, self.disorder(ascending, generator)], 1).flatten(0, 1)

    def label(self, inputs: Tensor) -> Tensor:
        return _is_ascending(inputs).long()

    @abstractmethod
    def disorder(self, ascending: Tensor, generator: Generator) -> Tensor:
        """Return a reordering of each ascending row that does not ascend."""


class Sorted(_OrderTask):
    """Is the row sorted? `2 5 5 9` is 1; its shuffle `5 9 2 5` is 0.

    Args:
        length: The greatest length of a training row.
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.
        vocab_size: The number of different tokens.

    Example:
        >>> data.Sorted().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 10])
    """

    def disorder(self, ascending: Tensor, generator: Generator) -> Tensor:
        shuffled = ascending.clone()
        while (again := _is_ascending(shuffled)).any():
            rows = ascending[again]
            shuffled[again] = rows.gather(1, torch.rand(rows.shape, generator=generator).argsort(1))
        return shuffled


class Direction(_OrderTask):
    """Ascending or descending? `2 5 5 9` is 1; `9 5 5 2` is 0.

    Args:
        length: The greatest length of a training row.
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.
        vocab_size: The number of different tokens.

    Example:
        >>> data.Direction().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 10])
    """

    def disorder(self, ascending: Tensor, generator: Generator) -> Tensor:
        return ascending.flip(1)


class SortedHard(_OrderTask):
    """Is the row sorted, or is one adjacent pair swapped? `2 5 5 9` is 1; `2 5 9 5` is 0.

    Args:
        length: The greatest length of a training row.
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.
        vocab_size: The number of different tokens.

    Example:
        >>> data.SortedHard().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 10])
    """

    def disorder(self, ascending: Tensor, generator: Generator) -> Tensor:
        first = torch.multinomial((ascending.diff(dim=1) > 0).float(), 1, generator=generator)
        pair = torch.cat([first, first + 1], 1)
        return ascending.scatter(1, pair, ascending.gather(1, pair.flip(1)))


class SumThreshold(TokenTask):
    """Is the sum above its expected value? With integers 0 to 19, `12 3 19 7` is 1, since 41 > 38.

    Args:
        length: The greatest length of a training row.
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.
        vocab_size: The number of different tokens.

    Example:
        >>> data.SumThreshold().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 10])
    """

    def label(self, inputs: Tensor) -> Tensor:
        return (2 * inputs.sum(1) > inputs.shape[1] * (self.vocab_size - 1)).long()


class Parity(TokenTask):
    """Is the sum odd? `1 0 1 1` is 1. Order-free, yet hard to learn.

    Args:
        length: The greatest length of a training row.
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.
        vocab_size: The number of different tokens.

    Example:
        >>> data.Parity().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 10])
    """

    def label(self, inputs: Tensor) -> Tensor:
        return inputs.sum(1) % 2


class MaxValue(SyntheticTask):
    """The largest of a set of reals from 0 to 100: `12.5 80.1 3.0` gives 80.1 (Lee et al., 2019).

    Args:
        length: The greatest length of a training row.
        min_length: The least length of a training row. By default it is `length`.
        test_lengths: Further lengths to test at.

    Example:
        >>> data.MaxValue().sample(4, torch.Generator().manual_seed(0)).inputs.shape
        torch.Size([4, 10, 1])
    """

    @property
    def spec(self) -> Spec:
        return Spec(
            outputs=1,
            max_length=self.length,
            features=1,
            regression=True,
            input_mean=(50.0,),
            input_scale=(25.0,),
            target_mean=50.0,
            target_scale=25.0,
        )

    def draw(self, rows: int, length: int, generator: Generator) -> Tensor:
        return 100 * torch.rand(rows, length, 1, generator=generator)

    def label(self, inputs: Tensor) -> Tensor:
        return inputs.amax((1, 2))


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
