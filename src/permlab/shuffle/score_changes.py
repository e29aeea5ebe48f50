"""A model's outputs against the labels, by the verdict's metrics and intervals."""

from dataclasses import replace

import numpy as np

from permlab.data.rows import factorised
from permlab.errors import SettingError
from permlab.phrases import figure
from permlab.scoring.intervals import PairedTest
from permlab.scoring.metrics import AUROC, LOG_LOSS, Scorer, scorer_for
from permlab.shuffle.answers import Reading
from permlab.shuffle.orders import window_orders
from permlab.shuffle.outcome import Reordering, ShuffleTest
from permlab.shuffle.trials import Trials
from permlab.verdict.stretches import WindowLoss, costliest, losses_by_place, windows_over

_LEAST_CHANCE = 1e-15  # a chance of 0 would cost infinitely many bits
_ROWS_FOR_WHERE, _SHARE_FOR_WHERE = 500, 0.9


class Scoring:
    """`labels` and `groups` are those of all rows."""

    def __init__(self, trials: Trials, reading: Reading, labels: np.ndarray, groups: np.ndarray) -> None:
        self._trials, self._reading, self._labels, self._groups = trials, reading, labels, groups
        codes, self._classes = factorised([*(reading.classes or ()), *labels.tolist()])
        self._targets = codes[-len(labels) :] if reading.has_classes else labels

    def added_to(self, test: ShuffleTest, metric: str | None) -> ShuffleTest:
        scorer, targets = scorer_for(metric, self._reading.has_classes, "regression"), self._targets[self._trials.rows]
        if scorer.reads not in ("class", "value") and self._reading.scale is None:
            raise SettingError(f"metric={metric} needs a score for each class, and predict gives labels.")
        if scorer.is_by_class and not np.ptp(targets):
            raise SettingError(f"The rows that were tested have one class, and {scorer.title} takes two. Add rows.")
        score, reorderings = self._scored(scorer, test.reorderings)
        test = replace(test, metric=scorer.title, score=score, chance=scorer.chance(targets), reorderings=reorderings)
        if self._reading.has_chances:
            _, (shuffled,) = self._scored(LOG_LOSS, reorderings[:1])
            test = replace(test, bits=shuffled.loss, bits_interval=shuffled.interval)
        if test.drift and not test.changed and metric is None and np.ptp(targets):
            score, (shuffled,) = self._scored(AUROC, reorderings[:1])
            test.notes.insert(
                0, f'The AUROC goes from {figure(score)} to {figure(shuffled.score or 0)}: see metric="auroc".'
            )
        is_blind = (self._trials.outputs == self._trials.outputs[:, :1]).all()
        losses = [] if is_blind else self._by_place(scorer if test.bits is None else LOG_LOSS)
        return replace(test, where=costliest(losses), loss_by_place=losses)

    def _scored(self, scorer: Scorer, reorderings: list[Reordering]) -> tuple[float, list[Reordering]]:
        """The score of the rows as they are, and the reorderings with theirs."""
        trial, by_row = self._by_row(scorer, self._trials.rows, self._trials.outputs)
        score, scored = float(np.average(by_row[0], weights=trial.weights)), []
        for each in reorderings:
            # A row's shuffles are averaged first, since they are no independent rows.
            changes = (by_row[self._trials.kinds[each.name]] - by_row[0]).mean(0)
            change = float(np.average(changes, weights=trial.weights))
            interval = trial.interval(by_row[:1], by_row[:1] + changes)[1:] if trial.independent_groups >= 2 else None
            scored.append(replace(each, score=score + change, loss=-scorer.sign * change + 0.0, interval=interval))
        return score, scored

    def _by_place(self, scorer: Scorer) -> list[WindowLoss]:
        trials, windows = self._trials, windows_over(self._trials.lengths)
        source = trials.source("where")
        some = source.permutation(trials.rows)[:_ROWS_FOR_WHERE].tolist()
        rows, outputs = trials.measure(
            some, lambda row: window_orders(trials.elements.parts[row], windows, source), _SHARE_FOR_WHERE
        )
        if len(set(self._targets[rows])) < 1 + scorer.is_by_class:
            return []
        return losses_by_place(*self._by_row(scorer, rows, trials.settled(outputs, outputs[:, :1])), windows)

    def _by_row(self, scorer: Scorer, rows: list[int], outputs: np.ndarray) -> tuple[PairedTest, np.ndarray]:
        """(orders, rows)"""
        targets = self._targets[rows]
        scores = [scorer.by_row(self._answers(scorer, each, targets), targets) for each in outputs.swapaxes(0, 1)]
        return PairedTest(scorer, self._groups[rows], scorer.weights(targets)), np.array(scores)

    def _answers(self, scorer: Scorer, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """As the scorer reads them."""
        if scorer.reads == "value":
            return outputs
        if scorer.reads == "class":
            return factorised([*self._classes, *self._reading.answers(outputs).tolist()])[0][len(self._classes) :]
        logs = self._reading.log_chances(outputs)
        logs = np.pad(logs, ((0, 0), (0, len(self._classes) - logs.shape[1])), constant_values=-np.inf)
        own = logs[np.arange(len(logs)), targets]
        if scorer.reads == "true_probability":
            return np.exp(own).clip(_LEAST_CHANCE)
        return logs if scorer.reads == "probabilities" else (logs >= own[:, None]).sum(1)
