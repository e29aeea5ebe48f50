import torch
from torch import Tensor

from permlab.errors import SettingError
from permlab.nn.pe.angles import cosines_and_sines
from permlab.nn.pe.base import PositionalEncoding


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
                raise SettingError(f"On a grid, pe=sinusoidal needs a multiple of 4 as model.width={width}: change it.")
            cosines, sines = cosines_and_sines(positions, width // 2, self.base, hidden)
            return hidden + torch.cat([sines, cosines], -1).flatten(-2)
        cosines, sines = cosines_and_sines(positions, width, self.base, hidden)
        return hidden + torch.stack([sines, cosines], -1).flatten(-2)[..., :width]
