"""`permlab.order_matters`, and the path from a dataset to its answer."""

import os
import shlex
import sys
from pathlib import Path
from typing import Any

from permlab.data.files.dataset import Dataset
from permlab.data.files.in_memory import dataset_in_memory
from permlab.data.files.settings import USUAL_SHARES
from permlab.data.splits.holdouts import Holdout, holdout_of
from permlab.errors import SettingError, too_little_memory
from permlab.phrases import ONLY_A_SWEEP
from permlab.runs.plugins import code_folders, config_folder, importing_from
from permlab.runs.progress import progress_bar
from permlab.scoring.metrics import LOG_LOSS, NDCG, RMSE, Scorer, scorer_for, scorer_named
from permlab.settings import MARGINS, Limit
from permlab.verdict.answer import Answer
from permlab.verdict.comparison import AWARE, NoVerdictError
from permlab.verdict.decision import check_margin, decide
from permlab.verdict.panel import has_learner_files
from permlab.verdict.quick_learners import QuickLearners
from permlab.verdict.ranking import Rankers, has_hopeless_accuracy, objection_to_ranking
from permlab.verdict.selection import Learners, Question, cross_validate
from permlab.verdict.summary import summarise
from permlab.verdict.timing import timing_of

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
    """Find out whether the order of a row's elements tells something about its label that their bag does not.

    Args:
        X: Texts, lists, an array, a series or a DataFrame, as for `permlab.train`.
        y: A class or a number for each row, unless `reading` says what the label is.
        groups: A value for each row. Rows that share one stay on one side of every split.
        test: Test rows, as `(X, y)`. Without them, rows are tested in five folds, or held out by time.
        seed: For the splits and the learners.
        metric: One metric that decides alone, such as "auroc". By default accuracy and the log loss both count, or
            for a numeric target the MAE and the RMSE.
        margin: The smallest gain in the metric that matters. The verdict is "no_gain" only if it is ruled out.
            Three points of accuracy are 0.03.
        learners: Further scikit-learn estimators or `Entrant`s, as a list or by name.
        config_dir: A folder whose `panel/` adds or replaces quick learners.
        progress: Whether to show a progress bar.
        **reading: `task.*` settings without the prefix, such as `label`, `sequence` and `time` for a DataFrame.

    Returns:
        An `Answer`. Print it to read it.

    Example:
        >>> answer = permlab.order_matters(events, sequence="case", time="time", input="event", label="late")
        >>> answer.verdict, answer.enough
        ('helps', 'neighbours')
    """
    Limit(whole=(0, 2**32 - 1)).check("seed", seed)
    MARGINS.check("margin", margin)
    with too_little_memory(LESS_MEMORY):
        dataset = dataset_in_memory((X, y), test, groups, reading, int(seed))
        dataset.account.warn(stacklevel=3)
        question = Question(int(seed), metric, margin, config_folder(config_dir), learners, reading=reading)
        return ask(dataset, question, progress)


def ask(dataset: Dataset, question: Question, progress: bool = True) -> Answer:
    """Split the rows, select the best candidate for each role, and decide."""
    scorers = _scorers(dataset, question)
    check_margin(question.margin, scorers[0])
    must_rank = dataset.has_many_items or (scorers == [NDCG] and not question.is_beside_runs)
    holdout = holdout_of(dataset, ranks=must_rank)
    bar = progress_bar("Comparing learners", 1, sys.stderr if progress else None, bar_format="{l_bar}{bar}| {elapsed}")
    with bar, importing_from(code_folders(question.config_dir)):
        try:
            learners = _learners(dataset, holdout, scorers[0], question)
            selection = cross_validate(learners, scorers, lambda share: bar.update(share - bar.n))
            evidence = learners.evidence(selection)
            decision = decide(evidence, question.margin)
            findings = learners.findings(selection, decision)
        except NoVerdictError as reason:
            return Answer(sentence=str(reason), examples=len(dataset.rows), notes=dataset.account.notes)
    if dataset.rows.times is not None:
        findings["timing"] = timing_of(selection.comparisons)
    winner = selection.usual_winner((decision.shown_by or selection.comparisons[0]).scorer, AWARE)
    return Answer.of(
        summarise(evidence, decision) | findings,
        notes=[*dataset.account.notes, *learners.notes],
        evidence=evidence,
        findings=findings,
        winner=learners.estimator(winner),
        dataset=dataset,
    )


def _learners(dataset: Dataset, holdout: Holdout, scorer: Scorer, question: Question) -> Learners:
    if holdout.unavoidable_leak:
        raise NoVerdictError(holdout.unavoidable_leak)
    split = holdout.test_split(question.shares, question.seed)
    if scorer == NDCG:
        split = split or holdout.test_split(USUAL_SHARES, question.seed)
        assert split
        return Rankers(dataset, holdout, split, question)
    return QuickLearners(dataset, holdout, split, scorer, question)


def _scorers(dataset: Dataset, question: Question) -> list[Scorer]:
    """The user's metric or the usual one, and then the one that stands beside it. Refuse what the data cannot take."""
    metric, source = question.metric, dataset.rows.lines.source
    if dataset.rows.per_element:
        raise SettingError(ONLY_A_SWEEP.replace("FILE", shlex.quote(source) if Path(source).is_file() else "FILE"))
    if dataset.schema.settings.positive is not None and not question.is_beside_runs:
        raise SettingError("task.positive has no effect on a verdict, whose metrics weigh the classes alike: drop it.")
    has_own_learners = question.learners is not None or has_learner_files(question.config_dir)
    if metric is None:
        may_rank = not (question.is_beside_runs or has_own_learners)
        ranks = dataset.has_many_items or (may_rank and has_hopeless_accuracy(dataset))
    else:
        ranks = scorer_named(metric) == NDCG

    if ranks:
        objection = "its rankers are its own. Drop your learners" if has_own_learners else objection_to_ranking(dataset)
        if objection:
            start = "metric=ndcg cannot be used, since" if metric else "So many items need metric=ndcg, and"
            raise SettingError(f"{start} {objection}.")
        return [NDCG]
    if dataset.has_many_items:
        raise SettingError(f"metric={metric} cannot judge {len(dataset.labels):,} items: drop it, or use metric=ndcg.")
    scorer = scorer_for(metric, bool(dataset.labels))
    if dataset.labels:
        return [scorer, LOG_LOSS]
    return [scorer] if metric else [scorer, RMSE]
