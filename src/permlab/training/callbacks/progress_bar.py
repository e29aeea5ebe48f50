"""The progress bar of a run in the foreground."""

from typing import Any, TextIO

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ProgressBar

from permlab.runs.progress import progress_bar


class StepBar(ProgressBar):
    """One bar for all steps. Lightning's starts again with each epoch, which here is the way to the next validation."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream
        self._bar: Any = None
        self._is_disabled = False

    def disable(self) -> None:
        self._is_disabled = True

    def enable(self) -> None:
        self._is_disabled = False

    def on_train_start(self, trainer: Trainer, learner: Any) -> None:
        stream = None if self._is_disabled else self._stream
        self._bar = progress_bar(
            "Training", trainer.max_steps, stream, initial=trainer.global_step, unit="step", leave=True
        )

    def on_train_batch_end(self, trainer: Trainer, learner: Any, *rest: Any) -> None:
        self._bar.update(trainer.global_step - self._bar.n)

    def on_validation_end(self, trainer: Trainer, learner: Any) -> None:
        if self._bar is not None and learner.history:
            latest = learner.history[-1]
            shown = {name: latest.get(name) for name in ("train/loss", learner.monitor)}
            self._bar.set_postfix(shown, refresh=False)

    def teardown(self, *arguments: Any, **keywords: Any) -> None:
        if self._bar is not None:
            self._bar.close()

    def on_exception(self, *arguments: Any) -> None:
        self.teardown()
