"""Computing a task's scores with torchmetrics, and checking that the chosen metrics and loss fit the task."""

import copy
import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial

import torch
import torchmetrics
from torch import Tensor, nn
from torchmetrics.classification import MulticlassAccuracy

from permlab.errors import SettingError, describe, suggestion
from permlab.nn import Predictor
from permlab.scoring.metrics import BUILT_IN, Metric, monitored
from permlab.scoring.objective import Objective, RowResults, objective_of
from permlab.spec import Batch, Spec
from permlab.training.metrics import BalancedAccuracy
from permlab.training.outputs import outputs_for, outputs_in_chunks, raise_at_first_nan

Loss = Callable[[Tensor, Tensor], Tensor]
Metrics = Mapping[str, torchmetrics.Metric]

# These are computed from predictions and targets. Every other built-in score is a weighted mean over rows.
_METRICS_OF_PREDICTIONS: dict[str, Callable[[int], torchmetrics.Metric]] = {
    "accuracy": partial(MulticlassAccuracy, average="micro", validate_args=False),
    "balanced_accuracy": BalancedAccuracy,
    "mae": lambda outputs: torchmetrics.MeanAbsoluteError(),
}
_METRIC_NAME = re.compile(r"[A-Za-z][\w-]*")
_RESERVED_NAMES = ("score", "ceiling", "related_share")
_RESERVED_ENDINGS = ("_shuffled", "_without_copies")
_CHECK_ROWS = 37
_MAX_OUTPUTS_IN_MEMORY = 2**22


class TaskMetrics:
    """Accumulates the loss, the task's built-in scores and the chosen metrics over one validation or test.

    Under DDP, `scores` covers the rows of all processes.

    Args:
        spec: The task's shape.
        metrics: The chosen metrics by name. They are copied, and the originals are never updated.
        loss: The chosen loss. A task with an output for each element reports plain cross-entropy instead.
        device: Where the metrics keep their states.
        is_test: Whether to decide near ties between classes in float64.
        max_rows: Rows after this many are ignored.
    """

    def __init__(
        self,
        spec: Spec,
        metrics: Metrics | None = None,
        loss: Loss | None = None,
        device: torch.device | str = "cpu",
        is_test: bool = False,
        max_rows: float = math.inf,
    ) -> None:
        self.batches_seen = 0
        self._spec = spec
        self._objective = objective_of(spec)
        self._device = device
        self._is_test = is_test
        self._rows_left = max_rows
        self._results: list[RowResults] = []

        built_in = self._objective.scores
        self._built_in = {}
        for name in ("loss", *built_in):
            metric = _METRICS_OF_PREDICTIONS[name](spec.outputs) if name in _METRICS_OF_PREDICTIONS else new_mean()
            # In float32, an accuracy could be rounded to above its ceiling.
            self._built_in[name] = metric.set_dtype(torch.float64).to(device)
        self._chosen = {
            name: fresh_copy(metric).to(device) for name, metric in (metrics or {}).items() if name not in built_in
        }
        self._loss = None if "loss" in built_in else loss
        if isinstance(self._loss, nn.Module):
            self._loss = copy.deepcopy(self._loss).cpu().double()

    def step(self, predictor: Predictor, batch: Batch) -> dict[str, Tensor] | None:
        """Score a batch, and return the step output for callbacks: the mean loss, the predictions and the targets."""
        self.batches_seen += 1
        rows = int(min(batch.rows, self._rows_left))
        self._rows_left -= rows
        if not rows:
            return None
        chunks = outputs_in_chunks(predictor, Batch(*(tensor[:rows] for tensor in batch)), break_ties=self._is_test)
        results = RowResults.joined([self.update(outputs, target) for outputs, target in chunks])
        if results.loss.isnan().any():
            raise_at_first_nan(partial(outputs_for, predictor, batch))
        output = {
            "loss": torch.tensor(results.mean(results.loss)),
            "answers": results.answer,
            "targets": results.target,
        }
        if not (self._spec.per_element or self._spec.ranking):  # for those, the outputs are too large to keep
            output["outputs"] = results.kept_outputs
        return output

    def update(self, outputs: Tensor, target: Tensor) -> RowResults:
        """Add a model's outputs and their targets to every score."""
        objective = self._objective
        device = self._device
        results = objective.row_results(outputs, target)
        if self._loss:
            loss = self._loss(*objective.for_loss(outputs.double(), target))
            results = results._replace(loss=loss.expand(len(target)))
        for name, metric in self._built_in.items():
            if name in _METRICS_OF_PREDICTIONS:
                metric.update(results.answer.to(device), results.target.to(device))
            else:
                metric.update(*(tensor.to(device, torch.float64) for tensor in values_and_weights(name, results)))
        if self._chosen and len(results.target):
            scored_outputs, scored_target = objective.scored(outputs, target)
            for metric in self._chosen.values():
                update_metric(metric, scored_outputs.to(device), scored_target.to(device), self._spec)
        self._results.append(results)
        return results

    def row_results(self) -> RowResults:
        """Return the per-row results of this process's rows."""
        return RowResults.joined(self._results)

    def scores(self, prefix: str = "") -> dict[str, float]:
        return {prefix + name: float(metric.compute()) for name, metric in (self._built_in | self._chosen).items()}


