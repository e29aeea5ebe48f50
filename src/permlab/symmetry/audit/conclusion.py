"""From measurements to a report."""

from dataclasses import replace

import torch

from permlab.phrases import those_that_apply
from permlab.symmetry.audit.order_effects import Meter
from permlab.symmetry.audit.report import AuditReport
from permlab.symmetry.audit.search import is_exhaustive
from permlab.symmetry.audit.steps import Examination
from permlab.symmetry.groups import Group, grid_moves
from permlab.symmetry.inputs.elements import PADDING

_WHY_UNDECIDED = {
    "noisy": "the model's noise hides or mimics the effect of order.",
    "not finite": "the outputs are not finite.",
    "unread": "it is not clear what the elements are, or how an output follows them. If it should not "
    'move at all, pass kind="invariant". Otherwise pass a function that returns (batch, length, ...).',
}


def _outcome(measured: Examination, meter: Meter) -> tuple[str, Group | None]:
    """The first whose evidence is there, with the group that it bears out."""
    found, subject = measured.found, meter.subject
    if not measured.is_repeatable:  # a change did not come again
        return "noisy", None
    if meter.was_only_rearranged or (subject.example.elements.channels_question and not subject.takes_any_length):
        return "unread", None
    if not measured.is_searched:
        return "cut short", _so_far(meter)
    if not found or (found.group.order > 1 and (meter.noise.too_coarse or subject.has_nan)):  # either could hide order
        return "noisy" if subject.finite else "not finite", None
    if found.untried or meter.unclear:  # no member changed an output, but others may not either
        return "at least", found.group
    return "decided", found.group


def _so_far(meter: Meter) -> Group | None:
    """The group that a search which was cut short points to."""
    if meter.tried and all(meter.tried.values()):
        return meter.nothing
    if meter.noise.too_coarse or meter.subject.has_nan:
        return None
    is_blind = len(meter.tried) > 2 and not meter.witness and not meter.faint
    return meter.everything if is_blind else meter.group if meter.group.order > 1 else None


def conclude(measured: Examination) -> AuditReport:
    example, budget, meter = measured.example, measured.sandbox.budget, measured.meter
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
    if not meter:
        return report
    (outcome, group), found, subject = _outcome(measured, meter), measured.found, meter.subject
    witness = meter.witness if measured.is_repeatable else None
    residual = found.residual if found else max(measured.residuals, default=0.0)
    by_opener = dict(zip(("swap", "reversal", "rotation"), measured.residuals, strict=False))
    why = [f"The audit cannot decide: {_WHY_UNDECIDED[outcome]}"] if outcome in _WHY_UNDECIDED else []
    return replace(
        report,
        kind="equivariant" if any(axes.follows for axes in subject.axes) else "invariant",
        group=group or report.group,
        outcome=outcome,
        decided=outcome == "decided",
        sees_order=None if why or not (witness or outcome == "decided") else bool(witness),
        exhaustive=is_exhaustive(meter) and measured.is_searched and outcome not in ("unread", "not finite"),
        counterexample=example.whole(torch.tensor([witness.permutation]))[0].tolist() if witness else None,
        broken_at=measured.broken_at if witness else None,
        faults=[name for name, has in (measured.faults | {"not_finite": not subject.finite}).items() if has],
        residual=meter.least_seen if witness and group and group.order == 1 else residual,
        residuals=by_opener | ({"shuffles": max(measured.residuals[3:])} if measured.residuals[3:] else {}),
        noise_floor=meter.noise.relative_floor,
        notes=[*why, *report.notes, *_asides(measured, meter, group)],
        tried=len(meter.tried),
        untried=[*([found.untried] if found and found.untried else []), *measured.untried],
        wins=[shares for shares, _ in measured.wins],
        orders=max((orders for _, orders in measured.wins), default=0),
    )


def _asides(measured: Examination, meter: Meter, group: Group | None) -> list[str]:
    """How the model had to be treated."""
    subject, sandbox, moves = meter.subject, measured.sandbox, grid_moves(measured.grid)
    unseen = sum(move in group for move in moves) if group else 0
    notes = {
        f"It is blind to {unseen} of the grid's {len(moves)} mirrors, turns and shifts.": moves
        and measured.found
        and group,
        "Some reorderings have an effect near the noise floor, and count as seen.": group and meter.unclear,
        "The outputs were the same for all inputs that were tried, not just for all orders.": group
        and meter.noise.constant,
        "No row of the example is padded, so padding was tried at the end of a row.": (
            measured.faults.get("padding_leak") and min(each.min() for each in subject.example.elements.parts) > PADDING
        ),
        "No rows were drawn at random, since the model might not take them: the example was only reordered.": (
            subject.only_reorders and subject.example.tensors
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
    return subject.notes + those_that_apply(notes)
