"""The shuffle test of a model that gives classes or a value, by the verdict's metrics and intervals."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from permlab.data.rows import factorised
from permlab.errors import SettingError
from permlab.phrases import figure
from permlab.scoring.intervals import PairedTest
from permlab.scoring.metrics import AUROC, LOG_LOSS, Scorer, scorer_for, scorer_named
from permlab.scoring.stretches import WindowLoss, costliest, losses_by_place, windows_over
from permlab.symmetry.outputs import FAINT, FLOAT32_EPS
from permlab.symmetry.shuffle.answers import checked, reading_of
from permlab.symmetry.shuffle.flips import smallest_flips
from permlab.symmetry.shuffle.orders import UsualOrders, window_orders
from permlab.symmetry.shuffle.result import Reordering, ShuffleTest
from permlab.symmetry.shuffle.trials import Trials, Version

_LEAST_PROBABILITY = 1e-15  # one of 0 would cost infinitely many bits
_REPEATED_ROWS, _ROWS_FOR_WHERE = 64, 500
# Of a budget. The rest is for finding where order matters, and then for making flips small.
_SHARE_FOR_SCORES, _SHARE_FOR_WHERE = 0.8, 0.9


class Predictions:
    """The model's `outputs` (rows, orders, ...) for the `rows` that the budget reaches.

    `labels` and `groups` are those of all rows.
    """

    def __init__(self, trials: Trials, orders: UsualOrders, labels: np.ndarray | None, groups: np.ndarray) -> None:
        self._trials = trials
        self._orders = orders
        self._labels = labels
        self._groups = groups
        self._faint = 0.0
        self.rows, outputs = self._measured(trials.queue, orders.of, _SHARE_FOR_SCORES)
        if not self.rows:
            raise trials.too_small_a_budget()
        if trials.precision and (_finite(outputs) % 1).any():  # whole numbers are exact
            low, high = np.percentile(_finite(outputs[:, 0]), [10, 90])
            self._faint = FAINT * float(high - low or abs(high)) or np.finfo(float).tiny
        self.outputs = self._without_rounding(outputs, outputs[:, :1])

    def tested(
        self, output: str | None, metric: str | None, classes: Sequence[Any] | None, threshold: float | None
    ) -> ShuffleTest:
        if output is None and metric is not None and self.outputs.ndim == 2:
            output = "classes" if scorer_named(metric).has_classes else "value"
        labels = None if self._labels is None else self._labels[self.rows]
        self._reading = reading_of(self.outputs[:, 0], labels, self._trials.adapter, output, classes, threshold)
        answers = np.stack(list(map(self._reading.answers, self.outputs)))
        test = self._with_steadiness(self._unscored(answers), answers[:, 0])
        if self._labels is not None:
            test = self._with_scores(test, self._labels, metric)
        by_row = dict(zip(self.rows, answers.tolist(), strict=True))
        return replace(test, flips=smallest_flips(self._trials, self._orders, by_row, self._answers_to, self._labels))

    def _measured(self, rows: list[int], orders_of: Callable[[int], Any], share: float) -> tuple[list[int], np.ndarray]:
        by_row = dict(self._trials.measure(rows, orders_of, share))
        return sorted(by_row), checked(np.array([by_row[row] for row in sorted(by_row)]))

    def _without_rounding(self, outputs: np.ndarray, plain: np.ndarray) -> np.ndarray:
        """Of (rows, orders, ...). An output that differs from the `plain` one by rounding alone becomes that one."""
        if not self._faint:
            return outputs
        precision = self._trials.precision
        rounding = precision * (2 if precision > FLOAT32_EPS else 8)
        is_close = np.isclose(outputs, plain, rtol=0, atol=np.maximum(rounding * abs(_finite(plain)), self._faint))
        return np.where(is_close.all(2, keepdims=True) if outputs.ndim > 2 else is_close, plain, outputs)

    def _answers_to(self, versions: list[Version]) -> list[Any]:
        """The answers for some of the `rows` in further orders, as far as the budget reaches."""
        outputs = checked(np.array([[output] for output in self._trials.ask(versions)]))
        if not len(outputs):
            return []
        indices = np.searchsorted(self.rows, [row for row, _ in versions[: len(outputs)]])
        return self._reading.answers(self._without_rounding(outputs, self.outputs[indices, :1])[:, 0]).tolist()

    def _unscored(self, answers: np.ndarray) -> ShuffleTest:
        has_changed = answers != answers[:, :1]
        kinds = self._orders.kinds
        is_coarse = self._trials.precision > FLOAT32_EPS
        return ShuffleTest(
            output="classes" if self._reading.has_classes else "value",
            rows=len(self.rows),
            reading=self._reading.note,
            reorderings=[Reordering(name, float(has_changed[:, columns].mean())) for name, columns in kinds.items()],
            drift=self._reading.drift(self.outputs[:, 0], self.outputs[:, kinds["shuffled"]]),
            notes=["The outputs have 16 bits, so small changes count as rounding."] if is_coarse else [],
        )

    def _with_steadiness(self, test: ShuffleTest, answers: np.ndarray) -> ShuffleTest:
        """Ask about some rows again, as they are."""
        again = self._answers_to([(row, self._orders.of(row)[0]) for row in self.rows[:_REPEATED_ROWS]])
        unsteady = sum(second != first for second, first in zip(again, answers.tolist(), strict=False))
        if unsteady:
            test.notes.append(
                f"The model is not steady: {unsteady} of {len(again)} rows got another answer when asked again in "
                "the same order. Such changes are counted above, though order does not cause them."
            )
        if not again:
            test.notes.append("The budget left no call to check that the model repeats its answers.")
        return replace(test, is_steady=not unsteady if again else None)

    def _with_scores(self, test: ShuffleTest, labels: np.ndarray, metric: str | None) -> ShuffleTest:
        reading = self._reading
        codes, self._classes = factorised([*(reading.classes or ()), *labels.tolist()])
        self._targets = codes[-len(labels) :] if reading.has_classes else labels
        targets = self._targets[self.rows]
        scorer = scorer_for(metric, reading.has_classes, "regression")
        if scorer.reads not in ("class", "value") and reading.scale is None:
            raise SettingError(f"metric={metric} needs a score for each class, and predict gives labels.")
        if scorer.is_by_class and not np.ptp(targets):
            raise SettingError(f"The rows that were tested have one class, and {scorer.title} takes two. Add rows.")

        score, reorderings = self._scored(scorer, test.reorderings)
        test = replace(test, metric=scorer.title, score=score, chance=scorer.chance(targets), reorderings=reorderings)
        if reading.has_probabilities:
            _, (shuffled,) = self._scored(LOG_LOSS, reorderings[:1])
            test = replace(test, bits=shuffled.loss, bits_interval=shuffled.interval)
        if test.drift and not test.changed and metric is None and np.ptp(targets):
            score, (shuffled,) = self._scored(AUROC, reorderings[:1])
            note = f'The AUROC goes from {figure(score)} to {figure(shuffled.score or 0)}: see metric="auroc".'
            test.notes.insert(0, note)
        if (self.outputs == self.outputs[:, :1]).all():
            return test

        losses = self._by_window(scorer if test.bits is None else LOG_LOSS)
        # Any swap may hit a position that matters, so a single position must cost clearly more than is usual.
        usual = np.median([each.loss for each in losses]) if losses and losses[0].last == 0 else 0
        return replace(test, where=costliest([each for each in losses if each.low > usual]), loss_by_place=losses)

    def _scored(self, scorer: Scorer, reorderings: list[Reordering]) -> tuple[float, list[Reordering]]:
        """The score of the rows as they are, and the reorderings with theirs."""
        paired, by_row = self._by_row(scorer, self.rows, self.outputs)
        score = float(np.average(by_row[0], weights=paired.weights))
        scored = []
        for each in reorderings:
            # A row's shuffles are averaged first, since they are no independent rows.
            changes = (by_row[self._orders.kinds[each.name]] - by_row[0]).mean(0)
            change = float(np.average(changes, weights=paired.weights))
            interval = paired.interval(by_row[:1], by_row[:1] + changes)[1:] if paired.independent_groups >= 2 else None
            scored.append(replace(each, score=score + change, loss=-scorer.sign * change + 0.0, interval=interval))
        return score, scored

    def _by_window(self, scorer: Scorer) -> list[WindowLoss]:
        windows = windows_over(self._trials.lengths)
        parts = self._trials.elements.parts
        source = self._trials.source("where")
        some = source.permutation(self.rows)[:_ROWS_FOR_WHERE].tolist()
        rows, outputs = self._measured(some, lambda row: window_orders(parts[row], windows, source), _SHARE_FOR_WHERE)
        if len(set(self._targets[rows])) < 1 + scorer.is_by_class:
            return []
        return losses_by_place(*self._by_row(scorer, rows, self._without_rounding(outputs, outputs[:, :1])), windows)

    def _by_row(self, scorer: Scorer, rows: list[int], outputs: np.ndarray) -> tuple[PairedTest, np.ndarray]:
        """The test for these rows, and their scores as (orders, rows)."""
        targets = self._targets[rows]
        scores = [scorer.by_row(self._for_scorer(scorer, each, targets), targets) for each in outputs.swapaxes(0, 1)]
        return PairedTest(scorer, self._groups[rows], scorer.weights(targets)), np.array(scores)

    def _for_scorer(self, scorer: Scorer, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        if scorer.reads == "value":
            return outputs
        if scorer.reads == "class":
            return factorised([*self._classes, *self._reading.answers(outputs).tolist()])[0][len(self._classes) :]
        logs = self._reading.log_probabilities(outputs)
        logs = np.pad(logs, ((0, 0), (0, len(self._classes) - logs.shape[1])), constant_values=-np.inf)
        own = logs[np.arange(len(logs)), targets]
        if scorer.reads == "true_probability":
            return np.exp(own).clip(_LEAST_PROBABILITY)
        return logs if scorer.reads == "probabilities" else (logs >= own[:, None]).sum(1)


def _finite(outputs: np.ndarray) -> np.ndarray:
    """Classes that are ruled out may score minus infinity."""
    return np.nan_to_num(outputs, neginf=0.0)
