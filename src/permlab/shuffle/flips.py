"""The rows whose answer changes, each with a small reordering that does it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from permlab.shuffle.answers import Reading
from permlab.shuffle.orders import size_of, smaller_orders
from permlab.shuffle.trials import Trials

_ROUNDS, _ROUNDS_FOR_ALL, _THOROUGH_FLIPS = 16, 3, 200
_LONGEST_LINE = 200


@dataclass(frozen=True)
class Flip:
    """A row whose answer changes. Place k of `reordered` holds what is in place `permutation[k]` of `original`."""

    row: int
    permutation: list[int]
    original: Any
    reordered: Any
    answer: Any
    new_answer: Any
    label: Any = None

    def __str__(self) -> str:
        label = "" if self.label is None else f" (its label is {self.label})"
        lines = [(self.answer, self.original), (self.new_answer, self.reordered)]
        shown = (f"  {as_text(answer)}: {as_text(row)[:_LONGEST_LINE]}" for answer, row in lines)
        return "\n".join([f"Row {self.row}{label}, {self.change}:", *shown])

    @property
    def change(self) -> str:
        moved = [place for place, source in enumerate(self.permutation) if place != source]
        return f"swapping places {moved[0]} and {moved[1]}" if len(moved) == 2 else f"moving {len(moved)} elements"


def as_text(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return " ".join(f"[{as_text(item)}]" if isinstance(item, list) else as_text(item) for item in value)
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def flips_of(trials: Trials, reading: Reading, labels: np.ndarray | None) -> list[Flip]:
    """Each with the smallest reordering that was found to change its answer."""
    outputs, source = dict(zip(trials.rows, trials.outputs, strict=True)), trials.source("flips")
    answers = {row: reading.answers(each).tolist() for row, each in outputs.items()}
    smallest: dict[int, tuple[np.ndarray, Any]] = {}

    def consider(row: int, order: np.ndarray, answer: Any) -> None:
        if answer != answers[row][0] and (row not in smallest or size_of(order) < size_of(smallest[row][0])):
            smallest[row] = order, answer

    for row in (row for row in outputs if len(set(answers[row])) > 1):
        for order, answer in zip(trials.orders(row), answers[row], strict=True):
            consider(row, order, answer)
    for number in range(_ROUNDS):
        large = [row for row, (order, _) in smallest.items() if size_of(order)[0] > 2]
        candidates = [
            (row, order)
            for row in large[: None if number < _ROUNDS_FOR_ALL else _THOROUGH_FLIPS]
            for order in smaller_orders(smallest[row][0], trials.elements.parts[row], source)
        ]
        for (row, order), output in zip(candidates, trials.ask(candidates), strict=False):
            (settled,) = trials.settled(np.array([[output]]), outputs[row][None, :1])
            consider(row, order, *reading.answers(settled).tolist())
    return [
        Flip(
            row=row,
            permutation=order.tolist(),
            original=trials.elements.arranged(row, sorted(order.tolist())),
            reordered=trials.elements.arranged(row, order.tolist()),
            answer=answers[row][0],
            new_answer=answer,
            label=None if labels is None else labels[row].item(),
        )
        for row, (order, answer) in smallest.items()
    ]
