import torch
from torch import Tensor, nn

from permlab.nn.context import Context
from permlab.nn.pe.base import PositionalEncoding, head_width
from permlab.nn.pe.sinusoidal import cosines_and_sines


class TransformerXL(PositionalEncoding):
    """Scores [(q_i + u) · k_j + (q_i + v) · W R_(i−j)] / √E (Dai et al., 2019).

    R is the sines and then the cosines of the signed offset, as in XLNet. Each layer trains its W, and u and v for
    each head. There is no memory of earlier rows. Symmetry left: none.

    Args:
        width: The model's width.
        heads: The number of attention heads.
        layers: The number of layers.
        base: The base of the frequencies. A larger one gives longer wavelengths.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.TransformerXL(width=32, heads=4, layers=2))
    """

    takes_blocks = True
    takes_positions = ("coupled",)

    def __init__(self, width: int, heads: int, layers: int, base: float = 10000.0) -> None:
        super().__init__()
        self.width = width
        self.base = base
        shape = (layers, heads, 1, head_width(width, heads))
        self.content_bias = nn.Parameter(torch.zeros(shape))  # u
        self.position_bias = nn.Parameter(torch.zeros(shape))  # v
        self.projections = nn.ModuleList(nn.Linear(width + width % 2, width, bias=False) for _ in range(layers))

    def encode_qk(self, query: Tensor, key: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        return query + self.content_bias[context.layer], key

    def encode_scores(self, scores: Tensor, query: Tensor, context: Context) -> Tensor:
        scores = super().encode_scores(scores, query, context)
        query = query - self.content_bias[context.layer] + self.position_bias[context.layer]
        # Scoring each different offset once avoids a tensor of N × N vectors.
        offsets, index = context.distinct_offsets()
        cosines, sines = cosines_and_sines(-offsets, self.width, self.base, query)
        vectors = self.projections[context.layer](torch.cat([sines, cosines], -1))
        by_offset = query @ vectors.unflatten(-1, (query.shape[1], -1)).permute(1, 2, 0)  # (B, H, N, offsets)
        return scores + by_offset.gather(-1, index[:, None].expand_as(scores)) * query.shape[-1] ** -0.5
