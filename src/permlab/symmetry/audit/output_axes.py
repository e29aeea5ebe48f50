"""Settling how each output moves with the elements, where shorter rows could not show it.

An axis that is as long as the rows may as well hold classes, so the reading that fits is taken.
"""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from permlab.errors import SettingError
from permlab.phrases import those_that_apply
from permlab.symmetry.audit.audited_model import AuditedModel
from permlab.symmetry.audit.comparable import Axes, reordered
from permlab.symmetry.audit.item_examples import Opaque
from permlab.symmetry.groups import Permutation

_MOST_CLASS_TOKENS = 8
_CLEARLY_BETTER = 100  # how much smaller the changes must be for a less likely reading to win
_FITS = 1e-4  # a change, as a share of the largest output


def settle_axes(audited: AuditedModel, kind: str | None, hints: Sequence[Permutation]) -> None:
    """`hints` are reorderings that may fit a reading where the usual three fit none."""
    if kind == "invariant":
        audited.axes = [axes._replace(sequence=(), leading=0) for axes in audited.found_axes]
        return
    misfits = _Misfits(audited, [*audited.full_group.simple_moves(), *hints])
    is_shown = any(axes.sequence for axes in audited.found_axes) or (audited.takes_any_length and not kind)
    options = [_shown(axes, kind) if is_shown else _readings(audited, axes) for axes in audited.found_axes]
    readings = list(map(misfits.best, options))
    if kind and not any(reading.follows for reading in readings):
        index = next((index for index, each in enumerate(options) if any(reading.follows for reading in each)), None)
        if index is None:
            shapes = ", ".join(str(tuple(shape)) for shape in audited.shapes)
            raise SettingError(f'No output ({shapes}) has an axis of the inputs\' length: use kind="invariant".')
        readings[index] = misfits.best([reading for reading in options[index] if reading.follows])

    # Where it is not known how an output moves, only a change of its sorted values shows that the model sees order.
    by_value = {}
    rearranged = []
    for reading in readings:
        if not _may_move_otherwise(audited, reading):
            continue
        as_sorted = misfits.best([each.sorted for each in (reading, *_pointing(audited, reading))])
        fits = misfits.of(reading).min() < _FITS and (audited.example.tensors or reading.follows)
        # Edges may keep their order under a swap by chance, so a fit counts only for rows of a fixed size.
        is_settled = fits and not reading.has_odd_shape and reading.batch is not None
        if not is_settled and _CLEARLY_BETTER * misfits.of(as_sorted) < misfits.of(reading).max():
            rearranged.append(reading)
        has_one_reading = audited.example.tensors and len(options[reading.output]) == 1 and not reading.has_odd_shape
        if reading in rearranged or not (fits or has_one_reading):
            by_value[reading] = as_sorted

    has_length = any(audited.example.width in audited.shapes[reading.output] for reading in rearranged)
    others_can_decide = len(rearranged) < len(readings) and not has_length
    skipped = rearranged if others_can_decide else []
    audited.axes = [
        reading._replace(is_evidence=reading not in by_value) for reading in readings if reading not in skipped
    ]
    audited.axes += by_value.values()
    audited.notes = _notes_on_answer(audited, readings[0], kind)
    if skipped:
        audited.notes.insert(0, "An output moves in an unknown way, so only its values were compared.")


class _Misfits:
    """How far outputs are from a reading, under each of some reorderings."""

    def __init__(self, audited: AuditedModel, orders: list[Permutation]) -> None:
        self._audited, self._orders = audited, torch.tensor([range(audited.length), *orders])

    @functools.cached_property
    def _outputs(self) -> list[tuple[list[Tensor], dict[str, Tensor]]]:
        audited = self._audited
        index = audited.small_batch if audited.example.tensors else [0]
        calls = [
            audited.example.rearranged(audited.rows(index), order.expand(len(index), -1)) for order in self._orders
        ]
        return [(audited.call(rows), rows) for rows in calls]

    def of(self, reading: Axes) -> Tensor:
        plain, *others = (self._audited.compared(outputs, reading, rows) for outputs, rows in self._outputs)
        gaps = [other - reordered(plain, order[None]) for other, order in zip(others, self._orders[1:], strict=True)]
        shares = torch.stack([gap.abs().max() for gap in gaps]) / (float(plain.abs().max()) or 1) + 1e-7
        # For a vector, one reordering that fits is enough. A single or sorted value must fit under all of them.
        return shares.max() if plain.numel() == 1 or reading.compares_sorted else shares

    def best(self, readings: list[Axes]) -> Axes:
        """The first is the likeliest."""
        if len(readings) == 1:
            return readings[0]
        return min(
            readings,
            key=lambda reading: float(self.of(reading).min()) * (1 if reading == readings[0] else _CLEARLY_BETTER),
        )


