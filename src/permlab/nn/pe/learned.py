from torch import Tensor, nn

from permlab.errors import TooLongError
from permlab.nn.pe.base import PositionalEncoding
from permlab.nn.shortcuts import is_known_true


class Learned(PositionalEncoding):
    """Adds row i of a trained table to element i (Gehring et al., 2017).

    On a grid each axis has its own rows: it adds row 2x and row 2y + 1. Symmetry left: none.

    Args:
        width: The model's width.
        max_positions: The number of rows in the table. A longer row raises TooLongError.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.Learned(width=32, max_positions=10))
    """

    takes_positions = ("coupled", "grid")

    def __init__(self, width: int, max_positions: int) -> None:
        super().__init__()
        self.table = nn.Embedding(max_positions, width)
        nn.init.normal_(self.table.weight, std=0.3)

    def encode_input(self, hidden: Tensor, positions: Tensor) -> Tensor:
        rows = positions[..., None] if positions.ndim == 2 else 2 * positions + positions.new_tensor([0, 1])
        if is_known_true((rows >= self.table.num_embeddings).any()):
            raise TooLongError(
                f"A row needs {int(rows.max()) + 1} positions and the learned table has {self.table.num_embeddings}: "
                "raise pe.max_positions, or choose a PE without a table."
            )
        return hidden + self.table(rows).sum(2)
