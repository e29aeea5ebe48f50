"""How a model fares on a set of rows: row by row, and place by place."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from permlab.errors import PermlabError
from permlab.nn import Predictor
from permlab.nn.positions import real_indices
from permlab.report.inspection.row_sets import RowSet
from permlab.scoring.objective import RowResults, objective_of
from permlab.spec import UNSCORED, Spec
from permlab.training.outputs import pieces_of


@dataclass(frozen=True, eq=False)
class Mistakes:
    rows: RowSet
    spec: Spec
    lengths: np.ndarray
    results: RowResults | None  # None without labels
    places: np.ndarray  # of each scored element, where elements have targets
    element_costs: np.ndarray  # likewise: 1 if it is wrong, or for a language model its loss

    @classmethod
    def on(cls, predictor: Predictor, rows: RowSet) -> "Mistakes":
        spec, objective = predictor.spec, objective_of(predictor.spec)
        results, places, costs = [], [torch.zeros(0, dtype=torch.long)], [torch.zeros(0)]
        for batch in rows.batches:
            if not rows.has_labels:
                batch = batch._replace(target=torch.zeros(batch.valid.shape[: 1 + spec.per_element], dtype=torch.long))
            for outputs, target in pieces_of(predictor, batch, break_ties=True):
                outputs = with_unknown_classes(spec, outputs, target)
                results.append(objective.row_results(outputs, target))
                costs += [_costs(spec, *objective.scored(outputs, target))] if spec.per_element else []
            places += [real_indices(batch.valid)[batch.masked().target != UNSCORED]] if spec.per_element else []
        if not (joined := RowResults.joined(results)).signature.isfinite().all():
            raise PermlabError("Some of its outputs are NaN or infinite.")
        lengths = torch.cat([batch.valid.sum(1) for batch in rows.batches]).numpy()
        return cls(
            rows,
            spec,
            lengths,
            joined if rows.has_labels else None,
            *(torch.cat(each).numpy() for each in (places, costs)),
        )

    @property
    def is_graded(self) -> bool:
        """Whether an answer is near or far, and not right or wrong."""
        return self.spec.regression or self.spec.by_loss

    @cached_property
    def scores(self) -> np.ndarray:
        """For each row, in the run's own metric."""
        assert self.results
        return (self.results.loss if self.spec.by_loss else self.results.score).numpy()

    @cached_property
    def weights(self) -> np.ndarray:
        """How many scored targets each row has."""
        assert self.results
        return self.results.scored.numpy()

    @cached_property
    def is_wrong(self) -> np.ndarray:
        """Of graded rows, the worse half. A ranking is wrong if the true item is not in its top."""
        if self.is_graded:
            return self.scores > np.median(self.scores)
        return self.scores == 0 if self.spec.ranking else (self.scores < 1) & (self.weights > 0)

    def first_errors(self) -> np.ndarray:
        """The place of each wrong row's first, where elements are right or wrong."""
        owners, is_wrong = np.repeat(np.arange(len(self.weights)), self.weights), self.element_costs > 0
        return self.places[is_wrong][np.unique(owners[is_wrong], return_index=True)[1]]

    def picks(self, count: int) -> list[int]:
        """Random rows, if possible of the longest quarter: wrong ones first, and half of each kind."""
        order = np.random.default_rng(0).permutation(len(self.lengths))
        order = order[(self.lengths[order] < np.quantile(self.lengths, 0.75, method="higher")).argsort(kind="stable")]
        if self.results is None:
            return order[:count].tolist()
        order = order[self.weights[order] > 0]
        wrong, right = order[self.is_wrong[order]], order[~self.is_wrong[order]]
        wrong = wrong[: max(count // 2, count - len(right))]
        return [*wrong.tolist(), *right[: count - len(wrong)].tolist()]


def with_unknown_classes(spec: Spec, outputs: Tensor, target: Tensor) -> Tensor:
    """A class that training lacked gets a logit that never wins."""
    lacking = 0 if spec.regression else max(0, int(target.max()) + 1 - spec.outputs)
    return torch.nn.functional.pad(outputs, (0, lacking), value=-1e30)


def _costs(spec: Spec, logits: Tensor, target: Tensor) -> Tensor:
    if spec.by_loss:
        return torch.nn.functional.cross_entropy(logits, target, reduction="none").float()
    return (logits.argmax(1) != target).float()
