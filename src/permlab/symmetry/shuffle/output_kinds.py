"""Settling `output=`: whether a model gives classes, a value, a choice among the elements, or an embedding."""

from string import ascii_uppercase
from typing import Any

import numpy as np

from permlab.errors import SettingError
from permlab.settings import Limit
from permlab.symmetry.adapters import Adapter
from permlab.symmetry.shuffle.answers import are_probabilities, are_whole
from permlab.symmetry.shuffle.trials import Trials

_OR_CLASSES = 'If they are, pass output="choice", so that the right answer moves along. Otherwise pass output="classes"'


def stated_output(output: str | None, adapter: Adapter, options: dict[str, Any]) -> str | None:
    """What the caller's keywords or the model's own type say. It refuses `options` that do not go with that."""
    Limit(one_of=("classes", "value", "choice", "embedding")).check("output", "classes" if output is None else output)
    regression = options["regression"]
    by_keyword = None if regression is None else "value" if regression else "classes"
    by_type = "value" if adapter.gives == "amounts" else "classes" if adapter.classes else None
    is_for_classes = options["classes"] is not None or options["threshold"] is not None
    output = output or by_keyword or ("classes" if is_for_classes else adapter.output or by_type)
    unused = {
        "classes": [],
        "value": ["classes", "threshold"],
        "choice": ["classes", "threshold", "shuffles"],
        "embedding": ["classes", "threshold", "y", "metric", "groups"],
    }.get(output or "classes", [])
    if by_keyword not in (None, output):
        unused.append("regression")
    if output == "choice" and options["metric"] != "accuracy":
        unused.append("metric")
    for name in unused:
        if options[name] is not None:
            raise SettingError(f'{name}= does not go with output="{output}": drop one.')
    return output


def _are_within_rows(labels: np.ndarray | None, trials: Trials) -> bool:
    """Return True if no label rules out that the model chooses among each row's elements."""
    if trials.elements.are_texts:
        return False
    return labels is None or (_are_indices(labels) and bool((labels < trials.lengths).all()))


def _are_indices(values: np.ndarray) -> bool:
    return values.dtype.kind in "iuf" and are_whole(values) and values.min() >= 0


def _reach_the_end(indices: np.ndarray, trials: Trials) -> bool:
    """A few classes stay far below the rows' length."""
    return bool(np.median(trials.lengths) <= indices.max() + 1 <= trials.lengths.max())


def refuse_unclear_labels(labels: np.ndarray | None, trials: Trials) -> None:
    """Ask for `output=` if the labels could be indices of the rows' elements."""
    if labels is not None and set(labels.tolist()) <= set(ascii_uppercase):  # as options are named
        labels = np.array(list(map(ascii_uppercase.index, labels)))
    if labels is not None and _are_within_rows(labels, trials) and _reach_the_end(labels, trials):
        raise SettingError(f'The labels could be positions in the rows. {_OR_CLASSES} or output="value".')


def refuse_unclear_outputs(outputs: list[np.ndarray], labels: np.ndarray | None, trials: Trials) -> None:
    """Ask for `output=` if the first batch's outputs could be choices or embeddings."""
    if len({each.shape for each in outputs}) > 1 or outputs[0].ndim > 1:
        return  # they are refused later, for their shapes
    values = np.array(outputs)
    may_choose = _are_within_rows(labels, trials)
    if values.ndim == 1:
        if may_choose and _are_indices(values) and _reach_the_end(values, trials):
            raise SettingError(f'The answers could be positions in the rows. {_OR_CLASSES} or output="value".')
        return
    count = values.shape[1]
    if may_choose and count == max(map(len, trials.elements.parts)):
        raise SettingError(f"predict gives {count} scores a row, which could be one for each element. {_OR_CLASSES}.")
    if labels is not None and labels.dtype.kind == "U":
        return  # their classes are asked for later
    classes_seen = 0 if labels is None else labels.max() + 1
    if count > 2 * classes_seen and not are_probabilities(values) and trials.adapter.gives != "logits":
        raise SettingError(
            f"predict gives {count} numbers a row. If they are a vector that stands for the row, pass "
            'output="embedding" and no y. If they are a score for each class, pass output="classes".'
        )
