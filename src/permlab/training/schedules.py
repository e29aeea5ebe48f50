"""Learning rate schedules that start with a linear warm-up. Step them after every optimiser step."""

import math

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler


class WarmupConstant(LRScheduler):
    """A linear warm-up, and then a constant learning rate.

    Args:
        optimizer: The optimiser. Its learning rates are the peak rates.
        steps: The total number of optimiser steps.
        warmup: The share of the steps that the warm-up takes.

    Example:
        >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
        >>> training.WarmupConstant(optimizer, steps=100, warmup=0.1).get_last_lr()
        [0.1]
    """

    def __init__(self, optimizer: Optimizer, steps: int, warmup: float) -> None:
        self.steps = steps
        self.warmup_steps = max(1.0, warmup * steps)
        super().__init__(optimizer)

    def get_lr(self) -> list[float | Tensor]:
        step = self.last_epoch
        warmed_up = min(1.0, (step + 1) / self.warmup_steps)
        left = max(0, self.steps - step) / max(1, self.steps - self.warmup_steps)
        factor = warmed_up * self.decay(min(1.0, left))
        return [rate * factor for rate in self.base_lrs]

    def decay(self, left: float) -> float:
        """Return the factor on the peak rate. `left` falls from 1 at the end of the warm-up to 0 at the last step."""
        return 1.0


class WarmupLinear(WarmupConstant):
    """A linear warm-up, and then a linear decay to zero.

    Args:
        optimizer: The optimiser. Its learning rates are the peak rates.
        steps: The total number of optimiser steps.
        warmup: The share of the steps that the warm-up takes.

    Example:
        >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
        >>> training.WarmupLinear(optimizer, steps=100, warmup=0.1).get_last_lr()
        [0.1]
    """

    def decay(self, left: float) -> float:
        return left


class WarmupCosine(WarmupConstant):
    """A linear warm-up, and then a cosine decay to zero.

    Args:
        optimizer: The optimiser. Its learning rates are the peak rates.
        steps: The total number of optimiser steps.
        warmup: The share of the steps that the warm-up takes.

    Example:
        >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
        >>> training.WarmupCosine(optimizer, steps=100, warmup=0.1).get_last_lr()
        [0.1]
    """

    def decay(self, left: float) -> float:
        return (1 - math.cos(math.pi * left)) / 2


class WarmupDecay(WarmupConstant):
    """A linear warm-up, and then a quadratic decay to zero, or a learning rate that is halved on request.

    Args:
        optimizer: The optimiser. Its learning rates are the peak rates.
        steps: The total number of optimiser steps.
        warmup: The share of the steps that the warm-up takes.
        patient: If true, the rate does not decay, and falls only when `halve` is called.

    Example:
        >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
        >>> training.WarmupDecay(optimizer, steps=100, warmup=0.1).get_last_lr()
        [0.1]
    """

    def __init__(self, optimizer: Optimizer, steps: int, warmup: float, patient: bool = False) -> None:
        self.patient = patient
        self.halvings = 0
        super().__init__(optimizer, steps, warmup)

    def decay(self, left: float) -> float:
        return 0.5**self.halvings if self.patient else left**2

    def halve(self) -> None:
        """Halve the learning rate at once, if the schedule is `patient`."""
        self.halvings += 1
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = rate
