"""Trial calls that check a model: whether it runs, fits in memory, takes a given length, or sees its own answers."""

import re
import weakref
from bdb import BdbQuit
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn.parameter import is_lazy

from permlab.data import Splits
from permlab.errors import PermlabError, SettingError, TooLongError, describe
from permlab.nn import Predictor
from permlab.nn.positions import split_coordinates, with_coordinates
from permlab.runs.machine import is_out_of_memory, memory_left
from permlab.spec import Batch, Spec, rows_per_pass
from permlab.symmetry.guard import Sandbox

# How torch and common models word the error when a table or a layer of a fixed size gets a row of another length.
_ABOUT_A_SIZE = re.compile(r"\b(sizes?|shapes?|length|too long|out of (range|bounds))\b", re.IGNORECASE)

_TEMPORARY_COPIES = 2  # of the largest activation, which the backward pass holds beside the saved ones
_MEMORY_MARGIN = 1.4  # for the batch size that the error suggests
_GIGABYTE = 2**30

_MAX_CUTS = 64
_MAX_ATTENTION_PAIRS = 2**19  # over all cuts, so that longer rows get fewer
_LONG_ROW = 1024


def check_before_training(predictor: Predictor, splits: Splits, batch: Batch, on_cpu: bool) -> None:
    """Raise now what would otherwise fail during or after training. `batch` is the first training batch."""
    spec = splits.spec
    inputs, valid, target = batch
    if not any(weight.requires_grad for weight in predictor.parameters()):
        raise SettingError("model: it has no trainable weights. Keep its layers in attributes or an nn.ModuleList.")
    expected_shape = valid.shape if spec.per_element else valid.shape[:1]
    if target.shape != expected_shape:
        raise SettingError(
            f"task: its targets have the shape {tuple(target.shape)}, but its spec implies {tuple(expected_shape)}. "
            "Check `per_element` in the spec."
        )

    longest_row = inputs[valid][:1].expand(1, spec.max_length, *inputs.shape[2:]).clone()
    predictor.eval()
    try:
        if on_cpu and not any(map(is_lazy, predictor.parameters())):
            _check_memory(predictor, batch, longest_row)
        with torch.no_grad():
            for rows in batch.select(slice(3)).passes():
                predictor(rows.inputs, rows.valid)
            predictor(longest_row)
    except Exception as error:
        if isinstance(error, PermlabError) or is_out_of_memory(error):
            raise
        raise SettingError(f"model: its forward failed ({describe(error)}). Fix its code.") from error
    check_look_ahead(predictor, splits.test[-1], untrained=True)
    for batches in splits.lengths.values():
        length_error(predictor, batches[-1])  # raises any error that is not about the length


# Memory


def _check_memory(predictor: Predictor, batch: Batch, longest_row: Tensor) -> None:
    """Raise SettingError if a training step would not fit in memory, where the system would kill it with no message."""
    available = memory_left()
    length = longest_row.shape[1]
    # Attention's memory grows with the square of the length, so a usual row needs this share of the longest's.
    usual_share = float((batch.valid.sum(1) / length).square().mean())
    further_rows = (batch.rows - 1) * usual_share
    first_row_bytes = _step_bytes(predictor, longest_row, available)
    row_bytes = first_row_bytes
    if 2 * first_row_bytes < available < first_row_bytes * (1 + further_rows):
        # Further rows may need less than the first, since all rows can share a tensor such as an attention bias.
        row_bytes = _step_bytes(predictor, torch.cat([longest_row, longest_row]), available) - first_row_bytes
    needed = first_row_bytes + further_rows * row_bytes
    if needed <= available:
        return

    spare = available / _MEMORY_MARGIN - first_row_bytes
    if spare > 0:
        remedy = str(1 + int(spare / max(1, row_bytes * usual_share)))
    else:
        remedy = "1, and use shorter rows or a smaller model"
    raise SettingError(
        f"A training step on rows of up to {length:,} elements needs at least {needed / _GIGABYTE:,.1f} GB, and "
        f"{available / _GIGABYTE:.1f} GB are available: lower data.batch_size={batch.rows} to {remedy}. "
        "To keep the effective batch size, raise trainer.accumulate_grad_batches."
    )


def _step_bytes(predictor: Predictor, inputs: Tensor, available: int) -> int:
    """Estimate a training step's memory by counting what autograd would save. Counting stops past `available`."""
    counted = weakref.WeakSet(weight.untyped_storage() for weight in predictor.parameters())
    sizes = [0]

    def count_and_drop(tensor: Tensor) -> None:
        if tensor.layout != torch.strided:
            return
        storage = tensor.untyped_storage()
        if storage not in counted:
            counted.add(storage)
            sizes.append(storage.nbytes())
        if sum(sizes) > available:
            raise MemoryError

    def refuse_backward(dropped: Any) -> Any:
        raise NotImplementedError

    try:
        with torch.autograd.graph.saved_tensors_hooks(count_and_drop, refuse_backward):
            predictor(inputs)
    except BdbQuit:
        raise
    except Exception as error:  # any other error is caused by these hooks, or recurs in the next plain call
        return available + 1 if is_out_of_memory(error) else 0
    return sum(sizes) + _TEMPORARY_COPIES * max(sizes)


# Length


def is_about_length(error: BaseException) -> bool:
    """Return True if the error means that a model cannot take rows of that length, and False if it is a bug."""
    if isinstance(error, TooLongError | IndexError):
        return True
    is_generic = isinstance(error, RuntimeError | ValueError | AssertionError) and not is_out_of_memory(error)
    return is_generic and bool(_ABOUT_A_SIZE.search(describe(error)))


