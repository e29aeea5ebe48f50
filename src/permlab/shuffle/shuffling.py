"""`permlab.shuffle_test`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from permlab.adapters.parts import AxesOption, Elements, Options, Reorder, as_array, has_other_orders
from permlab.adapters.reading import PlainCall, read
from permlab.budget import Budget
from permlab.errors import SettingError
from permlab.limits import Limit
from permlab.phrases import those_that_apply
from permlab.scoring.metrics import scorer_named
from permlab.shuffle.answers import Reading, labels_of, reading_of
from permlab.shuffle.flips import flips_of
from permlab.shuffle.outcome import Reordering, ShuffleTest
from permlab.shuffle.score_changes import Scoring
from permlab.shuffle.trials import Trials

_REPEATED_ROWS = 64


def shuffle_test(
    predict: Any,
    X: Any,
    y: Any = None,
    seed: int = 0,
    *,
    metric: str | None = None,
    groups: Any = None,
    shuffles: int = 5,
    batch_size: int = 64,
    fixed: Sequence[int] = (),
    tokens: str = "words",
    axes: AxesOption = None,
    mask: Any = None,
    pad: Any = "auto",
    separators: Sequence[Any] | None = None,
    reorder: Reorder | None = None,
    length: int | None = None,
    classes: Sequence[Any] | None = None,
    regression: bool | None = None,
    threshold: float | None = None,
    seconds: float | None = None,
    max_calls: int | None = None,
    progress: bool = True,
) -> ShuffleTest:
    """How much of a trained model's score rests on the order within each row of `X`, and which rows flip?

    `predict` is a function, a module, an estimator, a pipeline or an `Adapter`. It gets batches in the form of `X`, and
    gives labels, scores for each class, or amounts. `y` holds the right answers, if known.

    - `metric`: as for `order_matters`. `groups`: rows that share a value are not independent.
    - `fixed`: positions that stay, counted among those that would move. `tokens`: "words" or "chars", for texts.
    - `mask`: true at real elements, its name in a dict, or False for none. `pad`: the padding's value.
    - `separators`: the tokens that stay, and that no element crosses. `axes`, `reorder`: as for `audit`.
    - `classes`: the label of each score. `threshold`: where a single score is cut. `regression`: for amounts.
    - `seconds`, `max_calls`: a budget. A random sample of the rows is then tested.
    """
    seed = int(seed) if isinstance(seed, np.integer) else seed
    Limit(whole=(0, 2**32 - 1)).check("seed", seed)
    Limit(whole=(1, 1000)).check("shuffles", shuffles)
    Limit(whole=(1, 10**6)).check("batch_size", batch_size)
    Limit(one_of=(None, True, False)).check("regression", regression)
    if metric is not None and y is None:
        raise SettingError(f"metric={metric} needs the right answers, y.")
    scorer = None if metric is None else scorer_named(metric)
    options = Options(axes, mask, pad, tokens, separators, reorder, length)
    call = PlainCall(predict, has_rows=True)
    with Budget(seconds, max_calls, "Shuffling" if progress else None) as budget, call.adapter.evaluating():
        elements = read(call, X, options, fixed, budget.counting(call))
        _refuse_doubt(elements, X)
        count = len(elements.parts)
        labels, group_of = None if y is None else labels_of(y, count), _numbered(groups, count)
        trials = Trials(call, elements, budget, batch_size, shuffles, seed)
        if scorer and regression is None and trials.outputs.ndim == 2:
            regression = not scorer.has_classes
        known = None if labels is None else labels[trials.rows]
        reading = reading_of(trials.outputs[:, 0], known, call.adapter, classes, regression, threshold)
        test = _without_labels(trials, reading, budget)
        test = test if labels is None else Scoring(trials, reading, labels, group_of).added_to(test, metric)
        return replace(test, flips=flips_of(trials, reading, labels), calls=budget.calls)


def _without_labels(trials: Trials, reading: Reading, budget: Budget) -> ShuffleTest:
    elements, outputs, count = trials.elements, trials.outputs, len(trials.lengths)
    answers = np.stack(list(map(reading.answers, outputs)))
    has_changed = answers != answers[:, :1]
    asked, again = trials.measure(trials.rows[:_REPEATED_ROWS], lambda row: trials.orders(row)[:1], np.inf)
    again = trials.settled(again, outputs[: len(asked), :1]) if asked else again
    unsteady = sum(reading.answers(each)[0] != first for each, first in zip(again, answers[:, 0], strict=False))
    lone = count - sum(map(has_other_orders, elements.parts))
    notes = {
        "If those are outputs for each element and not for classes, use permlab.audit.": (
            reading.classes == range(max(map(len, elements.parts)))
        ),
        "The outputs have 16 bits, so small changes count as rounding.": trials.rounding > 1e-4,
        f"The budget, {budget}, reached a random {len(outputs):,} of the {count:,} rows.": len(outputs) < count,
        f"The model is not steady: {unsteady} of {len(asked)} rows got another answer when asked again in the same "
        "order. Such changes are counted above, though order does not cause them.": unsteady,
        "The budget left no call to check that the model repeats its answers.": not asked,
        f"Rows that have only one order: {lone:,}.": lone,
    }
    return ShuffleTest(
        rows=len(outputs),
        moved=f"each row's {elements.things}" + (elements.kept and f". Kept in place: {elements.kept}"),
        reading=reading.note,
        reorderings=[Reordering(name, float(has_changed[:, at].mean())) for name, at in trials.kinds.items()],
        drift=reading.drift(outputs[:, 0], outputs[:, trials.kinds["shuffled"]]),
        is_steady=not unsteady,
        notes=elements.notes + those_that_apply(notes),
    )


def _refuse_doubt(elements: Elements, X: Any) -> None:
    """The audit can say what it assumed, but a loss under a wrong reading would be a wrong number."""
    if elements.question:
        raise SettingError(elements.question)
    if layout := getattr(elements, "layout", None):
        lists = {name for name, value in X.items() if isinstance(value, list)} if isinstance(X, Mapping) else set()
        if lists - layout.batch.keys() or layout.batch.get(layout.main) != 0:
            raise SettingError("X must hold arrays with their rows along axis 0. For a tokenizer, set return_tensors.")


def _numbered(groups: Any, count: int) -> np.ndarray:
    if groups is not None and np.shape(groups) != (count,):
        raise SettingError(f"groups has the shape {np.shape(groups)}: give one value for each of the {count:,} rows.")
    return np.arange(count) if groups is None else np.unique(as_array(groups).astype(str), return_inverse=True)[1]
