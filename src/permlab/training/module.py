"""The LightningModule."""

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
from permlab.training.callbacks.standard import standard_callbacks, validation_plateaus
from permlab.training.datamodule import as_batch
from permlab.training.losses import Loss, check_loss
from permlab.training.outputs import outputs_for
from permlab.training.task_metrics import TaskMetrics, check_metrics, monitored_metric

_ADAMW = partial(AdamW, lr=3e-3, betas=(0.8, 0.98), weight_decay=0.0)


class Learner(LightningModule):
    """Train a model on a task. Subclass it to change the loss, the optimiser or any hook but `forward`.

    It brings its own callbacks, which log the scores, keep `history`, and stop a run whose scores would be wrong.

    Args:
        model: A module that maps `inputs` and `valid` to logits, or to a standardised regression target.
        spec: The task's shape, as `TaskData.spec` gives it.
        optimizer: It is called with the parameters. By default it is AdamW at a constant rate of 0.003.
        scheduler: It is called with the optimiser. It is stepped after each step, or for a plateau each validation.
        metrics: torchmetrics metrics by name, which are logged as val/NAME and test/NAME beside the task's own.
        loss: It is called with logits and classes, or with standardised predictions and targets.
        monitor: The validation score that a plateau scheduler with `mode="max"` watches, such as "val/f1".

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
                f"{type(self).__name__} overrides `forward`, and scores come from the model alone. Put those layers in "
                "the model, or use them only for an auxiliary loss in `training_step`."
            )
        given = model if isinstance(model, Predictor) else Predictor(model, spec)
        self.predictor = Predictor(given.model, spec, given.takes_valid)
        self.spec = spec
        self.objective = objective_of(spec)
        self.make_optimizer = optimizer
        self.make_scheduler = scheduler
        self.loss = loss
        self.metrics = dict((metrics or {}).items())
        check_metrics(self.metrics, spec)
        if loss is not None:
            check_loss(loss, spec)
        self.monitor = monitor or f"val/{self.objective.metric}"
        self._monitored = monitored_metric(self.monitor, self.objective, self.metrics)
        self.task_metrics = TaskMetrics(spec, self.metrics, loss)  # each validation and test starts new ones
        self.history: list[dict[str, float]] = []  # a row of scores for each validation
        self.standard_callbacks = standard_callbacks()

    @property
    def model(self) -> nn.Module:
        """The model that was given. `self.predictor` wraps it, to convert inputs and outputs to the task's units."""
        return self.predictor.model

    def forward(self, inputs: Tensor, valid: Tensor | None = None) -> Tensor:
        """The model's outputs for raw inputs: logits, or a prediction in the target's units."""
        return self.predictor(inputs, valid)

    def compute_loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        """The configured loss of a batch's outputs, as a mean over its scored targets."""
        target = batch.masked().target.to(outputs.device)
        if outputs.ndim == 1:  # a regression's one output may have been squeezed
            outputs = outputs[:, None]
        if self.loss is not None and self.objective.count(target):
            return self.loss(*self.objective.for_loss(outputs, target))
        return self.objective.loss(outputs, target)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Batch:
        """Every step gets a Batch, whichever form the loader gives."""
        return as_batch(batch)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        batch = as_batch(batch).masked()
        pieces = batch.by_length()
        losses = [self.compute_loss(self(piece.inputs, piece.valid), piece) for piece in pieces]
        if len(pieces) == 1:
            return losses[0]
        counts = [self.objective.count(piece.target) for piece in pieces]
        weighted = [loss * (count / max(1, sum(counts))) for loss, count in zip(losses, counts, strict=True)]
        return sum(weighted[1:], weighted[0])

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
        schedule = {"scheduler": self.make_scheduler(optimizer), "interval": "step"}
        if isinstance(schedule["scheduler"], ReduceLROnPlateau):
            schedule |= {"interval": "epoch", "monitor": "val/loss", "strict": False}
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if not any(config.scheduler is scheduler for config in validation_plateaus(self.trainer)):
            super().lr_scheduler_step(scheduler, metric)

    def configure_callbacks(self) -> list[Callback]:
        attached = self.trainer.callbacks  # type: ignore[attr-defined]
        return [callback for callback in self.standard_callbacks if callback not in attached]

    def validation_score(self) -> float:
        """The last validation's `monitor`, with the sign at which higher is better."""
        score = self.history[-1].get(self.monitor)
        if score is None:
            return -math.inf
        if self._monitored.name == self.objective.metric:
            return self.objective.merit(score)
        return self._monitored.sign * score
