import torch
from torch import Tensor, nn

from permlab.nn.context import Context
from permlab.nn.pe.base import PositionalEncoding


class MlpBias(PositionalEncoding):
    """Adds MLP(i − j) to the scores, with an output for each head (after Wang et al., 2022, CrossFormer).

    It has two hidden SiLU layers, and all layers share it, as in x-transformers. Symmetry left: none.

    Args:
        heads: The number of attention heads.
        hidden: The width of the MLP's hidden layers.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.MlpBias(heads=4))
    """

    takes_blocks = True
    takes_positions = ("time", "coupled")

    def __init__(self, heads: int, hidden: int = 32) -> None:
        super().__init__()
        self.network = nn.Sequential(
            nn.Linear(1, hidden), nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU(), nn.Linear(hidden, heads)
        )

    def encode_bias(self, like: Tensor, context: Context) -> Tensor:
        return context.by_offset(self._bias)

    def _bias(self, offsets: Tensor) -> Tensor:
        inputs = -offsets.to(next(self.parameters()).dtype)
        if torch.compiler.is_compiling():  # the number of distinct offsets would depend on the data
            return self.network(inputs[..., None])
        distinct, index = inputs.unique(return_inverse=True)
        return self.network(distinct[:, None])[index]
