"""The sinusoidal encoding, and the angles that the rotary schemes share with it."""

import torch
from torch import Tensor

from permlab.errors import SettingError
from permlab.nn.pe.base import PositionalEncoding


def frequencies(width: int, base: float, like: Tensor, positions: Tensor) -> Tensor:
    """Return base^(−2k/width) for each of the ⌈width/2⌉ pairs of columns."""
    # Half precision would merge neighbouring positions, and a fixed float32 would spoil a float64 model.
    dtype = torch.promote_types(torch.promote_types(like.dtype, torch.float32), positions.dtype)  # times are in float64
    return base ** -(torch.arange(0, width, 2, dtype=dtype, device=like.device) / width)


def angles_of(positions: Tensor, rates: Tensor) -> Tensor:
    """Multiply each position by each rate, along a new last axis."""
    return positions[..., None].to(rates.dtype) * rates


def cosines_and_sines(positions: Tensor, width: int, base: float, like: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cosines and the sines of position · frequency, each (..., ⌈width/2⌉) in the type of `like`."""
    angles = angles_of(positions, frequencies(width, base, like, positions))
    return angles.cos().to(like.dtype), angles.sin().to(like.dtype)


class Sinusoidal(PositionalEncoding):
    """Adds sin(i · base^(−2k/D)) to column 2k and the cosine to column 2k + 1 (Vaswani et al., 2017).

    Embeddings are not multiplied by √D first. On a grid, four blocks of D/4 columns get sin xω, cos xω, sin yω and
    cos yω, with ω_k = base^(−4k/D) (He et al., 2022). Symmetry left: none.

    Args:
        base: The base of the frequencies. A larger one gives longer wavelengths.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.Sinusoidal())
    """

    takes_positions = ("time", "coupled", "grid")

    def __init__(self, base: float = 10000.0) -> None:
        super().__init__()
        self.base = base

    def encode_input(self, hidden: Tensor, positions: Tensor) -> Tensor:
        width = hidden.shape[-1]
        if positions.ndim == 3:
            if width % 4:
                raise SettingError(f"On a grid, pe=sinusoidal needs model.width={width} to be a multiple of 4.")
            cosines, sines = cosines_and_sines(positions, width // 2, self.base, hidden)
            return hidden + torch.cat([sines, cosines], -1).flatten(-2)
        cosines, sines = cosines_and_sines(positions, width, self.base, hidden)
        return hidden + torch.stack([sines, cosines], -1).flatten(-2)[..., :width]
