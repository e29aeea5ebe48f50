"""The callbacks that every Learner adds to its Trainer. Those that only a run adds are in run_callbacks.py."""

import math
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor
from torch.optim import Optimizer
from torch.utils.data import DistributedSampler

from permlab.errors import PermlabError, SettingError
from permlab.seeds import random_state, set_random_state
from permlab.training.datamodule import as_batch
from permlab.training.dry_run import check_look_ahead
from permlab.training.outputs import raise_at_first_nan, residuals_of
from permlab.training.task_metrics import TaskMetrics, new_mean


def standard_callbacks() -> list[Callback]:
    """Return new instances of a Learner's callbacks. ScoreLogger comes first, since the others read its results."""
    return [ScoreLogger(), SanityChecks(), SymmetryLogger(), RandomStateSaver()]


def finite_scores(scores: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in scores.items() if math.isfinite(value)}


class ScoreLogger(Callback):
    """Logs the training loss and the validation and test scores, and fills the learner's `history`."""

    def __init__(self) -> None:
        self._losses: list[float] = []  # of the training batches since the last validation

    def on_train_batch_end(self, trainer: Any, learner: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if not outputs or outputs.get("loss") is None:  # a subclass may skip a step
            return
        loss = outputs["loss"].item() * trainer.accumulate_grad_batches  # Lightning has divided it by that number
        self._losses.append(loss)
        interval = trainer.log_every_n_steps
        if interval and trainer.global_step % interval == 0:  # `log` is slow, and the loggers drop the other steps
            learner.log("train/batch_loss", loss)

    def on_train_epoch_end(self, trainer: Trainer, learner: Any) -> None:
        if not trainer.enable_validation:
            learner.log_dict(self._pop_training_scores(trainer, learner))

    def on_validation_start(self, trainer: Trainer, learner: Any) -> None:
        loader = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
        learner.task_metrics = TaskMetrics(
            learner.spec,
            learner.metrics,
            learner.loss,
            device=_metrics_device(trainer, learner),
            is_test=trainer.testing,
            max_rows=_rows_without_sampler_padding(loader),
        )

    def on_validation_batch_end(
        self, trainer: Trainer, learner: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if learner.task_metrics.batches_seen <= batch_idx:  # a subclass's own step has not scored this batch
            learner.task_metrics.step(learner.predictor, as_batch(batch))

    on_test_start = on_validation_start  # type: ignore[assignment]
    on_test_batch_end = on_validation_batch_end  # type: ignore[assignment]

    def on_validation_epoch_end(self, trainer: Trainer, learner: Any) -> None:
        if trainer.sanity_checking:
            return
        scores = self._pop_training_scores(trainer, learner) | learner.task_metrics.scores("val/")
        learner.log_dict(scores)
        if trainer.state.fn == "fit":
            learner.history.append({"step": trainer.global_step} | finite_scores(scores))
            if learner.automatic_optimization:
                _step_plateau_schedulers(trainer, learner, scores)

    def on_test_epoch_end(self, trainer: Trainer, learner: Any) -> None:
        learner.log_dict(learner.task_metrics.scores("test/"))

    def _pop_training_scores(self, trainer: Trainer, learner: Any) -> dict[str, float]:
        """Return the learning rate, and the mean training loss of all processes since the last call."""
        if not self._losses:
            return {}
        mean = new_mean().to(_metrics_device(trainer, learner))
        mean.update(self._losses)
        self._losses = []
        return {"train/loss": float(mean.compute()), "train/lr": float(trainer.optimizers[0].param_groups[0]["lr"])}

    def on_save_checkpoint(self, trainer: Trainer, learner: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault("progress", {}).update(history=learner.history, losses=self._losses)

    def on_load_checkpoint(self, trainer: Trainer, learner: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit":
            progress = checkpoint["progress"]
            learner.history = progress["history"]
            self._losses = progress.get("losses", [])


def _metrics_device(trainer: Trainer, learner: Any) -> torch.device | str:
    """Return the CPU for one process. Several processes on GPUs can exchange only tensors that are on their GPUs."""
    return learner.device if trainer.world_size > 1 else "cpu"


def _rows_without_sampler_padding(loader: Any) -> float:
    """Return how many of a loader's rows to score. A DistributedSampler repeats some, to give all processes as many."""
    sampler: Any = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
    if not isinstance(sampler, DistributedSampler):
        return math.inf
    return len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))  # type: ignore[arg-type]


def validation_plateau_configs(trainer: Trainer) -> list[Any]:
    """Return the configs of the ReduceLROnPlateau schedulers that monitor a validation score.

    ScoreLogger steps these schedulers, since Lightning would skip their step in an epoch that was resumed.
    """
    configs = trainer.lr_scheduler_configs
    return [config for config in configs if config.reduce_on_plateau and str(config.monitor).startswith("val/")]


def _step_plateau_schedulers(trainer: Trainer, learner: Any, scores: dict[str, float]) -> None:
    for config in validation_plateau_configs(trainer):
        scheduler = config.scheduler
        if config.monitor == "val/loss" and scheduler.mode == "max":  # it means the learner's `monitor`
            scheduler.step(learner.validation_score())
        else:
            scheduler.step((trainer.callback_metrics | scores)[config.monitor])


class SanityChecks(Callback):
    """Stops training whose scores would be wrong.

    That is the case if a loss is not finite, if a causal model sees its answers, or if the model is trained on other
    values than it will be tested on.
    """

    def __init__(self) -> None:
        self._first_gradient_is_finite = True
        self._repeat_training_step: Any = None
        self._unfired_hook: Any = None  # a forward hook that removes itself when the predictor is first called

    def setup(self, trainer: Trainer, learner: Any, stage: str) -> None:
        spec = learner.spec
        has_numeric_values = spec.features or spec.coordinates == "time" or spec.regression
        if has_numeric_values and trainer.precision.endswith("16-true"):
            raise SettingError(
                f"precision={trainer.precision} would round inputs and targets before they are standardised: "
                "use a mixed precision."
            )

    def on_train_start(self, trainer: Trainer, learner: Any) -> None:
        if learner.spec.is_standardised:
            self._unfired_hook = learner.predictor.register_forward_pre_hook(self._remove_hook)

    def _remove_hook(self, *arguments: Any) -> None:
        self._unfired_hook.remove()
        self._unfired_hook = None

    def on_train_batch_start(self, trainer: Trainer, learner: Any, batch: Any, batch_idx: int) -> None:
        self._repeat_training_step = partial(learner.training_step, batch, batch_idx)

    def on_before_backward(self, trainer: Trainer, learner: Any, loss: Tensor) -> None:
        if self._unfired_hook:
            raise SettingError(
                "training_step must call `self(inputs, valid)`, which standardises this task's values in the same way "
                "as the test does. To get hidden states too, register a forward hook on a layer of `self.model`."
            )
        value = loss.item()
        if not math.isfinite(value):
            if learner.automatic_optimization:
                raise_at_first_nan(self._repeat_training_step)
            raise self._divergence_error(f"The loss at step {trainer.global_step + 1}", value, trainer)

    def on_before_optimizer_step(self, trainer: Trainer, learner: Any, optimizer: Optimizer) -> None:
        if trainer.global_step == 0 and trainer.precision != "16-mixed":  # its loss scaling overflows on purpose
            gradients = [weight.grad for weight in learner.parameters() if weight.grad is not None]
            self._first_gradient_is_finite = all(grad.is_sparse or grad.isfinite().all() for grad in gradients)

    def on_validation_batch_start(
        self, trainer: Trainer, learner: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        was_checked = learner.history and trainer.state.fn == "fit"  # at the first validation of this fit
        if batch_idx == 0 and not was_checked:
            check_look_ahead(learner.predictor, as_batch(batch))

    def on_test_batch_start(
        self, trainer: Trainer, learner: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        check_look_ahead(learner.predictor, as_batch(batch))

    def on_validation_epoch_end(self, trainer: Trainer, learner: Any) -> None:
        if trainer.sanity_checking:
            return
        loss = learner.task_metrics.scores()["loss"]
        if not math.isfinite(loss):
            raise self._divergence_error(f"The validation loss at step {trainer.global_step}", loss, trainer)

    def on_train_end(self, trainer: Trainer, learner: Any) -> None:
        self._repeat_training_step = None  # frees the last batch

    def _divergence_error(self, subject: str, loss: float, trainer: Trainer) -> PermlabError:
        advice = "Lower optimizer.lr or set trainer.gradient_clip_val=1."
        if trainer.global_step == 0 or not self._first_gradient_is_finite:
            culprit = "loss" if self._first_gradient_is_finite else "first gradient"
            advice = f"The {culprit} was not finite before any training, so the cause is in the model or the data."
        if not torch.is_anomaly_enabled():
            advice += " To find the operation that causes it, add debug=default."
        return PermlabError(f"{subject} is {'NaN' if math.isnan(loss) else loss}. {advice}")


class SymmetryLogger(Callback):
    """Logs how much the outputs change when some validation rows are shuffled, and when they are reversed."""

    def __init__(self) -> None:
        self._residuals: dict[str, float] = {}

    def on_validation_batch_start(
        self, trainer: Trainer, learner: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        # If batches are sorted by length, the first rows may be too short to reorder.
        batches = trainer.num_val_batches[0]
        middle = batches // 2 if math.isfinite(batches) else 0
        batch = as_batch(batch)
        if batch_idx == middle and batch.rows and not trainer.sanity_checking:
            self._residuals = residuals_of(learner.predictor, batch)

    def on_validation_epoch_end(self, trainer: Trainer, learner: Any) -> None:
        learner.log_dict(self._residuals)
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            learner.history[-1] |= finite_scores(self._residuals)


class RandomStateSaver(Callback):
    """Saves the random generators' state in checkpoints, so that resuming gives the same numbers as not stopping."""

    def __init__(self) -> None:
        self._loaded_state: dict[str, Any] | None = None

    def on_save_checkpoint(self, trainer: Trainer, learner: Any, checkpoint: dict[str, Any]) -> None:
        device = learner.device
        gpu = device.index if device.type == "cuda" else None
        checkpoint.setdefault("progress", {})["random_state"] = random_state() | {"gpu": gpu}

    def on_load_checkpoint(self, trainer: Trainer, learner: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit":
            self._loaded_state = checkpoint["progress"]["random_state"]

    def on_train_start(self, trainer: Trainer, learner: Any) -> None:
        state = self._loaded_state
        if state is None:
            return
        self._loaded_state = None
        set_random_state(state)
        gpu = state.get("gpu")
        if learner.device.type == "cuda" and gpu is not None:  # the run may be on another GPU now
            torch.cuda.set_rng_state(state["cuda"][gpu], learner.device)
