"""One input that marks padding, in whichever of the usual ways."""

from dataclasses import dataclass

import torch
from torch import Tensor

from permlab.errors import SettingError


@dataclass(frozen=True)
class PaddingMask:
    """`given` holds a length for each row, flags with any spare axes of size 1, or what is added to scores."""

    given: Tensor
    width: int
    inverted: bool  # whether a value other than 0 means padding

    @classmethod
    def of(cls, name: str, given: Tensor, width: int, is_named: bool) -> "PaddingMask":
        """True means real unless the name has "pad" in it, or unless that would leave a row with no real element.

        Unless the caller has named it in `mask=`, a mask that could well mean something else is refused.
        """
        if given.ndim == 1:
            return cls(given, width, False)
        mask = cls(given, width, "pad" in name or bool((given < 0).any()))
        opposite = cls(given, width, not mask.inverted)
        if not mask.real.any(1).all() and opposite.real.any(1).all():
            mask = opposite
        if is_named or not ("pad" in name or name == "mask"):
            return mask
        if not mask.real[:, 0].any():
            raise SettingError(
                f"By its name, {name} says that every row is padded at its start. If so, pass mask={name!r}. If it "
                "is the other way round, pass its opposite, to a function that turns it back."
            )
        if name == "mask" and len(given) == width and mask.real.equal(torch.ones(width, width).tril().bool()):
            raise SettingError(
                "mask may be a causal mask or one of padding, since the example has as many rows as positions. Give "
                'another number of rows, or if it marks padding, pass mask="mask".'
            )
        return mask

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