def new_mean() -> torchmetrics.Metric:
    """Return a MeanMetric that keeps NaN. By default NaN is dropped, which would hide that a model diverged."""
    return torchmetrics.MeanMetric(nan_strategy=math.nan).set_dtype(torch.float64)  # "disable" would ignore weights


def values_and_weights(name: str, rows: RowResults) -> tuple[Tensor, Tensor]:
    """Return a value and a weight for each row, whose weighted mean is the built-in score `name`."""
    if name == "balanced_accuracy":
        return rows.score, 1 / rows.target.bincount()[rows.target]
    if name == "exact_match":
        return rows.score == 1, rows.scored > 0
    values = {
        "loss": rows.loss,
        "bits": rows.loss / math.log(2),
        "hit_rate": rows.score > 0,
        "mrr": 1 / rows.kept_outputs[:, 0],  # for a ranking, the first is the true item's rank
    }
    return values.get(name, rows.score), rows.scored


def is_binary(metric: torchmetrics.Metric) -> bool:
    """Return True for a metric of one positive class, which torchmetrics marks only by its class names."""
    return any(base.__name__.startswith("Binary") for base in type(metric).__mro__)


def update_metric(metric: torchmetrics.Metric, outputs: Tensor, target: Tensor, spec: Spec) -> None:
    """Update a metric with predicted values, or with logits converted to probabilities.

    Given logits, torchmetrics would guess for each batch whether they are probabilities already.
    """
    if not spec.regression:
        outputs = outputs.double().softmax(1)
    if is_binary(metric):
        outputs = outputs[:, spec.positive]
        target = (target == spec.positive).long()
    metric.update(outputs, target)


def fresh_copy(metric: torchmetrics.Metric) -> torchmetrics.Metric:
    clone = metric.clone()
    clone.reset()
    return clone


def _compute_locally(metric: torchmetrics.Metric, chunks: Iterable[tuple[Tensor, Tensor]], spec: Spec) -> Tensor:
    """Compute a metric over (outputs, target) chunks, on the CPU and without waiting for other processes."""
    metric = fresh_copy(metric).cpu()
    metric.sync_on_compute = metric._to_sync = False
    with warnings.catch_warnings(action="ignore"):  # torchmetrics warns of classes that these rows lack
        for outputs, target in chunks:
            update_metric(metric, outputs, target, spec)
        return metric.compute()


