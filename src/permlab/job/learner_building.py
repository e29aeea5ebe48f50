"""From a run's config to its LightningModule: the optimiser, the schedule, the loss and the metrics."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchmetrics

from permlab.data import Splits
from permlab.errors import SettingError
from permlab.nn import Predictor
from permlab.runs.plan import Plan
from permlab.runs.plugins import locate
from permlab.spec import UNSCORED, Spec
from permlab.targets import build, parameters_of
from permlab.training import Learner
from permlab.training.fitting import TrainerSettings
from permlab.training.losses import Loss
from permlab.training.metrics import misfit

_MOST_ROWS_COUNTED = 100_000


def build_learner(plan: Plan, predictor: Predictor, splits: Splits, settings: TrainerSettings) -> Learner:
    return Learner(
        predictor,
        splits.spec,
        optimizer=_optimizer(plan, settings, predictor),
        scheduler=_scheduler(plan, settings),
        metrics=build_metrics(plan.config, splits.spec),
        loss=_loss(plan.config, splits),
        monitor=settings.monitor,
    )


def build_metrics(config: dict[str, Any], spec: Spec) -> dict[str, torchmetrics.Metric]:
    metrics, known = {}, {"spec": spec, "num_classes": spec.outputs, "task": "multiclass"}
    for name, node in (config.get("metrics") or {}).items():
        if node is None:
            continue
        setting = f"metrics.{name}"
        if spec.regression and {"num_classes", "task"} & parameters_of(locate(node["_target_"], setting)).keys():
            raise SettingError(misfit(setting, spec, "it counts classes"))
        metrics[name] = build(node, setting, config["seed"], known)
        if "_higher_is_better_" in node:  # torchmetrics forbids setting it in the usual way
            object.__setattr__(metrics[name], "higher_is_better", node["_higher_is_better_"])
    return metrics


def _loss(config: dict[str, Any], splits: Splits) -> Loss | None:
    if not (node := config.get("loss")):
        return None
    known: dict[str, Any] = {"spec": splits.spec, "num_classes": splits.spec.outputs}
    if "class_counts" in parameters_of(locate(node["_target_"], "loss")):
        if splits.spec.regression:
            raise SettingError(misfit("loss", splits.spec, "it weighs classes"))
        known["class_counts"] = _class_counts(splits)
    # A YAML has no tensors, and torch's losses take their weights as nothing else.
    if isinstance(node.get("weight"), list):
        node = node | {"weight": torch.tensor(node["weight"]).float()}
    return build(node, "loss", config["seed"], known)


def _class_counts(splits: Splits) -> list[int]:
    """In one pass over the training rows."""
    counts, left = torch.zeros(splits.spec.outputs, dtype=torch.long), min(splits.train_rows, _MOST_ROWS_COUNTED)
    for batch in splits.train(0):
        target = batch.masked().target[:left]
        counts += target[target != UNSCORED].bincount(minlength=len(counts))
        if (left := left - batch.rows) <= 0:
            break
    return counts.tolist()


def _optimizer(plan: Plan, settings: TrainerSettings, predictor: Predictor) -> Callable[[Any], Any]:
    node = {name: value for name, value in plan.config["optimizer"].items() if name != "warmup"}  # the scheduler's
    if isinstance(node.get("betas"), list):
        node["betas"] = tuple(map(float, node["betas"]))
    # Lightning cannot clip a fused optimiser's gradients in mixed precision.
    fused = settings.precision.endswith("true") and all(map(torch.is_floating_point, predictor.parameters()))
    return partial(_build_for, node, "optimizer", {"fused": fused})


def _scheduler(plan: Plan, settings: TrainerSettings) -> Callable[[Any], Any]:
    node, warmup = plan.config["scheduler"], plan.config["optimizer"]["warmup"]
    if "warmup" in parameters_of(locate(node["_target_"], "scheduler")) and node.get("warmup") is None:
        node = node | {"warmup": warmup}
    elif "optimizer.warmup" in plan.changed:
        raise SettingError("optimizer.warmup cannot be obeyed, as the scheduler takes no `warmup` or has its own.")
    known = {"steps": settings.max_steps, "warmup": warmup, "patient": bool(settings.patience)}
    return partial(_build_for, node, "scheduler", known)


def _build_for(node: dict[str, Any], setting: str, known: dict[str, Any], first_argument: Any) -> Any:
    return build(node | {"_args_": [first_argument]}, setting, None, known)
