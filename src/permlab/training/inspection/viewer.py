"""The data for the page's row viewer: a row and its shuffle, with the model's answers and attention weights."""

import base64
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from permlab.nn import ClassToken, Predictor
from permlab.nn.set_blocks import ISAB, PMA
from permlab.scoring.objective import ranks_of
from permlab.spec import UNSCORED, Batch
from permlab.training.dry_run import is_about_length
from permlab.training.inspection.rows import InspectedData
from permlab.training.inspection.scoring import ScoredRows
from permlab.training.outputs import tie_broken_outputs
from permlab.training.tracing import AttentionCall, Trace, trace

MAX_TRACED = 1024  # elements of a row; attention weights take the square of this in memory
_MAX_WRITTEN = 240  # elements of a row that are written out
_MAX_VALUES = 4  # that are written for one element
_MAX_LABEL = 12  # characters of an element on an attention map's axis
_UNKNOWN = "<unknown>"


def trace_of(predictor: Predictor, row: Batch) -> Trace:
    """Trace the model on a row, or on the start of a long one. The trace is empty if the model needs whole rows."""
    try:
        return trace(predictor, row.inputs[:, :MAX_TRACED], row.valid[:, :MAX_TRACED])
    except Exception as error:
        if row.valid.shape[1] <= MAX_TRACED or not is_about_length(error):
            raise
        return Trace()


def pooled(weights: np.ndarray, side: int) -> tuple[np.ndarray, list[int]]:
    """Shrink attention weights (heads, queries, keys) to at most `side` queries and keys. Also return the block sizes.

    A block of keys gets the sum of its weights, and a block of queries the mean, so each query keeps its total.
    """
    _, queries, keys = weights.shape
    query_block = math.ceil(queries / side)
    key_block = math.ceil(keys / side)
    query_starts = np.arange(0, queries, query_block)
    by_keys = np.add.reduceat(weights, np.arange(0, keys, key_block), 2)
    sums = np.add.reduceat(by_keys, query_starts, 1)
    return sums / np.diff(query_starts, append=queries)[:, None], [query_block, key_block]


