"""The tokens of the training rows. Id 0 stands for any other."""

from collections.abc import Sequence

import numpy as np

from permlab.limits import MAX_FILE_VOCABULARY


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
