"""`permlab.shuffle_test`."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from permlab.errors import SettingError
from permlab.scoring.metrics import scorer_named
from permlab.settings import Limit
from permlab.symmetry.adapters import Adapter, adapter_for
from permlab.symmetry.budget import Budget
from permlab.symmetry.inputs.elements import AxesOption, Elements, Options, Reorder, has_other_orders
from permlab.symmetry.inputs.reading import read
from permlab.symmetry.outputs import as_array
from permlab.symmetry.shuffle.answers import labels_of
from permlab.symmetry.shuffle.choices import measure_choices
from permlab.symmetry.shuffle.embeddings import measure_embeddings
from permlab.symmetry.shuffle.orders import UsualOrders
from permlab.symmetry.shuffle.output_kinds import refuse_unclear_labels, refuse_unclear_outputs, stated_output
from permlab.symmetry.shuffle.result import ShuffleTest
from permlab.symmetry.shuffle.scores import Predictions
from permlab.symmetry.shuffle.trials import Trials

_SHUFFLES, _BATCH_SIZE = 5, 64


def shuffle_test(
    predict: Any,
    X: Any,
    y: Any = None,
    seed: int = 0,
    *,
    output: str | None = None,
    field: Any = None,
    metric: str | None = None,
    groups: Any = None,
    shuffles: int | None = None,
    batch_size: int | None = None,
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
    """Measure how much a trained model relies on the order of the elements within each row.

    Args:
        predict: A function, a module, a scikit-learn estimator, a Hugging Face pipeline or an `Adapter`. It gets
            batches of rows in the form of `X`, and returns one output for each row.
        X: The rows: a list of texts, lists or dicts, a (rows, length, ...) array or tensor, a dict of those, a Series
            or a DataFrame.
        y: The right answers, if they are known. For a choice, the index of the right element.
        seed: For the random orders.
        output: "classes" for a label or a score for each class, "value" for a number, "choice" for the index of an
            element or a score for each, or "embedding" for a vector. By default it follows from the labels or from
            the model's type, and where it does not, the call asks for it.
        field: For rows that are dicts, the key whose elements move.
        metric: As for `order_matters`. By default accuracy, or MAE for values.
        groups: A value for each row. Rows that share one are not independent, which widens the intervals.
        shuffles: How often each row is shuffled, by default 5. A choice is tested in all rotations instead.
        batch_size: The rows in one call. By default 64, or 1 for a choice.
        fixed, tokens, axes, mask, pad, separators, reorder, length: What moves and what stays, as for `audit`.
        classes: The label of each score.
        regression: True for output="value", and False for output="classes".
        threshold: Where a single score is cut into two classes.
        seconds: A time limit. A random sample of the rows is then tested.
        max_calls: The same, for calls of the model.
        progress: Whether to show progress, and to say how many calls a choice takes.

    Returns:
        A `ShuffleTest`. Print it, or write a page with its `save`.

    Example:
        >>> rows = [["oak", "birch", "elm"], ["ash", "fir", "willow"]]
        >>> first = lambda batch: [0 for row in batch]
        >>> permlab.shuffle_test(first, rows, [1, 2], output="choice", progress=False).by_position
        [1.0, 0.0, 0.0]
    """
    seed = int(seed) if isinstance(seed, np.integer) else seed
    Limit(whole=(0, 2**32 - 1)).check("seed", seed)
    Limit(whole=(1, 1000)).check("shuffles", 1 if shuffles is None else shuffles)
    Limit(whole=(1, 10**6)).check("batch_size", 1 if batch_size is None else batch_size)
    Limit(one_of=(None, True, False)).check("regression", regression)
    if metric is not None:
        scorer_named(metric)
        if y is None:
            raise SettingError(f"metric={metric} needs the right answers, y.")
    adapter = adapter_for(predict)
    given = {"y": y, "metric": metric, "groups": groups, "shuffles": shuffles}
    given |= {"classes": classes, "regression": regression, "threshold": threshold}
    output = stated_output(output, adapter, given)

    if output == "choice" and isinstance(X, list) and pad == "auto":
        pad = None  # an option may be 0
    options = Options(axes, mask, pad, tokens, separators, reorder, length, field)
    elements = read(adapter, X, options, fixed, has_rows=True)
    _refuse_doubt(elements, X, output)
    count = len(elements.parts)
    labels = None if y is None else labels_of(y, count)
    group_of = _numbered(groups, count)

    with Budget(seconds, max_calls, "Shuffling" if progress else None) as budget, _guard(adapter):
        trials = Trials(adapter, elements, budget, batch_size or (1 if output == "choice" else _BATCH_SIZE), seed)
        orders = UsualOrders(trials, shuffles or _SHUFFLES)
        if output is None:
            refuse_unclear_labels(labels, trials)
            trials.check_first = lambda outputs: refuse_unclear_outputs(outputs, labels, trials)
        if output == "choice":
            test = measure_choices(trials, labels, group_of, progress)
        elif output == "embedding":
            test = measure_embeddings(trials, orders)
        else:
            predictions = Predictions(trials, orders, labels, group_of)
            test = predictions.tested(output, metric, classes, threshold)

    notes = [*elements.notes, *test.notes]
    if test.rows < count:
        notes.append(f"The budget, {budget}, reached a random {test.rows:,} of the {count:,} rows.")
    with_one_order = count - sum(map(has_other_orders, elements.parts))
    if with_one_order:
        notes.append(f"Rows that have only one order: {with_one_order:,}.")
    moved = f"each row's {elements.things}" + (elements.kept and f". Kept in place: {elements.kept}")
    return replace(test, model=adapter.name, moved=moved, calls=budget.calls, notes=notes)


def _guard(adapter: Adapter) -> AbstractContextManager[Any]:
    if "torch" not in sys.modules:  # then there is no module to guard, and torch is slow to import
        return nullcontext()
    from permlab.symmetry.guard import Guard

    return Guard(adapter.modules)


def _refuse_doubt(elements: Elements, X: Any, output: str | None) -> None:
    """The audit can say what it assumed, but a score under a wrong reading would be a wrong number."""
    question = (output != "choice" and elements.channels_question) or elements.question
    if question:
        raise SettingError(question)
    if output == "choice" and (elements.are_texts or (hasattr(X, "columns") and elements.things == "items")):
        raise SettingError(
            'With output="choice", each row is a list of the items to choose from, or a dict that has such a list. '
            "Name its key with field=."
        )
    layout = getattr(elements, "layout", None)
    if layout:
        lists = {name for name, value in X.items() if isinstance(value, list)} if isinstance(X, Mapping) else set()
        if lists - layout.batch.keys() or layout.batch.get(layout.main) != 0:
            raise SettingError("X must hold arrays with their rows along axis 0. For a tokenizer, set return_tensors.")


def _numbered(groups: Any, count: int) -> np.ndarray:
    if groups is None:
        return np.arange(count)
    values = as_array(groups)
    if values.shape != (count,):
        raise SettingError(f"groups has the shape {values.shape}: give one value for each of the {count:,} rows.")
    return np.unique(values.astype(str), return_inverse=True)[1]
