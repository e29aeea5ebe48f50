"""The shuffle test of a model that returns classes or a value. It uses the verdict's metrics and intervals."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from permlab.data.rows import factorised
from permlab.errors import PredictError, SettingError
from permlab.phrases import figure
from permlab.scoring.intervals import PairedTest
from permlab.scoring.metrics import AUROC, LOG_LOSS, Scorer, scorer_for, scorer_named
from permlab.scoring.stretches import WindowLoss, costliest, drops_by_position, windows_over
from permlab.symmetry.inputs.elements import PADDING, movable_positions, sorted_within
from permlab.symmetry.outputs import FLOAT32_EPS, FLOAT32_NOISE
from permlab.symmetry.shuffle.answers import AnswerDecoder, decoder_for
from permlab.symmetry.shuffle.findings import Flip, Reordering
from permlab.symmetry.shuffle.result import ShuffleTest
from permlab.symmetry.shuffle.runner import ModelRunner, RowOrder

_LEAST_PROBABILITY = 1e-15  # a probability of 0 would cost infinitely many bits
_ROWS_TO_REPEAT = 64
_ROWS_FOR_WINDOWS = 500

# How much of a budget may be used by the end of each stage. What is left goes into the search for small flips.
_BUDGET_AFTER_SCORES = 0.8
_BUDGET_AFTER_WINDOWS = 0.9

# The search for small flips has a few rounds for all rows, and further ones for the first rows only.
_SEARCH_ROUNDS = 16
_ROUNDS_FOR_ALL_ROWS = 3
_ROWS_IN_LATER_ROUNDS = 200


def measure_scores(
    runner: ModelRunner,
    labels: np.ndarray | None,
    groups: np.ndarray,
    output: str | None,
    metric: str | None,
    classes: Sequence[Any] | None,
    threshold: float | None,
) -> ShuffleTest:
    """Count the answers that change, measure the drop in score if there are labels, and search for small flips."""
    rows, outputs = _outputs_for(runner, runner.queue, runner.standard_orders, _BUDGET_AFTER_SCORES)
    if not rows:
        raise runner.budget_error()
    without_rounding = _rounding_filter(runner, outputs)
    outputs = without_rounding(outputs, outputs[:, :1])

    if output is None and metric and outputs.ndim == 2:
        output = "classes" if scorer_named(metric).has_classes else "value"
    tested_labels = None if labels is None else labels[rows]
    decoder = decoder_for(outputs[:, 0], tested_labels, runner.adapter, output, classes, threshold)
    answers = decoder.answers(outputs)

    def answers_to(row_orders: list[RowOrder]) -> list[Any]:
        """Return the answers for tested rows in further orders, as many as the budget allows."""
        further = _checked([[output] for output in runner.outputs(row_orders)])
        if not len(further):
            return []
        indices = np.searchsorted(rows, [row for row, _ in row_orders[: len(further)]])
        return decoder.answers(without_rounding(further, outputs[indices, :1]))[:, 0].tolist()

    notes = []
    if runner.precision > FLOAT32_EPS:
        notes.append("The outputs are 16-bit floats, so small changes count as rounding.")
    repeated = answers_to([(row, runner.standard_orders(row)[0]) for row in rows[:_ROWS_TO_REPEAT]])
    unsteady = sum(first != second for first, second in zip(answers[:, 0].tolist(), repeated, strict=False))
    if unsteady:
        notes.append(
            f"The model is not deterministic: {unsteady} of {len(repeated)} rows got another answer when asked again "
            "in the same order. The figures above include such changes, although order does not cause them."
        )
    if not repeated:
        notes.append("The budget left no call to check that the model repeats its answers.")

    has_changed = answers != answers[:, :1]
    test = ShuffleTest(
        output="classes" if decoder.has_classes else "value",
        rows=len(rows),
        reading=decoder.note,
        reorderings=[Reordering(name, float(has_changed[:, kind].mean())) for name, kind in runner.kinds.items()],
        drift=_drift(decoder, outputs[:, :1], outputs[:, runner.kinds["shuffled"]]) if decoder.scale else None,
        is_steady=not unsteady if repeated else None,
        notes=notes,
    )
    if labels is not None:
        scoring = _Scoring(decoder, labels, groups)
        scorer = scorer_for(metric, decoder.has_classes, "regression")
        test = _with_scores(test, runner, scoring, scorer, rows, outputs, may_suggest_auroc=not metric)
        if (outputs != outputs[:, :1]).any():
            drops = _drops_by_window(runner, scoring, scorer if test.bits is None else LOG_LOSS, rows, without_rounding)
            test = replace(test, loss_by_place=drops, where=costliest(_clear_drops(drops)))
    return replace(test, flips=_small_flips(runner, dict(zip(rows, answers.tolist(), strict=True)), answers_to, labels))


def _outputs_for(
    runner: ModelRunner, rows: list[int], orders_of: Callable[[int], Any], budget_share: float
) -> tuple[list[int], np.ndarray]:
    """Return the rows that the budget covers, in ascending order, and their outputs (rows, orders, ...)."""
    by_row = dict(runner.outputs_by_row(rows, orders_of, budget_share))
    covered = sorted(by_row)
    return covered, _checked([by_row[row] for row in covered])


def _checked(by_row: list[Any]) -> np.ndarray:
    """Stack outputs to (rows, orders) or (rows, orders, classes), with floats as float64. Refuse any other form."""
    outputs = np.array(by_row)
    if outputs.dtype == object:
        outputs = np.array(outputs.tolist())
    has_classes_axis = outputs.ndim == 3
    kind = outputs.dtype.kind
    if outputs.ndim > 3 or kind not in ("biuf" if has_classes_axis else "biufUS"):
        raise SettingError(
            f"For one row, predict returned {outputs.dtype} of the shape {outputs.shape[2:]}. Make it return a label, "
            "a value or a score for each class. For a model with an output for each element, use permlab.audit."
        )
    if kind != "f":
        return outputs
    if not np.isfinite(outputs.max(2) if has_classes_axis else outputs).all():
        raise PredictError("predict returned NaN or an infinite value for some row or its reordering.")
    return outputs.astype(np.float64)


def _finite(outputs: np.ndarray) -> np.ndarray:
    """Replace the minus infinity that a model may give to classes that it rules out."""
    return np.nan_to_num(outputs, neginf=0.0)


def _rounding_filter(runner: ModelRunner, sample: np.ndarray) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Return a function of (outputs, reference) that resets an output to its reference if only rounding separates them.

    Without it, a sum that is taken in another order could flip a near tie. The `sample` of outputs sets the scale.
    """
    if not runner.precision or not (_finite(sample) % 1).any():  # labels and whole numbers are exact
        return lambda outputs, reference: outputs
    low, high = np.percentile(_finite(sample[:, 0]), [10, 90])
    least_tolerance = FLOAT32_NOISE * (high - low or abs(high))

    def without_rounding(outputs: np.ndarray, reference: np.ndarray) -> np.ndarray:
        precision = runner.precision
        relative_tolerance = precision * (2 if precision > FLOAT32_EPS else 8)
        tolerance = np.maximum(relative_tolerance * abs(_finite(reference)), least_tolerance)
        is_close = np.isclose(outputs, reference, rtol=0, atol=tolerance)
        return np.where(is_close.all(2, keepdims=True) if outputs.ndim > 2 else is_close, reference, outputs)

    return without_rounding


