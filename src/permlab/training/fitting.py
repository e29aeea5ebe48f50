"""One model's time with a Trainer: fitting, continuing and testing."""

import signal
import threading
from collections.abc import Callable
from pathlib import Path

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor

from permlab.errors import SettingError
from permlab.spec import Batch
from permlab.training.board import Board
from permlab.training.checkpoints import AtomicCheckpoints, Checkpointer, read_earlier
from permlab.training.datamodule import Batches, TaskData
from permlab.training.learner import Learner
from permlab.training.settings import TrainingSettings


class _Reporter(Callback):
    def __init__(self, after_validation: Callable[[], None]) -> None:
        self.after_validation = after_validation

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.after_validation()


class _KeepSigterm(Callback):
    """Lightning turns SIGTERM into an exit with status 0. A run should just end, and continue later."""

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.handler)

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.on_train_start(trainer, module)


def _check_device(settings: TrainingSettings) -> None:
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 0}
    count = counts.get(settings.accelerator, max(counts.values()))
    if settings.accelerator not in ("auto", "cpu") and not count:
        raise SettingError(f"trainer.accelerator={settings.accelerator}: torch finds no such device. Use auto or cpu.")
    if isinstance(settings.devices, list) and not 0 <= settings.devices[0] < count:
        raise SettingError(f"trainer.devices={settings.devices}: there are {count} GPUs to use. Leave it at 1.")


class Fitting:
    """Fits and tests `learner`. `on_progress` gets the share of the steps that are done."""

    def __init__(
        self, learner: Learner, data: TaskData, board: Board, checkpoint: Path, on_progress: Callable[[float], None]
    ) -> None:
        self.learner, self.data, self.board = learner, data, board
        settings = learner.settings

        def report() -> None:
            board.show_history(learner.history)
            on_progress(learner.global_step / settings.max_steps)

        _check_device(settings)
        self._checkpointer = Checkpointer(checkpoint, settings.checkpoint_seconds)
        self.trainer = Trainer(
            accelerator=settings.accelerator,
            devices=settings.devices,
            max_steps=settings.max_steps,
            max_epochs=settings.max_steps,  # ends a task whose batches run out
            logger=board,
            callbacks=[self._checkpointer, _Reporter(report), _KeepSigterm()],
            # The plain environment stops Lightning from taking up Slurm's ranks, signals and hpc checkpoints.
            plugins=[AtomicCheckpoints(), LightningEnvironment()],
            default_root_dir=checkpoint.parent,
            num_sanity_val_steps=0,
            inference_mode=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            enable_autolog_hparams=False,
        )

    def fit(self) -> int:
        """Train to the end, and return the step that it continued from."""
        path = self._checkpointer.path
        earlier = read_earlier(path)
        if earlier and "optimizer_states" not in earlier:  # the final checkpoint: only testing was left to do
            self.learner.load_state_dict(earlier["state_dict"])
            self.learner.on_load_checkpoint(earlier)
            self.board.show_history(self.learner.history)
        else:
            self.learner.train()
            self.trainer.fit(self.learner, self.data, ckpt_path=path if earlier else None, weights_only=True)
            self._checkpointer.save_final(self.trainer)
        return int(earlier["global_step"]) if earlier else 0

    def test(self, batches: list[Batch] | None = None) -> tuple[Tensor, Tensor]:
        """The outputs and the targets of `batches`, or else of the test split."""
        self.trainer.test(self.learner, self.data if batches is None else Batches(batches), verbose=False)
        return self.learner.gathered()
