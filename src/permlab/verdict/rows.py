"""Rows as the quick learners get them, and the standard orders that make a learner's blind twin."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from permlab.data.dataset import Dataset
from permlab.data.files.tokens import SEPARATOR
from permlab.data.habit import habitual_ranks
from permlab.data.sequences import Sequences


@dataclass(frozen=True)
class Rows:
    """Rows of any lengths, end to end. Tokens that are all numbers have both `codes` and `values`."""

    lengths: np.ndarray
    codes: np.ndarray | None  # (elements, fields): no two fields share a code, and the last is the whole element's
    values: np.ndarray | None  # (elements, channels)

    @classmethod
    def of(cls, dataset: Dataset) -> "Rows":
        sequences, tokens = dataset.sequences, dataset.tokens
        if tokens is None:
            return cls(sequences.lengths, None, sequences.elements.astype(np.float64))
        values = None
        with suppress(ValueError):
            numbers = np.array([float(token or 0) for token in tokens])
            values = numbers[sequences.elements] if len(tokens) > 2 and np.isfinite(numbers).all() else None
        return cls(sequences.lengths, _codes(sequences, tokens), values)

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each row's elements begin."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def owner(self) -> np.ndarray:
        """Each element's row."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def place(self) -> np.ndarray:
        """Each element's place in its row, from 0."""
        return np.arange(len(self.owner)) - self.starts[self.owner]

    def take(self, chosen: np.ndarray) -> "Rows":
        lengths = self.lengths[chosen]
        shifts = self.starts[chosen] - (np.cumsum(lengths) - lengths)
        return replace(self._of_elements(np.repeat(shifts, lengths) + np.arange(lengths.sum())), lengths=lengths)

    def sorted_by(self, *keys: np.ndarray) -> "Rows":
        """Each row in the order of its elements' keys. The first key counts most."""
        return self._of_elements(np.lexsort((*keys[::-1], self.owner)))

    def shuffled(self, source: np.random.Generator, first: int = 0) -> "Rows":
        """The rows from `first` on, each in a random order."""
        return self.sorted_by(np.where(self.owner < first, self.place, source.random(len(self.owner))))

    def _of_elements(self, elements: np.ndarray) -> "Rows":
        return Rows(self.lengths, *(None if part is None else part[elements] for part in (self.codes, self.values)))


def _codes(sequences: Sequences, tokens: list[str]) -> np.ndarray:
    # By name, since the order in which tokens first appear is that of the rows.
    fields = np.argsort(np.argsort(np.array(tokens, dtype=object)))[sequences.elements]
    if SEPARATOR in tokens:  # which text column a word came from is not order, so it becomes part of the word
        passed = np.cumsum(sequences.elements[:, 0] == tokens.index(SEPARATOR))
        is_separator = sequences.elements[sequences.starts, 0] == tokens.index(SEPARATOR)
        column = passed - np.repeat(passed[sequences.starts] - is_separator, sequences.lengths)
        fields = fields + len(tokens) * column[:, None]
    if fields.shape[1] == 1:
        return fields
    whole = np.unique(fields, axis=0, return_inverse=True)[1].reshape(-1, 1)
    return np.hstack([fields, whole]) + (fields.max() + 1) * np.arange(fields.shape[1] + 1)


# An order is found from the first `known` rows, which are the training rows, and is then applied to all.
Order = Callable[[Rows, int], Rows]


def by_habit(rows: Rows, known: int) -> Rows:
    """Tokens as the training rows usually have them, which recovers a file's own order if it has one."""
    assert rows.codes is not None
    whole, lengths = rows.codes[:, -1], rows.lengths[:known]
    return rows.sorted_by(habitual_ranks(whole[: lengths.sum()], lengths, whole.max() + 1)[whole])


def by_value(rows: Rows, known: int) -> Rows:
    """Whole elements, by whichever channel, size or length the training rows are most nearly sorted by."""
    assert rows.values is not None
    keys = np.column_stack([rows.values, np.abs(rows.values), np.linalg.norm(rows.values, axis=1)])
    keys = np.hstack([keys, -keys])
    follows = np.flatnonzero((rows.place > 0) & (rows.owner < known))
    falls = (keys[follows] < keys[follows - 1]).mean(0) if len(follows) else np.zeros(1)
    varies = np.ptp(keys[rows.owner < known], axis=0) > 0
    best = int(np.argmin(np.where(varies & (falls < 0.25), falls, 1)))  # or else the first channel
    return rows.sorted_by(keys[:, best], *rows.values.T)


def by_channel(rows: Rows, known: int) -> Rows:
    """Each channel by itself, in ascending order."""
    assert rows.values is not None
    return Rows(rows.lengths, None, np.column_stack([each[np.lexsort((each, rows.owner))] for each in rows.values.T]))
