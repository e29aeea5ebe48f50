"""The LightningModule."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

import torch
import torchmetrics
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from permlab.errors import PermlabError, SettingError, suggestion
from permlab.metric import Metric, monitored
from permlab.nn import Predictor
from permlab.objective import objective_of
from permlab.seeds import random_state, set_random_state
from permlab.spec import Batch, Spec
from permlab.training.divergence import diverged, raise_at_first_nan
from permlab.training.evaluation import outputs_for, residuals_of
from permlab.training.look_ahead import check_look_ahead
from permlab.training.losses import Loss, check_loss
from permlab.training.tally import Tally, check_metrics, new_mean
from permlab.training.users_data_module import as_batch, own_rows

_ADAMW = partial(AdamW, lr=3e-3, betas=(0.8, 0.98), weight_decay=0.0)


class Learner(LightningModule):
    """Trains `model`, whose outputs are as `spec` says, on batches of (inputs, valid, target) or (inputs, target).

    `metrics` maps names to torchmetrics metrics, which are logged as val/NAME and test/NAME beside the task's own
    scores. `loss` is called with logits and classes, or with standardised amounts. `monitor`, such as "val/f1", is
    the score behind `merit`.

    `optimizer` is called with the weights, and `scheduler` with the optimiser. A scheduler is stepped after each
    optimiser step, or for a plateau after each validation. Each validation is logged, and adds a row to `history`.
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
        given = model if isinstance(model, Predictor) else Predictor(model, spec)
        self.predictor = Predictor(given.model, spec, given.takes_valid)
        self.objective, self.loss, self.metrics = objective_of(spec), loss, dict((metrics or {}).items())
        check_metrics(self.metrics, spec)
        if loss is not None:
            check_loss(loss, spec)
        self.monitor = monitor or f"val/{self.objective.metric}"
        self._watched = self._metric_behind(self.monitor)
        self.make_optimizer, self.make_scheduler = optimizer, scheduler
        self.history: list[dict[str, float]] = []
        self._tally: Tally | None = None  # of the latest validation or test
        self._rows_left = math.inf  # of this process's own, in that stage
        self._first_gradient_is_nan = False
        self._losses: list[float] = []  # since the last validation
        self._residuals: dict[str, float] = {}
        self._random_state: dict[str, Any] | None = None

    def _metric_behind(self, monitor: str) -> Metric:
        known = [f"val/{name}" for name in dict.fromkeys(["loss", *self.objective.scores, *self.metrics])]
        if monitor not in known:
            raise SettingError(
                f"trainer.monitor={monitor} is not a score of this run.{suggestion(monitor, known)} Use one of "
                f"{', '.join(known)}, or add it to `metrics`."
            )
        metric = monitored(monitor, (Metric(name, each.higher_is_better) for name, each in self.metrics.items()))
        if metric.higher_is_better is None:
            raise SettingError(
                f"trainer.monitor={monitor} needs a direction: set `higher_is_better` in the metric's class, or "
                "`_higher_is_better_: true` or false in its YAML."
            )
        return metric

    def forward(self, inputs: Tensor, valid: Tensor | None = None) -> Tensor:
        return self.predictor(inputs, valid)

    def setup(self, stage: str) -> None:
        has_reals = (
            self.predictor.spec.features or self.predictor.spec.coordinates == "time" or not self.objective.has_classes
        )
        if has_reals and str(self.trainer.precision).endswith("16-true"):
            raise SettingError(
                f"precision={self.trainer.precision} would round inputs and targets before they are standardised: "
                "use a mixed precision."
            )

    def configure_optimizers(self) -> Any:
        optimizer = self.make_optimizer(self.parameters())
        if self.make_scheduler is None:
            return optimizer
        schedule = {"scheduler": self.make_scheduler(optimizer), "interval": "step"}
        if isinstance(schedule["scheduler"], ReduceLROnPlateau):
            schedule |= {"interval": "epoch", "monitor": "val/loss", "strict": False}
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        # A plateau is stepped with the validation, since Lightning skips it in an epoch that was resumed.
        if not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()

    def on_train_start(self) -> None:
        if self._random_state:
            set_random_state(self._random_state)
            if self.device.type == "cuda" and (was_on := self._random_state.get("gpu")) is not None:
                torch.cuda.set_rng_state(self._random_state["cuda"][was_on], self.device)  # it may be on another now
            self._random_state = None

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        batch, step = as_batch(batch).masked(), self.global_step + 1
        loss = self._loss_of(batch)
        self._losses.append(loss.item())
        if not math.isfinite(self._losses[-1]):
            raise_at_first_nan(partial(self._loss_of, batch))
            raise diverged(f"The loss at step {step}", self._losses[-1], self.global_step, self._first_gradient_is_nan)
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        if every and step % every == 0:  # the loggers take no other steps, and logging costs a fifth of one
            self.log("train/batch_loss", self._losses[-1])
        return loss

    def _loss_of(self, batch: Batch) -> Tensor:
        """The mean over the scored targets, so each piece counts by its share of them."""
        losses = []
        for part in batch.by_length():
            outputs = self.predictor(part.inputs, part.valid)
            target = part.target.to(outputs.device)
            if self.loss is not None and self.objective.count(target):
                loss = self.loss(*self.objective.for_loss(outputs, target))
            else:
                loss = self.objective.loss(outputs, target)
            if part is batch:
                return loss
            losses.append(loss * (self.objective.count(target) / max(1, self.objective.count(batch.target))))
        return sum(losses[1:], losses[0])

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        if self.global_step == 0 and self.trainer.precision != "16-mixed":  # whose first steps overflow on purpose
            gradients = (each.grad for each in self.parameters() if each.grad is not None and not each.grad.is_sparse)
            self._first_gradient_is_nan = not all(each.isfinite().all() for each in gradients)

    def on_train_epoch_end(self) -> None:
        if not self.trainer.enable_validation:
            self.log_dict(self._training_scores())

    def on_validation_start(self) -> None:
        self._start_counting(self.trainer.val_dataloaders)

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor] | None:
        batch = as_batch(batch)
        was_checked = self.history and self.trainer.state.fn == "fit"  # by this fit's first validation
        if batch.rows and batch_idx == 0 and not was_checked:
            check_look_ahead(self.predictor, batch)
        if batch.rows and not self.trainer.sanity_checking and batch_idx == self._middle_batch():
            self._residuals = residuals_of(self.predictor, batch)
        return self._count(batch, settled=False)

    def _middle_batch(self) -> int:
        """Batches may go by length, and the first rows be too short to reorder."""
        batches = self.trainer.num_val_batches[0]
        return int(batches) // 2 if math.isfinite(batches) else 0

    def on_validation_epoch_end(self) -> None:
        if self.trainer.sanity_checking:
            return
        scores = self._training_scores() | self._scores("val") | self._residuals
        if not math.isfinite(loss := scores["val/loss"]):
            step = self.global_step
            raise diverged(f"The validation loss at step {step}", loss, step, self._first_gradient_is_nan)
        self.log_dict(scores)
        if self.trainer.state.fn == "fit":
            defined = {name: value for name, value in scores.items() if math.isfinite(value)}
            self.history.append({"step": self.global_step} | defined)
            if isinstance(scheduler := self.lr_schedulers(), ReduceLROnPlateau):
                scheduler.step(scores["val/loss"] if scheduler.mode == "min" else self.merit())

    def merit(self) -> float:
        """The last validation's `monitor`, such that higher is better."""
        score = self.history[-1].get(self.monitor)
        if score is None:
            return -math.inf
        return (
            self.objective.merit(score) if self._watched.name == self.objective.metric else self._watched.sign * score
        )

    def on_test_start(self) -> None:
        self._start_counting(self.trainer.test_dataloaders)

    def test_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor] | None:
        batch = as_batch(batch)
        if batch.rows:
            check_look_ahead(self.predictor, batch)
        return self._count(batch, settled=True)

    def on_test_epoch_end(self) -> None:
        self.log_dict(self._scores("test"))

    def predict_step(self, batch: Batch, batch_idx: int) -> Tensor:
        return outputs_for(self.predictor, as_batch(batch))

    @property
    def tally(self) -> Tally:
        """Of the last validation or test."""
        if self._tally is None:
            raise PermlabError("There are no scores yet: validate or test first.")
        return self._tally

    def _start_counting(self, loader: Any) -> None:
        self._tally = Tally(self.predictor.spec, self.metrics, self.loss, self._counting_device())
        self._rows_left = own_rows(loader)

    def _counting_device(self) -> torch.device:
        """Processes on GPUs can exchange only what is there."""
        return self.device if self.trainer.world_size > 1 else torch.device("cpu")

    def _count(self, batch: Batch, settled: bool) -> dict[str, Tensor] | None:
        """What callbacks get: the mean loss, and an answer and a target for all that is scored."""
        rows = int(min(batch.rows, self._rows_left))
        self._rows_left -= rows
        if not rows:
            return None
        marks = self.tally.add(self.predictor, Batch(*(part[:rows] for part in batch)), settled)
        if marks.loss.isnan().any():
            raise_at_first_nan(partial(outputs_for, self.predictor, batch))
        found = {"loss": torch.tensor(marks.mean(marks.loss)), "answers": marks.answer, "targets": marks.target}
        spec = self.predictor.spec
        return found if spec.per_element or spec.ranking else found | {"outputs": marks.signature}

    def _scores(self, stage: str) -> dict[str, float]:
        return {f"{stage}/{name}": value for name, value in self.tally.scores().items()}

    def _training_scores(self) -> dict[str, float]:
        losses, self._losses = self._losses, []
        if not losses:
            return {}
        mean = new_mean().to(self._counting_device())
        mean.update(torch.tensor(losses, dtype=torch.float64, device=mean.device))
        return {
            "train/loss": float(mean.compute()),
            "train/lr": float(self.trainer.optimizers[0].param_groups[0]["lr"]),
        }

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        state = random_state() | {"gpu": self.device.index if self.device.type == "cuda" else None}
        checkpoint["spec"] = asdict(self.predictor.spec)
        checkpoint["progress"] = {"history": self.history, "losses": self._losses, "random_state": state}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self._trainer and self.trainer.state.fn == "fit":
            progress = checkpoint["progress"]
            self.history, self._losses = progress["history"], progress.get("losses", [])
            self._random_state = progress["random_state"]
