"""Finding the submodule at which order comes in."""

from typing import Any

import torch
from torch import Tensor, nn

from permlab.symmetry.audit.comparable import tensors_in
from permlab.symmetry.audit.tester import Counterexample, OrderTester

_Event = tuple[str, bool, list[Tensor]]  # a module's name, whether it is returning, and the values that pass


def first_to_see_order(tester: OrderTester, counterexample: Counterexample) -> str | None:
    """The innermost submodule that is running when reordered inputs first give other values.

    Values are compared as sorted lists, which holds whatever their layout is. If the model's own `forward`
    brings order in, this is the first submodule that is handed the result.
    """
    orders = torch.tensor([range(tester.length), counterexample.permutation])
    plain, permuted = (_record(tester, counterexample.case, order) for order in orders)
    tolerance = min(
        float((tester.noise.seen / tester.noise.scale).nan_to_num(posinf=0).max()), counterexample.residual / 8
    )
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


def _record(tester: OrderTester, case: int, order: Tensor) -> list[_Event]:
    audited, events = tester.audited, list[_Event]()

    def note(module: nn.Module, returning: bool, values: Any) -> None:
        if module in audited.sandbox.names:
            events.append((audited.sandbox.names[module], returning, list(map(_summary, tensors_in(values, {})))))

    hooks = nn.modules.module
    with (
        hooks.register_module_forward_pre_hook(lambda module, inputs: note(module, False, inputs)),
        hooks.register_module_forward_hook(lambda module, inputs, output: note(module, True, output)),
    ):
        audited.call(audited.rows_of(torch.tensor([case]), order[None]), afresh=True)
    return events


def _summary(values: Tensor) -> Tensor:
    """The sorted values, averaged in runs where there are many."""
    ordered = (
        (values.abs() if values.is_complex() else values).cpu().double().nan_to_num(0, 0, 0).flatten().sort().values
    )
    return nn.functional.adaptive_avg_pool1d(ordered[None], 4096)[0] if len(ordered) > 4096 else ordered
