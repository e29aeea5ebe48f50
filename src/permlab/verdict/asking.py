"""`permlab.order_matters`."""

import os
import shlex
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from permlab.data.dataset import Dataset
from permlab.data.in_memory import dataset_in_memory
from permlab.data.rows import Rows, numbered
from permlab.data.splitting import copied_test_rows, describe_groups, given_test_rows
from permlab.errors import SettingError, too_little_memory
from permlab.limits import Limit
from permlab.objective import is_skewed
from permlab.phrases import NAMES_AS_LABELS, ONLY_A_SWEEP
from permlab.runs.plugins import config_folder, importing_from
from permlab.scorers import ACCURACY, BALANCED_ACCURACY, LOG_LOSS, Scorer, scorer_for
from permlab.seeds import derive_seed
from permlab.status_line import StatusLine
from permlab.verdict.answer import Answer, answer_from, ladder_by
from permlab.verdict.choosing import Place, Sides
from permlab.verdict.comparison import Comparison
from permlab.verdict.contest import Contest, Winner
from permlab.verdict.folds import FOLDS, folds_of
from permlab.verdict.learner_rows import for_learners
from permlab.verdict.panel import has_many_classes, panel_for
from permlab.verdict.rule import Look, Side, Trial, objection_to

_MOST_ROWS, _MOST_VALUES = 40_000, 1_500_000  # of the training rows, and again of test rows that are given
LESS_MEMORY = "Ask about a sample of the rows, keep the end of each with task.recent, or free some memory."


def order_matters(
    X: Any,
    y: Any = None,
    groups: Any = None,
    test: tuple[Any, Any] | None = None,
    seed: int = 0,
    *,
    metric: str | None = None,
    learners: Any = None,
    config_dir: str | os.PathLike[str] | None = None,
    progress: bool = True,
    **reading: Any,
) -> Answer:
    """Does the order of a row's elements tell something about its label that their bag does not?

    `X` and `y` are as for `permlab.train`. Rows that share a value of `groups` stay together. `test` is (X, y); without
    it every row is tested once. A `metric` such as "auroc" alone decides; without one, accuracy and information both
    count, or else the MAE. `learners` are further scikit-learn estimators, as a list or by name. `reading` are `task.*`
    settings without the prefix, such as `tokens`, or `label`, `sequence` and `time` for a DataFrame.
    """
    Limit(whole=(0, 2**32 - 1)).check("seed", int(seed) if isinstance(seed, np.integer) else seed)
    with too_little_memory(LESS_MEMORY):
        dataset = dataset_in_memory((X, y), test, groups, reading, int(seed))
        for note in dataset.account.notes:
            if note.startswith("Warning: "):
                warnings.warn(note.removeprefix("Warning: "), stacklevel=2)
        is_test = given_test_rows(dataset.rows)
        return ask(dataset, is_test, int(seed), metric, config_folder(config_dir), learners, progress)


def ask(
    dataset: Dataset,
    is_test: np.ndarray | None,
    seed: int,
    metric: str | None = None,
    config_dir: Path | None = None,
    learners: Any = None,
    progress: bool = True,
    every_test_row: bool = False,
) -> Answer:
    """Hold the panel's contest on these test rows, or in folds if there are none."""
    every, source = dataset.rows, dataset.rows.lines.source
    if every.per_element:
        raise SettingError(ONLY_A_SWEEP.replace("FILE", shlex.quote(source) if Path(source).is_file() else "FILE"))
    scorer, classes = scorer_for(metric, bool(every.classes)), len(every.classes or [])
    used = _sample(every, is_test, seed, every_test_row)
    tested = np.arange(len(used)) if is_test is None else np.flatnonzero(is_test[used])
    is_copy = None if is_test is None else copied_test_rows(every, is_test)
    notes = [*dataset.account.notes, *describe_groups(every, is_test, is_copy)]
    targets, groups = every.targets[used], every.groups[used]
    objection = objection_to(groups[tested], scorer, targets[tested]) or _objection_to_training(targets, tested)
    if objection:
        return Answer(sentence=objection, examples=len(every), notes=notes)
    how = f"each once, in {FOLDS} folds" if is_test is None else f"after training on {len(used) - len(tested):,}"
    notes.append(f"Tested {len(tested):,} examples, {how}.")
    if many_classes := has_many_classes(len(used), classes):
        notes.append("With so many classes, the linear models are fitted by least squares on the commonest features.")
    rows = for_learners(every, len(every))
    folds = folds_of(targets, groups, None if is_test is None else is_test[used], seed)
    with importing_from([str(each) for each in (config_dir, Path.cwd()) if each]), _progress(progress) as on_progress:
        entrants = panel_for(rows, scorer.has_classes, config_dir, learners, many_classes)
        contest = Contest(rows.take(used), targets, classes, folds, entrants, seed)
        winners = contest.hold(_places(scorer, targets[tested]), on_progress)
        remarks = list(_remarks(every, used))
        if is_copy is not None and given_test_rows(every) is not None:
            remarks += _without_copies(winners, scorer, targets[tested], is_copy[used[tested]])
        looks = {by: _look(contest, winners, by, groups[tested]) for by in {each.scorer for each in winners}}
        comparison = Comparison(
            main=looks[scorer],
            chance=scorer.chance(targets[tested]),
            information=looks.get(LOG_LOSS),
            is_metric_named=metric is not None,
            balanced=looks.get(BALANCED_ACCURACY) if scorer == ACCURACY else None,
            remarks=remarks,
        )
        return answer_from(comparison, contest, winners, dataset, used, notes)


