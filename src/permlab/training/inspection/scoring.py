"""Run a model on a set of rows, and find its errors by row and by position."""

import numpy as np
import torch
from torch.nn import functional

from permlab.errors import PermlabError
from permlab.nn import Predictor
from permlab.nn.positions import real_indices
from permlab.scoring.objective import RowResults, objective_of
from permlab.spec import UNSCORED, Batch
from permlab.training.inspection.rows import RowSet, lengths_of
from permlab.training.outputs import outputs_in_chunks


class ScoredRows:
    """A model's results on a set of rows. Raises PermlabError if its outputs are not finite.

    Attributes:
        lengths: The number of elements in each row.
        scores: Each row's score in the run's own metric. Meaningless if the rows have no labels.
        weights: The number of scored targets in each row, which is 0 without labels.
        is_graded: True if an answer is nearer or further, as in regression, and not simply right or wrong.
        is_wrong: Whether each row has an error. For graded answers, whether it is in the worse half.
        positions: If elements have targets, the position of each scored element, row by row.
        element_errors: For the same elements, 1 if the answer is wrong and 0 if not, or a language model's loss.
    """

    def __init__(self, predictor: Predictor, rows: RowSet) -> None:
        spec = predictor.spec
        objective = objective_of(spec)
        self.rows = rows
        self.spec = spec
        self.objective = objective
        self._batches = rows.batches
        if not rows.has_labels:
            self._batches = [_with_blank_targets(batch, spec.per_element) for batch in rows.batches]

        parts = []
        positions = []
        losses = []
        for batch in self._batches:
            for outputs, target in outputs_in_chunks(predictor, batch, break_ties=True):
                if not spec.regression:  # a class that training lacked gets a logit that never wins
                    outputs = functional.pad(outputs, (0, max(0, int(target.max()) + 1 - spec.outputs)), value=-1e30)
                parts.append(objective.row_results(outputs, target))
                if spec.by_loss:
                    losses.append(functional.cross_entropy(*objective.scored(outputs, target), reduction="none"))
            if spec.per_element:
                positions.append(real_indices(batch.valid)[batch.masked().target != UNSCORED])
        results = RowResults.joined(parts)
        if not results.kept_outputs.isfinite().all():
            raise PermlabError("Some of its outputs are NaN or infinite.")

        self.results = results
        self.lengths = lengths_of(rows.batches)
        scores = (results.loss if spec.by_loss else results.score).numpy()
        self.scores = scores
        self.weights = results.scored.numpy() * rows.has_labels
        if spec.per_element:
            self.positions = np.concatenate(positions)
            self.element_errors = (torch.cat(losses) if spec.by_loss else results.answer != results.target).numpy()
        self.is_graded = spec.regression or spec.by_loss
        if self.is_graded:
            self.is_wrong = scores > np.median(scores)
        elif spec.ranking:  # the true item is not among the top ones
            self.is_wrong = scores == 0
        else:
            self.is_wrong = (scores < 1) & (self.weights > 0)

    def row(self, index: int) -> Batch:
        """Return a batch of one row, without padding."""
        for batch in self._batches:
            if index < batch.rows:
                break
            index -= batch.rows
        inputs, valid, target = (part[index] for part in batch)
        return Batch(inputs[valid][None], valid[valid][None], (target[valid] if target.ndim else target)[None])

    def first_errors(self) -> np.ndarray:
        """Return the position of the first wrong element in each row that has one."""
        row_of_element = np.repeat(np.arange(len(self.weights)), self.weights)
        _, first = np.unique(row_of_element[self.element_errors], return_index=True)
        return self.positions[self.element_errors][first]

    def examples(self, count: int) -> list[int]:
        """Pick random rows, from the longest quarter if possible. Half are wrong, if enough are, and come first."""
        order = np.random.default_rng(0).permutation(len(self.lengths))
        is_short = self.lengths[order] < np.quantile(self.lengths, 0.75, method="higher")
        order = order[is_short.argsort(kind="stable")]
        if self.rows.has_labels:
            order = order[self.weights[order] > 0]
            is_wrong = self.is_wrong[order]
            right = order[~is_wrong]
            wrong = order[is_wrong][: max(count // 2, count - len(right))]
            order = np.concatenate([wrong, right])
        return order[:count].tolist()


def _with_blank_targets(batch: Batch, per_element: bool) -> Batch:
    return batch._replace(target=torch.zeros(batch.valid.shape if per_element else batch.rows, dtype=torch.long))
