"""The `trainer.*` and `optimizer.*` settings. conf/config.yaml holds their defaults."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    max_steps: int
    eval_every: int | None
    patience: int | None
    gradient_clip_val: float | None
    accelerator: str
    devices: int | list[int]
    threads: int
    checkpoint_seconds: float
    lr: float
    betas: list[float]
    weight_decay: float
    warmup: float

    def steps_between_validations(self, steps_per_epoch: int, validation_batches: int) -> int:
        if self.eval_every:
            return self.eval_every
        if not self.patience:
            return min(500, max(1, self.max_steps // 10))
        # Small sets overfit within a few steps, and validating a large one should not outweigh training.
        return max(10, min(50, steps_per_epoch), validation_batches)
