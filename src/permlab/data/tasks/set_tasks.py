"""Tasks whose answer does not depend on order."""

import torch
from torch import Generator, Tensor

from permlab.data.tasks.synthetic import SyntheticTask, TokenTask
from permlab.spec import Spec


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
