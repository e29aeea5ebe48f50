"""The LightningModule."""

import math
from dataclasses import asdict
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from permlab.errors import PermlabError
from permlab.nn import Predictor
from permlab.spec import Batch, rows_per_pass
from permlab.symmetry.snapshot import random_state, set_random_state
from permlab.training.reordering import reversed_rows, shuffled
from permlab.training.schedule import Plateau, learning_rate
from permlab.training.scoring import loss_of, metrics_of, outputs_for, settled_outputs_for
from permlab.training.settings import TrainingSettings


class Learner(LightningModule):
    """Trains a Predictor. Each validation adds a row to `history`; `self.log` on every step would be slow."""

    def __init__(self, predictor: Predictor, settings: TrainingSettings) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.predictor = predictor
        self.settings = settings
        self.plateau = Plateau()
        self.history: list[dict[str, float]] = []
        self.collected: list[tuple[Tensor, Tensor]] = []  # the outputs and targets of the last validation or test
        self._best_weights: dict[str, Tensor] | None = None
        self._random_state: dict[str, Any] | None = None
        self._losses: list[float] = []
        self._residuals: dict[str, float] = {}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        first, second = map(float, self.settings.betas)
        weights = list(self.predictor.parameters())
        fused = all(weight.is_floating_point() for weight in weights)
        return torch.optim.AdamW(weights, betas=(first, second), weight_decay=self.settings.weight_decay, fused=fused)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if isinstance(batch, list):
            return [self.transfer_batch_to_device(each, device, dataloader_idx) for each in batch]
        if device.type == "mps":  # it has no float64
            batch = (part.float() if part.dtype == torch.float64 else part for part in batch)
        return Batch(*(part.to(device) for part in batch))

    def on_train_start(self) -> None:
        if self._random_state:
            set_random_state(self._random_state)

    def training_step(self, batches: list[Batch]) -> None:
        """Take a step for each batch. Lightning's hooks cost a sixth of a small model's step, so several share them."""
        optimizer: Any = self.optimizers()
        (group,) = optimizer.param_groups
        for batch in batches:
            step, total = self.global_step, 0.0
            for part in batch.by_length():
                loss = loss_of(self.predictor(part.inputs, part.valid), part.target, self.predictor.spec)
                loss = loss if part is batch else loss * (part.rows / batch.rows)
                loss.backward()
                total += loss.item()
            self._losses.append(_finite(total, f"The loss at step {step + 1}"))
            if self.settings.gradient_clip_val:
                torch.nn.utils.clip_grad_norm_(
                    group["params"],
                    self.settings.gradient_clip_val,
                    foreach=True if self.device.type == "cpu" else None,
                )
            group["lr"] = learning_rate(self.settings, self.plateau, step)
            optimizer.step()
            for weight in group["params"]:
                weight.grad = None

    def on_validation_start(self) -> None:
        self.collected = []

    def validation_step(self, batch: Batch, index: int) -> None:
        outputs = outputs_for(self.predictor, batch)
        self.collected.append((outputs, batch.target.cpu()))
        if index == self.trainer.num_val_batches[0] // 2:  # batches may be sorted by length
            few = batch.select(slice(min(16, rows_per_pass(batch.valid.shape[1]))))
            for name, rows in (("permutation", shuffled(few)), ("reversal", reversed_rows(few))):
                change = (outputs_for(self.predictor, rows) - outputs[: few.rows]).abs().max()
                self._residuals[f"symmetry/{name}_residual"] = float(change) / self.predictor.spec.target_scale

    def on_validation_epoch_end(self) -> None:
        spec, patience = self.predictor.spec, self.settings.patience
        outputs, target = self.gathered()
        loss = _finite(float(loss_of(outputs, target, spec)), f"The validation loss at step {self.global_step}")
        metrics = metrics_of(outputs, target, spec)
        row = {"step": self.global_step, "train/loss": sum(self._losses) / len(self._losses), "val/loss": loss}
        self.history.append(row | {f"val/{name}": value for name, value in metrics.items()} | self._residuals)
        self._losses = []
        if patience:
            if self.plateau.observe(
                -loss if spec.regression else metrics["accuracy"], loss, self.global_step, patience
            ):
                self._best_weights = {name: value.clone() for name, value in self.predictor.state_dict().items()}
            self.trainer.should_stop = self.stopped_early

    @property
    def stopped_early(self) -> bool:
        return self.settings.patience is not None and self.plateau.stale >= self.settings.patience

    def on_train_end(self) -> None:
        if self._best_weights:
            self.predictor.load_state_dict(self._best_weights)
            self._best_weights = None

    def on_test_start(self) -> None:
        self.collected = []

    def test_step(self, batch: Batch) -> None:
        self.collected.append((settled_outputs_for(self.predictor, batch), batch.target.cpu()))

    def gathered(self) -> tuple[Tensor, Tensor]:
        outputs, targets = zip(*self.collected, strict=True)
        return torch.cat(outputs), torch.cat(targets)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["spec"] = asdict(self.predictor.spec)
        checkpoint["progress"] = {
            "history": self.history,
            "plateau": asdict(self.plateau),
            "best_weights": self._best_weights,
            "random_state": random_state(),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        progress = checkpoint["progress"]
        self.history, self.plateau = progress["history"], Plateau(**progress["plateau"])
        self._best_weights, self._random_state = progress["best_weights"], progress["random_state"]


def _finite(loss: float, what: str) -> float:
    if not math.isfinite(loss):
        raise PermlabError(
            f"{what} is {'NaN' if math.isnan(loss) else loss}: lower optimizer.lr or set trainer.gradient_clip_val=1, "
            "and check the model's outputs."
        )
    return loss
