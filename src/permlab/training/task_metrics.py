"""Counting the scores of some rows with torchmetrics, which also adds up those of several processes."""

import copy
import math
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
from permlab.training.losses import Loss
from permlab.training.metrics import BalancedAccuracy, check_kinds, inputs_for, mismatch_message
from permlab.training.outputs import outputs_for, pieces_of, raise_at_first_nan

Metrics = Mapping[str, torchmetrics.Metric]
_TRIAL_ROWS = 37
_MOST_OUTPUTS = 2**22  # of a constant answer, that are held at once


def new_mean() -> torchmetrics.Metric:
    """By default NaN would be dropped, which hides that a model has diverged. "disable" would drop the weights."""
    return torchmetrics.MeanMetric(nan_strategy=math.nan).set_dtype(torch.float64)


# For each built-in score: how to make its metric for a number of classes, and the arguments of its `update`.
_COUNTERS: dict[str, tuple[Callable[[int], torchmetrics.Metric], Callable[[RowResults], tuple[Tensor, ...]]]] = {
    "loss": (lambda _: new_mean(), lambda rows: (rows.loss, rows.scored)),
    "bits": (lambda _: new_mean(), lambda rows: (rows.loss / math.log(2), rows.scored)),
    "exact_match": (lambda _: new_mean(), lambda rows: (rows.score == 1, rows.scored > 0)),
    "accuracy": (
        lambda classes: MulticlassAccuracy(classes, average="micro", validate_args=False),
        lambda rows: (rows.answer, rows.target),
    ),
    "balanced_accuracy": (BalancedAccuracy, lambda rows: (rows.answer, rows.target)),
    "ndcg": (lambda _: new_mean(), lambda rows: (rows.score,)),
    "hit_rate": (lambda _: new_mean(), lambda rows: (rows.score > 0,)),
    "mrr": (lambda _: new_mean(), lambda rows: (1 / rows.signature[:, 0],)),
    "mae": (lambda _: torchmetrics.MeanAbsoluteError(), lambda rows: (rows.answer, rows.target)),
}


class TaskMetrics:
    """The scores of one pass over some rows: the loss, the task's own scores and `metrics`.

    A task with an output for each element always reports plain cross-entropy, whatever `loss` is. With `is_test`, near
    ties between classes are decided in float64. Only the first `rows` count.
    """

    def __init__(
        self,
        spec: Spec,
        metrics: Metrics | None = None,
        loss: Loss | None = None,
        device: torch.device | str = "cpu",
        is_test: bool = False,
        rows: float = math.inf,
    ) -> None:
        self.batches = 0  # that `step` was given
        self._spec = spec
        self._objective = objective_of(spec)
        self._device = device
        self._is_test = is_test
        self._rows_left = rows
        own = self._objective.scores
        # In float32, an accuracy could round to above its ceiling.
        self._own = {
            name: _COUNTERS[name][0](spec.outputs).set_dtype(torch.float64).to(device) for name in ("loss", *own)
        }
        self._chosen = {name: fresh_copy(each).to(device) for name, each in (metrics or {}).items() if name not in own}
        self._loss = None if "loss" in own else loss
        if isinstance(self._loss, nn.Module):
            self._loss = copy.deepcopy(self._loss).cpu().double()
        self._results: list[RowResults] = []

    def step(self, predictor: Predictor, batch: Batch) -> dict[str, Tensor] | None:
        """Score a batch. Return what callbacks get: the mean loss, and the scored answers with their targets."""
        self.batches += 1
        rows = int(min(batch.rows, self._rows_left))
        self._rows_left -= rows
        if not rows:
            return None
        pieces = pieces_of(predictor, Batch(*(part[:rows] for part in batch)), break_ties=self._is_test)
        results = RowResults.joined([self.update(outputs, target) for outputs, target in pieces])
        if results.loss.isnan().any():
            raise_at_first_nan(partial(outputs_for, predictor, batch))
        found = {"loss": torch.tensor(results.mean(results.loss)), "answers": results.answer, "targets": results.target}
        return found if self._spec.per_element or self._spec.ranking else found | {"outputs": results.signature}

    def update(self, outputs: Tensor, target: Tensor) -> RowResults:
        results = self._objective.row_results(outputs, target)
        if self._loss:
            loss = self._loss(*self._objective.for_loss(outputs.double(), target))
            results = results._replace(loss=loss.expand(len(target)))
        for name, counter in self._own.items():
            counter.update(*(part.to(self._device) for part in _as_exact(_COUNTERS[name][1](results))))
        if self._chosen and len(results.target):
            scored, true = (part.to(self._device) for part in self._objective.scored(outputs, target))
            for metric in self._chosen.values():
                metric.update(*inputs_for(metric, scored, true, self._spec.positive))
        self._results.append(results)
        return results

    def row_results(self) -> RowResults:
        """Of this process's rows."""
        return RowResults.joined(self._results)

    def scores(self, prefix: str = "") -> dict[str, float]:
        return {prefix + name: float(metric.compute()) for name, metric in (self._own | self._chosen).items()}


