"""Rows that show a reader where order matters."""

import itertools
import operator
from collections import defaultdict
from typing import Any

import numpy as np

from permlab.data.dataset import Dataset
from permlab.data.rows import Rows

_MOST_ROWS, _MOST_PAIRS, _MOST_ELEMENTS = 8, 5, 80


def _elements(rows: Rows, row: int) -> list[str]:
    chosen, tokens = (
        slice(rows.starts[row], rows.starts[row] + min(rows.lengths[row], _MOST_ELEMENTS)),
        rows.tokens or [],
    )
    columns = [] if rows.codes is None else [[tokens[code] for code in field] for field in rows.codes[chosen].T]
    columns += [] if rows.values is None else [[f"{each:.3g}" for each in channel] for channel in rows.values[chosen].T]
    return list(map(",".join, zip(*columns, strict=True)))


def _label(rows: Rows, target: Any) -> str:
    return rows.classes[target] if rows.classes else f"{target:.6g}"


def _example(dataset: Dataset, row: int) -> dict[str, Any]:
    rows, gap = dataset.rows, "" if dataset.schema.layout.tokens == "chars" else " "
    text = gap.join(_elements(rows, row)) + (" …" if rows.lengths[row] > _MOST_ELEMENTS else "")
    static = f"({_elements(rows.static, row)[0]}) " if rows.static else ""
    return {"place": rows.lines.place(row), "text": static + text, "label": _label(rows, rows.targets[row])}


def won_by_order(dataset: Dataset, rows: np.ndarray, blind: np.ndarray, aware: np.ndarray) -> dict[str, Any]:
    """The test `rows` on which the `aware` side's answers gain most, with the `blind` side's."""
    targets = dataset.rows.targets[rows]
    blind, aware = (each.argmax(1) if each.ndim > 1 else each for each in (blind, aware))
    errors = [1.0 * (each != targets) if dataset.rows.classes else np.abs(each - targets) for each in (blind, aware)]
    gains = errors[0] - errors[1]
    best = (-gains).argsort(kind="stable")[: min(_MOST_ROWS, (gains > 0).sum())]
    shown = [_example(dataset, rows[index]) | {"blind": _label(dataset.rows, blind[index])} for index in best]
    return {"count": int((gains > 0).sum()), "against": int((gains < 0).sum()), "rows": shown}


def minimal_pairs(dataset: Dataset) -> dict[str, Any]:
    """Two rows for each set of elements that occurs in different orders with different labels."""
    copies, bags = dataset.rows.copies(), dataset.rows.copies(in_any_order=True)
    members: dict[int, dict[tuple[int, Any], int]] = defaultdict(dict)  # of each bag: a row for each order and label
    for row in np.flatnonzero(np.bincount(bags)[bags] > 1).tolist():
        members[bags[row]].setdefault((copies[row], dataset.rows.targets[row]), row)
    pairs = []
    for rows in members.values():
        if all(len(set(column)) > 1 for column in zip(*rows, strict=True)):
            both_differ = (pair for pair in itertools.combinations(rows, 2) if all(map(operator.ne, *pair)))
            pairs.append([rows[key] for key in next(both_differ)])
    return {"count": len(pairs), "pairs": [[_example(dataset, row) for row in pair] for pair in pairs[:_MOST_PAIRS]]}
