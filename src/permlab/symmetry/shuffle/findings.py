"""The parts of a shuffle test's result: one reordering, one position, and one row whose answer flips."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from permlab.phrases import as_text
from permlab.scoring.intervals import PairedTest
from permlab.symmetry.inputs.elements import Elements


@dataclass(frozen=True)
class Reordering:
    """How the model does under one kind of reordering.

    Attributes:
        name: The kind, such as "shuffled", "reversed" or "moved at most 2 positions".
        changed: The share of answers that change.
        score: The metric on the reordered rows. This and the next two need labels.
        loss: The drop in score. It is positive if the score gets worse.
        interval: The 95% interval of the drop, or None if too few rows are independent.
        similarity: For embeddings, the mean cosine between a row's vector and that of the reordered row.

    Example:
        >>> test = permlab.shuffle_test(lambda texts: [text[0] for text in texts], ["a b"], ["a"])
        >>> reversal = test.reorderings[1]
        >>> reversal.name, reversal.changed, reversal.loss
        ('reversed', 1.0, 1.0)
    """

    name: str
    changed: float
    score: float | None = None
    loss: float | None = None
    interval: tuple[float, float] | None = None
    similarity: float | None = None

    def with_scores(self, paired: PairedTest, as_given: np.ndarray, reordered: np.ndarray) -> "Reordering":
        """Return a copy with the score and its drop, from each row's score in the given order and when reordered."""
        score = float(np.average(reordered, weights=paired.weights))
        drop = paired.scorer.sign * float(np.average(as_given - reordered, weights=paired.weights))
        interval = paired.interval(as_given[None], reordered[None])[1:] if paired.independent_groups >= 2 else None
        return replace(self, score=score, loss=drop + 0.0, interval=interval)  # + 0.0 turns −0.0 into 0.0


class PositionBias(NamedTuple):
    """How a model that chooses among a row's elements treats one position.

    Attributes:
        share: The share of all picks that this position gets.
        interval: The 95% interval of that share, or None if too few rows are independent.
        fair_share: The share that it would get from a model that ignores positions.
        bias: 1 if the share is clearly above the fair share, −1 if it is clearly below, and otherwise 0.
        accuracy: The accuracy when the right element is at this position. It needs labels.
        accuracy_interval: The 95% interval of that accuracy.

    Example:
        >>> test = permlab.shuffle_test(lambda rows: [0], [["oak", "elm"]], output="choice", progress=False)
        >>> test.positions[0].share, test.positions[0].fair_share
        (1.0, 0.5)
    """

    share: float
    interval: tuple[float, float] | None
    fair_share: float
    bias: int
    accuracy: float | None
    accuracy_interval: tuple[float, float] | None


@dataclass(frozen=True)
class Flip:
    """A row whose answer changes when it is reordered.

    Attributes:
        row: The row's index in X.
        permutation: Position k of `reordered` holds the element at position `permutation[k]` of `original`.
        original: The row in its given order.
        reordered: The row in the order that changes the answer.
        answer: The model's answer for `original`.
        new_answer: Its answer for `reordered`.
        label: The right answer, if it is known.
        items: The elements of `original`, if they can be listed.

    Example:
        >>> (flip,) = permlab.shuffle_test(lambda texts: [text[0] for text in texts], ["a b"]).flips
        >>> flip.reordered, flip.answer, flip.new_answer
        ('b a', 'a', 'b')
    """

    row: int
    permutation: list[int]
    original: Any
    reordered: Any
    answer: Any
    new_answer: Any
    label: Any = None
    items: Any = field(default=(), repr=False, compare=False)

    @classmethod
    def of(cls, elements: Elements, row: int, order: np.ndarray, answer: Any, new_answer: Any, label: Any) -> "Flip":
        permutation = order.tolist()
        original = elements.arranged(row, sorted(permutation))
        reordered = elements.arranged(row, permutation)
        return cls(row, permutation, original, reordered, answer, new_answer, label, elements.items_of(row))

    @property
    def change(self) -> str:
        """The reordering in words, such as "swapping positions 1 and 4"."""
        moved = [position for position, source in enumerate(self.permutation) if position != source]
        return "swapping positions {} and {}".format(*moved) if len(moved) == 2 else f"moving {len(moved)} elements"

    def __str__(self) -> str:
        label = "" if self.label is None else f" (its label is {self.label})"
        before = _answer_and_row(self.answer, self.original)
        after = _answer_and_row(self.new_answer, self.reordered)
        return f"Row {self.row}{label}, {self.change}:\n{before}\n{after}"

    def to_dict(self) -> dict[str, Any]:
        """Return the flip as plain data for JSON, with its rows as texts."""
        fields = dict(vars(self), original=as_text(self.original), reordered=as_text(self.reordered))
        del fields["items"]
        return fields


def _answer_and_row(answer: Any, row: Any) -> str:
    return f"  {as_text(answer)}: {as_text(row):.200}"
