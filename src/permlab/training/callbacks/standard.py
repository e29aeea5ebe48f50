"""The callbacks that a Learner brings along, under any Trainer."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor
from torch.optim import Optimizer

from permlab.errors import PermlabError, SettingError
from permlab.seeds import random_state, set_random_state
from permlab.training.datamodule import as_batch, rows_without_sampler_padding
from permlab.training.look_ahead import check_look_ahead
from permlab.training.outputs import raise_at_first_nan, residuals_of
from permlab.training.task_metrics import TaskMetrics, new_mean


def standard_callbacks() -> list[Callback]:
    """In this order, since the others use the scores."""
    return [Scores(), Checks(), SymmetryCurves(), RandomState()]


class Scores(Callback):
    """Logs the training loss and the validation and test scores, and keeps the learner's `history`."""

    def __init__(self) -> None:
        self._losses: list[float] = []  # since the last validation

    def on_train_batch_end(self, trainer: Any, learner: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        loss = (outputs or {}).get("loss")
        if loss is None:  # a subclass may skip a step
            return
        self._losses.append(loss.item() * trainer.accumulate_grad_batches)  # which Lightning has divided by
        every = trainer.log_every_n_steps
        if every and trainer.global_step % every == 0:  # the loggers take no other steps, and logging is slow
            learner.log("train/batch_loss", self._losses[-1])

    def on_train_epoch_end(self, trainer: Trainer, learner: Any) -> None:
        if not trainer.enable_validation:
            learner.log_dict(self._training_scores(trainer, learner))

    def on_validation_start(self, trainer: Trainer, learner: Any) -> None:
        device = _metrics_device(trainer, learner)
        rows = rows_without_sampler_padding(trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders)
        learner.task_metrics = TaskMetrics(learner.spec, learner.metrics, learner.loss, device, trainer.testing, rows)

    def on_validation_batch_end(
        self, trainer: Trainer, learner: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if learner.task_metrics.batches <= batch_idx:  # a subclass has a step of its own
            learner.task_metrics.step(learner.predictor, as_batch(batch))

    on_test_start = on_validation_start  # type: ignore[assignment]
    on_test_batch_end = on_validation_batch_end  # type: ignore[assignment]

    def on_validation_epoch_end(self, trainer: Trainer, learner: Any) -> None:
        if trainer.sanity_checking:
            return
        scores = self._training_scores(trainer, learner) | learner.task_metrics.scores("val/")
        learner.log_dict(scores)
        if trainer.state.fn == "fit":
            finite = {name: value for name, value in scores.items() if math.isfinite(value)}
            learner.history.append({"step": trainer.global_step} | finite)
            _step_plateaus(trainer, learner, scores)

    def on_test_epoch_end(self, trainer: Trainer, learner: Any) -> None:
        learner.log_dict(learner.task_metrics.scores("test/"))

    def _training_scores(self, trainer: Trainer, learner: Any) -> dict[str, float]:
        if not self._losses:
            return {}
        mean = new_mean().to(_metrics_device(trainer, learner))
        mean.update(torch.tensor(self._losses, dtype=torch.float64, device=mean.device))
        self._losses = []
        return {"train/loss": float(mean.compute()), "train/lr": float(trainer.optimizers[0].param_groups[0]["lr"])}

    def on_save_checkpoint(self, trainer: Trainer, learner: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault("progress", {}).update(history=learner.history, losses=self._losses)

    def on_load_checkpoint(self, trainer: Trainer, learner: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit":
            learner.history = checkpoint["progress"]["history"]
            self._losses = checkpoint["progress"].get("losses", [])


def _metrics_device(trainer: Trainer, learner: Any) -> torch.device:
    """Processes on GPUs can exchange only what is there."""
    return learner.device if trainer.world_size > 1 else torch.device("cpu")


def validation_plateaus(trainer: Trainer) -> list[Any]:
    """The configs of the ReduceLROnPlateau schedulers that watch a validation score.

    Scores steps these, since Lightning would skip a step in an epoch that was resumed.
    """
    plateaus = [config for config in trainer.lr_scheduler_configs if config.reduce_on_plateau]
    return [config for config in plateaus if str(config.monitor).startswith("val/")]


def _step_plateaus(trainer: Trainer, learner: Any, scores: dict[str, float]) -> None:
    for config in validation_plateaus(trainer) if learner.automatic_optimization else []:
        if config.monitor == "val/loss" and config.scheduler.mode == "max":
            config.scheduler.step(learner.validation_score())
        else:
            config.scheduler.step((trainer.callback_metrics | scores)[config.monitor])


class Checks(Callback):
    """Stops a run whose scores would be wrong: a loss is not finite, or the model sees its answers or raw values."""

    def __init__(self) -> None:
        self._first_gradient_is_nan = False
        self._repeat_step: Any = None
        self._first_call: Any = None  # a hook on the predictor, until a training step has called that

    def setup(self, trainer: Trainer, learner: Any, stage: str) -> None:
        has_reals = learner.spec.features or learner.spec.coordinates == "time" or learner.spec.regression
        if has_reals and str(trainer.precision).endswith("16-true"):
            raise SettingError(
                f"precision={trainer.precision} would round inputs and targets before they are standardised: "
                "use a mixed precision."
            )

    def on_train_start(self, trainer: Trainer, learner: Any) -> None:
        if learner.spec.is_standardised:
            self._first_call = learner.predictor.register_forward_pre_hook(self._note_call)

    def _note_call(self, *arguments: Any) -> None:
        self._first_call.remove()
        self._first_call = None

    def on_train_batch_start(self, trainer: Trainer, learner: Any, batch: Any, batch_idx: int) -> None:
        self._repeat_step = partial(learner.training_step, batch, batch_idx)

    def on_before_backward(self, trainer: Trainer, learner: Any, loss: Tensor) -> None:
        if self._first_call:
            raise SettingError(
                "training_step did not call `self(inputs, valid)`, which standardises this task's values for the model "
                "as the test does. To get hidden states too, register a forward hook on a layer of `self.model`."
            )
        if not math.isfinite(loss.item()):
            if learner.automatic_optimization:
                raise_at_first_nan(self._repeat_step)
            raise self._divergence(f"The loss at step {trainer.global_step + 1}", loss.item(), trainer)

    def on_before_optimizer_step(self, trainer: Trainer, learner: Any, optimizer: Optimizer) -> None:
        if trainer.global_step == 0 and trainer.precision != "16-mixed":  # whose first steps overflow on purpose
            gradients = [each.grad for each in learner.parameters() if each.grad is not None]
            self._first_gradient_is_nan = not all(each.is_sparse or each.isfinite().all() for each in gradients)

    def on_validation_batch_start(
        self, trainer: Trainer, learner: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        was_checked = learner.history and trainer.state.fn == "fit"  # by this fit's first validation
        if batch_idx == 0 and not was_checked:
            check_look_ahead(learner.predictor, as_batch(batch))

    def on_test_batch_start(
        self, trainer: Trainer, learner: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        check_look_ahead(learner.predictor, as_batch(batch))

    def on_validation_epoch_end(self, trainer: Trainer, learner: Any) -> None:
        if not trainer.sanity_checking:
            loss = learner.task_metrics.scores()["loss"]
            if not math.isfinite(loss):
                raise self._divergence(f"The validation loss at step {trainer.global_step}", loss, trainer)

    def on_train_end(self, trainer: Trainer, learner: Any) -> None:
        self._repeat_step = None  # it holds a batch

    def _divergence(self, what: str, loss: float, trainer: Trainer) -> PermlabError:
        advice = "Lower optimizer.lr or set trainer.gradient_clip_val=1."
        if trainer.global_step == 0 or self._first_gradient_is_nan:
            part = "first gradient" if self._first_gradient_is_nan else "loss"
            advice = f"The {part} was not finite before any training, so the cause is in the model or the data."
        if not torch.is_anomaly_enabled():
            advice += " To find it, add debug=default."
        return PermlabError(f"{what} is {'NaN' if math.isnan(loss) else loss}. {advice}")


class SymmetryCurves(Callback):
    """Logs how much the outputs change when some validation rows are shuffled, and when they are reversed."""

    def __init__(self) -> None:
        self._residuals: dict[str, float] = {}

    def on_validation_batch_start(
        self, trainer: Trainer, learner: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        # Batches may go by length, and the first rows be too short to reorder.
        batches = trainer.num_val_batches[0]
        middle = int(batches) // 2 if math.isfinite(batches) else 0
        if batch_idx == middle and not trainer.sanity_checking and as_batch(batch).rows:
            self._residuals = residuals_of(learner.predictor, as_batch(batch))

    def on_validation_epoch_end(self, trainer: Trainer, learner: Any) -> None:
        learner.log_dict(self._residuals)
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            learner.history[-1] |= {name: value for name, value in self._residuals.items() if math.isfinite(value)}


class RandomState(Callback):
    """Keeps the random generators' state in checkpoints, so that a resumed run has the numbers of an unbroken one."""

    def __init__(self) -> None:
        self._state: dict[str, Any] | None = None

    def on_save_checkpoint(self, trainer: Trainer, learner: Any, checkpoint: dict[str, Any]) -> None:
        gpu = learner.device.index if learner.device.type == "cuda" else None
        checkpoint.setdefault("progress", {})["random_state"] = random_state() | {"gpu": gpu}

    def on_load_checkpoint(self, trainer: Trainer, learner: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit":
            self._state = checkpoint["progress"]["random_state"]

    def on_train_start(self, trainer: Trainer, learner: Any) -> None:
        if self._state is None:
            return
        set_random_state(self._state)
        gpu = self._state.get("gpu")
        if learner.device.type == "cuda" and gpu is not None:  # the run may be on another GPU now
            torch.cuda.set_rng_state(self._state["cuda"][gpu], learner.device)
        self._state = None
