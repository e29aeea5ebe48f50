"""Random inputs for a run's model, for when the run's data are not needed or not available."""

import torch
from torch import Tensor

from permlab.runs.result import Result
from permlab.spec import Spec

_ROWS = 8


def random_inputs(spec: Spec, result: Result, length: int) -> Tensor:
    """Return a few random rows (rows, length, ...) with the ids and the scale of the task, and no coordinates."""
    parts = []
    generator = torch.Generator().manual_seed(0)
    if spec.sizes:
        sizes = torch.tensor(spec.fields or spec.vocab_size)
        parts.append((torch.rand(_ROWS, length, *sizes.shape, generator=generator) * sizes).long())
    if spec.features:
        noise = torch.randn(_ROWS, length, spec.features, generator=generator, dtype=torch.float64)
        parts.append(noise * noise.new_tensor(spec.input_scale) + noise.new_tensor(spec.input_mean))
    inputs = torch.cat(parts, -1)
    return inputs.reshape(_ROWS, length, *result.data.get("element_shape", inputs.shape[2:]))
