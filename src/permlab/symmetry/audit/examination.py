"""The steps of an audit, and the report that follows from them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from permlab.symmetry.adapters import Adapter
from permlab.symmetry.audit import faults
from permlab.symmetry.audit.audited_model import FIRST_RANDOM_ROW, AuditedModel, change_from, largest
from permlab.symmetry.audit.details import MAX_WIN_ORDERS, first_module_to_see_order, win_shares
from permlab.symmetry.audit.example import Example
from permlab.symmetry.audit.report import AuditReport
from permlab.symmetry.audit.search import SearchResult, find_group, first_permutations, is_exhaustive
from permlab.symmetry.audit.tester import Counterexample, OrderTester
from permlab.symmetry.budget import BudgetSpent
from permlab.symmetry.groups import Group, Permutation, grid_moves
from permlab.symmetry.guard import Sandbox
from permlab.symmetry.inputs.elements import PADDING

_REPEATS = 3  # of a counterexample, for a model outside torch, whose random draws may not follow the seed

# What the report calls these steps if the budget leaves them untried.
_EVERYTHING = "any reordering"
_SEARCH = "the rest of the search for reorderings that the model cannot see"

_WHY_UNDECIDED = {
    "noisy": "the model's noise hides or mimics the effect of order.",
    "not finite": "the outputs are not finite.",
    "unread": "it is not clear what the elements are, or how an output follows them. If it should not "
    'move at all, pass kind="invariant". Otherwise pass a function that returns (batch, length, ...).',
}


class Examination:
    """One audit of one model. Call `run` once, inside the sandbox's `with` block."""

    tester: OrderTester  # set by the first step

    def __init__(
        self, sandbox: Sandbox, adapter: Adapter, example: Example, kind: str | None, seed: int, grid: Sequence[int]
    ) -> None:
        self.sandbox = sandbox
        self.classes = adapter.classes
        self.example = example
        self.kind = kind
        self.seed = seed
        self.grid = grid

        self.draws_at_random = False
        self.residuals: list[float] = []  # one for each of the first permutations
        self.is_counterexample_checked = False
        self.is_repeatable = True
        self.broken_at: str | None = None
        self.wins: list[dict[str, float]] = []
        self.found: SearchResult | None = None
        self.faults: dict[str, bool | None] = {}  # None if the check was not possible
        self.untried: list[str] = []

    def run(self) -> AuditReport:
        """Take the steps until the budget ends. The most informative come first, so that a budget cuts off little."""
        steps = [
            (self._prepare, _EVERYTHING),
            (self._try_first_permutations, "a swap, the reversal, a rotation and eight shuffles"),
            (self._check_counterexample, None),
            (self._count_wins, None if self.example.tensors else "the share of orders in which each answer wins"),
            (self._search, _SEARCH),
            (self._check_faults, "the checks for faults"),
        ]
        for number, (step, _) in enumerate(steps):
            try:
                step()
            except BudgetSpent:
                self.untried += [description for _, description in steps[number:] if description]
                break
        return self._report()

    def _prepare(self) -> None:
        """Find out how the model can be called, how its outputs move, and how noisy they are."""
        self.audited = audited = AuditedModel(self.sandbox, self.example, self.seed)
        if audited.saves_calls:
            self._new_tester()
            if self.example.has_batch:
                self.untried.append("the check for a leak across the batch")
            return
        self.draws_at_random = faults.is_random(audited)
        if self.draws_at_random:
            audited.use_whole_batches()
        self._new_tester()
        self.faults["batch_leak"] = leaks = faults.leaks_across_batch(audited, self.tester.noise, self.draws_at_random)
        if leaks and not audited.whole_batches:
            audited.use_whole_batches()
            self._new_tester()

    def _new_tester(self, *hints: Permutation) -> None:
        self.tester = OrderTester(self.audited, self.kind, self.seed, hints)

    def _try_first_permutations(self) -> None:
        """Try a few permutations, on the user's own row first, so that a counterexample holds on it if possible."""
        tester = self.tester
        permutations = first_permutations(tester)
        count = len(permutations)
        own_row = torch.tensor([0])
        self.residuals = []
        if self.audited.saves_calls:  # one at a time, to keep what was measured when the budget ends
            self.residuals.extend(float(tester.measure([each], own_row).residual) for each in permutations)
            return
        on_own_row = tester.measure(permutations, own_row.repeat(count)).residual
        random_rows = FIRST_RANDOM_ROW + torch.arange(4)
        on_random_rows = tester.measure(permutations * 4, random_rows.repeat_interleave(count)).residual
        self.residuals = torch.cat([on_own_row, on_random_rows]).view(-1, count).amax(0).tolist()

    def _check_counterexample(self) -> None:
        """If a permutation was seen, make sure that this was not random, and find the submodule that saw it."""
        counterexample = self.tester.counterexample
        if not counterexample or self.is_counterexample_checked:
            return
        if not self.example.tensors:
            self.is_repeatable = self._repeats(counterexample)
        self.is_counterexample_checked = True
        if self.sandbox.module_names:
            self.broken_at = first_module_to_see_order(self.tester, counterexample)

    def _repeats(self, counterexample: Counterexample) -> bool:
        """Return True if new calls show the same change. A model that samples its answer may only seem to see order."""
        min_real = self.tester.noise.min_real
        case = torch.tensor([counterexample.case])
        order = torch.tensor([counterexample.permutation])
        for _ in range(1 if self.sandbox.module_names else _REPEATS):
            originals, reordered = (self.audited.outputs(case, each, use_cache=False) for each in (None, order))
            is_seen = False
            for reference, original, output, limit in zip(
                self.tester.references, originals, reordered, min_real, strict=True
            ):
                if largest(original - reference[case]) >= limit:
                    return False
                if change_from(original, output, order) >= limit:
                    is_seen = True
            if not is_seen:
                return False
        return True

    def _count_wins(self) -> None:
        self.wins.extend(win_shares(self.tester, self.classes))

    def _search(self) -> None:
        tester = self.tester
        has_usable_outputs = self.audited.is_finite or not tester.noise.is_constant
        if has_usable_outputs and not tester.was_only_rearranged:
            self.found = find_group(tester, self.grid)
            if tester.first_borderline and tester.has_unknown_axes:
                # That permutation may show how an output moves, so choose the axes again and start over.
                self._new_tester(*tester.first_borderline)
                self._try_first_permutations()
                self.found = find_group(self.tester, self.grid)
        self._check_counterexample()

    def _check_faults(self) -> None:
        audited = self.audited
        noise = self.tester.noise
        if audited.saves_calls:
            self.draws_at_random = faults.is_random(audited)
        self.faults["padding_leak"] = faults.leaks_padding(audited, noise, self.draws_at_random)
        if self.sandbox.module_names or self.example.tensors:
            self.faults["train_eval_mismatch"] = faults.modes_disagree(audited, noise, self.draws_at_random)

    def _outcome(self) -> tuple[str, Group | None]:
        """Return the report's outcome, and the group if one was established."""
        tester = self.tester
        audited = self.audited
        found = self.found
        may_be_channels = self.example.elements.channels_question and not audited.takes_any_length
        may_hide_order = tester.noise.too_coarse or audited.has_nan
        if not self.is_repeatable:
            return "noisy", None
        if tester.was_only_rearranged or may_be_channels:
            return "unread", None
        if _SEARCH in self.untried:
            return "cut short", self._group_so_far(may_hide_order)
        if not found or (found.group.order > 1 and may_hide_order):
            return "noisy" if audited.is_finite else "not finite", None
        return "at least" if found.untried or tester.has_borderline else "decided", found.group

    def _group_so_far(self, may_hide_order: bool) -> Group | None:
        """Return the group that an unfinished search points to, if any."""
        tester = self.tester
        tried = tester.tried
        if tried and all(tried.values()):
            return tester.trivial_group
        if may_hide_order:
            return None
        if len(tried) > 2 and not (tester.counterexample or tester.first_borderline):
            return self.example.full_group
        return tester.group if tester.group.order > 1 else None

    def _report(self) -> AuditReport:
        example = self.example
        elements = example.elements
        budget = self.sandbox.budget
        untried = self.untried
        notes = list(elements.notes)
        if elements.channels_question:
            notes.append(elements.channels_question)
        if untried and budget.is_bounded:
            notes.append(f"The audit stopped at its limit of {budget}. Raise the limit to try the rest.")
        unknown_group = replace(Group.named("trivial", example.length), known=False)
        report = AuditReport(
            kind=self.kind or "invariant",
            group=unknown_group,
            forward_passes=budget.calls,
            notes=notes,
            moved=example.description,
            kept=elements.kept,
            positions=example.movable.tolist(),
            untried=untried,
        )
        if _EVERYTHING in untried:
            return report

        tester = self.tester
        found = self.found
        outcome, group = self._outcome()
        decided = outcome == "decided"
        counterexample = None
        if tester.counterexample and self.is_repeatable:
            counterexample = example.full_orders(torch.tensor([tester.counterexample.permutation]))[0].tolist()
        sees_order = None
        if outcome in _WHY_UNDECIDED:
            notes.insert(0, f"The audit cannot decide: {_WHY_UNDECIDED[outcome]}")
        elif counterexample or decided:
            sees_order = bool(counterexample)
        is_searched = _SEARCH not in untried and outcome not in ("unread", "not finite")

        residual = found.residual if found else max(self.residuals, default=0.0)
        if counterexample and group and group.order == 1:
            residual = tester.smallest_seen
        residuals = dict(zip(("swap", "reversal", "rotation"), self.residuals, strict=False))
        of_shuffles = self.residuals[3:]
        if of_shuffles:
            residuals["shuffles"] = max(of_shuffles)
        if found and found.untried:
            untried = [found.untried, *untried]
        self.faults["not_finite"] = not self.audited.is_finite
        return replace(
            report,
            kind="equivariant" if any(axes.is_equivariant for axes in self.audited.axes) else "invariant",
            group=group or unknown_group,
            outcome=outcome,
            decided=decided,
            sees_order=sees_order,
            exhaustive=is_exhaustive(example) and is_searched,
            counterexample=counterexample,
            broken_at=self.broken_at if counterexample else None,
            faults=[name for name, is_present in self.faults.items() if is_present],
            residual=residual,
            residuals=residuals,
            noise_floor=tester.noise.relative_floor,
            notes=[*notes, *tester.axes_notes, *self._notes(group)],
            tried=len(tester.tried),
            untried=untried,
            wins=self.wins,
            orders=min(example.full_group.order, MAX_WIN_ORDERS) if self.wins else 0,
        )

    def _notes(self, group: Group | None) -> Iterator[str]:
        """Yield what the reader should know about how the model was measured."""
        tester = self.tester
        example = self.example
        sandbox = self.sandbox
        if group:
            moves = grid_moves(self.grid)
            if moves and self.found:
                unseen = sum(move in group for move in moves)
                yield f"It is blind to {unseen} of the grid's {len(moves)} mirrors, turns and shifts."
            if tester.has_borderline:
                yield "Some reorderings have an effect near the noise floor, and count as seen."
            if tester.noise.is_constant:
                yield "The outputs were the same for all inputs that were tried, not just for all orders."
        padding_leak = self.faults.get("padding_leak", False)
        if padding_leak and not any(PADDING in parts for parts in example.elements.parts):
            yield "The example has no padding, so the audit padded the end of one row to check for a leak."
        if self.audited.only_reorders and example.tensors:
            yield "No rows were drawn at random, since the model might not take them: the example was only reordered."
        if self.draws_at_random:
            yield "The model draws random numbers in evaluation. Each call got the same draws."
        if padding_leak is None:
            yield "Padding was not checked: the model takes neither shorter rows nor other values in the padding."
        if self.faults.get("train_eval_mismatch", False) is None:
            yield "Training mode was not compared: in it, the model is random or has other inputs or outputs."
        if not sandbox.conditions.float64:
            dtype = str(sandbox.narrowest_dtype).removeprefix("torch.")
            yield f"The model does not run in float64, so it was measured in {dtype}."
