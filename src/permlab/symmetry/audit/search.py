"""Finding the group of permutations that a model is blind to.

`_search` tries the cheap ways first. In the general case `_Refinement` finds the group, and shows that there is no
larger one. If that cannot be used, a list of likely symmetries gives a lower bound.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from permlab.symmetry.audit.audited_model import concatenated
from permlab.symmetry.audit.example import Example
from permlab.symmetry.audit.report import SEEN_TOO_SELDOM
from permlab.symmetry.audit.tester import FEW_CASES, USUAL_CASES, OrderTester
from permlab.symmetry.groups import Group, Permutation, block_permutations, exchange, grid_moves, moved_positions
from permlab.symmetry.outputs import as_array

_MAX_ORDERS = 5040  # all orders of 7 elements
_MAX_COSTLY_ORDERS = 720  # of 6
_MAX_SWAPS = 2016  # all swaps of 64 positions
_PAINT_STYLES = ("random", "low", "high")  # a model that pools by maximum or minimum shows only an extreme mark
_MARKS_PER_STEP = 8  # few, since one cell's split may help the next cell to split


class SearchResult(NamedTuple):
    """The group that a search found.

    Attributes:
        group: The permutations that changed nothing.
        untried: What could hide a larger group, as the report says it. None if nothing could.
        residual: The largest change that a member of the group made.
    """

    group: Group
    untried: str | None
    residual: float = 0.0


def first_permutations(tester: OrderTester) -> list[Permutation]:
    """Return a swap, the reversal, a rotation and eight shuffles.

    A swap and a rotation generate every permutation. The shuffles reveal effects that are too small to show in those.
    """
    full_group = tester.example.full_group
    return [*full_group.simple_moves(), *tester.random_members(full_group, 8)]


def is_exhaustive(example: Example) -> bool:
    """Return True if the permutations are few enough to try them all."""
    is_language_model = example.tensors and example.tensors.special  # for which 5,040 would take minutes
    return example.full_group.order <= (_MAX_COSTLY_ORDERS if is_language_model else _MAX_ORDERS)


def find_group(tester: OrderTester, grid: Sequence[int]) -> SearchResult | None:
    """Search for the group and confirm it, or return None if the measurements fit no group.

    If the confirmation fails, the search is repeated once with many more cases.
    """
    for cases in (FEW_CASES, tester.max_cases):
        tester.group = tester.trivial_group
        tester.search_cases = cases
        tester.has_borderline = False
        untried = _search(tester, grid)
        group = tester.group
        if group.order == 1:
            return SearchResult(group, untried)
        # Positions that rarely matter, as under max pooling, look like blocks until enough rows are tried.
        residual = tester.confirm(group, tester.max_cases if group.name in ("blocks", "other") else USUAL_CASES)
        counterexample = tester.counterexample
        if residual is not None and not (counterexample and counterexample.permutation in group):
            return SearchResult(group, untried, residual)
    if counterexample and not tester.noise.too_coarse:
        return SearchResult(tester.trivial_group, SEEN_TOO_SELDOM)
    return None


def _search(tester: OrderTester, grid: Sequence[int]) -> str | None:
    """Extend `tester.group`. Return what could hide a larger group, or None if nothing could."""
    example = tester.example
    full_group = example.full_group
    if is_exhaustive(example):
        _try_candidates(tester, full_group.permutations_within_blocks())
        return None
    first = first_permutations(tester)
    if tester.unseen_among(first, tester.search_cases) == first:
        tester.group = full_group
        return None
    _try_candidates(tester, [*first[1:], *grid_moves(grid)])  # not the swap, which refinement judges better
    if 2 * tester.group.order == full_group.order:  # no group lies between a group and one of half its size
        return None
    if not tester.audited.only_reorders or example.elements.takes_repeats:
        with suppress(_RefinementFailed, RecursionError):
            _Refinement(tester).run()
            return None

    untried_swaps = _try_swaps(tester)
    # If every swap was tried, any further symmetry exchanges whole blocks of one size within one part.
    by_size_and_part = defaultdict(list)
    for block in tester.group.blocks:
        by_size_and_part[len(block), full_group.block_of[block[0]]].append(block)
    similar_blocks = list(by_size_and_part.values())
    count = math.prod(math.factorial(len(blocks)) for blocks in similar_blocks)
    if not untried_swaps and count <= _MAX_COSTLY_ORDERS:
        _try_candidates(tester, block_permutations(similar_blocks))
        return None
    exchanges = [exchange(example.length, *pair) for blocks in similar_blocks for pair in pairwise(blocks)]
    _try_candidates(tester, [*_common_symmetries(example.length), *exchanges])
    swaps = f"{untried_swaps:,} swaps (the model saw all of a random sample), and " if untried_swaps else ""
    return f"{swaps}reorderings other than swaps, rotations, reflections and moves of chunks"


def _try_candidates(tester: OrderTester, candidates: list[Permutation]) -> None:
    """Screen each candidate on one case. Then test those that pass, unless simpler ones already generate them."""
    full_group = tester.example.full_group
    new = [each for each in dict.fromkeys(candidates) if each in full_group and each not in tester.group]
    for candidate in sorted(tester.unseen_among(new, 1), key=lambda each: len(moved_positions(each))):
        if candidate not in tester.group:
            tester.add_unseen([candidate])


def _try_swaps(tester: OrderTester) -> int:
    """Try swaps of neighbours, which settle large blocks, and then the rest at random. Return how many were left."""
    length = tester.example.length
    part_of = tester.example.part_of
    pairs = np.argwhere(np.triu(part_of == part_of[:, None], 1))
    are_apart = np.diff(pairs).ravel() > 1
    keys = np.random.default_rng(tester.random.getrandbits(32)).random(len(pairs)) * are_apart
    pairs = pairs[keys.argsort()]
    for start in range(0, len(pairs), length):
        group = tester.group
        if start > _MAX_SWAPS and len(group.blocks) == length:
            return len(pairs) - start
        representative = [group.blocks[block][0] for block in group.block_of]  # one position stands for its block
        new = {frozenset(representative[position] for position in pair) for pair in pairs[start : start + length]}
        tester.add_unseen([exchange(length, [min(pair)], [max(pair)]) for pair in new if len(pair) == 2])
    return 0


def _common_symmetries(length: int) -> Iterator[Permutation]:
    """Yield the symmetries, other than swaps, that models are known to have."""
    for size in range(1, length):
        if length % size:
            continue
        yield from grid_moves((length // size, size))
        yield exchange(length, range(size), range(size, 2 * size))
        if size > 2:
            for start in range(0, length, size):
                stop = start + size
                chunk = range(start, stop)
                for moved in (reversed(chunk), (*chunk[1:], start)):
                    yield (*range(start), *moved, *range(stop, length))
    for centre in range(length):  # the reflections of a ring
        yield tuple((centre - position) % length for position in range(length))
    yield (1, 2, 0, *range(3, length))  # with a rotation, this generates the even permutations


class _RefinementFailed(Exception):
    """The model does not take painted rows, or too many of them would be needed."""


class _SplitStep(NamedTuple):
    """One attempt to split cells, recorded so that it can be repeated with other positions singled out."""

    style: str
    seed: int
    old_cells: np.ndarray  # of the marked positions
    new_cells: np.ndarray
    signatures: list[Tensor]


class _SearchLevel(NamedTuple):
    """One position that was singled out, and the refinement that followed."""

    cells: np.ndarray  # before it was singled out
    position: int
    steps: list[_SplitStep]
    refined_cells: np.ndarray


class _Refinement:
    """Finds every symmetry, and shows that there is no other, by individualisation and refinement (McKay, 1981).

    The positions are divided into cells, such that a symmetry can only take a position to another of its cell. An
    array `cells` holds the number of each position's cell.

    To refine the cells, paint a row: fill each cell with copies of one element. Then mark one position with another
    element. Two positions whose marks give different outputs cannot be exchanged, so their cell splits. When no cell
    splits any more, single out one position as a cell of its own, and refine again. Any symmetry must take that
    position to another of its former cell, so singling out each of those instead finds the symmetry or rules it out.
    """

    def __init__(self, tester: OrderTester) -> None:
        self._tester = tester
        self._example = example = tester.example
        self._levels: list[_SearchLevel] = []
        self._rows_per_call = _MARKS_PER_STEP if example.tensors else 1
        length = example.length
        self._calls_left = min(length**2 + 256, 2**17 // length) + 4 * length // self._rows_per_call

    def run(self) -> None:
        """Add every symmetry to the tester's `group`, or raise `_RefinementFailed`."""
        cells, _ = self._refine(np.array(self._example.full_group.block_of))
        while (position := self._next_position(cells)) is not None:
            refined, steps = self._refine(_single_out(cells, position))
            self._levels.append(_SearchLevel(cells, position, steps, refined))
            cells = refined
        for depth, (cells, position, _, _) in reversed(list(enumerate(self._levels))):
            settled = [position]
            for other in _members(cells, cells[position]):
                orbits = self._orbits(cells)
                if orbits[other] not in orbits[settled]:
                    self._find_symmetry(depth, _single_out(cells, other))
                    settled.append(other)

    def _next_position(self, cells: np.ndarray) -> int | None:
        """Return the position to single out next: the first of the largest cell that spans several known blocks.

        Swaps within that cell are tried first. If they show a block, other cells may be blocks too, and are tried.
        """
        tester = self._tester
        all_cells = [_members(cells, cell) for cell in np.unique(cells)]
        for cells_to_try in (1, len(all_cells), 0):
            block_of = tester.group.block_of
            mixed = [cell for cell in all_cells if len({block_of[position] for position in cell}) > 1]
            mixed.sort(key=len, reverse=True)
            pairs = [pair for cell in mixed[:cells_to_try] for pair in pairwise(cell)]
            swaps = [exchange(len(cells), [one], [other]) for one, other in pairs if block_of[one] != block_of[other]]
            if not tester.add_unseen(swaps):
                break
        return mixed[0][0] if mixed else None

    def _orbits(self, cells: np.ndarray) -> np.ndarray:
        """Return a representative of each position's orbit, under the known symmetries that keep the cells."""
        group = self._tester.group
        positions = range(len(cells))
        generators = [each for each in group.generators if (cells[list(each)] == cells).all()]
        orbits = DisjointSet(positions)
        first_positions: dict[tuple[int, int], int] = {}
        for position, cell, block in zip(positions, cells.tolist(), group.block_of, strict=True):
            orbits.merge(position, first_positions.setdefault((cell, block), position))
            for generator in generators:
                orbits.merge(position, generator[position])
        return np.array([orbits[position] for position in positions])

    def _refine(self, cells: np.ndarray) -> tuple[np.ndarray, list[_SplitStep]]:
        """Split cells until each has stayed whole under every style of painting. Return them, and the steps taken."""
        steps: list[_SplitStep] = []
        styles_passed = Counter[int]()  # by cell
        while True:
            orbit_counts = np.bincount(cells[np.unique(self._orbits(cells))])
            splittable = np.flatnonzero(orbit_counts > 1).tolist()
            waiting = [cell for cell in splittable if styles_passed[cell] < len(_PAINT_STYLES)]
            if not waiting:
                return cells, steps
            waiting.sort(key=styles_passed.__getitem__)
            chosen = waiting[: 1 + orbit_counts[waiting].cumsum().searchsorted(_MARKS_PER_STEP)]
            marked = np.flatnonzero(np.isin(cells, chosen))
            old_cells = cells[marked]
            style = _PAINT_STYLES[styles_passed[chosen[0]]]
            seed = self._tester.random.getrandbits(32)
            signatures = self._signatures(cells, marked, style, seed)

            are_alike = (self._distances(signatures, signatures) < 1) & np.equal.outer(old_cells, old_cells)
            piece_count, piece_of = connected_components(are_alike)
            cells = cells.copy()
            for number in range(piece_count):
                piece = marked[piece_of == number]
                if (cells == cells[piece[0]]).sum() > len(piece):  # the last piece keeps its cell's number
                    cells[piece] = cells.max() + 1
            steps.append(_SplitStep(style, seed, old_cells, cells[marked], signatures))
            if piece_count == len(chosen):
                styles_passed.update(chosen)
            else:
                styles_passed.clear()

    def _find_symmetry(self, depth: int, cells: np.ndarray) -> bool:
        """Look for a symmetry that takes the positions singled out down to `depth` to those singled out in `cells`.

        Add it to the tester's group, and return True if there is one.
        """
        _, _, steps, refined = self._levels[depth]
        for style, seed, old_cells, new_cells, signatures in steps:
            marked = np.flatnonzero(np.isin(cells, old_cells))
            distances = self._distances(self._signatures(cells, marked, style, seed), signatures)
            distances[cells[marked, None] != old_cells] = np.inf
            cells[marked] = new_cells[distances.argmin(1)]
            if distances.min(1).max() >= 1 or sorted(cells[marked]) != sorted(new_cells):
                return False

        # Try the permutation that moves least. It is the only one left at the last level, and often right before that.
        order = np.arange(len(cells))
        moving = np.flatnonzero(cells != refined)
        targets, sources = (moving[each[moving].argsort(kind="stable")] for each in (refined, cells))
        order[targets] = sources
        self._count_calls(1)
        if self._tester.add_unseen([tuple(order.tolist())]):
            return True
        depth += 1
        if depth == len(self._levels):
            return False
        others = _members(cells, refined[self._levels[depth].position])
        return any(self._find_symmetry(depth, _single_out(cells, other)) for other in others)

    def _count_calls(self, rows: int) -> None:
        self._calls_left -= math.ceil(rows / self._rows_per_call)
        if self._calls_left < 0:
            raise _RefinementFailed

    def _signatures(self, cells: np.ndarray, marked: np.ndarray, style: str, seed: int) -> list[Tensor]:
        """Paint a row, mark each of the `marked` positions in turn, and return the signatures of the outputs."""
        audited = self._tester.audited
        example = self._example
        length = example.length
        source = np.random.default_rng(seed)
        case = int(source.integers(USUAL_CASES))
        draws = source.random(length)[cells]
        elements = as_array(audited.rows([case])[example.main][0, example.movable].reshape(length, -1))

        # For each position: the position in this case's row whose element paints it, and the one that marks it.
        colours, marks = np.empty((2, length), int)
        for part in map(np.array, example.full_group.blocks):
            palette = part[np.unique(elements[part], axis=0, return_index=True)[1]]  # distinct elements, rising
            share = 0.25  # of the palette that is used to paint. Its last element marks
            if style == "random":
                palette = source.permutation(palette)
                share = 1
            elif style == "high":
                palette = np.flip(palette)
            chosen = (draws[part] * share * len(palette)).astype(int)
            colours[part] = palette[chosen]
            marks[part] = np.where(colours[part] == palette[-1], palette[0], palette[-1])

        needed, inverse = np.unique(self._orbits(cells)[marked], return_inverse=True)  # one position for each orbit
        self._count_calls(len(needed))
        chunks = []
        for positions in torch.tensor(needed).split(64):
            painted = np.where(np.equal.outer(positions.numpy(), range(length)), marks, colours)
            try:
                outputs = audited.outputs(torch.full_like(positions, case), torch.tensor(painted))
            except Exception as error:
                raise _RefinementFailed from error
            chunks.append([_signature(output, positions) for output in outputs])
        return [signatures[inverse] for signatures in concatenated(chunks)]

    def _distances(self, these: list[Tensor], those: list[Tensor]) -> np.ndarray:
        """Return the distance between each of `these` signatures and each of `those`. From 1 on, it is not noise."""
        noise = self._tester.noise
        distances = torch.zeros(1)
        for this, that, min_real, scale in zip(these, those, noise.min_real, noise.scale, strict=True):
            growth = (that.abs().max() / scale).clamp(min=1)  # larger outputs have larger rounding errors
            distances = distances.maximum(torch.cdist(this, that, p=torch.inf) / min_real / growth)
        return distances.numpy()


def _members(cells: np.ndarray, cell: int) -> list[int]:
    return np.flatnonzero(cells == cell).tolist()


def _single_out(cells: np.ndarray, position: int) -> np.ndarray:
    """Return the cells with `position` moved to a new cell of its own."""
    cells = cells.copy()
    cells[position] = cells.max() + 1
    return cells


def _signature(output: Tensor, marked: Tensor) -> Tensor:
    """Summarise the output for each marked row in a way that does not change when its positions are reordered."""
    if output.ndim == 2:
        return output
    at_mark = output[(torch.arange(len(marked)), *[marked] * (output.ndim - 2))]
    everywhere = output.flatten(1, -2)
    return torch.cat([at_mark, everywhere.mean(1), everywhere.amax(1)], 1)
