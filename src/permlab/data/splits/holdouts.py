"""What makes a test row new: another group, a later time, or its sequence's last event."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from permlab.data.files.dataset import Dataset
from permlab.data.files.settings import USUAL_SHARES
from permlab.data.rows import Rows
from permlab.data.seen_rows import LeakError
from permlab.data.splits.grouping import FEWEST_GROUPS, linked
from permlab.data.splits.relatives import NOTABLE, Relatives, relatives_in
from permlab.data.splits.stratified import (
    KEEPS_ALL_UNITS_WHOLE,
    KEEPS_RELATIVES_TOGETHER,
    LEFT_OUT,
    OVERLAP,
    SPLIT_RULES,
    TEST,
    TRAINING,
    VALIDATION,
    describe_groups,
    strata_of,
    stratified_sides,
)
from permlab.errors import SettingError
from permlab.scoring.intervals import effective_count
from permlab.seeds import derive_seed

_FEWEST_BLOCKS, _MANY_UNITS = 8, 30
_HELD_OUT = 0.2  # of the rows, where a verdict sets some aside
_FEWEST_HELD_OUT = 50  # rows, unless that is over half


class Split(NamedTuple):
    training: np.ndarray
    held_out: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Holdout(ABC):
    """Each array has a value for each row."""

    given: np.ndarray  # the side that the source gives it
    groups: np.ndarray
    strata: np.ndarray
    sequences: np.ndarray
    moments: np.ndarray  # when its label is known
    relatives: Relatives | None
    horizon: int
    source: str
    has_named_groups: bool
    balances_mixed_groups: bool = True
    unavoidable_leak: str | None = None  # why related rows cannot be kept on one side
    trial_count: ClassVar[int] = 0  # with none, random folds choose a learner

    @property
    def found_relatives(self) -> Relatives | None:
        """Those that a search found. Not the windows that permlab cut itself."""
        return self.relatives if self.relatives and self.relatives.kind else None

    @abstractmethod
    def _cut(self, free: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
        """The side of each `free` row. A side that the source gives has no share."""

    @abstractmethod
    def _what(self, test: np.ndarray) -> str:
        """What the test rows are, in words."""

    def _may_test(self, rows: np.ndarray) -> np.ndarray:
        """Those of the `rows` that the source sets aside which count."""
        return rows

    def test_split(self, shares: Sequence[float] | None, seed: int) -> Split | None:
        """For a verdict, which has no validation rows of its own. None where every row can be tested in turn."""
        if shares is None and self.given.max() > TRAINING:
            is_test = self.given == self.given.max()
        elif shares is None and not self.trial_count:
            return None
        else:
            held_out = np.clip(_FEWEST_HELD_OUT / len(self.given), _HELD_OUT, 0.5)
            is_test = (self.sides(shares or (1 - held_out, 0, held_out), seed) == TEST) | (self.given == TEST)
        return self.apart(np.flatnonzero(~is_test), self._may_test(np.flatnonzero(is_test)))

    def validated(self, training: np.ndarray, seed: int) -> Split:
        """Training rows, divided as the test rows were divided from them."""
        is_held = self._cut(training, np.array([1 - _HELD_OUT, _HELD_OUT, 0]), seed) > TRAINING
        return self.apart(training[~is_held], training[is_held])

    def trials(self, training: np.ndarray, seed: int) -> list[Split]:
        """Splits that choose a learner, each from the training rows of the one before."""
        found: list[Split] = []
        while len(found) < self.trial_count and len(training):
            found.append(self.validated(training, seed))
            training = found[-1].training
        return found

    def units(self, test: np.ndarray) -> np.ndarray:
        """A number for each test row. Rows with different ones are independent evidence."""
        return self.groups[test]

    def apart(self, training: np.ndarray, held_out: np.ndarray) -> Split:
        """Without the training rows that are related to held-out ones."""
        is_related = self.relatives.among(training, held_out) if self.relatives else np.zeros(len(training), bool)
        return Split(training[~is_related], held_out)

    def for_choosing(self, plain_groups: np.ndarray) -> Self:
        """A learner is chosen as it will be tested. So where the user's split divides near-copies, folds do too."""
        test, training = np.flatnonzero(self.given > TRAINING), np.flatnonzero(self.given == TRAINING)
        if not (found := self.found_relatives) or found.are_windows or not len(test):
            return self
        is_divided = found.among(test, training).mean() >= NOTABLE
        return replace(self, groups=plain_groups, relatives=None) if is_divided else self

    def take(self, rows: np.ndarray) -> Self:
        arrays = {name: each[rows] for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return replace(self, relatives=self.relatives and self.relatives.take(rows), **arrays)

    def _cut_around(self, free: np.ndarray, shares: np.ndarray, seed: int, latest: np.ndarray) -> np.ndarray:
        """As `_cut`, with no row on a later side than its `latest` if possible. A cut by time cannot move."""
        return self._cut(free, shares, seed)

    def sides(self, shares: Sequence[float], seed: int, latest: np.ndarray | None = None) -> np.ndarray:
        """The side of each row. Those that the source gives are kept, and the others cut from its training rows.

        For weights that are trained already, `latest` has the side on which they met each row, or else TEST.
        """
        sides, free = self.given.copy(), np.flatnonzero(self.given == TRAINING)
        lacking = np.array([share * (side == TRAINING or side not in sides) for side, share in enumerate(shares)])
        given = np.flatnonzero(sides > TRAINING)
        sides[np.setdiff1d(given, self._may_test(given))] = LEFT_OUT
        if len(free):
            sides[free] = self._cut(free, lacking / lacking.sum(), seed)
        if latest is not None and (sides[free] > latest[free]).any():
            sides[free] = self._cut_around(free, lacking / lacking.sum(), seed, latest)
        for later in (TEST, VALIDATION):
            earlier = np.flatnonzero((sides >= TRAINING) & (sides < later))
            sides[np.setdiff1d(earlier, self.apart(earlier, np.flatnonzero(sides == later)).training)] = LEFT_OUT
        return sides

    def all_sides(self, shares: Sequence[float], seed: int, latest: np.ndarray) -> np.ndarray:
        """As `sides`, with rows on each of the three."""
        sides = self.sides(shares, seed, latest)
        for side, name in ((TRAINING, "training"), (VALIDATION, "validation"), (TEST, "test")):
            if side not in sides and (latest < side).any():
                raise LeakError(
                    f"{self.source} leaves no {name} rows, since the weights of init_from have seen "
                    f"{(latest < side).sum():,} of its {len(latest):,} rows. Add new rows, or start from other weights."
                )
            if side not in sides:
                overlap = f", and {(sides == LEFT_OUT).sum():,} rows overlap later ones" * (LEFT_OUT in sides)
                raise SettingError(
                    f"{self.source} leaves no {name} rows, as it has {self.groups.max() + 1} different sequences or "
                    f"groups{overlap}: add rows, or check task.group, task.holdout, task.split and task.test_path."
                )
        return sides

    def describe(self, test: np.ndarray) -> str:
        """In one sentence."""
        if (self.given[test] > TRAINING).all():
            return f"Held out: the {len(test):,} test rows that were given."
        return f"Held out: {self._what(test)}."

    def notes(self, rows: Rows, split: Split | None) -> Iterator[str]:
        """What was kept together or left out. `split` has the test rows, and all others that are used."""
        if isinstance(self, RandomGroups):
            is_test = None if split is None else np.isin(np.arange(len(rows)), split.held_out)
            yield from describe_groups(rows, is_test)
        if found := self.found_relatives:
            related = (np.bincount(found.families)[found.families] > 1).sum()
            yield f"{related:,} examples {found.kind}. They count as related."
            if split and (shared := found.among(split.held_out, split.training).sum()):
                yield f"{OVERLAP} test rows that overlap, or are near-copies of, a row of the other splits: {shared:,}."
        if split and (left_out := len(rows) - sum(map(len, split))):
            yield f"Left out: {left_out:,} examples that are related to held-out ones."


class RandomGroups(Holdout):
    def _cut(self, free: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
        groups, strata, seed = self.groups[free], strata_of(self.strata[free]), derive_seed(seed, "split")
        return stratified_sides(groups, strata, shares.tolist(), seed, by_class=self.balances_mixed_groups)

    def _cut_around(self, free: np.ndarray, shares: np.ndarray, seed: int, latest: np.ndarray) -> np.ndarray:
        """A group with a seen row stays on that row's side, and the other groups make up what each side then lacks."""
        latest_of_group = np.full(self.groups.max() + 1, TEST)
        np.minimum.at(latest_of_group, self.groups, latest)
        sides = latest_of_group[self.groups[free]]
        is_new = sides == TEST
        sides[shares[sides] == 0] = TRAINING  # the user has given that side's rows
        lacking = (shares * len(free) - np.bincount(sides[~is_new], minlength=len(shares))).clip(min=0)
        if is_new.any():
            sides[is_new] = self._cut(free[is_new], lacking / lacking.sum(), seed)
        return sides

    def _what(self, test: np.ndarray) -> str:
        rows = "each row once, in five folds" if len(test) == len(self.groups) else f"{len(test):,} rows"
        return f"{rows}, drawn at random"

    def apart(self, training: np.ndarray, held_out: np.ndarray) -> Split:
        """The user's own split stays whole."""
        return Split(super().apart(training, held_out[self.given[held_out] == TRAINING]).training, held_out)


class LatestRows(Holdout):
    trial_count = 2

    def _cut(self, free: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
        """Rows of one moment share a side."""
        ascending = np.append(np.sort(self.moments[free]), self.moments.max() + 1)
        starts = ascending[np.rint(shares.cumsum()[:-1] * len(free)).astype(int)]
        return starts.searchsorted(self.moments[free], "right")

    def _what(self, test: np.ndarray) -> str:
        return f"the latest {len(test):,} rows, with nothing learned from their time or from rows that overlap them"

    def notes(self, rows: Rows, split: Split | None) -> Iterator[str]:
        yield from super().notes(rows, split)
        if split and len(np.unique(self.units(split.held_out))) < FEWEST_GROUPS:
            yield "Test groups are blocks of time of twice task.horizon or more, so a longer series would give more."

    def units(self, test: np.ndarray) -> np.ndarray:
        """Sequences, if there are many. Else blocks of time, since errors that are near in time go together."""
        groups, (distinct, moment) = self.groups[test], np.unique(self.moments[test], return_inverse=True)
        reach = 1 + int(np.median((self.relatives.last - self.relatives.first)[test])) if self.relatives else 1
        wanted = np.clip(len(distinct) // reach, _FEWEST_BLOCKS, _MANY_UNITS)
        blocks, sequences = min(wanted, len(distinct) // (2 * max(1, self.horizon))), effective_count(groups)
        if _MANY_UNITS <= sequences < len(test) / 2 or blocks < min(sequences, FEWEST_GROUPS):
            return groups
        return moment * blocks // len(distinct)


class LastEvents(Holdout):
    """A sequence's earlier events are training rows on purpose, as recommenders are tested."""

    trial_count = 1

    def _cut(self, free: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
        sides, held = np.full(len(free), TRAINING), [side for side in (TEST, VALIDATION) if shares[side]]
        for back, side in enumerate(held):
            sides[self._events_after(free) == back] = side
        return sides

    def _events_after(self, rows: np.ndarray) -> np.ndarray:
        """Among `rows`, in which a sequence's examples follow each other."""
        lasts = np.flatnonzero(np.diff(self.sequences[rows], append=-1))
        return lasts[lasts.searchsorted(np.arange(len(rows)))] - np.arange(len(rows))

    def _may_test(self, rows: np.ndarray) -> np.ndarray:
        return rows[self._events_after(rows) == 0]

    def _what(self, test: np.ndarray) -> str:
        return f"the last event of each of {len(test):,} sequences, with learners chosen on the last but one"

    def describe(self, test: np.ndarray) -> str:
        return f"Held out: {self._what(test)}."

    def apart(self, training: np.ndarray, held_out: np.ndarray) -> Split:
        return Split(training, held_out)


def holdout_of(dataset: Dataset, ranks: bool = False, split_rules: int = SPLIT_RULES) -> Holdout:
    """That of task.holdout, or the usual one for such rows."""
    rows, settings = dataset.rows, dataset.schema.settings
    by_last_event = ranks and settings.shares == USUAL_SHARES
    name = settings.holdout or ("latest" if settings.window else "last_event" if by_last_event else "random")
    has_groups = bool(dataset.schema.roles.group)
    if has_groups and name != "random" and split_rules >= KEEPS_ALL_UNITS_WHOLE:
        if settings.holdout:
            raise SettingError(f"task.holdout={name} would divide the groups of task.group: drop either.")
        name = "random"
    if rows.offsets is not None:
        relatives: Relatives | None = Relatives(rows.starts, rows.lasts + settings.horizon, rows.origins)
    else:
        relatives = relatives_in(rows) if split_rules >= KEEPS_RELATIVES_TOGETHER else None
    kinds: dict[str, type[Holdout]] = {"random": RandomGroups, "latest": LatestRows, "last_event": LastEvents}
    holdout = kinds[name](
        given=rows.sides,
        groups=rows.groups,
        strata=np.zeros(len(rows), np.int64) if rows.per_element or ranks else rows.targets,
        sequences=rows.origins,
        moments=_moments(rows),
        relatives=relatives,
        horizon=settings.horizon,
        source=rows.lines.source,
        balances_mixed_groups=split_rules >= KEEPS_ALL_UNITS_WHOLE,
        has_named_groups=has_groups,
    )
    if found := holdout.found_relatives:
        return _with_families(holdout, found, dataset)
    return holdout


def _moments(rows: Rows) -> np.ndarray:
    if len(rows.moments):
        return rows.moments
    if rows.times is not None:
        return rows.times[rows.lasts]
    return rows.lines.files.astype(np.int64) * (1 + int(rows.lines.numbers.max())) + rows.lines.numbers


def _with_families(holdout: Holdout, relatives: Relatives, dataset: Dataset) -> Holdout:
    """Relatives that were found share a group, if that leaves enough. Else the user must say what is new."""
    count, is_test, is_named = len(holdout.groups), holdout.given > TRAINING, holdout.has_named_groups
    own = [] if dataset.own_groups is None else [dataset.own_groups]
    groups = linked(count, [relatives.families, *own])
    fewer = linked(count, [relatives.families, holdout.groups])
    groups = fewer if effective_count(fewer) > effective_count(groups) / 2 else groups  # reorderings may chain them
    training, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    are_enough = all(effective_count(groups[part]) > FEWEST_GROUPS - 1 for part in (training, test) if len(part))
    is_one_series = not (are_enough or is_named) and relatives.are_windows
    is_its_end = is_one_series and len(test) and relatives.among(training, test).mean() < 0.5
    if is_its_end and not dataset.schema.settings.holdout:
        return LatestRows(**vars(replace(holdout, moments=relatives.last)))
    if are_enough or is_named or len(test) or isinstance(holdout, LatestRows):
        return replace(holdout, groups=groups) if are_enough else holdout
    leak = (
        f"rows {relatives.kind}, in chains too long to keep on one side of a random split. Set task.holdout=latest "
        "if the rows are in order of time, or name their recordings with task.group."
    )
    return replace(holdout, relatives=None, unavoidable_leak=leak)
