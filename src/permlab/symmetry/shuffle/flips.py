"""The rows whose answer changes, each with a small reordering that does it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from permlab.phrases import as_text
from permlab.symmetry.inputs.elements import Elements
from permlab.symmetry.shuffle.orders import UsualOrders, size_of, smaller_orders
from permlab.symmetry.shuffle.trials import Trials, Version

_ROUNDS, _ROUNDS_FOR_ALL, _THOROUGH_FLIPS = 16, 3, 200
_LONGEST_LINE = 200


@dataclass(frozen=True)
class Flip:
    """A row whose answer changes. `reordered` holds the elements of `original` in the order `permutation`."""

    row: int
    permutation: list[int]
    original: Any
    reordered: Any
    answer: Any
    new_answer: Any
    label: Any = None
    items: Any = field(default=(), repr=False, compare=False)  # the elements of `original`, if they can be listed

    @classmethod
    def of(cls, elements: Elements, row: int, order: np.ndarray, *answers: Any, label: Any) -> "Flip":
        permutation = order.tolist()
        original = elements.arranged(row, sorted(permutation))
        answer, new_answer = answers
        reordered = elements.arranged(row, permutation)
        return cls(row, permutation, original, reordered, answer, new_answer, label, elements.items_of(row))

    def __str__(self) -> str:
        label = "" if self.label is None else f" (its label is {self.label})"
        lines = [(self.answer, self.original), (self.new_answer, self.reordered)]
        shown = (f"  {as_text(answer)}: {as_text(row)[:_LONGEST_LINE]}" for answer, row in lines)
        return "\n".join([f"Row {self.row}{label}, {self.change}:", *shown])

    @property
    def change(self) -> str:
        moved = [position for position, source in enumerate(self.permutation) if position != source]
        return f"swapping positions {moved[0]} and {moved[1]}" if len(moved) == 2 else f"moving {len(moved)} elements"

    def to_dict(self) -> dict[str, Any]:
        fields = vars(self) | {"original": as_text(self.original), "reordered": as_text(self.reordered)}
        del fields["items"]
        return fields


def smallest_flips(
    trials: Trials,
    orders: UsualOrders,
    answers: dict[int, list[Any]],
    answers_to: Callable[[list[Version]], list[Any]],
    labels: np.ndarray | None,
) -> list[Flip]:
    """Search for a small reordering that changes each row's answer.

    `answers` has those of each row in its usual orders, and `answers_to` asks the model about further ones.
    """
    source = trials.source("flips")
    smallest: dict[int, tuple[np.ndarray, Any]] = {}

    def consider(row: int, order: np.ndarray, answer: Any) -> None:
        if answer != answers[row][0] and (row not in smallest or size_of(order) < size_of(smallest[row][0])):
            smallest[row] = order, answer

    for row in (row for row in answers if len(set(answers[row])) > 1):
        for order, answer in zip(orders.of(row), answers[row], strict=True):
            consider(row, order, answer)
    for number in range(_ROUNDS):
        large = [row for row, (order, _) in smallest.items() if size_of(order)[0] > 2]
        candidates = [
            (row, order)
            for row in large[: None if number < _ROUNDS_FOR_ALL else _THOROUGH_FLIPS]
            for order in smaller_orders(smallest[row][0], trials.elements.parts[row], source)
        ]
        for (row, order), answer in zip(candidates, answers_to(candidates), strict=False):
            consider(row, order, answer)
    return [
        Flip.of(
            trials.elements, row, order, answers[row][0], answer, label=None if labels is None else labels[row].item()
        )
        for row, (order, answer) in smallest.items()
    ]