def _drift(decoder: AnswerDecoder, before: np.ndarray, after: np.ndarray) -> float:
    """Return the mean share of probability that moves to other classes: the total variation distance."""
    changes = np.exp(decoder.log_probabilities(after)) - np.exp(decoder.log_probabilities(before))
    return float(abs(changes).sum(2).mean() / 2)


class _Scoring:
    """Scores outputs against the labels. `targets` holds each row's class index or value."""

    def __init__(self, decoder: AnswerDecoder, labels: np.ndarray, groups: np.ndarray) -> None:
        self.decoder = decoder
        self._groups = groups
        codes, self._classes = factorised([*decoder.classes, *labels.tolist()])
        self.targets = codes[-len(labels) :] if decoder.has_classes else labels

    def by_row(self, scorer: Scorer, rows: list[int], outputs: np.ndarray) -> tuple[PairedTest, np.ndarray]:
        """Return the paired test for these rows, and their scores as (orders, rows)."""
        targets = self.targets[rows]
        inputs = (self._scorer_input(scorer.reads, in_one_order, targets) for in_one_order in outputs.swapaxes(0, 1))
        scores = np.array([scorer.by_row(each, targets) for each in inputs])
        return PairedTest(scorer, self._groups[rows], scorer.weights(targets)), scores

    def _scorer_input(self, kind: str, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        if kind == "value":
            return outputs
        classes = self._classes
        if kind == "class":
            codes, _ = factorised([*classes, *self.decoder.answers(outputs).tolist()])
            return codes[len(classes) :]
        logs = self.decoder.log_probabilities(outputs)
        # A label that the model has no score for gets the probability 0.
        logs = np.pad(logs, ((0, 0), (0, len(classes) - logs.shape[1])), constant_values=-np.inf)
        of_target = logs[np.arange(len(logs)), targets]
        if kind == "true_probability":
            return np.exp(of_target).clip(_LEAST_PROBABILITY)
        return logs if kind == "probabilities" else (logs >= of_target[:, None]).sum(1)


def _with_scores(
    test: ShuffleTest,
    runner: ModelRunner,
    scoring: _Scoring,
    scorer: Scorer,
    rows: list[int],
    outputs: np.ndarray,
    may_suggest_auroc: bool,
) -> ShuffleTest:
    """Add the score in the given order, and its drop under each kind of reordering."""

    def scored(scorer: Scorer) -> tuple[float, list[Reordering]]:
        paired, by_row = scoring.by_row(scorer, rows, outputs)
        as_given = by_row[0]
        reorderings = []
        for reordering in test.reorderings:
            # A row's shuffles are not independent of each other, so they are averaged first.
            changes = (by_row[runner.kinds[reordering.name]] - as_given).mean(0)
            reorderings.append(reordering.with_scores(paired, as_given, as_given + changes))
        return float(np.average(as_given, weights=paired.weights)), reorderings

    decoder = scoring.decoder
    targets = scoring.targets[rows]
    has_two_classes = len(set(targets)) > 1
    if scorer.reads not in ("class", "value") and not decoder.scale:
        raise SettingError(f"metric={scorer.name} needs a score for each class, but predict returns labels.")
    if scorer.is_by_class and not has_two_classes:
        raise SettingError(f"{scorer.title} needs two classes, but the tested rows have only one. Give more rows.")

    score, reorderings = scored(scorer)
    test = replace(test, metric=scorer.title, score=score, chance=scorer.chance(targets), reorderings=reorderings)
    if decoder.scale in ("probabilities", "logits"):
        _, (shuffled, *_) = scored(LOG_LOSS)
        test = replace(test, bits=shuffled.loss, bits_interval=shuffled.interval)
    if may_suggest_auroc and has_two_classes and test.drift and not test.changed:  # accuracy hides such a change
        score, (shuffled, *_) = scored(AUROC)
        change = f"The AUROC goes from {figure(score)} to {figure(shuffled.score or 0)}"
        test.notes.insert(0, f'{change}. For its interval, pass metric="auroc".')
    return test


def _drops_by_window(
    runner: ModelRunner, scoring: _Scoring, scorer: Scorer, rows: list[int], without_rounding: Callable[..., np.ndarray]
) -> list[WindowLoss]:
    """Measure the drop in score when each window of positions is shuffled alone, on a sample of the rows."""
    windows = windows_over(runner.lengths)
    rng = runner.rng("where")
    sample = rng.permutation(rows)[:_ROWS_FOR_WINDOWS].tolist()

    def orders_of(row: int) -> np.ndarray:
        return _window_orders(runner.elements.parts[row], windows, rng)

    rows, outputs = _outputs_for(runner, sample, orders_of, _BUDGET_AFTER_WINDOWS)
    if len(set(scoring.targets[rows])) < (2 if scorer.is_by_class else 1):
        return []
    return drops_by_position(*scoring.by_row(scorer, rows, without_rounding(outputs, outputs[:, :1])), windows)


def _window_orders(parts: np.ndarray, windows: np.ndarray, rng: Generator) -> np.ndarray:
    """Return a row's given order, and for each window an order in which only that window is shuffled.

    Windows count real positions, without the padding. A window of one position is swapped with another of its part.
    """
    movable = movable_positions(parts)
    positions = np.cumsum(parts != PADDING)[movable] - 1
    part_of = parts[movable]
    all_keys = [positions]
    for first, last in windows:
        keys = positions.astype(float)
        inside = np.flatnonzero((first <= positions) & (positions <= last))
        keys[inside] = first + (last - first) * rng.random(len(inside))
        if first == last:
            partners = np.flatnonzero(np.isin(part_of, part_of[inside]) & (positions != first))
            if len(partners):
                partner = rng.choice(partners)
                keys[inside] = positions[partner]
                keys[partner] = first
        all_keys.append(keys)
    return sorted_within(parts, np.array(all_keys))


def _clear_drops(drops: list[WindowLoss]) -> list[WindowLoss]:
    """Keep the windows whose drop is clearly above zero, or the single positions whose drop is above the median.

    A single position is swapped with a random other one, which may be one that matters. So all show some drop.
    """
    are_single_positions = drops and drops[0].last == 0
    baseline = np.median([drop.loss for drop in drops]) if are_single_positions else 0
    return [drop for drop in drops if drop.low > baseline]


def _small_flips(
    runner: ModelRunner,
    answers: dict[int, list[Any]],
    answers_to: Callable[[list[RowOrder]], list[Any]],
    labels: np.ndarray | None,
) -> list[Flip]:
    """For each row whose answer changes, search for a small reordering that changes it.

    `answers` holds each row's answers in its standard orders, and `answers_to` asks the model about further orders.
    """
    smallest: dict[int, tuple[np.ndarray, Any]] = {}  # by row: the smallest order so far, and its answer

    def consider(row: int, order: np.ndarray, answer: Any) -> None:
        if answer != answers[row][0] and (row not in smallest or _size_of(order) < _size_of(smallest[row][0])):
            smallest[row] = order, answer

    for row, row_answers in answers.items():
        if len(set(row_answers)) > 1:
            for order, answer in zip(runner.standard_orders(row), row_answers, strict=True):
                consider(row, order, answer)

    elements = runner.elements
    rng = runner.rng("flips")
    for round_number in range(_SEARCH_ROUNDS):
        larger_than_swap = [(row, order) for row, (order, _) in smallest.items() if _size_of(order)[0] > 2]
        if round_number >= _ROUNDS_FOR_ALL_ROWS:
            larger_than_swap = larger_than_swap[:_ROWS_IN_LATER_ROUNDS]
        candidates = []
        for row, order in larger_than_swap:
            candidates += [(row, smaller) for smaller in _smaller_orders(order, elements.parts[row], rng)]
        for (row, order), answer in zip(candidates, answers_to(candidates), strict=False):
            consider(row, order, answer)

    flips = []
    for row, (order, answer) in smallest.items():
        label = None if labels is None else labels[row].item()
        flips.append(Flip.of(elements, row, order, answers[row][0], answer, label))
    return flips


def _size_of(order: np.ndarray) -> tuple[int, int]:
    """Return how many elements an order moves, and the total distance."""
    distances = abs(order - np.arange(len(order)))
    return int(np.count_nonzero(distances)), distances.sum()


def _smaller_orders(order: np.ndarray, parts: np.ndarray, rng: Generator) -> list[np.ndarray]:
    """Draw orders that are smaller than `order` and may have its effect: swaps, and `order` partly undone."""
    identity = np.arange(len(order))
    movable = movable_positions(parts)
    moved = np.flatnonzero(order != identity)
    neighbour_swaps: list[Any] = [movable[start : start + 2] for start in rng.integers(len(movable) - 1, size=2)]
    any_swap = rng.choice(moved, 2, replace=False)
    swaps_of_order = [[position, order[position]] for position in rng.choice(moved, 2)]

    candidates = []
    for pair in [*neighbour_swaps, *swaps_of_order, any_swap]:
        swap = identity.copy()
        swap[pair] = pair[::-1]
        candidates.append(swap)
    for divisor in (2, 2, 4, len(moved)):
        partly_undone = order.copy()
        for element in rng.choice(moved, max(1, len(moved) // divisor), replace=False):
            partly_undone[partly_undone == element] = partly_undone[element]
            partly_undone[element] = element
        candidates.append(partly_undone)

    within_parts = {each.tobytes(): each for each in candidates if (parts[each] == parts).all()}
    size = _size_of(order)
    return [candidate for candidate in within_parts.values() if (0, 0) < _size_of(candidate) < size]
