"""The ceiling: the best accuracy on a test set that any model with a given symmetry group can reach.

A target is what gets one label: a row, or one position of a row. An orbit is a set of targets that the group maps onto
each other. The model gives all targets of an orbit the same answer, so at best it gets the most common label right.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from permlab.symmetry.groups import Group

# With more, only the blocks are used. A smaller group gives a higher ceiling, which is still a valid bound.
_MAX_BLOCK_MOVES = 10_000

# How far the outputs of one orbit may differ, as a share of the largest output. Rounding can flip a near tie between
# classes, so even another class is allowed if the difference is tiny.
_TOLERANCE = 1e-3
_TOLERANCE_FOR_OTHER_CLASS = 1e-5


class Ceiling(NamedTuple):
    """A ceiling, and what is needed to interpret it.

    Attributes:
        accuracy: The best accuracy that the group allows.
        related_share: The share of targets that the group maps onto a different target of the test set.
        seeing_all: The ceiling of a model that sees every reordering. It is below 1 if equal rows differ in label.
    """

    accuracy: float
    related_share: float
    seeing_all: float

    @property
    def informative(self) -> bool:
        """False if most targets are alone in their orbit. The ceiling is then near 1, whatever a model can reach."""
        return self.related_share > 0.5


class TargetOutputs(NamedTuple):
    """What a model gave for each target.

    Attributes:
        classes: The predicted classes.
        signatures: A (targets, features) summary of the outputs, which is equal where they are equal.
    """

    classes: np.ndarray
    signatures: np.ndarray


def ceiling(
    group: Group,
    rows: Sequence[np.ndarray],
    labels: Sequence[int] | np.ndarray,
    answers: TargetOutputs | None = None,
    longest: float = math.inf,
    positions: Sequence[np.ndarray] | None = None,
) -> Ceiling:
    """Return the ceiling that `group` sets on a test set.

    Args:
        group: The model's symmetry group. For rows of other lengths, the group of the same name is used.
        rows: The test rows, without padding.
        labels: The label of each target.
        answers: The model's answers. At a length where they differ within an orbit, the group is not applied.
        longest: The greatest length at which the group is known to hold.
        positions: The scored positions of each row, if positions are the targets.
    """
    labels = np.asarray(labels)
    lengths = np.array(list(map(len, rows)))
    row_of_target = np.repeat(range(len(rows)), 1 if positions is None else list(map(len, positions)))
    length_of_target = lengths[row_of_target]
    position_of_target = None if positions is None else np.concatenate(positions)

    correct = related = correct_seeing_all = 0
    for length in np.unique(length_of_target).tolist():
        row_indices = np.flatnonzero(lengths == length)
        is_target = length_of_target == length
        elements = _element_ids(np.stack([rows[index] for index in row_indices.tolist()]))
        target_rows = row_indices.searchsorted(row_of_target[is_target])
        target_positions = None if position_of_target is None else position_of_target[is_target]
        group_at_length = group
        if length != group.length:
            group_at_length = Group.named(group.name if length <= longest else "trivial", length)

        orbits = _orbit_ids(group_at_length, elements, target_rows, target_positions)
        duplicates = _orbit_ids(Group.named("trivial", length), elements, target_rows, target_positions)
        if answers and not _agree(orbits, *(values[is_target] for values in answers)):
            orbits = duplicates
        correct += _majority_count(orbits, labels[is_target])
        correct_seeing_all += _majority_count(duplicates, labels[is_target])
        related += int((np.bincount(orbits)[orbits] > np.bincount(duplicates)[duplicates]).sum())
    total = len(labels)
    return Ceiling(correct / total, related / total, correct_seeing_all / total)


def _element_ids(rows: np.ndarray) -> np.ndarray:
    """Return a (rows, length) array with one number for each distinct element, which may be a vector."""
    count, length, *_ = rows.shape
    elements = np.ascontiguousarray(rows.reshape(count * length, -1) + 0)  # + 0 turns −0.0 into 0.0
    if elements.shape[1] > 1:  # comparing each vector as raw bytes is much faster than np.unique(axis=0)
        elements = elements.view(f"V{elements.strides[0]}")
    return np.unique(elements, return_inverse=True)[1].reshape(count, length)


def _orbit_ids(group: Group, elements: np.ndarray, rows: np.ndarray, positions: np.ndarray | None) -> np.ndarray:
    """Number the orbits, and return each target's number. Target k is in row `rows[k]`, at `positions[k]`.

    A target's key is its row's sorted (block, element) pairs, and the pair at its position. Two targets are in one
    orbit if they have the same smallest key over all moves of whole blocks.
    """
    if group.block_move_count > _MAX_BLOCK_MOVES:
        group = Group(group.blocks)
    smallest: list[tuple[bytes, int]] = []
    for move in group.block_moves():
        pairs = np.array(move)[group.block_of] * (elements.max() + 1) + elements
        row_keys = [row.tobytes() for row in np.sort(pairs)]
        own_pairs = np.zeros_like(rows) if positions is None else pairs[rows, positions]
        keys = list(zip(map(row_keys.__getitem__, rows.tolist()), own_pairs.tolist(), strict=True))
        smallest = list(map(min, smallest, keys)) if smallest else keys
    ids: dict[tuple[bytes, int], int] = {}
    return np.array([ids.setdefault(key, len(ids)) for key in smallest])


def _majority_count(orbits: np.ndarray, labels: np.ndarray) -> int:
    """Return how many targets have the most common label of their orbit."""
    pairs, counts = np.unique(np.column_stack([orbits, labels]), axis=0, return_counts=True)
    _, starts = np.unique(pairs[:, 0], return_index=True)
    return int(np.maximum.reduceat(counts, starts).sum())


def _agree(orbits: np.ndarray, classes: np.ndarray, signatures: np.ndarray) -> bool:
    """Return True if the model gave each target the same answer as the first target of its orbit."""
    first = np.unique(orbits, return_index=True)[1][orbits]
    differences = abs(signatures - signatures[first]).max(1)
    tolerances = np.where(classes == classes[first], _TOLERANCE, _TOLERANCE_FOR_OTHER_CLASS)
    return bool((differences <= tolerances * max(1, abs(signatures).max())).all())
