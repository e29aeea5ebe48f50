"""Hashes that identify rows, even after their file is renamed, reordered or read with another vocabulary."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from permlab.data.files.cells import normalise_unicode
from permlab.data.files.settings import FileSettings
from permlab.data.rows import ELEMENTS_IN_CACHE, Rows, mix_bits
from permlab.spec import Batch

_BITS_FOR_ROWS_OF_A_LINE = 24
_SHAPE_LEVELS = 127

# In characters
_SNIPPET_LENGTH = 32
_SNIPPET_SPACING = 31  # on average
_ROLLING_HASH_WIDTH = 8


@dataclass(frozen=True)
class RowIds:
    """Hashes by which rows can be recognised later. Each array has one for each row, or 0 where it is not known.

    Attributes:
        content: The row's elements in their order, and its static values.
        shape: Its numbers alone, each rounded to one of 128 levels between the row's least and greatest.
        label_and_time: Its label, and the time at which that becomes known.
        sequence: The name that the file gives its sequence.
        file: The bytes of its file.
        line: Not a hash, but its line number times 2²⁴, plus its index among the rows from that line.
        group: Its group. Equal rows in one group are copies, and in different groups they are natural repeats.
    """

    content: np.ndarray
    shape: np.ndarray
    label_and_time: np.ndarray
    sequence: np.ndarray
    file: np.ndarray
    line: np.ndarray
    group: np.ndarray

    def __len__(self) -> int:
        return len(self.content)

    def __getitem__(self, chosen: np.ndarray) -> RowIds:
        return RowIds(**{name: values[chosen] for name, values in vars(self).items()})

    @classmethod
    def of(cls, content: np.ndarray, **known: np.ndarray) -> RowIds:
        """Build ids from the hashes that are known, with zeros for the others."""
        zeros = {name: np.zeros_like(content) for name in ID_FIELDS}
        return cls(**zeros | known | {"content": content})

    @classmethod
    def joined(cls, parts: Sequence[RowIds]) -> RowIds:
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in ID_FIELDS))

    @property
    def source(self) -> np.ndarray:
        """A key that is equal for rows from the same line of the same file."""
        return self.file + self.line

    @property
    def digest(self) -> str:
        """A short text that is equal for the same rows with the same labels, in any order."""
        hashes = np.sort(mix_bits(self.content) ^ self.label_and_time)
        return hashlib.sha256(hashes.astype("<u8").tobytes()).hexdigest()[:10]


ID_FIELDS = [field.name for field in fields(RowIds)]


def ids_of_rows(rows: Rows, paths: list[Path], settings: FileSettings) -> RowIds:
    """Identify the rows that were read from `paths` with these settings, before they are encoded."""
    content = _row_hashes(rows, _element_hashes(rows))
    if rows.static:
        content = mix_bits(content) ^ _element_hashes(rows.static)

    label = np.zeros(len(rows), np.uint64)
    if len(rows.targets):
        label = _row_hashes(rows, _target_hashes(rows)) if rows.per_element else _target_hashes(rows)
    if rows.times is not None:
        times = rows.label_times if len(rows.label_times) else rows.times[rows.lasts]
        label = mix_bits(label) ^ times.astype(np.float64).view(np.uint64)

    known = {
        "label_and_time": _shortened(label),
        "file": _file_hashes(rows, paths, settings.sheet),
        "line": _line_numbers(rows),
    }
    if rows.values is not None:
        known["shape"] = np.concatenate([_shape_hashes(piece) for piece in rows.pieces()])
    if len(rows.names):
        known["sequence"] = _shortened(_text_hashes(rows.names))
    # Prefixes and windows repeat by nature even within one sequence, so each is a group of its own.
    has_numbered_groups = rows.groups.dtype.kind == "i"
    keeps_groups = has_numbered_groups and not settings.makes_windows_or_prefixes
    known["group"] = rows.groups if keeps_groups else np.arange(len(rows))
    return RowIds.of(content, **known)


def ids_of_batches(batches: Iterable[Batch]) -> RowIds:
    """Identify the rows of some batches. All count as one group, since nothing says which repeats are natural."""
    parts = []
    for inputs, valid, target in batches:
        values = inputs[valid].reshape(int(valid.sum()), -1).detach().cpu().double().numpy()
        rows = Rows(valid.sum(1).cpu().numpy(), values=values)
        targets = (target[valid] if target.ndim > 1 else target).detach().cpu().double().numpy()
        label = _number_hashes(targets)
        if target.ndim > 1:
            label = _row_hashes(rows, label)
        parts.append(RowIds.of(_row_hashes(rows, _element_hashes(rows)), label_and_time=_shortened(label)))
    return RowIds.joined(parts)


def ids_of_snippets(code_points: np.ndarray, starts: np.ndarray | None = None) -> RowIds:
    """Identify a text by a sample of its snippets, or each window at `starts` by the first such snippet from there on.

    A rolling hash of the characters decides where a snippet begins, so a passage has the same snippets in any file.
    """
    triggers = np.zeros(len(code_points), np.uint8)
    for offset in range(_ROLLING_HASH_WIDTH):
        triggers = triggers * np.uint8(37) + np.roll(code_points.astype(np.uint8), -offset)
    is_start = triggers % _SNIPPET_SPACING == 0
    is_start[max(0, len(code_points) - _SNIPPET_LENGTH) :] = False
    is_start[0] = True
    snippets = np.flatnonzero(is_start)
    if starts is not None:
        snippets = snippets[snippets.searchsorted(starts).clip(max=len(snippets) - 1)]

    content = np.zeros(len(snippets), np.uint64)
    for offset in range(_SNIPPET_LENGTH):
        content = mix_bits(content) ^ code_points.take(snippets + offset, mode="clip").astype(np.uint64)
    return RowIds.of(content, group=snippets)


def occurrence_numbers(keys: np.ndarray) -> np.ndarray:
    """Return, for each key, how many equal keys come before it."""
    order = keys.argsort(kind="stable")
    ascending = keys[order]
    numbers = np.empty(len(keys), np.uint64)
    numbers[order] = np.arange(len(keys)) - ascending.searchsorted(ascending)
    return numbers


def _row_hashes(rows: Rows, element_hashes: np.ndarray) -> np.ndarray:
    """Combine the hashes of each row's elements. Simultaneous events share a position, as their order is random."""
    sums = []
    for piece in replace(rows, codes=element_hashes[:, None], values=None).pieces():
        positions = piece.place
        if piece.times is not None:
            steps = np.cumsum(np.diff(piece.times, prepend=piece.times[:1]) != 0)
            positions = steps - steps[piece.starts][piece.owner]
        keys = mix_bits(np.asarray(piece.codes)[:, 0] ^ mix_bits(positions.astype(np.uint64)))
        sums.append(np.add.reduceat(keys, piece.starts))
    return np.concatenate(sums)


