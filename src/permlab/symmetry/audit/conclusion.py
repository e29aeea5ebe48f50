"""From measurements to a report."""

from dataclasses import replace

import torch

from permlab.phrases import those_that_apply
from permlab.symmetry.audit.report import AuditReport
from permlab.symmetry.audit.search import is_exhaustive
from permlab.symmetry.audit.steps import Examination
from permlab.symmetry.audit.tester import OrderTester
from permlab.symmetry.groups import Group, grid_moves
from permlab.symmetry.inputs.elements import PADDING

_WHY_UNDECIDED = {
    "noisy": "the model's noise hides or mimics the effect of order.",
    "not finite": "the outputs are not finite.",
    "unread": "it is not clear what the elements are, or how an output follows them. If it should not "
    'move at all, pass kind="invariant". Otherwise pass a function that returns (batch, length, ...).',
}


def _outcome(measured: Examination, tester: OrderTester) -> tuple[str, Group | None]:
    """Return the outcome, and the group if one was established."""
    found, audited = measured.found, tester.audited
    if not measured.is_repeatable:  # a change did not come again
        return "noisy", None
    if tester.was_only_rearranged or (audited.example.elements.channels_question and not audited.takes_any_length):
        return "unread", None
    if not measured.is_searched:
        return "cut short", _so_far(tester)
    if not found or (found.group.order > 1 and (tester.noise.too_coarse or audited.has_nan)):  # either could hide order
        return "noisy" if audited.finite else "not finite", None
    if found.untried or tester.has_borderline:  # no member changed an output, but others may not either
        return "at least", found.group
    return "decided", found.group


def _so_far(tester: OrderTester) -> Group | None:
    """The group that a search which was cut short points to."""
    if tester.tried and all(tester.tried.values()):
        return tester.trivial_group
    if tester.noise.too_coarse or tester.audited.has_nan:
        return None
    is_blind = len(tester.tried) > 2 and not tester.counterexample and not tester.first_borderline
    return tester.full_group if is_blind else tester.group if tester.group.order > 1 else None


def conclude(measured: Examination) -> AuditReport:
    example, budget, tester = measured.example, measured.sandbox.budget, measured.tester
    is_cut_short = bool(measured.untried) and budget.is_bounded
    notes = [*example.elements.notes, *filter(None, [example.elements.channels_question])]
    if is_cut_short:
        notes.append(f"The budget, {budget}, ran out: raise it to try the rest.")
    report = AuditReport(
        kind=measured.kind or "invariant",
        group=replace(Group.named("trivial", len(example.slots)), known=False),
        forward_passes=budget.calls,
        notes=notes,
        moved=example.moved,
        kept=example.elements.kept,
        positions=example.slots.tolist(),
        untried=measured.untried,
    )
    if not tester:
        return report
    (outcome, group), found, audited = _outcome(measured, tester), measured.found, tester.audited
    counterexample = tester.counterexample if measured.is_repeatable else None
    residual = found.residual if found else max(measured.residuals, default=0.0)
    by_name = dict(zip(("swap", "reversal", "rotation"), measured.residuals, strict=False))
    why = [f"The audit cannot decide: {_WHY_UNDECIDED[outcome]}"] if outcome in _WHY_UNDECIDED else []
    return replace(
        report,
        kind="equivariant" if any(axes.follows for axes in audited.axes) else "invariant",
        group=group or report.group,
        outcome=outcome,
        decided=outcome == "decided",
        sees_order=None if why or not (counterexample or outcome == "decided") else bool(counterexample),
        exhaustive=is_exhaustive(tester) and measured.is_searched and outcome not in ("unread", "not finite"),
        counterexample=example.whole(torch.tensor([counterexample.permutation]))[0].tolist()
        if counterexample
        else None,
        broken_at=measured.broken_at if counterexample else None,
        faults=[name for name, has in (measured.faults | {"not_finite": not audited.finite}).items() if has],
        residual=tester.least_seen if counterexample and group and group.order == 1 else residual,
        residuals=by_name | ({"shuffles": max(measured.residuals[3:])} if measured.residuals[3:] else {}),
        noise_floor=tester.noise.relative_floor,
        notes=[*why, *report.notes, *_asides(measured, tester, group)],
        tried=len(tester.tried),
        untried=[*([found.untried] if found and found.untried else []), *measured.untried],
        wins=[shares for shares, _ in measured.wins],
        orders=max((orders for _, orders in measured.wins), default=0),
    )


def _asides(measured: Examination, tester: OrderTester, group: Group | None) -> list[str]:
    """How the model had to be treated."""
    audited, sandbox, moves = tester.audited, measured.sandbox, grid_moves(measured.grid)
    unseen = sum(move in group for move in moves) if group else 0
    notes = {
        f"It is blind to {unseen} of the grid's {len(moves)} mirrors, turns and shifts.": moves
        and measured.found
        and group,
        "Some reorderings have an effect near the noise floor, and count as seen.": group and tester.has_borderline,
        "The outputs were the same for all inputs that were tried, not just for all orders.": group
        and tester.noise.constant,
        "No row of the example is padded, so padding was tried at the end of a row.": (
            measured.faults.get("padding_leak") and min(each.min() for each in audited.example.elements.parts) > PADDING
        ),
        "No rows were drawn at random, since the model might not take them: the example was only reordered.": (
            audited.only_reorders and audited.example.tensors
        ),
        "The model draws random numbers in evaluation. Each call got the same draws.": measured.random,
        "Padding was not checked: the model takes neither shorter rows nor other values in the padding.": (
            measured.faults.get("padding_leak", False) is None
        ),
        "Training mode was not compared: it draws at random, or takes or gives other things.": (
            measured.faults.get("train_eval_mismatch", False) is None
        ),
        "The model does not run in float64, so it was measured in "
        f"{str(sandbox.narrowest).removeprefix('torch.')}.": not sandbox.conditions.float64,
    }
    return audited.notes + those_that_apply(notes)
