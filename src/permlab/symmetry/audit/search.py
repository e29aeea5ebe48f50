"""Finding the group of reorderings that a model is blind to."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from permlab.symmetry.audit.refinement import GaveUp, Refinement
from permlab.symmetry.audit.tester import USUAL_CASES, OrderTester
from permlab.symmetry.groups import Group, Permutation, every_move, exchange, grid_moves, moved_by

_MOST_ORDERS, _MOST_DEAR_ORDERS = math.factorial(7), math.factorial(6)
_MOST_SWAPS = 2016  # those of 64 positions


class Found(NamedTuple):
    group: Group
    untried: str | None  # what could hide a larger group; None if nothing can
    residual: float = 0.0  # the largest change that a member made


def first_permutations(tester: OrderTester) -> list[Permutation]:
    """A swap and a rotation generate every permutation. The rest guard against changes too small to show."""
    return [*tester.full_group.simple_moves(), *tester.shuffles(8)]


def is_exhaustive(tester: OrderTester) -> bool:
    """Special tokens mark a language model, for which 5,040 permutations would take minutes."""
    tensors = tester.audited.example.tensors
    return tester.full_group.order <= (_MOST_DEAR_ORDERS if tensors and tensors.special else _MOST_ORDERS)


def find_group(tester: OrderTester, grid: Sequence[int]) -> Found | None:
    """None if the measurements fit no group."""
    for cases in (8, tester.most_cases):
        tester.group, tester.cases, tester.has_borderline = tester.trivial_group, cases, False
        untried, group = _search(tester, grid), tester.group
        if group.order == 1:
            return Found(group, untried)
        # A few positions that rarely matter, as under max pooling, look like blocks until enough rows are tried.
        changes = tester.within(group, tester.most_cases if group.name in ("blocks", "other") else USUAL_CASES)
        if changes.blind.all() and not (tester.counterexample and tester.counterexample.permutation in group):
            return Found(group, untried, float(changes.residual.max()))
    if tester.counterexample and not tester.noise.too_coarse:
        return Found(tester.trivial_group, "more rows: on these it sees order too seldom to tell which it never sees")
    return None


def _search(tester: OrderTester, grid: Sequence[int]) -> str | None:
    """Find `tester.group`. It gives what could hide a larger one."""
    everything = tester.full_group
    if is_exhaustive(tester):
        _try(tester, everything.within_blocks())
        return None
    if len(tester.blind_to(first := first_permutations(tester), tester.cases)) == len(first):
        tester.group = everything
        return None
    _try(tester, [*first[1:], *grid_moves(grid)])  # painted rows judge a swap better
    if 2 * tester.group.order == everything.order:  # no group lies between one and its half
        return None
    with suppress(GaveUp, RecursionError):
        Refinement(tester).run()
        return None
    left = _try_swaps(tester)
    # With every swap tried, what remains can only exchange blocks of one size.
    kinds: dict[tuple[int, int], list[tuple[int, ...]]] = {}
    for block in tester.group.blocks:
        kinds.setdefault((len(block), everything.block_of[block[0]]), []).append(block)
    if not left and math.prod(math.factorial(len(each)) for each in kinds.values()) <= _MOST_DEAR_ORDERS:
        _try(tester, every_move(list(kinds.values())))
        return None
    exchanges = [exchange(tester.length, *pair) for each in kinds.values() for pair in itertools.pairwise(each)]
    _try(tester, [*_usual_moves(tester.length), *exchanges])
    swaps = f"{left:,} swaps, since a random sample of them were all seen, and " if left else ""
    return f"{swaps}reorderings other than swaps, rotations, reflections and moves of chunks"


def _try(tester: OrderTester, candidates: list[Permutation]) -> None:
    """Each gets one case. Those that pass get more, unless the ones that move less already give them."""
    new = [each for each in dict.fromkeys(candidates) if each in tester.full_group and each not in tester.group]
    for candidate in sorted(tester.blind_to(new, 1), key=lambda each: len(moved_by(each))):
        if candidate not in tester.group:
            tester.add_unseen([candidate])


def _try_swaps(tester: OrderTester) -> int:
    """Neighbours go first, which settles large blocks. It gives how many were left untried."""
    part_of = np.array(tester.full_group.block_of)
    pairs = np.argwhere(np.triu(part_of == part_of[:, None], 1))
    turns = np.random.default_rng(tester.random.getrandbits(32)).random(len(pairs)) * (pairs[:, 1] - pairs[:, 0] > 1)
    pairs = pairs[turns.argsort()]
    for start in range(0, len(pairs), tester.length):
        if start > _MOST_SWAPS and len(tester.group.blocks) == tester.length:
            return len(pairs) - start
        first_of = [tester.group.blocks[block][0] for block in tester.group.block_of]  # it stands for its whole block
        new = {frozenset(first_of[at] for at in pair) for pair in pairs[start : start + tester.length]}
        tester.add_unseen([exchange(tester.length, [min(pair)], [max(pair)]) for pair in new if len(pair) == 2])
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
