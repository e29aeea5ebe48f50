"""Choosing how each output should move when the input is reordered, where shorter rows did not settle that.

An axis that is as long as the rows may run over their positions, or over classes that happen to be as many. So each
output has several candidate interpretations, and the one that fits a few reorderings best is chosen.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from permlab.errors import SettingError
from permlab.symmetry.audit.audited_model import AuditedModel, OutputAxes, change_from
from permlab.symmetry.groups import Permutation
from permlab.symmetry.inputs.tensors import NamedTensors

_MAX_CLASS_TOKENS = 8
_CLEARLY_BETTER = 100  # how many times smaller the errors of a less likely candidate must be for it to win
_GOOD_FIT = 1e-4  # an error, as a share of the largest output


def choose_axes(audited: AuditedModel, kind: str | None, hints: Sequence[Permutation]) -> list[str]:
    """Set `audited.axes`, and return notes for the report on how the outputs were interpreted.

    The candidates are judged on a swap, the reversal, a rotation, and any further permutations in `hints`.
    """
    if kind == "invariant":
        audited.axes = [axes._replace(sequence=(), class_tokens=0) for axes in audited.measured_axes]
        return []
    return _AxesChooser(audited, kind, hints).choose()


class _AxesChooser:
    """Compares interpretations of the outputs. `kind` is "equivariant", or None if the user did not say."""

    def __init__(self, audited: AuditedModel, kind: str | None, hints: Sequence[Permutation]) -> None:
        self.audited = audited
        self.example = example = audited.example
        self.kind = kind
        self.orders = torch.tensor([range(example.length), *example.full_group.simple_moves(), *hints])

    def choose(self) -> list[str]:
        audited = self.audited
        measured = audited.measured_axes
        is_measured = any(axes.sequence for axes in measured) or (audited.takes_any_length and not self.kind)
        candidates = list(map(self._measured_candidates if is_measured else self._guessed_candidates, measured))
        chosen = list(map(self._best, candidates))
        if self.kind and not any(axes.is_equivariant for axes in chosen):
            self._make_one_equivariant(chosen, candidates)

        # If it is not known how an output moves, only a change in its sorted values shows that the model sees order.
        sorted_versions = {}
        rearranged = []  # outputs whose values stay the same, and move in an unknown way
        tensors = self.example.tensors
        for axes in filter(self._may_move_in_unknown_way, chosen):
            variants = [axes, *self._as_positions(axes)]
            sorted_axes = self._best([variant._replace(sequence=(), is_sorted=True) for variant in variants])
            errors = self._errors(axes)
            fits = errors.min() < _GOOD_FIT and (tensors or axes.is_equivariant)
            # A list of edges may keep its order under a swap by luck, so a fit settles only a regular shape.
            is_settled = fits and not axes.has_odd_shape and axes.batch is not None
            is_only_candidate = tensors and len(candidates[axes.output]) == 1 and not axes.has_odd_shape
            if not is_settled and _CLEARLY_BETTER * self._errors(sorted_axes) < errors.max():
                rearranged.append(axes)
            elif fits or is_only_candidate:
                continue
            sorted_versions[axes] = sorted_axes

        # The rearranged outputs would leave the audit undecided. If others can decide it, keep only their values.
        may_have_positions = any(self.example.width in audited.shapes[axes.output] for axes in rearranged)
        dropped = [] if may_have_positions or rearranged == chosen else rearranged
        kept = [axes._replace(is_evidence=axes not in sorted_versions) for axes in chosen if axes not in dropped]
        audited.axes = [*kept, *sorted_versions.values()]
        notes = ["An output moves in an unknown way, so only its values were compared."] if dropped else []
        return [*notes, *self._notes_on_answer(chosen[0])]

    def _make_one_equivariant(self, chosen: list[OutputAxes], candidates: list[list[OutputAxes]]) -> None:
        """Replace the choice for the first output that has an equivariant candidate."""
        for output, options in enumerate(candidates):
            equivariant = [axes for axes in options if axes.is_equivariant]
            if equivariant:
                chosen[output] = self._best(equivariant)
                return
        shapes = ", ".join(str(tuple(shape)) for shape in self.audited.shapes)
        raise SettingError(
            f'kind="equivariant" needs an output with an axis as long as the rows, but the outputs have the shapes '
            f'{shapes}. Use kind="invariant".'
        )

    def _measured_candidates(self, axes: OutputAxes) -> list[OutputAxes]:
        """Return the measured axes, and the invariant alternative: a sorted row has the row's length, and stays."""
        if axes.sequence and not (self.kind or axes.has_odd_shape):
            return [axes, axes._replace(sequence=())]
        return [axes]

    def _guessed_candidates(self, invariant: OutputAxes) -> list[OutputAxes]:
        """Return the interpretations that an output's shape allows, the most likely first."""
        example = self.example
        shape = self.audited.shapes[invariant.output]
        sizes = {axis: size for axis, size in enumerate(shape) if axis != invariant.batch}
        has_features = sum(size > 1 for size in sizes.values()) > 1

        equivariant = []
        is_likely = False
        for class_tokens in range(_MAX_CLASS_TOKENS + 1 if has_features else 1):
            matching = tuple(axis for axis, size in sizes.items() if size == example.width + class_tokens)
            if matching:
                sequences = dict.fromkeys([matching[:1], matching[-2:], *zip(matching)])
                equivariant = [invariant._replace(sequence=each, class_tokens=class_tokens) for each in sequences]
                # A last axis that is a little longer than the rows probably holds features.
                is_likely = has_features and not (class_tokens and matching[0] == len(shape) - 1)
                break

        as_positions = self._as_positions(invariant)
        if example.items:
            if self.audited.first_outputs[invariant.output].is_floating_point():
                return [*equivariant, invariant]
            return [invariant, *as_positions, *equivariant]
        if is_likely:
            return [*equivariant, invariant, *as_positions]
        return [invariant, *equivariant, *as_positions]

    def _as_positions(self, axes: OutputAxes) -> list[OutputAxes]:
        """Return a candidate that takes the values for positions, as in a choice or an edge list, if they could be."""
        example = self.example
        output = self.audited.first_outputs[axes.output]
        if example.tensors or output.is_floating_point() or output.dtype == torch.bool or example.holds_texts(output):
            return []
        return [axes._replace(holds_positions=True)] if 0 <= output.min() <= output.max() < example.width else []

    def _may_move_in_unknown_way(self, axes: OutputAxes) -> bool:
        """Return True if the output could be something like a value for each edge, which no axis describes."""
        audited = self.audited
        example = self.example
        if axes.has_odd_shape:
            return True
        if audited.shapes[axes.output].numel() < example.length:
            return False
        if example.items:
            return audited.first_outputs[axes.output].is_floating_point() and not axes.is_equivariant
        # Without rows of another length, an axis may have the rows' size by coincidence.
        return not audited.takes_any_length or (axes.batch is None and not axes.is_equivariant)

    def _best(self, candidates: list[OutputAxes]) -> OutputAxes:
        """Return the first candidate, unless another fits clearly better."""
        likeliest, *others = candidates
        if not others:
            return likeliest

        def weighted_error(axes: OutputAxes) -> float:
            return float(self._errors(axes).min()) * (1 if axes == likeliest else _CLEARLY_BETTER)

        return min(candidates, key=weighted_error)

    def _errors(self, axes: OutputAxes) -> Tensor:
        """Return how far the output is from this interpretation under each permutation, as shares of its size."""
        reference, *outputs = (self.audited.comparable(outputs, axes, rows) for outputs, rows in self._calls)
        changes = [
            change_from(reference, output, order[None]).max()
            for output, order in zip(outputs, self.orders[1:], strict=True)
        ]
        errors = torch.stack(changes) / (float(reference.abs().max()) or 1) + 1e-7
        # For a vector, one permutation that fits is enough. A single value or a sorted list must fit under all.
        return errors.max() if reference.numel() == 1 or axes.is_sorted else errors

    @cached_property
    def _calls(self) -> list[tuple[list[Tensor], NamedTensors]]:
        """The outputs and the rows for each of `orders`. The model is called only if there is a choice to make."""
        audited = self.audited
        numbers = audited.small_batch if self.example.tensors else [0]
        calls = []
        for order in self.orders:
            rows = self.example.reordered(audited.rows(numbers), order.expand(len(numbers), -1))
            calls.append((audited.call(rows), rows))
        return calls

    def _notes_on_answer(self, axes: OutputAxes) -> Iterator[str]:
        """For rows of items, say how the model's answer was interpreted wherever the user may have meant otherwise."""
        example = self.example
        if not example.items:
            return
        answer = self.audited.first_outputs[0]
        items = {str(item) for row in example.items.values() for item in row}
        if example.holds_texts(answer) and items.isdisjoint(example.text_ids):
            yield 'The answer was read as a label. If it names a position, as "A" may, return the chosen item instead.'
        if axes.holds_positions:
            yield "The answer was read as the position of an item, so it should change when that item moves."
        elif not self.kind:
            if self._as_positions(axes):
                yield 'The answer was read as a label. If it is the position of an item, pass kind="equivariant".'
            if answer.is_floating_point() and example.width in answer.shape and not axes.sequence:
                yield 'The scores were not read as one for each item. If they are, pass kind="equivariant".'
