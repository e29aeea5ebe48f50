"""The steps of an audit, the most telling first, so that a budget cuts off the least."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from permlab.symmetry.adapters import Adapter
from permlab.symmetry.audit import faults
from permlab.symmetry.audit.answer_counts import wins_by_row
from permlab.symmetry.audit.audited_model import AuditedModel
from permlab.symmetry.audit.comparable import largest, reordered
from permlab.symmetry.audit.example import Example
from permlab.symmetry.audit.locate import first_to_see_order
from permlab.symmetry.audit.search import Found, find_group, first_permutations
from permlab.symmetry.audit.tester import Counterexample, OrderTester
from permlab.symmetry.budget import Spent
from permlab.symmetry.guard import Sandbox

_REPEATS = 3  # for a model that is not torch's, whose random draws may be out of reach


@dataclass
class Examination:
    """Call `run`, and its fields hold what was measured."""

    sandbox: Sandbox
    adapter: Adapter
    example: Example
    kind: str | None
    seed: int
    grid: Sequence[int]
    tester: OrderTester | None = None
    random: bool = False
    residuals: list[float] = field(default_factory=list)  # for each of the first_permutations
    wins: list[tuple[dict[str, float], int]] = field(default_factory=list)
    found: Found | None = None
    is_searched: bool = False
    is_counterexample_checked: bool = False
    is_repeatable: bool = True
    broken_at: str | None = None
    faults: dict[str, bool | None] = field(default_factory=dict)
    untried: list[str] = field(default_factory=list)

    def run(self) -> None:
        wins = "the share of orders in which each answer wins"
        steps = [  # each with what to call it if it is left untried
            ("any reordering", self._prepare),
            ("a swap, the reversal, a rotation and eight shuffles", self._try_first_permutations),
            (None, self._check_counterexample),
            (
                None if self.example.tensors else wins,
                lambda: self.wins.extend(wins_by_row(self._tester, self.adapter.classes)),
            ),
            ("the rest of the search for reorderings that the model cannot see", self._search),
            ("the checks for faults", self._check_faults),
        ]
        for number, (_, step) in enumerate(steps):
            try:
                step()
            except Spent:
                self.untried += [what for what, _ in steps[number:] if what]
                return

    @property
    def _tester(self) -> OrderTester:
        assert self.tester
        return self.tester

    def _prepare(self) -> None:
        audited = AuditedModel(self.sandbox, self.example, self.seed)
        if not audited.saves_calls and faults.is_random(audited):
            self.random = True
            audited.use_whole_batches()
        tester = OrderTester(audited, self.kind, self.seed)
        if not audited.saves_calls:
            self.faults["batch_leak"] = faults.leaks_across_batch(audited, tester.noise, self.random)
            if self.faults["batch_leak"] and not audited.whole_batches:
                audited.use_whole_batches()
                tester = OrderTester(audited, self.kind, self.seed)
        elif audited.example.has_batch:
            self.untried.append("the check for a leak across the batch")
        self.tester = tester

    def _try_first_permutations(self) -> None:
        """The caller's own row goes first, so that the counterexample shows on it wherever one does."""
        tester, first, self.residuals = self._tester, first_permutations(self._tester), []
        if tester.audited.saves_calls:
            for permutation in first:
                self.residuals.append(float(tester.changes([permutation], torch.tensor([0])).residual))
            return
        own = tester.changes(first, torch.zeros(len(first), dtype=torch.long)).residual
        drawn = tester.changes(first * 4, torch.arange(8, 12).repeat_interleave(len(first))).residual
        self.residuals = torch.maximum(own, drawn.view(4, -1).amax(0)).tolist()

    def _check_counterexample(self) -> None:
        """Rule out the other explanations of a change, and find where it comes from."""
        tester = self._tester
        if not tester.counterexample or self.is_counterexample_checked:
            return
        if not self.example.tensors:
            self._repeat_counterexample(tester.counterexample)
        self.is_counterexample_checked = True
        if self.sandbox.names:
            self.broken_at = first_to_see_order(tester, tester.counterexample)

    def _repeat_counterexample(self, counterexample: Counterexample) -> None:
        """A model that samples its answer may have agreed with itself until now by luck."""
        tester, audited = self._tester, self._tester.audited
        case, order = torch.tensor([counterexample.case]), torch.tensor([counterexample.permutation])
        for _ in range(1 if self.sandbox.names else _REPEATS):
            plain, permuted = (audited.outputs(case, each, afresh=True) for each in (None, order))
            drift = [largest(this - first[case]) for this, first in zip(plain, tester.references, strict=True)]
            gaps = [largest(that - reordered(this, order)) for this, that in zip(plain, permuted, strict=True)]
            if (torch.cat(gaps) < tester.noise.seen).all() or (torch.cat(drift) >= tester.noise.seen).any():
                self.is_repeatable = False
                return

    def _search(self) -> None:
        tester = self._tester
        if (tester.audited.finite or not tester.noise.constant) and not tester.was_only_rearranged:
            self.found = find_group(tester, self.grid)
            if (
                tester.first_borderline and not tester.noise.is_evidence.all()
            ):  # that reordering may show how an output moves
                self.tester = OrderTester(tester.audited, self.kind, self.seed, tester.first_borderline)
                self._try_first_permutations()
                self.found = find_group(self.tester, self.grid)
        self._check_counterexample()
        self.is_searched = True

    def _check_faults(self) -> None:
        tester, audited = self._tester, self._tester.audited
        if audited.saves_calls:
            self.random = faults.is_random(audited)
        has_modes = bool(self.sandbox.names or audited.example.tensors)
        self.faults["padding_leak"] = faults.leaks_padding(tester, self.random)
        self.faults["train_eval_mismatch"] = has_modes and faults.modes_disagree(audited, tester.noise, self.random)