@torch.no_grad()
def length_error(predictor: Predictor, batch: Batch) -> Exception | None:
    """Return the error that the model raises because of the batch's length, or None if it takes that length.

    The model is moved to the CPU for this. On a GPU, an index past the end of a table makes every later call fail too.
    """
    rows = batch.select(slice(min(2, rows_per_pass(batch.valid.shape[1]))))
    try:
        predictor.cpu()(rows.inputs, rows.valid)
    except Exception as error:
        if not is_about_length(error):
            raise
        return error
    return None


# Look-ahead


def check_look_ahead(predictor: Predictor, batch: Batch, untrained: bool = False) -> None:
    """For a task whose rows hold their own answers, raise SettingError if an output depends on a later element.

    Each of some rows gets a cut. Every element from the cut on is changed, and the outputs before it must not change.
    If the model is `untrained`, noise is added to its weights, since one that starts at zero could hide a dependence.
    """
    if not (predictor.spec.causal and batch.rows) or batch.valid.sum(1).max() < 2:
        return
    batch = Batch(*(tensor.cpu() for tensor in batch))
    generator = Generator().manual_seed(0)
    noisy_weights: dict[Tensor, Tensor] = {}
    if untrained:
        for weight in predictor.parameters():
            noisy_weights[weight] = weight.detach() + 0.1 * torch.randn(weight.shape, generator=generator).to(weight)
    first_row = batch.select(slice(1))
    with torch.inference_mode(False), Sandbox(predictor, noisy_weights) as sandbox:
        sandbox.use_float64_if(lambda: sandbox.call(first_row.inputs, first_row.valid))
        for cut_rows in _rows_with_cuts(batch, generator):
            for rows in cut_rows.passes():
                _compare_before_cuts(sandbox, rows, _other_values(rows.inputs, predictor.spec, generator))


def _rows_with_cuts(batch: Batch, generator: Generator) -> Iterator[Batch]:
    """Yield batches whose `target` holds the position of each row's cut.

    The first has the longest rows, cut at many positions. The second mixes rows of all lengths, since a model may
    treat short or padded rows differently.
    """
    lengths = batch.valid.sum(1)
    longest = int(lengths.max())
    min_cuts = 6 if longest <= _LONG_ROW else 2  # most leaks do not depend on the position, and show at any cut
    count = max(min_cuts, min(_MAX_CUTS, _MAX_ATTENTION_PAIRS // longest**2))

    longest_rows = (lengths == longest).nonzero()[:, 0]
    cuts = 1 + torch.randperm(longest - 1, generator=generator)[:count]
    chosen = longest_rows[torch.arange(len(cuts)) % len(longest_rows)]
    yield batch.select(chosen)._replace(target=cuts)

    if len(longest_rows) < batch.rows:
        too_short = (lengths < 2).sum()
        by_length = lengths.argsort()[too_short:]
        chosen = by_length[torch.linspace(0, len(by_length) - 1, count).long()]
        cuts = 1 + (torch.rand(count, generator=generator) * (lengths[chosen] - 1)).long()
        yield batch.select(chosen)._replace(target=cuts)


def _compare_before_cuts(sandbox: Sandbox, rows: Batch, other_values: Tensor) -> None:
    inputs, valid, cuts = rows
    is_after_cut = valid & (valid.cumsum(1) > cuts[:, None])
    changed_inputs = inputs.clone()
    changed_inputs[is_after_cut] = other_values[is_after_cut]
    original, changed = (sandbox.call(each, valid).cpu().nan_to_num(0, 0, 0) for each in (inputs, changed_inputs))

    magnitude = original.abs()
    tolerance = (1e-9 if sandbox.conditions.float64 else 1e-4) * (magnitude.median().clamp(min=1) + magnitude)
    sees_ahead = ((changed - original).abs() > tolerance).any(-1) & valid & ~is_after_cut
    if sees_ahead.any():
        row, position = sees_ahead.nonzero()[-1].tolist()
        raise SettingError(
            f"This model sees its answers, so it gets no score. In a {'row' if valid.all() else 'padded row'} of "
            f"{valid[row].sum()} elements, its output at position {position} depends on position {cuts[row]} or "
            "later. Use a causal mask, such as mask=causal, with a model and a PE that only look back (for "
            "pe=convolution, pe.causal=true). Or hide the answers with task.answer=slots, if the task has that."
        )


def _other_values(inputs: Tensor, spec: Spec, generator: Generator) -> Tensor:
    """Return inputs in which every id and every numeric value is changed. Coordinates stay the same."""
    elements, coordinates = split_coordinates(inputs, spec)
    if coordinates is not None:
        return with_coordinates(_other_values(elements, replace(spec, coordinates=None), generator), coordinates)
    if spec.features and spec.fields:
        ids, values = inputs.tensor_split([len(spec.fields)], -1)
        other_ids = _other_values(ids, replace(spec, features=None), generator)
        other_values = _other_values(values, replace(spec, fields=None), generator)
        return torch.cat([other_ids, other_values], -1)
    if spec.features:
        return inputs + torch.randn(inputs.shape, generator=generator) * inputs.new_tensor(spec.input_scale)
    sizes = torch.tensor(spec.fields or spec.vocab_size)
    shifts = 1 + (torch.rand(inputs.shape, generator=generator) * (sizes - 1)).long()
    return (inputs + shifts) % sizes
