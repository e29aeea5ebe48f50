"""Measuring whether a model sees given permutations: whether they change its outputs by more than rounding does."""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import torch
from torch import Tensor

from permlab.symmetry.audit.audited_model import MAX_CASES, AuditedModel, change_from, concatenated, largest
from permlab.symmetry.audit.output_axes import choose_axes
from permlab.symmetry.groups import Group, Permutation, moved_positions
from permlab.symmetry.outputs import FLOAT32_EPS, precision_of

FEW_CASES = 8
USUAL_CASES = 32


class Noise:
    """How much a model's outputs change from rounding alone, and the thresholds that follow from that.

    The weights and the float inputs are scaled in three tiny, equal steps. A smooth function would then move along a
    parabola, so the third difference of the outputs holds only rounding errors and randomness. This works whatever
    precision the model uses inside.

    Attributes:
        scale: The largest magnitude of each output.
        max_rounding: For each output, the largest change that counts as rounding.
        min_real: For each output, the smallest change that counts as real. One between the two is borderline.
        relative_floor: The highest noise floor of any output, as a share of its scale.
        is_constant: Whether the outputs were the same for all inputs.
    """

    def __init__(self, audited: AuditedModel, references: list[Tensor]) -> None:
        example = audited.example
        sandbox = audited.sandbox
        eps = torch.finfo(sandbox.narrowest_dtype).eps
        step_size = max(eps, FLOAT32_EPS)
        if not (example.tensors or sandbox.module_names):  # there may be nothing to scale
            eps = step_size

        # The references are not reused: they come from other batches, so a batch leak would look like noise.
        cases = torch.arange(1 if audited.saves_calls else 16)
        steps = [audited.outputs(cases)]
        conditions = sandbox.conditions
        for step in (1, 2, 3):
            sandbox.set(conditions._replace(scale=1 + step * step_size))
            steps.append(audited.outputs(cases))
        sandbox.set(conditions)

        has_random_rows = example.drawable and not audited.only_reorders
        measurements = []
        for axes, reference, first, second, third, fourth in zip(audited.axes, references, *steps, strict=True):
            size = float(reference.abs().max()) or 1.0
            spread = float((reference.amax(0) - reference.amin(0)).max()) if has_random_rows else size
            # The median ignores the few rows in which a ReLU or a maximum has its kink between the steps.
            measured = float(largest((fourth - first) - 3 * (third - second)).median()) / 2
            is_exact = audited.first_outputs[axes.output].dtype == torch.int64
            precision = max(precision_of(reference), 0 if is_exact else eps)
            measurements.append((size, spread, max(measured, precision * size)))
        self.scale, self._spread, floor = torch.tensor(measurements, dtype=torch.float64).T

        # float64 has digits to spare for a wide margin, float32 has few, and 16-bit types have hardly any.
        relative = floor / self.scale
        narrow_margin = 3.0 if eps > FLOAT32_EPS else 8.0
        margin = torch.where(relative > 1e-4, narrow_margin, relative.pow(-0.1).clamp(8, 32))
        is_evidence = torch.tensor([axes.is_evidence for axes in audited.axes])
        self.max_rounding = floor * margin
        self.min_real = (floor * margin**2).where(is_evidence, torch.inf)
        self.relative_floor = float(relative.max())
        self.is_constant = bool((self._spread <= self.max_rounding).all()) and self.relative_floor < 1e-6

    @property
    def too_coarse(self) -> bool:
        """Whether the noise is so large that it could hide a real dependence on order."""
        return not (self.is_constant or (self.max_rounding < 1e-3 * self._spread).any())


class Counterexample(NamedTuple):
    """A permutation that the model sees, the case on which it does, and the size of the change."""

    permutation: Permutation
    case: int
    residual: float


class OutputChanges(NamedTuple):
    """The result of trying permutations on cases, with one entry for each try.

    Attributes:
        residual: The change, as a share of the largest output.
        is_unseen: Whether the change is mere rounding.
        is_seen: Whether the change is real. A borderline change is neither seen nor unseen.
    """

    residual: Tensor
    is_unseen: Tensor
    is_seen: Tensor


