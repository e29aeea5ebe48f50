import torch
from torch import Tensor

from permlab.nn.pe.angles import cosines_and_sines
from permlab.nn.pe.base import PositionalEncoding


class Sinusoidal(PositionalEncoding):
    """Adds sin(i · base^(−2k/D)) to column 2k and the cosine to column 2k + 1 (Vaswani et al., 2017).

    Embeddings are not multiplied by √D first. Symmetry left: none.
    """

    def __init__(self, base: float = 10000.0) -> None:
        super().__init__()
        self.base = base

    def encode_input(self, hidden: Tensor, positions: Tensor) -> Tensor:
        width = hidden.shape[-1]
        cosines, sines = cosines_and_sines(positions, width, self.base, hidden)
        return hidden + torch.stack([sines, cosines], -1).flatten(-2)[..., :width]
