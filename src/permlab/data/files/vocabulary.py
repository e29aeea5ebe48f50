"""What is taken from the training rows alone: the vocabulary, where id 0 is any other token, and the scaling."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from permlab.data.files.examples import Examples
from permlab.data.files.sequences import Sequences
from permlab.limits import MAX_FILE_VOCABULARY
from permlab.spec import Spec


def vocabulary_of(elements: np.ndarray, tokens: Sequence[str]) -> list[list[str]]:
    """For each field, its commonest tokens. `elements` holds indices into `tokens`."""
    fields = []
    for codes in elements.T:
        counts = np.bincount(codes)
        ranked = sorted(
            zip((-counts[counts > 0]).tolist(), (tokens[code] for code in np.flatnonzero(counts).tolist()), strict=True)
        )
        fields.append(sorted(token for _, token in ranked[:MAX_FILE_VOCABULARY]))
    return fields


def ids_of(elements: np.ndarray, tokens: Sequence[str], vocabulary: list[list[str]]) -> np.ndarray:
    ids = np.empty_like(elements)
    for field, known in enumerate(vocabulary):
        numbers = {token: number for number, token in enumerate(known, 1)}
        ids[:, field] = np.array([numbers.get(token, 0) for token in tokens], dtype=elements.dtype)[elements[:, field]]
    return ids


def spec_of(sequences: Sequences, examples: Examples, training: np.ndarray, vocabulary: list[list[str]] | None) -> Spec:
    shape: dict[str, Any]
    if vocabulary is None:
        means, scales = _scaling(sequences.elements_of(training))
        shape = {"features": len(means), "input_mean": means, "input_scale": scales}
    else:
        sizes = tuple(len(field) + 1 for field in vocabulary)
        shape = {"fields": sizes} if len(sizes) > 1 else {"vocab_size": sizes[0]}
    if examples.classes is None:
        (mean,), (scale,) = _scaling(examples.targets[training, None])
        shape |= {"regression": True, "target_mean": mean, "target_scale": scale}
    return Spec(outputs=len(examples.classes or [0]), max_length=int(sequences.lengths.max()), **shape)


def _scaling(values: np.ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each column's mean and standard deviation. A constant one is not scaled, whatever rounding makes of it."""
    scales = values.std(0)
    scales[(np.ptp(values, axis=0) == 0) | (scales == 0)] = 1
    return tuple(values.mean(0).tolist()), tuple(scales.tolist())
