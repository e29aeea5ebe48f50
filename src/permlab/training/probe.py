"""The position probe: can a linear read-out tell from a state which position it is at?"""

from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn

from permlab.errors import SettingError
from permlab.nn import Predictor
from permlab.runs.result import Probe
from permlab.spec import Batch
from permlab.training.outputs import shuffled

_MOST_STATES = 40_000
_LONGEST = 128


def position_probe(predictor: Predictor, batches: list[Batch]) -> Probe:
    """Held-out accuracy before the first layer and after each.

    Rows are shuffled and of one length, so that neither values nor length say anything about position.
    """
    if predictor.spec.coordinates:
        raise SettingError("It reads out the index, and this model's positions come from the data.")
    trace: Any = getattr(predictor.eval().model, "trace", None)
    ((length, _),) = Counter(size for batch in batches for size in batch.valid.sum(1).tolist()).most_common(1)
    inputs = torch.cat([_rows_of_length(batch, length) for batch in batches])
    length = min(length, _LONGEST)
    inputs = inputs[: _MOST_STATES // length]
    if trace is None or len(inputs) < 4:
        raise SettingError("It needs a model with the method `trace`, and four test rows of one length.")
    rows = shuffled(Batch(inputs, torch.ones(inputs.shape[:2], dtype=torch.bool), torch.zeros(len(inputs))))
    with torch.no_grad():
        parts = [
            [
                state[:, :length]
                for state, _ in trace(predictor.standardise(predictor.less_level(*part[:2])[0]), part.valid)
            ]
            for part in rows.passes()
        ]
    return Probe([_read_out(torch.cat(layer)) for layer in zip(*parts, strict=True)], 1 / length)


def _rows_of_length(batch: Batch, length: int) -> Tensor:
    """Their inputs (rows, length, ...), without padding."""
    fits = batch.valid.sum(1) == length
    return batch.inputs[fits][batch.valid[fits]].unflatten(0, (int(fits.sum()), length))


def _read_out(states: Tensor) -> float:
    """Fit a logistic regression on the first half of the rows (R, N, D), and score it on the second."""
    _, length, width = states.shape
    fit, held_out = (half.flatten(0, 1).float() for half in states.chunk(2))
    # Whitening lets a few dozen steps converge.
    variances, directions = torch.linalg.eigh(fit.T.cov().reshape(width, width))
    whiten = directions / (variances.clamp(min=0) + 1e-4 * variances.max() + 1e-12).sqrt()
    fit, held_out = ((half - fit.mean(0)) @ whiten for half in (fit, held_out))
    weights, biases = torch.zeros(width, length, requires_grad=True), torch.zeros(length, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights, biases], max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = nn.functional.cross_entropy(fit @ weights + biases, torch.arange(len(fit)) % length)
        value.backward()
        return value

    optimizer.step(loss)
    return float(((held_out @ weights + biases).argmax(1) == torch.arange(len(held_out)) % length).double().mean())
