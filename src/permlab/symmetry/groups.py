"""Permutations and groups of them. A permutation `p` reorders a row `x` as `x[p]`."""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from itertools import chain, combinations, permutations, product
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

Permutation = tuple[int, ...]
Block = tuple[int, ...]  # some positions


def _reversal(length: int) -> Permutation:
    return tuple(reversed(range(length)))


def _rotation(length: int) -> Permutation:
    return (*range(1, length), 0)


def exchange(length: int, these: Sequence[int], those: Sequence[int]) -> Permutation:
    """Return the permutation that swaps two equally long lists of positions."""
    order = list(range(length))
    for this, that in zip(these, those, strict=True):
        order[this] = that
        order[that] = this
    return tuple(order)


def moved_positions(permutation: Permutation) -> list[int]:
    return [position for position, source in enumerate(permutation) if position != source]


def _from_blocks(targets: Iterable[Sequence[int]], sources: Iterable[Sequence[int]]) -> Permutation:
    """Return the permutation that fills each block of `targets` from the matching block of `sources`."""
    return tuple(source for _, source in sorted(zip(chain(*targets), chain(*sources), strict=True)))


def block_permutations(block_sets: list[list[Block]]) -> list[Permutation]:
    """Return every permutation that moves whole blocks, each among the blocks of its own set."""
    arrangements = product(*map(permutations, block_sets))
    return [_from_blocks(chain(*block_sets), chain(*arrangement)) for arrangement in arrangements]


def grid_moves(shape: Sequence[int]) -> list[Permutation]:
    """Return the mirrors, turns and cyclic shifts of a grid that is numbered row by row, without the identity."""
    grid = np.arange(math.prod(shape)).reshape(shape)
    axes = range(grid.ndim)
    flips = [flipped for count in range(grid.ndim + 1) for flipped in combinations(axes, count)]
    moves = []
    for transposed in map(grid.transpose, permutations(axes)):
        if transposed.shape == grid.shape:
            moves += [np.flip(transposed, flipped) for flipped in flips]
    for axis, size in enumerate(shape):
        moves += [np.roll(grid, shift, axis) for shift in range(1, size) if size % shift == 0]
    return list(dict.fromkeys(tuple(move.ravel().tolist()) for move in moves))[1:]