def values_and_weights(name: str, rows: RowResults) -> tuple[Tensor, Tensor]:
    """A value and a weight for each row, whose weighted mean is the built-in score `name`."""
    if name == "balanced_accuracy":
        return rows.score, 1 / rows.target.bincount()[rows.target]
    if name in ("accuracy", "mae"):
        return rows.score, rows.scored
    values, *weights = _COUNTERS[name][1](rows)
    return values, weights[0] if weights else rows.scored


def monitored_metric(monitor: str, objective: Objective, metrics: Metrics) -> Metric:
    """The metric behind a name such as val/f1. Raise SettingError if there is none, or if it has no direction."""
    known = [f"val/{name}" for name in dict.fromkeys(["loss", *objective.scores, *metrics])]
    if monitor not in known:
        raise SettingError(
            f"trainer.monitor={monitor} is not a score of this run.{suggestion(monitor, known)} Use one of "
            f"{', '.join(known)}, or add it to `metrics`."
        )
    metric = monitored(monitor, (Metric(name, each.higher_is_better) for name, each in metrics.items()))
    if metric.higher_is_better is None:
        raise SettingError(
            f"trainer.monitor={monitor} needs a direction: set `higher_is_better` in the metric's class, or "
            "`_higher_is_better_: true` or false in its YAML."
        )
    return metric


def _as_exact(parts: Iterable[Tensor]) -> list[Tensor]:
    return [part if part.dtype == torch.long else part.double() for part in parts]


def fresh_copy(metric: torchmetrics.Metric) -> torchmetrics.Metric:
    clone = metric.clone()
    clone.reset()
    return clone


def _score(metric: torchmetrics.Metric, pieces: Iterable[tuple[Tensor, Tensor]], spec: Spec) -> Tensor:
    """On the CPU and in this process alone, for pieces of scored outputs and their targets."""
    metric = fresh_copy(metric).cpu()
    metric.sync_on_compute = metric._to_sync = False
    with warnings.catch_warnings(action="ignore"):  # of classes that these rows lack
        for outputs, target in pieces:
            metric.update(*inputs_for(metric, outputs, target, spec.positive))
        return metric.compute()


def check_metrics(metrics: Metrics, spec: Spec) -> None:
    """Try each on made-up rows, so that one that does not fit the task is refused before training."""
    check_kinds(metrics, spec)
    objective, source = objective_of(spec), torch.Generator().manual_seed(0)
    outputs = 1 + torch.rand(_TRIAL_ROWS, spec.outputs, generator=source, dtype=torch.float64)
    target = 1 + torch.rand(_TRIAL_ROWS, generator=source, dtype=torch.float64)
    if objective.has_classes:  # skewed and partly right, so that different means differ
        target = ((target - 1) ** 2 * min(spec.outputs, 5)).long()
        outputs[::2] += nn.functional.one_hot(target[::2], spec.outputs)
    rows = (outputs[:, None], target[:, None]) if spec.per_element else (outputs, target)
    for name, metric in metrics.items():
        try:
            score = _score(metric, [objective.scored(*rows)], spec)
        except Exception as error:
            raise SettingError(mismatch_message(f"metrics.{name}", spec, describe(error))) from error
        if not isinstance(score, Tensor | float | int) or torch.as_tensor(score).numel() != 1:
            raise SettingError(f"metrics.{name} must give one number. For a mean over classes, set `average: macro`.")
        if _clashes_with_built_in(name, score, objective.row_results(*rows), spec):
            raise SettingError(f"metrics.{name}: permlab stores another score under that name. Give this one its own.")


def _clashes_with_built_in(name: str, score: Tensor, rows: RowResults, spec: Spec) -> bool:
    """Return True if a metric that gave `score` on `rows` has the name of a built-in score, and another meaning."""
    if name not in objective_of(spec).scores:
        is_packaged = name in ("balanced_accuracy", "ndcg", "hit_rate") or (spec.ranking and name == "accuracy")
        return name in BUILT_IN and not is_packaged
    make_metric, update_arguments = _COUNTERS[name]
    built_in = make_metric(spec.outputs)
    built_in.sync_on_compute = built_in._to_sync = False
    built_in.update(*_as_exact(update_arguments(rows)))
    return not math.isclose(built_in.compute(), score, rel_tol=1e-4)


def with_chance(name: str, metric: torchmetrics.Metric, spec: Spec, target: Tensor) -> Metric:
    """Its chance level is the better score of two constant answers for these scored targets.

    They are the mean and the median, or the class frequencies and their inverses.
    """
    if spec.regression:
        target = target.double()
        answers = [target.mean(), target.median()]
    else:
        shares = (target.bincount(minlength=spec.outputs).double() / len(target)).clamp(min=1e-12)
        answers = [shares.log(), -shares.log()]
    parts = target.split(max(1, _MOST_OUTPUTS // spec.outputs))
    scores = [
        float(_score(metric, ((answer.expand(len(part), *answer.shape), part) for part in parts), spec))
        for answer in answers
    ]
    found = Metric(name, metric.higher_is_better)
    defined = [] if metric.higher_is_better is None else filter(math.isfinite, scores)
    return replace(found, chance=max(defined, key=lambda score: found.sign * score, default=None))
