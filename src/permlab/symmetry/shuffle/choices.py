"""The shuffle test of a model that chooses among a row's elements, such as the options in a prompt."""

import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import joblib
import numpy as np

from permlab.errors import PredictError, SettingError
from permlab.phrases import as_text, counted
from permlab.scoring.intervals import ALPHA, PairedTest, RowNoise, effective_count
from permlab.scoring.metrics import ACCURACY
from permlab.symmetry.inputs.elements import PADDING, Elements
from permlab.symmetry.inputs.items import are_alike
from permlab.symmetry.shuffle.findings import Flip, PositionBias, Reordering
from permlab.symmetry.shuffle.result import ShuffleTest
from permlab.symmetry.shuffle.runner import ModelRunner, RowOrder

_RANKINGS_TO_BE_SURE = 8  # a few outputs of integer scores may look like rankings by chance
_WHAT_TO_RETURN = "Make it return the index of its pick, the picked text, a score for each element, or None."


class _RotatedRow:
    """What the model picked in each rotation of one row. The first rotation is the given order.

    A pick has the weight 1. Elements with the same top score share it, and so do equal items.

    Attributes:
        index: The row's index in X.
        label: The index of the right item, or None.
        orders: The rotations, as (rotations, positions).
        position_of: (rotations, items), where each item is in each rotation.
        by_item: (rotations, items), the weight that each item got.
        has_changed: For each rotation, whether its pick differs from that in the given order.
    """

    def __init__(self, index: int, label: Any, orders: np.ndarray, picks: np.ndarray, items: Any) -> None:
        self.index = index
        self.label = label
        self.orders = orders
        self.position_of = orders.argsort(1)
        are_listed = isinstance(items, list | tuple) and items
        self._names = names = list(map(as_text, items)) if are_listed else list(range(orders.shape[1]))
        are_equal = np.array(names)[:, None] == names
        for first, second in np.argwhere(np.triu(are_equal, 1)):  # different numbers may be rounded to one name
            are_equal[first, second] = are_equal[second, first] = are_alike(items[first], items[second])
        self._copies = are_equal.sum(1)
        self.by_item = np.take_along_axis(picks, self.position_of, 1) @ are_equal / self._copies
        self.has_changed = ~np.isclose(self.by_item, self.by_item[0]).all(1)

    def accuracies(self) -> np.ndarray:
        """Return, for each rotation, the weight that the right item and its copies got."""
        return (self.by_item * self._copies)[:, self.label]

    def vote_accuracy(self) -> float:
        """Return 1 if most rotations pick the right item, a fraction if it ties with others, and otherwise 0."""
        votes = self.by_item.sum(0) * self._copies
        winners = np.isclose(votes, votes.max()) & (votes > 0)
        return winners[self.label] / max((winners / self._copies).sum(), 1)

    def flip(self, elements: Elements) -> Flip:
        """Return the first rotation that changes the pick. Items that cannot be listed are named by their indices."""
        names = self._names
        rotation = self.has_changed.argmax()
        before, after = (names[picks.argmax()] if picks.any() else None for picks in self.by_item[[0, rotation]])
        label = None if self.label is None else names[self.label]
        return Flip.of(elements, self.index, self.orders[rotation], before, after, label)


