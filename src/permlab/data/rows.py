"""The one form of data in memory."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from permlab.data.lines import Lines

MISSING = "<missing>"  # the token that fills a gap
_ELEMENTS_PER_BATCH = 2**18
ELEMENTS_IN_CACHE = 2**16  # hashing so many at a time is quickest, and takes no memory
_BY_ELEMENT = ("codes", "values", "times", "element_lines")
_BY_ROW = ("origins", "names", "groups", "sides", "lines", "moments")


def _unknown() -> np.ndarray:
    return np.empty(0)


@dataclass(frozen=True)
class Rows:
    """Rows of any lengths, with their elements end to end, so that a long row costs only itself.

    An element has `codes`, `values` or both. What is not known of the rows is None or empty.

    Example:
        >>> rows = permlab.verdict.Rows(np.array([2, 1]), codes=np.array([[4], [7], [4]]))
        >>> rows.owner.tolist()
        [0, 0, 1]
    """

    lengths: np.ndarray
    codes: np.ndarray | None = None  # (elements, fields)
    values: np.ndarray | None = None  # (elements, channels), with NaN for gaps yet to be filled
    _: KW_ONLY
    tokens: list[str] | None = None  # what the codes stand for
    times: np.ndarray | None = None  # of each element: seconds, or the numbers that the file gives
    static: Rows | None = None  # one element for each row, with the values that hold for all of it
    targets: np.ndarray = field(default_factory=_unknown)  # amounts, or indices into `classes`
    classes: list[str] | None = None
    per_element: bool = False  # whether `targets` has one for each element, and not for each row
    origins: np.ndarray = field(default_factory=_unknown)  # equal for rows that one line or one sequence gave
    names: np.ndarray = field(default_factory=_unknown)  # as the source calls each row
    groups: np.ndarray = field(default_factory=_unknown)  # rows that share one stay on one side of a split
    sides: np.ndarray = field(default_factory=_unknown)  # where the source puts each row
    lines: Lines = field(default_factory=lambda: Lines([], _unknown(), _unknown()))
    element_lines: Lines | None = None  # of a log's events, until its prefixes take them as their own
    # Where each row begins, if rows share their elements as windows do. `take` gives rows that have their own.
    offsets: np.ndarray | None = None
    moments: np.ndarray = field(default_factory=_unknown)  # of such a row's label: its time, or share of its sequence

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each row's elements begin."""
        return np.cumsum(self.lengths) - self.lengths if self.offsets is None else self.offsets

    @cached_property
    def lasts(self) -> np.ndarray:
        """Where each row's last element is."""
        return self.starts + self.lengths - 1

    @cached_property
    def owner(self) -> np.ndarray:
        """Each element's row, or one of its sequence if rows share it."""
        if self.offsets is not None:
            return (self.offsets.searchsorted(np.arange(self.size), "right") - 1).clip(0)
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def place(self) -> np.ndarray:
        """Each element's place in its row, from 0."""
        return np.arange(len(self.owner)) - self.starts[self.owner]

    @property
    def size(self) -> int:
        """How many elements are held."""
        held = self.codes if self.values is None else self.values
        return int(self.lengths.sum()) if held is None else len(held)

    @property
    def widths(self) -> tuple[int, int]:
        """How many codes and how many values an element has."""
        fields, channels = (0 if part is None else part.shape[1] for part in (self.codes, self.values))
        return fields, channels

    def with_elements(self, elements: np.ndarray, lengths: np.ndarray) -> Rows:
        """The same rows, made of these elements."""
        return replace(self, lengths=lengths, offsets=None, **self._parts(_BY_ELEMENT, elements, self.per_element))

    def stretches(self, rows: np.ndarray, ends: np.ndarray, lengths: np.ndarray) -> Rows:
        """A new row for each of `rows`, of the `lengths` elements before each of `ends`."""
        elements = np.repeat((ends - np.cumsum(lengths)).astype(np.int32), lengths)
        elements += np.arange(len(elements), dtype=np.int32)
        by_row = self._parts(_BY_ROW, rows, not self.per_element)
        return replace(self.with_elements(elements, lengths), static=self.static and self.static.take(rows), **by_row)

    def views(self, rows: np.ndarray, ends: np.ndarray, lengths: np.ndarray) -> Rows:
        """As `stretches`, with no element copied. The `ends` must ascend."""
        by_row, static = self._parts(_BY_ROW, rows, True), self.static and self.static.take(rows)
        return replace(self, lengths=lengths, offsets=ends - lengths, static=static, **by_row)

    def _parts(self, names: tuple[str, ...], chosen: np.ndarray, with_targets: bool) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in names + ("targets",) * with_targets}
        return {name: part[chosen] for name, part in parts.items() if part is not None and len(part)}

    def take(self, chosen: np.ndarray) -> Rows:
        """Some of the rows, by their indices."""
        return self.stretches(chosen, self.lasts[chosen] + 1, self.lengths[chosen])

    def sorted_by(self, *keys: np.ndarray) -> Rows:
        """Each row in the order of its elements' keys. The first key counts most, and times keep their places."""
        return replace(self.with_elements(np.lexsort((*keys[::-1], self.owner)), self.lengths), times=self.times)

    def sorted_values(self, values: np.ndarray) -> np.ndarray:
        """`values`, which have a line for each element, with each column in ascending order within each row."""
        ascending = np.empty_like(values)
        for length in np.unique(self.lengths):
            elements = self.starts[self.lengths == length, None] + np.arange(length)
            ascending[elements] = np.sort(values[elements], axis=1)
        return ascending

    def shuffled(self, source: np.random.Generator, first: int = 0) -> Rows:
        """The rows from `first` on, each in a random order."""
        return self.sorted_by(np.where(self.owner < first, self.place, source.random(len(self.owner))))

    def filled(self, known: int) -> Rows:
        """With gaps filled from the first `known` rows."""
        return self if self.values is None else self.filled_with(stand_ins(self.values[self.owner < known]))

    def filled_with(self, values: np.ndarray) -> Rows:
        """With each channel's value in its gaps."""
        if self.values is None or not (gaps := np.isnan(self.values)).any():
            return self
        return replace(self, values=np.where(gaps, values, self.values))

    def gaps(self, gap_token: str) -> np.ndarray:
        """For each element, whether each of its codes stands for `gap_token`, and then whether each value is NaN."""
        of_codes = None if self.codes is None else (np.array(self.tokens, object) == gap_token)[self.codes]
        return _side_by_side(of_codes, None if self.values is None else np.isnan(self.values))

    def are_of(self, rows: np.ndarray, first: int = 0) -> np.ndarray:
        """Whether each element belongs to one of these rows, at its place `first` or later."""
        edges = np.zeros(self.size + 1, np.int32)
        np.add.at(edges, self.starts[rows] + first, np.int32(1))
        np.add.at(edges, self.lasts[rows] + 1, np.int32(-1))
        return edges.cumsum(out=edges)[:-1] > 0

    def with_static_columns(self) -> Rows:
        """With a row's static values as further fields and channels of each of its elements."""
        if (static := self.static) is None:
            return self
        tokens = self.tokens or []
        codes = None if static.codes is None else static.codes[self.owner] + len(tokens)
        values = None if static.values is None else static.values[self.owner]
        codes, values = _side_by_side(self.codes, codes), _side_by_side(self.values, values)
        return replace(self, codes=codes, values=values, tokens=tokens + (static.tokens or []), static=None)

    def pieces(self) -> Iterator[Rows]:
        """A few rows at a time, with only their elements and static values. Windows all at once would be huge."""
        bare = Rows(self.lengths, self.codes, self.values, times=self.times, static=self.static, offsets=self.offsets)
        count = min(len(self), 1 + self.lengths.sum() // ELEMENTS_IN_CACHE)
        return map(bare.take, np.array_split(np.arange(len(self)), count))

    def copies(self, in_any_order: bool = False) -> np.ndarray:
        """A number for each row, which is equal for those with the same elements and static values."""
        pieces = map(Rows.with_static_columns, self.pieces())
        hashes = [np.add.reduceat(rows.element_keys(with_places=not in_any_order), rows.starts) for rows in pieces]
        return np.unique(np.concatenate(hashes), return_inverse=True)[1]

    def element_keys(self, with_places: bool = False) -> np.ndarray:
        """A hash of each element."""
        keys = (self.place if with_places else np.zeros(1)).astype(np.uint64)
        for column in _side_by_side(self.codes, self.values).T:
            keys = mixed(mixed(keys) ^ (column + 0.0).view(np.uint64))  # + 0.0 drops the sign of −0.0
        return keys

    def by_length(self, rows: np.ndarray) -> list[np.ndarray]:
        """`rows` in pieces of nearly equal length."""
        rows = rows[np.argsort(self.lengths[rows], kind="stable")]
        bands = np.floor(4 * np.log2(self.lengths[rows]))
        return [
            piece
            for band in np.split(rows, np.flatnonzero(np.diff(bands)) + 1)
            for piece in np.array_split(band, 1 + int(self.lengths[band].sum()) // _ELEMENTS_PER_BATCH)
        ]

    @staticmethod
    def joined(parts: list[Rows]) -> Rows:
        """All their rows, with one list of tokens."""
        first = parts[0]
        if len(parts) == 1:
            return first
        tokens = list(dict.fromkeys(token for part in parts for token in part.tokens or []))
        parts = [part._coded_by(tokens) for part in parts]
        joined: dict[str, Any] = {}
        for name in ("lengths", "targets", "static", *_BY_ELEMENT, *_BY_ROW):
            pieces = [getattr(part, name) for part in parts]
            unknown = [piece for piece in pieces if piece is None or not len(piece)]
            joined[name] = unknown[0] if unknown else getattr(pieces[0], "joined", np.concatenate)(pieces)
        if first.offsets is not None:
            before = itertools.accumulate((part.size for part in parts), initial=0)
            joined["offsets"] = np.concatenate([part.starts + size for part, size in zip(parts, before, strict=False)])
        return replace(first, tokens=tokens or None, **joined)

    def _coded_by(self, tokens: list[str]) -> Rows:
        """With codes that count in `tokens`, which holds all of its own."""
        if self.codes is None or self.tokens is None:
            return self
        codes = {token: code for code, token in enumerate(tokens)}
        return replace(self, codes=np.array([codes[token] for token in self.tokens], np.int32)[self.codes])


def _side_by_side(first: np.ndarray | None, second: np.ndarray | None) -> Any:
    return first if second is None else second if first is None else np.hstack([first, second])


def mixed(keys: np.ndarray) -> np.ndarray:
    """SplitMix64, after which sums of keys are equal only by a chance of 2⁻⁶⁴."""
    keys = keys + 0x9E3779B97F4A7C15
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys ^= keys >> shift
        keys *= factor
    return keys


def factorised(keys: Iterable[Hashable]) -> tuple[np.ndarray, list[Any]]:
    """Each key's index among the different ones, and those, in the order in which they first occur."""
    seen: dict[Hashable, int] = defaultdict(itertools.count().__next__)
    return np.fromiter(map(seen.__getitem__, keys), dtype=np.int32), list(seen)


def numbered(keys: Iterable[Hashable]) -> np.ndarray:
    """Equal keys get equal numbers."""
    return factorised(keys)[0].astype(np.int64)


def stand_ins(training_values: np.ndarray) -> np.ndarray:
    """What fills each channel's gaps: its mean. One value for all places tells a blind model nothing of order."""
    return np.nansum(training_values, 0) / np.maximum((~np.isnan(training_values)).sum(0), 1)
