"""A trained model's scores on the test rows, its audit, and its ceiling."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer

from permlab.errors import PermlabError, TooLongError
from permlab.job.dry_run import as_a_note, check_length
from permlab.job.symmetry_check import check_symmetry
from permlab.nn import Predictor
from permlab.objective import Marks, Objective
from permlab.runs.atomic import replacing
from permlab.runs.result import Result
from permlab.runs.ticket import Ticket
from permlab.spec import UNSCORED, Batch
from permlab.training import Learner, TaskData
from permlab.training.evaluation import marks_for, shuffled
from permlab.training.foresight import check_foresight

Say = Callable[[str], None]


def _is_finite(marks: Marks) -> bool:
    return bool(marks.signature.isfinite().all() and marks.loss.isfinite().all())


def _chance(objective: Objective, batches: list[Batch]) -> float:
    targets = torch.cat([batch.target.flatten() for batch in batches])
    return objective.chance(targets[targets != UNSCORED] if objective.has_classes else targets)


def _marks(trainer: Trainer, predictor: Predictor, data: TaskData, batches: list[Batch]) -> Marks:
    device = trainer.strategy.root_device
    moved = (data.transfer_batch_to_device(batch, device, 0) for batch in batches)
    marks = Marks.joined([marks_for(predictor.to(device), batch, settled=True) for batch in moved])
    predictor.cpu()
    return marks


def _at_further_lengths(trainer: Trainer, learner: Learner, data: TaskData, say: Say) -> dict[str, float | None]:
    """A length that the model cannot take has None for each metric."""
    objective, predictor, metrics = learner.objective, learner.predictor, dict[str, float | None]()
    for length, batches in data.splits.lengths.items():
        scores: dict[str, float] = {}
        with as_a_note(f"Length {length} is not applicable to some runs.", say, TooLongError):
            check_length(predictor.cpu(), batches[-1])
            for batch in batches:
                check_foresight(predictor, batch)
            if _is_finite(marks := _marks(trainer, predictor, data, batches)):
                scores = objective.metrics(marks)
            else:
                say(f"At length {length} some runs' outputs are NaN or infinite, so they have no score there.")
        metrics |= {f"{name}@{length}": scores.get(name) for name in (objective.metric, *objective.further)}
    return metrics


def score(ticket: Ticket, trainer: Trainer, learner: Learner, data: TaskData, say: Say) -> Result:
    splits, objective, predictor = data.splits, learner.objective, learner.predictor
    trainer.test(learner, data, verbose=False)
    learner.eval()
    marks, mixed = learner.marks(), None
    if not splits.spec.causal:  # where a row holds its answers, shuffling would move some before their places
        mixed = _marks(trainer, predictor, data, [shuffled(each, index) for index, each in enumerate(splits.test)])
    if not all(map(_is_finite, filter(None, [marks, mixed]))):
        raise PermlabError("Some outputs on the test rows are NaN or infinite: check the model and the data.")
    metrics: dict[str, Any] = objective.metrics(marks)
    metrics[f"{objective.metric}_shuffled"] = mixed and objective.metrics(mixed)[objective.metric]
    metrics |= _at_further_lengths(trainer, learner, data, say)
    with replacing(ticket.folder.test_rows) as file:
        groups = torch.arange(len(marks.score)) if splits.test_groups is None else splits.test_groups
        np.savez_compressed(file, group=groups, score=marks.score, shuffled=mixed.score if mixed else [])
    symmetry, ceiling = check_symmetry(predictor.cpu(), splits.test, marks)
    return Result(
        plan=ticket.plan,
        metrics={f"test/{name}": value for name, value in metrics.items()},
        chance=objective.chance(marks.target),
        chance_by_length={str(length): _chance(objective, batches) for length, batches in splits.lengths.items()},
        symmetry=symmetry,
        ceiling=ceiling,
        data=splits.row_counts() | splits.details,
        history=learner.history,
    )
