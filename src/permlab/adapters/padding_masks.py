"""One input that marks padding, in whichever of the usual ways."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Mask:
    """`given` holds a length for each row, flags with any spare axes of size 1, or what is added to scores."""

    given: Tensor
    width: int
    inverted: bool  # whether a value other than 0 means padding

    @classmethod
    def of(cls, name: str, given: Tensor, width: int) -> "Mask":
        """The name gives the polarity, unless a row would then have no real element and otherwise would."""
        if given.ndim == 1 or (given < 0).any():
            return cls(given, width, given.ndim > 1)
        fits = {False: bool((given != 0).flatten(1).any(1).all()), True: bool((given == 0).flatten(1).any(1).all())}
        by_name = "pad" in name
        return cls(given, width, by_name if fits[by_name] or not fits[not by_name] else not by_name)

    @property
    def real(self) -> Tensor:
        """(rows, width)"""
        given = self.given.cpu()
        if given.ndim == 1:
            return torch.arange(self.width) < given[:, None]
        return (given.flatten(1) != 0) ^ self.inverted

    @property
    def is_in_one_piece(self) -> bool:
        return bool((self.real.diff(dim=1).sum(1) <= 1).all() and self.real.any(1).all())

    def written(self, real: Tensor) -> Tensor:
        """The value that calls only `real` (rows, any width) real."""
        like = self.given
        if like.ndim == 1:
            return real.sum(1).to(like)
        shape = [len(real), *(size if size == 1 else -1 for size in like.shape[1:])]
        if like.is_floating_point() and self.inverted and like.max() <= 0:
            return torch.where(real, 0.0, float(like.min()) or -torch.inf).to(like).view(shape)
        return (real ^ self.inverted).to(like).view(shape)
