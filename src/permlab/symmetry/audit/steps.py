"""The steps of an audit, the most telling first, so that a budget cuts off the least."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from permlab.budget import Spent
from permlab.symmetry.adapters import Adapter
from permlab.symmetry.audit import faults
from permlab.symmetry.audit.answer_counts import wins_by_row
from permlab.symmetry.audit.audited_model import Subject
from permlab.symmetry.audit.comparable import largest, reordered
from permlab.symmetry.audit.example import Example
from permlab.symmetry.audit.locate import first_to_see_order
from permlab.symmetry.audit.order_effects import Meter, Witness
from permlab.symmetry.audit.search import Found, find_group, openers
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
    meter: Meter | None = None
    random: bool = False
    residuals: list[float] = field(default_factory=list)  # for each of the openers
    wins: list[tuple[dict[str, float], int]] = field(default_factory=list)
    found: Found | None = None
    is_searched: bool = False
    is_weighed: bool = False  # whether the witness was looked into
    is_repeatable: bool = True
    broken_at: str | None = None
    faults: dict[str, bool | None] = field(default_factory=dict)
    untried: list[str] = field(default_factory=list)

    def run(self) -> None:
        wins = "the share of orders in which each answer wins"
        steps = [  # each with what to call it if it is left untried
            ("any reordering", self._prepare),
            ("a swap, the reversal, a rotation and eight shuffles, in whole", self._look),
            (None, self._weigh_witness),
            (
                None if self.example.tensors else wins,
                lambda: self.wins.extend(wins_by_row(self._meter, self.adapter.classes)),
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
    def _meter(self) -> Meter:
        assert self.meter
        return self.meter

    def _prepare(self) -> None:
        subject = Subject(self.sandbox, self.example, self.seed)
        if not subject.frugal and faults.is_random(subject):
            self.random = True
            subject.couple()
        meter = Meter(subject, self.kind, self.seed)
        if not subject.frugal:
            self.faults["batch_leak"] = faults.leaks_across_batch(subject, meter.noise, self.random)
            if self.faults["batch_leak"] and not subject.coupled:
                subject.couple()
                meter = Meter(subject, self.kind, self.seed)
        elif subject.example.has_batch:
            self.untried.append("the check for a leak across the batch")
        self.meter = meter

    def _look(self) -> None:
        """The caller's own row goes first, so that the counterexample shows on it wherever one does."""
        meter, first, self.residuals = self._meter, openers(self._meter), []
        if meter.subject.frugal:
            for permutation in first:
                self.residuals.append(float(meter.changes([permutation], torch.tensor([0])).residual))
            return
        own = meter.changes(first, torch.zeros(len(first), dtype=torch.long)).residual
        drawn = meter.changes(first * 4, torch.arange(8, 12).repeat_interleave(len(first))).residual
        self.residuals = torch.maximum(own, drawn.view(4, -1).amax(0)).tolist()

    def _weigh_witness(self) -> None:
        """Rule out the other explanations of a change, and find where it comes from."""
        meter = self._meter
        if not meter.witness or self.is_weighed:
            return
        if not self.example.tensors:
            self._repeat_witness(meter.witness)
        self.is_weighed = True
        if self.sandbox.names:
            self.broken_at = first_to_see_order(meter, meter.witness)

    def _repeat_witness(self, witness: Witness) -> None:
        """A model that samples its answer may have agreed with itself until now by luck."""
        meter, subject = self._meter, self._meter.subject
        case, order = torch.tensor([witness.case]), torch.tensor([witness.permutation])
        for _ in range(1 if self.sandbox.names else _REPEATS):
            plain, permuted = (subject.outputs(case, each, afresh=True) for each in (None, order))
            drift = [largest(this - first[case]) for this, first in zip(plain, meter.references, strict=True)]
            gaps = [largest(that - reordered(this, order)) for this, that in zip(plain, permuted, strict=True)]
            if (torch.cat(gaps) < meter.noise.seen).all() or (torch.cat(drift) >= meter.noise.seen).any():
                self.is_repeatable = False
                return

    def _search(self) -> None:
        meter = self._meter
        if (meter.subject.finite or not meter.noise.constant) and not meter.was_only_rearranged:
            self.found = find_group(meter, self.grid)
            if meter.faint and not meter.noise.is_evidence.all():  # that reordering may show how an output moves
                self.meter = Meter(meter.subject, self.kind, self.seed, meter.faint)
                self._look()
                self.found = find_group(self.meter, self.grid)
        self._weigh_witness()
        self.is_searched = True

    def _check_faults(self) -> None:
        meter, subject = self._meter, self._meter.subject
        if subject.frugal:
            self.random = faults.is_random(subject)
        has_modes = bool(self.sandbox.names or subject.example.tensors)
        self.faults["padding_leak"] = faults.leaks_padding(meter, self.random)
        self.faults["train_eval_mismatch"] = has_modes and faults.modes_disagree(subject, meter.noise, self.random)
