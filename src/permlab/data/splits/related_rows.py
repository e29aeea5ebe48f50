"""Related rows: windows that overlap, and near-copies. A learner that has seen one knows the other by heart."""

from typing import NamedTuple

import numpy as np

from permlab.data.rows import Rows
from permlab.data.splits.grouping import repeats_are_usual
from permlab.data.splits.near_copies import families_of, sketches_of
from permlab.data.splits.overlaps import Symbols, predecessors, series_of

NOTABLE = 0.05  # a smaller share of related rows is left alone
_STRICT, _LENIENT, _COMMON = 1000, 10, 0.25  # odds against chance; where near-copies are common, less will do
_PROBES, _MOST_COMPARED, _MOST_VALUES = 300, 50_000, 20_000_000


class Relatives(NamedTuple):
    """Each row is a span of steps on one line, and two rows are related if their spans meet."""

    first: np.ndarray
    last: np.ndarray
    families: np.ndarray  # equal for rows that are related, also by way of others
    kind: str = ""  # what related rows do, in words, if they were found and not made

    @property
    def are_windows(self) -> bool:
        return bool((self.last > self.first).any())

    def take(self, rows: np.ndarray) -> "Relatives":
        return Relatives(self.first[rows], self.last[rows], self.families[rows], self.kind)

    def among(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Whether each of `rows` has a relative among the `others`."""
        others = others[self.first[others].argsort()]
        reach = np.append(-1, np.maximum.accumulate(self.last[others]))
        return reach[self.first[others].searchsorted(self.last[rows], "right")] >= self.first[rows]


def relatives_in(rows: Rows) -> Relatives | None:
    """None if few rows have any. Past a limit on size, only the first rows are searched."""
    if len(rows) < 20 or repeats_are_usual(copies := rows.copies()):
        return None
    distinct = np.sort(np.unique(copies, return_index=True)[1])
    distinct = distinct[rows.lengths[distinct].cumsum() * sum(rows.widths) <= _MOST_VALUES]
    searched = rows if len(distinct) == len(rows) else rows.take(distinct)
    symbols = Symbols.of_elements(searched)
    families, first = series_of(*predecessors(symbols))
    last, kind = first + searched.lengths - 1, "overlap another window of their series"
    if _share_related(families) < NOTABLE:
        families, first, last, kind = _near_copies(symbols), 0 * first, 0 * last, "are near-copies of another"
    if _share_related(families) < NOTABLE:
        return None
    # Any other row is a family of its own, with its copies.
    whole = np.column_stack([len(rows) + np.arange(copies.max() + 1), np.zeros((copies.max() + 1, 2), np.int64)])
    whole[copies[distinct]] = np.column_stack([families, first, last])
    families, first, last = whole[copies].T
    start = families * (last.max() + 1)
    return Relatives(start + first, start + last, np.unique(families, return_inverse=True)[1], kind)


def _share_related(families: np.ndarray) -> float:
    return float((np.bincount(families)[families] > 1).mean())


def _near_copies(symbols: Symbols) -> np.ndarray:
    rows = symbols.rows
    every, bits_a_row = np.arange(len(rows)), symbols.total_bits / len(rows)
    if bits_a_row / 2 < np.log2(_STRICT * len(rows)):  # half of so short a row meets another's by chance
        return every
    sketches = sketches_of(rows.take(every[:_MOST_COMPARED]))
    probes = np.random.default_rng(0).permutation(len(sketches))[:_PROBES]
    families = families_of(sketches, probes, _STRICT)
    if (share := (np.bincount(families)[families[probes]] > 1).mean()) < NOTABLE:
        return every
    found = families_of(sketches, every[: len(sketches)], _STRICT if share < _COMMON else _LENIENT)
    families = np.append(found, every[len(sketches) :])
    if rows.classes is None or rows.per_element:
        return families
    is_a_class = 3 * np.bincount(families)[families] > np.bincount(rows.targets)[rows.targets[families]]
    return np.where(is_a_class, every, families)  # its rows may well be alike
