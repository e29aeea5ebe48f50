"""Which rows a model's weights have seen, and keeping those out of its scores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from permlab.data.row_ids import RowIds, occurrence_numbers
from permlab.data.rows import mixed
from permlab.data.splits.stratified import TEST, TRAINING, VALIDATION
from permlab.errors import SettingError

if TYPE_CHECKING:
    from permlab.data.tasks.protocol import Splits

LEFT_OUT_AS_SEEN = "Left out of the"  # starts the note on rows that `without_seen_rows` took away
NOT_CHECKED = "Not checked:"  # starts the note on a run whose rows are not known
MAX_STRAY_SHARE = 0.05  # the share of seen rows that are taken for stray duplicates, and not for a wrong split
_SIDE_NAMES = {TRAINING: "training", VALIDATION: "validation", TEST: "test"}
_SIGNIFICANCE = 1e-3
_RARE_ODDS = 0.01
_ODDS_MARGIN = 3  # new data may repeat rare rows this many times as often as the run's own data do
_NEARLY_ALL = 0.9  # of a run's sequences
_ALL_BUT_A_FEW = 0.99  # of its rows


class LeakError(SettingError):
    """A score would be of rows that the weights have seen."""


@dataclass(frozen=True)
class SeenRows:
    """The rows of a run, and of the runs whose weights it started from. The earliest run comes first."""

    runs: tuple[tuple[RowIds, ...], ...] = ()  # for each: its training, validation and test rows
    unknown: tuple[str, ...] = ()  # the names of the runs whose rows are not known

    def with_run(self, row_ids: Sequence[RowIds]) -> SeenRows:
        """These rows, and those of a run that goes on from their weights."""
        return replace(self, runs=(*self.runs, tuple(row_ids)))

    @property
    def earlier(self) -> SeenRows:
        """What the weights had seen when the last run started."""
        return replace(self, runs=self.runs[:-1])

    def sides_of(self, rows: RowIds) -> np.ndarray:
        """For each row: TRAINING if it was trained on, VALIDATION if it helped to choose the weights, or else TEST.

        The three are numbered in that order. A row may be used on its own side or a lower one: a validation row may
        later be trained on, but never tested on.
        """
        sides = np.full(len(rows), TEST)
        for run in self.runs:
            sides = np.minimum(sides, _sides_in(run[:TEST], rows))
        return sides

    def caveats(self) -> list[str]:
        return [
            f"{NOT_CHECKED} whether {name} was trained on any of these rows. It has no record of its rows, and the "
            "data that it was trained on have changed or cannot be read."
            for name in self.unknown
        ]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """As row_ids.npz holds them."""
        arrays = {"runs": np.array(len(self.runs)), "unknown": np.array(self.unknown, str)}
        for number, run in enumerate(self.runs):
            for side, ids in zip(_SIDE_NAMES.values(), run, strict=True):
                arrays |= {f"{number}.{side}.{name}": values for name, values in vars(ids).items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> SeenRows:
        def ids_at(prefix: str) -> RowIds:
            return RowIds(**{each.name: arrays[f"{prefix}.{each.name}"] for each in fields(RowIds)})

        runs = [tuple(ids_at(f"{number}.{side}") for side in _SIDE_NAMES.values()) for number in range(arrays["runs"])]
        return cls(tuple(runs), tuple(arrays["unknown"].tolist()))


def _sides_in(parts: Sequence[RowIds], rows: RowIds) -> np.ndarray:
    """The side of each of `rows` in one run, whose `parts` are its training rows and its validation rows.

    Where a run's own rows repeat by nature, as the prefixes of an event log do, new data repeat them too. An equal row
    then counts as seen only if there is evidence that the data are the same.
    """
    known = RowIds.joined(parts)
    known_sides = np.repeat(np.arange(len(parts)), list(map(len, parts)))

    def sides_by(known_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
        sides = np.full(len(rows), TEST)
        for side in (VALIDATION, TRAINING):
            sides[np.isin(keys, known_keys[known_sides == side]) & (keys != 0)] = side
        return sides

    sides = sides_by(known.source, rows.source)
    contents = _Counts.of(known.content, known.group)
    if (sides == TEST).all() and (contents.counts > 1).any():
        for old, new in zip(_namings(known), _namings(rows), strict=True):
            if _holds_the_same_sequences(old, new):
                sides = sides_by(_numbered_copies(old), _numbered_copies(new))
                break

    shapes = _Counts.of(known.shape, known.group)
    if shapes.repeats_are_rare:
        by_shape = sides_by(shapes.without_repeated(known.shape), rows.shape)
        _check_rounding(known, rows, is_rounded=(by_shape < sides) & ~np.isin(rows.content, known.content))
        sides = np.minimum(sides, by_shape)
    if contents.repeats_are_rare:
        return np.minimum(sides, sides_by(contents.without_repeated(known.content), rows.content))
    if contents.are_repeated_too_often_in(rows.content[sides == TEST]):
        raise LeakError(
            "These data repeat far more of the run's rare rows than new data would, so they hold rows that its weights "
            "have seen. Which ones cannot be told. Give only new rows, or keep the names of the old sequences."
        )
    return sides


def _check_rounding(known: RowIds, rows: RowIds, is_rounded: np.ndarray) -> None:
    """Rounding changes the shape of some rows too. So where many are rounded, nearly all known rows must be found."""
    if is_rounded.mean() > MAX_STRAY_SHARE and np.isin(known.shape, rows.shape).mean() < _ALL_BUT_A_FEW:
        raise LeakError(
            f"{is_rounded.sum():,} of these rows are rounded copies of rows that the weights have seen, and there may "
            "be more. Save the file with all its digits, or give only new rows."
        )


class _Counts(NamedTuple):
    """The different hashes of a run's rows, and in how many of its groups each occurs."""

    hashes: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, hashes: np.ndarray, groups: np.ndarray) -> _Counts:
        _, one_for_each_group = np.unique(mixed(hashes) ^ groups.astype(np.uint64), return_index=True)
        return cls(*np.unique(hashes[one_for_each_group], return_counts=True))

    def without_repeated(self, hashes: np.ndarray) -> np.ndarray:
        """`hashes`, with 0 in the place of those that occur in several groups."""
        return np.where(np.isin(hashes, self.hashes[self.counts > 1]), np.uint64(0), hashes)

    @property
    def odds(self) -> float:
        """That a new row equals one which the run had only once, against its being unlike any.

        By Good and Turing, they are twice the number of rows that it had twice, over the number that it had once.
        """
        once, twice = (int(np.count_nonzero(self.counts == count)) for count in (1, 2))
        return 2 * (1 + twice) / max(1, once)

    @property
    def repeats_are_rare(self) -> bool:
        """Whether a copy of a row that the run had only once can be taken for that row."""
        return bool((self.counts == 1).all()) or self.odds < _RARE_ODDS

    def are_repeated_too_often_in(self, hashes: np.ndarray) -> bool:
        """Return True if `hashes` hold more of the rows that the run had only once than new data would."""
        from scipy.special import bdtrc

        distinct = np.unique(hashes)
        repeated = np.isin(distinct, self.hashes[self.counts == 1]).sum()
        novel = np.isin(distinct, self.hashes, invert=True).sum()
        odds = _ODDS_MARGIN * self.odds
        return bool(bdtrc(repeated - 1, repeated + novel, odds / (1 + odds)) < _SIGNIFICANCE)