class RowViewer:
    """Describes rows as JSON for templates/inspection.js.

    Args:
        predictor: The run's model.
        encoding: The run's encoding.json, which names the tokens and classes of a file.
        data: The rows, whose task may name them instead.
        side: The most queries or keys that an attention map may have.
    """

    def __init__(self, predictor: Predictor, encoding: dict[str, Any], data: InspectedData, side: int) -> None:
        self._predictor = predictor
        self._spec = predictor.spec
        self._side = side
        # There is a vocabulary for each field of an element.
        self._vocabularies = [[_UNKNOWN, *tokens] for tokens in encoding.get("vocabulary") or []]
        self._classes = [*(encoding.get("classes") or []), *data.unknown_classes]
        if "characters" in encoding:
            self._classes = [_UNKNOWN, *encoding["characters"]]
            self._vocabularies = [self._classes]
        elif not encoding and hasattr(data.task, "token_names"):
            tokens, self._classes = data.task.token_names()
            self._vocabularies = [tokens]

        self._has_class_token = any(isinstance(module, ClassToken) for module in predictor.modules())
        # The attention layers whose queries (axis 1) or keys (axis 2) are learned vectors, and not the row's elements.
        self._learned_axes: set[tuple[nn.Module, int]] = set()
        for module in predictor.modules():
            if isinstance(module, ISAB):
                self._learned_axes |= {(module.gather.attention, 1), (module.spread.attention, 2)}
            elif isinstance(module, PMA):
                self._learned_axes.add((module.block.attention, 1))

    def describe(self, scored: ScoredRows, index: int) -> dict[str, Any]:
        """Describe one row in two versions: as it is, and shuffled."""
        per_element = self._spec.per_element
        has_labels = scored.rows.has_labels
        row = scored.row(index)
        length = row.valid.shape[1]
        order = _other_order(length, seed=index)
        shuffled = Batch(row.inputs[:, order], row.valid, row.target[:, order] if per_element else row.target)
        if self._spec.coordinates:  # times and coupled positions stay where they are, as in the run's shuffled score
            shuffled.inputs[..., -1] = row.inputs[..., -1]
        outputs, shuffled_outputs = (tie_broken_outputs(self._predictor, each)[0] for each in (row, shuffled))

        if per_element:
            answers = outputs.argmax(1)
            shuffled_answers = shuffled_outputs.argmax(1)
            original = self._with_answers(row, answers, has_labels)
            other = self._with_answers(shuffled, shuffled_answers, has_labels=False)
            same = (shuffled_answers == answers[order])[shuffled.target[0] != UNSCORED]
            other["says"] = f"{same.sum()} of {len(same)} elements get the same answer as before."
        else:
            original = self._version(row, self._answer(row, outputs, has_labels))
            other = self._version(shuffled, self._answer(shuffled, shuffled_outputs, has_labels))
        return {
            "set": scored.rows.name,
            "name": scored.rows.row_names[index],
            "wrong": bool(scored.is_wrong[index]) if has_labels else None,
            "length": length,
            "versions": [original, other],
        }

    def _answer(self, row: Batch, outputs: Tensor, has_label: bool) -> str:
        """Return the sentences about a row that has one answer."""
        if self._spec.regression:
            return f"Answer: {outputs[0]:.6g}." + (f" Label: {row.target[0]:.6g}." if has_label else "")
        text = f"Answer: {_name(self._classes, outputs.argmax())}, with probability {outputs.softmax(0).max():.3f}."
        if has_label:
            is_ranked = self._spec.ranking and row.target < self._spec.outputs
            rank = f", which the model ranks at {int(ranks_of(outputs[None], row.target))}" if is_ranked else ""
            text += f" Label: {_name(self._classes, row.target)}{rank}."
        return text

    def _with_answers(self, row: Batch, answers: Tensor, has_labels: bool) -> dict[str, Any]:
        """Describe a row with an answer for each element. An element's tag is its answer, and any missed label."""
        tags: list[Any] = []
        wrong = []
        for position, (answer, label) in enumerate(zip(answers.tolist(), row.target[0].tolist(), strict=True)):
            tag = None
            if label != UNSCORED:
                tag = [_name(self._classes, answer)]
                if has_labels and answer != label:
                    tag.append(_name(self._classes, label))
                    wrong.append(position)
            tags.append(tag)

        count = len(tags) - tags.count(None)
        first_error = min(wrong, default=None)
        says = f"All {count} answers are right." if has_labels else ""
        if first_error is not None:
            answer, label = tags[first_error]
            says = (
                f"{len(wrong)} of {count} answers are wrong. The first error is at position {first_error}: "
                f"{answer!r} instead of {label!r}."
            )
        return self._version(row, says, tags, first_error) | {"is_marked": has_labels}

    def _version(
        self, row: Batch, says: str, tags: Sequence[Any] = (), first_error: int | None = None
    ) -> dict[str, Any]:
        """Describe a row's elements and attention. A long row is written out only around its first error."""
        elements = self._elements(row.inputs[0])
        start = max(0, min((first_error or 0) - _MAX_WRITTEN // 2, len(elements) - _MAX_WRITTEN))
        written = slice(start, start + _MAX_WRITTEN)

        traced = trace_of(self._predictor, row)
        positions = range(len(elements))[:MAX_TRACED] if traced.order is None else traced.order.tolist()
        labels = [f"{position}: {_shortened(elements[position])}" for position in positions]
        return {
            "says": says,
            "first_error": first_error,
            "start": start,
            "elements": elements[written],
            "tags": tags[written],
            "maps": [self._attention_map(call, labels) for call in traced.calls],
        }

    def _elements(self, inputs: Tensor) -> list[str]:
        """Write each element of a row without padding as text. A time or a coupled position follows an @."""
        spec = self._spec
        fields = len(spec.sizes)  # the first values of an element are ids
        vocabularies = self._vocabularies + [[]] * fields
        texts = []
        for values in inputs.reshape(len(inputs), -1).tolist():
            coordinate = f" @{values.pop() / spec.time_unit:.4g}" if spec.coordinates else ""
            if spec.coordinates == "coupled":
                values.pop()  # which part of the row the element is in
            words = [*map(_name, vocabularies, values[:fields]), *(f"{value:.3g}" for value in values[fields:])]
            if len(words) > _MAX_VALUES:
                words[_MAX_VALUES:] = ["…"]
            texts.append(",".join(words) + coordinate)
        return texts

    def _attention_map(self, call: AttentionCall, element_labels: list[str]) -> dict[str, Any]:
        """Return one call of an attention layer. Its weights are 16-bit floats, in base 64."""
        weights, (query_block, key_block) = pooled(call.weights.double().numpy(), self._side)

        def axis_labels(axis: int, block: int) -> list[str]:
            size = call.weights.shape[axis]
            labels = element_labels
            if self._has_class_token and size == len(labels) + 1:
                labels = ["class token", *labels]
            if size != len(labels) or (call.module, axis) in self._learned_axes:
                labels = [f"vector {index}" for index in range(size)]
            return [f"{label} …" if block > 1 else label for label in labels[::block]]

        return {
            "heads": len(weights),
            "queries": axis_labels(1, query_block),
            "keys": axis_labels(2, key_block),
            "block": max(query_block, key_block),
            "query_block": query_block,
            "weights": base64.b64encode(weights.astype("<f2").tobytes()).decode(),
        }


def _other_order(length: int, seed: int) -> Tensor:
    """Return a random permutation, which is not the identity unless the length is 1."""
    order = np.random.default_rng(seed).permutation(length)
    is_identity = np.array_equal(order, range(length))
    return torch.from_numpy(np.roll(order, 1) if is_identity else order)


def _name(names: Sequence[str], value: Any) -> str:
    """Return the name of a token's or a class's id, or the id itself if it has none."""
    index = int(value)
    return str(names[index] if 0 <= index < len(names) else index)


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_LABEL else f"{text[: _MAX_LABEL - 1]}…"
