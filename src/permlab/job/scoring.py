"""A trained model's scores on the test rows, for a run and for `permlab evaluate` alike."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from permlab.errors import PermlabError
from permlab.job.dry_run import LENGTH_ERRORS, as_a_note, check_length
from permlab.job.run_log import Say
from permlab.metric import Metric
from permlab.objective import Marks
from permlab.spec import UNSCORED, Batch
from permlab.training import Learner, TaskData
from permlab.training.evaluation import shuffled
from permlab.training.look_ahead import check_look_ahead
from permlab.training.tally import Tally, with_chance


class Scores(NamedTuple):
    metrics: dict[str, float | None]  # as result.json holds them
    by_row: dict[str, Any]  # as test_rows.npz holds them
    marks: Marks


@dataclass(frozen=True)
class Tester:
    """It leaves the model on the CPU."""

    learner: Learner
    data: TaskData
    device: torch.device
    say: Say

    def tally(self, batches: Iterable[Batch], settled: bool = True) -> Tally:
        learner = self.learner.eval()
        tally, predictor = Tally(self.data.spec, learner.metrics, learner.loss), learner.predictor.to(self.device)
        for batch in batches:
            tally.add(predictor, self.data.transfer_batch_to_device(batch, self.device, 0), settled)
        predictor.cpu()
        return tally

    def validation(self) -> dict[str, float]:
        scores = self.tally(self.data.splits.validation, settled=False).scores()
        return {f"val/{name}": value for name, value in scores.items() if math.isfinite(value)}

    def scores(self, tested: Tally, with_outputs: bool = False) -> Scores:
        """From the tally of the test rows. A score that is not defined for them is None.

        A verdict in another metric needs the outputs too.
        """
        splits, objective, marks, mixed = self.data.splits, self.learner.objective, tested.marks(), None
        if not splits.spec.causal:  # where a row holds its answers, shuffling would move some before their places
            mixed = self.tally(shuffled(each, index, splits.spec) for index, each in enumerate(splits.test))
        if not all(_is_finite(each.marks()) for each in (tested, mixed) if each):
            raise PermlabError("Some outputs on the test rows are NaN or infinite: check the model and the data.")
        metrics = _defined(tested.scores(), [*objective.scores, *self.learner.metrics])
        if undefined := [name for name, value in metrics.items() if value is None]:
            self.say(f"On these test rows, some runs have no finite value for {', '.join(undefined)}.")
        metrics[f"{objective.metric}_shuffled"] = mixed.scores()[objective.metric] if mixed else None
        for length, batches in splits.lengths.items():
            metrics |= {f"{name}@{length}": value for name, value in self._at_length(length, batches).items()}
        groups = torch.arange(len(marks.score)) if splits.test_groups is None else splits.test_groups
        by_row: dict[str, Any] = {
            "group": groups,
            "score": marks.score,
            "shuffled": mixed.marks().score if mixed else [],
        }
        if with_outputs and mixed and not (splits.spec.per_element or splits.spec.ranking):
            validation = self.tally(splits.validation).marks()
            by_row |= {"target": marks.target, "validation_target": validation.target}
            for part, each in (("", marks), ("shuffled_", mixed.marks()), ("validation_", validation)):
                by_row[f"{part}outputs"] = each.signature.softmax(1) if objective.has_classes else each.answer
        return Scores({f"test/{name}": value for name, value in metrics.items()}, by_row, marks)

    def _at_length(self, length: int, batches: list[Batch]) -> dict[str, float | None]:
        """A length that the model cannot take has None for each metric."""
        learner, can_take, scores = self.learner, False, dict[str, float]()
        with as_a_note(f"Length {length} is not applicable to some runs.", self.say, LENGTH_ERRORS):
            check_length(learner.predictor, batches[-1])
            can_take = True
        if can_take:
            for batch in batches:
                check_look_ahead(learner.predictor, batch)
            if _is_finite((tally := self.tally(batches)).marks()):
                scores = tally.scores()
            else:
                self.say(f"At length {length} some runs' outputs are NaN or infinite, so they have no score there.")
        return _defined(scores, [learner.objective.metric, *learner.objective.further, *learner.metrics])

    def chance(self, batches: list[Batch]) -> float:
        return self.learner.objective.chance(self._scored_targets(batches))

    def chosen_metrics(self) -> list[Metric]:
        spec, target = self.data.spec, self._scored_targets(self.data.splits.test)
        return [with_chance(name, metric, spec, target) for name, metric in self.learner.metrics.items()]

    def _scored_targets(self, batches: list[Batch]) -> Tensor:
        targets = torch.cat([batch.masked().target.flatten() for batch in batches])
        return targets[targets != UNSCORED] if self.learner.objective.has_classes else targets


def _is_finite(marks: Marks) -> bool:
    return bool(marks.signature.isfinite().all() and marks.loss.isfinite().all())


def _defined(scores: dict[str, float], names: list[str]) -> dict[str, float | None]:
    return {name: scores[name] if math.isfinite(scores.get(name, math.nan)) else None for name in names}
