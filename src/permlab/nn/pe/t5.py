from bisect import bisect_left

import torch
from torch import Tensor, nn

from permlab.errors import SettingError
from permlab.nn.context import Context
from permlab.nn.pe.base import PositionalEncoding


def _bucket_starts(buckets: int, max_distance: int) -> list[int]:
    """Return the first distance of each bucket in one direction. It uses integers, as logarithms misplace edges."""
    exact = buckets // 2
    wide = buckets - exact
    return list(range(exact)) + [
        bisect_left(range(max_distance + 1), max_distance**step * exact**wide, key=lambda n: n**wide * exact**step)
        for step in range(wide)
    ]


class T5Bias(PositionalEncoding):
    """Adds a trained number per head and bucket of j − i to the scores (Raffel et al., 2020).

    Each direction has B = buckets/2. With e = B/2, a distance n < e has its own bucket, and a larger one goes to
    min(B − 1, e + ⌊ln(n/e) / ln(max_distance/e) · (B − e)⌋). All layers share the table. Unlike in T5, scores
    are divided by √E and a causal mask keeps the two-way buckets. Symmetry left: none, except that one query
    cannot tell apart the keys that share a bucket.

    Args:
        heads: The number of attention heads.
        buckets: The number of buckets, for both directions together.
        max_distance: Distances beyond it share the last bucket.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.T5Bias(heads=4))
    """

    takes_blocks = True
    takes_positions = ("coupled",)

    def __init__(self, heads: int, buckets: int = 32, max_distance: int = 128) -> None:
        super().__init__()
        if buckets % 2 or max_distance <= buckets // 4:
            raise SettingError(
                f"pe.buckets={buckets} and pe.max_distance={max_distance} do not fit: "
                "use an even number of buckets, and a distance above a quarter of it."
            )
        self.table = nn.Embedding(buckets, heads)
        self.starts: Tensor
        self.register_buffer("starts", torch.tensor(_bucket_starts(buckets // 2, max_distance)), persistent=False)

    def encode_bias(self, like: Tensor, context: Context) -> Tensor:
        return context.by_offset(self._bias)

    def _bias(self, offsets: Tensor) -> Tensor:
        buckets = torch.bucketize(offsets.abs(), self.starts, right=True) - 1
        return self.table(buckets + len(self.starts) * (offsets > 0))
