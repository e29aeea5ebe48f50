"""`permlab.shuffle_test`: check its arguments, settle what kind of output the model has, and run the test for that."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from string import ascii_uppercase
from typing import Any

import numpy as np

from permlab.errors import SettingError
from permlab.scoring.metrics import scorer_named
from permlab.settings import Limit
from permlab.symmetry.adapters import Adapter, adapter_for, read
from permlab.symmetry.budget import Budget
from permlab.symmetry.inputs.elements import AxesOption, Elements, Options, Reorder, has_other_orders
from permlab.symmetry.outputs import as_array
from permlab.symmetry.shuffle.answers import are_whole, scale_of
from permlab.symmetry.shuffle.choices import measure_choices
from permlab.symmetry.shuffle.embeddings import measure_embeddings
from permlab.symmetry.shuffle.result import ShuffleTest
from permlab.symmetry.shuffle.runner import ModelRunner
from permlab.symmetry.shuffle.scores import measure_scores

_DEFAULT_SHUFFLES = 5
_DEFAULT_BATCH_SIZE = 64

# Each kind of output, with the arguments that it has no use for.
_UNUSED_ARGUMENTS: dict[str, tuple[str, ...]] = {
    "classes": (),
    "value": ("classes", "threshold"),
    "choice": ("classes", "threshold", "shuffles", "metric"),
    "embedding": ("classes", "threshold", "y", "metric", "groups"),
}
_CHOICE_OR_CLASSES = (
    'If they are, pass output="choice", so that the right answer moves with its element. Otherwise pass '
    'output="classes"'
)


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
        seed: The seed of the random orders.
        output: "classes" for a label or a score for each class, "value" for a number, "choice" for the index of an
            element or a score for each, or "embedding" for a vector. By default it is inferred from the labels or
            the model's type. If they leave it unclear, an error asks for it.
        field: For rows that are dicts, the key whose elements move.
        metric: One of the metrics of `order_matters`. The default is accuracy, or MAE for values.
        groups: A group id for each row. Rows of one group do not count as independent, which widens the intervals.
        shuffles: How often each row is shuffled, by default 5. A choice is tested in all rotations instead.
        batch_size: The number of rows in one call of the model. By default 64, or 1 for a choice.
        fixed, tokens, axes, mask, pad, separators, reorder, length: What moves and what stays, as for `audit`.
        classes: The label of each score, in order. For a model that returns class indices, the label of each index.
        regression: True is the same as output="value", and False the same as output="classes".
        threshold: For a model that returns one score, the value above which it predicts the second class.
        seconds: A time limit. If it does not cover all rows, a random sample of them is tested.
        max_calls: A limit on the calls of the model, with the same effect.
        progress: Whether to show progress, and for a choice, to print first how many calls the test will take.

    Returns:
        A `ShuffleTest`. Print it, or write a page with its `save`.

    Example:
        >>> rows = [["oak", "birch", "elm"], ["ash", "fir", "willow"]]
        >>> first = lambda batch: [0 for row in batch]
        >>> permlab.shuffle_test(first, rows, [1, 2], output="choice", progress=False).by_position
        [1.0, 0.0, 0.0]
    """
    adapter = adapter_for(predict)
    output = _stated_output(output, regression, classes is not None or threshold is not None, adapter)
    is_choice = output == "choice"
    if metric is not None:
        scorer_named(metric)
        if y is None:
            raise SettingError(f"metric={metric} needs the right answers. Pass them as y.")
        if is_choice and metric == "accuracy":  # the only metric of a choice
            metric = None
    _refuse_unused(output, y=y, metric=metric, groups=groups, shuffles=shuffles, classes=classes, threshold=threshold)

    if shuffles is None:
        shuffles = _DEFAULT_SHUFFLES
    if batch_size is None:
        batch_size = 1 if is_choice else _DEFAULT_BATCH_SIZE
    Limit(whole=(0, 2**32 - 1)).check("seed", seed)
    Limit(whole=(1, 1000)).check("shuffles", shuffles)
    Limit(whole=(1, 1_000_000)).check("batch_size", batch_size)

    if is_choice and isinstance(X, list) and pad == "auto":
        pad = None  # an option may be the number 0
    options = Options(axes, mask, pad, tokens, separators, reorder, length, field)
    elements = read(adapter, X, options, fixed, has_rows=True)
    _refuse_unclear_rows(elements, X, is_choice)
    count = len(elements.parts)
    labels = None if y is None else _checked_labels(y, count)
    group_ids = np.arange(count)
    if groups is not None:
        _, group_ids = np.unique(_one_per_row(groups, "groups", count).astype(str), return_inverse=True)

    with Budget(seconds, max_calls, "Shuffling" if progress else None) as budget, _guard(adapter):
        runner = ModelRunner(adapter, elements, budget, batch_size, shuffles, int(seed))
        if output is None:
            _refuse_unclear_labels(labels, runner)
            runner.check_first_batch = partial(_refuse_unclear_outputs, labels, runner)
        if is_choice:
            test = measure_choices(runner, labels, group_ids, announce=progress)
        elif output == "embedding":
            test = measure_embeddings(runner)
        else:
            test = measure_scores(runner, labels, group_ids, output, metric, classes, threshold)

    notes = elements.notes + test.notes
    if test.rows < count:
        notes.append(f"The budget of {budget} covered a random sample of {test.rows:,} of the {count:,} rows.")
    with_one_order = count - sum(map(has_other_orders, elements.parts))
    if with_one_order:
        notes.append(f"Rows in which nothing can move: {with_one_order:,}.")
    moved = f"each row's {elements.things}"
    kept = elements.kept
    if kept:
        moved += f". Kept in place: {kept}"
    return replace(test, model=adapter.name, moved=moved, calls=budget.calls, notes=notes)