@dataclass(frozen=True, repr=False)
class Group:
    """A group of permutations, such as those that a model is blind to. Test for a member with `permutation in group`.

    Its members are all reorderings within `blocks`, combined with any moves of whole blocks that `generators` give.

    Attributes:
        blocks: Sets of positions within which any reordering is a member. Every position is in exactly one.
        generators: The permutations that generate the moves of whole blocks.
        known: False if the audit could not determine the group. It then holds only the identity.
        parts: The sets of positions that no element was allowed to leave, such as the sentences of a pair. The group
            is called "all" if it holds every reordering within them.
        name: One of "all", "trivial", "reversal", "cyclic", "dihedral", "blocks" and "other".
        order: The number of permutations in the group.
        length: The number of positions that they reorder.

    Example:
        >>> group = permlab.Group.named("reversal", 3)
        >>> group.order, (2, 1, 0) in group
        (2, True)
    """

    blocks: tuple[Block, ...]
    generators: tuple[Permutation, ...] = ()
    known: bool = True
    parts: tuple[Block, ...] = field(default=(), compare=False)

    @classmethod
    def named(cls, name: str, length: int) -> "Group":
        """Return the group with this name and length. "blocks" and "other" name no one group, and give "trivial"."""
        positions = range(length)
        if name == "all":
            return cls((tuple(positions),))
        flip = _reversal(length)
        turn = _rotation(length)
        generators = {"reversal": (flip,), "cyclic": (turn,), "dihedral": (flip, turn)}
        return cls(tuple(zip(positions)), generators.get(name, ()))

    @cached_property
    def length(self) -> int:
        """The number of positions."""
        return sum(map(len, self.blocks))

    @cached_property
    def order(self) -> int:
        """The number of permutations in the group."""
        return math.prod(math.factorial(len(block)) for block in self.blocks) * self.block_move_count

    @cached_property
    def name(self) -> str:
        """One of "all", "trivial", "reversal", "cyclic", "dihedral", "blocks" and "other"."""
        order = self.order
        length = self.length
        if not self.known:
            return "other"
        if order == (Group(self.parts).order if self.parts else math.factorial(length)):
            return "all"
        if order == 1:
            return "trivial"
        has_reversal = _reversal(length) in self
        has_rotation = _rotation(length) in self
        if has_reversal and order == 2:
            return "reversal"
        if has_rotation and order == length:
            return "cyclic"
        if has_reversal and has_rotation and order == 2 * length:
            return "dihedral"
        return "other" if self.generators else "blocks"

    def __contains__(self, permutation: Sequence[int]) -> bool:
        if sorted(permutation) != list(range(self.length)):
            return False
        block_of = self.block_of
        move = self._block_move(permutation)
        if any(block_of[source] != move[block] for source, block in zip(permutation, block_of, strict=True)):
            return False  # it tears a block apart
        if move == sorted(move):
            return True
        if not self.generators:
            return False
        from sympy import combinatorics

        return combinatorics.Permutation(move) in self._block_group

    def __repr__(self) -> str:
        return f"Group(name={self.name!r}, length={self.length}, order={short_number(self.order)})"

    @cached_property
    def block_of(self) -> list[int]:
        """For each position, the index of its block."""
        indices = {position: index for index, block in enumerate(self.blocks) for position in block}
        return [indices[position] for position in range(self.length)]

    def _block_move(self, permutation: Sequence[int]) -> list[int]:
        """Return, for each block, the index of the block that `permutation` fills its first position from."""
        return [self.block_of[permutation[block[0]]] for block in self.blocks]

    @cached_property
    def _block_group(self) -> Any:
        """The moves of whole blocks, as a SymPy group."""
        from sympy import combinatorics  # slow to import, and only a group with generators needs it

        moves = map(self._block_move, self.generators)
        return combinatorics.PermutationGroup(*map(combinatorics.Permutation, moves))

    @property
    def block_move_count(self) -> int:
        """The number of ways in which the group moves whole blocks, including not at all."""
        return int(self._block_group.order()) if self.generators else 1

    def block_moves(self) -> Iterable[Sequence[int]]:
        """Return each way in which the group moves whole blocks, as a permutation of the blocks' indices."""
        return self._block_group.generate(af=True) if self.generators else [range(len(self.blocks))]

    def extended(self, members: Sequence[Permutation]) -> "Group":
        """Return the smallest group that holds this one and the new `members`."""
        if not members:
            return self
        generators = list(self.generators)
        swaps = []
        for member in members:
            moved = moved_positions(member)
            if len(moved) == 2:
                swaps.append(moved)
            else:
                generators.append(member)
        for first, *others in self.blocks:
            swaps += [[first, other] for other in others]

        # A swap joins the blocks of its two positions. So does its image under each generator.
        blocks = DisjointSet(range(self.length))
        while swaps:
            first, second = swaps.pop()
            if blocks.merge(first, second):
                swaps += [[generator[first], generator[second]] for generator in generators]
        group = Group(tuple(sorted(tuple(sorted(block)) for block in blocks.subsets())), parts=self.parts)
        return replace(group, generators=tuple(generator for generator in generators if generator not in group))

    def permutations_within_blocks(self) -> list[Permutation]:
        """Return every permutation that keeps each element in its block."""
        return block_permutations([list(zip(block)) for block in self.blocks])

    def simple_moves(self) -> list[Permutation]:
        """Return three members: a swap, the reversal of every block, and a rotation of every block."""
        blocks = self.blocks
        first, second, *_ = max(blocks, key=len)
        return [
            exchange(self.length, [first], [second]),
            _from_blocks(blocks, [block[::-1] for block in blocks]),
            _from_blocks(blocks, [block[1:] + block[:1] for block in blocks]),
        ]

    def random_member(self, source: random.Random) -> Permutation:
        """Return a shuffle within each block, followed by up to 12 random generators."""
        order = _from_blocks(self.blocks, [source.sample(block, len(block)) for block in self.blocks])
        if self.generators:
            for _ in range(source.randint(1, 12)):
                order = tuple(order[position] for position in source.choice(self.generators))
        return order


def short_number(number: int) -> str:
    """Format a count, in scientific notation if it is huge. It may be too large for a float."""
    return f"{number:,}" if number < 10**12 else f"{Decimal(number):.2e}"
