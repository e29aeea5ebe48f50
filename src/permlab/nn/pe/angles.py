"""The angles that the sinusoid and RoPE share."""

import torch
from torch import Tensor


def cosines_and_sines(positions: Tensor, width: int, base: float, like: Tensor) -> tuple[Tensor, Tensor]:
    """Both of position · base^(−2k/width), each (B, N, ⌈width/2⌉), in the type of `like`."""
    # Half precision would merge neighbouring positions, and a fixed float32 would spoil a float64 model.
    dtype = torch.promote_types(like.dtype, torch.float32)
    exponents = torch.arange(0, width, 2, dtype=dtype, device=like.device) / width
    angles = positions[..., None].to(dtype) * base**-exponents
    return angles.cos().to(like.dtype), angles.sin().to(like.dtype)
