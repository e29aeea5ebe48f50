"""Finding every symmetry, and showing that there is no other, by individualisation and refinement (McKay, 1981).

Positions lie in cells, and a symmetry that keeps the cells takes each to another of its own. Paint each cell with one
element, and mark one position with another: two positions whose marks give different outputs cannot be exchanged, so
their cell splits. When no cell does, single out a position, and go on. Any symmetry must take that position to
another of its cell, so trying each of those in its place finds the symmetry or rules it out.
"""

import math
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from permlab.symmetry.audit.tester import USUAL_CASES, OrderTester
from permlab.symmetry.groups import exchange
from permlab.symmetry.outputs import as_array

_PAINTINGS = ("random", "peak", "dip")  # that a cell must pass unsplit. A maximum or a minimum shows only extremes
_STEP = 8  # positions are marked a few at a time, since a split may help the next cell to split


class _Step(NamedTuple):
    painting: tuple[str, int]  # its style and its seed
    cell: np.ndarray  # of each marked position, before the step and after it
    new_cell: np.ndarray
    signatures: list[Tensor]


class _Level(NamedTuple):
    cells: np.ndarray  # each position's, before `point` is singled out
    point: int
    steps: list[_Step]
    refined: np.ndarray


class GaveUp(Exception):
    """The rows cannot be painted, or it would take too many."""


