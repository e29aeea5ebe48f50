import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, silu

from permlab.nn.context import Context
from permlab.nn.pe.base import PositionalEncoding
from permlab.nn.pe.convolution import along_real_elements

_TAPS = 3


class Path(PositionalEncoding):
    """Scores k_jᵀ H_(j+1) ⋯ H_i q_i / √E, where H_t = I − β_t w_t w_tᵀ (PaTH; Yang et al., 2025).

    β_t = 2σ(u · x_t + b). w_t is a map of the layer's input x of rank `rank`, then a causal depthwise convolution of
    three taps and SiLU, at unit length. Each layer and head has its own. The paper is causal; here a later key keeps
    its plain score. It takes whole rows, since it solves a triangular system over them. Symmetry left: none.

    Args:
        width: The model's width.
        heads: The number of attention heads.
        layers: The number of layers.
        rank: The rank of the map from x to w.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.Path(width=32, heads=4, layers=2))
    """

    takes_positions = PositionalEncoding.takes_positions  # any, since it does not use them

    def __init__(self, width: int, heads: int, layers: int, rank: int = 32) -> None:
        super().__init__()
        self.directions = nn.ModuleList(
            nn.Sequential(nn.Linear(width, rank, bias=False), nn.Linear(rank, width, bias=False)) for _ in range(layers)
        )
        self.convolutions = nn.ModuleList(
            nn.Conv1d(width, width, _TAPS, groups=width, bias=False) for _ in range(layers)
        )
        self.strengths = nn.ModuleList(nn.Linear(width, heads) for _ in range(layers))

    def reflections(self, context: Context) -> tuple[Tensor, Tensor]:
        """Return w (B, H, N, E) and β (B, H, N, 1), which is 0 in the padding."""
        hidden = context.hidden
        real = context.real
        layer = context.layer
        strengths = 2 * self.strengths[layer](hidden).sigmoid().masked_fill(~real[..., None], 0)
        mixed = along_real_elements(self.convolutions[layer], self.directions[layer](hidden), real, (_TAPS - 1, 0))
        directions = silu(mixed).unflatten(-1, (strengths.shape[-1], -1)).transpose(1, 2)
        return normalize(directions, dim=-1, eps=1e-6), strengths.mT[..., None]

    def encode_scores(self, scores: Tensor, query: Tensor, context: Context) -> Tensor:
        scores = super().encode_scores(scores, query, context)
        assert context.key is not None
        exact = torch.promote_types(scores.dtype, torch.float32)  # a long product would drift in 16 bits
        directions, strengths = (part.to(exact) for part in self.reflections(context))
        with torch.autocast(scores.device.type, enabled=False):
            # Row t holds how much of w_t each earlier key loses at t. The solver reads only below the diagonal.
            overlaps = strengths * (directions @ directions.mT)
            on_keys = strengths * (directions @ context.key.to(exact).mT).tril(-1)
            losses = torch.linalg.solve_triangular(overlaps, on_keys, upper=False, unitriangular=True)
            change = (query.to(exact) @ directions.mT).tril() @ losses
        return scores - (change * query.shape[-1] ** -0.5).to(scores.dtype)