def _shown(axes: Axes, kind: str | None) -> list[Axes]:
    """An output that is as long as the rows may still be the same in every order, as their sorted values are."""
    return [axes, axes._replace(sequence=())] if axes.sequence and not kind and not axes.has_odd_shape else [axes]


def _readings(audited: AuditedModel, plain: Axes) -> list[Axes]:
    """The ways to read an output, the likeliest first."""
    example, shape, output = audited.example, audited.shapes[plain.output], audited.first_outputs[plain.output]
    sizes = {axis: size for axis, size in enumerate(shape) if axis != plain.batch}
    readings, has_features = list[Axes](), sum(size > 1 for size in sizes.values()) > 1
    for leading in range(_MOST_CLASS_TOKENS + 1 if has_features else 1):
        if not readings and (long := [axis for axis, size in sizes.items() if size == example.width + leading]):
            sequences = dict.fromkeys([tuple(long[:1]), tuple(long[-2:]), *((axis,) for axis in long)])
            readings = [plain._replace(sequence=sequence, leading=leading) for sequence in sequences]
    pointing = _pointing(audited, plain)
    if isinstance(example, Opaque) and example.items:
        return [*readings, plain] if output.is_floating_point() else [plain, *pointing, *readings]
    is_likely = (
        bool(readings) and has_features and (not readings[0].leading or readings[0].sequence != (len(shape) - 1,))
    )
    return [*readings, plain, *pointing] if is_likely else [plain, *readings, *pointing]


def _pointing(audited: AuditedModel, reading: Axes) -> list[Axes]:
    """The reading of an answer as positions, if it could be: the number of the best option, say, or a list of edges."""
    example, output = audited.example, audited.first_outputs[reading.output]
    if not isinstance(example, Opaque) or output.is_floating_point() or output.dtype == torch.bool:
        return []
    are_positions = not example.is_text(output) and output.min() >= 0 and output.max() < example.width
    return [reading._replace(holds_indices=True)] if are_positions else []


def _may_move_otherwise(audited: AuditedModel, reading: Axes) -> bool:
    """As one value for each edge does. With no rows of another length, an axis may have the right size by chance."""
    example, output = audited.example, audited.first_outputs[reading.output]
    if reading.has_odd_shape or audited.shapes[reading.output].numel() < audited.length:
        return reading.has_odd_shape
    if isinstance(example, Opaque):
        return not (example.items and (reading.follows or not output.is_floating_point()))
    return not audited.takes_any_length or (reading.batch is None and not reading.follows)


def _notes_on_answer(audited: AuditedModel, reading: Axes, kind: str | None) -> list[str]:
    example, first = audited.example, audited.first_outputs[0]
    if not isinstance(example, Opaque) or not example.items:
        return []
    is_label = example.is_text(first) and {str(item) for row in example.items for item in row}.isdisjoint(example.texts)
    notes = {
        'The answer was read as a label. If it names a position, as "A" may, return the item there.': is_label,
        'The scores were not read as one for each item. If they are, pass kind="equivariant".': (
            first.is_floating_point() and example.width in first.shape and not kind and not reading.follows
        ),
        "The answer was read as a position in the row, which should follow its item.": reading.holds_indices,
        'The answer was read as a label. If it is a position in the row, pass kind="equivariant".': (
            not kind and not reading.holds_indices and _pointing(audited, reading)
        ),
    }
    return those_that_apply(notes)