class Refinement:
    """`run` adds every symmetry to the tester's `group`, or gives up."""

    def __init__(self, tester: OrderTester) -> None:
        self._tester, self._levels = tester, list[_Level]()
        self._rows_in_a_call = _STEP if tester.audited.example.tensors else 1
        self._calls_left = (
            min(tester.length**2 + 256, 2**17 // tester.length) + 4 * tester.length // self._rows_in_a_call
        )

    def run(self) -> None:
        if not self._tester.audited.can_repeat:
            raise GaveUp
        cells, _ = self._refined(np.unique(self._tester.audited.example.part_of, return_inverse=True)[1])
        while (point := self._next_point(cells)) is not None:
            refined, steps = self._refined(_singled_out(cells, point))
            self._levels.append(_Level(cells, point, steps, refined))
            cells = refined
        for depth, level in reversed(list(enumerate(self._levels))):
            settled = [level.point]
            for other in np.flatnonzero(level.cells == level.cells[level.point]).tolist():
                orbits = self._orbits(level.cells)
                if orbits[other] not in orbits[settled]:
                    self._find(depth, _singled_out(level.cells, other))
                    settled.append(other)

    def _next_point(self, cells: np.ndarray) -> int | None:
        """In the largest cell that is not all within a block. Where one has blocks, others may too."""
        every = [np.flatnonzero(cells == cell).tolist() for cell in range(cells.max() + 1)]
        for tried in (1, len(every), 0):
            block_of = self._tester.group.block_of
            mixed = sorted((cell for cell in every if len({block_of[at] for at in cell}) > 1), key=len, reverse=True)
            pairs = [(one, other) for cell in mixed[:tried] for one, other in pairwise(cell)]
            swaps = [exchange(len(cells), [one], [other]) for one, other in pairs if block_of[one] != block_of[other]]
            if not self._tester.add_unseen(swaps):
                break
        return mixed[0][0] if mixed else None

    def _orbits(self, cells: np.ndarray) -> np.ndarray:
        """For each position, one that stands for all to which a known symmetry that keeps the cells takes it."""
        orbits, firsts = DisjointSet(range(len(cells))), dict[tuple[int, int], int]()
        moves = [each for each in self._tester.group.generators if (cells[list(each)] == cells).all()]
        for position, kind in enumerate(zip(cells.tolist(), self._tester.group.block_of, strict=True)):
            for other in (firsts.setdefault(kind, position), *(move[position] for move in moves)):
                orbits.merge(position, other)
        return np.array([orbits[position] for position in range(len(cells))])

    def _refined(self, cells: np.ndarray) -> tuple[np.ndarray, list[_Step]]:
        steps, passed = list[_Step](), Counter[int]()
        while True:
            sizes = np.bincount(cells[np.unique(self._orbits(cells))])
            waiting = [cell for cell in np.flatnonzero(sizes > 1).tolist() if passed[cell] < len(_PAINTINGS)]
            if not waiting:
                return cells, steps
            waiting.sort(key=lambda cell: passed[cell])
            chosen = waiting[: 1 + sizes[waiting].cumsum().searchsorted(_STEP)]
            marked = np.flatnonzero(np.isin(cells, chosen))
            painting = _PAINTINGS[passed[chosen[0]]], self._tester.random.getrandbits(32)
            signatures = self._signatures(cells, marked, *painting)
            alike = (self._gaps(signatures, signatures) < 1) & (cells[marked] == cells[marked, None])
            count, pieces = connected_components(alike)
            new = cells.copy()
            for piece in (marked[pieces == number] for number in range(count)):
                if (new == cells[piece[0]]).sum() > len(piece):  # the last piece keeps its cell's number
                    new[piece] = new.max() + 1
            steps.append(_Step(painting, cells[marked], new[marked], signatures))
            passed = passed + Counter(chosen) if count == len(chosen) else Counter()
            cells = new

    def _find(self, depth: int, cells: np.ndarray) -> bool:
        """Add a symmetry that takes the points up to this depth to those that `cells` singles out, if there is one."""
        level = self._levels[depth]
        for step in level.steps:
            marked = np.flatnonzero(np.isin(cells, step.cell))
            gaps = self._gaps(self._signatures(cells, marked, *step.painting), step.signatures)
            gaps[cells[marked, None] != step.cell] = np.inf
            cells[marked] = step.new_cell[gaps.argmin(1)]
            if gaps.min(1).max() >= 1 or sorted(cells[marked]) != sorted(step.new_cell):
                return False
        # The one that moves least is the only one left at the last level, and often right before that.
        order, moving = np.arange(len(cells)), np.flatnonzero(cells != level.refined)
        places, sources = (moving[each[moving].argsort(kind="stable")] for each in (level.refined, cells))
        order[places] = sources
        self._spend(1)
        if (is_found := self._tester.add_unseen([tuple(order.tolist())])) or depth + 1 == len(self._levels):
            return is_found
        others = np.flatnonzero(cells == level.refined[self._levels[depth + 1].point]).tolist()
        return any(self._find(depth + 1, _singled_out(cells, other)) for other in others)

    def _spend(self, rows: int) -> None:
        self._calls_left -= math.ceil(rows / self._rows_in_a_call)
        if self._calls_left < 0:
            raise GaveUp

    def _signatures(self, cells: np.ndarray, marked: np.ndarray, style: str, seed: int) -> list[Tensor]:
        """What the outputs are with each of the positions `marked`, in a form that reordering does not change."""
        audited, source = self._tester.audited, np.random.default_rng(seed)
        case, draws = int(source.integers(USUAL_CASES)), source.random(len(cells))[cells]
        elements = audited.rows([case])[audited.example.main][0, audited.example.slots].reshape(len(cells), -1)
        colours, marks = np.empty((2, len(cells)), int)
        for part in map(list, self._tester.full_group.blocks):
            # A slot for each different element, from the lowest on. The last marks all others.
            palette = np.array(part)[np.unique(as_array(elements[part]), axis=0, return_index=True)[1]]
            palette = source.permutation(palette) if style == "random" else palette[:: 1 if style == "peak" else -1]
            share = 1 if style == "random" else 0.25
            chosen = (draws[part] * share * len(palette)).astype(int)
            colours[part], marks[part] = palette[chosen], palette[np.where(chosen == len(palette) - 1, 0, -1)]
        needed, which = np.unique(self._orbits(cells)[marked], return_inverse=True)
        self._spend(len(needed))
        found = []
        for some in torch.tensor(needed).split(64):
            painted = np.where(np.arange(len(cells)) == some.numpy()[:, None], marks, colours)
            try:
                outputs = audited.outputs(torch.full_like(some, case), torch.tensor(painted))
            except Exception as error:
                raise GaveUp from error
            found.append([_signature(output, some) for output in outputs])
        return [torch.cat(each)[which] for each in zip(*found, strict=True)]

    def _gaps(self, these: list[Tensor], those: list[Tensor]) -> np.ndarray:
        """Between each two positions, where 1 is a real difference. Larger outputs have larger rounding errors."""
        noise, gaps = self._tester.noise, torch.zeros(len(these[0]), len(those[0]))
        for this, that, seen, scale in zip(these, those, noise.seen, noise.scale, strict=True):
            gaps = gaps.maximum(torch.cdist(this, that, p=torch.inf) / seen / (that.abs().max() / scale).clamp(min=1))
        return gaps.numpy()


def _singled_out(cells: np.ndarray, point: int) -> np.ndarray:
    return np.where(np.arange(len(cells)) == point, cells.max() + 1, cells)


def _signature(output: Tensor, marked: Tensor) -> Tensor:
    if output.ndim == 2:
        return output
    own = output[(torch.arange(len(marked)), *[marked] * (output.ndim - 2))]
    everywhere = output.flatten(1, -2)
    return torch.cat([own, everywhere.mean(1), everywhere.amax(1)], 1)
