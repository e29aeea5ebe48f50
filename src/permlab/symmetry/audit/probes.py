"""The rows that the audit tries: the caller's own, then random ones from the same range of values.

The example alone would not do, since equal tokens and max pooling hide many reorderings on any one row. What may not be
drawn, such as labels, comes from the caller's rows in random orders.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Generator, Tensor

from permlab.symmetry.audit.example import Example
from permlab.symmetry.inputs.elements import sorted_within
from permlab.symmetry.inputs.tensors import Named, Tensors, take

_FEW_TOKENS = 8


def shuffled_rows(example: Example, count: int, generator: Generator) -> Named:
    """`count` rows with the padding of the example's longest: the caller's own, and then those in random orders."""
    own = example.own_rows
    keys = torch.rand(count, len(example.slots), generator=generator)
    orders = torch.tensor(sorted_within(example.part_of, keys.numpy()))
    orders[: len(own)] = torch.arange(len(example.slots))
    return example.rearranged(take(example.rows, [own[row % len(own)] for row in range(count)]), orders)


def drawn_rows(
    example: Example, tensors: Tensors, rows: Named, generator: Generator, accepts: Callable[[Named], bool]
) -> Named:
    """`rows` with random values after the caller's own. `accepts` says whether the model takes some rows."""
    first, rows = len(example.own_rows), rows | {name: rows[name].clone() for name in example.drawn}
    shape = (len(rows[example.main]) - first, len(example.slots))
    may_move = torch.tensor(np.stack(tensors.parts) >= 0)
    reserved = [*tensors.special, *(tensors.options.separators or ()), *[tensors.pad] * (tensors.pad is not None)]
    for name in example.drawn:
        values, is_main = example.rows[name].cpu()[may_move], name == example.main
        special = torch.tensor(reserved if is_main else [])
        if values.is_floating_point():
            drawn = _reals(values.double(), shape, generator, vary=is_main)
        else:
            values = values[~torch.isin(values, special)] if len(special) else values
            low, high = values.long().amin(0), values.long().amax(0)
            if is_main and values.dtype != torch.bool and (high - low).max() < _FEW_TOKENS - 1:
                low, high = _wider_range(example, rows, low, high, accepts)
            drawn = low + (torch.rand(*shape, *low.shape, generator=generator) * (high - low + 1)).long()
            drawn[torch.isin(drawn, special)] = int(values.flatten()[0])
        # A sorted row is rare by chance, and it is the one that a test of sortedness reacts to.
        drawn[0] = drawn[0].sort(0).values
        rows[name][first:, example.slots] = drawn.to(rows[name])
    return rows


def _reals(values: Tensor, shape: tuple[int, int], generator: Generator, vary: bool) -> Tensor:
    values = values.nan_to_num(0, 0, 0)
    low, spread = values.amin(0), values.amax(0) - values.amin(0)
    if vary and not spread.any():
        spread = low.abs().clamp(min=1)
    return low + spread * torch.rand(*shape, *low.shape, generator=generator, dtype=torch.float64)


def _wider_range(
    example: Example, rows: Named, low: Tensor, high: Tensor, accepts: Callable[[Named], bool]
) -> tuple[Tensor, Tensor]:
    """More token ids than a repetitive example shows, as far as the model takes them."""
    name = example.main

    def takes(token: Tensor) -> bool:
        tokens = rows[name].clone()
        tokens[:, example.slots] = token.to(tokens)
        return accepts(rows | {name: tokens})

    if (low > 0).any() and takes(lower := (low - _FEW_TOKENS).clamp(min=0)):
        low = lower
    # On a GPU an id past the table ends the process, so only the least that is needed is tried there.
    for reach in (_FEW_TOKENS - 1, 3, 1) if rows[name].is_cpu else (1,):
        if (high - low).max() < reach and takes(higher := torch.maximum(high, low + reach)):
            return low, higher
    return low, high
