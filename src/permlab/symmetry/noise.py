"""How far a model's outputs move for no reason."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from permlab.symmetry.outputs import largest
from permlab.symmetry.subject import Subject


@dataclass(frozen=True)
class Noise:
    """One value per output tensor in each field. Changes up to `blind` are rounding; from `seen` on they are real."""

    scale: Tensor  # the largest output
    signal: Tensor  # how far outputs differ between inputs
    floor: Tensor

    @property
    def _margin(self) -> Tensor:
        # float64 has digits to spare for a wide margin, and float32 does not.
        return (self.floor / self.scale).pow(-0.1).clamp(8, 32)

    @property
    def blind(self) -> Tensor:
        return self.floor * self._margin

    @property
    def seen(self) -> Tensor:
        return self.floor * self._margin**2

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


def measure_noise(subject: Subject, outputs: list[Tensor]) -> Noise:
    """The floor around `outputs`, which are those of the first cases.

    Weights and real inputs are scaled in tiny equal steps. A smooth function would move along a parabola, so its
    third difference holds only rounding errors and randomness, at whatever precision the model works inside.
    """
    cases = torch.arange(min(len(outputs[0]), 16))
    conditions = subject.sandbox.conditions
    steps = [subject.outputs(cases)]  # afresh: in another batch, a model that leaks would look noisy
    for step in (1, 2, 3):
        subject.sandbox.set(replace(conditions, factor=1 + step * 2.0**-23))
        steps.append(subject.outputs(cases))
    subject.sandbox.set(conditions)
    scales, signals, floors = [], [], []
    for output, (first, second, third, fourth) in zip(outputs, zip(*steps, strict=True), strict=True):
        scale = float(output.abs().max()) or 1.0
        # The median passes over the few rows in which a ReLU or a maximum has its kink between the steps.
        measured = float(largest((fourth - first) - 3 * (third - second)).median()) / 2
        scales.append(scale)
        signals.append(float((output.amax(0) - output.amin(0)).max()))
        floors.append(max(measured, _grain(output) * scale))
    return Noise(*(torch.tensor(values, dtype=torch.float64) for values in (scales, signals, floors)))


def _grain(output: Tensor) -> float:
    """The least relative rounding error, going by the narrowest type that holds most of `output`."""
    fractions = output[output != output.round()]
    if 2 * (fractions == fractions.float()).sum() > len(fractions):
        return torch.finfo(torch.float32).eps
    return 4 * torch.finfo(torch.float64).eps
