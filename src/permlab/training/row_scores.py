"""Scores row by row, from which a report works out how much a difference depends on the choice of test rows."""

import warnings

import numpy as np
import torch
from torch import Tensor

from permlab.data import Splits
from permlab.scoring.objective import RowResults
from permlab.spec import Batch
from permlab.training.metrics import inputs_for
from permlab.training.module import Learner
from permlab.training.outputs import pieces_of
from permlab.training.task_metrics import fresh_copy, values_and_weights
from permlab.training.testing import TestResults

_BLOCKS = 20  # of the jackknife


def scores_by_row(learner: Learner, splits: Splits, scores: TestResults) -> dict[str, np.ndarray]:
    """For each score, such as test/f1@20, an array (3, rows): each row's group, weight and value."""
    test_sets = {"": (splits.test, scores.rows, splits.test_groups)}
    for length, rows in scores.by_length.items():
        test_sets[f"@{length}"] = (splits.lengths[length], rows, splits.length_groups.get(length))

    arrays = {}
    for suffix, (batches, rows, groups) in test_sets.items():
        groups = torch.arange(len(rows.score)) if groups is None else groups.unique(return_inverse=True)[1]
        columns = _pseudo_values(learner, batches, rows, groups % _BLOCKS)
        for name in learner.objective.scores:
            values, weights = values_and_weights(name, rows)
            columns[name] = (groups, weights, values)
        for name, parts in columns.items():
            if f"test/{name}{suffix}" in scores.metrics:
                arrays[f"test/{name}{suffix}"] = np.stack(parts).astype(np.float32)
    return arrays


def _pseudo_values(
    learner: Learner, batches: list[Batch], rows: RowResults, blocks: Tensor
) -> dict[str, tuple[Tensor, Tensor, Tensor]]:
    """A metric such as F1 is no mean over rows, so it is computed without each block of rows in turn (a jackknife).

    A row's value is its block's pseudo-value, less a constant. Their mean varies as the metric does.
    """
    metrics = {name: metric for name, metric in learner.metrics.items() if name not in learner.objective.scores}
    if not metrics:
        return {}
    sizes = blocks.bincount()
    without_block = {name: [fresh_copy(metric).cpu() for _ in sizes] for name, metric in metrics.items()}
    block_of_target = blocks.repeat_interleave(rows.scored.long())
    done = 0
    with warnings.catch_warnings(action="ignore"):  # of classes that some rows lack
        for batch in batches:
            for piece in pieces_of(learner.predictor, batch, break_ties=True):
                outputs, target = learner.objective.scored(*piece)
                for block in range(len(sizes)):
                    is_kept = block_of_target[done : done + len(target)] != block
                    for copies in without_block.values() if is_kept.any() else []:
                        metric = copies[block]
                        metric.update(*inputs_for(metric, outputs[is_kept], target[is_kept], learner.spec.positive))
                done += len(target)

        columns = {}
        for name, copies in without_block.items():
            left_out = torch.tensor([float(each.compute()) if each.update_called else np.nan for each in copies])
            values = (len(blocks) / sizes - 1) * (left_out.mean() - left_out)
            columns[name] = (blocks, torch.ones(len(blocks)), values[blocks])
    return columns
