from torch import Tensor

from permlab.nn.pe.base import Context, PositionalEncoding


def alibi_slopes(heads: int) -> list[float]:
    """2^(−8h/H) for a power of two; otherwise those of the power p below, then every other one of 2p."""
    power = 1 << (heads.bit_length() - 1)
    slopes = [2 ** (-8 * head / power) for head in range(1, power + 1)]
    between = [2 ** (-4 * head / power) for head in range(1, 2 * power, 2)]
    return (slopes + between)[:heads]


class Alibi(PositionalEncoding):
    """Adds −m · |i − j| to the scaled scores, with a fixed slope m per head (Press et al., 2022).

    The paper is causal; the absolute value is the usual two-way form. Symmetry left: reversal.
    """

    def encode_scores(self, scores: Tensor, query: Tensor, context: Context) -> Tensor:
        slopes = scores.new_tensor(alibi_slopes(scores.shape[1]))[:, None, None]  # (H, 1, 1)
        return scores - slopes * self.distances(context.offsets)[:, None].to(scores.dtype)

    def distances(self, offsets: Tensor) -> Tensor:
        """What the slope multiplies."""
        return offsets.abs()
