"""The callbacks that a run adds to the Learner's own: resuming, early stopping, subclass checks and progress."""

import io
import math
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TextIO

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch import Tensor, nn

from permlab.errors import SettingError
from permlab.runs.integrity import is_intact_archive
from permlab.runs.plan import Plan, leaves
from permlab.runs.progress import progress_bar
from permlab.runs.targets import build
from permlab.runs.writing import write_file
from permlab.spec import Spec
from permlab.training.schedules import WarmupDecay
from permlab.training.tensorboard import Board, log_scores

_MIN_LOSS_GAIN = 1e-3  # on separable data, the loss would otherwise improve for ever
_MIN_SCORE_GAIN = 1e-4

# Resuming


def resumable_step(checkpoint: Path) -> int:
    """Return the step from which training can resume, or 0 if the checkpoint is missing, damaged or final."""
    try:
        if not is_intact_archive(checkpoint.read_bytes()):  # torch does not verify the archive's checksums
            return 0
        saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
    except Exception:
        return 0
    return saved["global_step"] if "optimizer_states" in saved else 0


class RunCheckpointIO(TorchCheckpointIO):
    """Writes the run's own checkpoint atomically, with the task's spec in it. Lightning writes any other as usual."""

    def __init__(self, path: Path, spec: Spec) -> None:
        super().__init__()
        self._path = path
        self._spec = spec

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if Path(path) != self._path:
            return super().save_checkpoint(checkpoint, path, storage_options)
        # `save_hyperparameters` adds the model and the optimiser's factory, which `weights_only=True` cannot load.
        checkpoint.pop("hyper_parameters", None)
        buffer = io.BytesIO()  # writing to a file, torch would report a full disk as an obscure RuntimeError
        torch.save(checkpoint | {"spec": asdict(self._spec)}, buffer)
        write_file(self._path, buffer.getvalue())


