"""The figures of an inspection: errors by position and by row size, and the PE by distance.

`training_length` is the length of the longest training row, which is marked, or 0 for no mark.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from permlab.report.drawing import AWARE, COLOURS, TRAINED, Drawing, Picture, drawing_of, new_axes, wrapped
from permlab.training.inspection.scoring import ScoredRows
from permlab.training.tracing import AttentionCall, Trace

_MAX_POSITIONS = 100
_MAX_LENGTHS = 20
_MAX_LAYERS = 6
_Line = tuple[np.ndarray, np.ndarray]


def error_by_position(sets: list[ScoredRows], training_length: int) -> Iterator[Picture]:
    """Yield a picture with a line for each set, if elements have targets."""
    if not sets or not sets[0].spec.per_element:
        return
    lines = {each.rows.name: _binned(each.positions, each.element_errors, _MAX_POSITIONS) for each in sets}
    y_label = "loss" if sets[0].is_graded else "error rate"
    marks = [training_length - 1] if training_length else []
    title = "Error by position"
    panel = _line_chart(lines, title, "position in the row, from 0", y_label, marks, from_zero=True)
    caption = f"Over the elements that are scored. With more than {_MAX_POSITIONS} positions, neighbours share a point."
    yield Picture(title, caption, [panel])


def error_by_row_size(sets: list[ScoredRows], training_length: int) -> Iterator[Picture]:
    """Yield a picture with one line for all sets, if their rows differ in size."""
    if len({length for each in sets for length in each.lengths}) < 2:
        return
    lengths, errors, weights = np.hstack([(each.lengths, each.scores, each.weights) for each in sets])
    first = sets[0]
    y_label = first.objective.title
    if first.objective.sign > 0:
        errors = 1 - errors
        y_label = f"1 − {y_label}" if first.spec.ranking else "error rate"
    is_scored = weights > 0
    line = _binned(lengths[is_scored], errors[is_scored], _MAX_LENGTHS, weights[is_scored])
    marks = [training_length] if training_length else []
    title = "Error by row size"
    panel = _line_chart({"": line}, title, "elements in the row", y_label, marks, from_zero=True)
    caption = f"Over all the rows in the table. With more than {_MAX_LENGTHS} sizes, neighbours share a point."
    if first.spec.per_element:
        caption += " A row's size counts all its elements, including any slots for its answer."
    yield Picture(title, caption, [panel])


@torch.no_grad()
def pe_by_distance(trace: Trace, training_length: int) -> Iterator[Picture]:
    """Yield pictures of what the PE adds to the inputs and to the attention scores, from the trace of a long row."""
    marks = [training_length - 1] if training_length else []
    added = trace.added(evenly=True)
    if added is not None:
        directions = torch.nn.functional.normalize(added.double())
        cosines = (directions @ directions.T).numpy()
        distances = np.arange(len(cosines))
        line = distances, np.array([cosines.diagonal(distance).mean() for distance in distances])
        panel = _line_chart({"": line}, "Similarity of two positions", "distance between them", "mean cosine", marks)
        caption = "How similar the vectors are that the PE adds at two positions: 1 if they point the same way."
        yield Picture("Similarity by distance", caption, [panel])

    biases: list[tuple[np.ndarray, list[int]]] = []  # each with the consecutive layers that have it
    for layer, call in enumerate(trace.calls, 1):
        bias = _bias_by_offset(call)
        if bias is not None:
            if not biases or not np.array_equal(bias, biases[-1][0], equal_nan=True):
                layers: list[int] = []
                biases.append((bias, layers))
            layers.append(layer)
    if biases:
        caption = (
            "What the PE would add to the attention scores if all queries and keys were equal. Only the keys that the "
            "mask allows are drawn. A PE that depends on the elements acts differently on real rows."
        )
        if len(biases) > _MAX_LAYERS or len(trace.calls[0].weights) > len(COLOURS):
            caption += f" At most {_MAX_LAYERS} layers and {len(COLOURS)} heads are drawn."
        yield Picture("Bias by distance", caption, [_bias_chart(*each, marks) for each in biases[:_MAX_LAYERS]])


def _bias_by_offset(call: AttentionCall) -> np.ndarray | None:
    """Return the PE's bias (heads, 2N − 1) for the offsets from 1 − N to N − 1, or None if it has none.

    Offsets up to 0 are those of the last query, and the others those of the first. A key that the mask hides gets NaN.
    """
    effect = call.effect_of_pe(call.weights.shape[1], evenly=True)
    if effect is None:
        return None
    length = effect.shape[1]
    allowed = call.arguments["context"].allowed[0, :, :length, :length]
    bias = effect.double().where(allowed, torch.nan)
    return np.hstack([bias[:, -1], bias[:, 0, 1:]])


def _bias_chart(bias: np.ndarray, layers: list[int], distances_to_mark: list[int]) -> Drawing:
    is_drawn = np.isfinite(bias).any(0)
    offsets = np.flatnonzero(is_drawn) - len(is_drawn) // 2
    lines = {f"head {head}": (offsets, line) for head, line in enumerate(bias[: len(COLOURS), is_drawn], 1)}
    if np.allclose(bias, bias[0], equal_nan=True):
        lines = {"every head": lines["head 1"]}
    marks: list[Any] = [offset for offset in offsets if abs(offset) in distances_to_mark]
    title = f"The PE's bias in {'layers' if len(layers) > 1 else 'layer'} {', '.join(map(str, layers))}"
    return _line_chart(lines, title, "key position − query position", "added to the score", marks)


def _binned(x: np.ndarray, values: np.ndarray, max_points: int, weights: np.ndarray | None = None) -> _Line:
    """Return the weighted mean of the values at each x. With too many different x, neighbours share a point."""
    weights = np.ones(len(x)) if weights is None else weights
    distinct, ranks = np.unique(x, return_inverse=True)
    bins = ranks // math.ceil(len(distinct) / max_points)
    totals = np.bincount(bins, weights)
    return np.bincount(bins, weights * x) / totals, np.bincount(bins, weights * values) / totals


def _line_chart(
    lines: dict[str, _Line], title: str, x_label: str, y_label: str, marks: list[int], from_zero: bool = False
) -> Drawing:
    """Draw named lines, and mark the training length at each x in `marks`. A line named "" is not in the legend."""
    axes = new_axes(x_label, y_label)
    for name, colour in zip(lines, itertools.cycle(COLOURS)):
        x, y = lines[name]
        axes.plot(x, y, ".-" if len(x) <= 30 else "-", color=colour if name else AWARE, label=wrapped(name, 24, 1))
    for mark in marks:
        axes.axvline(mark, **TRAINED).set_label("longest training row")
    if from_zero:
        axes.update_datalim([(0, 0)], updatex=False)
    return drawing_of(axes, title)
