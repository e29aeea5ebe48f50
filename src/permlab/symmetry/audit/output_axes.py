"""Settling how each output moves with the elements, where shorter rows could not show it.

An axis that is as long as the rows may as well hold classes, so the reading that fits is taken.
"""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from permlab.errors import SettingError
from permlab.phrases import those_that_apply
from permlab.symmetry.audit.audited_model import Subject
from permlab.symmetry.audit.comparable import Axes, reordered
from permlab.symmetry.audit.item_examples import Opaque
from permlab.symmetry.groups import Permutation

_MOST_CLASS_TOKENS = 8
_CLEARLY_BETTER = 100  # how much smaller the changes must be for a less likely reading to win
_FITS = 1e-4  # a change, as a share of the largest output


def settle_axes(subject: Subject, kind: str | None, hints: Sequence[Permutation]) -> None:
    """`hints` are reorderings that may fit a reading where the usual three fit none."""
    if kind == "invariant":
        subject.axes = [axes._replace(sequence=(), leading=0) for axes in subject.found_axes]
        return
    misfits = _Misfits(subject, [*subject.everything.simple_moves(), *hints])
    is_shown = any(axes.sequence for axes in subject.found_axes) or (subject.takes_any_length and not kind)
    options = [_shown(axes, kind) if is_shown else _readings(subject, axes) for axes in subject.found_axes]
    ways = list(map(misfits.best, options))
    if kind and not any(way.follows for way in ways):
        index = next((index for index, each in enumerate(options) if any(way.follows for way in each)), None)
        if index is None:
            shapes = ", ".join(str(tuple(shape)) for shape in subject.shapes)
            raise SettingError(f'No output ({shapes}) has an axis of the inputs\' length: use kind="invariant".')
        ways[index] = misfits.best([way for way in options[index] if way.follows])
    # Where it is not known how an output moves, only a change of its values shows that the model sees order.
    unknown = [way for way in ways if _may_move_otherwise(subject, way)]
    fitting = [way for way in unknown if misfits.of(way).min() < _FITS and (subject.example.tensors or way.follows)]
    values = {way: misfits.best([each.sorted for each in (way, *_pointing(subject, way))]) for way in unknown}
    moved = [way for way in unknown if _CLEARLY_BETTER * misfits.of(values[way]) < misfits.of(way).max()]
    # Edges may keep their order under a swap by chance, but an output with rows of a fixed size is what it fits.
    moved = [way for way in moved if way not in fitting or way.is_odd or way.batch is None]
    plain = [way for way in ways if subject.example.tensors and len(options[way.output]) == 1 and not way.is_odd]
    wary = [way for way in unknown if way in moved or way not in fitting + plain]
    has_length = any(subject.example.width in subject.shapes[way.output] for way in moved)
    aside = moved if len(moved) < len(ways) and not has_length else []  # the other outputs can decide
    subject.axes = [way._replace(is_evidence=way not in wary) for way in ways if way not in aside]
    subject.axes += [values[way] for way in wary]
    subject.notes = ["An output moves in an unknown way, so only its values were compared."] * bool(aside)
    subject.notes += _notes_on_answer(subject, ways[0], kind)


class _Misfits:
    """How far outputs are from a reading, under each of some reorderings."""

    def __init__(self, subject: Subject, orders: list[Permutation]) -> None:
        self._subject, self._orders = subject, torch.tensor([range(subject.length), *orders])

    @functools.cached_property
    def _outputs(self) -> list[tuple[list[Tensor], dict[str, Tensor]]]:
        subject = self._subject
        index = subject.small_batch if subject.example.tensors else [0]
        calls = [
            subject.example.rearranged(subject.rows(index), order.expand(len(index), -1)) for order in self._orders
        ]
        return [(subject.call(rows), rows) for rows in calls]

    def of(self, way: Axes) -> Tensor:
        plain, *others = (self._subject.compared(outputs, way, rows) for outputs, rows in self._outputs)
        gaps = [other - reordered(plain, order[None]) for other, order in zip(others, self._orders[1:], strict=True)]
        shares = torch.stack([gap.abs().max() for gap in gaps]) / (float(plain.abs().max()) or 1) + 1e-7
        # One reordering that fits says much of many values in their places, and little otherwise.
        return shares.max() if plain.numel() == 1 or way.sorts else shares

    def best(self, ways: list[Axes]) -> Axes:
        """The first is the likeliest."""
        if len(ways) == 1:
            return ways[0]
        return min(ways, key=lambda way: float(self.of(way).min()) * (1 if way == ways[0] else _CLEARLY_BETTER))


