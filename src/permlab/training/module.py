"""The LightningModule that trains every model."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import torchmetrics
from lightning.pytorch import Callback, LightningModule
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from permlab.errors import SettingError
from permlab.nn import Predictor
from permlab.scoring.objective import objective_of
from permlab.spec import Batch, Spec
from permlab.training.callbacks import standard_callbacks, validation_plateau_configs
from permlab.training.datamodule import as_batch
from permlab.training.outputs import outputs_for
from permlab.training.task_metrics import Loss, TaskMetrics, check_loss, check_metric, monitored_metric

_ADAMW = partial(AdamW, lr=3e-3, betas=(0.8, 0.98), weight_decay=0.0)


class Learner(LightningModule):
    """Train a model on a task. Subclass it to change the loss, the optimiser or any hook but `forward`.

    A Learner adds its own callbacks to the Trainer. They log the scores, and stop training whose scores would be wrong.

    Args:
        model: A module that maps `inputs` and `valid` to logits, or to a standardised regression target.
        spec: The task's shape, as `TaskData.spec` gives it.
        optimizer: A function from the parameters to an optimiser. The default is AdamW with a learning rate of 0.003.
        scheduler: A function from the optimiser to a scheduler. The scheduler is stepped after each optimiser step,
            or after each validation if it is a ReduceLROnPlateau.
        metrics: torchmetrics metrics by name. They are logged as val/NAME and test/NAME, beside the task's own scores.
        loss: A function of logits and classes, or of standardised predictions and targets. The default is
            cross-entropy, or the absolute error for regression.
        monitor: The validation score that a ReduceLROnPlateau with `mode="max"` follows, such as "val/f1".

    Attributes:
        model: The model that was given.
        spec: The task's shape.
        make_optimizer: The `optimizer` function, for a subclass's `configure_optimizers`.
        make_scheduler: The `scheduler` function.
        history: For each validation so far, a dict of its step and its scores.

    Example:
        >>> class WithPenalty(Learner):
        ...     def training_step(self, batch, batch_idx):
        ...         logits = self(batch.inputs, batch.valid)
        ...         return self.compute_loss(logits, batch) + 0.01 * logits.square().mean()
    """

    def __init__(
        self,
        model: nn.Module,
        spec: Spec,
        *,
        optimizer: Callable[[Iterable[nn.Parameter]], Optimizer] = _ADAMW,
        scheduler: Callable[[Optimizer], LRScheduler] | None = None,
        metrics: Mapping[str, torchmetrics.Metric] | None = None,
        loss: Loss | None = None,
        monitor: str | None = None,
    ) -> None:
        super().__init__()
        if type(self).forward is not Learner.forward:
            raise SettingError(
                f"{type(self).__name__} overrides `forward`, but scores come from the model alone. Put those layers in "
                "the model, or use them only for an auxiliary loss in `training_step`."
            )
        if isinstance(model, Predictor):  # as `permlab.load` returns it
            self.predictor = Predictor(model.model, spec, model.takes_valid)
        else:
            self.predictor = Predictor(model, spec)
        self.spec = spec
        self.objective = objective_of(spec)
        self.make_optimizer = optimizer
        self.make_scheduler = scheduler
        self.loss = loss
        self.metrics = dict((metrics or {}).items())
        for name, metric in self.metrics.items():
            check_metric(name, metric, spec)
        if loss is not None:
            check_loss(loss, spec)
        self.monitor = monitor or f"val/{self.objective.metric}"
        self._monitored = monitored_metric(self.monitor, self.objective, self.metrics)
        self.task_metrics = TaskMetrics(spec, self.metrics, loss)  # replaced at the start of each validation and test
        self.history: list[dict[str, float]] = []
        self.standard_callbacks = standard_callbacks()

    @property
    def model(self) -> nn.Module:
        """The model that was given. `self.predictor` wraps it, to convert inputs and outputs to the task's units."""
        return self.predictor.model

    def forward(self, inputs: Tensor, valid: Tensor | None = None) -> Tensor:
        """Return the model's outputs for raw inputs: logits, or a prediction in the target's units."""
        return self.predictor(inputs, valid)

    def compute_loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Return the configured loss of a batch's outputs, as a mean over its scored targets."""
        target = batch.masked().target.to(outputs.device)
        if outputs.ndim == 1:  # a regression's one output may have been squeezed
            outputs = outputs[:, None]
        if self.loss is not None and self.objective.count(target):
            return self.loss(*self.objective.for_loss(outputs, target))
        return self.objective.loss(outputs, target)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Batch:
        """Convert whatever the loader gives to a Batch."""
        return as_batch(batch)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        buckets = as_batch(batch).masked().by_length()  # so that one long row does not pad all the others
        losses = [self.compute_loss(self(bucket.inputs, bucket.valid), bucket) for bucket in buckets]
        if len(buckets) == 1:
            return losses[0]
        counts = [self.objective.count(bucket.target) for bucket in buckets]
        total = max(1, sum(counts))
        return sum(loss * (count / total) for loss, count in zip(losses, counts, strict=True))  # type: ignore[return-value]

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor] | None:
        return self.task_metrics.step(self.predictor, as_batch(batch))

    def test_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor] | None:
        return self.task_metrics.step(self.predictor, as_batch(batch))

    def predict_step(self, batch: Batch, batch_idx: int) -> Tensor:
        return outputs_for(self.predictor, as_batch(batch))

    def configure_optimizers(self) -> Any:
        optimizer = self.make_optimizer(self.parameters())
        if self.make_scheduler is None:
            return optimizer
        scheduler = self.make_scheduler(optimizer)
        config = {"scheduler": scheduler, "interval": "step"}
        if isinstance(scheduler, ReduceLROnPlateau):
            config |= {"interval": "epoch", "monitor": "val/loss", "strict": False}
        return {"optimizer": optimizer, "lr_scheduler": config}

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        is_stepped_by_callback = any(
            config.scheduler is scheduler for config in validation_plateau_configs(self.trainer)
        )
        if not is_stepped_by_callback:
            super().lr_scheduler_step(scheduler, metric)

    def configure_callbacks(self) -> list[Callback]:
        attached = self.trainer.callbacks  # type: ignore[attr-defined]
        return [callback for callback in self.standard_callbacks if callback not in attached]

    def validation_score(self) -> float:
        """Return the monitored score of the last validation, negated if lower is better."""
        score = self.history[-1].get(self.monitor)
        if score is None:
            return -math.inf
        if self._monitored.name == self.objective.metric:
            return self.objective.normalised(score)
        return self._monitored.sign * score