def _namings(rows: RowIds) -> list[RowIds]:
    """The rows under the names of their sequences, under the numbers of their lines, and under no name.

    A file that has grown at its end keeps its lines, and one whose sequences were renamed keeps its rows.
    """
    return [rows, replace(rows, sequence=rows.line), replace(rows, sequence=np.zeros_like(rows.line))]


def _whole_hashes(rows: RowIds) -> np.ndarray:
    return mixed(mixed(rows.content ^ rows.sequence) ^ rows.label_and_time)


def _numbered_copies(rows: RowIds) -> np.ndarray:
    """Keys by which each copy of a row among the known ones matches one copy among the new ones."""
    hashes = _whole_hashes(rows)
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
    if incomplete > (1 - _NEARLY_ALL) * len(np.unique(shared.sequence)):
        return False
    # A large new sample of a few different rows also holds each of them as often. Its counts would be Poisson.
    _, copies = np.unique(_whole_hashes(shared), return_counts=True)
    growth = np.isin(rows.sequence, shared.sequence).sum() / len(shared)
    return bool(gammainc(copies, growth * copies).prod() < _SIGNIFICANCE)


def without_seen_rows(splits: Splits, side: int, seen: SeenRows, remedy: str, max_share: float = 1.0) -> Splits:
    """Take the rows that the weights have seen out of the validation rows or the test rows, and add a note on them.

    Raise LeakError, which ends in `remedy`, if no row would be left or more than `max_share` of them would go.
    """
    import torch

    if splits.row_ids is None:
        return splits
    name = _SIDE_NAMES[side]
    ids = splits.row_ids[side]
    is_new = seen.sides_of(ids) >= side
    if is_new.all():
        return splits
    how = "trained or validated on" if side == TEST else "trained on"
    count = f"{(~is_new).sum():,} of the {len(ids):,} {name} rows"
    if not is_new.any() or (~is_new).mean() > max_share:
        raise LeakError(f"The weights are {how} {count}, so their score would be too good. {remedy}")

    batches = getattr(splits, name)
    kept = torch.from_numpy(is_new).split([batch.rows for batch in batches])
    changes = {name: [batch.select(own) for batch, own in zip(batches, kept, strict=True) if own.any()]}
    if side == TEST and splits.test_groups is not None:
        splits = replace(splits, test_groups=splits.test_groups[torch.cat(kept)])
    row_ids = [ids[is_new] if other == side else each for other, each in enumerate(splits.row_ids or ())]
    note = f"{LEFT_OUT_AS_SEEN} score: {count}, since the weights are {how} them."
    return replace(splits, row_ids=row_ids, notes=[*splits.notes, note], **changes)  # type: ignore[arg-type]
