"""Which rows a model's weights have seen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from permlab.data.row_ids import ID_FIELDS, RowIds, occurrence_numbers
from permlab.data.rows import mix_bits
from permlab.data.splits.stratified import SUBSET_NAMES, TEST, TRAINING, VALIDATION
from permlab.errors import SettingError

NOT_CHECKED = "Not checked:"  # starts the note on a run whose rows are not known
MAX_STRAY_SHARE = 0.05  # up to this share, seen rows are taken for stray duplicates and not for a wrong split
_SIGNIFICANCE = 1e-3
_RARE_ODDS = 0.01  # below these odds of a repeat by chance, an equal row is the same row
_ODDS_MARGIN = 3  # new data may repeat rare rows this many times as often as the run's own data do
_MIN_COMPLETE_SEQUENCES = 0.9  # the share of a run's sequences that the same data must hold whole
_MIN_FOUND_ROWS = 0.99  # the share of a run's rows that a rounded file must hold


class LeakError(SettingError):
    """A score would include rows that the weights have seen."""


@dataclass(frozen=True)
class SeenRows:
    """The rows of a run, and of all runs whose weights it started from.

    Attributes:
        runs: For each run, earliest first, the ids of its training, validation and test rows.
        unknown: The names of the runs whose rows are not known.
    """

    runs: tuple[tuple[RowIds, ...], ...] = ()
    unknown: tuple[str, ...] = ()

    def with_run(self, row_ids: Sequence[RowIds]) -> SeenRows:
        """Add the rows of a run that continues from these weights."""
        return replace(self, runs=(*self.runs, tuple(row_ids)))

    @property
    def earlier(self) -> SeenRows:
        """The rows that the weights had seen before the last run."""
        return replace(self, runs=self.runs[:-1])

    def subsets_of(self, rows: RowIds) -> np.ndarray:
        """Return, for each row, TRAINING if it was trained on, VALIDATION if it was validated on, and otherwise TEST.

        A row may be used on that subset or a lower one: a validation row may later be trained on, but never tested on.
        """
        subsets = np.full(len(rows), TEST)
        for run in self.runs:
            subsets = np.minimum(subsets, _subsets_in(run[:TEST], rows))
        return subsets

    def caveats(self) -> list[str]:
        """Return a note for each run whose rows could not be checked."""
        return [
            f"{NOT_CHECKED} whether {name} was trained on any of these rows. It has no record of its rows, and the "
            "data that it was trained on have changed or cannot be read."
            for name in self.unknown
        ]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the contents of row_ids.npz."""
        arrays = {"runs": np.array(len(self.runs)), "unknown": np.array(self.unknown, str)}
        for number, run in enumerate(self.runs):
            for subset, ids in zip(SUBSET_NAMES, run, strict=True):
                arrays |= {f"{number}.{subset}.{name}": values for name, values in vars(ids).items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> SeenRows:
        def ids_at(prefix: str) -> RowIds:
            return RowIds(*(arrays[f"{prefix}.{name}"] for name in ID_FIELDS))

        runs = [tuple(ids_at(f"{number}.{subset}") for subset in SUBSET_NAMES) for number in range(arrays["runs"])]
        return cls(tuple(runs), tuple(arrays["unknown"].tolist()))


def _subsets_in(parts: Sequence[RowIds], rows: RowIds) -> np.ndarray:
    """Return the subset of each of `rows` in one run, whose training rows and validation rows are `parts`.

    Where a run's own rows repeat by nature, as the prefixes of an event log do, new data repeat them too. An equal row
    then counts as seen only if there is evidence that the data are the same.
    """
    known = RowIds.joined(parts)
    known_subsets = np.repeat(np.arange(len(parts)), list(map(len, parts)))

    def subsets_by(known_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
        subsets = np.full(len(rows), TEST)
        for subset in (VALIDATION, TRAINING):
            subsets[np.isin(keys, known_keys[known_subsets == subset]) & (keys != 0)] = subset
        return subsets

    # Rows from the same line of the same file, or failing that, the same sequences in another file
    subsets = subsets_by(known.source, rows.source)
    contents = _Occurrences.of(known.content, known.group)
    if (subsets == TEST).all() and (contents.counts > 1).any():
        for old, new in zip(_ways_to_name(known), _ways_to_name(rows), strict=True):
            if _holds_the_same_sequences(old, new):
                subsets = subsets_by(_numbered_copies(old), _numbered_copies(new))
                break

    # Rows with the same shape or content, where that is unlikely by chance
    shapes = _Occurrences.of(known.shape, known.group)
    if shapes.repeats_are_rare:
        by_shape = subsets_by(shapes.without_repeated(known.shape), rows.shape)
        is_rounded = (by_shape < subsets) & ~np.isin(rows.content, known.content)
        _check_rounding(known, rows, is_rounded)
        subsets = np.minimum(subsets, by_shape)
    if contents.repeats_are_rare:
        return np.minimum(subsets, subsets_by(contents.without_repeated(known.content), rows.content))
    if contents.are_repeated_too_often_in(rows.content[subsets == TEST]):
        raise LeakError(
            "These data hold rows that the weights have seen: they repeat far more of the run's rare rows than new "
            "data would. permlab cannot tell which those are. Give only new rows, or keep the old sequences' names."
        )
    return subsets


def _check_rounding(known: RowIds, rows: RowIds, is_rounded: np.ndarray) -> None:
    """Refuse a rounded file unless nearly all known rows are found in it, since rounding changes some shapes too."""
    if is_rounded.mean() > MAX_STRAY_SHARE and np.isin(known.shape, rows.shape).mean() < _MIN_FOUND_ROWS:
        raise LeakError(
            f"{is_rounded.sum():,} of these rows are rounded copies of rows that the weights have seen, and there may "
            "be more. Save the file with all its digits, or give only new rows."
        )


class _Occurrences(NamedTuple):
    """The distinct hashes of a run's rows, and the number of groups in which each occurs."""

    hashes: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, hashes: np.ndarray, groups: np.ndarray) -> _Occurrences:
        _, one_for_each_group = np.unique(mix_bits(hashes) ^ groups.astype(np.uint64), return_index=True)
        return cls(*np.unique(hashes[one_for_each_group], return_counts=True))

    def without_repeated(self, hashes: np.ndarray) -> np.ndarray:
        """Return `hashes` with 0, for unknown, in place of those that occur in several groups."""
        return np.where(np.isin(hashes, self.hashes[self.counts > 1]), np.uint64(0), hashes)

    @property
    def odds(self) -> float:
        """The odds that a new row equals one that the run had exactly once, rather than none of its rows.

        This is the Good–Turing estimate: twice the number of rows that occur twice, over the number that occur once.
        """
        once = (self.counts == 1).sum()
        twice = (self.counts == 2).sum()
        return 2 * (1 + twice) / max(1, once)

    @property
    def repeats_are_rare(self) -> bool:
        """Whether a copy of a row that the run had only once can be taken for that row."""
        return (self.counts == 1).all() or self.odds < _RARE_ODDS

    def are_repeated_too_often_in(self, hashes: np.ndarray) -> bool:
        """Return True if `hashes` hold more of the rows that the run had only once than new data would."""
        from scipy.special import bdtrc

        distinct = np.unique(hashes)
        repeated = np.isin(distinct, self.hashes[self.counts == 1]).sum()
        novel = (~np.isin(distinct, self.hashes)).sum()
        odds = _ODDS_MARGIN * self.odds
        return bdtrc(repeated - 1, repeated + novel, odds / (1 + odds)) < _SIGNIFICANCE


def _ways_to_name(rows: RowIds) -> list[RowIds]:
    """Return the rows named by their sequences, by their line numbers, and not at all.

    A file that has grown at its end keeps its line numbers, and one whose sequences were renamed keeps its rows.
    """
    return [rows, replace(rows, sequence=rows.line), replace(rows, sequence=np.zeros_like(rows.line))]


def _full_hashes(rows: RowIds) -> np.ndarray:
    return mix_bits(mix_bits(rows.content ^ rows.sequence) ^ rows.label_and_time)


def _numbered_copies(rows: RowIds) -> np.ndarray:
    """Return keys that differ between copies of a row, so that each known copy matches only one new copy."""
    hashes = _full_hashes(rows)
    return hashes + occurrence_numbers(hashes)


def _holds_the_same_sequences(known: RowIds, rows: RowIds) -> bool:
    """Return True if nearly every known sequence whose name is among `rows` has all its rows there, beyond chance.

    That is so when a file is reordered, has grown or is cut to some sequences. Rows without names are one sequence.
    """
    from scipy.special import gammainc

    shared = known[np.isin(known.sequence, rows.sequence)]
    if not len(shared):
        return False
    is_absent = ~np.isin(_numbered_copies(shared), _numbered_copies(rows))
    incomplete = len(np.unique(shared.sequence[is_absent]))
    if incomplete > (1 - _MIN_COMPLETE_SEQUENCES) * len(np.unique(shared.sequence)):
        return False
    # A large new sample from a small set of rows could hold them all by chance. Its counts would be Poisson.
    _, copies = np.unique(_full_hashes(shared), return_counts=True)
    growth = np.isin(rows.sequence, shared.sequence).sum() / len(shared)
    return gammainc(copies, growth * copies).prod() < _SIGNIFICANCE
