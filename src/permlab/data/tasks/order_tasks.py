"""Tasks whose twins hold the same values and differ in label, so that only order tells them apart."""

from abc import abstractmethod

import torch
from torch import Generator, Tensor

from permlab.data.tasks.synthetic import TokenTask


def _is_ascending(rows: Tensor) -> Tensor:
    return (rows.diff(dim=1) >= 0).all(1)


class _TwinTask(TokenTask):
    twins = True
    shortest = 2

    def draw(self, rows: int, length: int, generator: Generator) -> Tensor:
        values = super().draw(rows // 2, length, generator)
        # A constant row has no other order.
        while (constant := (values == values[:, :1]).all(1)).any():
            values[constant] = super().draw(int(constant.sum()), length, generator)
        ascending = values.sort(1).values
        return torch.stack([ascending, self.disorder(ascending, generator)], 1).flatten(0, 1)

    def label(self, inputs: Tensor) -> Tensor:
        return _is_ascending(inputs).long()

    @abstractmethod
    def disorder(self, ascending: Tensor, generator: Generator) -> Tensor:
        """The negative twin of each ascending row."""


class Sorted(_TwinTask):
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


class Direction(_TwinTask):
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


class SortedHard(_TwinTask):
    """Is the row sorted, when at most one adjacent pair is swapped? `2 5 5 9` is 1; `2 5 9 5` is 0.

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
