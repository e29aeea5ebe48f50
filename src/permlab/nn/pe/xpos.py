import torch
from torch import Tensor

from permlab.nn.context import Context
from permlab.nn.pe.rope import Rope


class XPos(Rope):
    """RoPE, with pair k's score multiplied by ζ_k^((i − j)/`scale`), ζ_k = (2k + 0.4E)/(1.4E) (Sun et al., 2023).

    The paper is causal: for a later key the factor grows with the distance. Symmetry left: none.

    Args:
        width: The model's width.
        heads: The number of attention heads.
        base: The base of the frequencies. A larger one gives longer wavelengths.
        scale: The distance over which a pair's score decays by ζ_k.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.XPos(width=32, heads=4))
    """

    takes_positions = ("coupled",)

    def __init__(self, width: int, heads: int, base: float = 10000.0, scale: float = 512.0) -> None:
        super().__init__(width, heads, base)
        self.scale = scale

    def encode_qk(self, query: Tensor, key: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        query, key = super().encode_qk(query, key, context)
        columns, dtype = query.shape[-1], torch.promote_types(query.dtype, torch.float32)
        decays = (torch.arange(0, columns, 2, dtype=dtype, device=query.device) + 0.4 * columns) / (1.4 * columns)
        centred = context.positions - context.positions.amax(1, keepdim=True) // 2  # keeps the powers small
        factors = decays.repeat_interleave(2) ** (centred[:, None, :, None].to(dtype) / self.scale)  # (B, 1, N, E)
        return (query * factors).to(query.dtype), (key / factors).to(key.dtype)
