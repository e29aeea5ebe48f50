"""Rows that show a reader which order matters."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from permlab.data.files.dataset import Dataset
from permlab.data.rows import Rows
from permlab.verdict.pattern_kinds import places_of
from permlab.verdict.patterns import Pattern

_MOST_PAIRS = 5
_MOST_ELEMENTS = 100  # that are shown of a row
_ROWS_FOR_A_PATTERN = 2  # with it, and again without


def _elements(rows: Rows, row: int, places: np.ndarray) -> list[str]:
    chosen, tokens = rows.starts[row] + places, rows.tokens or []
    columns = [] if rows.codes is None else [[tokens[code] for code in field] for field in rows.codes[chosen].T]
    columns += [] if rows.values is None else [[f"{each:.3g}" for each in channel] for channel in rows.values[chosen].T]
    return list(map(",".join, zip(*columns, strict=True)))


def _example(dataset: Dataset, row: int, marked: Sequence[int] = ()) -> dict[str, Any]:
    """A long row keeps its start, or what lies nearest to the `marked` positions. `marks` are spans of its text."""
    rows, gap = dataset.rows, "" if dataset.schema.layout.tokens == "chars" else " "
    distances = np.abs(np.arange(rows.lengths[row])[:, None] - (list(marked) or [0])).min(1)
    places = np.sort(distances.argsort(kind="stable")[:_MOST_ELEMENTS])
    text, marks = f"({_elements(rows.static, row, np.arange(1))[0]}) " if rows.static else "", []
    for place, step, element in zip(places, np.diff(places, prepend=-1), _elements(rows, row, places), strict=True):
        text += " … " if step > 1 else gap if place else ""
        if place in marked:
            marks.append([len(text), len(text) + len(element)])
        text += element
    text += " …" if places[-1] + 1 < rows.lengths[row] else ""
    label = rows.classes[rows.targets[row]] if rows.classes else f"{rows.targets[row]:.6g}"
    return {"place": rows.lines.place(row), "text": text, "label": label, "marks": marks}


def rows_with(dataset: Dataset, pattern: Pattern) -> list[dict[str, Any]]:
    """The first rows that have the pattern, and then the first that hold its elements in another way.

    Among classes, the former have the pattern's label and the latter do not.
    """
    rows, codes = dataset.rows, np.asarray(dataset.rows.codes)[:, pattern.field]
    elements = list(map((rows.tokens or []).index, pattern.elements))
    examples: dict[bool, list[dict[str, Any]]] = {True: [], False: []}
    holders = reduce(np.intersect1d, (np.unique(rows.owner[codes == element]) for element in elements))
    for row in holders.tolist():
        own = codes[rows.starts[row] : rows.lasts[row] + 1]
        marked = places_of(pattern.kind, elements, pattern.place, own)
        has_it = bool(marked)
        is_typical = not rows.classes or has_it == (dataset.labels[rows.targets[row]] == pattern.label)
        if is_typical and len(examples[has_it]) < _ROWS_FOR_A_PATTERN:
            marked = marked or np.flatnonzero(np.isin(own, elements)).tolist()
            examples[has_it].append(_example(dataset, row, marked) | {"has_pattern": has_it})
        if sum(map(len, examples.values())) == 2 * _ROWS_FOR_A_PATTERN:
            break
    return examples[True] + examples[False]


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
