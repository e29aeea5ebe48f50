"""Poolings: `pool(hidden, valid)` turns (B, N, D) into (B, D) and never reads the padding."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from permlab.errors import SettingError
from permlab.nn.embedding import zero_padding
from permlab.nn.encoder import feedforward_block
from permlab.nn.set_blocks import PMA, SAB

Pool = Callable[[Tensor, Tensor], Tensor]


def sum_pool(hidden: Tensor, valid: Tensor) -> Tensor:
    """The sum of the real elements.

    Args:
        hidden: The elements' states, (B, N, D).
        valid: (B, N), true for real elements.

    Returns:
        One vector for each row, (B, D).

    Example:
        >>> hidden, valid = torch.tensor([[[3.0], [1.0], [9.0]]]), torch.tensor([[True, True, False]])
        >>> nn.sum_pool(hidden, valid)
        tensor([[4.]])
    """
    return zero_padding(hidden, valid).sum(1)


def mean_pool(hidden: Tensor, valid: Tensor) -> Tensor:
    """The mean of the real elements.

    Args:
        hidden: The elements' states, (B, N, D).
        valid: (B, N), true for real elements.

    Returns:
        One vector for each row, (B, D).

    Example:
        >>> hidden, valid = torch.tensor([[[3.0], [1.0], [9.0]]]), torch.tensor([[True, True, False]])
        >>> nn.mean_pool(hidden, valid)
        tensor([[2.]])
    """
    return sum_pool(hidden, valid) / valid.sum(1, keepdim=True).clamp(min=1)


def max_pool(hidden: Tensor, valid: Tensor) -> Tensor:
    """Each column's largest value among the real elements.

    Args:
        hidden: The elements' states, (B, N, D).
        valid: (B, N), true for real elements.

    Returns:
        One vector for each row, (B, D).

    Example:
        >>> hidden, valid = torch.tensor([[[3.0], [1.0], [9.0]]]), torch.tensor([[True, True, False]])
        >>> nn.max_pool(hidden, valid)
        tensor([[3.]])
    """
    largest = hidden.masked_fill(~valid[..., None], -torch.inf).amax(1)
    return largest.masked_fill(~valid.any(1, keepdim=True), 0)


def last_pool(hidden: Tensor, valid: Tensor) -> Tensor:
    """The last real element. Unlike the other poolings, this one depends on order.

    Args:
        hidden: The elements' states, (B, N, D).
        valid: (B, N), true for real elements.

    Returns:
        One vector for each row, (B, D).

    Example:
        >>> hidden, valid = torch.tensor([[[3.0], [1.0], [9.0]]]), torch.tensor([[True, True, False]])
        >>> nn.last_pool(hidden, valid)
        tensor([[1.]])
    """
    return sum_pool(hidden, valid & (valid.cumsum(1) == valid.sum(1, keepdim=True)))


class ClassToken(nn.Module):
    """A trained vector that `Transformer` puts before each row. Its final state stands for the row, as in BERT.

    The token has position 0, and attends to every element under any mask.

    Args:
        width: The model's width.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pool=nn.ClassToken(width=32))
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.token = nn.Parameter(0.15 * torch.randn(width))

    def forward(self, hidden: Tensor, valid: Tensor) -> Tensor:
        if hidden.shape[1] != valid.shape[1] + 1:
            raise SettingError(
                "pool=cls needs a model that puts the token before its rows: use model=transformer, or another pool."
            )
        return hidden[:, 0]


class DeepSetsPool(nn.Module):
    """ρ(Σ φ(x)) with two small networks (Zaheer et al., 2017).

    Args:
        width: The model's width.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pool=nn.DeepSetsPool(width=32))
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.element = feedforward_block(width, width)
        self.whole = feedforward_block(width, width)

    def forward(self, hidden: Tensor, valid: Tensor) -> Tensor:
        return self.whole(sum_pool(self.element(hidden), valid))


class SetTransformerPool(nn.Module):
    """One SAB, then PMA (Lee et al., 2019).

    Args:
        width: The model's width.
        heads: The number of attention heads.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pool=nn.SetTransformerPool(width=32))
    """

    def __init__(self, width: int, heads: int = 1) -> None:
        super().__init__()
        self.mix = SAB(width, heads)
        self.pool = PMA(width, heads)

    def forward(self, hidden: Tensor, valid: Tensor) -> Tensor:
        return self.pool(self.mix(hidden, valid), valid)
