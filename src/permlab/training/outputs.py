"""Computing a model's outputs for a batch, with its rows as they are or reordered."""

import copy
from collections.abc import Callable, Iterator

import torch
from torch import Generator, Tensor

from permlab.nn import Predictor
from permlab.scoring.objective import objective_of
from permlab.spec import UNSCORED, Batch, Spec, rows_per_pass
from permlab.symmetry.guard import precisely
from permlab.symmetry.torch_modes import Watching

_MAX_OUTPUTS_IN_MEMORY = 2**23
_RESIDUAL_ROWS = 16


@torch.no_grad()
def outputs_for(predictor: Predictor, batch: Batch) -> Tensor:
    """Return the outputs on the CPU. Autocast is off, since 16-bit rounding would look like sensitivity to order."""
    with torch.autocast(next(predictor.parameters()).device.type, enabled=False):
        outputs = _call_in_passes(predictor, batch, batch.valid.shape[1])
    return outputs.to(torch.promote_types(outputs.dtype, torch.float32))


def _call_in_passes(model: Callable[..., Tensor], batch: Batch, length: int) -> Tensor:
    """Call the model on a few rows at a time. Outputs for each element are padded to `length`."""
    outputs = []
    for inputs, valid, _ in batch.passes():
        output = model(inputs, valid)
        if output.ndim > 2:
            output = torch.nn.functional.pad(output, (0, 0, 0, length - output.shape[1]))
        outputs.append(output)
    return torch.cat(outputs).cpu()


def tie_broken_outputs(predictor: Predictor, batch: Batch) -> Tensor:
    """Return the outputs, computed again in float64 for rows whose two best classes nearly tie.

    A model that is blind to order gives a row and its reordering the same logits, up to rounding. If rounding chose
    the class, the model could score above its ceiling.
    """
    outputs = outputs_for(predictor, batch).double()
    if outputs.shape[-1] == 1 or not objective_of(predictor.spec).has_ceiling:
        return outputs
    best, second_best = outputs.topk(2).values.unbind(-1)
    is_tied = best - second_best < 1e-4 * outputs.abs().amax(-1).clamp(min=1)
    is_scored = batch.masked().target.cpu() != UNSCORED
    has_tie = (is_tied & is_scored).reshape(batch.rows, -1).any(1)
    if has_tie.any():
        tied_rows = batch.select(has_tie.to(batch.valid.device))
        if next(predictor.parameters()).is_mps:  # Apple's GPUs have no float64
            predictor = copy.deepcopy(predictor).cpu()
        inputs, valid, _ = tied_rows.select(slice(1))
        with torch.inference_mode(False), precisely(predictor, inputs, valid) as precise_model:
            precise_outputs = _call_in_passes(precise_model, tied_rows, batch.valid.shape[1])
        outputs[has_tie] = precise_outputs.double()
    return outputs


def outputs_in_chunks(predictor: Predictor, batch: Batch, break_ties: bool = False) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the batch's outputs and targets on the CPU, in chunks of rows that are small enough to hold in memory."""
    spec = predictor.spec
    compute = tie_broken_outputs if break_ties else outputs_for
    outputs_per_row = spec.outputs * (batch.valid.shape[1] if spec.per_element else 1)
    chunk_size = max(1, _MAX_OUTPUTS_IN_MEMORY // outputs_per_row)
    for start in range(0, batch.rows, chunk_size):
        chunk = batch.select(slice(start, start + chunk_size)).masked()
        yield compute(predictor, chunk), chunk.target.cpu()


def raise_at_first_nan(forward: Callable[[], object]) -> None:
    """In torch's anomaly mode, call `forward` and raise at the first operation that gives NaN.

    Anomaly mode itself checks only the backward pass, so it would blame the loss for a NaN of the forward pass.
    """

    def check(results: list[Tensor]) -> None:
        if any(result.is_floating_point() and result.isnan().any() for result in results):
            raise FloatingPointError("This is the first operation that gave NaN.")

    if torch.is_anomaly_enabled():
        with Watching(check):
            forward()


def residuals_of(predictor: Predictor, batch: Batch) -> dict[str, float]:
    """Return the largest change in the outputs of the first few rows when they are shuffled, and when reversed.

    An element's output is compared with the output of the same element at its new position.
    """
    spec = predictor.spec
    batch = batch.select(slice(min(_RESIDUAL_ROWS, rows_per_pass(batch.valid.shape[1]))))
    valid = batch.valid.cpu()
    outputs = outputs_for(predictor, batch)
    sort_keys = {"permutation": _random_keys(batch, 0), "reversal": -valid.cumsum(1).float()}
    residuals = {}
    for name, keys in sort_keys.items():
        reordered_outputs = outputs_for(predictor, _reordered(batch, keys, spec))
        if spec.per_element:
            change = (reordered_outputs - _sort_elements(outputs, valid, keys))[valid]
        else:
            change = reordered_outputs - outputs
        residuals[f"symmetry/{name}_residual"] = float(change.abs().max()) / objective_of(spec).unit
    return residuals


def shuffled(batch: Batch, seed: int = 0, spec: Spec | None = None) -> Batch:
    """Return the batch with each row's real elements in a random order."""
    return _reordered(batch, _random_keys(batch, seed), spec)


def _random_keys(batch: Batch, seed: int) -> Tensor:
    return torch.rand(batch.valid.shape, generator=Generator().manual_seed(seed))


def _reordered(batch: Batch, keys: Tensor, spec: Spec | None) -> Batch:
    """Sort each row by `keys`. An element's target moves with it, but coordinates such as times do not move."""
    inputs, valid, target = batch
    sorted_inputs = _sort_elements(inputs, valid, keys)
    if spec and spec.coordinates:
        sorted_inputs[..., -1] = inputs[..., -1]
    if target.ndim > 1:
        target = _sort_elements(target, valid, keys)
    return Batch(sorted_inputs, valid, target)


def _sort_elements(values: Tensor, valid: Tensor, keys: Tensor) -> Tensor:
    """Return `values` (B, N, ...) with each row's real elements sorted by `keys`. The padding does not move."""
    is_real = valid.cpu()
    order = keys.masked_fill(~is_real, torch.inf).argsort(1)  # the real elements come first
    rows = torch.arange(len(values))[:, None]
    result = values.clone()
    result[valid] = values[rows, order][is_real.gather(1, order)]
    return result
