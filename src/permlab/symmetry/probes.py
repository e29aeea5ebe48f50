"""The rows that the audit tries: the caller's own, then random ones from the same range of values.

The example alone would not do, since equal tokens and max pooling hide many reorderings on any one row.
"""

import itertools
from collections.abc import Callable

import torch
from torch import Generator, Tensor

from permlab.symmetry.example import Example, Rows, take

_OWN_ROWS = 4
_FEW_TOKENS = 8


def probe_rows(example: Example, count: int, generator: Generator, accepts: Callable[[Rows], bool]) -> Rows:
    """`count` rows with the padding of the example's longest. `accepts` says whether the model takes some rows."""
    fixed = [value for name, value in example.rows.items() if name not in example.moving]
    same = (row for row in range(example.size) if all(value[row].equal(value[example.longest]) for value in fixed))
    alike = list(itertools.islice(same, _OWN_ROWS))
    rows = take(example.rows, alike + [example.longest] * (count - len(alike)))
    shape = (count - len(alike), len(example.slots))
    for name in example.moving:
        values = example.rows[name].cpu()[example.real]
        if values.is_floating_point():
            drawn = _reals(values.double(), shape, generator, vary=name == example.moving[0])
        else:
            low, high = values.long().amin(0), values.long().amax(0)
            if name == example.moving[0] and values.dtype != torch.bool and (high - low).max() < _FEW_TOKENS - 1:
                low, high = _wider_range(rows, name, low, high, accepts)
            drawn = low + (torch.rand(*shape, *low.shape, generator=generator) * (high - low + 1)).long()
        # A sorted row is rare by chance, and it is the one that a test of sortedness reacts to.
        drawn[0] = drawn[0].sort(0).values
        rows[name][len(alike) :, example.slots] = drawn.to(rows[name])
    return rows


def _reals(values: Tensor, shape: tuple[int, int], generator: Generator, vary: bool) -> Tensor:
    values = values.nan_to_num(0, 0, 0)
    low, spread = values.amin(0), values.amax(0) - values.amin(0)
    if vary and not spread.any():
        spread = low.abs().clamp(min=1)
    return low + spread * torch.rand(*shape, *low.shape, generator=generator, dtype=torch.float64)


def _wider_range(
    rows: Rows, name: str, low: Tensor, high: Tensor, accepts: Callable[[Rows], bool]
) -> tuple[Tensor, Tensor]:
    """More token ids than a repetitive example shows, as far as the model takes them."""
    like = rows[name]

    def takes(token: Tensor) -> bool:
        return accepts(rows | {name: token.to(like).expand_as(like)})

    if (low > 0).any() and takes(lower := (low - _FEW_TOKENS).clamp(min=0)):
        low = lower
    # On a GPU an id past the table ends the process, so only the least that is needed is tried there.
    for reach in (_FEW_TOKENS - 1, 3, 1) if like.is_cpu else (1,):
        if (high - low).max() < reach and takes(higher := torch.maximum(high, low + reach)):
            return low, higher
    return low, high
