"""The `trainer.*` settings."""

import inspect
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from lightning.pytorch import Trainer

from permlab.errors import SettingError, suggestion


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    """The settings that permlab acts on itself. conf/config.yaml explains them, and has their defaults."""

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
    others: dict[str, Any] = field(default_factory=dict)  # passed to Lightning's Trainer unchanged

    @classmethod
    def from_config(cls, section: dict[str, Any]) -> "TrainerSettings":
        own_names = {setting.name for setting in fields(cls)} - {"others"}
        known = [*own_names, *inspect.signature(Trainer).parameters]
        own = {}
        others = {}
        for name, value in section.items():
            if name not in known:
                raise SettingError(
                    f"trainer.{name} is not an argument of Lightning's Trainer.{suggestion(name, known)}"
                )
            if name in own_names:
                own[name] = value
            else:
                others[name] = value
        return cls(**own, others=others)

    def device_type(self) -> str:
        """Return "cuda", "mps" or "cpu". `auto` never chooses Apple's GPUs, since they lack float64."""
        gpu_counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 0}
        candidates = {"auto": ["cuda", "cpu"], "gpu": ["cuda", "mps"]}.get(self.accelerator, [self.accelerator])
        kind = next((kind for kind in candidates if gpu_counts[kind] or kind == "cpu"), None)
        if kind is None:
            raise SettingError(f"trainer.accelerator={self.accelerator}: torch finds no such device. Use auto or cpu.")
        if isinstance(self.devices, list) and max(self.devices) >= gpu_counts[kind]:
            raise SettingError(
                f"trainer.devices={self.devices}: there are {gpu_counts[kind]} GPUs, numbered from 0. Name only "
                "those, or leave the setting out."
            )
        if kind == "cpu" and self.precision == "16-mixed":
            raise SettingError(f"trainer.precision={self.precision} needs a GPU: use bf16-mixed on a CPU.")
        return kind

    def steps_between_validations(self, steps_per_epoch: int, validation_batches: int) -> int:
        if self.eval_every:
            return self.eval_every
        if not self.patience:
            return min(500, max(1, self.max_steps // 10))
        # Small datasets overfit within a few steps, but validation should not take longer than training.
        return max(10, min(50, steps_per_epoch), validation_batches)
