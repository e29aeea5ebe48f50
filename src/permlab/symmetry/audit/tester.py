"""Measuring whether a model sees given reorderings."""

import itertools
import random
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from permlab.symmetry.audit.audited_model import MOST_CASES, AuditedModel
from permlab.symmetry.audit.comparable import largest, reordered
from permlab.symmetry.audit.noise import measure_noise
from permlab.symmetry.audit.output_axes import settle_axes
from permlab.symmetry.groups import Group, Permutation, moved_by

USUAL_CASES = 32


class Counterexample(NamedTuple):
    """A reordering that the model sees, and the case on which it does."""

    permutation: Permutation
    case: int
    residual: float


class Changes(NamedTuple):
    """For each trial: the change as a share of the largest output, and how it compares with the noise."""

    residual: Tensor
    blind: Tensor
    seen: Tensor


class OrderTester:
    """Compares outputs for reordered cases with the outputs for the cases as they are."""

    def __init__(self, audited: AuditedModel, kind: str | None, seed: int, hints: Sequence[Permutation] = ()) -> None:
        settle_axes(audited, kind, hints)
        self.audited, self.length, self.full_group = audited, audited.length, audited.full_group
        self.trivial_group = replace(Group.named("trivial", self.length), parts=self.full_group.parts)
        self.group, self.cases = self.trivial_group, 8  # what the model was found blind to, and on how many cases
        self.random = random.Random(seed)
        self.references = audited.outputs(torch.arange(2 if audited.saves_calls else USUAL_CASES))
        self.noise = measure_noise(audited, self.references)
        values = sum(output[0].numel() for output in self.references)
        self.most_cases = max(USUAL_CASES, min(MOST_CASES, 2**24 // values))
        self.counterexample: Counterexample | None = None
        self.least_seen = float("inf")
        self.has_borderline = False  # whether a change fell between rounding and real, and left a permutation in doubt
        self.first_borderline: list[Permutation] = []  # the first whose change did
        self.tried: dict[int, bool] = {}  # by each permutation's hash, whether it was ever seen

    @property
    def was_only_rearranged(self) -> bool:
        """Whether the outputs changed, but only as they might if they followed the elements in an unknown way."""
        return bool(self.first_borderline) and not self.counterexample and not self.noise.is_evidence.all()

    def changes(self, permutations: Sequence[Permutation], cases: Tensor) -> Changes:
        """Try permutation k on case k."""
        step = 1 if self.audited.saves_calls else max(8, 2**21 // sum(output[0].numel() for output in self.references))
        starts = range(0, len(cases), step)
        parts = [self._changes(permutations[start : start + step], cases[start : start + step]) for start in starts]
        return Changes(*map(torch.cat, zip(*parts, strict=True)))

    def _changes(self, permutations: Sequence[Permutation], cases: Tensor) -> Changes:
        if (needed := int(cases.max()) + 1) > (known := len(self.references[0])):
            more = self.audited.outputs(torch.arange(known, needed))
            self.references = [torch.cat(pair) for pair in zip(self.references, more, strict=True)]
        orders = torch.tensor(permutations)
        pairs = zip(self.audited.outputs(cases, orders), self.references, strict=True)
        gaps = torch.stack([largest(output - reordered(reference[cases], orders)) for output, reference in pairs], 1)
        found = Changes(
            (gaps / self.noise.scale).amax(1), (gaps <= self.noise.blind).all(1), (gaps >= self.noise.seen).any(1)
        )
        moves = (orders != torch.arange(self.length)).any(1).tolist()
        for key, is_seen in itertools.compress(zip(map(hash, permutations), found.seen.tolist(), strict=True), moves):
            self.tried[key] = is_seen or self.tried.get(key, False)
        self.first_borderline = (
            self.first_borderline or [*itertools.compress(permutations, ~found.blind & ~found.seen)][:1]
        )
        if found.seen.any():
            best = int((found.residual * found.seen).argmax())
            self.counterexample = self.counterexample or Counterexample(
                permutations[best], int(cases[best]), float(found.residual[best])
            )
            self.least_seen = min(self.least_seen, float(found.residual[found.seen].min()))
        return found

    def blind_to(self, permutations: Sequence[Permutation], cases: int) -> list[Permutation]:
        """Those that change nothing on `cases` cases. Most others show on the first, and are not tried further."""
        left, unclear, done = [each for each in permutations if not self.tried.get(hash(each))], set[Permutation](), 0
        for upto in (1, 8, USUAL_CASES, self.most_cases):
            # A faint change gets more cases on which to show itself.
            trying = [each for each in left if done < cases or (each in unclear and done < USUAL_CASES)]
            if not trying or upto == done:
                break
            chosen = torch.arange(done, upto).repeat(len(trying), 1)
            if cases == 1 and not done:  # one case for each, but not the same for all
                chosen = torch.arange(len(trying))[:, None] % min(USUAL_CASES, len(self.references[0]))
            found = self.changes([each for each in trying for _ in range(upto - done)], chosen.flatten())
            blind, seen = (found.blind.view_as(chosen).all(1).tolist(), found.seen.view_as(chosen).any(1).tolist())
            unclear |= {each for each, clear in zip(trying, blind, strict=True) if not clear}
            shown = {each for each, real in zip(trying, seen, strict=True) if real}
            left, done = [each for each in left if each not in shown], upto
        self.has_borderline |= not unclear.isdisjoint(left)
        return [each for each in left if each not in unclear]

    def add_unseen(self, candidates: Sequence[Permutation]) -> bool:
        """Add to `group` those that change nothing, and say if any did. Blocks are confirmed later, on more cases."""
        are_swaps = all(len(moved_by(each)) == 2 for each in candidates)
        unseen = self.blind_to(candidates, self.cases if are_swaps else max(self.cases, USUAL_CASES))
        self.group = self.group.extended(unseen)
        return bool(unseen)

    def within(self, group: Group, cases: int) -> Changes:
        """The changes that random members of `group` make, two on each case. One that was ever seen is not blind."""
        members = [group.random_member(self.random) for _ in range(2 * cases)]
        changes = self.changes(members, torch.arange(cases).repeat(2))
        return changes._replace(
            blind=changes.blind & ~torch.tensor([self.tried.get(hash(each), False) for each in members])
        )

    def shuffles(self, count: int) -> list[Permutation]:
        return [self.full_group.random_member(self.random) for _ in range(count)]
