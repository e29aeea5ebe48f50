import torch
from torch import Tensor, nn

from permlab.nn.pe.base import Context, PositionalEncoding, head_width


class Cope(PositionalEncoding):
    """Adds q · e[p] to the scores, where p sums the gates sigmoid(score) from j to i (Golovneva et al., 2024).

    p is capped at `max_count`, and e is interpolated between whole numbers. All layers and heads share the
    table. The paper is causal. The two-way form is ours: a later key sums the gates from i + 1 to j and has a
    table of its own. Symmetry left: none once trained; the tables start at zero, which equals no PE.
    """

    def __init__(self, width: int, heads: int, max_count: int = 16) -> None:
        super().__init__()
        self.max_count = max_count
        self.table = nn.Parameter(torch.zeros(2, max_count + 1, head_width(width, heads)))

    def encode_scores(self, scores: Tensor, query: Tensor, context: Context) -> Tensor:
        gates = scores.sigmoid() * context.allowed
        later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
        counts = torch.where(later, gates.triu(1).cumsum(-1), gates.tril().flip(-1).cumsum(-1).flip(-1))
        counts = counts.clamp(max=self.max_count)  # (B, H, N, N)
        # A diverged model gives NaN, which must reach the loss and not become an index.
        below = counts.detach().nan_to_num().floor().clamp(max=self.max_count - 1)
        rows = below.long() + later * (self.max_count + 1)
        by_count = query @ self.table.flatten(0, 1).T  # (B, H, N, 2 · (max_count + 1))
        return scores + by_count.gather(-1, rows).lerp(by_count.gather(-1, rows + 1), counts - below)
