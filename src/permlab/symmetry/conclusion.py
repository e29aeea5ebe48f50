"""From measurements to a report."""

from dataclasses import replace

import torch

from permlab.symmetry import faults
from permlab.symmetry.findings import AuditReport
from permlab.symmetry.groups import Group
from permlab.symmetry.locate import first_to_see_order
from permlab.symmetry.meter import Meter
from permlab.symmetry.search import LONGEST_EXHAUSTIVE, find_group, openers


def conclude(meter: Meter, random: bool, batch_leak: bool) -> AuditReport:
    subject, noise = meter.subject, meter.noise
    first = openers(meter)
    # The caller's own row goes first, so that the counterexample shows on it wherever one does.
    own = meter.changes(first, torch.zeros(len(first), dtype=torch.long)).residual
    drawn = meter.changes(first * 4, torch.arange(8, 12).repeat_interleave(len(first))).residual
    residuals = torch.maximum(own, drawn.view(4, -1).amax(0)).tolist()
    found = None if not subject.finite and noise.constant else find_group(meter)
    if found and found[0].order > 1 and (noise.too_coarse or subject.has_nan):
        found = None
    blank = not found and not subject.finite
    misread = bool(found and found[0].order == 1 and subject.follows_length_oddly)
    group, residual = found or (replace(Group.named("trivial", meter.length), known=False), max(residuals))
    mismatch = faults.modes_disagree(subject, noise, random)
    present = {
        "batch_leak": batch_leak,
        "padding_leak": faults.leaks_padding(meter, random),
        "train_eval_mismatch": mismatch,
        "not_finite": not subject.finite,
    }
    example = subject.example
    notes = {
        f"Reordered: {', '.join(example.moving)}. Taken to mark padding: {', '.join(example.masks) or 'none'}.": (
            len(example.rows) > 1
        ),
        "No row of the example is padded, so padding was tried at the end of a row.": (
            present["padding_leak"] and example.real.all()
        ),
        "The audit cannot decide: an output's size follows the length without being equal to it, so it may just "
        "have been reordered. Pass a function that returns (batch, length, ...) or a pooled output.": misread,
        "The audit cannot decide: the outputs are not finite.": blank,
        "The audit cannot decide: the model's noise hides or mimics the effect of order.": not found and not blank,
        "The audit cannot decide on some reorderings whose effect is near the noise floor; they count as seen.": (
            found and meter.unclear
        ),
        "The outputs were the same for all inputs that were tried, not just for all orders.": found and noise.constant,
        "The model draws random numbers in evaluation. Each call got the same draws.": random,
        "Training mode was not compared: it draws at random, or takes or gives other things.": mismatch is None,
        "The model does not run in float64, so it was measured in its own precision.": (
            not subject.sandbox.conditions.float64
        ),
    }
    witness, counterexample = meter.witness, None
    if witness:
        whole = torch.arange(subject.example.width)
        whole[subject.example.slots] = subject.example.slots[list(witness.permutation)]
        counterexample = whole.tolist()
    return AuditReport(
        kind="equivariant" if any(axes.sequence for axes in subject.axes) else "invariant",
        group=group,
        decided=bool(found) and not meter.unclear and not misread,
        exhaustive=meter.length <= LONGEST_EXHAUSTIVE and not blank,
        counterexample=counterexample,
        broken_at=first_to_see_order(meter, witness) if witness else None,
        faults=[name for name, has in present.items() if has],
        residual=meter.least_seen if witness and group.name == "trivial" else residual,
        residuals=dict(
            zip(("swap", "reversal", "rotation", "shuffles"), (*residuals[:3], max(residuals[3:])), strict=True)
        ),
        noise_floor=noise.relative_floor,
        forward_passes=subject.calls,
        notes=[note for note, applies in notes.items() if applies],
    )