def _places(scorer: Scorer, test_targets: np.ndarray) -> list[Place]:
    """The titles to be won. With skewed classes, accuracy has balanced accuracy beside it."""
    places = [*ladder_by(scorer).values(), Sides.by(scorer).rival]
    if scorer.has_classes:
        places += [*Sides.by(LOG_LOSS), Place(LOG_LOSS, 0, 0)]
    if scorer == ACCURACY and is_skewed(len(np.unique(test_targets)), scorer.chance(test_targets)):
        places += Sides.by(BALANCED_ACCURACY)[:2]
    return places


def _look(contest: Contest, winners: dict[Place, Winner], scorer: Scorer, groups: np.ndarray) -> Look:
    targets, folds = contest.tested

    def side(winner: Winner) -> Side:
        kept, *shuffled = (scorer.by_row(each, targets, folds) for each in winner.answers)
        merit = float(np.mean([pick.merit for pick in winner.picks]))
        return Side(winner.usual.name, kept[None], np.mean(shuffled, 0)[None], merit, winner.usual.is_blind)

    sides = [side(winners[place]) for place in Sides.by(scorer) if place in winners]
    return Look(Trial(scorer, groups, scorer.weights(targets)), *sides)


def _objection_to_training(targets: np.ndarray, tested: np.ndarray) -> str | None:
    if targets.dtype.kind != "f" and (np.bincount(targets) == 1).sum() > len(targets) / 2:
        return f"There is no verdict, since {NAMES_AS_LABELS}"
    training = np.delete(targets, tested) if len(tested) < len(targets) else targets
    if len(training) >= 2 * FOLDS and np.ptp(training):
        return None
    return f"There is no verdict, since it takes {2 * FOLDS} training rows that differ in their labels: add rows."


def _remarks(rows: Rows, used: np.ndarray) -> Iterator[str]:
    if len(used) < len(rows):
        yield f"To save time, the quick learners took a random {len(used):,} of {len(rows):,} examples."
    copies = rows.copies()
    if numbered(zip(copies, rows.groups, strict=True)).max() - copies.max() > len(copies) / 10:
        yield "Many rows have copies on both sides of the split, so the scores hold for data that repeat as these do."


def _without_copies(
    winners: dict[Place, Winner], scorer: Scorer, targets: np.ndarray, is_copy: np.ndarray
) -> Iterator[str]:
    if is_copy.any() and not is_copy.all():
        answers = (winners[place].answers[0, ~is_copy] for place in Sides.by(scorer)[:2])
        blind, aware = (scorer.score(each, targets[~is_copy]) for each in answers)
        if np.isfinite(blind):
            yield (
                f"On the {(~is_copy).sum():,} test rows that have no copy in training, the scores are {blind:.3f} "
                f"blind and {aware:.3f} with order allowed."
            )


def _sample(rows: Rows, is_test: np.ndarray | None, seed: int, every_test_row: bool) -> np.ndarray:
    """All rows, or as many as keep the time bounded. Small groups are taken whole."""
    source, groups = np.random.default_rng(derive_seed(seed, "sample")), rows.groups
    units = groups if groups.max() > _MOST_ROWS / 10 else np.arange(len(groups))
    order = source.permutation(units.max() + 1)[units].argsort(kind="stable")
    values = rows.lengths * sum(rows.widths)
    parts = [order] if is_test is None else [order[~is_test[order]], order[is_test[order]]]
    sizes = [min(_MOST_ROWS, max(500, int((values[part].cumsum() <= _MOST_VALUES).sum()))) for part in parts]
    if every_test_row:
        sizes[-1] = len(parts[-1])
    return np.sort(np.concatenate([part[:size] for part, size in zip(parts, sizes, strict=True)]))


@contextmanager
def _progress(shown: bool) -> Iterator[Callable[[float], None]]:
    """One line that is rewritten on a terminal. Elsewhere, a line every few seconds."""
    line, due = StatusLine(), 0.0

    def show(share: float) -> None:
        nonlocal due
        text = f"Comparing learners: {share:.0%}"
        if shown and line.is_visible:
            line.show(text)
        elif shown and time.monotonic() >= due:
            print(text, file=sys.stderr, flush=True)
            due = time.monotonic() + 5

    show(0)
    try:
        yield show
    finally:
        line.wipe()
