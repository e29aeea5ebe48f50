"""Finding the submodule at which order comes in."""

from typing import Any

import torch
from torch import Tensor, nn

from permlab.symmetry.audit.comparable import tensors_in
from permlab.symmetry.audit.order_effects import Meter, Witness

_Event = tuple[str, bool, list[Tensor]]  # a module's name, whether it is returning, and the values that pass


def first_to_see_order(meter: Meter, witness: Witness) -> str | None:
    """The innermost submodule that is running when reordered inputs first give other values.

    Values are compared as sorted lists, which holds whatever their layout is. If the model's own `forward`
    brings order in, this is the first submodule that is handed the result.
    """
    orders = torch.tensor([range(meter.length), witness.permutation])
    plain, permuted = (_record(meter, witness.case, order) for order in orders)
    tolerance = min(float((meter.noise.seen / meter.noise.scale).nan_to_num(posinf=0).max()), witness.residual / 8)
    running: list[str] = []
    for (name, returning, these), other in zip(plain, permuted, strict=False):
        if (name, returning) != other[:2] or _differ(these, other[2], tolerance):
            return (running[-1] if running else "") or name or None
        if returning:
            running.pop()
        else:
            running.append(name)
    return None


def _differ(these: list[Tensor], those: list[Tensor], tolerance: float) -> bool:
    return len(these) != len(those) or any(
        this.shape != that.shape or (this - that).abs().max() > tolerance * this.abs().max()
        for this, that in zip(these, those, strict=True)
    )


def _record(meter: Meter, case: int, order: Tensor) -> list[_Event]:
    subject, events = meter.subject, list[_Event]()

    def note(module: nn.Module, returning: bool, values: Any) -> None:
        if module in subject.sandbox.names:
            events.append((subject.sandbox.names[module], returning, list(map(_summary, tensors_in(values, {})))))

    hooks = nn.modules.module
    with (
        hooks.register_module_forward_pre_hook(lambda module, inputs: note(module, False, inputs)),
        hooks.register_module_forward_hook(lambda module, inputs, output: note(module, True, output)),
    ):
        subject.call(subject.rows_of(torch.tensor([case]), order[None]), afresh=True)
    return events


def _summary(values: Tensor) -> Tensor:
    """The sorted values, averaged in runs where there are many."""
    ordered = (
        (values.abs() if values.is_complex() else values).cpu().double().nan_to_num(0, 0, 0).flatten().sort().values
    )
    return nn.functional.adaptive_avg_pool1d(ordered[None], 4096)[0] if len(ordered) > 4096 else ordered
