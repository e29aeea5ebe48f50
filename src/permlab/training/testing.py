"""A trained model's scores on the test rows, for a run and for `permlab evaluate` alike."""

import math
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from permlab.errors import PermlabError, describe
from permlab.runs.log import Say
from permlab.scoring.metrics import Metric
from permlab.scoring.objective import RowResults
from permlab.spec import UNSCORED, Batch
from permlab.training import Learner, TaskData
from permlab.training.dry_run import length_error
from permlab.training.look_ahead import check_look_ahead
from permlab.training.outputs import shuffled
from permlab.training.task_metrics import TaskMetrics, with_chance


class TestResults(NamedTuple):
    metrics: dict[str, float | None]  # as result.json holds them
    by_row: dict[str, Any]  # as test_rows.npz holds them
    rows: RowResults
    by_length: dict[int, RowResults]  # of the further lengths that have scores
    why_no_score: dict[str, str]  # for the others


@dataclass(frozen=True)
class Tester:
    """Scores a learner on `device`, outside Lightning's Trainer. Afterwards the model is on the CPU."""

    learner: Learner
    data: TaskData
    device: torch.device
    say: Say

    def score(self, batches: Iterable[Batch], is_test: bool = True) -> TaskMetrics:
        learner = self.learner.eval()
        metrics = TaskMetrics(self.data.spec, learner.metrics, learner.loss, is_test=is_test)
        predictor = learner.predictor.to(self.device)
        for batch in batches:
            metrics.step(predictor, self.data.transfer_batch_to_device(batch, self.device, 0))
        predictor.cpu()
        return metrics

    def validation(self) -> dict[str, float]:
        scores = self.score(self.data.splits.validation, is_test=False).scores()
        return {f"val/{name}": value for name, value in scores.items() if math.isfinite(value)}

    def scores(self, tested: TaskMetrics, with_outputs: bool = False) -> TestResults:
        """Add the shuffled rows and the further lengths to `tested`, the test's metrics. An undefined score is None.

        With `with_outputs`, each row's probabilities or prediction are kept too.
        """
        splits = self.data.splits
        objective = self.learner.objective
        rows = tested.row_results()
        shuffled_metrics = None
        # Shuffling would move a row's own answers before their positions, or its padding into it.
        if not (splits.spec.causal or splits.has_unmarked_padding):
            shuffled_metrics = self.score(shuffled(each, index, splits.spec) for index, each in enumerate(splits.test))
        if not all(_is_finite(each.row_results()) for each in (tested, shuffled_metrics) if each):
            raise PermlabError("Some outputs on the test rows are NaN or infinite: check the model and the data.")
        metrics = _defined(tested.scores(), [*objective.scores, *self.learner.metrics])
        if undefined := [name for name, value in metrics.items() if value is None]:
            self.say(f"On these test rows, some runs have no finite value for {', '.join(undefined)}.")
        metrics[f"{objective.metric}_shuffled"] = (
            shuffled_metrics.scores()[objective.metric] if shuffled_metrics else None
        )
        by_length, why_no_score = {}, {}
        monitored = self.learner.monitor.removeprefix("val/")
        names = [objective.metric, *objective.further, *self.learner.metrics, *({monitored} & set(objective.scores))]
        for length, batches in splits.lengths.items():
            found = self._at_length(length, batches)
            if isinstance(found, str):
                why_no_score[str(length)] = found
            else:
                by_length[length] = found.row_results()
            scores = {} if isinstance(found, str) else found.scores()
            metrics |= {f"{name}@{length}": value for name, value in _defined(scores, names).items()}
        groups = torch.arange(len(rows.score)) if splits.test_groups is None else splits.test_groups
        by_row: dict[str, Any] = {
            "group": groups,
            "score": rows.score,
            "shuffled": shuffled_metrics.row_results().score if shuffled_metrics else [],
        }
        if with_outputs and shuffled_metrics and not (splits.spec.per_element or splits.spec.ranking):
            validation = self.score(splits.validation).row_results()
            by_row |= {"target": rows.target, "validation_target": validation.target}
            for part, each in (("", rows), ("shuffled_", shuffled_metrics.row_results()), ("validation_", validation)):
                by_row[f"{part}outputs"] = each.signature.softmax(1) if objective.has_classes else each.answer
        metrics = {f"test/{name}": value for name, value in metrics.items()}
        return TestResults(metrics, by_row, rows, by_length, why_no_score)

    def _at_length(self, length: int, batches: list[Batch]) -> TaskMetrics | str:
        """The metrics at a further length, or in a few words why there are none."""
        if error := length_error(self.learner.predictor, batches[-1]):
            details = "".join(traceback.format_exception(error))
            self.say(f"Length {length} is not applicable to some runs. {describe(error)}", details)
            return "too long for the model"
        for batch in batches:
            check_look_ahead(self.learner.predictor, batch)
        metrics = self.score(batches)
        if not _is_finite(metrics.row_results()):
            self.say(f"At length {length} some runs' outputs are NaN or infinite, so they have no score there.")
            return "outputs are NaN"
        return metrics

    def chance(self, batches: list[Batch]) -> float:
        return self.learner.objective.chance(self._scored_targets(batches))

    def chosen_metrics(self) -> list[Metric]:
        spec, target = self.data.spec, self._scored_targets(self.data.splits.test)
        return [with_chance(name, metric, spec, target) for name, metric in self.learner.metrics.items()]

    def _scored_targets(self, batches: list[Batch]) -> Tensor:
        targets = torch.cat([batch.masked().target.flatten() for batch in batches])
        return targets[targets != UNSCORED] if self.learner.objective.has_classes else targets


def _is_finite(rows: RowResults) -> bool:
    return bool(rows.signature.isfinite().all() and rows.loss.isfinite().all())


def _defined(scores: dict[str, float], names: list[str]) -> dict[str, float | None]:
    return {name: scores[name] if math.isfinite(scores.get(name, math.nan)) else None for name in names}
