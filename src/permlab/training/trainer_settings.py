"""The `trainer.*` settings."""

import inspect
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from lightning.pytorch import Trainer

from permlab.errors import SettingError, suggestion


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    """conf/config.yaml holds their defaults."""

    max_steps: int
    eval_every: int | None
    patience: int | None
    monitor: str | None
    accumulate_grad_batches: int
    precision: str
    accelerator: str
    devices: int | list[int]
    threads: int
    checkpoint_seconds: float = 5
    others: dict[str, Any] = field(default_factory=dict)  # for the Trainer, as they are

    @classmethod
    def of(cls, section: dict[str, Any]) -> "TrainerSettings":
        own = {each.name for each in fields(cls)} - {"others"}
        known = [*own, *inspect.signature(Trainer).parameters]
        if unknown := sorted(section.keys() - known):
            name = unknown[0]
            raise SettingError(f"trainer.{name} is not an argument of Lightning's Trainer.{suggestion(name, known)}")
        others = {name: value for name, value in section.items() if name not in own}
        return cls(**{name: section[name] for name in own & section.keys()}, others=others)

    def device_type(self) -> str:
        """Where the run trains. `auto` passes over Apple's GPUs, which lack float64."""
        counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 0}
        wanted = {"auto": ["cuda", "cpu"], "gpu": ["cuda", "mps"]}.get(self.accelerator, [self.accelerator])
        kind = next((each for each in wanted if counts[each] or each == "cpu"), None)
        if kind is None:
            raise SettingError(f"trainer.accelerator={self.accelerator}: torch finds no such device. Use auto or cpu.")
        if isinstance(self.devices, list) and max(self.devices) >= counts[kind]:
            raise SettingError(f"trainer.devices={self.devices}: there are {counts[kind]} GPUs to use. Leave it at 1.")
        if kind == "cpu" and self.precision == "16-mixed":
            raise SettingError(f"trainer.precision={self.precision} needs a GPU: use bf16-mixed on a CPU.")
        return kind

    def steps_between_validations(self, steps_per_pass: int, validation_batches: int) -> int:
        if self.eval_every:
            return self.eval_every
        if not self.patience:
            return min(500, max(1, self.max_steps // 10))
        # Small sets overfit within a few steps, and validating a large one should not outweigh training.
        return max(10, min(50, steps_per_pass), validation_batches)
