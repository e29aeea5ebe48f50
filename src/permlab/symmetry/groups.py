"""Groups of reorderings. A permutation `p` reorders a row `x` as `x[p]`."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

Permutation = tuple[int, ...]


def reversal(length: int) -> Permutation:
    return tuple(range(length - 1, -1, -1))


def rotation(length: int) -> Permutation:
    return (*range(1, length), *range(1))


def exchange(length: int, these: Sequence[int], those: Sequence[int]) -> Permutation:
    """The permutation that swaps two equally long lists of positions."""
    order = list(range(length))
    for this, that in zip(these, those, strict=True):
        order[this], order[that] = that, this
    return tuple(order)


def moved_by(permutation: Permutation) -> list[int]:
    return [place for place, source in enumerate(permutation) if place != source]


def moving(places: Sequence[Sequence[int]], sources: Sequence[Sequence[int]]) -> Permutation:
    """The permutation that fills each of some runs of places from its sources."""
    return tuple(source for _, source in sorted(zip(itertools.chain(*places), itertools.chain(*sources), strict=True)))


def every_move(kinds: list[list[tuple[int, ...]]]) -> list[Permutation]:
    """Of blocks among those of their kind."""
    ways = itertools.product(*map(itertools.permutations, kinds))
    return [moving([*itertools.chain(*kinds)], [*itertools.chain(*way)]) for way in ways]


def grid_moves(shape: Sequence[int]) -> list[Permutation]:
    """The mirrors and turns of a grid that is numbered line by line, and its shifts that wrap round."""
    grid, axes = np.arange(math.prod(shape)).reshape(shape), range(len(shape))
    turned = [each for each in map(grid.transpose, itertools.permutations(axes)) if each.shape == grid.shape]
    flips = [flipped for count in range(len(shape) + 1) for flipped in itertools.combinations(axes, count)]
    moves = [np.flip(each, flipped) for each in turned for flipped in flips]
    moves += [np.roll(grid, by, axis) for axis in axes for by in range(1, shape[axis]) if shape[axis] % by == 0]
    return list(dict.fromkeys(tuple(each.ravel().tolist()) for each in moves))[1:]


@dataclass(frozen=True, repr=False)
class Group:
    """Any reordering within each of `blocks`, combined with `generators`, which move whole blocks.

    Example:
        >>> group = permlab.Group.named("reversal", 3)
        >>> group.order, (2, 1, 0) in group
        (2, True)
    """

    blocks: tuple[tuple[int, ...], ...]  # every position is in exactly one
    generators: tuple[Permutation, ...] = ()
    known: bool = True  # false stands for a group that the audit could not determine
    parts: tuple[tuple[int, ...], ...] = field(default=(), compare=False)  # that no element was let out of

    @classmethod
    def named(cls, name: str, length: int) -> "Group":
        """The group of that name at any length. "blocks" and "other" do not carry over, and give the trivial one."""
        if name == "all":
            return cls((tuple(range(length)),))
        flips = (reversal(length),) if name in ("reversal", "dihedral") else ()
        turns = (rotation(length),) if name in ("cyclic", "dihedral") else ()
        return cls(tuple((position,) for position in range(length)), flips + turns)

    @cached_property
    def length(self) -> int:
        """How many positions the group acts on."""
        return sum(map(len, self.blocks))

    @cached_property
    def order(self) -> int:
        """How many permutations it holds."""
        return math.prod(math.factorial(len(block)) for block in self.blocks) * self.block_move_count

    @cached_property
    def name(self) -> str:
        """One of "all", "trivial", "reversal", "cyclic", "dihedral", "blocks" and "other"."""
        if not self.known:
            return "other"
        flips, turns = reversal(self.length) in self, rotation(self.length) in self
        for name, fits, order in [
            ("all", True, Group(self.parts).order if self.parts else math.factorial(self.length)),
            ("trivial", True, 1),
            ("reversal", flips, 2),
            ("cyclic", turns, self.length),
            ("dihedral", flips and turns, 2 * self.length),
        ]:
            if fits and self.order == order:
                return name
        return "other" if self.generators else "blocks"

    def __contains__(self, permutation: Sequence[int]) -> bool:
        move = self.block_move(permutation) if sorted(permutation) == list(range(self.length)) else None
        if move is None:
            return False
        return move == sorted(move) or (bool(self.generators) and _sympy().Permutation(move) in self._moves)

    def __repr__(self) -> str:
        return f"Group(name={self.name!r}, length={self.length}, order={short_number(self.order)})"

    @cached_property
    def block_of(self) -> list[int]:
        """For each position, the index of its block."""
        return [index for _, index in sorted((at, index) for index, block in enumerate(self.blocks) for at in block)]

    def block_move(self, permutation: Sequence[int]) -> list[int] | None:
        """Where `permutation` sends each block, or None if it tears one apart."""
        move = [self.block_of[permutation[block[0]]] for block in self.blocks]
        whole = all(
            self.block_of[source] == move[block] for source, block in zip(permutation, self.block_of, strict=True)
        )
        return move if whole and len(set(move)) == len(move) else None

    def extended(self, members: Sequence[Permutation]) -> "Group":
        """The smallest group that also holds these. A swap joins two blocks, and so does each image of it."""
        if not members:
            return self
        generators = (*self.generators, *(each for each in members if len(moved_by(each)) > 2))
        swaps = [places for places in map(moved_by, members) if len(places) == 2]
        swaps += [[block[0], at] for block in self.blocks for at in block[1:]]
        blocks = DisjointSet(range(self.length))
        while swaps:
            first, second = swaps.pop()
            if blocks.merge(first, second):
                swaps += [[each[first], each[second]] for each in generators]
        group = replace(self, blocks=tuple(sorted(tuple(sorted(each)) for each in blocks.subsets())), generators=())
        return replace(group, generators=tuple(each for each in generators if each not in group))

    def within_blocks(self) -> list[Permutation]:
        """Every reordering that keeps each block in its place."""
        return every_move([[(at,) for at in block] for block in self.blocks])

    def simple_moves(self) -> list[Permutation]:
        """A swap, and the reversal and a rotation of each block."""
        first, second = max(self.blocks, key=len)[:2]
        turns = [[block[::-1] for block in self.blocks], [block[1:] + block[:1] for block in self.blocks]]
        return [exchange(self.length, [first], [second]), *(moving(self.blocks, each) for each in turns)]

    @property
    def block_move_count(self) -> int:
        """In how many ways the blocks can be moved as wholes."""
        return int(self._moves.order()) if self.generators else 1

    def block_moves(self) -> Iterator[list[int]]:
        """Each way to move the blocks as wholes."""
        return self._moves.generate(af=True) if self.generators else iter([list(range(len(self.blocks)))])

    def random_member(self, source: random.Random) -> Permutation:
        """A member that moves as much as chance has it."""
        order = moving(self.blocks, [source.sample(block, len(block)) for block in self.blocks])
        for _ in range(source.randint(1, 12) if self.generators else 0):
            order = tuple(order[position] for position in source.choice(self.generators))
        return order

    @cached_property
    def _moves(self) -> Any:
        return _sympy().PermutationGroup([_sympy().Permutation(self.block_move(each)) for each in self.generators])


def _sympy() -> Any:
    from sympy import combinatorics  # slow to import, and most groups have no generators

    return combinatorics


def short_number(number: int) -> str:
    """A count for people to read, however many digits it has."""
    return f"{number:,}" if number < 10**12 else f"{Decimal(number):.2e}"
