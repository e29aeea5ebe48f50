"""Saving as training goes."""

import io
import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from permlab.runs.atomic import replacing


class AtomicCheckpoints(TorchCheckpointIO):
    """A kill or a full disk leaves the last checkpoint whole, and no error is swallowed."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        buffer = io.BytesIO()  # torch would report a full disk as an obscure RuntimeError
        torch.save(checkpoint, buffer)
        with replacing(Path(path)) as file:
            file.write(buffer.getbuffer())


class Checkpointer(Callback):
    """Saves after a validation once `seconds` have passed, and the final weights at the end."""

    def __init__(self, path: Path, seconds: float) -> None:
        self.path = path
        self.seconds = seconds
        self._due = time.monotonic() + seconds

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        start = time.monotonic()
        if start >= self._due and not trainer.should_stop and trainer.global_step < trainer.max_steps:
            trainer.save_checkpoint(self.path, weights_only=False)
            # A large model should not spend its time on saving.
            self._due = start + (self.seconds and max(self.seconds, 20 * (time.monotonic() - start)))

    def save_final(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.path, weights_only=True)


def read_earlier(path: Path) -> dict[str, Any] | None:
    """The checkpoint of an earlier attempt. A damaged one only means starting again."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception:
        return None
