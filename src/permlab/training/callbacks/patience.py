"""Stopping when validation stalls, with the best weights."""

from dataclasses import asdict, dataclass
from typing import Any

from lightning.pytorch import Callback, Trainer
from torch import Tensor

from permlab.training.schedules import WarmupDecay

_LEAST_GAIN = 1e-3  # of the loss; on separable data it would otherwise fall for ever


@dataclass
class Plateau:
    """How validation has gone so far."""

    best: tuple[float, float] = (-float("inf"), -float("inf"))  # the score, then minus the loss
    best_step: int = 0
    least_loss: float = float("inf")
    stale: int = 0  # validations since either the score or the loss improved
    validations: int = 0

    def observe(self, score: float, loss: float, step: int, patience: int, monitor: str | None = None) -> bool:
        """Take in a validation, and say whether it is the best yet. With a `monitor`, only that counts as a gain."""
        loss_fell = loss < self.least_loss - _LEAST_GAIN
        if monitor is None:
            improved = loss_fell or score > self.best[0] + _LEAST_GAIN / 10
        else:
            improved = loss_fell if monitor == "val/loss" else score > self.best[0]
        self.validations += 1
        # A model can sit at chance for a while before it finds the pattern, so the first `patience` do not count.
        self.stale = 0 if improved or self.validations <= patience else self.stale + 1
        if improved:
            self.least_loss = min(loss, self.least_loss)
        if (score, -loss) > self.best:
            self.best, self.best_step = (score, -loss), step
        return self.best_step == step


class Patience(Callback):
    """`trainer.patience`: notes the best weights, halves the default schedule's rate at a plateau, and then stops."""

    def __init__(self, patience: int, monitor: str | None) -> None:
        self.patience, self.monitor, self.plateau = patience, monitor, Plateau()
        self._validated: dict[str, Tensor] = {}
        self.best_weights: dict[str, Tensor] = {}

    @property
    def ran_out(self) -> bool:
        return self.plateau.stale >= self.patience

    def on_validation_batch_start(self, trainer: Trainer, learner: Any, batch: Any, batch_idx: int, *rest: Any) -> None:
        if batch_idx == 0:  # a callback may have put other weights in place, such as averaged ones, for this time only
            self._validated = {name: value.clone() for name, value in learner.state_dict().items()}

    def on_validation_end(self, trainer: Trainer, learner: Any) -> None:
        if trainer.sanity_checking:
            return
        loss = learner.history[-1]["val/loss"]
        if self.plateau.observe(learner.validation_score(), loss, trainer.global_step, self.patience, self.monitor):
            self.best_weights = self._validated
        self._validated = {}
        should_halve = self.plateau.stale and self.plateau.stale % max(2, self.patience // 3) == 0
        for config in trainer.lr_scheduler_configs:
            if should_halve and isinstance(config.scheduler, WarmupDecay):
                config.scheduler.halve()
        trainer.should_stop |= self.ran_out

    def state_dict(self) -> dict[str, Any]:
        return {"plateau": asdict(self.plateau), "best_weights": self.best_weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.plateau, self.best_weights = Plateau(**state["plateau"]), state["best_weights"]
