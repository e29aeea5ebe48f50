"""Groups of reorderings. A permutation `p` reorders a row `x` as `x[p]`."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

Permutation = tuple[int, ...]


def reversal(length: int) -> Permutation:
    return tuple(range(length - 1, -1, -1))


def rotation(length: int, by: int = 1) -> Permutation:
    return (*range(by, length), *range(by))


def exchange(length: int, these: Sequence[int], those: Sequence[int]) -> Permutation:
    """The permutation that swaps two equally long lists of positions."""
    order = list(range(length))
    for this, that in zip(these, those, strict=True):
        order[this], order[that] = that, this
    return tuple(order)


@dataclass(frozen=True, repr=False)
class Group:
    """Any reordering within each of `blocks`, combined with `generators`, which move whole blocks."""

    blocks: tuple[tuple[int, ...], ...]  # every position is in exactly one
    generators: tuple[Permutation, ...] = ()
    known: bool = True  # false stands for a group that the audit could not determine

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
            ("all", True, math.factorial(self.length)),
            ("trivial", True, 1),
            ("reversal", flips, 2),
            ("cyclic", turns, self.length),
            ("dihedral", flips and turns, 2 * self.length),
        ]:
            if fits and self.order == order:
                return name
        return "other" if self.generators else "blocks"

    def __contains__(self, permutation: Sequence[int]) -> bool:
        move = self.block_move(permutation)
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

    def extended(self, generator: Permutation) -> "Group":
        """This group with one more generator."""
        return replace(self, generators=(*self.generators, generator))

    @property
    def block_move_count(self) -> int:
        """In how many ways the blocks can be moved as wholes."""
        return int(self._moves.order()) if self.generators else 1

    def block_moves(self) -> Iterator[list[int]]:
        """Each way to move the blocks as wholes."""
        return self._moves.generate(af=True) if self.generators else iter([list(range(len(self.blocks)))])

    def random_member(self, source: random.Random) -> Permutation:
        """A member that moves as much as chance has it."""
        order = [0] * self.length
        for block in self.blocks:
            for position, moved in zip(block, source.sample(block, len(block)), strict=True):
                order[position] = moved
        for _ in range(source.randint(1, 12) if self.generators else 0):
            order = [order[position] for position in source.choice(self.generators)]
        return tuple(order)

    @cached_property
    def _moves(self) -> Any:
        return _sympy().PermutationGroup([_sympy().Permutation(self.block_move(each)) for each in self.generators])


def _sympy() -> Any:
    from sympy import combinatorics  # slow to import, and most groups have no generators

    return combinatorics


def short_number(number: int) -> str:
    """A count for people to read, however many digits it has."""
    return f"{number:,}" if number < 10**12 else f"{Decimal(number):.2e}"
