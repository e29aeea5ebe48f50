import torch
from torch import Tensor

from permlab.errors import SettingError
from permlab.limits import Limit
from permlab.nn.pe.angles import cosines_and_sines
from permlab.nn.pe.base import Context, PositionalEncoding, head_width


class Rope(PositionalEncoding):
    """Turns pair k of each query and key by the angle i · base^(−2k/E) (Su et al., 2021).

    `pairs` is "adjacent" for columns (2k, 2k + 1), as in the paper, or "halves" for (k, k + E/2).
    Symmetry left: none.
    """

    def __init__(self, width: int, heads: int, base: float = 10000.0, pairs: str = "adjacent") -> None:
        super().__init__()
        Limit(one_of=("adjacent", "halves")).check("pe.pairs", pairs)
        if head_width(width, heads) % 2:
            raise SettingError(
                f"pe=rope turns pairs of columns, but model.width={width} over model.heads={heads} gives the "
                f"odd head width {width // heads}: change either to make it even."
            )
        self.base = base
        self.pairs = pairs

    def encode_qk(self, query: Tensor, key: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        cosines, sines = cosines_and_sines(context.positions[:, None], query.shape[-1], self.base, query)
        axis, shape = (-1, (-1, 2)) if self.pairs == "adjacent" else (-2, (2, -1))
        straight = torch.stack([cosines, cosines], axis).flatten(-2)  # (B, 1, N, E)
        across = torch.stack([-sines, sines], axis).flatten(-2)  # (B, 1, N, E)
        # A small matrix swaps the two columns of each pair faster than strided slices do.
        identity = torch.eye(query.shape[-1], dtype=query.dtype, device=query.device)
        swap = identity.unflatten(-1, shape).flip(axis).flatten(-2)
        return query * straight + (query @ swap) * across, key * straight + (key @ swap) * across
