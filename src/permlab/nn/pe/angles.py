"""The angles that the sinusoid and the rotary schemes share."""

import torch
from torch import Tensor


def frequencies(width: int, base: float, like: Tensor, positions: Tensor) -> Tensor:
    """base^(−2k/width) for each of the ⌈width/2⌉ pairs."""
    # Half precision would merge neighbouring positions, and a fixed float32 would spoil a float64 model.
    dtype = torch.promote_types(torch.promote_types(like.dtype, torch.float32), positions.dtype)  # times are in float64
    return base ** -(torch.arange(0, width, 2, dtype=dtype, device=like.device) / width)


def angles_of(positions: Tensor, rates: Tensor) -> Tensor:
    """Position times rate, with a new last axis."""
    return positions[..., None].to(rates.dtype) * rates


def cosines_and_sines(positions: Tensor, width: int, base: float, like: Tensor) -> tuple[Tensor, Tensor]:
    """Both of position · frequency, each (..., ⌈width/2⌉), in the type of `like`."""
    angles = angles_of(positions, frequencies(width, base, like, positions))
    return angles.cos().to(like.dtype), angles.sin().to(like.dtype)
