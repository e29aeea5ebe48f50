"""What a run adds to a Trainer: stopping when validation stalls, and being able to continue."""

import io
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch import Tensor

from permlab.runs.writing import write_file
from permlab.training.board import Board
from permlab.training.loggers import log_scores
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
        # A model can sit at chance for a while before it finds the pattern, so the first ones are free.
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
        if self.plateau.observe(learner.merit(), loss, trainer.global_step, self.patience, self.monitor):
            self.best_weights = self._validated
        self._validated = {}
        at_a_third = self.plateau.stale and self.plateau.stale % max(2, self.patience // 3) == 0
        if at_a_third and isinstance(scheduler := learner.lr_schedulers(), WarmupDecay):
            scheduler.halve()
        trainer.should_stop |= self.ran_out

    def state_dict(self) -> dict[str, Any]:
        return {"plateau": asdict(self.plateau), "best_weights": self.best_weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.plateau, self.best_weights = Plateau(**state["plateau"]), state["best_weights"]


class AtomicCheckpoints(TorchCheckpointIO):
    """A kill or a full disk leaves the run's own checkpoint whole. Any other path, or URL, is Lightning's to write."""

    def __init__(self, own: Path) -> None:
        super().__init__()
        self._own = own

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if Path(path) != self._own:
            return super().save_checkpoint(checkpoint, path, storage_options)
        buffer = io.BytesIO()  # torch would report a full disk as an obscure RuntimeError
        torch.save(checkpoint, buffer)
        write_file(self._own, buffer.getvalue())


class Stewardship(Callback):
    """Sees a run through: saves it once `seconds` have passed, tells `on_progress`, and validates its last step."""

    def __init__(self, path: Path, seconds: float, board: Board, on_progress: Callable[[float], None]) -> None:
        self._path, self._seconds, self._board, self._on_progress = path, seconds, board, on_progress
        self._due = time.monotonic() + seconds
        self._on_sigterm = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL

    def on_train_start(self, trainer: Trainer, learner: Any) -> None:
        # Lightning turns SIGTERM into an exit with status 0. A run should just end, and continue later.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._on_sigterm)

    def on_test_start(self, trainer: Trainer, learner: Any) -> None:
        self._board.is_fitting = False
        self.on_train_start(trainer, learner)

    def on_train_batch_start(self, trainer: Trainer, learner: Any, batch: Any, batch_idx: int) -> None:
        if trainer.fit_loop.restarting:  # Lightning supposes that a step came just before the checkpoint
            trainer.fit_loop.epoch_loop._batches_that_stepped = trainer.global_step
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
        self._on_progress(trainer.global_step / trainer.max_steps)

    def on_save_checkpoint(self, trainer: Trainer, learner: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["logged"] = self._board.rows

    def on_load_checkpoint(self, trainer: Trainer, learner: Any, checkpoint: dict[str, Any]) -> None:
        """The loggers start afresh, so they are told again what came before."""
        others = [logger for logger in trainer.loggers if logger is not self._board]
        for metrics, step, when in checkpoint["logged"]:
            self._board.log_metrics(metrics, step, when)
            log_scores(others, metrics, step)
