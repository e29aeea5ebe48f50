"""`permlab.shuffle_test`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from permlab.budget import Budget
from permlab.errors import SettingError
from permlab.limits import Limit
from permlab.objective import Objective
from permlab.phrases import those_that_apply
from permlab.reliance.answers import labels_of, reading_of
from permlab.reliance.arrays import rows_of
from permlab.reliance.batched_calls import Asker
from permlab.reliance.model_calls import calling, class_names, is_regressor
from permlab.reliance.outcome import Reordering, ShuffleTest
from permlab.reliance.trials import Trials
from permlab.reliance.user_rows import Options, Rows, as_array
from permlab.scorers import scorer_for
from permlab.verdict.rule import Trial


def shuffle_test(
    predict: Any,
    X: Any,
    y: Any = None,
    seed: int = 0,
    *,
    groups: Any = None,
    shuffles: int = 5,
    batch_size: int = 64,
    fixed: Sequence[int] = (),
    tokens: str = "words",
    axis: int | None = None,
    mask: Any = None,
    pad: Any = "auto",
    classes: Sequence[Any] | None = None,
    regression: bool | None = None,
    seconds: float | None = None,
    max_calls: int | None = None,
    progress: bool = True,
) -> ShuffleTest:
    """How much of a trained model's score rests on the order within each row of `X`, and which rows flip?

    `predict` is a function, a torch module, a scikit-learn estimator or a Hugging Face pipeline. It gets batches in
    the form of `X`, and gives labels, scores for each class, or amounts. `y` holds the right answers, if known.

    - `groups`: rows that share a value are not independent, which widens the intervals.
    - `fixed`: positions that stay, counted among a row's real elements. `tokens`: "words" or "chars", for texts.
    - `axis`: of an array's elements. `mask`: true at real elements, or its name in a dict. `pad`: the padding's value.
    - `classes`: the label of each score. `regression`: whether outputs are amounts, where that is not plain.
    - `seconds`, `max_calls`: a budget. A random sample of the rows is then tested.
    """
    seed = int(seed) if isinstance(seed, np.integer) else seed
    Limit(whole=(0, 2**32 - 1)).check("seed", seed)
    Limit(whole=(1, 1000)).check("shuffles", shuffles)
    Limit(whole=(1, 10**6)).check("batch_size", batch_size)
    Limit(whole=(-32, 32), one_of=[None]).check("axis", axis)
    Limit(one_of=(None, True, False)).check("regression", regression)
    rows = rows_of(X, Options(tokens, axis, mask, pad))
    count, movable = len(rows.widths), _movable(rows, fixed)
    labels = None if y is None else labels_of(y, count)
    group_of = np.arange(count) if groups is None else _numbered(groups, count)
    with Budget(seconds, max_calls, "Shuffling" if progress else None) as budget, calling(predict) as call:
        trials = Trials(Asker(call, rows, budget, batch_size), movable, shuffles, seed)
        labels = None if labels is None else labels[trials.tested]
        names = class_names(predict) if classes is None else np.asarray(classes).tolist()
        regression = True if regression is None and is_regressor(predict) else regression
        reading = reading_of(trials.plain, labels, names, regression)
        answers = trials.answers(reading)
        repeats = trials.repeats(reading)
        flips = trials.flips(reading, answers, labels)
    scores = None if labels is None else reading.objective.score_answers(answers, labels[:, None])
    sample, tested = Trial(scorer_for(None, reading.objective.has_classes), group_of[trials.tested]), len(trials.tested)
    notes = {
        "If those are outputs for each element and not for classes, use permlab.audit.": (
            trials.plain.shape[1:] == (max(rows.widths),) and labels is None
        ),
        "The outputs have 16 bits, so small changes count as rounding.": trials.is_coarse,
        f"The budget, {budget}, reached a random {tested:,} of the {count:,} rows.": tested < count,
        f"The model is not steady: {(~repeats).sum()} of {len(repeats)} rows got another answer when asked again in "
        "the same order. Such changes are counted above, though order does not cause them.": not repeats.all(),
        "The budget left no call to check that the model repeats its answers.": not len(repeats),
        f"Rows that have only one order: {sum(len(each) < 2 for each in movable):,}.": min(map(len, movable)) < 2,
    }
    return ShuffleTest(
        rows=tested,
        moved=f"{rows.moved}; the positions {list(fixed)} stay" if len(fixed) else rows.moved,
        reading=reading.note,
        metric=None if labels is None else reading.objective.title,
        score=None if scores is None else float(scores[:, 0].mean()),
        chance=None if labels is None else _chance(reading.objective, labels),
        reorderings=[_reordering(name, columns, answers, scores, sample) for name, columns in trials.kinds.items()],
        flips=flips,
        is_steady=bool(repeats.all()),
        calls=budget.calls,
        notes=those_that_apply(notes),
    )


def _movable(rows: Rows, fixed: Sequence[int]) -> list[np.ndarray]:
    """For each row, the places that may change."""
    places = [rows.movable(row) for row in range(len(rows.widths))]
    longest = max(map(len, places))
    if not np.ndim(fixed) or not all(isinstance(at, int | np.integer) and -longest <= at < longest for at in fixed):
        raise SettingError(f"fixed={fixed} is not allowed: list positions from {-longest} to {longest - 1}.")
    places = [np.delete(each, [at for at in fixed if -len(each) <= at < len(each)]) for each in places]
    if max(map(len, places)) < 2:
        raise SettingError(
            'No row has two elements that may move. To reorder the letters of texts, pass tokens="chars".'
        )
    return places


def _numbered(groups: Any, count: int) -> np.ndarray:
    if np.shape(groups) != (count,):
        raise SettingError(f"groups has the shape {np.shape(groups)}: give one value for each of the {count:,} rows.")
    return np.unique(as_array(groups).astype(str), return_inverse=True)[1]


def _chance(objective: Objective, labels: np.ndarray) -> float:
    return objective.chance(np.unique(labels, return_inverse=True)[1] if objective.has_classes else labels)


def _reordering(name: str, columns: slice, answers: np.ndarray, scores: np.ndarray | None, sample: Trial) -> Reordering:
    """A row's shuffles are averaged first, since they are no independent rows."""
    changed = float((answers[:, columns] != answers[:, :1]).mean())
    if scores is None:
        return Reordering(name, changed)
    plain, changes = scores[:, 0], (scores[:, columns] - scores[:, :1]).mean(1)
    score, loss = float(plain.mean() + changes.mean()), float(-sample.scorer.sign * changes.mean()) + 0.0
    if sample.independent_groups < 2:
        return Reordering(name, changed, score, loss)
    _, low, high = sample.interval(plain[None], (plain + changes)[None])
    return Reordering(name, changed, score, loss, (low, high))