class OrderTester:
    """Compares the outputs for reordered cases with those for the original cases, and records what it has learnt.

    Attributes:
        references: The outputs for the first cases in their original order.
        group: The permutations that the model has been found blind to so far.
        search_cases: On how many cases a permutation must change nothing to join `group`.
        max_cases: The most cases whose outputs fit in memory.
        tried: For the hash of each permutation that was tried, whether it was ever seen.
        counterexample: The first permutation that was seen.
        smallest_seen: The smallest residual of a permutation that was seen.
        first_borderline: A list with the first permutation whose change was borderline, or an empty one.
        has_borderline: Whether a permutation was left out of `group` only because of borderline changes.
        axes_notes: Notes for the report on how the outputs were interpreted.
    """

    def __init__(self, audited: AuditedModel, kind: str | None, seed: int, hints: Sequence[Permutation] = ()) -> None:
        self.axes_notes = choose_axes(audited, kind, hints)
        self.has_unknown_axes = not all(axes.is_evidence for axes in audited.axes)
        self.audited = audited
        self.example = example = audited.example
        self.random = random.Random(seed)
        self.references = audited.outputs(torch.arange(2 if audited.saves_calls else USUAL_CASES))
        self.noise = Noise(audited, self.references)
        values_per_case = sum(output[0].numel() for output in self.references)
        self.max_cases = max(USUAL_CASES, min(MAX_CASES, 2**24 // values_per_case))
        self._chunk_size = 1 if audited.saves_calls else max(8, 2**21 // values_per_case)

        self.trivial_group = replace(Group.named("trivial", example.length), parts=example.full_group.parts)
        self.group = self.trivial_group
        self.search_cases = FEW_CASES
        self.tried: dict[int, bool] = {}
        self.counterexample: Counterexample | None = None
        self.smallest_seen = torch.inf
        self.first_borderline: list[Permutation] = []
        self.has_borderline = False

    @property
    def was_only_rearranged(self) -> bool:
        """Whether the outputs changed, but only as they might if they followed the elements in an unknown way."""
        return self.has_unknown_axes and bool(self.first_borderline) and not self.counterexample

    def measure(self, permutations: Sequence[Permutation], cases: Tensor) -> OutputChanges:
        """Try permutation k on case k."""
        starts = range(0, len(cases), self._chunk_size)
        chunks = [slice(start, start + self._chunk_size) for start in starts]
        return OutputChanges(*concatenated([self._measure(permutations[chunk], cases[chunk]) for chunk in chunks]))

    def _measure(self, permutations: Sequence[Permutation], cases: Tensor) -> list[Tensor]:
        audited = self.audited
        noise = self.noise
        known = len(self.references[0])
        last = int(cases.max())
        if last >= known:
            self.references = concatenated([self.references, audited.outputs(torch.arange(known, last + 1))])
        orders = torch.tensor(permutations)
        pairs = zip(self.references, audited.outputs(cases, orders), strict=True)
        changes = torch.stack([change_from(reference[cases], output, orders) for reference, output in pairs], 1)
        residual = (changes / noise.scale).amax(1)
        is_unseen = (changes <= noise.max_rounding).all(1)
        is_seen = (changes >= noise.min_real).any(1)

        identity = tuple(range(self.example.length))
        for permutation, was_seen in zip(permutations, is_seen.tolist(), strict=True):
            if permutation != identity:
                self.tried[hash(permutation)] = was_seen or self._was_seen(permutation)
        if not self.first_borderline:
            self.first_borderline = list(compress(permutations, ~(is_unseen | is_seen)))[:1]
        if is_seen.any():
            self.smallest_seen = min(self.smallest_seen, float(residual[is_seen].min()))
            if not self.counterexample:
                best = int((residual * is_seen).argmax())
                self.counterexample = Counterexample(permutations[best], int(cases[best]), float(residual[best]))
        return [residual, is_unseen, is_seen]

    def _was_seen(self, permutation: Permutation) -> bool:
        return self.tried.get(hash(permutation), False)

    def unseen_among(self, permutations: Sequence[Permutation], cases: int) -> list[Permutation]:
        """Return the permutations that change nothing on `cases` cases.

        They are tried in rounds of more and more cases, since most of those that the model sees show on the first.
        """
        remaining = [permutation for permutation in permutations if not self._was_seen(permutation)]
        changing = set[Permutation]()  # those with a change beyond rounding, be it real or borderline
        done = 0
        for stop in (1, FEW_CASES, USUAL_CASES, self.max_cases):
            # A borderline change gets further cases on which to become clear.
            trying = [each for each in remaining if done < cases or (each in changing and done < USUAL_CASES)]
            if not trying or stop == done:
                break
            chosen = torch.arange(done, stop).repeat(len(trying), 1)
            if cases == stop == 1:  # each permutation gets a single case, which should not be the same for all
                chosen = torch.arange(len(trying))[:, None] % min(USUAL_CASES, len(self.references[0]))
            changes = self.measure([each for each in trying for _ in range(stop - done)], chosen.flatten())
            changing.update(compress(trying, (~changes.is_unseen).view_as(chosen).any(1).tolist()))
            seen = set(compress(trying, changes.is_seen.view_as(chosen).any(1).tolist()))
            remaining = [each for each in remaining if each not in seen]
            done = stop
        self.has_borderline |= not changing.isdisjoint(remaining)
        return [each for each in remaining if each not in changing]

    def add_unseen(self, candidates: Sequence[Permutation]) -> bool:
        """Add the candidates that change nothing to `group`, and return True if there were any."""
        cases = self.search_cases
        # Swaps need fewer cases, because the blocks that they form are confirmed on many at the end.
        if any(len(moved_positions(candidate)) != 2 for candidate in candidates):
            cases = max(cases, USUAL_CASES)
        unseen = self.unseen_among(candidates, cases)
        self.group = self.group.extended(unseen)
        return bool(unseen)

    def confirm(self, group: Group, cases: int) -> float | None:
        """Try two random members of `group` on each case. Return the largest residual, or None if any has an effect."""
        members = self.random_members(group, 2 * cases)
        changes = self.measure(members, torch.arange(cases).repeat(2))
        if changes.is_unseen.all() and not any(map(self._was_seen, members)):
            return float(changes.residual.max())
        return None

    def random_members(self, group: Group, count: int) -> list[Permutation]:
        return [group.random_member(self.random) for _ in range(count)]