def _shown(axes: Axes, kind: str | None) -> list[Axes]:
    """An output that is as long as the rows may still be the same in every order, as their sorted values are."""
    return [axes, axes._replace(sequence=())] if axes.sequence and not kind and not axes.is_odd else [axes]


def _readings(subject: Subject, plain: Axes) -> list[Axes]:
    """The ways to read an output, the likeliest first."""
    example, shape, output = subject.example, subject.shapes[plain.output], subject.first_outputs[plain.output]
    sizes = {axis: size for axis, size in enumerate(shape) if axis != plain.batch}
    ways, has_features = list[Axes](), sum(size > 1 for size in sizes.values()) > 1
    for leading in range(_MOST_CLASS_TOKENS + 1 if has_features else 1):
        if not ways and (long := [axis for axis, size in sizes.items() if size == example.width + leading]):
            sequences = dict.fromkeys([tuple(long[:1]), tuple(long[-2:]), *((axis,) for axis in long)])
            ways = [plain._replace(sequence=sequence, leading=leading) for sequence in sequences]
    pointing = _pointing(subject, plain)
    if isinstance(example, Opaque) and example.items:
        return [*ways, plain] if output.is_floating_point() else [plain, *pointing, *ways]
    is_likely = bool(ways) and has_features and (not ways[0].leading or ways[0].sequence != (len(shape) - 1,))
    return [*ways, plain, *pointing] if is_likely else [plain, *ways, *pointing]


def _pointing(subject: Subject, way: Axes) -> list[Axes]:
    """The reading of an answer as places, if it could be: the number of the best option, say, or a list of edges."""
    example, output = subject.example, subject.first_outputs[way.output]
    if not isinstance(example, Opaque) or output.is_floating_point() or output.dtype == torch.bool:
        return []
    are_places = not example.is_text(output) and output.min() >= 0 and output.max() < example.width
    return [way._replace(points=True)] if are_places else []


def _may_move_otherwise(subject: Subject, way: Axes) -> bool:
    """As one value for each edge does. With no rows of another length, an axis may have the right size by chance."""
    example, output = subject.example, subject.first_outputs[way.output]
    if way.is_odd or subject.shapes[way.output].numel() < subject.length:
        return way.is_odd
    if isinstance(example, Opaque):
        return not (example.items and (way.follows or not output.is_floating_point()))
    return not subject.takes_any_length or (way.batch is None and not way.follows)


def _notes_on_answer(subject: Subject, way: Axes, kind: str | None) -> list[str]:
    example, first = subject.example, subject.first_outputs[0]
    if not isinstance(example, Opaque) or not example.items:
        return []
    is_label = example.is_text(first) and {str(item) for row in example.items for item in row}.isdisjoint(example.texts)
    notes = {
        'The answer was read as a label. If it names a place, as "A" may, return the item that stands there.': is_label,
        'The scores were not read as one for each item. If they are, pass kind="equivariant".': (
            first.is_floating_point() and example.width in first.shape and not kind and not way.follows
        ),
        "The answer was read as a place in the row, which should follow its item.": way.points,
        'The answer was read as a label. If it is a place in the row, pass kind="equivariant".': (
            not kind and not way.points and _pointing(subject, way)
        ),
    }
    return those_that_apply(notes)