def measure_choices(runner: ModelRunner, labels: np.ndarray | None, groups: np.ndarray, announce: bool) -> ShuffleTest:
    """Ask about each row in all its rotations. With `announce`, first print how many calls that takes."""
    if labels is not None:
        _check_labels(labels, runner)
    rows = sorted(_rotated_rows(runner, labels, announce), key=lambda row: row.index)
    if not rows:
        raise runner.budget_error()
    picks = round(sum(row.by_item.sum() for row in rows))
    if not picks:
        raise PredictError(f"predict made no pick for any row. {_WHAT_TO_RETURN}")
    without_pick = sum(len(row.orders) for row in rows) - picks
    indices = [row.index for row in rows]
    groups = groups[indices]
    changed = np.concatenate([row.has_changed[1:] for row in rows])
    rotated = Reordering("rotated", float(changed.mean()) if len(changed) else 0.0)
    test = ShuffleTest(
        output="choice",
        rows=len(rows),
        reorderings=[rotated],
        consistency=float(np.mean([row.by_item.any() and not row.has_changed.any() for row in rows])),
        positions=_position_biases(rows, groups),
        flips=[row.flip(runner.elements) for row in rows if row.has_changed.any()],
        notes=[f"Answers with no pick, which count as wrong: {without_pick:,}."] if without_pick else [],
    )
    if labels is None:
        return test

    accuracies = [row.accuracies() for row in rows]
    as_given = np.array([by_rotation[0] for by_rotation in accuracies])
    over_rotations = np.array(list(map(np.mean, accuracies)))
    return replace(
        test,
        metric=ACCURACY.title,
        score=float(as_given.mean()),
        chance=float(np.mean(1 / runner.lengths[indices])),
        vote_score=float(np.mean([row.vote_accuracy() for row in rows])),
        reorderings=[rotated.with_scores(PairedTest(ACCURACY, groups), as_given, over_rotations)],
    )


def _check_labels(labels: np.ndarray, runner: ModelRunner) -> None:
    for row, label in enumerate(labels.tolist()):
        if label not in np.flatnonzero(runner.elements.parts[row] != PADDING).tolist():
            raise SettingError(
                f'With output="choice", y must hold the index of the right element, counted from 0. Row {row} has '
                f"{counted(runner.lengths[row], 'element')}, and its y is {label!r}."
            )


def _rotations(parts: np.ndarray) -> np.ndarray:
    """Return the given order and its rotations, in which every element visits every position of its part."""
    members = [np.flatnonzero(parts == part) for part in np.unique(parts[parts >= 0])]
    count = max(map(len, members), default=1)
    orders = np.tile(np.arange(len(parts)), (count, 1))
    for positions in members:
        orders[:, positions] = [np.roll(positions, -step) for step in range(count)]
    return orders


def _rotated_rows(runner: ModelRunner, labels: np.ndarray | None, announce: bool) -> Iterator[_RotatedRow]:
    """Ask about the rotations of as many rows as the budget allows. Equal inputs are asked about only once."""
    elements = runner.elements
    questions: dict[Any, RowOrder] = {}  # by `_input_key`
    plan = []
    for row in runner.queue:
        orders = _rotations(elements.parts[row])
        keys = [_input_key(elements, row, order) for order in orders]
        new = {key: (row, order) for key, order in zip(keys, orders, strict=True) if key not in questions}
        if len(questions) + len(new) > runner.budget.max_calls * runner.batch_size:
            break
        questions |= new
        plan.append((row, orders, keys))
    if announce and plan:
        calls = math.ceil(len(questions) / runner.batch_size)
        print(f"Rotating {counted(len(plan), 'row')} takes {counted(calls, 'call')} of the model.", file=sys.stderr)

    picks = {}
    rankings = 0
    for (key, (row, order)), output in zip(questions.items(), runner.outputs(questions.values()), strict=False):
        picks[key] = _pick_weights(output, elements, row, order)
        rankings += _is_ranking(output)
        if rankings == len(picks) == min(_RANKINGS_TO_BE_SURE, len(questions)):
            raise SettingError(
                "predict seems to return rankings. Make it return only the index of its first choice. If the numbers "
                "are scores, return them as floats."
            )
    for row, orders, keys in plan:
        if picks.keys() >= set(keys):  # a time limit may have ended the calls early
            label = None if labels is None else int(labels[row])
            yield _RotatedRow(row, label, orders, np.array([picks[key] for key in keys]), elements.items_of(row))


def _input_key(elements: Elements, row: int, order: np.ndarray) -> Any:
    """Return a key that is the same for equal inputs of the model. Inputs that cannot be pickled get unique keys."""
    with suppress(Exception):
        return joblib.hash((elements.batch([row], [order]), elements.parts[row] == PADDING))
    return object()


