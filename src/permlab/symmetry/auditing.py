"""`permlab.audit`."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Generator, Tensor, nn

from permlab.errors import SettingError, describe
from permlab.symmetry import faults
from permlab.symmetry.example import Example
from permlab.symmetry.findings import AuditReport
from permlab.symmetry.groups import Group
from permlab.symmetry.locate import first_to_see_order
from permlab.symmetry.meter import USUAL_CASES, Meter
from permlab.symmetry.sandbox import Sandbox
from permlab.symmetry.search import LONGEST_EXHAUSTIVE, find_group, openers
from permlab.symmetry.subject import Subject

Model = Callable[..., Any]
Inputs = Tensor | Mapping[str, Any]


def audit(model: Model, example: Inputs, *, kind: str | None = None, seed: int = 0) -> AuditReport:
    """Measure which reorderings of the sequence axis `model` cannot see.

    `model` is a module or any function. `example` is a (batch, length, ...) tensor or a dict of keyword inputs;
    further rows are drawn from its range of values, using `seed`. `kind` says whether outputs should stay the
    same ("invariant") or be reordered with the inputs ("equivariant"); by default that is measured. The model,
    its mode and the random state are left as they were.
    """
    if kind not in (None, "invariant", "equivariant"):
        raise SettingError(f'kind={kind!r} is not allowed: use "invariant" or "equivariant", or leave it out.')
    with _examining(model, example, seed) as subject:
        random = faults.is_random(subject)
        if random:
            subject.couple()
        meter = _choose_kind(subject, kind, seed)
        batch_leak = faults.leaks_across_batch(subject, meter.noise, random)
        if batch_leak and not subject.coupled:
            subject.couple()
            meter = Meter(subject, seed)
        return _report(meter, random, batch_leak)


def holds_untrained(model: nn.Module, example: Inputs, group: Group) -> bool:
    """Whether `model` is still blind to `group` with every trainable weight drawn afresh, zeroed ones too."""
    for seed in (1, 2):
        generator, drawn = Generator().manual_seed(seed), dict[Tensor, Tensor]()
        for weight in model.parameters():
            spread = weight.shape[1:].numel() ** -0.5
            drawn[weight] = (spread * torch.randn(weight.shape, generator=generator)).to(weight)
        with _examining(model, example, seed, drawn) as subject:
            meter = _choose_kind(subject, "invariant", seed)
            noise = meter.noise
            if noise.constant or noise.too_coarse or not meter.within(group, USUAL_CASES).blind.all():
                return False
    return True


@contextmanager
def _examining(
    model: Model, example: Inputs, seed: int, weights: Mapping[Tensor, Tensor] | None = None
) -> Iterator[Subject]:
    if not callable(model):
        raise SettingError(f"The model is a {type(model).__name__}. Pass a module or a function, then the example.")
    inputs = Example(example)
    try:
        with warnings.catch_warnings(action="ignore"), Sandbox(model, weights) as sandbox:
            yield Subject(sandbox, inputs, seed)
    except SettingError:
        raise
    except Exception as error:
        raise SettingError(
            f"The model failed on rows like the example's ({describe(error)}). The audit reorders rows and draws "
            "new ones from the example's range of values: pass a function that takes any such rows."
        ) from error


def _choose_kind(subject: Subject, kind: str | None, seed: int) -> Meter:
    """Settle which output axes are to be reordered with the inputs."""
    measured = subject.axes
    unmoved = [axes._replace(sequence=()) for axes in measured]
    if kind == "invariant":
        subject.axes = unmoved
    elif kind == "equivariant" and measured == unmoved:
        pairs = zip(measured, subject.shapes, strict=True)
        subject.axes = [axes._replace(sequence=subject.axis_of_length(shape, axes.batch)) for axes, shape in pairs]
        if subject.axes == unmoved:
            shapes = ", ".join(str(tuple(shape)) for shape in subject.shapes)
            raise SettingError(f'No output ({shapes}) has an axis of the inputs\' length: use kind="invariant".')
    elif kind is None and measured != unmoved and not subject.takes_any_length:
        # The model takes one length only, so an axis of that size may as well hold classes.
        readings = [measured, unmoved] if max(map(len, subject.shapes)) > 2 else [unmoved, measured]
        for subject.axes in readings:
            meter = Meter(subject, seed)
            if meter.blind_to([each for each in openers(meter) if each != tuple(sorted(each))], 8):
                return meter
        subject.axes = readings[0]
    return Meter(subject, seed)


def _report(meter: Meter, random: bool, batch_leak: bool) -> AuditReport:
    subject, noise = meter.subject, meter.noise
    first = openers(meter)
    # The caller's own row goes first, so that the counterexample shows on it wherever one does.
    own = meter.changes(first, torch.zeros(len(first), dtype=torch.long)).residual
    drawn = meter.changes(first * 4, torch.arange(8, 12).repeat_interleave(len(first))).residual
    residuals = torch.maximum(own, drawn.view(4, -1).amax(0)).tolist()
    blank = not subject.finite and noise.constant
    found = None if blank else find_group(meter)
    if found and found[0].order > 1 and noise.too_coarse:
        found = None
    group, residual = found or (replace(Group.named("trivial", meter.length), known=False), max(residuals))
    mismatch = faults.modes_disagree(subject, noise)
    present = {
        "batch_leak": batch_leak,
        "padding_leak": faults.leaks_padding(meter, random),
        "train_eval_mismatch": mismatch,
        "not_finite": not subject.finite,
    }
    notes = {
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
        decided=bool(found) and not meter.unclear,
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
