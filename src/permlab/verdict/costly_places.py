"""Where order matters: the stretches of places whose shuffling costs the aware winner most."""

from dataclasses import replace
from functools import partial

import numpy as np

from permlab.data.splits.holdouts import Split
from permlab.scoring.intervals import PairedTest
from permlab.scoring.metrics import Scorer
from permlab.seeds import derive_seed
from permlab.verdict.calibration import answers_for
from permlab.verdict.choosing import Pick
from permlab.verdict.contest import Contest
from permlab.verdict.stretches import WindowLoss, losses_by_place, windows_over
from permlab.verdict.threads import in_threads

_FEWEST_ROWS, _MOST_ROWS, _MOST_VALUES = 100, 2000, 2_500_000  # the values are those of all shuffled copies


def costly_places(contest: Contest, scorer: Scorer, picks: list[Pick], units: np.ndarray) -> list[WindowLoss]:
    """What shuffling each window costs. `picks` are for each split that tests."""
    windows = windows_over(contest.rows.lengths)
    jobs = _enough_rows(contest, picks, len(windows))
    found = in_threads(partial(_answers, contest, scorer, windows), jobs, len(contest.rows.owner))
    tested = np.concatenate([split.held_out for split, _ in jobs])
    trial = PairedTest(scorer, units[contest.folds.tested.searchsorted(tested)])
    return losses_by_place(
        trial, np.array([scorer.by_row(each, contest.targets[tested]) for each in np.hstack(found)]), windows
    )


def _enough_rows(contest: Contest, picks: list[Pick], windows: int) -> list[tuple[Split, Pick]]:
    """As few splits as give them, since each costs a fit."""
    values = contest.rows.lengths.mean() * sum(contest.rows.widths) * (1 + windows)
    wanted, jobs = int(np.clip(_MOST_VALUES / values, _FEWEST_ROWS, _MOST_ROWS)), list[tuple[Split, Pick]]()
    source = np.random.default_rng(derive_seed(contest.seed, "where"))
    for split, pick in zip(contest.folds.testing, picks, strict=True):
        if not jobs or wanted > len(split.held_out) / 2:
            jobs.append((split._replace(held_out=source.permutation(split.held_out)[:wanted]), pick))
            wanted -= len(split.held_out)
    return jobs


def _answers(contest: Contest, scorer: Scorer, windows: np.ndarray, job: tuple[Split, Pick]) -> np.ndarray:
    """(1 + windows, test rows): as they are, and with each window shuffled."""
    (training, test), pick = job
    repeated = np.tile(test, 1 + len(windows))
    rows = contest.rows.take(np.concatenate([training, repeated]))
    window = (np.arange(len(rows)) - len(training)) // len(test) - 1  # negative for the rows that stay as they are
    first, last = windows[window.clip(0)].T
    moving = np.flatnonzero(
        (window >= 0)[rows.owner] & (first[rows.owner] <= rows.place) & (rows.place <= last[rows.owner])
    )
    source, order = np.random.default_rng(derive_seed(contest.seed, "where", int(test[0]))), np.arange(len(rows.owner))
    order[moving] = moving[(rows.owner[moving] + source.random(len(moving))).argsort()]
    rows = replace(rows.with_elements(order, rows.lengths), times=rows.times)
    (outputs,) = contest.outputs([pick.entrant], training, rows)
    return answers_for(scorer, outputs, pick.tuning, contest.targets[repeated]).reshape(-1, len(test))
