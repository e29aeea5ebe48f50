"""The shuffle test of a model that chooses among a row's elements, such as the options in a prompt."""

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
from permlab.symmetry.inputs.elements import PADDING
from permlab.symmetry.inputs.reordered import are_alike
from permlab.symmetry.shuffle.flips import Flip
from permlab.symmetry.shuffle.orders import rotations
from permlab.symmetry.shuffle.result import Position, Reordering, ShuffleTest
from permlab.symmetry.shuffle.trials import Trials, Version

_RANKINGS_IN_A_ROW = 8  # whole scores may look like one by chance
_WHAT_TO_RETURN = "Make it return the index of its pick, the picked text, a score for each element, or None."


class ChosenRow:
    """A row's picks in each of its rotations, the first of which is the row as it is.

    `by_position` and `by_item` are (rotations, elements). A pick is a 1, which equal scores and equal `items` share.
    """

    def __init__(self, index: int, orders: np.ndarray, picks: np.ndarray, items: Any) -> None:
        self.index = index
        self.orders = orders
        self.position_of = orders.argsort(1)  # of each item, in each rotation
        is_list = isinstance(items, list | tuple) and len(items) > 0
        self.names = [as_text(item) for item in items] if is_list else list(range(orders.shape[1]))
        are_equal = np.array(self.names)[:, None] == self.names
        for one, other in np.argwhere(np.triu(are_equal, 1)):  # a name rounds its numbers
            are_equal[one, other] = are_equal[other, one] = are_alike(items[one], items[other])
        self.copies = are_equal.sum(1)
        self.by_item = np.take_along_axis(picks, self.position_of, 1) @ are_equal / self.copies
        self.by_position = np.take_along_axis(self.by_item, orders, 1)
        self.has_changed = ~np.isclose(self.by_item, self.by_item[0]).all(1)

    def is_right(self, label: int) -> np.ndarray:
        """For each rotation, whether the pick is that item or an equal one."""
        return self.by_item[:, label] * self.copies[label]

    @property
    def picks_without_bias(self) -> np.ndarray:
        """How many picks each position would get if the same items were picked, whatever their positions."""
        return self.by_item.mean(0)[self.orders].sum(0)


def measure_choices(trials: Trials, labels: np.ndarray | None, groups: np.ndarray, announce: bool) -> ShuffleTest:
    if labels is not None:
        labels = _as_indices(labels, trials)
    rows = sorted(_chosen_rows(trials, announce), key=lambda row: row.index)
    if not rows:
        raise trials.too_small_a_budget()
    picks = np.array([row.by_position.sum() for row in rows])
    if not picks.any():
        raise PredictError(f"predict made no pick for any row. {_WHAT_TO_RETURN}")
    groups = groups[[row.index for row in rows]]
    without_pick = sum(len(row.orders) for row in rows) - round(picks.sum())
    changed = np.concatenate([row.has_changed[1:] for row in rows])
    test = ShuffleTest(
        output="choice",
        rows=len(rows),
        reorderings=[Reordering("rotated", float(changed.mean()) if len(changed) else 0.0)],
        consistency=float(np.mean([row.by_item.any() and not row.has_changed.any() for row in rows])),
        positions=list(_positions(rows, labels, groups)),
        flips=[_flip(row, labels, trials) for row in rows if row.has_changed.any()],
        notes=[f"Answers with no pick, which count as wrong: {without_pick:,}."] if without_pick else [],
    )
    return test if labels is None else _with_scores(test, rows, labels, groups, trials)


def _as_indices(labels: np.ndarray, trials: Trials) -> np.ndarray:
    for row, (label, parts) in enumerate(zip(labels.tolist(), trials.elements.parts, strict=True)):
        if label not in np.flatnonzero(parts != PADDING).tolist():
            raise SettingError(
                f'With output="choice", y holds the index of the right element, from 0. Row {row} has '
                f"{counted(trials.lengths[row], 'element')}, and its y is {label!r}."
            )
    return labels.astype(int)


