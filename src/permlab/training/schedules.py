"""Learning rates that rise in a line over the share `warmup` of `steps`. Each is stepped after every optimiser step."""

import math

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler


class WarmupConstant(LRScheduler):
    """After the warm-up the rate stays level.

    Args:
        optimizer: The optimiser, whose rates are the peak rates.
        steps: The number of optimiser steps in all.
        warmup: The share of the steps over which the rate rises.

    Example:
        >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
        >>> training.WarmupConstant(optimizer, steps=100, warmup=0.1).get_last_lr()
        [0.1]
    """

    def __init__(self, optimizer: Optimizer, steps: int, warmup: float) -> None:
        self.steps, self.warmup_steps = steps, max(1.0, warmup * steps)
        super().__init__(optimizer)

    def get_lr(self) -> list[float | Tensor]:
        left = max(0, self.steps - self.last_epoch) / max(1, self.steps - self.warmup_steps)
        factor = min(1.0, (self.last_epoch + 1) / self.warmup_steps) * self.decay(min(1.0, left))
        return [rate * factor for rate in self.base_lrs]

    def decay(self, left: float) -> float:
        """The share of the peak rate when this share of the steps after the warm-up is left."""
        return 1.0


class WarmupLinear(WarmupConstant):
    """After the warm-up the rate falls to zero in a line.

    Args:
        optimizer: The optimiser, whose rates are the peak rates.
        steps: The number of optimiser steps in all.
        warmup: The share of the steps over which the rate rises.

    Example:
        >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
        >>> training.WarmupLinear(optimizer, steps=100, warmup=0.1).get_last_lr()
        [0.1]
    """

    def decay(self, left: float) -> float:
        return left


class WarmupCosine(WarmupConstant):
    """After the warm-up the rate falls to zero along half a cosine.

    Args:
        optimizer: The optimiser, whose rates are the peak rates.
        steps: The number of optimiser steps in all.
        warmup: The share of the steps over which the rate rises.

    Example:
        >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
        >>> training.WarmupCosine(optimizer, steps=100, warmup=0.1).get_last_lr()
        [0.1]
    """

    def decay(self, left: float) -> float:
        return (1 - math.cos(math.pi * left)) / 2


class WarmupDecay(WarmupConstant):
    """After the warm-up the rate falls quadratically to zero, or if `patient`, stays level until `halve` is called.

    Args:
        optimizer: The optimiser, whose rates are the peak rates.
        steps: The number of optimiser steps in all.
        warmup: The share of the steps over which the rate rises.
        patient: Whether the rate waits for `halve`.

    Example:
        >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
        >>> training.WarmupDecay(optimizer, steps=100, warmup=0.1).get_last_lr()
        [0.1]
    """

    def __init__(self, optimizer: Optimizer, steps: int, warmup: float, patient: bool = False) -> None:
        self.patient, self.halvings = patient, 0
        super().__init__(optimizer, steps, warmup)

    def decay(self, left: float) -> float:
        return 0.5**self.halvings if self.patient else left**2

    def halve(self) -> None:
        self.halvings += 1
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = rate
