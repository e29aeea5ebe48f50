"""The learning rate, and when to stop."""

from dataclasses import dataclass

from permlab.training.settings import TrainingSettings

_LEAST_GAIN = 1e-3  # of the loss; on separable data it would otherwise fall for ever


@dataclass
class Plateau:
    """How validation has gone so far."""

    best: tuple[float, float] = (-float("inf"), 0.0)  # the score, then minus the loss
    best_step: int = 0
    least_loss: float = float("inf")
    stale: int = 0  # validations since either the score or the loss improved
    halvings: int = 0
    validations: int = 0

    def observe(self, score: float, loss: float, step: int, patience: int) -> bool:
        """Take in a validation, and say whether it is the best yet."""
        improved = loss < self.least_loss - _LEAST_GAIN or score > self.best[0] + _LEAST_GAIN / 10
        self.validations += 1
        # A model can sit at chance for a while before it finds the pattern, so the first ones are free.
        self.stale = 0 if improved or self.validations <= patience else self.stale + 1
        self.halvings += bool(self.stale) and self.stale % max(2, patience // 3) == 0
        if improved:
            self.least_loss = min(loss, self.least_loss)
        if (score, -loss) > self.best:
            self.best, self.best_step = (score, -loss), step
        return self.best_step == step


def learning_rate(settings: TrainingSettings, plateau: Plateau, step: int) -> float:
    """A linear warm-up, then a quadratic decay to zero, or with `patience`, a halving at each plateau."""
    warmup = max(1.0, settings.warmup * settings.max_steps)
    left = (settings.max_steps - step) / max(1, settings.max_steps - warmup)
    decay = 0.5**plateau.halvings if settings.patience else left**2
    return settings.lr * min(1.0, (step + 1) / warmup, decay)
