"""Scoring a trained model on the test rows, for a run and for `permlab evaluate` alike."""

import traceback
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from permlab.errors import PermlabError, describe
from permlab.runs.progress import Say
from permlab.scoring.metrics import Metric
from permlab.scoring.objective import RowResults
from permlab.spec import UNSCORED, Batch
from permlab.training.callbacks import finite_scores
from permlab.training.datamodule import TaskData
from permlab.training.dry_run import check_look_ahead, length_error
from permlab.training.module import Learner
from permlab.training.outputs import outputs_in_chunks, shuffled
from permlab.training.task_metrics import TaskMetrics, fresh_copy, update_metric, values_and_weights, with_chance

_JACKKNIFE_BLOCKS = 20


class TestResults(NamedTuple):
    """What testing found. The further lengths are those of `task.test_lengths`."""

    metrics: dict[str, float | None]  # as in result.json, with None for a score that is undefined
    arrays: dict[str, Any]  # as in test_rows.npz
    rows: RowResults  # of the ordinary test rows
    rows_by_length: dict[int, RowResults]  # for each further length that has scores
    why_no_score: dict[str, str]  # for each further length that has none


@dataclass(frozen=True)
class Tester:
    """Scores a learner on `device`, without a Trainer. The model is back on the CPU after each call."""

    learner: Learner
    data: TaskData
    device: torch.device
    say: Say

    def score(self, batches: Iterable[Batch], is_test: bool = True) -> TaskMetrics:
        learner = self.learner.eval()
        metrics = TaskMetrics(learner.spec, learner.metrics, learner.loss, is_test=is_test)
        predictor = learner.predictor.to(self.device)
        for batch in batches:
            metrics.step(predictor, self.data.transfer_batch_to_device(batch, self.device, 0))
        predictor.cpu()
        return metrics

    def check_and_score(self, batches: list[Batch]) -> TaskMetrics:
        """Return the test metrics of these batches. Raise SettingError if the model sees their answers."""
        for batch in batches:
            check_look_ahead(self.learner.predictor, batch)
        return self.score(batches)

    def validation_scores(self) -> dict[str, float]:
        return finite_scores(self.score(self.data.splits.validation, is_test=False).scores("val/"))

    def score_shuffled_and_further_lengths(self, test_metrics: TaskMetrics, keep_outputs: bool = False) -> TestResults:
        """Add the scores of shuffled rows and of the further lengths to the metrics of the ordinary test.

        With `keep_outputs`, the arrays also hold each row's probabilities or predicted value.
        """
        learner = self.learner
        objective = learner.objective
        splits = self.data.splits
        spec = splits.spec
        rows = test_metrics.row_results()
        _check_finite(rows)
        metrics = _scores_or_none(test_metrics.scores(), [*objective.scores, *learner.metrics])
        undefined = [name for name, value in metrics.items() if value is None]
        if undefined:
            self.say(f"In some runs, these scores are undefined on the test rows: {', '.join(undefined)}.")
        arrays = {"group": _groups(splits.test_groups, rows), "score": rows.score, "shuffled": []}

        # Shuffling would move a causal row's answers to before their questions, and unmarked padding into the row.
        shuffled_rows = shuffled_score = None
        if not (spec.causal or splits.has_unmarked_padding):
            shuffled_metrics = self.score(shuffled(batch, seed, spec) for seed, batch in enumerate(splits.test))
            shuffled_rows = shuffled_metrics.row_results()
            _check_finite(shuffled_rows)
            shuffled_score = shuffled_metrics.scores()[objective.metric]
            arrays["shuffled"] = shuffled_rows.score
        metrics[f"{objective.metric}_shuffled"] = shuffled_score

        rows_by_length = {}
        why_no_score = {}
        monitored = {learner.monitor.removeprefix("val/")} & set(objective.scores)
        names = [objective.metric, *objective.further, *learner.metrics, *monitored]
        for length, batches in splits.lengths.items():
            outcome = self._score_length(length, batches)
            scores = {}
            if isinstance(outcome, str):
                why_no_score[str(length)] = outcome
            else:
                rows_by_length[length] = outcome.row_results()
                scores = outcome.scores()
            metrics |= _scores_or_none(scores, names, suffix=f"@{length}")

        if keep_outputs and shuffled_rows and not (spec.per_element or spec.ranking):
            validation_rows = self.score(splits.validation).row_results()
            arrays |= {"target": rows.target, "validation_target": validation_rows.target}
            sources = {"outputs": rows, "shuffled_outputs": shuffled_rows, "validation_outputs": validation_rows}
            for name, results in sources.items():
                arrays[name] = results.answer if spec.regression else results.kept_outputs.softmax(1)
        metrics = {f"test/{name}": value for name, value in metrics.items()}
        return TestResults(metrics, arrays, rows, rows_by_length, why_no_score)

    def _score_length(self, length: int, batches: list[Batch]) -> TaskMetrics | str:
        """Return the metrics at a further length, or a short reason why there are none."""
        error = length_error(self.learner.predictor, batches[-1])
        if error:
            details = "".join(traceback.format_exception(error))
            self.say(f"Some runs have no score at length {length}. {describe(error)}", details)
            return "too long for the model"
        metrics = self.check_and_score(batches)
        if not _is_finite(metrics.row_results()):
            self.say(f"Some runs have no score at length {length}, since their outputs there are NaN or infinite.")
            return "outputs are NaN"
        return metrics

    # Chance levels

    def chance(self, batches: list[Batch]) -> float:
        """Return the task's own score for the best constant prediction."""
        return self.learner.objective.chance(self._scored_targets(batches))

    def chosen_metrics(self) -> list[Metric]:
        """Describe the metrics of the `metrics` group, with their chance levels on the test rows."""
        target = self._scored_targets(self.data.splits.test)
        return [with_chance(name, metric, self.data.spec, target) for name, metric in self.learner.metrics.items()]

    def _scored_targets(self, batches: list[Batch]) -> Tensor:
        targets = torch.cat([batch.masked().target.flatten() for batch in batches])
        return targets if self.data.spec.regression else targets[targets != UNSCORED]

    # Per-row values for confidence intervals

    def arrays_for_intervals(self, tested: TestResults) -> dict[str, np.ndarray]:
        """Return for each score, such as test/f1@20, an array (3, rows) of each row's group, weight and value."""
        splits = self.data.splits
        test_sets = {"": (splits.test, tested.rows, splits.test_groups)}
        for length, rows in tested.rows_by_length.items():
            test_sets[f"@{length}"] = (splits.lengths[length], rows, splits.length_groups.get(length))

        arrays = {}
        for suffix, (batches, rows, given_groups) in test_sets.items():
            _, groups = _groups(given_groups, rows).unique(return_inverse=True)  # numbered from 0
            columns = self._jackknife(batches, rows, groups % _JACKKNIFE_BLOCKS)
            for name in self.learner.objective.scores:
                values, weights = values_and_weights(name, rows)
                columns[name] = [groups, weights, values]
            for name, column in columns.items():
                key = f"test/{name}{suffix}"
                if key in tested.metrics:
                    arrays[key] = np.stack(column).astype(np.float32)
        return arrays

    def _jackknife(self, batches: list[Batch], rows: RowResults, blocks: Tensor) -> dict[str, list[Tensor]]:
        """Return each row's block, weight and centred pseudo-value, for each metric of the `metrics` group.

        A metric such as F1 is not a mean over rows, so it is computed with each block of rows left out in turn. The
        mean of the resulting pseudo-values has the same variance as the metric.
        """
        learner = self.learner
        block_sizes = blocks.bincount()
        # Each metric has one copy for each block, which sees all the other blocks.
        copies_by_name = {
            name: [fresh_copy(metric).cpu() for _ in block_sizes]
            for name, metric in learner.metrics.items()
            if name not in learner.objective.scores
        }
        if not copies_by_name:
            return {}

        remaining_blocks = blocks.repeat_interleave(rows.scored.long())  # one for each scored target
        chunks = (chunk for batch in batches for chunk in outputs_in_chunks(learner.predictor, batch, break_ties=True))
        columns = {}
        with warnings.catch_warnings(action="ignore"):  # torchmetrics warns of classes that some rows lack
            for chunk in chunks:
                outputs, target = learner.objective.scored(*chunk)
                chunk_blocks, remaining_blocks = remaining_blocks.tensor_split([len(target)])
                for copies in copies_by_name.values():
                    for block, metric in enumerate(copies):
                        is_kept = chunk_blocks != block
                        if is_kept.any():
                            update_metric(metric, outputs[is_kept], target[is_kept], learner.spec)

            for name, copies in copies_by_name.items():
                scores = torch.tensor([float(copy.compute()) if copy.update_called else np.nan for copy in copies])
                pseudo_values = (len(blocks) / block_sizes - 1) * (scores.mean() - scores)
                columns[name] = [blocks, torch.ones(len(blocks)), pseudo_values[blocks]]
        return columns


def _groups(given: Tensor | None, rows: RowResults) -> Tensor:
    """Return the group of each row. If the task gives no groups, each row is its own."""
    return torch.arange(len(rows.score)) if given is None else given


def _is_finite(rows: RowResults) -> bool:
    return bool(rows.kept_outputs.isfinite().all() and rows.loss.isfinite().all())


def _check_finite(rows: RowResults) -> None:
    if not _is_finite(rows):
        raise PermlabError("Some outputs on the test rows are NaN or infinite: check the model and the data.")


def _scores_or_none(scores: dict[str, float], names: list[str], suffix: str = "") -> dict[str, float | None]:
    """Return the named scores, with None for any that is missing or not finite."""
    finite = finite_scores(scores)
    return {name + suffix: finite.get(name) for name in names}
