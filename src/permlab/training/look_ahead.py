"""Where a row holds its own answers, no output may depend on a later element. This measures whether one does."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Generator, Tensor

from permlab.errors import SettingError
from permlab.nn import Predictor
from permlab.nn.coordinates import split_coordinates, with_coordinates
from permlab.spec import Batch, Spec
from permlab.symmetry.guard import Sandbox

_MOST_TRIALS, _FEWEST_TRIALS, _MOST_PAIRS = 64, 6, 2**19
_LONG = 1024


def check_look_ahead(predictor: Predictor, batch: Batch, untrained: bool = False) -> None:
    """Change every element after a cut in rows of `batch`, and raise SettingError if an earlier output changes.

    `untrained` weights are disturbed first, since one that starts at zero may hide a path to the answer.
    """
    if not (predictor.spec.causal and batch.rows) or batch.valid.sum(1).max() < 2:
        return
    batch, generator = Batch(*(part.cpu() for part in batch)), Generator().manual_seed(0)
    weights = predictor.parameters() if untrained else ()
    disturbed: dict[Tensor, Tensor] = {
        each: each.detach() + 0.1 * torch.randn(each.shape, generator=generator).to(each) for each in weights
    }
    with torch.inference_mode(False), Sandbox(predictor, disturbed) as sandbox:
        sandbox.use_float64_if(lambda: sandbox.call(*batch.select(slice(1))[:2]))
        for trials in _trials(batch, generator):
            for part in trials.passes():
                _compare(sandbox, part, _others(part.inputs, predictor.spec, generator))


def _trials(batch: Batch, generator: Generator) -> Iterator[Batch]:
    """Rows whose `target` holds the position of their cut.

    The longest rows are cut at every position, or at many. A model may take another path for short or padded rows, so
    rows of all lengths follow, together.
    """
    lengths = batch.valid.sum(1)
    longest = int(lengths.max())
    fewest = _FEWEST_TRIALS if longest <= _LONG else 2  # any cut shows a leak that does not depend on the position
    count = max(fewest, min(_MOST_TRIALS, _MOST_PAIRS // longest**2))
    cuts, full = 1 + torch.randperm(longest - 1, generator=generator)[:count], (lengths == longest).nonzero()[:, 0]
    yield batch.select(full[torch.arange(len(cuts)) % len(full)])._replace(target=cuts)
    if len(full) < batch.rows:
        by_length = lengths.argsort()[(lengths < 2).sum() :]
        chosen = by_length[torch.linspace(0, len(by_length) - 1, count).long()]
        cuts = 1 + (torch.rand(count, generator=generator) * (lengths[chosen] - 1)).long()
        yield batch.select(chosen)._replace(target=cuts)


def _compare(sandbox: Sandbox, trials: Batch, others: Tensor) -> None:
    rows, valid, cuts = trials
    rounding = 1e-9 if sandbox.conditions.float64 else 1e-4
    is_late = valid & (valid.cumsum(1) > cuts[:, None])
    changed = rows.clone()
    changed[is_late] = others[is_late]
    before, after = (sandbox.call(each, valid).cpu().nan_to_num(0, 0, 0) for each in (rows, changed))
    sizes = before.abs().median().clamp(min=1) + before.abs()
    seeing = ((after - before).abs() > rounding * sizes).any(-1) & valid & ~is_late
    if seeing.any():
        row, position = seeing.nonzero()[-1].tolist()
        raise SettingError(
            f"This model sees its answers, so it gets no score: in a {'row' if valid.all() else 'padded row'} of "
            f"{int(valid[row].sum())}, its output at position {position} changes with the elements from position "
            f"{int(cuts[row])} on. Every part must look only back: the mask (mask=causal and its like), the PE "
            "(pe.causal=true for a convolution) and the model. Where a task has answer=slots, any may look ahead."
        )


def _others(rows: Tensor, spec: Spec, generator: Generator) -> Tensor:
    """Rows in which every element has another value."""
    elements, coordinates = split_coordinates(rows, spec)
    if coordinates is not None:
        return with_coordinates(_others(elements, replace(spec, coordinates=None), generator), coordinates)
    if spec.features and spec.fields:
        ids, values = rows.tensor_split([len(spec.fields)], -1)
        parts = (
            _others(ids, replace(spec, features=None), generator),
            _others(values, replace(spec, fields=None), generator),
        )
        return torch.cat(parts, -1)
    if spec.features:
        return rows + torch.randn(rows.shape, generator=generator) * rows.new_tensor(spec.input_scale)
    sizes = torch.tensor(spec.fields or spec.vocab_size)
    return (rows + 1 + (torch.rand(rows.shape, generator=generator) * (sizes - 1)).long()) % sizes
