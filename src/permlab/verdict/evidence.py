"""Rows that show a reader where order matters, and which were held out."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from permlab.data.files.dataset import Dataset
from permlab.data.rows import Rows
from permlab.data.splits.holdouts import Holdout, Split
from permlab.verdict.pattern_kinds import places_of
from permlab.verdict.patterns import Pattern

_MOST_ROWS, _MOST_PAIRS, _MOST_ELEMENTS, _ROWS_FOR_A_PATTERN = 8, 5, 100, 3
_SLICES = 50  # of a file, in the picture of what was held out


def _elements(rows: Rows, row: int, places: np.ndarray) -> list[str]:
    chosen, tokens = rows.starts[row] + places, rows.tokens or []
    columns = [] if rows.codes is None else [[tokens[code] for code in field] for field in rows.codes[chosen].T]
    columns += [] if rows.values is None else [[f"{each:.3g}" for each in channel] for channel in rows.values[chosen].T]
    return list(map(",".join, zip(*columns, strict=True)))


def _label(rows: Rows, target: Any) -> str:
    return rows.classes[target] if rows.classes else f"{target:.6g}"


def _example(dataset: Dataset, row: int, marked: Sequence[int] = ()) -> dict[str, Any]:
    """A long row keeps its start, or what lies nearest to the `marked` places. `marks` are spans of its text."""
    rows, gap = dataset.rows, "" if dataset.schema.layout.tokens == "chars" else " "
    distances = np.abs(np.arange(rows.lengths[row])[:, None] - (list(marked) or [0])).min(1)
    places = np.sort(distances.argsort(kind="stable")[:_MOST_ELEMENTS])
    text, marks = f"({_elements(rows.static, row, np.arange(1))[0]}) " if rows.static else "", []
    for place, step, element in zip(places, np.diff(places, prepend=-1), _elements(rows, row, places), strict=True):
        text += " … " if step > 1 else gap if place else ""
        marks += [[len(text), len(text) + len(element)]] * (place in marked)
        text += element
    text += " …" if places[-1] + 1 < rows.lengths[row] else ""
    found = {"place": rows.lines.place(row), "text": text, "label": _label(rows, rows.targets[row])}
    return found | ({"marks": marks} if marked else {})


def rows_with(dataset: Dataset, pattern: Pattern) -> list[dict[str, Any]]:
    """The first few that have the pattern and, among classes, its label."""
    rows, codes = dataset.rows, np.asarray(dataset.rows.codes)[:, pattern.field]
    elements = list(map((rows.tokens or []).index, pattern.elements))
    has_label = rows.targets == dataset.labels.index(pattern.label) if rows.classes else np.ones(len(rows), bool)
    found = (
        _example(dataset, row, places)
        for row in np.flatnonzero(has_label).tolist()
        if (places := places_of(pattern.kind, elements, pattern.place, codes[rows.starts[row] : rows.lasts[row] + 1]))
    )
    return list(itertools.islice(found, _ROWS_FOR_A_PATTERN))


def held_out(rows: Rows, holdout: Holdout, split: Split | None) -> dict[str, Any]:
    """What became of copies and, for slices of the rows from first to last, how many train, test or are left out."""
    copies = rows.copies()
    repeated = len(rows) - len(np.unique(copies))
    are_together = len(np.unique(copies * len(rows) + holdout.groups)) == len(rows) - repeated
    found = {"copies": repeated, "copies_share_a_group": are_together, "slices": None}
    if split is None:
        return found
    parts = np.full(len(rows), 2)
    parts[split.training], parts[split.held_out] = 0, 1
    slices = np.array_split(parts[holdout.moments.argsort(kind="stable")], min(_SLICES, len(rows)))
    return found | {"slices": [np.bincount(each, minlength=3).tolist() for each in slices]}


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
