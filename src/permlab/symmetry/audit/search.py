"""Finding the group of reorderings that a model is blind to."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from permlab.symmetry.audit.order_effects import USUAL_CASES, Meter
from permlab.symmetry.audit.refinement import GaveUp, Refinement
from permlab.symmetry.groups import Group, Permutation, every_move, exchange, grid_moves, moved_by

_MOST_ORDERS, _MOST_DEAR_ORDERS = math.factorial(7), math.factorial(6)
_MOST_SWAPS = 2016  # those of 64 positions


class Found(NamedTuple):
    group: Group
    untried: str | None  # what could hide a larger group; None if nothing can
    residual: float = 0.0  # the largest change that a member made


def openers(meter: Meter) -> list[Permutation]:
    """A swap and a rotation generate every permutation. The rest guard against changes too small to show."""
    return [*meter.everything.simple_moves(), *meter.shuffles(8)]


def is_exhaustive(meter: Meter) -> bool:
    """Special tokens mark a language model, for which 5,040 permutations would take minutes."""
    tensors = meter.subject.example.tensors
    return meter.everything.order <= (_MOST_DEAR_ORDERS if tensors and tensors.special else _MOST_ORDERS)


def find_group(meter: Meter, grid: Sequence[int]) -> Found | None:
    """None if the measurements fit no group."""
    for cases in (8, meter.most_cases):
        meter.group, meter.cases, meter.unclear = meter.nothing, cases, False
        untried, group = _search(meter, grid), meter.group
        if group.order == 1:
            return Found(group, untried)
        # A few positions that rarely matter, as under max pooling, look like blocks until enough rows are tried.
        changes = meter.within(group, meter.most_cases if group.name in ("blocks", "other") else USUAL_CASES)
        if changes.blind.all() and not (meter.witness and meter.witness.permutation in group):
            return Found(group, untried, float(changes.residual.max()))
    if meter.witness and not meter.noise.too_coarse:
        return Found(meter.nothing, "more rows: on these it sees order too seldom to tell which it never sees")
    return None


def _search(meter: Meter, grid: Sequence[int]) -> str | None:
    """Find `meter.group`. It gives what could hide a larger one."""
    everything = meter.everything
    if is_exhaustive(meter):
        _try(meter, everything.within_blocks())
        return None
    if len(meter.blind_to(first := openers(meter), meter.cases)) == len(first):
        meter.group = everything
        return None
    _try(meter, [*first[1:], *grid_moves(grid)])  # painted rows judge a swap better
    if 2 * meter.group.order == everything.order:  # no group lies between one and its half
        return None
    with suppress(GaveUp, RecursionError):
        Refinement(meter).run()
        return None
    left = _try_swaps(meter)
    # With every swap tried, what remains can only exchange blocks of one size.
    kinds: dict[tuple[int, int], list[tuple[int, ...]]] = {}
    for block in meter.group.blocks:
        kinds.setdefault((len(block), everything.block_of[block[0]]), []).append(block)
    if not left and math.prod(math.factorial(len(each)) for each in kinds.values()) <= _MOST_DEAR_ORDERS:
        _try(meter, every_move(list(kinds.values())))
        return None
    exchanges = [exchange(meter.length, *pair) for each in kinds.values() for pair in itertools.pairwise(each)]
    _try(meter, [*_usual_moves(meter.length), *exchanges])
    swaps = f"{left:,} swaps, since a random sample of them were all seen, and " if left else ""
    return f"{swaps}reorderings other than swaps, rotations, reflections and moves of chunks"


def _try(meter: Meter, candidates: list[Permutation]) -> None:
    """Each gets one case. Those that pass get more, unless the ones that move less already give them."""
    new = [each for each in dict.fromkeys(candidates) if each in meter.everything and each not in meter.group]
    for candidate in sorted(meter.blind_to(new, 1), key=lambda each: len(moved_by(each))):
        if candidate not in meter.group:
            meter.add_unseen([candidate])


def _try_swaps(meter: Meter) -> int:
    """Neighbours go first, which settles large blocks. It gives how many were left untried."""
    part_of = np.array(meter.everything.block_of)
    pairs = np.argwhere(np.triu(part_of == part_of[:, None], 1))
    turns = np.random.default_rng(meter.random.getrandbits(32)).random(len(pairs)) * (pairs[:, 1] - pairs[:, 0] > 1)
    pairs = pairs[turns.argsort()]
    for start in range(0, len(pairs), meter.length):
        if start > _MOST_SWAPS and len(meter.group.blocks) == meter.length:
            return len(pairs) - start
        first_of = [meter.group.blocks[block][0] for block in meter.group.block_of]  # it stands for its whole block
        new = {frozenset(first_of[at] for at in pair) for pair in pairs[start : start + meter.length]}
        meter.add_unseen([exchange(meter.length, [min(pair)], [max(pair)]) for pair in new if len(pair) == 2])
    return 0


def _usual_moves(length: int) -> Iterator[Permutation]:
    """The symmetries beyond swaps that models are known to have."""
    for size in (size for size in range(1, length) if length % size == 0):
        yield from grid_moves((length // size, size))
        yield exchange(length, range(size), range(size, 2 * size))
        for start in range(0, length, size) if size > 2 else ():
            before, chunk, after = range(start), range(start, start + size), range(start + size, length)
            yield from ((*before, *moved, *after) for moved in (chunk[::-1], (*chunk[1:], start)))
    for centre in range(length):
        yield tuple((centre - position) % length for position in range(length))
    yield (1, 2, 0, *range(3, length))