def _stated_output(output: str | None, regression: bool | None, implies_classes: bool, adapter: Adapter) -> str | None:
    """Return the kind of output that the arguments or the model's type state, or None if they state none."""
    if output is not None:
        Limit(one_of=list(_UNUSED_ARGUMENTS)).check("output", output)
    if regression is not None:
        Limit(one_of=(True, False)).check("regression", regression)
        implied = "value" if regression else "classes"
        if output not in (None, implied):
            raise SettingError(f'regression={regression} contradicts output="{output}". Give only one of them.')
        return implied
    if output:
        return output
    if implies_classes:
        return "classes"
    if adapter.output:
        return adapter.output
    if adapter.gives == "amounts":
        return "value"
    return "classes" if adapter.classes else None


def _refuse_unused(output: str | None, **arguments: Any) -> None:
    for name in _UNUSED_ARGUMENTS.get(output or "", ()):
        if arguments[name] is not None:
            raise SettingError(f'{name}= has no use with output="{output}". Remove it, or give another output=.')


def _one_per_row(values: Any, name: str, count: int) -> np.ndarray:
    array = as_array(values)
    if array.shape not in ((count,), (count, 1)):
        raise SettingError(f"{name} has the shape {array.shape}, but X has {count:,} rows. Give one value for each.")
    return array.ravel()


def _checked_labels(y: Any, count: int) -> np.ndarray:
    labels = _one_per_row(y, "y", count).tolist()
    for row, label in enumerate(labels):
        if not isinstance(label, str) and str(label) in ("None", "nan", "inf", "-inf", "<NA>"):
            raise SettingError(f"y has no label for row {row}. Fill it in, or leave the row out.")
    return np.array(labels)


def _guard(adapter: Adapter) -> AbstractContextManager[Any]:
    if "torch" not in sys.modules:  # then there is no module to guard, and torch is slow to import
        return nullcontext()
    from permlab.symmetry.guard import Guard

    return Guard(adapter.modules)


def _refuse_unclear_rows(elements: Elements, X: Any, is_choice: bool) -> None:
    """Refuse rows that could be read in several ways, since the wrong way would give a wrong score."""
    if elements.channels_question and not is_choice:
        raise SettingError(elements.channels_question)
    if elements.question:
        raise SettingError(elements.question)
    if is_choice and (elements.are_texts or (hasattr(X, "columns") and elements.things == "items")):
        raise SettingError(
            'With output="choice", each row must be a list of the items to choose from, or a dict that holds such a '
            "list. For dicts or a DataFrame, name the list's key with field=."
        )
    layout = getattr(elements, "layout", None)
    if layout:
        inputs = X if isinstance(X, Mapping) else {}
        has_unsplit_lists = any(isinstance(value, list) and name not in layout.batch for name, value in inputs.items())
        if has_unsplit_lists or layout.batch.get(layout.main) != 0:
            raise SettingError("X must hold arrays with their rows along axis 0. For a tokenizer, set return_tensors.")


def _are_indices(values: np.ndarray) -> bool:
    return values.dtype != bool and are_whole(values) and values.min() >= 0


def _could_be_choice(labels: np.ndarray | None, runner: ModelRunner) -> bool:
    """Return True unless the rows or the labels rule out that the model chooses among each row's elements."""
    labels_fit = labels is None or (_are_indices(labels) and bool((labels < runner.lengths).all()))
    return labels_fit and not runner.elements.are_texts


def _span_the_rows(indices: np.ndarray, runner: ModelRunner) -> bool:
    """Return True if the largest index is about a row's last position. A few classes would stay far below that."""
    return bool(np.median(runner.lengths) <= indices.max() + 1 <= runner.lengths.max())


def _refuse_unclear_labels(labels: np.ndarray | None, runner: ModelRunner) -> None:
    """Ask for `output=` if the labels could be positions in the rows, as numbers or as the letters A, B, C ..."""
    if labels is None:
        return
    if set(labels) <= set(ascii_uppercase):
        labels = np.array(list(map(ascii_uppercase.index, labels)))
    if _could_be_choice(labels, runner) and _span_the_rows(labels, runner):
        raise SettingError(f'The labels could be positions in the rows. {_CHOICE_OR_CLASSES} or output="value".')


def _refuse_unclear_outputs(labels: np.ndarray | None, runner: ModelRunner, first_batch: list[np.ndarray]) -> None:
    """Ask for `output=` if the outputs for the first batch could be choices or embeddings."""
    if len({output.shape for output in first_batch}) > 1 or first_batch[0].ndim > 1:
        return  # such shapes are refused later, with their own message
    outputs = np.array(first_batch)
    could_be_choice = _could_be_choice(labels, runner)
    if outputs.ndim == 1:
        if could_be_choice and _are_indices(outputs) and _span_the_rows(outputs, runner):
            raise SettingError(f'The answers could be positions in the rows. {_CHOICE_OR_CLASSES} or output="value".')
        return

    count = outputs.shape[1]
    if could_be_choice and count == max(map(len, runner.elements.parts)):
        raise SettingError(
            f"predict returns {count} scores a row, which could be one for each element. {_CHOICE_OR_CLASSES}."
        )
    if labels is not None and labels.dtype.kind == "U":
        return  # a later message asks for classes=
    class_count = 0 if labels is None else labels.max() + 1
    are_class_scores = runner.adapter.gives == "logits" or (outputs.dtype.kind == "f" and scale_of(outputs) != "scores")
    if count > 2 * class_count and not are_class_scores:
        raise SettingError(
            f'predict returns {count} numbers a row. If they are an embedding, pass output="embedding" and no y. If '
            'they are a score for each class, pass output="classes".'
        )
