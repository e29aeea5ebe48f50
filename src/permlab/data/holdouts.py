"""The ways to hold out test rows: random groups, the latest rows, or the last event of each sequence."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from permlab.data.files.dataset import Dataset
from permlab.data.files.settings import DEFAULT_SHARES
from permlab.data.rows import Rows
from permlab.data.seen_rows import LeakError
from permlab.data.splits.grouping import ENOUGH_GROUPS, FEWEST_GROUPS, group_sizes, linked
from permlab.data.splits.related_rows import MIN_RELATED_SHARE, RelatedRows, find_related_rows
from permlab.data.splits.stratified import (
    LEFT_OUT,
    OVERLAP,
    SPLIT_RULES,
    SUBSET_NAMES,
    TEST,
    TRAINING,
    VALIDATION,
    VERSION_WITH_RELATED_ROWS,
    VERSION_WITH_WHOLE_GROUPS,
    copied_test_rows,
    strata_of,
    stratified_subsets,
)
from permlab.errors import SettingError
from permlab.scoring.intervals import effective_count
from permlab.seeds import derive_seed

FOLDS = 5  # of a verdict's cross-validation
_HELD_OUT_SHARE = 0.2  # for a verdict
_FEWEST_HELD_OUT = 50  # rows, unless that is over half of them
_FEWEST_BLOCKS = 8  # of time


class Split(NamedTuple):
    """The indices of the rows to fit on, and of those to score."""

    training: np.ndarray
    held_out: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Holdout(ABC):
    """A way to split one dataset. Training calls `subsets_or_raise`, and a verdict calls `test_split`.

    Each array has a value for each row. Methods take and return rows as arrays of indices.

    Attributes:
        given: The subset that the user's own split gives a row. Without such a split, all are TRAINING.
        groups: Rows that share a number stay in one subset of a random split.
        strata: The labels that a random split balances.
        sequences: The sequence that a row was cut from.
        label_times: When a row's label becomes known.
        related: The rows that overlap or nearly copy each other, if there are any.
        horizon: How many steps ahead a forecast looks.
        source: The name of the data, for messages.
        balances_mixed_groups: Whether a group with several labels counts under each of them.
        unavoidable_leak: Why related rows cannot be kept in one subset, if they cannot.
    """

    given: np.ndarray
    groups: np.ndarray
    strata: np.ndarray
    sequences: np.ndarray
    label_times: np.ndarray
    related: RelatedRows | None
    horizon: int
    source: str
    balances_mixed_groups: bool
    unavoidable_leak: str | None = None

    validation_splits: ClassVar[int] = 0  # how many choose a learner; with none, cross-validation does
    description: ClassVar[str]  # of the test rows, with a gap for their number

    @property
    def has_given_split(self) -> bool:
        """Whether the user has given validation or test rows."""
        return bool(self.given.max() > TRAINING)

    @property
    def found_related(self) -> RelatedRows | None:
        """The related rows that a search found, as opposed to windows that permlab cut itself."""
        return self.related if self.related and self.related.description else None

    def subsets(self, shares: Sequence[float], seed: int, seen_in: np.ndarray | None = None) -> np.ndarray:
        """Return the subset of each row. Those that the user gave are kept, and the others cut from the training rows.

        `seen_in` is the subset in which the initial weights met each row, or TEST for a row that is new to them.
        """
        subsets = self.given.copy()
        given = np.flatnonzero(subsets > TRAINING)
        free = np.flatnonzero(subsets == TRAINING)
        missing_shares = np.array(shares, float)
        missing_shares[subsets[given]] = 0
        missing_shares /= missing_shares.sum()

        subsets[np.setdiff1d(given, self._testable(given))] = LEFT_OUT
        if len(free):
            subsets[free] = self._cut(free, missing_shares, seed)
        if seen_in is not None and (subsets[free] > seen_in[free]).any():
            subsets[free] = self._cut_around_seen_rows(free, missing_shares, seed, seen_in)

        for subset in (TEST, VALIDATION):
            earlier = np.flatnonzero((subsets >= TRAINING) & (subsets < subset))
            kept = self.without_related_rows(earlier, np.flatnonzero(subsets == subset)).training
            subsets[np.setdiff1d(earlier, kept)] = LEFT_OUT
        return subsets

    def subsets_or_raise(self, shares: Sequence[float], seed: int, seen_in: np.ndarray) -> np.ndarray:
        """Like `subsets`, but raise if training, validation or testing would get no rows."""
        subsets = self.subsets(shares, seed, seen_in)
        for subset, name in enumerate(SUBSET_NAMES):
            if subset in subsets:
                continue
            seen = (seen_in < subset).sum()
            if seen:
                raise LeakError(
                    f"{self.source} leaves no {name} rows, since the weights of init_from have seen {seen:,} of its "
                    f"{len(subsets):,} rows. Add new rows, or start from other weights."
                )
            left_out = (subsets == LEFT_OUT).sum()
            overlap = f", and {left_out:,} rows overlap later ones" if left_out else ""
            raise SettingError(
                f"{self.source} leaves no {name} rows, as it has {self.groups.max() + 1} different sequences or "
                f"groups{overlap}: add rows, or check task.group, task.holdout, task.split and task.test_path."
            )
        return subsets

    def test_split(self, shares: Sequence[float] | None, seed: int) -> Split | None:
        """Return a verdict's test rows and all others, or None if cross-validation can test every row in turn."""
        if shares is None and self.has_given_split:
            is_test = self.given == self.given.max()
        elif shares is None and not self.validation_splits:
            return None
        else:
            share = np.clip(_FEWEST_HELD_OUT / len(self.given), _HELD_OUT_SHARE, 0.5)
            subsets = self.subsets(shares or (1 - share, 0, share), seed)
            is_test = (subsets == TEST) | (self.given == TEST)
        return self.without_related_rows(np.flatnonzero(~is_test), self._testable(np.flatnonzero(is_test)))

    def split_off_validation(self, training: np.ndarray, seed: int) -> Split:
        """Hold validation rows out of `training`, in the same way as the test rows were held out."""
        is_held_out = self._cut(training, np.array([1 - _HELD_OUT_SHARE, _HELD_OUT_SHARE, 0]), seed) > TRAINING
        return self.without_related_rows(training[~is_held_out], training[is_held_out])

    def selection_splits(self, training: np.ndarray, seed: int) -> list[Split]:
        """Return the validation splits that choose a learner. Each divides the training rows of the one before."""
        splits: list[Split] = []
        while len(splits) < self.validation_splits and len(training):
            split = self.split_off_validation(training, seed)
            splits.append(split)
            training = split.training
        return splits

    def without_related_rows(self, training: np.ndarray, held_out: np.ndarray) -> Split:
        """Return this split without the training rows that are related to a held-out row."""
        if self.related:
            training = training[~self.related.among(training, held_out)]
        return Split(training, held_out)

    def independent_groups(self, test: np.ndarray) -> np.ndarray:
        """Return a number for each test row. An interval treats rows with different numbers as independent."""
        return self.groups[test]

    def for_model_selection(self, plain_groups: np.ndarray) -> Self:
        """Return the holdout for model selection, which must be like the test.

        So if the user's own split divides near-copies, the folds go by `plain_groups` and divide them too.
        """
        found = self.found_related
        is_test = self.given > TRAINING
        if found and not found.are_windows and is_test.any():
            leaked_share = found.among(np.flatnonzero(is_test), np.flatnonzero(~is_test)).mean()
            if leaked_share >= MIN_RELATED_SHARE:
                return replace(self, groups=plain_groups, related=None)
        return self

    def take(self, rows: np.ndarray) -> Self:
        """Return the holdout of only these rows."""
        arrays = {name: each[rows] for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return replace(self, related=self.related and self.related.take(rows), **arrays)

    def describe(self, test: np.ndarray) -> str:
        """Say in one sentence which rows are tested."""
        if (self.given[test] > TRAINING).all():
            return f"Held out: the {len(test):,} test rows that were given."
        if len(test) == len(self.given):
            return f"Held out: each row once, in {FOLDS} folds, drawn at random."
        return self.description.format(len(test))

    def notes(self, rows: Rows, split: Split | None) -> Iterator[str]:
        """Say which rows are related or left out. `split` has the test rows, and all other rows that are used."""
        found = self.found_related
        if found:
            yield f"{(group_sizes(found.groups) > 1).sum():,} rows {found.description}."
        if not split:
            return
        leaked = found and found.among(split.held_out, split.training).sum()
        if leaked:
            yield f"{OVERLAP} {leaked:,} test rows overlap, or are near-copies of, a row outside the test set."
        left_out = len(rows) - sum(map(len, split))
        if left_out:
            yield f"Left out: {left_out:,} rows that share data with held-out rows."

    @abstractmethod
    def _cut(self, free: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
        """Return the subset of each of the `free` rows."""

    def _cut_around_seen_rows(self, free: np.ndarray, shares: np.ndarray, seed: int, seen_in: np.ndarray) -> np.ndarray:
        """Like `_cut`, but keep seen rows out of the later subsets if possible. A cut in time cannot move."""
        return self._cut(free, shares, seed)

    def _testable(self, rows: np.ndarray) -> np.ndarray:
        """Return those of the user's own held-out `rows` that are scored."""
        return rows


class RandomGroups(Holdout):
    """Holds out whole groups, drawn at random and with about the same mix of labels in each subset."""

    description = "Held out: {:,} rows, drawn at random."

    def without_related_rows(self, training: np.ndarray, held_out: np.ndarray) -> Split:
        """Drop no training row for the sake of the user's own held-out rows, since that split is kept as it is."""
        drawn = held_out[self.given[held_out] == TRAINING]
        return Split(super().without_related_rows(training, drawn).training, held_out)

    def notes(self, rows: Rows, split: Split | None) -> Iterator[str]:
        grouped = (group_sizes(rows.groups) > 1).sum()
        if grouped:
            yield f"{grouped:,} rows are grouped with related rows, such as their copies. A group stays in one split."
        if split:
            is_test = np.isin(np.arange(len(rows)), split.held_out)
            is_copy = copied_test_rows(rows, is_test)
            shares_a_group = is_test & np.isin(rows.groups, rows.groups[~is_test]) & ~is_copy
            tested = f"of {len(split.held_out):,} test rows"
            if is_copy.any():
                yield f"Copies: {tested}, {is_copy.sum():,} also occur outside the test set."
            if shares_a_group.any():
                yield (
                    f"{OVERLAP} {tested}, {shares_a_group.sum():,} have a reordering or a row of their group outside "
                    "the test set. They are kept."
                )
        yield from super().notes(rows, split)

    def _cut(self, free: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
        strata = strata_of(self.strata[free])
        seed = derive_seed(seed, "split")
        return stratified_subsets(self.groups[free], strata, shares.tolist(), seed, by_class=self.balances_mixed_groups)

    def _cut_around_seen_rows(self, free: np.ndarray, shares: np.ndarray, seed: int, seen_in: np.ndarray) -> np.ndarray:
        """Leave a group with a seen row in that row's subset, and fill up each subset from the other groups."""
        subset_of_group = np.full(self.groups.max() + 1, TEST)
        np.minimum.at(subset_of_group, self.groups, seen_in)
        subsets = subset_of_group[self.groups[free]]
        is_new = subsets == TEST
        subsets[shares[subsets] == 0] = TRAINING  # the user has given that subset's rows
        shortfall = (shares * len(free) - np.bincount(subsets[~is_new], minlength=len(shares))).clip(min=0)
        if is_new.any():
            subsets[is_new] = self._cut(free[is_new], shortfall / shortfall.sum(), seed)
        return subsets


class LatestRows(Holdout):
    """Holds out the rows whose labels come last in time. Rows with the same time share a subset."""

    validation_splits = 2
    description = "Held out: the latest {:,} rows. Learners are fitted only on earlier rows that do not overlap them."

    def independent_groups(self, test: np.ndarray) -> np.ndarray:
        """Use the sequences if there are many, and otherwise blocks of time, since nearby errors are correlated."""
        label_times, time_rank = np.unique(self.label_times[test], return_inverse=True)
        span = 1 + int(np.median((self.related.last - self.related.first)[test])) if self.related else 1
        wanted_blocks = np.clip(len(label_times) // span, _FEWEST_BLOCKS, ENOUGH_GROUPS)
        blocks = min(wanted_blocks, len(label_times) // (2 * max(1, self.horizon)))

        groups = self.groups[test]
        sequences = effective_count(groups)
        has_many_sequences = ENOUGH_GROUPS <= sequences < len(test) / 2
        if has_many_sequences or blocks < min(sequences, FEWEST_GROUPS):
            return groups
        return time_rank * blocks // len(label_times)

    def notes(self, rows: Rows, split: Split | None) -> Iterator[str]:
        yield from super().notes(rows, split)
        if split and len(np.unique(self.independent_groups(split.held_out))) < FEWEST_GROUPS:
            yield (
                "The test rows form few independent groups, since each must span twice task.horizon or more. "
                "A longer series would give more."
            )

    def _cut(self, free: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
        label_times = self.label_times[free]
        ascending = np.append(np.sort(label_times), self.label_times.max() + 1)
        boundaries = ascending[np.rint(shares.cumsum()[:-1] * len(free)).astype(int)]
        return boundaries.searchsorted(label_times, "right")


class LastEvents(Holdout):
    """Holds out each sequence's last event, as recommenders are tested. Its earlier events are for training."""

    validation_splits = 1

    def without_related_rows(self, training: np.ndarray, held_out: np.ndarray) -> Split:
        return Split(training, held_out)

    def describe(self, test: np.ndarray) -> str:
        return f"Held out: the last event of each of {len(test):,} sequences. The event before it is for validation."

    def _cut(self, free: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
        subsets = np.full(len(free), TRAINING)
        for later_events, subset in enumerate(subset for subset in (TEST, VALIDATION) if shares[subset]):
            subsets[self._later_events(free) == later_events] = subset
        return subsets

    def _testable(self, rows: np.ndarray) -> np.ndarray:
        return rows[self._later_events(rows) == 0]

    def _later_events(self, rows: np.ndarray) -> np.ndarray:
        """Count, for each of `rows`, the later ones from its own sequence. A sequence's rows must be consecutive."""
        indices = np.arange(len(rows))
        ends = np.flatnonzero(np.diff(self.sequences[rows], append=-1))
        return ends[ends.searchsorted(indices)] - indices


def holdout_of(dataset: Dataset, is_ranking: bool = False, split_rules: int = SPLIT_RULES) -> Holdout:
    """Return the holdout that task.holdout names, or the default for such data."""
    rows = dataset.rows
    horizon = dataset.schema.settings.horizon
    related = None
    if rows.offsets is not None:  # permlab cut these windows or prefixes, so their overlaps are known
        related = RelatedRows(rows.starts, rows.lasts + horizon, rows.origins)
    elif split_rules >= VERSION_WITH_RELATED_ROWS:
        related = find_related_rows(rows)

    holdout = _holdout_class(dataset, is_ranking, split_rules)(
        given=rows.subsets,
        groups=rows.groups,
        strata=np.zeros_like(rows.groups) if rows.per_element or is_ranking else rows.targets,
        sequences=rows.origins,
        label_times=_label_times(rows),
        related=related,
        horizon=horizon,
        source=rows.lines.source,
        balances_mixed_groups=split_rules >= VERSION_WITH_WHOLE_GROUPS,
    )
    found = holdout.found_related
    return _keeping_together(holdout, found, dataset) if found else holdout


def _holdout_class(dataset: Dataset, is_ranking: bool, split_rules: int) -> type[Holdout]:
    settings = dataset.schema.settings
    if dataset.schema.roles.group and split_rules >= VERSION_WITH_WHOLE_GROUPS:
        if settings.holdout and settings.holdout != "random":
            raise SettingError(
                f"task.holdout={settings.holdout} would divide the groups of task.group. Remove one of the two."
            )
        return RandomGroups
    if settings.holdout:
        classes: dict[str, type[Holdout]] = {"random": RandomGroups, "latest": LatestRows, "last_event": LastEvents}
        return classes[settings.holdout]
    if settings.window:
        return LatestRows
    return LastEvents if is_ranking and settings.shares == DEFAULT_SHARES else RandomGroups


def _label_times(rows: Rows) -> np.ndarray:
    """Return when each row's label becomes known. Without times, go by the order of the files and their lines."""
    if len(rows.label_times):
        return rows.label_times
    if rows.times is not None:
        return rows.times[rows.lasts]
    lines = rows.lines
    return lines.files.astype(np.int64) * (1 + int(lines.numbers.max())) + lines.numbers


def _keeping_together(holdout: Holdout, related: RelatedRows, dataset: Dataset) -> Holdout:
    """Put related rows in one group. If too few groups would be left, rely on the user's settings or mark a leak."""
    count = len(holdout.groups)
    own_groups = [] if dataset.own_groups is None else [dataset.own_groups]
    groups = linked(count, [related.groups, *own_groups])
    with_reorderings = linked(count, [related.groups, holdout.groups])
    if effective_count(with_reorderings) > effective_count(groups) / 2:
        groups = with_reorderings

    training = np.flatnonzero(holdout.given == TRAINING)
    test = np.flatnonzero(holdout.given > TRAINING)
    if all(effective_count(groups[part]) > FEWEST_GROUPS - 1 for part in (training, test) if len(part)):
        return replace(holdout, groups=groups)
    if dataset.schema.roles.group or isinstance(holdout, LatestRows):
        return holdout
    if len(test):
        # Windows of one series, of which few in training touch the user's test rows, were split by time.
        was_split_by_time = related.are_windows and related.among(training, test).mean() < 0.5
        if was_split_by_time and not dataset.schema.settings.holdout:
            return LatestRows(**vars(replace(holdout, label_times=related.last)))
        return holdout
    leak = (
        f"rows {related.description}, in chains too long to keep in one subset of a random split. Set "
        "task.holdout=latest if the rows are in order of time, or name their recordings with task.group."
    )
    return replace(holdout, related=None, unavoidable_leak=leak)
