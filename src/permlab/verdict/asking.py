"""`permlab.order_matters`, and the steps from a dataset to its answer."""

import os
import shlex
import sys
from pathlib import Path
from typing import Any

from permlab.data.files.dataset import Dataset
from permlab.data.files.in_memory import dataset_in_memory
from permlab.data.files.settings import DEFAULT_SHARES
from permlab.data.holdouts import Holdout, holdout_of
from permlab.errors import SettingError, too_little_memory
from permlab.phrases import NEEDS_ONE_LABEL_PER_ROW
from permlab.runs.plugins import code_folders, config_folder, importing_from
from permlab.runs.progress import progress_bar
from permlab.scoring.metrics import NDCG, Scorer, scorer_for, scorer_named
from permlab.settings import MARGINS, Limit
from permlab.verdict.answer import Answer
from permlab.verdict.comparison import AWARE, NoVerdictError, with_second_metric
from permlab.verdict.decision import check_margin, decide
from permlab.verdict.panel import learner_files
from permlab.verdict.quick_learners import QuickLearners
from permlab.verdict.ranking import RankerFamily, is_better_ranked, why_not_rankable
from permlab.verdict.selection import CandidateFamily, Question, cross_validate
from permlab.verdict.summary import summarise, summarise_timing

MEMORY_ADVICE = "Use a sample of the rows, keep only the end of each row with task.recent, or free some memory."
_MUST_RANK = "There are too many items to classify, so they must be ranked (metric=ndcg)."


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
    """Test whether the order of a row's elements helps to predict its label.

    This cross-validates linear models and trees, and compares the best one that ignores order with the best one that
    may use it.

    Args:
        X: Texts, lists, an array, a Series or a DataFrame, as for `permlab.train`.
        y: A class or a number for each row. Leave it out if `reading` says where the label is.
        groups: A value for each row. Rows with the same value are never split between training and testing.
        test: Your own test rows, as `(X, y)`. By default the rows are tested in five folds, or held out by time.
        seed: The seed of the splits and the learners.
        metric: A single metric to decide by, such as "auroc". By default both accuracy and the log loss count, or for
            a numeric target both the MAE and the RMSE.
        margin: The smallest gain that matters, in the metric. The verdict is "no_gain" only if a gain this large is
            ruled out. For three points of accuracy, pass 0.03.
        learners: More scikit-learn estimators or `Entrant`s to compete, as a list or as a dict by name.
        config_dir: A folder whose `panel/` subfolder adds or replaces quick learners.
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
    with too_little_memory(MEMORY_ADVICE):
        dataset = dataset_in_memory((X, y), test, groups, reading, int(seed))
        dataset.log.warn(stacklevel=3)
        question = Question(int(seed), metric, margin, config_folder(config_dir), learners, reading)
        return ask(dataset, question, progress)


def ask(dataset: Dataset, question: Question, progress: bool = True) -> Answer:
    """Split the rows, select the best candidate for each role, and decide whether order helps."""
    _check_dataset(dataset, question)
    scorer = _first_metric(dataset, question)
    check_margin(question.margin, scorer)
    scorers = with_second_metric(scorer, is_named=question.metric is not None)
    # For a sweep, metric=ndcg must not change the split, which has to match that of the runs.
    is_ranking = dataset.has_many_items or (scorer == NDCG and not question.for_sweep)
    holdout = holdout_of(dataset, is_ranking)
    notes = dataset.log.notes

    bar = progress_bar("Comparing learners", 1, sys.stderr if progress else None, bar_format="{l_bar}{bar}| {elapsed}")
    with bar, importing_from(code_folders(question.config_dir)):
        try:
            family = _candidates(dataset, holdout, scorer, question)
            selection = cross_validate(family, scorers, lambda share: bar.update(share - bar.n))
            evidence = family.evidence(selection)
            decision = decide(evidence, question.margin)
            findings = family.findings(selection, evidence, decision)
        except NoVerdictError as reason:
            return Answer(sentence=str(reason), examples=len(dataset.rows), notes=notes)

    if dataset.rows.times is not None:
        findings["timing"] = summarise_timing(evidence)._asdict()
    return Answer.from_summary(
        summarise(evidence, decision) | findings,
        notes=notes + family.notes,
        evidence=evidence,
        findings=findings,
        unfitted=family.estimator(selection.most_often_best(decision.main.scorer, AWARE)),
        dataset=dataset,
    )


def _check_dataset(dataset: Dataset, question: Question) -> None:
    if dataset.rows.per_element:
        source = dataset.rows.lines.source
        file = shlex.quote(source) if Path(source).is_file() else "FILE"
        raise SettingError(NEEDS_ONE_LABEL_PER_ROW.replace("FILE", file))
    if dataset.schema.settings.positive is not None and not question.for_sweep:
        raise SettingError("task.positive has no effect on a verdict, whose metrics treat all classes alike. Drop it.")


def _first_metric(dataset: Dataset, question: Question) -> Scorer:
    """Return the user's metric or the default one. Refuse a metric that does not suit the data."""
    metric = question.metric
    has_own_learners = question.learners is not None or learner_files(question.config_dir)
    if metric is not None:
        wants_ranking = scorer_named(metric) == NDCG
    elif question.for_sweep or has_own_learners:
        wants_ranking = dataset.has_many_items
    else:
        wants_ranking = dataset.has_many_items or is_better_ranked(dataset)

    if wants_ranking:
        problem = why_not_rankable(dataset)
        if has_own_learners:
            problem = "Ranking uses only permlab's own rankers. Drop your learners."
        if problem:
            context = "metric=ndcg cannot be used here." if metric else _MUST_RANK
            raise SettingError(f"{context} {problem}")
        return NDCG
    if dataset.has_many_items:
        raise SettingError(f"metric={metric} cannot score {len(dataset.labels):,} items. Drop it, or use metric=ndcg.")
    return scorer_for(metric, bool(dataset.labels))


def _candidates(dataset: Dataset, holdout: Holdout, scorer: Scorer, question: Question) -> CandidateFamily:
    if holdout.unavoidable_leak:
        raise NoVerdictError(f"There is no verdict, since {holdout.unavoidable_leak}")
    reveals_order = dataset.log.reveals_order
    if reveals_order and len(dataset.schema.roles.input) > 1:
        raise NoVerdictError(
            f"There is no verdict, since column {reveals_order[0]!r} tells when each event came. Even a blind learner "
            "could recover the order from it. Leave that column out of task.input."
        )
    split = holdout.test_split(question.shares, question.seed)
    if scorer != NDCG:
        return QuickLearners(dataset, holdout, split, scorer, question)
    split = split or holdout.test_split(DEFAULT_SHARES, question.seed)  # rankers need a fixed test set
    assert split
    return RankerFamily(dataset, holdout, split, question)
