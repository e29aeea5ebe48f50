"""`Rows`, the one form that data take in memory."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from permlab.data.lines import Lines

MISSING = "<missing>"  # the token that stands for a missing one
ELEMENTS_IN_CACHE = 2**16  # hashing this many at a time is quickest, and needs little memory
_ELEMENTS_PER_BATCH = 2**18
_ELEMENT_FIELDS = ("codes", "values", "times", "element_lines")
_ROW_FIELDS = ("origins", "names", "groups", "subsets", "lines", "label_times")


def _empty() -> np.ndarray:
    return np.empty(0)


@dataclass(frozen=True)
class Rows:
    """Sequences of any lengths, stored end to end without padding.

    A row is one example, and an element is one of its steps. An element has `codes`, `values` or both. An attribute
    that does not apply is None or empty. While a file is being read, `targets`, `groups` and `subsets` are still its
    texts.

    Attributes:
        lengths: The number of elements in each row.
        codes: (elements, fields) integers, for tokens and other categories.
        values: (elements, channels) numbers, with NaN where one is missing.
        tokens: The text that each code stands for.
        times: Each element's time, in seconds or in the file's own unit.
        static: Rows of one element each, with the values that hold for a whole row.
        targets: Indices into `classes`, or the values of a regression target.
        classes: The names of the classes, or None for a regression.
        per_element: Whether there is a target for each element, and not one for each row.
        origins: A number that is equal for rows which come from one line or one sequence.
        names: What the file calls each row.
        groups: A number that is equal for rows which must stay in one subset.
        subsets: Where the user's own split puts each row: 0 for training, 1 for validation and 2 for testing.
        lines: The file and the line of each row.
        element_lines: The file and the line of each event of a log.
        offsets: Where each row begins, if rows share their elements as windows do. `take` gives each its own.
        label_times: When the label of such a row becomes known: a time, or a share of its sequence's length.

    Example:
        >>> rows = permlab.verdict.Rows(np.array([2, 1]), codes=np.array([[4], [7], [4]]))
        >>> rows.owner.tolist()
        [0, 0, 1]
    """

    lengths: np.ndarray
    codes: np.ndarray | None = None
    values: np.ndarray | None = None
    _: KW_ONLY
    tokens: list[str] | None = None
    times: np.ndarray | None = None
    static: Rows | None = None
    targets: np.ndarray = field(default_factory=_empty)
    classes: list[str] | None = None
    per_element: bool = False
    origins: np.ndarray = field(default_factory=_empty)
    names: np.ndarray = field(default_factory=_empty)
    groups: np.ndarray = field(default_factory=_empty)
    subsets: np.ndarray = field(default_factory=_empty)
    lines: Lines = field(default_factory=lambda: Lines([], _empty(), _empty()))
    element_lines: Lines | None = None
    offsets: np.ndarray | None = None
    label_times: np.ndarray = field(default_factory=_empty)

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        """The index of each row's first element."""
        return np.cumsum(self.lengths) - self.lengths if self.offsets is None else self.offsets

    @cached_property
    def lasts(self) -> np.ndarray:
        """The index of each row's last element."""
        return self.starts + self.lengths - 1

    @cached_property
    def owner(self) -> np.ndarray:
        """The row of each element. If rows share an element, it is the last one that starts at or before it."""
        if self.offsets is not None:
            return (self.offsets.searchsorted(np.arange(self.size), "right") - 1).clip(0)
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def place(self) -> np.ndarray:
        """The position of each element in its row, counted from 0."""
        return np.arange(len(self.owner)) - self.starts[self.owner]

    @property
    def size(self) -> int:
        """The number of elements that are stored."""
        stored = self.codes if self.values is None else self.values
        return int(self.lengths.sum()) if stored is None else len(stored)

    @property
    def widths(self) -> tuple[int, int]:
        """The number of fields, and the number of channels."""
        fields, channels = (0 if part is None else part.shape[1] for part in (self.codes, self.values))
        return fields, channels

    def take(self, chosen: np.ndarray) -> Rows:
        """Return the rows with these indices."""
        return self.stretches(chosen, self.lasts[chosen] + 1, self.lengths[chosen])

    def with_elements(self, elements: np.ndarray, lengths: np.ndarray) -> Rows:
        """Return the same rows, rebuilt from the elements with these indices."""
        changes = self._select(_ELEMENT_FIELDS, elements, with_targets=self.per_element)
        return replace(self, lengths=lengths, offsets=None, **changes)

    def stretches(self, rows: np.ndarray, ends: np.ndarray, lengths: np.ndarray) -> Rows:
        """Return a new row for each of `rows`, with a copy of the `lengths` elements before each of `ends`."""
        elements = np.repeat((ends - np.cumsum(lengths)).astype(np.int32), lengths)
        elements += np.arange(len(elements), dtype=np.int32)
        return replace(self.with_elements(elements, lengths), **self._select_rows(rows))

    def views(self, rows: np.ndarray, ends: np.ndarray, lengths: np.ndarray) -> Rows:
        """Like `stretches`, but the new rows share the stored elements. The `ends` must ascend."""
        return replace(self, lengths=lengths, offsets=ends - lengths, **self._select_rows(rows))

    def pieces(self) -> Iterator[Rows]:
        """Yield a few rows at a time, with only their inputs. A copy of all windows at once would be huge."""
        inputs = Rows(self.lengths, self.codes, self.values, times=self.times, static=self.static, offsets=self.offsets)
        count = min(len(self), 1 + self.lengths.sum() // ELEMENTS_IN_CACHE)
        return map(inputs.take, np.array_split(np.arange(len(self)), count))

    def by_length(self, rows: np.ndarray) -> list[np.ndarray]:
        """Divide the indices `rows` into batches of nearly equal length, which need little padding."""
        rows = rows[self.lengths[rows].argsort(kind="stable")]
        bands = np.floor(4 * np.log2(self.lengths[rows]))
        batches = []
        for band in np.split(rows, np.flatnonzero(np.diff(bands)) + 1):
            batches += np.array_split(band, 1 + self.lengths[band].sum() // _ELEMENTS_PER_BATCH)
        return batches

    def are_of(self, rows: np.ndarray, first: int = 0) -> np.ndarray:
        """Return, for each element, whether one of these rows has it at position `first` or later."""
        edges = np.zeros(self.size + 1, np.int32)
        np.add.at(edges, self.starts[rows] + first, np.int32(1))
        np.add.at(edges, self.lasts[rows] + 1, np.int32(-1))
        return edges.cumsum(out=edges)[:-1] > 0

    def sorted_by(self, *keys: np.ndarray) -> Rows:
        """Sort each row by its elements' keys, of which the first counts most. The times do not move."""
        order = np.lexsort((*keys[::-1], self.owner))
        return replace(self.with_elements(order, self.lengths), times=self.times)

    def sorted_values(self, values: np.ndarray) -> np.ndarray:
        """Sort each column of `values`, (elements, columns), within each row."""
        ascending = np.empty_like(values)
        for length in np.unique(self.lengths):
            elements = self.starts[self.lengths == length, None] + np.arange(length)
            ascending[elements] = np.sort(values[elements], axis=1)
        return ascending

    def shuffled(self, source: np.random.Generator, first: int = 0) -> Rows:
        """Shuffle the elements of each row, except in the rows before `first`."""
        return self.sorted_by(np.where(self.owner < first, self.place, source.random(len(self.owner))))

    def gaps(self, gap_token: str) -> np.ndarray:
        """Return (elements, fields + channels), true where a token is `gap_token` or a value is NaN."""
        in_codes = None if self.codes is None else (np.array(self.tokens, object) == gap_token)[self.codes]
        in_values = None if self.values is None else np.isnan(self.values)
        return _side_by_side(in_codes, in_values)

    def filled(self, known: int) -> Rows:
        """Replace each missing value by its channel's mean in the first `known` rows."""
        return self if self.values is None else self.filled_with(channel_means(self.values[self.owner < known]))

    def filled_with(self, means: np.ndarray) -> Rows:
        """Replace each missing value by its channel's entry in `means`."""
        if self.values is None:
            return self
        is_missing = np.isnan(self.values)
        return replace(self, values=np.where(is_missing, means, self.values)) if is_missing.any() else self

    def with_static_columns(self) -> Rows:
        """Append each row's static values to all of its elements, as further fields and channels."""
        static = self.static
        if static is None:
            return self
        tokens = self.tokens or []
        codes = None if static.codes is None else static.codes[self.owner] + len(tokens)
        values = None if static.values is None else static.values[self.owner]
        return replace(
            self,
            codes=_side_by_side(self.codes, codes),
            values=_side_by_side(self.values, values),
            tokens=tokens + (static.tokens or []),
            static=None,
        )

    def copies(self, in_any_order: bool = False) -> np.ndarray:
        """Return a number for each row, which is equal for rows with the same elements and static values."""
        pieces = map(Rows.with_static_columns, self.pieces())
        hashes = [np.add.reduceat(rows.element_keys(with_positions=not in_any_order), rows.starts) for rows in pieces]
        return np.unique(np.concatenate(hashes), return_inverse=True)[1]

    def element_keys(self, with_positions: bool = False) -> np.ndarray:
        """Return a hash of each element."""
        keys = (self.place if with_positions else np.zeros(1)).astype(np.uint64)
        for column in _side_by_side(self.codes, self.values).T:
            keys = mix_bits(mix_bits(keys) ^ (column + 0.0).view(np.uint64))  # + 0.0 drops the sign of −0.0
        return keys

    @staticmethod
    def joined(parts: list[Rows]) -> Rows:
        """Concatenate the rows of all `parts`, and recode them with one list of tokens."""
        first = parts[0]
        if len(parts) == 1:
            return first
        tokens = list(dict.fromkeys(token for part in parts for token in part.tokens or []))
        parts = [part._recoded(tokens) for part in parts]
        changes: dict[str, Any] = {}
        for name in ("lengths", "targets", "static", *_ELEMENT_FIELDS, *_ROW_FIELDS):
            pieces = [getattr(part, name) for part in parts]
            absent = list(filter(_is_absent, pieces))
            concatenate = getattr(pieces[0], "joined", np.concatenate)
            changes[name] = absent[0] if absent else concatenate(pieces)
        if first.offsets is not None:
            shifts = itertools.accumulate((part.size for part in parts), initial=0)
            changes["offsets"] = np.concatenate([part.starts + next(shifts) for part in parts])
        return replace(first, tokens=tokens or None, **changes)

    def _recoded(self, tokens: list[str]) -> Rows:
        """Turn the codes into indices into `tokens`, which must hold all of these rows' own."""
        if self.codes is None or self.tokens is None:
            return self
        codes = {token: code for code, token in enumerate(tokens)}
        return replace(self, codes=np.array([codes[token] for token in self.tokens], np.int32)[self.codes])

    def _select_rows(self, rows: np.ndarray) -> dict[str, Any]:
        changes = self._select(_ROW_FIELDS, rows, with_targets=not self.per_element)
        changes["static"] = self.static and self.static.take(rows)
        return changes

    def _select(self, names: tuple[str, ...], chosen: np.ndarray, with_targets: bool) -> dict[str, Any]:
        """Index each of the named attributes that is present."""
        if with_targets:
            names += ("targets",)
        return {name: getattr(self, name)[chosen] for name in names if not _is_absent(getattr(self, name))}


def _is_absent(attribute: Any) -> bool:
    return attribute is None or not len(attribute)


def _side_by_side(*arrays: np.ndarray | None) -> Any:
    """Join the columns of the arrays that are not None. A single one is not copied."""
    present = [array for array in arrays if array is not None]
    return np.hstack(present) if len(present) > 1 else next(iter(present), None)


def mix_bits(keys: np.ndarray) -> np.ndarray:
    """Scramble 64-bit keys with SplitMix64, after which two sums of different keys collide with probability 2⁻⁶⁴."""
    keys = keys + 0x9E3779B97F4A7C15
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys ^= keys >> shift
        keys *= factor
    return keys


def factorised(keys: Iterable[Hashable]) -> tuple[np.ndarray, list[Any]]:
    """Like `pandas.factorize`, for any hashable keys: return a code for each key, and the distinct keys."""
    codes: dict[Hashable, int] = defaultdict(itertools.count().__next__)
    return np.fromiter(map(codes.__getitem__, keys), np.int32), list(codes)


def numbered(keys: Iterable[Hashable]) -> np.ndarray:
    """Return a number for each key, which is equal for equal keys."""
    return factorised(keys)[0].astype(np.int64)


def channel_means(values: np.ndarray) -> np.ndarray:
    """Return each column's mean without its NaNs, or 0. A mean for each position would tell a blind model of order."""
    return np.nansum(values, 0) / np.maximum((~np.isnan(values)).sum(0), 1)