def _shape_hashes(rows: Rows) -> np.ndarray:
    """Hash each row's numbers so coarsely that most hashes survive saving the file with fewer digits."""
    values = np.nan_to_num(np.asarray(rows.values))
    lowest = np.minimum.reduceat(values, rows.starts)[rows.owner]
    highest = np.maximum.reduceat(values, rows.starts)[rows.owner]
    levels = np.rint(_SHAPE_LEVELS * (values - lowest) / np.maximum(highest - lowest, 1e-300))
    return _row_hashes(rows, _element_hashes(Rows(rows.lengths, values=levels)))


def _element_hashes(rows: Rows) -> np.ndarray:
    token_hashes = _text_hashes(rows.tokens or [])
    hashes = np.zeros(rows.size, np.uint64)
    for start in range(0, rows.size, ELEMENTS_IN_CACHE):
        part = slice(start, start + ELEMENTS_IN_CACHE)
        for array, hash_column in ((rows.codes, token_hashes.take), (rows.values, _number_hashes)):
            if array is not None:
                for column in array[part].T:
                    hashes[part] = mix_bits(hashes[part]) ^ hash_column(column)
    return hashes


def _target_hashes(rows: Rows) -> np.ndarray:
    if rows.targets.dtype.kind == "f":
        return _number_hashes(rows.targets)
    if rows.classes is None:
        return _text_hashes(rows.targets)
    return _text_hashes([*rows.classes, ""])[rows.targets.clip(min=-1)]  # an unscored element has the label ""


def _number_hashes(numbers: np.ndarray) -> np.ndarray:
    """Hash numbers in single precision, so that a change in their last digits does not count."""
    with np.errstate(over="ignore"):
        single = np.nan_to_num(numbers.astype(np.float32), nan=np.inf) + np.float32(0)  # + 0 drops the sign of −0
    return mix_bits(single.view(np.uint32).astype(np.uint64))


def _text_hashes(texts: Sequence[Any] | np.ndarray) -> np.ndarray:
    hashes = {text: _hash_of(normalise_unicode(str(text)).encode(errors="surrogatepass")) for text in set(texts)}
    return np.fromiter(map(hashes.__getitem__, texts), np.uint64, len(texts))


def _file_hashes(rows: Rows, paths: list[Path], sheet: Any) -> np.ndarray:
    hashes = {}
    for path in paths:
        with path.open("rb") as file:
            hashes[path] = _hash_of(hashlib.file_digest(file, "sha256").digest() + str(sheet).encode())
    # Data from memory have a source that is no path. They were saved to the first path.
    by_source = [hashes.get(path, hashes[paths[0]]) for path, _ in rows.lines.sources]
    return np.array(by_source, np.uint64)[rows.lines.files]


def _line_numbers(rows: Rows) -> np.ndarray:
    lines = rows.lines.numbers.astype(np.uint64) << np.uint64(_BITS_FOR_ROWS_OF_A_LINE)
    return lines + occurrence_numbers(mix_bits(lines) ^ rows.origins.astype(np.uint64))


def _hash_of(contents: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(contents, digest_size=8).digest(), "little")


def _shortened(hashes: np.ndarray) -> np.ndarray:
    """Keep 32 bits, which are enough for a hash that only counts together with the row's content."""
    return mix_bits(hashes) >> np.uint64(32)
