"""Mistakes that make a model's scores wrong, whatever its symmetry."""

from contextlib import suppress

import torch
from torch import Tensor

from permlab.symmetry.audit.audited_model import AuditedModel
from permlab.symmetry.audit.noise import Noise
from permlab.symmetry.audit.tester import OrderTester
from permlab.symmetry.guard import Conditions
from permlab.symmetry.inputs import names
from permlab.symmetry.inputs.elements import PADDING
from permlab.symmetry.inputs.tensors import Named, Tensors, gathered, take

_PADDED_ROWS = 3
FAULTS = {
    "batch_leak": "rows of a batch affect each other, as with a forgotten batch_first",
    "padding_leak": "a padded row's output differs from that of the same row alone",
    "train_eval_mismatch": "training and evaluation mode disagree although dropout is off",
    "not_finite": "some outputs are NaN or infinite",
}


def _differ(these: list[Tensor], those: list[Tensor], tolerances: Tensor) -> bool:
    triples = zip(these, those, tolerances, strict=True)
    return any(this.shape != that.shape or (this - that).abs().max() > limit for this, that, limit in triples)


def is_random(audited: AuditedModel) -> bool:
    """Whether the outputs depend on the seed of torch, NumPy or Python."""
    rows = audited.rows(audited.small_batch)
    first, *others = (audited.per_row(rows, seed=seed) for seed in range(3))
    # A GPU does not repeat its sums exactly.
    rounding = 1e-12 if audited.sandbox.conditions.float64 else 1e-5
    tolerances = rounding * torch.stack([output.abs().max() for output in first])
    return any(_differ(first, other, tolerances) for other in others)


def leaks_across_batch(audited: AuditedModel, noise: Noise, random: bool) -> bool:
    """Whether a row's output changes with the other rows, with its place in the batch or with the batch's size."""
    kept = [index for index, axes in enumerate(audited.axes) if axes.batch is not None]
    batch = audited.small_batch

    def differ(these: Named, those: Named, positions: tuple[int, int], slots: Tensor | None = None) -> bool:
        this, that = (audited.per_row(rows, slots) for rows in (these, those))
        return _differ(
            [this[at][positions[0]] for at in kept], [that[at][positions[1]] for at in kept], noise.seen[kept]
        )

    usual = audited.rows(batch)
    if differ(usual, audited.rows([batch[0], *(row + len(batch) for row in batch[1:])]), (0, 0)):
        return True
    if random or not audited.takes_any_batch:  # then a row's place may rightly matter
        return False
    for rows in (batch, [0, 1, 2, 3]):  # the caller's own rows come first, and may be unlike the drawn ones
        if any(differ(audited.rows(rows), audited.rows([rows[at]] * 2), (at, 0)) for at in (0, 1, 3)):
            return True
    tensors = audited.example.tensors
    if not tensors or not tensors.layout.masks:
        return False
    # A long row and a padded one in one batch, against each among its like.
    padded, real = _padded_rows(tensors)[0]
    both = {name: torch.cat([usual[name][:1], padded[name]]) for name in usual}
    positions = [audited.positions, real.nonzero()[:, 0]]
    for kinds, at in (([0, 1, 1, 1], 1), ([0, 1, 1, 1], 0), ([1, 0, 0, 0], 0), ([1, 0, 0, 0], 1)):
        with suppress(Exception):  # some models want their rows sorted by length
            if differ(take(both, kinds), take(both, [kinds[at]] * 4), (at, at), positions[kinds[at]]):
                return True
    return False


def _padded_rows(tensors: Tensors) -> list[tuple[Named, Tensor]]:
    """A few padded rows, each with its real positions: the example's shortest, or if it has none, one that is made."""
    real = torch.stack([torch.from_numpy(parts != PADDING) for parts in tensors.parts])
    shortest = [row for row in real.sum(1).argsort().tolist() if real[row].any() and not real[row].all()]
    if shortest:
        return [(take(tensors.rows, [row]), real[row]) for row in shortest[:_PADDED_ROWS]]

    # Half of the elements move to the end, so that a closing token moves up, and become padding there.
    layout = tensors.layout
    movable = torch.from_numpy(tensors.parts[tensors.longest] >= 0)
    is_dropped = movable & (movable.cumsum(0) > (movable.sum() + 1) // 2)
    order = is_dropped.long().argsort(stable=True)
    row = gathered(take(tensors.rows, [tensors.longest]), order[None], layout.axes)
    is_real = ~is_dropped[order]
    for name, axes in layout.axes.items():
        blank = (tensors.pad or 0) if name == layout.main else 0
        if name != layout.main and row[name].dtype == torch.int64 and names.is_labels(name, row[name]):
            blank = names.IGNORED_LABEL
        for axis in range(1, 1 + len(axes)):
            row[name].movedim(axis, 1)[:, ~is_real] = blank
    return [(row | {name: mask.written(is_real[None]) for name, mask in layout.masks.items()}, is_real)]


def leaks_padding(tester: OrderTester, random: bool) -> bool | None:
    """Whether a padded row's output differs from that of the same row alone. None if that cannot be tried.

    A model that takes one length, or whose random draws depend on the length, gets other values in the padding instead.
    """
    audited = tester.audited
    tensors = audited.example.tensors
    if not tensors or not (tensors.layout.masks or tensors.options.has_pad):
        return False
    # An output whose size follows the length cannot be compared across lengths, unless by its positions.
    found = [audited.found_axes[axes.output] for axes in audited.axes]
    keeps_size = [
        bool(axes.sequence) or not (own.sequence or own.has_odd_shape)
        for axes, own in zip(audited.axes, found, strict=True)
    ]
    can_cut = audited.takes_any_length and not random and all(keeps_size)
    if not can_cut and not tensors.layout.masks:
        return None

    leaks = []
    for row, real in _padded_rows(tensors):
        padded = take(row, [0] * len(audited.small_batch))
        positions = real.nonzero()[:, 0]
        if can_cut:
            other = tensors.cut(padded, positions)
            other_positions = torch.arange(len(positions))
        else:
            other = padded | {name: padded[name].clone() for name in audited.example.drawn}
            other_positions = positions
            for name in audited.example.drawn:
                other[name][:, ~real] = audited.rows(audited.small_batch)[name][:, audited.example.slots[:1]]
        with suppress(Exception):  # a row may be too short for the model
            outputs = audited.per_row(padded, positions)
            leaks.append(_differ(outputs, audited.per_row(other, other_positions), tester.noise.seen))
    return any(leaks) if leaks else None


def modes_disagree(audited: AuditedModel, noise: Noise, random: bool) -> bool | None:
    """Whether training mode gives other outputs. None if that cannot be told, as when training draws at random.

    This runs in the model's own precision, since torch takes other paths there.
    """
    rows = audited.rows(audited.small_batch)
    with audited.sandbox.under(Conditions(dropout=not random)):
        evaluated = audited.per_row(rows)
        rounding = torch.finfo(audited.sandbox.narrowest_in(lambda: audited.call(rows, afresh=True))).eps ** 0.5
        audited.sandbox.set(Conditions(training=True, dropout=False))
        try:
            trained = None if is_random(audited) else audited.per_row(rows)
        except Exception:  # many models want labels or return other things in training
            return None
    return None if trained is None else _differ(evaluated, trained, torch.maximum(noise.seen, rounding * noise.scale))
