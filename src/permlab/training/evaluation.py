"""A model's outputs for rows, as they are and in other orders."""

import copy

import torch
from torch import Generator, Tensor

from permlab.nn import Predictor
from permlab.objective import objective_of
from permlab.spec import Batch, rows_per_pass
from permlab.symmetry.sandbox import precisely


@torch.no_grad()
def outputs_for(predictor: Predictor, batch: Batch) -> Tensor:
    """On the CPU, and in the weights' own precision: 16-bit rounding would pass for seeing order."""
    with torch.autocast(next(predictor.parameters()).device.type, enabled=False):
        outputs = torch.cat([predictor(part.inputs, part.valid) for part in batch.passes()]).cpu()
    return outputs.to(torch.promote_types(outputs.dtype, torch.float32))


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
            exact = copy.deepcopy(predictor).cpu() if next(predictor.parameters()).is_mps else predictor
            with torch.inference_mode(False), precisely(exact, parts[0].inputs[:1], parts[0].valid[:1]) as call:
                settled = torch.cat([call(part.inputs, part.valid) for part in parts])
            outputs[close] = settled.cpu().double()
    return outputs


def residuals_of(predictor: Predictor, batch: Batch, outputs: Tensor) -> dict[str, float]:
    """The largest change in the `outputs` of the first few rows when they are shuffled, and when reversed."""
    few = batch.select(slice(min(16, rows_per_pass(batch.valid.shape[1]))))
    changes = {
        f"symmetry/{name}_residual": (outputs_for(predictor, rows) - outputs[: few.rows]).abs().max()
        for name, rows in (("permutation", shuffled(few)), ("reversal", reversed_rows(few)))
    }
    return {name: float(change) / objective_of(predictor.spec).unit for name, change in changes.items()}


def _sorted_by(batch: Batch, keys: Tensor) -> Batch:
    valid = batch.valid.cpu()
    sources = keys.masked_fill(~valid, torch.inf).argsort(1)  # the real elements come first
    inputs = batch.inputs.clone()
    inputs[batch.valid] = batch.inputs[torch.arange(batch.rows)[:, None], sources][valid.gather(1, sources)]
    return batch._replace(inputs=inputs)


def shuffled(batch: Batch, seed: int = 0) -> Batch:
    return _sorted_by(batch, torch.rand(batch.valid.shape, generator=Generator().manual_seed(seed)))


def reversed_rows(batch: Batch) -> Batch:
    return _sorted_by(batch, -torch.arange(batch.valid.shape[1]).float().expand(batch.valid.shape))