class Resumable(Callback):
    """Saves a checkpoint from which the run can resume with the same numbers, and validates after the last step.

    Args:
        path: The run's checkpoint.
        interval: The least number of seconds between two saves. With 0, the run is saved after every validation.
        board: The run's TensorBoard logger, whose records are saved too.
        on_progress: Called after each validation with the share of the steps that is done.
    """

    def __init__(self, path: Path, interval: float, board: Board, on_progress: Callable[[float], None]) -> None:
        self._path = path
        self._interval = interval
        self._board = board
        self._on_progress = on_progress
        self._next_save = time.monotonic() + interval
        self._sigterm_handler = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL

    def on_train_start(self, trainer: Trainer, learner: Any) -> None:
        # Lightning's handler turns SIGTERM into an exit with status 0, which would look like success.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._sigterm_handler)

    on_test_start = on_train_start  # type: ignore[assignment]

    def on_train_batch_start(self, trainer: Trainer, learner: Any, batch: Any, batch_idx: int) -> None:
        align_logging_step(trainer)
        # At the start of an epoch, every callback has handled the last validation, and none repeats that on resuming.
        can_save = batch_idx == 0 and trainer.global_step and not trainer.should_stop
        now = time.monotonic()
        if can_save and now >= self._next_save:
            trainer.save_checkpoint(self._path, weights_only=False)
            if self._interval:  # a large model spends at most a twentieth of its time on saving
                self._next_save = now + max(self._interval, 20 * (time.monotonic() - now))

    def on_train_batch_end(self, trainer: Trainer, learner: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        trainer.should_stop |= trainer.global_step >= trainer.max_steps  # Lightning then validates, even mid-epoch

    def on_validation_end(self, trainer: Trainer, learner: Any) -> None:
        self._on_progress(min(1, trainer.global_step / trainer.max_steps))

    def on_save_checkpoint(self, trainer: Trainer, learner: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["logged"] = self._board.records

    def on_load_checkpoint(self, trainer: Trainer, learner: Any, checkpoint: dict[str, Any]) -> None:
        # The loggers start empty, so everything before the checkpoint is logged again.
        other_loggers = [logger for logger in trainer.loggers if logger is not self._board]
        for metrics, step, wall_time in checkpoint["logged"]:
            self._board.log_metrics(metrics, step, wall_time)
            log_scores(other_loggers, metrics, step)


def align_logging_step(trainer: Trainer) -> None:
    """Correct the loggers' step on resuming. Lightning assumes a save at the end of a batch, and would be one ahead."""
    # Lightning has no public name for this. tests/training/test_lightning_internals.py fails if it changes.
    if trainer.fit_loop.restarting:
        trainer.fit_loop.epoch_loop._batches_that_stepped = trainer.global_step


# Early stopping


@dataclass
class Plateau:
    """The best validation so far, and how long ago validation last improved."""

    best: tuple[float, float] = (-math.inf, -math.inf)  # the score, and the negated loss to break ties
    best_step: int = 0
    least_loss: float = math.inf
    stale: int = 0  # the number of validations since the last improvement
    validations: int = 0

    def observe(self, score: float, loss: float, step: int, patience: int, monitor: str | None = None) -> bool:
        """Record a validation, and return True if it is the best so far.

        Without a `monitor`, a better score or a lower loss is an improvement. With one, only that score counts.
        """
        best_score, _ = self.best
        loss_fell = loss < self.least_loss - _MIN_LOSS_GAIN
        if monitor is None:
            improved = loss_fell or score > best_score + _MIN_SCORE_GAIN
        elif monitor == "val/loss":
            improved = loss_fell
        else:
            improved = score > best_score

        self.validations += 1
        # A model can stay at chance for a while before it finds the pattern, so the first validations do not count.
        self.stale = 0 if improved or self.validations <= patience else self.stale + 1
        if improved:
            self.least_loss = min(loss, self.least_loss)
        candidate = (score, -loss)
        if candidate > self.best:
            self.best = candidate
            self.best_step = step
        return self.best_step == step


class Patience(Callback):
    """Early stopping for `trainer.patience`, which also keeps the best weights.

    The default schedule's learning rate is halved each time a third of the patience passes without an improvement.
    """

    def __init__(self, patience: int, monitor: str | None) -> None:
        self.patience = patience
        self.monitor = monitor
        self.plateau = Plateau()
        self.best_weights: dict[str, Tensor] = {}
        self._validated_weights: dict[str, Tensor] = {}

    @property
    def ran_out(self) -> bool:
        return self.plateau.stale >= self.patience

    def on_validation_batch_start(self, trainer: Trainer, learner: Any, batch: Any, batch_idx: int, *rest: Any) -> None:
        # The weights are copied during validation, since a callback may swap in others for it, such as averaged ones.
        if batch_idx == 0:
            self._validated_weights = {name: weight.clone() for name, weight in learner.state_dict().items()}

    def on_validation_end(self, trainer: Trainer, learner: Any) -> None:
        if trainer.sanity_checking:
            return
        plateau = self.plateau
        loss = learner.history[-1]["val/loss"]
        if plateau.observe(learner.validation_score(), loss, trainer.global_step, self.patience, self.monitor):
            self.best_weights = self._validated_weights
        self._validated_weights = {}

        should_halve = plateau.stale and plateau.stale % max(2, self.patience // 3) == 0
        for config in trainer.lr_scheduler_configs:
            if should_halve and isinstance(config.scheduler, WarmupDecay):
                config.scheduler.halve()
        trainer.should_stop |= self.ran_out

    def state_dict(self) -> dict[str, Any]:
        return {"plateau": asdict(self.plateau), "best_weights": self.best_weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.plateau = Plateau(**state["plateau"])
        self.best_weights = state["best_weights"]


# Checking a subclass of Learner


@dataclass
class ConfiguredFactory:
    """Builds the configured optimiser from parameters, or the configured scheduler from an optimiser.

    `was_called` tells SubclassChecks whether the learner has used it.
    """

    node: dict[str, Any]
    group: str
    known_arguments: dict[str, Any]
    was_called: bool = False

    def __call__(self, first_argument: Any) -> Any:
        self.was_called = True
        return build(self.node | {"_args_": [first_argument]}, self.group, None, self.known_arguments)


class SubclassChecks(Callback):
    """Raises SettingError if a subclass of Learner ignores the run's optimiser, scheduler or loss settings."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._loss_hook: Any = None
        self._loss_was_called = False

    def on_train_start(self, trainer: Trainer, learner: Any) -> None:
        plan = self._plan
        passed_to_learner = [value for _, value in leaves(plan.config["learner"])]  # as by `lr: ${optimizer.lr}`
        for name, override in plan.overrides.items():
            group = "scheduler" if name == "optimizer.warmup" else name.partition(".")[0]
            factory = getattr(learner, f"make_{group}", None)
            is_unused = isinstance(factory, ConfiguredFactory) and not factory.was_called
            if is_unused and plan.settings[name] not in passed_to_learner:
                raise SettingError(
                    f"{override} would have no effect, since the learner makes its own {group}. Remove the setting, "
                    f"or call self.make_{group} in configure_optimizers."
                )
        for config in trainer.lr_scheduler_configs:
            if config.interval == "epoch" and not config.reduce_on_plateau and learner.automatic_optimization:
                raise SettingError(
                    f"learner: its {type(config.scheduler).__name__} is stepped after each epoch, but a run counts "
                    'steps and has no epochs. Give it "interval": "step", and use self.trainer.max_steps.'
                )
        if isinstance(learner.loss, nn.Module):
            self._loss_hook = learner.loss.register_forward_hook(lambda *_: setattr(self, "_loss_was_called", True))

    def on_validation_start(self, trainer: Trainer, learner: Any) -> None:
        if self._loss_hook is None or trainer.sanity_checking:
            return
        self._loss_hook.remove()
        if not self._loss_was_called:
            raise SettingError(
                f"loss={self._plan.choices['loss']} would have no effect, since the learner's training_step does not "
                "use it. Remove the setting, or call self.compute_loss."
            )


# Progress


class StepProgressBar(Callback):
    """One progress bar for all steps. Lightning's bar would start again after every validation."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._bar: Any = None

    def on_train_start(self, trainer: Trainer, learner: Any) -> None:
        self._bar = progress_bar(
            "Training", trainer.max_steps, self._stream, initial=trainer.global_step, unit="step", leave=True
        )

    def on_train_batch_end(self, trainer: Trainer, learner: Any, *rest: Any) -> None:
        self._bar.update(trainer.global_step - self._bar.n)

    def on_validation_end(self, trainer: Trainer, learner: Any) -> None:
        if self._bar is not None and learner.history:
            latest = learner.history[-1]
            self._bar.set_postfix({name: latest.get(name) for name in ("train/loss", learner.monitor)}, refresh=False)

    def teardown(self, *arguments: Any, **keywords: Any) -> None:
        if self._bar is not None:
            self._bar.close()

    on_exception = teardown
