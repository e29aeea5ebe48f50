"""`permlab.order_matters`."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from permlab.data.files.dataset import Dataset
from permlab.data.files.in_memory import dataset_in_memory
from permlab.data.files.settings import USUAL_SHARES
from permlab.data.splits.holdouts import holdout_of
from permlab.errors import SettingError, too_little_memory
from permlab.limits import Limit
from permlab.phrases import ONLY_A_SWEEP
from permlab.progress import progress_bar
from permlab.runs.plugins import code_folders, config_folder, importing_from
from permlab.scoring.metrics import NDCG, Scorer, scorer_for, scorer_named
from permlab.verdict.answer import Answer
from permlab.verdict.evidence import held_out
from permlab.verdict.panel import has_learner_files
from permlab.verdict.panel_verdict import Question, panel_answer
from permlab.verdict.ranking import is_beyond_accuracy, objection_to_ranking, ranking_answer

LESS_MEMORY = "Ask about a sample of the rows, keep the end of each with task.recent, or free some memory."


def order_matters(
    X: Any,
    y: Any = None,
    groups: Any = None,
    test: tuple[Any, Any] | None = None,
    seed: int = 0,
    *,
    metric: str | None = None,
    margin: float | None = None,
    learners: Any = None,
    config_dir: str | os.PathLike[str] | None = None,
    progress: bool = True,
    **reading: Any,
) -> Answer:
    """Does the order of a row's elements tell something about its label that their bag does not?

    `X` and `y` are as for `permlab.train`. Rows that share a value of `groups` stay together. `test` is (X, y); without
    it every row is tested once. A `metric` such as "auroc" alone decides; without one, accuracy and information both
    count, or else the MAE and the RMSE. `margin` is the smallest gain in the metric that matters: the verdict is
    "no_gain" only if one that large is ruled out.
    `learners` are further scikit-learn estimators, as a list or by name. `reading` are `task.*`
    settings without the prefix, such as `tokens`, or `label`, `sequence` and `time` for a DataFrame.
    """
    Limit(whole=(0, 2**32 - 1)).check("seed", int(seed) if isinstance(seed, np.integer) else seed)
    with too_little_memory(LESS_MEMORY):
        dataset = dataset_in_memory((X, y), test, groups, reading, int(seed))
        dataset.account.warn(stacklevel=3)
        return ask(dataset, None, int(seed), metric, config_folder(config_dir), learners, progress, margin=margin)


def ask(
    dataset: Dataset,
    shares: Sequence[float] | None,
    seed: int,
    metric: str | None = None,
    config_dir: Path | None = None,
    learners: Any = None,
    progress: bool = True,
    beside_runs: bool = False,
    margin: float | None = None,
) -> Answer:
    """With `shares`, the test rows are those of training. `beside_runs` tests them all, and in training's metric."""
    rows, source = dataset.rows, dataset.rows.lines.source
    if margin is not None and (isinstance(margin, bool) or not isinstance(margin, Real) or not 0 < margin < np.inf):
        raise SettingError(f"margin={margin} is not allowed: give the smallest gain that matters, such as 0.03.")
    if rows.per_element:
        raise SettingError(ONLY_A_SWEEP.replace("FILE", shlex.quote(source) if Path(source).is_file() else "FILE"))
    has_own_learners = learners is not None or has_learner_files(config_dir)
    may_rank = not (metric or beside_runs or has_own_learners)
    must_rank = dataset.has_many_items or (may_rank and is_beyond_accuracy(dataset))
    scorer = _scorer(dataset, metric, must_rank, has_own_learners)
    if dataset.schema.settings.positive is not None and not beside_runs:
        raise SettingError("task.positive has no effect on a verdict, whose metrics weigh the classes alike: drop it.")
    holdout = holdout_of(dataset, ranks=must_rank or (scorer == NDCG and not beside_runs))
    split, notes = holdout.test_split(shares, seed), list(dataset.account.notes)
    if holdout.tangle:
        return Answer(sentence=f"There is no verdict, since {holdout.tangle}", examples=len(rows), notes=notes)
    notes += holdout.notes(rows, split)
    with importing_from(code_folders(config_dir)), _progress(progress) as on_progress:
        if scorer == NDCG:
            notes += ["The items are so many that accuracy would be near zero, so they are ranked."] * (not metric)
            split = split or holdout.test_split(USUAL_SHARES, seed)
            assert split
            answer = ranking_answer(dataset, holdout, split, seed, on_progress, beside_runs, margin)
        else:
            question = Question(scorer, metric is not None, seed, config_dir, learners, beside_runs, margin)
            answer = panel_answer(dataset, holdout, split, question, on_progress)
    evidence = answer.evidence | {"held_out": held_out(rows, holdout, split)}
    return replace(answer, notes=notes + answer.notes, evidence=evidence)


def _scorer(dataset: Dataset, metric: str | None, must_rank: bool, has_own_learners: bool) -> Scorer:
    if (scorer_named(metric) != NDCG) if metric is not None else not must_rank:
        if must_rank:
            raise SettingError(
                f"metric={metric} cannot judge {len(dataset.labels):,} items: drop it, or use metric=ndcg."
            )
        return scorer_for(metric, bool(dataset.labels))
    objection = "its rankers are its own. Drop your learners" if has_own_learners else objection_to_ranking(dataset)
    if objection:
        why = "metric=ndcg cannot be used" if metric else "So many items need metric=ndcg"
        raise SettingError(f"{why}, {'since' if metric else 'and'} {objection}.")
    return NDCG


@contextmanager
def _progress(shown: bool) -> Iterator[Callable[[float], None]]:
    stream = sys.stderr if shown else None
    with progress_bar("Comparing learners", 1, stream, bar_format="{l_bar}{bar}| {elapsed}") as bar:
        yield lambda share: bar.update(share - bar.n)
