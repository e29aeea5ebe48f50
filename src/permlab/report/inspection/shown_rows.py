"""One row of the page, as it is and shuffled: its elements, the model's answers and its attention."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from permlab.nn import Predictor
from permlab.report.inspection.attention_maps import attention_maps
from permlab.report.inspection.mistakes import Mistakes
from permlab.report.inspection.spelling import Spelling
from permlab.scoring.objective import ranks_of
from permlab.spec import UNSCORED, Batch
from permlab.training.dry_run import is_about_length
from permlab.training.outputs import tie_broken_outputs
from permlab.training.tracing import Trace, trace

LONGEST_TRACED = 1024  # attention's weights take the square of this in memory
_MOST_ELEMENTS = 240  # that are written out


def row_of(mistakes: Mistakes, index: int) -> Batch:
    """A batch of that row alone, without padding."""
    batches = mistakes.rows.batches
    ends = np.cumsum([batch.rows for batch in batches])
    which = int(ends.searchsorted(index, "right"))
    inputs, real, target = (part[index - int(ends[which])] for part in batches[which])
    return Batch(inputs[real][None], real[real][None], (target[real] if target.ndim else target)[None])


def traced(predictor: Predictor, row: Batch) -> Trace:
    """Of the row's start, if it is long. Empty if the model takes only whole rows."""
    try:
        return trace(predictor, row.inputs[:, :LONGEST_TRACED], row.valid[:, :LONGEST_TRACED])
    except Exception as error:
        if row.valid.shape[1] <= LONGEST_TRACED or not is_about_length(error):
            raise
        return Trace()


@dataclass(frozen=True)
class RowViewer:
    predictor: Predictor
    spelling: Spelling
    side: int  # the most queries or keys in a map

    def shown(self, mistakes: Mistakes, index: int) -> dict[str, Any]:
        spec, row, has_labels = self.predictor.spec, row_of(mistakes, index), mistakes.rows.has_labels
        if spec.per_element and not has_labels:
            row = row._replace(target=torch.zeros(row.valid.shape, dtype=torch.long))
        order = _other_order(row.valid.shape[1], index)
        mixed = Batch(row.inputs[:, order], row.valid, row.target[:, order] if spec.per_element else row.target)
        if spec.coordinates:  # each place keeps its own, as in the run's shuffled score
            mixed.inputs[..., -1] = row.inputs[..., -1]
        outputs, mixed_outputs = (tie_broken_outputs(self.predictor, each)[0] for each in (row, mixed))

        if spec.per_element:
            is_scored, answers = row.target[0] != UNSCORED, outputs.argmax(1)
            stay = (mixed_outputs.argmax(1) == answers[order])[is_scored[order]]
            own = self._tagged(row, answers, has_labels)
            other = self._tagged(mixed, mixed_outputs.argmax(1), False)
            other["says"] = f"{int(stay.sum())} of {len(stay)} answers have moved with their element, unchanged."
        else:
            own, other = (self._answered(*each, has_labels) for each in ((row, outputs), (mixed, mixed_outputs)))
        return {
            "set": mistakes.rows.name,
            "place": mistakes.rows.places[index],
            "wrong": bool(mistakes.is_wrong[index]) if has_labels else None,
            "length": row.valid.shape[1],
            "versions": [self._with_elements(row, own), self._with_elements(mixed, other)],
        }

    def _answered(self, row: Batch, outputs: Tensor, has_label: bool) -> dict[str, Any]:
        spec, name = self.predictor.spec, self.spelling.answer
        if spec.regression:
            says = f"Answer: {name(float(outputs[0]))}."
        else:
            says = f"Answer: {name(int(outputs.argmax()))}, with a chance of {float(outputs.softmax(0).max()):.3f}."
        if has_label:
            is_ranked = spec.ranking and row.target < spec.outputs
            rank = f", which it ranks at {int(ranks_of(outputs[None], row.target))}" if is_ranked else ""
            says += f" Label: {name(float(row.target))}{rank}."
        return {"says": says, "first_error": None}

    def _tagged(self, row: Batch, answers: Tensor, has_labels: bool) -> dict[str, Any]:
        name, target = self.spelling.answer, row.target[0]
        is_scored = target != UNSCORED
        wrong = (is_scored & (answers != target)).nonzero()[:, 0].tolist() if has_labels else []
        says = f"All {int(is_scored.sum())} answers are right." if has_labels else ""
        if wrong:
            first = f"{name(int(answers[wrong[0]]))!r} for {name(int(target[wrong[0]]))!r}"
            says = f"{len(wrong)} of {int(is_scored.sum())} answers are wrong. "
            says += f"The first error is at place {wrong[0]}: {first}."
        labels = {place: name(int(target[place])) for place in wrong}
        tags = [
            [name(each), labels.get(place)] if is_scored[place] else None for place, each in enumerate(answers.tolist())
        ]
        return {"says": says, "first_error": wrong[0] if wrong else None, "tags": tags, "is_marked": has_labels}

    def _with_elements(self, row: Batch, version: dict[str, Any]) -> dict[str, Any]:
        """Of a long row, the elements around its first error."""
        elements = self.spelling.elements(row.inputs[0])
        start = max(0, min((version["first_error"] or 0) - _MOST_ELEMENTS // 2, len(elements) - _MOST_ELEMENTS))
        written = slice(start, start + _MOST_ELEMENTS)
        maps = attention_maps(self.predictor, traced(self.predictor, row), elements[:LONGEST_TRACED], self.side)
        return version | {
            "start": start,
            "elements": elements[written],
            "tags": version.get("tags", [])[written],
            "maps": maps,
        }


def _other_order(length: int, seed: int) -> Tensor:
    order = np.random.default_rng(seed).permutation(length)
    return torch.from_numpy(order if (order != np.arange(length)).any() else np.roll(order, 1))
