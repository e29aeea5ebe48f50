"""Where order matters: the positions whose reordering costs the best learner of order most."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from permlab.data.rows import Rows
from permlab.data.splits.holdouts import Split
from permlab.scoring.intervals import PairedTest
from permlab.scoring.metrics import Scorer
from permlab.scoring.stretches import Stretch, WindowLoss, costliest, losses_by_place, windows_over
from permlab.seeds import derive_seed
from permlab.verdict.calibration import answers_for
from permlab.verdict.selection import Winner
from permlab.verdict.threads import in_threads

if TYPE_CHECKING:
    from permlab.verdict.quick_learners import QuickLearners

_FEWEST_ROWS = 100
_MOST_ROWS = 1500
_MOST_VALUES = 1_000_000  # in all reordered copies
_SECOND_LOOK = 3  # times as many rows, where a window seems to stand out but is not clear
_STANDS_OUT = 3  # times the median window's loss; a pair at random positions already costs twice as much at the ends


def losses_by_position(learners: "QuickLearners", scorer: Scorer, winners: list[Winner]) -> list[WindowLoss]:
    """What it costs to reorder each window of positions. `winners` has one for each test split."""
    windows = windows_over(learners.rows.lengths)
    row_size = learners.fit_size / len(learners.rows)
    rows = int(np.clip(_MOST_VALUES / (row_size * (1 + len(windows))), _FEWEST_ROWS, _MOST_ROWS))
    losses = _losses(learners, scorer, _enough_rows(learners, winners, rows), windows)
    more_rows = min(_SECOND_LOOK * rows, _MOST_ROWS, len(learners.folds.tested))
    seems_to_stand_out = max((each.loss for each in losses), default=0) > _STANDS_OUT * _median(losses)
    if more_rows > rows and seems_to_stand_out and not standing_out(losses):
        return _losses(learners, scorer, _enough_rows(learners, winners, more_rows), windows)
    return losses


def _losses(
    learners: "QuickLearners", scorer: Scorer, jobs: list[tuple[Split, Winner]], windows: np.ndarray
) -> list[WindowLoss]:
    answers = np.hstack(in_threads(partial(_answers, learners, scorer, windows), jobs, learners.fit_size))
    tested = np.concatenate([split.held_out for split, _ in jobs])
    paired_test = PairedTest(scorer, learners.groups[learners.folds.tested.searchsorted(tested)])
    scores = np.array([scorer.by_row(each, learners.targets[tested]) for each in answers])
    return losses_by_place(paired_test, scores, windows)


def standing_out(losses: list[WindowLoss]) -> list[Stretch]:
    """The costliest windows, of those that clearly cost more than is usual. Order that matters all along has none."""
    usual = _median(losses)
    return costliest([each for each in losses if each.low > usual and each.loss > _STANDS_OUT * usual])


def _median(losses: list[WindowLoss]) -> float:
    return float(np.median([each.loss for each in losses] or [0]))


def _enough_rows(learners: "QuickLearners", winners: list[Winner], wanted: int) -> list[tuple[Split, Winner]]:
    """As few test splits as give enough rows, since each costs a fit."""
    source = np.random.default_rng(derive_seed(learners.seed, "where"))
    jobs: list[tuple[Split, Winner]] = []
    for split, winner in zip(learners.folds.test, winners, strict=True):
        if not jobs or wanted > len(split.held_out) / 2:
            jobs.append((split._replace(held_out=source.permutation(split.held_out)[:wanted]), winner))
            wanted -= len(split.held_out)
    return jobs


def _answers(learners: "QuickLearners", scorer: Scorer, windows: np.ndarray, job: tuple[Split, Winner]) -> np.ndarray:
    """(1 + windows, test rows): for the rows as they are, and with each window reordered."""
    (training, test), winner = job
    source = np.random.default_rng(derive_seed(learners.seed, "where", int(test[0])))
    test_rows = learners.rows.take(test)
    copies = [_reordered(test_rows, first, last, source) for first, last in windows]
    rows = Rows.joined([learners.rows.take(training), test_rows, *copies])
    ((_, predictions),) = learners.fit_and_predict([winner.candidate], training, rows)
    targets = np.tile(learners.targets[test], 1 + len(windows))
    return answers_for(scorer, predictions, winner.calibration, targets).reshape(-1, len(test))


def _reordered(rows: Rows, first: int, last: int, source: np.random.Generator) -> Rows:
    """With the window shuffled or, if it is one position, with that element swapped for another of its row."""
    order = np.arange(rows.size)
    moving = np.flatnonzero((first <= rows.place) & (rows.place <= last))
    owners = rows.owner[moving]
    if first < last:
        order[moving] = moving[(owners + source.random(len(moving))).argsort()]
    else:
        lengths = rows.lengths[owners]
        partners = rows.starts[owners] + (first + source.integers(1, np.maximum(lengths, 2))) % lengths
        order[moving], order[partners] = partners, moving
    return replace(rows.with_elements(order, rows.lengths), times=rows.times)
