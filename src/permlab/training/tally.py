"""Counting the scores of some rows with torchmetrics, which also adds up those of several processes."""

import copy
import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import torch
import torchmetrics
from torch import Tensor, nn
from torchmetrics.classification import MulticlassAccuracy

from permlab.errors import SettingError, describe
from permlab.metric import BUILT_IN, Metric
from permlab.nn import Predictor
from permlab.objective import Marks, objective_of
from permlab.spec import Batch, Spec
from permlab.training.evaluation import pieces_of
from permlab.training.losses import Loss
from permlab.training.metrics import BalancedAccuracy, check_kinds, misfit, predictions_for

Metrics = Mapping[str, torchmetrics.Metric]
_TRIAL_ROWS = 37
_MOST_OUTPUTS = 2**22  # of a constant answer, that are held at once


def new_mean() -> torchmetrics.Metric:
    """By default NaN would be dropped, which hides that a model has diverged. "disable" would drop the weights."""
    return torchmetrics.MeanMetric(nan_strategy=math.nan).set_dtype(torch.float64)


# For each built-in score: its counter for a number of classes, and what that is told of some rows.
_COUNTERS: dict[str, tuple[Callable[[int], torchmetrics.Metric], Callable[[Marks], tuple[Tensor, ...]]]] = {
    "loss": (lambda _: new_mean(), lambda marks: (marks.loss, marks.scored)),
    "bits": (lambda _: new_mean(), lambda marks: (marks.loss / math.log(2), marks.scored)),
    "exact_match": (lambda _: new_mean(), lambda marks: (marks.score == 1, marks.scored > 0)),
    "accuracy": (
        lambda classes: MulticlassAccuracy(classes, average="micro", validate_args=False),
        lambda marks: (marks.answer, marks.target),
    ),
    "balanced_accuracy": (BalancedAccuracy, lambda marks: (marks.answer, marks.target)),
    "ndcg": (lambda _: new_mean(), lambda marks: (marks.score,)),
    "hit_rate": (lambda _: new_mean(), lambda marks: (marks.score > 0,)),
    "mrr": (lambda _: new_mean(), lambda marks: (1 / marks.signature[:, 0],)),
    "mae": (lambda _: torchmetrics.MeanAbsoluteError(), lambda marks: (marks.answer, marks.target)),
}


class Tally:
    """The loss, the task's own scores and `metrics`. Where the loss is one of the task's own, it is not `loss`."""

    def __init__(
        self, spec: Spec, metrics: Metrics | None = None, loss: Loss | None = None, device: torch.device | str = "cpu"
    ) -> None:
        self._objective, self._device = objective_of(spec), device
        own = self._objective.scores
        # In float32, an accuracy could round to above its ceiling.
        self._own = {
            name: _COUNTERS[name][0](spec.outputs).set_dtype(torch.float64).to(device) for name in ("loss", *own)
        }
        self._chosen = {name: _fresh(each).to(device) for name, each in (metrics or {}).items() if name not in own}
        self._loss = None if "loss" in own else loss
        if isinstance(self._loss, nn.Module):
            self._loss = copy.deepcopy(self._loss).cpu().double()
        self._marks: list[Marks] = []

    def add(self, predictor: Predictor, batch: Batch, settled: bool = False) -> Marks:
        """`settled` decides near ties between classes in float64."""
        return Marks.joined([self.add_outputs(*piece) for piece in pieces_of(predictor, batch, settled)])

    def add_outputs(self, outputs: Tensor, target: Tensor) -> Marks:
        marks = self._objective.marks(outputs, target)
        if self._loss:
            loss = self._loss(*self._objective.for_loss(outputs.double(), target))
            marks = marks._replace(loss=loss.expand(len(target)))
        for name, counter in self._own.items():
            counter.update(*(part.to(self._device) for part in _as_exact(_COUNTERS[name][1](marks))))
        if self._chosen and len(marks.target):
            scored, true = (part.to(self._device) for part in self._objective.scored(outputs, target))
            for metric in self._chosen.values():
                metric.update(predictions_for(metric, scored), true)
        self._marks.append(marks)
        return marks

    def marks(self) -> Marks:
        """Of this process's rows."""
        return Marks.joined(self._marks)

    def scores(self) -> dict[str, float]:
        return {name: float(metric.compute()) for name, metric in (self._own | self._chosen).items()}


def _as_exact(parts: Iterable[Tensor]) -> list[Tensor]:
    return [part if part.dtype == torch.long else part.double() for part in parts]


def _fresh(metric: torchmetrics.Metric) -> torchmetrics.Metric:
    clone = metric.clone()
    clone.reset()
    return clone


def _score(metric: torchmetrics.Metric, pieces: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """On the CPU and in this process alone, for pieces of scored outputs and their targets."""
    metric = _fresh(metric).cpu()
    metric.sync_on_compute = metric._to_sync = False
    with warnings.catch_warnings(action="ignore"):  # of classes that these rows lack
        for outputs, target in pieces:
            metric.update(predictions_for(metric, outputs), target)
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
            score = _score(metric, [objective.scored(*rows)])
        except Exception as error:
            raise SettingError(misfit(f"metrics.{name}", spec, describe(error))) from error
        if not isinstance(score, Tensor | float | int) or torch.as_tensor(score).numel() != 1:
            raise SettingError(f"metrics.{name} must give one number. For a mean over classes, set `average: macro`.")
        if name in objective.scores:
            make, told = _COUNTERS[name]
            counter = make(spec.outputs)
            counter.sync_on_compute = counter._to_sync = False
            counter.update(*_as_exact(told(objective.marks(*rows))))
            is_free = math.isclose(counter.compute(), score, rel_tol=1e-4)
        else:
            is_free = (
                name not in BUILT_IN
                or name in ("balanced_accuracy", "ndcg", "hit_rate")
                or (spec.ranking and name == "accuracy")
            )
        if not is_free:
            raise SettingError(f"metrics.{name}: permlab stores another score under that name. Give this one its own.")


def with_chance(name: str, metric: torchmetrics.Metric, spec: Spec, target: Tensor) -> Metric:
    """Its chance level is the better score of two constant answers for these scored targets.

    They are the mean and the median, or the classes' shares and those shares upside down.
    """
    if spec.regression:
        target = target.double()
        answers = [target.mean(), target.median()]
    else:
        shares = (target.bincount(minlength=spec.outputs).double() / len(target)).clamp(min=1e-12)
        answers = [shares.log(), -shares.log()]
    parts = target.split(max(1, _MOST_OUTPUTS // spec.outputs))
    scores = [
        float(_score(metric, ((answer.expand(len(part), *answer.shape), part) for part in parts))) for answer in answers
    ]
    found = Metric(name, metric.higher_is_better)
    defined = [] if metric.higher_is_better is None else filter(math.isfinite, scores)
    return replace(found, chance=max(defined, key=lambda score: found.sign * score, default=None))