def _chosen_rows(trials: Trials, announce: bool) -> Iterator[ChosenRow]:
    """Ask about the rotations of as many rows as the budget allows. Equal inputs are asked about once."""
    elements = trials.elements
    versions: dict[Any, Version] = {}
    plan = []
    for row in trials.queue:
        orders = rotations(elements.parts[row])
        keys = [_content_of(trials, (row, order)) for order in orders]
        new_keys = {key for key in keys if key not in versions}
        if len(versions) + len(new_keys) > trials.budget.max_calls * trials.batch_size:
            break
        for key, order in zip(keys, orders, strict=True):
            versions.setdefault(key, (row, order))
        plan.append((row, orders, keys))
    if announce and plan:
        calls = counted(-(-len(versions) // trials.batch_size), "call")
        print(f"Rotating {counted(len(plan), 'row')} takes {calls} of the model.", file=sys.stderr)

    picks = {}
    rankings = 0
    for (key, version), output in zip(versions.items(), trials.ask(versions.values()), strict=False):
        picks[key] = _pick(output, version, trials)
        rankings += (
            output.size > 2 and output.dtype.kind in "iu" and sorted(output - output.min()) == [*range(output.size)]
        )
        if rankings == len(picks) == min(_RANKINGS_IN_A_ROW, len(versions)):
            raise SettingError(
                "predict seems to give rankings. Make it return the index of the first in its ranking. If these are "
                "scores, return them as floats."
            )
    for row, orders, keys in plan:
        if picks.keys() >= set(keys):
            yield ChosenRow(row, orders, np.array([picks[key] for key in keys]), elements.items_of(row))


def _content_of(trials: Trials, version: Version) -> Any:
    """A key that is the same for equal inputs of the model, where they can be pickled."""
    row, order = version
    with suppress(Exception):
        return joblib.hash((trials.elements.batch([row], [order]), trials.elements.parts[row] == PADDING))
    return row, order.tobytes()


def _pick(output: np.ndarray, version: Version, trials: Trials) -> np.ndarray:
    """The share of the pick that each position gets."""
    row, order = version
    is_real = trials.elements.parts[row] != PADDING
    answer = output.tolist()
    if answer is None:
        return np.zeros(len(order))
    if output.ndim == 1 and output.dtype.kind == "f" and np.isneginf(output[len(order) :]).all():
        output = output[: len(order)]  # without the padding of a batch
    if output.shape == order.shape and output.dtype.kind in "biuf":
        is_picked = output == output[is_real].max()
    elif isinstance(answer, str):  # the item itself
        items = trials.elements.items_of(row)
        is_picked = np.array([len(items) > 0 and str(items[source]) == answer for source in order])
    elif len(order) == 1:  # its one score
        is_picked = is_real
    else:
        is_picked = np.arange(len(order)) == (answer if output.ndim == 0 else None)
    is_picked = is_picked & is_real
    if not is_picked.any():
        raise PredictError(
            f"predict gave {answer!r:.80} for row {row}, which has {counted(is_real.sum(), 'element')}. "
            f"{_WHAT_TO_RETURN}"
        )
    return is_picked / is_picked.sum()


def _positions(rows: list[ChosenRow], labels: np.ndarray | None, groups: np.ndarray) -> Iterator[Position]:
    width = max(row.orders.shape[1] for row in rows)
    picks, unbiased, right, visits = np.zeros((4, width, len(rows)))
    for column, row in enumerate(rows):
        length = row.orders.shape[1]
        picks[:length, column] = row.by_position.sum(0)
        unbiased[:length, column] = row.picks_without_bias
        if labels is not None:
            label = labels[row.index]
            right[:, column] = np.bincount(row.position_of[:, label], row.is_right(label), width)
            visits[:, column] = np.bincount(row.position_of[:, label], minlength=width)
    totals = picks.sum(0)
    for position in range(width):
        share, interval = _ratio(picks[position], totals, groups)
        # These intervals hold for all positions together, so that a model with no bias is seldom said to have one.
        _, excess = _ratio(picks[position] - unbiased[position], totals, groups, ALPHA / width)
        accuracy = _ratio(right[position], visits[position], groups) if visits[position].any() else (None, None)
        fair_share = float(unbiased[position].sum() / totals.sum())
        is_favoured = excess is not None and excess[0] > 0
        is_avoided = excess is not None and share < fair_share and excess[1] < 0
        yield Position(share, interval, fair_share, int(is_favoured) - int(is_avoided), *accuracy)


def _ratio(
    counts: np.ndarray, totals: np.ndarray, groups: np.ndarray, error: float = ALPHA
) -> tuple[float, tuple[float, float] | None]:
    """The sum of the rows' counts over that of their totals, with an interval if enough rows are independent."""
    ratio = float(counts.sum() / totals.sum())
    has_any = totals > 0
    if effective_count(groups[has_any], totals[has_any]) < 2:
        return ratio, None
    noise = RowNoise(groups[has_any], totals[has_any], 1)
    margin = float(noise.margin(noise.variance(counts[has_any] / totals[has_any]), error))
    return ratio, (max(ratio - margin, 0.0 if counts.min() >= 0 else -1.0), min(ratio + margin, 1.0))


def _with_scores(
    test: ShuffleTest, rows: list[ChosenRow], labels: np.ndarray, groups: np.ndarray, trials: Trials
) -> ShuffleTest:
    as_given, rotated, voted = np.zeros((3, len(rows)))
    for column, row in enumerate(rows):
        label = labels[row.index]
        is_right = row.is_right(label)
        as_given[column] = is_right[0]
        rotated[column] = is_right.mean()
        votes = row.by_item.sum(0) * row.copies
        winners = np.isclose(votes, votes.max()) & (votes > 0)
        voted[column] = winners[label] / max((winners / row.copies).sum(), 1)
    paired = PairedTest(ACCURACY, groups)
    interval = paired.interval(as_given[None], rotated[None])[1:] if paired.independent_groups >= 2 else None
    drop = float((as_given - rotated).mean())
    return replace(
        test,
        metric=ACCURACY.title,
        score=float(as_given.mean()),
        chance=float(np.mean([1 / trials.lengths[row.index] for row in rows])),
        vote_score=float(voted.mean()),
        reorderings=[replace(test.reorderings[0], score=float(rotated.mean()), loss=drop, interval=interval)],
    )


def _flip(row: ChosenRow, labels: np.ndarray | None, trials: Trials) -> Flip:
    """The first rotation that changes the pick. Answers are items, or their indices in the row as it is."""
    names = row.names
    rotation = int(row.has_changed.argmax())
    answers = [names[int(picks.argmax())] if picks.any() else None for picks in row.by_item[[0, rotation]]]
    label = None if labels is None else names[labels[row.index]]
    return Flip.of(trials.elements, row.index, row.orders[rotation], *answers, label=label)
