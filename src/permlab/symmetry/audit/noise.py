"""How far a model's outputs move for no reason."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from permlab.symmetry.audit.audited_model import AuditedModel
from permlab.symmetry.audit.comparable import largest
from permlab.symmetry.outputs import FLOAT32_EPS, precision_of


@dataclass(frozen=True)
class Noise:
    """One value per output tensor in each field. Changes up to `blind` are rounding; from `seen` on they are real."""

    scale: Tensor  # the largest output
    signal: Tensor  # how far outputs differ between inputs
    floor: Tensor
    least_margin: float
    is_evidence: Tensor

    @property
    def _margin(self) -> Tensor:
        # float64 has digits to spare for a wide margin, float32 does not, and 16 bits leave hardly any.
        share = self.floor / self.scale
        return torch.where(share > 1e-4, self.least_margin, share.pow(-0.1).clamp(8, 32))

    @property
    def blind(self) -> Tensor:
        return self.floor * self._margin

    @property
    def seen(self) -> Tensor:
        return (self.floor * self._margin**2).where(self.is_evidence, torch.inf)

    @property
    def relative_floor(self) -> float:
        return float((self.floor / self.scale).max())

    @property
    def constant(self) -> bool:
        """Whether the outputs are the same for all inputs."""
        return bool((self.signal <= self.blind).all()) and self.relative_floor < 1e-6

    @property
    def too_coarse(self) -> bool:
        """Whether a real dependence on order could well hide below the floor."""
        return not self.constant and not bool((self.blind < 1e-3 * self.signal).any())


def measure_noise(audited: AuditedModel, outputs: list[Tensor]) -> Noise:
    """The floor around `outputs`, which are those of the first cases.

    Weights and real inputs are scaled in tiny equal steps. A smooth function would move along a parabola, so its
    third difference holds only rounding errors and randomness, at whatever precision the model works inside.
    """
    cases, conditions = torch.arange(1 if audited.saves_calls else 16), audited.sandbox.conditions
    rounding = torch.finfo(audited.sandbox.narrowest).eps
    if not audited.example.tensors and not audited.sandbox.names:  # there may be nothing to scale
        rounding = max(rounding, FLOAT32_EPS)
    steps = [audited.outputs(cases)]  # afresh: in another batch, a model that leaks would look noisy
    for step in (1, 2, 3):
        audited.sandbox.set(replace(conditions, factor=1 + step * max(rounding, FLOAT32_EPS)))
        steps.append(audited.outputs(cases))
    audited.sandbox.set(conditions)
    scales, signals, floors = [], [], []
    for axes, output, (first, second, third, fourth) in zip(
        audited.axes, outputs, zip(*steps, strict=True), strict=True
    ):
        is_exact = audited.first_outputs[axes.output].dtype == torch.int64
        scale = float(output.abs().max()) or 1.0
        # The median passes over the few rows in which a ReLU or a maximum has its kink between the steps.
        measured = float(largest((fourth - first) - 3 * (third - second)).median()) / 2
        scales.append(scale)
        spread = float((output.amax(0) - output.amin(0)).max())
        signals.append(scale if audited.only_reorders or not audited.example.drawn else spread)
        floors.append(max(measured, max(precision_of(output), 0 if is_exact else rounding) * scale))
    scale_of, signal_of, floor_of = torch.tensor([scales, signals, floors], dtype=torch.float64)
    is_evidence = torch.tensor([axes.is_evidence for axes in audited.axes])
    return Noise(scale_of, signal_of, floor_of, 3.0 if rounding > FLOAT32_EPS else 8.0, is_evidence)
