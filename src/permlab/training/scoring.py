"""Losses, metrics and chance levels."""

import torch
from torch import Tensor, nn
from torchmetrics.functional import mean_absolute_error
from torchmetrics.functional.classification import multiclass_stat_scores

from permlab.nn import Predictor
from permlab.spec import Batch, Spec
from permlab.symmetry.sandbox import precisely


def loss_of(outputs: Tensor, target: Tensor, spec: Spec) -> Tensor:
    if spec.regression:
        return (outputs[:, 0] - target).abs().mean() / spec.target_scale
    return nn.functional.cross_entropy(outputs, target)


def metrics_of(outputs: Tensor, target: Tensor, spec: Spec) -> dict[str, float]:
    """The main metric comes first."""
    if spec.regression:
        return {"mae": float(mean_absolute_error(outputs[:, 0].double(), target.double()))}
    # Counts, since the ready-made averages weigh classes in ways that are easy to misread.
    counts = multiclass_stat_scores(outputs.argmax(1), target, spec.outputs, average=None, validate_args=False).double()
    right, support = counts[:, 0], counts[:, 4]
    return {
        "accuracy": float(right.sum() / support.sum()),
        "balanced_accuracy": float((right / support)[support > 0].mean()),
    }


def row_scores(outputs: Tensor, target: Tensor, spec: Spec) -> Tensor:
    """The main metric of each row."""
    return (outputs[:, 0] - target).abs() if spec.regression else (outputs.argmax(1) == target).float()


def chance_level(target: Tensor, spec: Spec) -> float:
    """The main metric of the best constant answer: the most common class, or the median."""
    if spec.regression:
        return float((target.double() - target.median()).abs().mean())
    return int(target.bincount().max()) / len(target)


def outputs_for(predictor: Predictor, batch: Batch) -> Tensor:
    return torch.cat([predictor(part.inputs, part.valid) for part in batch.passes()]).cpu()


def settled_outputs_for(predictor: Predictor, batch: Batch) -> Tensor:
    """The outputs, with near ties between classes decided in float64.

    A blind model's logits for twins are nearly level, and rounding alone would lift it over its ceiling.
    """
    outputs = outputs_for(predictor, batch).double()
    if outputs.shape[1] > 1:
        first, second = outputs.topk(2).values.unbind(1)
        close = first - second < 1e-4 * outputs.abs().amax(1).clamp(min=1)
        if close.any():
            parts = batch.select(close.to(batch.valid.device)).passes()
            with precisely(predictor, parts[0].inputs[:1], parts[0].valid[:1]) as call:
                outputs[close] = torch.cat([call(part.inputs, part.valid) for part in parts]).cpu().double()
    return outputs
