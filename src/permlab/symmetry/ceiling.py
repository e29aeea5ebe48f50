"""The best accuracy that a group of symmetries allows on a test set."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from permlab.symmetry.groups import Group

# Past this, only the blocks are used. A smaller group gives a higher ceiling, which is still a ceiling.
_MOST_BLOCK_MOVES = 10_000
_ROUNDING, _FAINT = 1e-5, 1e-3  # gaps between outputs, as shares of the largest output


class Ceiling(NamedTuple):
    accuracy: float
    related_share: float  # targets that the group maps onto a different one of the set
    seeing_all: float  # the ceiling with no blindness, which is below 1 if identical rows differ in label

    @property
    def informative(self) -> bool:
        """With few related rows the ceiling is near 1 whatever a model can really reach."""
        return self.related_share > 0.5


class Answers(NamedTuple):
    """What a model gave for each scored target."""

    classes: np.ndarray
    signatures: np.ndarray  # (targets, some): equal where the outputs are


def ceiling(
    group: Group,
    rows: Sequence[np.ndarray],
    labels: Sequence[int] | np.ndarray,
    answers: Answers | None = None,
    longest: float = math.inf,
    places: Sequence[np.ndarray] | None = None,
) -> Ceiling:
    """Collect the targets that `group` maps onto each other, and count the most common label of each collection.

    A target is a row, or if each row's scored `places` are given, a row and a place. `rows` have no padding. A named
    group is carried over to other lengths, up to `longest`. If the model's `answers` show it to tell related targets
    apart at some length, only equal ones are collected at that length.
    """
    owners = np.repeat(np.arange(len(rows)), 1 if places is None else list(map(len, places)))
    lengths, labels = np.array(list(map(len, rows))), np.asarray(labels)
    every_place = None if places is None else np.concatenate(places)
    best = related = best_seeing_all = 0
    for length in np.unique(lengths[owners]).tolist():
        indices, targets = np.flatnonzero(lengths == length), np.flatnonzero(lengths[owners] == length)
        elements = _numbered(np.stack([rows[index] for index in indices.tolist()]))
        marked = indices.searchsorted(owners[targets]), None if every_place is None else every_place[targets]
        name = group.name if length <= longest else "trivial"
        collections = _collect(group if length == group.length else Group.named(name, length), elements, *marked)
        copies = _collect(Group.named("trivial", length), elements, *marked)
        if answers is not None and not _agree(collections, Answers(*(part[targets] for part in answers))):
            collections = copies
        best += _with_commonest_label(collections, labels[targets])
        best_seeing_all += _with_commonest_label(copies, labels[targets])
        related += int((np.bincount(collections)[collections] > np.bincount(copies)[copies]).sum())
    return Ceiling(best / len(labels), related / len(labels), best_seeing_all / len(labels))


def _with_commonest_label(collections: np.ndarray, labels: np.ndarray) -> int:
    """How many targets have the commonest label of their collection."""
    votes, counts = np.unique(np.column_stack([collections, labels]), axis=0, return_counts=True)
    return int(np.maximum.reduceat(counts, np.unique(votes[:, 0], return_index=True)[1]).sum())


def _numbered(rows: np.ndarray) -> np.ndarray:
    """(rows, length): one number for each distinct element, also where an element is a vector."""
    elements = np.ascontiguousarray(rows.reshape(rows.shape[0] * rows.shape[1], -1) + 0)  # + 0 makes −0.0 into 0.0
    whole = elements[:, 0] if elements.shape[1] == 1 else elements.view(f"V{elements.strides[0]}")[:, 0]
    return np.unique(whole, return_inverse=True)[1].reshape(rows.shape[:2])


def _collect(group: Group, elements: np.ndarray, owners: np.ndarray, places: np.ndarray | None) -> np.ndarray:
    """A number for each target, by its smallest form under every move of the blocks.

    A form is the row's (block, element) pairs, sorted, and then the pair at the target's place.
    """
    moving = group if group.block_move_count <= _MOST_BLOCK_MOVES else Group(group.blocks)
    smallest: list[tuple[bytes, int]] = []
    for move in moving.block_moves():
        pairs = np.array(move)[group.block_of] * (elements.max() + 1) + elements
        whole = [row.tobytes() for row in np.sort(pairs, axis=1)]
        own = np.zeros_like(owners) if places is None else pairs[owners, places]
        forms = list(zip(map(whole.__getitem__, owners.tolist()), own.tolist(), strict=True))
        smallest = list(map(min, smallest, forms)) if smallest else forms
    numbers: dict[tuple[bytes, int], int] = {}
    return np.array([numbers.setdefault(form, len(numbers)) for form in smallest])


def _agree(collections: np.ndarray, answers: Answers) -> bool:
    firsts = np.unique(collections, return_index=True)[1][collections]
    size = max(1, np.abs(answers.signatures).max())
    gaps = np.abs(answers.signatures - answers.signatures[firsts]).max(1)
    # Rounding can flip a near tie, and that says nothing of what the model sees.
    return bool((gaps <= np.where(answers.classes != answers.classes[firsts], _ROUNDING, _FAINT) * size).all())
