import torch
from torch import Tensor, nn

from permlab.nn.context import Context
from permlab.nn.pe.base import PositionalEncoding, head_width


class Cope(PositionalEncoding):
    """Adds q · e[p] to the scores, where p sums the gates sigmoid(score) from j to i (Golovneva et al., 2024).

    p is capped at `max_count`, and e is interpolated between whole numbers. All layers and heads share the
    table. The paper is causal. The two-way form is ours: a later key sums the gates from i + 1 to j and has a
    table of its own. Symmetry left: none once trained; the tables start at zero, which equals no PE.

    Args:
        width: The model's width.
        heads: The number of attention heads.
        max_count: The cap on p.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.Cope(width=32, heads=4))
    """

    takes_blocks = True
    takes_positions = PositionalEncoding.takes_positions  # any, since it does not use them

    def __init__(self, width: int, heads: int, max_count: int = 16) -> None:
        super().__init__()
        self.max_count = max_count
        self.table = nn.Parameter(torch.zeros(2, max_count + 1, head_width(width, heads)))

    def encode_scores(self, scores: Tensor, query: Tensor, context: Context) -> Tensor:
        scores = super().encode_scores(scores, query, context)
        gates = scores.sigmoid() * context.allowed
        itself = context.diagonal
        later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(itself + 1)
        counts = torch.where(later, gates.triu(itself + 1).cumsum(-1), gates.tril(itself).flip(-1).cumsum(-1).flip(-1))
        counts = counts.clamp(max=self.max_count)  # (B, H, Q, K)
        # A diverged model gives NaN, which must reach the loss and not become an index.
        below = counts.detach().nan_to_num().floor().clamp(max=self.max_count - 1)
        rows = below.long() + later * (self.max_count + 1)
        by_count = query @ self.table.flatten(0, 1).T  # (B, H, N, 2 · (max_count + 1))
        share = (counts - below).to(by_count.dtype)  # autocast on a GPU sums in float32
        return scores + by_count.gather(-1, rows).lerp(by_count.gather(-1, rows + 1), share)
