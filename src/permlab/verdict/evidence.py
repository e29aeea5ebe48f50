"""Rows that show a reader where order matters."""

import itertools
import operator
from collections import defaultdict
from typing import Any

import numpy as np

from permlab.data.dataset import Dataset
from permlab.data.grouping import numbered

_MOST_ROWS, _MOST_PAIRS, _MOST_ELEMENTS = 8, 5, 80


def _text(dataset: Dataset, row: int) -> str:
    start, length = dataset.sequences.starts[row], dataset.sequences.lengths[row]
    tokens, elements = dataset.tokens, dataset.sequences.elements[start:][: min(length, _MOST_ELEMENTS)].tolist()
    words = (",".join(f"{each:.3g}" if tokens is None else tokens[each] for each in element) for element in elements)
    gap = "" if dataset.token_kind == "chars" else " "
    return gap.join(words) + (" …" if length > _MOST_ELEMENTS else "")


def _label(dataset: Dataset, target: Any) -> str:
    return dataset.classes[target] if dataset.classes else f"{target:.6g}"


def _example(dataset: Dataset, row: int) -> dict[str, Any]:
    return {"place": dataset.place_of(row), "text": _text(dataset, row), "label": _label(dataset, dataset.targets[row])}


def won_by_order(dataset: Dataset, rows: np.ndarray, gains: np.ndarray, blind: np.ndarray) -> dict[str, Any]:
    """The test `rows` on which the aware side gains most, with the `blind` side's answers."""
    best = (-gains).argsort(kind="stable")[: min(_MOST_ROWS, (gains > 0).sum())]
    shown = [_example(dataset, rows[index]) | {"blind": _label(dataset, blind[index])} for index in best]
    return {"count": int((gains > 0).sum()), "against": int((gains < 0).sum()), "rows": shown}


def minimal_pairs(dataset: Dataset) -> dict[str, Any]:
    """Two rows for each set of elements that occurs in different orders with different labels."""
    copies, bags = numbered(dataset.sequences.contents()), numbered(dataset.sequences.bags())
    members: dict[int, dict[tuple[int, Any], int]] = defaultdict(dict)  # of each bag: a row for each order and label
    for row in np.flatnonzero(np.bincount(bags)[bags] > 1).tolist():
        members[bags[row]].setdefault((copies[row], dataset.targets[row]), row)
    pairs = []
    for rows in members.values():
        if all(len(set(column)) > 1 for column in zip(*rows, strict=True)):
            both_differ = (pair for pair in itertools.combinations(rows, 2) if all(map(operator.ne, *pair)))
            pairs.append([rows[key] for key in next(both_differ)])
    return {"count": len(pairs), "pairs": [[_example(dataset, row) for row in pair] for pair in pairs[:_MOST_PAIRS]]}
