"""The best accuracy that a group of symmetries allows on a test set."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from permlab.symmetry.groups import Group

# Past this, only the blocks are used. A smaller group gives a higher ceiling, which is still a ceiling.
_MOST_BLOCK_MOVES = 10_000
_ROUNDING, _FAINT = 1e-5, 1e-3  # gaps between outputs, as shares of the largest output


class Ceiling(NamedTuple):
    accuracy: float
    related_share: float  # rows that the group maps onto a different row of the set

    @property
    def informative(self) -> bool:
        """With few related rows the ceiling is near 1 whatever a model can really reach."""
        return self.related_share > 0.5


def ceiling(
    group: Group,
    rows: Sequence[np.ndarray],
    labels: Sequence[int],
    outputs: np.ndarray | None = None,
    longest: float = math.inf,
) -> Ceiling:
    """Collect the rows that `group` maps onto each other, and count the most common label of each collection.

    `rows` have no padding. A named group is carried over to other lengths, up to `longest`. If the model's
    `outputs` show it to tell related rows apart at some length, only equal rows are collected at that length.
    """
    by_length = defaultdict(list)
    for index, row in enumerate(rows):
        by_length[len(row)].append(index)
    best = related = 0
    for length, indices in by_length.items():
        elements = _numbered(np.stack([rows[index] for index in indices]))
        name = group.name if length <= longest else "trivial"
        acting = group if length == group.length else Group.named(name, length)
        collections = _collect(acting, elements)
        if outputs is not None and not _agree(collections, outputs[indices]):
            collections = _collect(Group.named("trivial", length), elements)
        for members in collections:
            best += max(Counter(labels[indices[member]] for member in members).values())
            related += len(members) * (len({elements[member].tobytes() for member in members}) > 1)
    return Ceiling(best / len(rows), related / len(rows))


def _numbered(rows: np.ndarray) -> np.ndarray:
    """(rows, length): one number for each distinct element, also where an element is a vector."""
    elements = np.ascontiguousarray(rows.reshape(rows.shape[0] * rows.shape[1], -1) + 0)  # + 0 makes −0.0 into 0.0
    whole = elements[:, 0] if elements.shape[1] == 1 else elements.view(f"V{elements.strides[0]}")[:, 0]
    return np.unique(whole, return_inverse=True)[1].reshape(rows.shape[:2])


def _collect(group: Group, elements: np.ndarray) -> list[list[int]]:
    """Group the rows by their smallest form: (block, element) pairs, sorted, under every move of the blocks."""
    moving = group if group.block_move_count <= _MOST_BLOCK_MOVES else Group(group.blocks)
    smallest: list[bytes] = []
    for move in moving.block_moves():
        pairs = np.sort(np.array(move)[group.block_of] * (elements.max() + 1) + elements, axis=1)
        forms = [row.tobytes() for row in pairs]
        smallest = list(map(min, smallest, forms)) if smallest else forms
    collections = defaultdict(list)
    for index, form in enumerate(smallest):
        collections[form].append(index)
    return list(collections.values())


def _agree(collections: list[list[int]], outputs: np.ndarray) -> bool:
    members = [member for collection in collections for member in collection]
    firsts = [collection[0] for collection in collections for _ in collection]
    size = max(1, np.abs(outputs).max())
    gaps = np.abs(outputs[members] - outputs[firsts]).max(1)
    flipped = outputs[members].argmax(1) != outputs[firsts].argmax(1)
    # Rounding can flip a near tie, and that says nothing of what the model sees.
    return bool((gaps <= np.where(flipped, _ROUNDING, _FAINT) * size).all())
