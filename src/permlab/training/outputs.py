"""A model's outputs for rows, as they are and in other orders."""

import copy
from collections.abc import Callable, Iterator

import torch
from torch import Generator, Tensor

from permlab.nn import Predictor
from permlab.scoring.objective import objective_of
from permlab.spec import UNSCORED, Batch, Spec, rows_per_pass
from permlab.symmetry.guard import precisely
from permlab.symmetry.torch_modes import Watching

_MOST_OUTPUTS = 2**23  # that are held at once
_RESIDUAL_ROWS = 16


@torch.no_grad()
def outputs_for(predictor: Predictor, batch: Batch) -> Tensor:
    """On the CPU, and in the weights' own precision: 16-bit rounding would pass for seeing order."""
    with torch.autocast(next(predictor.parameters()).device.type, enabled=False):
        outputs = _joined([predictor(part.inputs, part.valid) for part in batch.passes()], batch)
    return outputs.to(torch.promote_types(outputs.dtype, torch.float32))


def _joined(outputs: list[Tensor], batch: Batch) -> Tensor:
    """Outputs for each element get back the padding that their pass was cut of."""
    if outputs[0].ndim > 2:
        outputs = [torch.nn.functional.pad(part, (0, 0, 0, batch.valid.shape[1] - part.shape[1])) for part in outputs]
    return torch.cat(outputs).cpu()


def tie_broken_outputs(predictor: Predictor, batch: Batch) -> Tensor:
    """The outputs, with near ties between classes decided in float64.

    A blind model's logits for a row and its reordering are nearly equal, and rounding alone would lift it over its
    ceiling.
    """
    outputs = outputs_for(predictor, batch).double()
    if outputs.shape[-1] > 1 and objective_of(predictor.spec).has_ceiling:
        first, second = outputs.topk(2).values.unbind(-1)
        is_tied = first - second < 1e-4 * outputs.abs().amax(-1).clamp(min=1)
        close = (is_tied & (batch.masked().target.cpu() != UNSCORED)).reshape(batch.rows, -1).any(1)
        if close.any():
            parts = batch.select(close.to(batch.valid.device)).passes()
            exact = copy.deepcopy(predictor).cpu() if next(predictor.parameters()).is_mps else predictor
            with torch.inference_mode(False), precisely(exact, parts[0].inputs[:1], parts[0].valid[:1]) as call:
                exact_outputs = [call(part.inputs, part.valid) for part in parts]
            outputs[close] = _joined(exact_outputs, batch).double()
    return outputs


def pieces_of(predictor: Predictor, batch: Batch, break_ties: bool = False) -> Iterator[tuple[Tensor, Tensor]]:
    """Outputs and targets on the CPU, for as many rows at a time as can be held."""
    spec = predictor.spec
    evaluate = tie_broken_outputs if break_ties else outputs_for
    step = max(1, _MOST_OUTPUTS // (spec.outputs * (batch.valid.shape[1] if spec.per_element else 1)))
    for first in range(0, batch.rows, step):
        piece = batch.select(slice(first, first + step)).masked()
        yield evaluate(predictor, piece), piece.target.cpu()


def raise_at_first_nan(forward: Callable[[], object]) -> None:
    """Anomaly detection watches only the backward pass, where a NaN of the forward pass first shows in the loss."""

    def check(results: list[Tensor]) -> None:
        if any(each.is_floating_point() and each.isnan().any() for each in results):
            raise FloatingPointError("This is the first operation that gave NaN.")

    if torch.is_anomaly_enabled():
        with Watching(check):
            forward()


def residuals_of(predictor: Predictor, batch: Batch) -> dict[str, float]:
    """The largest change in the outputs of the first few rows when they are shuffled, and when reversed.

    An output for an element is expected to move with it.
    """
    few = batch.select(slice(min(_RESIDUAL_ROWS, rows_per_pass(batch.valid.shape[1]))))
    outputs, real, changes = outputs_for(predictor, few), few.valid.cpu(), {}
    for name, keys in (("permutation", _random_keys(few)), ("reversal", _falling_keys(few))):
        moved = outputs_for(predictor, _sorted_by(few, keys, predictor.spec))
        change = (moved - _in_order(outputs, real, keys))[real] if predictor.spec.per_element else moved - outputs
        changes[f"symmetry/{name}_residual"] = float(change.abs().max()) / objective_of(predictor.spec).unit
    return changes


def shuffled(batch: Batch, seed: int = 0, spec: Spec | None = None) -> Batch:
    return _sorted_by(batch, _random_keys(batch, seed), spec)


def _random_keys(batch: Batch, seed: int = 0) -> Tensor:
    return torch.rand(batch.valid.shape, generator=Generator().manual_seed(seed))


def _falling_keys(batch: Batch) -> Tensor:
    return -torch.arange(batch.valid.shape[1]).float().expand(batch.valid.shape)


def _sorted_by(batch: Batch, keys: Tensor, spec: Spec | None) -> Batch:
    """A target for an element moves with it, and coordinates stay in their positions."""
    target = _in_order(batch.target, batch.valid, keys) if batch.target.ndim > 1 else batch.target
    inputs = _in_order(batch.inputs, batch.valid, keys)
    if spec and spec.coordinates:
        inputs[..., -1] = batch.inputs[..., -1]
    return Batch(inputs, batch.valid, target)


def _in_order(values: Tensor, valid: Tensor, keys: Tensor) -> Tensor:
    """`values` (B, N, ...) with each row's real elements sorted by `keys`. The padding stays where it is."""
    real = valid.cpu()
    sources = keys.masked_fill(~real, torch.inf).argsort(1)  # the real elements come first
    result = values.clone()
    result[valid] = values[torch.arange(len(values))[:, None], sources][real.gather(1, sources)]
    return result
