"""The figures of an inspection: errors by place and by the size of a row, and the PE by distance."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import torch

from permlab.report.drawing import AWARE, COLOURS, TRAINED, Drawing, Picture, drawing_of, new_axes, wrapped
from permlab.report.inspection.mistakes import Mistakes
from permlab.scoring.objective import objective_of
from permlab.training.tracing import AttentionCall, Trace

_MOST_PLACES, _MOST_LENGTHS, _MOST_LAYERS = 100, 20, 6
_Line = tuple[np.ndarray, np.ndarray]


def _binned(x: np.ndarray, values: np.ndarray, weights: np.ndarray, most: int) -> _Line:
    """The weighted mean at each x. If there are more than `most`, neighbours share a point."""
    x, values, weights = (each[weights > 0] for each in (x, values, weights))
    distinct, ranks = np.unique(x, return_inverse=True)
    bins = ranks // math.ceil(len(distinct) / most)
    totals = np.bincount(bins, weights)
    return np.bincount(bins, weights * x) / totals, np.bincount(bins, weights * values) / totals


def _lines(
    lines: dict[str, _Line], heading: str, labels: tuple[str, str], trained: list[int], from_zero: bool
) -> Drawing:
    """A line without a name is not in the legend."""
    axes = new_axes(*labels)
    for (name, (x, y)), colour in zip(lines.items(), itertools.cycle(COLOURS)):
        axes.plot(x, y, ".-" if len(x) <= 30 else "-", color=colour if name else AWARE, label=wrapped(name, 24, 1))
    for place in trained:
        axes.axvline(place, **TRAINED).set_label("longest training row")
    if from_zero:
        axes.update_datalim([(0, 0)], updatex=False)
    return drawing_of(axes, heading)


def error_by_place(sets: list[Mistakes], trained: int | None) -> Iterator[Picture]:
    """Of sets with labels. `trained` is the length of the longest training row, where longer ones were tested."""
    if not sets or not sets[0].spec.per_element:
        return
    lines = {
        each.rows.name: _binned(each.places, each.element_costs, np.ones(len(each.places)), _MOST_PLACES)
        for each in sets
    }
    labels = "place in the row, from 0", "loss" if sets[0].spec.by_loss else "share that is wrong"
    panel = _lines(lines, "Error by place", labels, [trained - 1] if trained else [], True)
    caption = f"Over the elements that are scored. Past {_MOST_PLACES} places, neighbours share a point."
    yield Picture("Error by place", caption, [panel])


def error_by_length(sets: list[Mistakes], trained: int | None) -> Iterator[Picture]:
    if len({length for each in sets for length in each.lengths.tolist()}) < 2:
        return
    lengths, scores, weights = map(np.concatenate, zip(*((s.lengths, s.scores, s.weights) for s in sets), strict=True))
    objective = objective_of(sets[0].spec)
    errors, label = scores, objective.title
    if objective.sign > 0:
        errors, label = 1 - scores, f"1 − {objective.title}" if sets[0].spec.ranking else "share that is wrong"
    line = _binned(lengths, errors, weights, _MOST_LENGTHS)
    panel = _lines({"": line}, "Error by row size", ("elements in the row", label), [trained] if trained else [], True)
    caption = f"Over all the rows in the table. Past {_MOST_LENGTHS} sizes, neighbours share a point."
    if sets[0].spec.per_element:
        caption += " A row's size counts all its elements, including any places for its answer."
    yield Picture("Error by row size", caption, [panel])


def _bias_by_offset(call: AttentionCall) -> np.ndarray | None:
    """(H, 2N − 1): the last query's line, and then the first one's. NaN where the mask hides a key."""
    if (effect := call.effect_of_pe(call.weights.shape[1], evenly=True)) is None:
        return None
    own = slice(effect.shape[1])
    allowed = effect.masked_fill(~call.arguments["context"].allowed[0, :, own, own], torch.nan).double().numpy()
    return np.hstack([allowed[:, -1], allowed[:, 0, 1:]])


def _bias_panel(bias: np.ndarray, layers: list[int], trained: int | None) -> Drawing:
    offsets, is_drawn = np.arange(bias.shape[1]) - bias.shape[1] // 2, np.isfinite(bias).any(0)
    lines = {f"head {head}": (offsets[is_drawn], each[is_drawn]) for head, each in enumerate(bias[: len(COLOURS)], 1)}
    if np.allclose(bias, bias[0], equal_nan=True):
        lines = {"every head": lines["head 1"]}
    results = [each for each in (1 - trained, trained - 1) if each in offsets[is_drawn]] if trained else []
    heading = f"The PE's bias in layer{'s' * (len(layers) > 1)} {', '.join(map(str, layers))}"
    return _lines(lines, heading, ("key's position less the query's", "added to the score"), results, False)


@torch.no_grad()
def pe_pictures(traced: Trace, trained: int | None) -> Iterator[Picture]:
    """For one row, which is to be as long as any."""
    if (added := traced.added(evenly=True)) is not None:
        directions = torch.nn.functional.normalize(added.double(), dim=1)
        cosines = (directions @ directions.T).numpy()
        line = np.arange(len(cosines)), np.array([cosines.diagonal(each).mean() for each in range(len(cosines))])
        labels = "distance between positions", "mean cosine"
        panel = _lines({"": line}, "Likeness of two positions", labels, [trained - 1] if trained else [], False)
        caption = "How alike the vectors are that the PE adds at two positions: 1 if they point the same way."
        yield Picture("Likeness by distance", caption, [panel])

    biases: list[tuple[np.ndarray, list[int]]] = []  # each with the layers that have it
    for number, call in enumerate(traced.calls, 1):
        if (bias := _bias_by_offset(call)) is not None:
            if not biases or not np.array_equal(bias, biases[-1][0], equal_nan=True):
                biases.append((bias, []))
            biases[-1][1].append(number)
    panels = [_bias_panel(bias, layers, trained) for bias, layers in biases[:_MOST_LAYERS]]
    if panels:
        caption = (
            "What the PE would add to the scores if all queries and keys were the same, for the keys that the mask "
            "allows the last element and the first. A PE that reads the elements acts otherwise on real ones."
        )
        if len(biases) > _MOST_LAYERS or traced.calls[0].weights.shape[0] > len(COLOURS):
            caption += f" At most {_MOST_LAYERS} layers and {len(COLOURS)} heads are drawn."
        yield Picture("Bias by distance", caption, panels)
