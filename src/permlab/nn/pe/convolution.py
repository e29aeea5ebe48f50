import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

from permlab.nn.context import Context
from permlab.nn.embedding import zero_padding
from permlab.nn.pe.base import PositionalEncoding
from permlab.settings import Limit


class Convolution(PositionalEncoding):
    """Adds GELU(grouped convolution of the row), once, before the first layer (wav2vec 2.0; Baevski et al., 2020).

    There is no weight normalisation. The kernel is centred, whatever the mask, or with `causal` ends at its element.
    Symmetry left: none.

    Args:
        width: The model's width.
        kernel: The number of positions that the kernel covers.
        groups: The number of groups of channels. It must divide `width`.
        causal: Whether the kernel ends at its element.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.Convolution(width=32))
    """

    takes_positions = PositionalEncoding.takes_positions  # any, since it does not use them

    def __init__(self, width: int, kernel: int = 7, groups: int = 4, causal: bool = False) -> None:
        super().__init__()
        Limit(whole=(1, 8192), divides="width").check("pe.groups", groups, {"width": width})
        self.convolution = nn.Conv1d(width, width, kernel, groups=groups)
        self.margins = (kernel - 1, 0) if causal else (kernel // 2, (kernel - 1) // 2)

    def encode_row(self, hidden: Tensor, context: Context) -> Tensor:
        return hidden + gelu(along_real_elements(self.convolution, hidden, context.real, self.margins)).to(hidden.dtype)


def along_real_elements(convolution: nn.Module, values: Tensor, real: Tensor, margins: tuple[int, int]) -> Tensor:
    """Apply `convolution` to `values` (B, N, D) as if the padding, which may lie anywhere, were not there."""
    order = (~real).byte().argsort(dim=1, stable=True)[..., None].expand_as(values)
    mixed = convolution(pad(zero_padding(values, real).gather(1, order).mT, margins)).mT
    return torch.zeros_like(mixed).scatter(1, order, mixed)
