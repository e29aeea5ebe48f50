"""Rows of any lengths, stored end to end so that a long one costs only itself."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

_ELEMENTS_PER_BATCH = 2**18


@dataclass(frozen=True)
class Sequences:
    elements: np.ndarray  # (all elements, fields): reals, or codes of tokens
    lengths: np.ndarray

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @classmethod
    def joined(cls, parts: list["Sequences"]) -> "Sequences":
        return cls(np.concatenate([part.elements for part in parts]), np.concatenate([part.lengths for part in parts]))

    def elements_of(self, rows: np.ndarray) -> np.ndarray:
        chosen = np.zeros(len(self.lengths), dtype=bool)
        chosen[rows] = True
        return self.elements[np.repeat(chosen, self.lengths)]

    def contents(self) -> Iterator[bytes]:
        """Each row as bytes that are equal for equal rows."""
        data, size = (
            (self.elements + 0).tobytes(),
            self.elements.itemsize * self.elements.shape[1],
        )  # + 0 drops the sign of −0.0
        return (data[start:end] for start, end in itertools.pairwise([0, *(np.cumsum(self.lengths) * size).tolist()]))

    def bags(self) -> Iterator[bytes]:
        """Each row as bytes that are equal for rows with the same elements, in any order."""
        owners = np.repeat(np.arange(len(self.lengths)), self.lengths)
        return Sequences(self.elements[np.lexsort((*self.elements.T, owners))], self.lengths).contents()

    def by_length(self, rows: np.ndarray) -> list[np.ndarray]:
        """`rows` in pieces of nearly equal length."""
        rows = rows[np.argsort(self.lengths[rows], kind="stable")]
        bands = np.floor(4 * np.log2(self.lengths[rows]))
        return [
            piece
            for band in np.split(rows, np.flatnonzero(np.diff(bands)) + 1)
            for piece in np.array_split(band, 1 + int(self.lengths[band].sum()) // _ELEMENTS_PER_BATCH)
        ]
