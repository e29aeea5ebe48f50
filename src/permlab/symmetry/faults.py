"""Mistakes that make a model's scores wrong, whatever its symmetry."""

from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from permlab.adapters import input_names
from permlab.adapters.parts import PADDING
from permlab.adapters.tensors import Named, Tensors, gathered
from permlab.symmetry.audited_model import Subject
from permlab.symmetry.example import Example
from permlab.symmetry.noise import Noise
from permlab.symmetry.order_effects import Meter
from permlab.symmetry.sandbox import Conditions

FAULTS = {
    "batch_leak": "rows of a batch affect each other (a forgotten batch_first?)",
    "padding_leak": "the padding affects the output for the real elements",
    "train_eval_mismatch": "training and evaluation mode disagree although dropout is off",
    "not_finite": "some outputs are NaN or infinite",
}


def _differ(these: list[Tensor], those: list[Tensor], tolerances: Tensor) -> bool:
    triples = zip(these, those, tolerances, strict=True)
    return any(this.shape != that.shape or (this - that).abs().max() > limit for this, that, limit in triples)


def is_random(subject: Subject) -> bool:
    """Whether the outputs depend on the seed of torch, NumPy or Python."""
    rows = subject.rows(subject.small_batch)
    first, *others = (subject.per_row(rows, seed=seed) for seed in range(3))
    # A GPU does not repeat its sums exactly.
    rounding = 1e-12 if subject.sandbox.conditions.float64 else 1e-5
    tolerances = rounding * torch.stack([output.abs().max() for output in first])
    return any(_differ(first, other, tolerances) for other in others)


def leaks_across_batch(subject: Subject, noise: Noise, random: bool) -> bool:
    """Whether a row's output changes with the other rows, with its place in the batch or with the batch's size."""
    kept = [index for index, axes in enumerate(subject.axes) if axes.batch is not None]
    batch = subject.small_batch

    def differ(these: Named, those: Named, places: tuple[int, int], slots: Tensor | None = None) -> bool:
        this, that = (subject.per_row(rows, slots) for rows in (these, those))
        return _differ([this[at][places[0]] for at in kept], [that[at][places[1]] for at in kept], noise.seen[kept])

    usual = subject.rows(batch)
    if differ(usual, subject.rows([batch[0], *(row + len(batch) for row in batch[1:])]), (0, 0)):
        return True
    if random or not subject.takes_any_batch:  # then a row's place may rightly matter
        return False
    for rows in (batch, [0, 1, 2, 3]):  # the caller's own rows come first, and may be unlike the drawn ones
        if any(differ(subject.rows(rows), subject.rows([rows[at]] * 2), (at, 0)) for at in (0, 1, 3)):
            return True
    example, tensors = subject.example, subject.example.tensors
    if not tensors or not tensors.layout.masks:
        return False
    # Rows of different lengths, against the same rows among their like.
    patterns = torch.stack([example.real, _shorter(example)])
    for kinds, at in (([0, 1, 1, 1], 1), ([0, 1, 1, 1], 0), ([1, 0, 0, 0], 0), ([1, 0, 0, 0], 1)):
        mixed, alike = (_padded(example, tensors, usual, patterns[each]) for each in (kinds, [kinds[at]] * 4))
        with suppress(Exception):  # some models want their rows sorted by length
            if differ(mixed, alike, (at, at), patterns[kinds[at]].nonzero()[:, 0]):
                return True
    return False


def _shorter(example: Example) -> Tensor:
    """The real positions of the example's shortest row, or if no row is padded, the first half."""
    real = torch.tensor(min((each != PADDING for each in example.elements.parts if each.max() > PADDING), key=sum))
    half = max(len(example.pinned), (example.width + 1) // 2)
    return torch.arange(example.width) < half if real.all() else real


def _padded(example: Example, tensors: Tensors, rows: Named, real: Tensor) -> Named:
    """`rows`, which are like the longest, as shorter ones with only `real` (rows, width) real.

    Pinned elements move up, as a closing token would. Labels and pairs get what the example has in its padding.
    """
    index, is_padding = torch.arange(example.width).repeat(len(real), 1), np.stack(tensors.parts) == PADDING
    for row, pattern in enumerate(real if len(example.pinned) else []):
        is_kept = torch.isin(index[row], torch.cat([example.pinned, example.slots])[: int(pattern.sum())])
        index[row, pattern], index[row, ~pattern] = is_kept.nonzero()[:, 0], (~is_kept).nonzero()[:, 0]
    rows = gathered(rows, index, example.axes)
    for name in example.axes.keys() - example.drawn:
        given = example.rows[name]
        blank = input_names.IGNORED_LABEL if given.dtype == torch.int64 and input_names.is_labels(name, given) else 0
        for axis in range(1, 1 + len(example.axes[name])):
            rows[name].movedim(axis, 1)[~real] = given[is_padding].flatten()[0] if is_padding.any() else blank
    return rows | {name: mask.written(real) for name, mask in tensors.layout.masks.items()}


def leaks_padding(meter: Meter, random: bool) -> bool | None:
    """Whether outputs change with what lies in the padding, or with how much there is. None if that cannot be tried."""
    subject, example, tensors = meter.subject, meter.subject.example, meter.subject.example.tensors
    if not tensors or not tensors.layout.masks:
        return False
    real, batch = _shorter(example), subject.small_batch
    places = real.nonzero()[:, 0]
    rows = _padded(example, tensors, subject.rows(batch), real.repeat(len(batch), 1))
    junk, donors = {name: rows[name].clone() for name in example.drawn}, subject.rows([row + 8 for row in batch])
    for name, values in junk.items():
        values[:, ~real] = donors[name][:, example.slots[torch.arange(int((~real).sum())) % len(example.slots)]]
    try:
        usual, with_junk = subject.per_row(rows, places), subject.per_row(rows | junk, places)
    except Exception:
        return None
    if _differ(usual, with_junk, meter.noise.seen):
        return True
    # Only padding at the end can be cut without moving anything, and random draws depend on the shape.
    cut = tensors.cut(rows, places)
    if random or not real[: len(places)].all() or not subject.takes_any_length or subject.attempt(cut) is None:
        return False
    pairs = zip(usual, subject.per_row(cut, places), meter.noise.seen, strict=True)
    return any(whole.shape == short.shape and (whole - short).abs().max() > limit for whole, short, limit in pairs)


def modes_disagree(subject: Subject, noise: Noise, random: bool) -> bool | None:
    """Whether training mode gives other outputs. None if that cannot be told, as when training draws at random.

    This runs in the model's own precision, since torch takes other paths there.
    """
    rows = subject.rows(subject.small_batch)
    with subject.sandbox.under(Conditions(dropout=not random)):
        evaluated = subject.per_row(rows)
        rounding = torch.finfo(subject.sandbox.narrowest_in(lambda: subject.call(rows, afresh=True))).eps ** 0.5
        subject.sandbox.set(Conditions(training=True, dropout=False))
        try:
            trained = None if is_random(subject) else subject.per_row(rows)
        except Exception:  # many models want labels or return other things in training
            return None
    return None if trained is None else _differ(evaluated, trained, torch.maximum(noise.seen, rounding * noise.scale))
