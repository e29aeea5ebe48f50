"""Checks for mistakes that make a model's scores wrong, whatever its symmetry."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from permlab.symmetry.audit.audited_model import AuditedModel
from permlab.symmetry.audit.tester import Noise
from permlab.symmetry.guard import Conditions
from permlab.symmetry.inputs import names
from permlab.symmetry.inputs.elements import PADDING
from permlab.symmetry.inputs.tensors import NamedTensors, Tensors, gathered, take

_PADDED_ROWS = 3


def _differ(these: list[Tensor], those: list[Tensor], tolerances: Iterable[Tensor]) -> bool:
    triples = zip(these, those, tolerances, strict=True)
    return any(this.shape != that.shape or (this - that).abs().max() > limit for this, that, limit in triples)


def differ_relatively(these: list[Tensor], those: list[Tensor], share: float) -> bool:
    """Return True if the lists differ in their shapes, or a tensor by more than this share of its largest value."""
    return len(these) != len(those) or _differ(these, those, (share * this.abs().max() for this in these))


def is_random(audited: AuditedModel) -> bool:
    """Return True if the outputs depend on the seed of torch, NumPy or Python."""
    rows = audited.rows(audited.small_batch)
    first, *others = (audited.row_outputs(rows, seed=seed) for seed in range(3))
    rounding = 1e-12 if audited.sandbox.conditions.float64 else 1e-5  # a GPU does not repeat its sums exactly
    return any(differ_relatively(first, other, rounding) for other in others)


def leaks_across_batch(audited: AuditedModel, noise: Noise, draws_at_random: bool) -> bool:
    """Return True if a row's output depends on the other rows, on its index in the batch or on the batch's size."""
    batched = [index for index, axes in enumerate(audited.axes) if axes.batch is not None]

    def output_of(rows: NamedTensors, row: int, positions: Tensor | None = None) -> list[Tensor]:
        outputs = audited.row_outputs(rows, positions)
        return [outputs[index][row] for index in batched]

    tolerances = noise.min_real[batched]
    batch = audited.small_batch
    rows = audited.rows(batch)
    first, *others = batch
    other_neighbours = audited.rows([first, *(row + len(batch) for row in others)])
    if _differ(output_of(rows, 0), output_of(other_neighbours, 0), tolerances):
        return True
    if draws_at_random or not audited.takes_any_batch:  # then a row's index may rightly matter
        return False

    # Compare a row among others with the same row in a batch of two copies. The example's own rows are tried too,
    # since they may be unlike the random ones.
    for mixed in (rows, audited.rows([0, 1, 2, 3])):
        for row in (0, 1, 3):
            if _differ(output_of(mixed, row), output_of(take(mixed, [row, row]), 0), tolerances):
                return True

    tensors = audited.example.tensors
    if not (tensors and tensors.layout.masks):
        return False
    # Compare a full row (0) and a padded row (1) in one batch with each among copies of itself.
    padded, is_real = _padded_rows(tensors)[0]
    pair = {name: torch.cat([values[:1], padded[name]]) for name, values in rows.items()}
    for members, row in (([0, 1, 1, 1], 1), ([0, 1, 1, 1], 0), ([1, 0, 0, 0], 0), ([1, 0, 0, 0], 1)):
        member = members[row]
        positions = is_real.nonzero().flatten() if member else None
        with suppress(Exception):  # some models need their rows sorted by length
            among_others = output_of(take(pair, members), row, positions)
            if _differ(among_others, output_of(take(pair, [member] * 4), row, positions), tolerances):
                return True
    return False


def leaks_padding(audited: AuditedModel, noise: Noise, draws_at_random: bool) -> bool | None:
    """Return True if a padded row's output differs from that of the same row alone, and None if that cannot be tried.

    If the model takes only one length, or its random draws may depend on the length, the padding is not cut off. It
    is filled with other values instead.
    """
    example = audited.example
    tensors = example.tensors
    if not tensors or not (tensors.layout.masks or tensors.options.has_pad):
        return False
    can_cut = audited.takes_any_length and not draws_at_random
    for axes in audited.axes:
        measured = audited.measured_axes[axes.output]
        # An output whose size depends on the length can only be compared across lengths position by position.
        if (measured.sequence or measured.has_odd_shape) and not axes.sequence:
            can_cut = False
    if not (can_cut or tensors.layout.masks):
        return None

    filler = audited.rows(audited.small_batch)
    leaks = []
    for row, is_real in _padded_rows(tensors):
        padded = take(row, [0] * len(audited.small_batch))
        positions = other_positions = is_real.nonzero().flatten()
        if can_cut:
            other = tensors.cut(padded, positions)
            other_positions = torch.arange(len(positions))
        else:
            other = dict(padded)
            for name in example.drawable:
                other[name] = padded[name].clone()
                other[name][:, ~is_real] = filler[name][:, example.movable[:1]]
        with suppress(Exception):  # a row may be too short for the model
            outputs = audited.row_outputs(padded, positions)
            leaks.append(_differ(outputs, audited.row_outputs(other, other_positions), noise.min_real))
    return any(leaks) if leaks else None


def _padded_rows(tensors: Tensors) -> list[tuple[NamedTensors, Tensor]]:
    """Return the example's shortest padded rows, each with flags for its real positions. Make one if it has none."""
    real = torch.tensor(np.stack(tensors.parts) != PADDING)
    shortest = [row for row in real.sum(1).argsort().tolist() if real[row].any() and not real[row].all()]
    if shortest:
        return [(take(tensors.rows, [row]), real[row]) for row in shortest[:_PADDED_ROWS]]

    # The second half of the elements moves to the end, behind any closing token, and is replaced by padding there.
    layout = tensors.layout
    is_movable = torch.from_numpy(tensors.parts[tensors.longest] >= 0)
    is_dropped = is_movable & (is_movable.cumsum(0) > (is_movable.sum() + 1) // 2)
    is_padding, order = is_dropped.sort(stable=True)
    row = gathered(take(tensors.rows, [tensors.longest]), order[None], layout.axes)
    for name, axes in layout.axes.items():
        values = row[name]
        fill = 0
        if name == layout.main:
            fill = tensors.pad or 0
        elif values.dtype == torch.int64 and names.is_labels(name, values):
            fill = names.IGNORED_LABEL
        for axis, _ in enumerate(axes, 1):
            values.movedim(axis, 1)[:, is_padding] = fill
    is_real = ~is_padding
    masks = {name: mask.written(is_real[None]) for name, mask in layout.masks.items()}
    return [(row | masks, is_real)]


def modes_disagree(audited: AuditedModel, noise: Noise, draws_at_random: bool) -> bool | None:
    """Return True if training mode without dropout gives other outputs, and None if the modes cannot be compared.

    This runs in the model's own precision, because torch takes its fast paths only there.
    """
    sandbox = audited.sandbox
    rows = audited.rows(audited.small_batch)
    before = sandbox.conditions
    try:
        sandbox.set(Conditions(dropout=not draws_at_random))
        evaluated = audited.row_outputs(rows)
        dtype = sandbox.narrowest_dtype_in(lambda: audited.call(rows, use_cache=False))
        tolerances = torch.maximum(noise.min_real, torch.finfo(dtype).eps ** 0.5 * noise.scale)
        sandbox.set(Conditions(training=True, dropout=False))
        with suppress(Exception):  # in training, many models need labels or return other things
            if not is_random(audited):
                return _differ(evaluated, audited.row_outputs(rows), tolerances)
        return None
    finally:
        sandbox.set(before)