def _is_ranking(output: np.ndarray) -> bool:
    return output.size > 2 and output.dtype.kind in "iu" and sorted(output - output.min()) == [*range(output.size)]


def _pick_weights(output: np.ndarray, elements: Elements, row: int, order: np.ndarray) -> np.ndarray:
    """Turn the output for a reordered row into a weight for each position. The weights sum to 1, or to 0 for None."""
    width = len(order)
    is_real = elements.parts[row] != PADDING
    answer = output.tolist()
    if answer is None:
        return np.zeros(width)
    if output.ndim == 1 and output.dtype.kind == "f" and np.isneginf(output[width:]).all():
        output = output[:width]  # the rest pads the scores to the longest row of the batch

    if output.shape == order.shape and output.dtype.kind in "biuf":  # a score for each element
        is_picked = output == output[is_real].max()
    elif isinstance(answer, str):  # the picked text
        items = elements.items_of(row)
        is_picked = np.array([len(items) > 0 and str(items[source]) == answer for source in order])
    elif width == 1:  # the score of the only element
        is_picked = is_real
    else:  # an index
        is_picked = np.array([position == answer for position in range(width)])
    is_picked = is_picked & is_real
    if not is_picked.any():
        raise PredictError(
            f"predict returned {answer!r:.80} for row {row}, which has {counted(is_real.sum(), 'element')}. "
            f"{_WHAT_TO_RETURN}"
        )
    return is_picked / is_picked.sum()


def _position_biases(rows: list[_RotatedRow], groups: np.ndarray) -> list[PositionBias]:
    width = max(row.orders.shape[1] for row in rows)
    # Each is (positions, rows). The last two count the rotations that put the right item at a position.
    picks, fair_picks, right_picks, visits = np.zeros((4, width, len(rows)))
    for column, row in enumerate(rows):
        orders = row.orders
        length = orders.shape[1]
        picks[:length, column] = np.take_along_axis(row.by_item, orders, 1).sum(0)
        fair_picks[:length, column] = row.by_item.mean(0)[orders].sum(0)  # if the same items were picked anywhere
        if row.label is not None:
            right_positions = row.position_of[:, row.label]
            right_picks[:, column] = np.bincount(right_positions, row.accuracies(), width)
            visits[:, column] = np.bincount(right_positions, minlength=width)

    totals = picks.sum(0)
    biases = []
    for picked, fair, right, visited in zip(picks, fair_picks, right_picks, visits, strict=True):
        share, interval = _ratio(picked, totals, groups)
        fair_share = float(fair.sum() / totals.sum())
        # A Bonferroni correction, so that a model with no bias is seldom said to have one at some position.
        _, excess_interval = _ratio(picked - fair, totals, groups, ALPHA / width)
        low, high = excess_interval or (0, 0)
        bias = int(low > 0) - int(high < 0)
        accuracy = _ratio(right, visited, groups) if visited.any() else (None, None)
        biases.append(PositionBias(share, interval, fair_share, bias, *accuracy))
    return biases


def _ratio(
    counts: np.ndarray, totals: np.ndarray, groups: np.ndarray, alpha: float = ALPHA
) -> tuple[float, tuple[float, float] | None]:
    """Return sum(counts) / sum(totals) over the rows, and its interval, or None if too few rows are independent."""
    ratio = float(counts.sum() / totals.sum())
    lowest = 0.0 if counts.min() >= 0 else -1.0
    has_total = totals > 0
    counts = counts[has_total]
    totals = totals[has_total]
    groups = groups[has_total]
    if effective_count(groups, totals) < 2:
        return ratio, None
    noise = RowNoise(groups, totals, 1)
    margin = float(noise.margin(noise.variance(counts / totals), alpha))
    return ratio, (max(ratio - margin, lowest), min(ratio + margin, 1.0))
