"""Saving a run so that it can go on after a stop with the same numbers."""

import io
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from permlab.runs.integrity import is_intact_archive
from permlab.runs.writing import write_file
from permlab.spec import Spec
from permlab.training.lightning_internals import align_logging_step
from permlab.training.tensorboard import Board, log_scores


def resumable_step(checkpoint: Path) -> int:
    """The step from which training can go on. A damaged checkpoint, or a final one, only means starting again."""
    try:
        if not is_intact_archive(checkpoint.read_bytes()):  # torch itself does not check
            return 0
        saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
    except Exception:
        return 0
    return int(saved["global_step"]) if "optimizer_states" in saved else 0


class RunCheckpointIO(TorchCheckpointIO):
    """Writes the run's own checkpoint atomically and with its spec. Any other path, or URL, is Lightning's to write."""

    def __init__(self, own: Path, spec: Spec) -> None:
        super().__init__()
        self._own = own
        self._spec = spec

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if Path(path) != self._own:
            return super().save_checkpoint(checkpoint, path, storage_options)
        # `save_hyperparameters` would add the model and the optimiser's factory, which could not be loaded safely.
        checkpoint.pop("hyper_parameters", None)
        buffer = io.BytesIO()  # torch would report a full disk as an obscure RuntimeError
        torch.save(checkpoint | {"spec": asdict(self._spec)}, buffer)
        write_file(self._own, buffer.getvalue())


class Resumable(Callback):
    """Saves the run once `seconds` have passed, tells `on_progress` how far it is, and validates its last step."""

    def __init__(self, path: Path, seconds: float, board: Board, on_progress: Callable[[float], None]) -> None:
        self._path = path
        self._seconds = seconds
        self._board = board
        self._on_progress = on_progress
        self._due = time.monotonic() + seconds
        self._on_sigterm = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL

    def on_train_start(self, trainer: Trainer, learner: Any) -> None:
        # Lightning turns SIGTERM into an exit with status 0. A run should just end, and continue later.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._on_sigterm)

    def on_test_start(self, trainer: Trainer, learner: Any) -> None:
        self.on_train_start(trainer, learner)

    def on_train_batch_start(self, trainer: Trainer, learner: Any, batch: Any, batch_idx: int) -> None:
        align_logging_step(trainer)
        # Only here has every callback dealt with the last validation, and none will deal with it again on resuming.
        if batch_idx == 0 and trainer.global_step and not trainer.should_stop and time.monotonic() >= self._due:
            start = time.monotonic()
            trainer.save_checkpoint(self._path, weights_only=False)
            took = time.monotonic() - start
            # A large model should not spend its time on saving, unless every chance to save was asked for.
            pause = max(self._seconds, 20 * took) if self._seconds else 0
            self._due = start + pause

    def on_train_batch_end(self, trainer: Trainer, learner: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        trainer.should_stop |= trainer.global_step >= trainer.max_steps  # Lightning then validates, even mid-epoch

    def on_validation_end(self, trainer: Trainer, learner: Any) -> None:
        self._on_progress(min(1, trainer.global_step / trainer.max_steps))

    def on_save_checkpoint(self, trainer: Trainer, learner: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["logged"] = self._board.rows

    def on_load_checkpoint(self, trainer: Trainer, learner: Any, checkpoint: dict[str, Any]) -> None:
        """The loggers start afresh, so they are told again what came before."""
        others = [logger for logger in trainer.loggers if logger is not self._board]
        for metrics, step, when in checkpoint["logged"]:
            self._board.log_metrics(metrics, step, when)
            log_scores(others, metrics, step)