def with_chance(name: str, metric: torchmetrics.Metric, spec: Spec, target: Tensor) -> Metric:
    """Describe a metric with its chance level, which is the better score of two constant predictions of `target`.

    The two are the mean and the median for regression, and otherwise the class frequencies and their inverses.
    """
    if spec.regression:
        target = target.double()
        constants = [target.mean(), target.median()]
    else:
        frequencies = (target.bincount(minlength=spec.outputs).double() / len(target)).clamp(min=1e-12)
        constants = [frequencies.log(), -frequencies.log()]
    target_chunks = target.split(max(1, _MAX_OUTPUTS_IN_MEMORY // spec.outputs))
    scores = []
    for constant in constants:
        chunks = ((constant.expand(len(chunk), *constant.shape), chunk) for chunk in target_chunks)
        scores.append(float(_compute_locally(metric, chunks, spec)))

    description = Metric(name, metric.higher_is_better)
    if metric.higher_is_better is None:
        return description
    best = max if metric.higher_is_better else min
    return replace(description, chance=best(filter(math.isfinite, scores), default=None))


# Checks before training


def task_mismatch(setting: str, spec: Spec, reason: str) -> SettingError:
    """Return the error for a metric or a loss that cannot score this task."""
    targets = "numbers" if spec.regression else f"{spec.outputs} classes"
    return SettingError(f"{setting} does not fit this task, whose targets are {targets} ({reason}). Choose another.")


def monitored_metric(monitor: str, objective: Objective, metrics: Metrics) -> Metric:
    """Return the metric that a name such as val/f1 stands for. Raise SettingError if it cannot be monitored."""
    known = [f"val/{name}" for name in dict.fromkeys(["loss", *objective.scores, *metrics])]
    if monitor not in known:
        raise SettingError(
            f"trainer.monitor={monitor} is not a score of this run.{suggestion(monitor, known)} Use one of "
            f"{', '.join(known)}, or add the metric with metrics=."
        )
    metric = monitored(monitor, (Metric(name, chosen.higher_is_better) for name, chosen in metrics.items()))
    if metric.higher_is_better is None:
        raise SettingError(
            f"trainer.monitor={monitor}: the metric does not say whether higher is better. Set `higher_is_better` in "
            "its class, or `_higher_is_better_` in its YAML, to true or false."
        )
    return metric


def check_metric(name: str, metric: torchmetrics.Metric, spec: Spec) -> None:
    """Try a metric on made-up rows, and raise SettingError if it or its name does not fit the task."""
    setting = f"metrics.{name}"
    kind = type(metric).__name__
    if not isinstance(metric, torchmetrics.Metric):
        raise SettingError(f"{setting} is a {kind}: make it a torchmetrics.Metric.")
    if not _METRIC_NAME.fullmatch(name) or name in _RESERVED_NAMES or name.endswith(_RESERVED_ENDINGS):
        raise SettingError(f"{setting}: that name is reserved or invalid. Choose another, of letters, digits and _.")
    if is_binary(metric):
        fits = not spec.regression and spec.outputs == 2
    else:
        fits = not (spec.regression and hasattr(metric, "num_classes"))
    if not fits:
        raise task_mismatch(setting, spec, f"it is a {kind}")

    objective = objective_of(spec)
    outputs, target = _made_up_outputs(spec)
    try:
        score = _compute_locally(metric, [objective.scored(outputs, target)], spec)
    except Exception as error:
        raise task_mismatch(setting, spec, describe(error)) from error
    if not isinstance(score, Tensor | float | int) or torch.as_tensor(score).numel() != 1:
        raise SettingError(f"{setting} must give one number. For a mean over classes, set `average: macro`.")

    # A metric may share the name of a built-in score only if it means the same.
    if name in objective.scores:
        values, weights = values_and_weights(name, objective.row_results(outputs, target))
        clashes = not math.isclose((values * weights).sum() / weights.sum(), score, rel_tol=1e-4)
    else:
        is_packaged = name in ("balanced_accuracy", "ndcg", "hit_rate") or (spec.ranking and name == "accuracy")
        clashes = name in BUILT_IN and not is_packaged
    if clashes:
        raise SettingError(f"{setting}: permlab stores another score under that name. Rename this metric.")


def _made_up_outputs(spec: Spec) -> tuple[Tensor, Tensor]:
    """Return outputs and targets. Classes are imbalanced and partly right, so that micro and macro averages differ."""
    generator = torch.Generator().manual_seed(0)
    outputs = 1 + torch.rand(_CHECK_ROWS, spec.outputs, generator=generator, dtype=torch.float64)
    uniform = torch.rand(_CHECK_ROWS, generator=generator, dtype=torch.float64)
    if spec.regression:
        return outputs, 1 + uniform
    target = (uniform**2 * min(spec.outputs, 5)).long()
    outputs[::2] += nn.functional.one_hot(target[::2], spec.outputs)
    return (outputs[:, None], target[:, None]) if spec.per_element else (outputs, target)


@torch.no_grad()
def check_loss(loss: Loss, spec: Spec) -> None:
    """Raise SettingError unless the loss is a mean that is lowest for right predictions.

    Many of torch's losses accept the wrong kind of target without an error.
    """
    if spec.regression:
        target = torch.tensor([-1.0, 0.5, 2.0])
        right = target
        wrong = [target + 1, target - 1]
    else:
        rows = 2 if spec.outputs == 3 else 3  # not the number of classes, so that no shapes broadcast by accident
        target = torch.arange(rows) % spec.outputs
        right = 5 * nn.functional.one_hot(target, spec.outputs).float()
        wrong = [-right] if spec.outputs > 1 else []
    try:
        right_loss = loss(right, target)
        wrong_losses = [loss(outputs, target) for outputs in wrong]
        doubled_losses = [loss(torch.cat([outputs, outputs]), target.repeat(2)) for outputs in wrong]
    except Exception as error:
        raise task_mismatch("loss", spec, describe(error)) from error

    not_a_mean = SettingError("loss: it must give one number, the mean over the targets. Set `reduction: mean`.")
    if not isinstance(right_loss, Tensor) or right_loss.ndim:
        raise not_a_mean
    for wrong_loss, doubled_loss in zip(wrong_losses, doubled_losses, strict=True):
        if not right_loss + 1e-6 < wrong_loss:
            raise task_mismatch("loss", spec, "it is no lower for right predictions than for wrong ones")
        if not torch.isclose(doubled_loss, wrong_loss, rtol=0.1):  # a sum doubles with the rows
            raise not_a_mean
    if isinstance(loss, nn.NLLLoss):
        raise SettingError("loss: NLLLoss takes log-probabilities, but models give logits. Use loss=cross_entropy.")
