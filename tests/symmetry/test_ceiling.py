import itertools
from collections import Counter, defaultdict

import numpy as np
import pytest

from permlab import Group
from permlab.symmetry.ceiling import TargetOutputs, ceiling

GROUPS = [
    *(Group.named(name, 4) for name in ("all", "trivial", "reversal", "cyclic", "dihedral")),
    Group(((0, 2), (1,), (3,))),
    Group(((0, 1), (2, 3)), ((2, 3, 0, 1),)),
]


@pytest.mark.parametrize("group", GROUPS, ids=lambda group: group.name)
@pytest.mark.parametrize("shape", [(4,), (4, 2)])
def test_against_orbits_that_are_listed(group, shape):
    source = np.random.default_rng(0)
    rows, labels = source.integers(2, size=(200, *shape)) / 2, source.integers(3, size=200).tolist()
    members = [list(order) for order in itertools.permutations(range(4)) if order in group]
    assert len(members) == group.order
    orbits = defaultdict(list)
    for row, label in zip(rows, labels, strict=True):
        orbits[frozenset(row[order].tobytes() for order in members)].append((row.tobytes(), label))
    best = sum(max(Counter(label for _, label in orbit).values()) for orbit in orbits.values())
    related = sum(len(orbit) for orbit in orbits.values() if len({row for row, _ in orbit}) > 1)
    votes = Counter(pair for orbit in orbits.values() for pair in orbit)
    seeing_all = sum(max(votes[row, label] for label in range(3)) for row in {row for row, _ in votes})
    assert ceiling(group, list(rows), labels) == (best / 200, related / 200, seeing_all / 200)


ROWS = [np.array(row) for row in ([1, 2], [2, 1], [1, 2, 3], [2, 1, 3])]


def test_only_named_groups_carry_over_to_other_lengths():
    assert ceiling(Group.named("all", 3), ROWS, [0, 1, 0, 1]) == (0.5, 1.0, 1.0)
    assert ceiling(Group(((0, 1), (2,))), ROWS, [0, 1, 0, 1]) == (0.75, 0.5, 1.0)


def test_a_length_at_which_the_model_does_see_order_is_not_capped():
    outputs = np.array([[1.0, 0], [0, 1], [1, 0], [1, 0]])
    found = ceiling(Group.named("all", 3), ROWS, [0, 1, 0, 1], TargetOutputs(outputs.argmax(1), outputs))
    assert (found.accuracy, found.informative) == (0.75, False)


def test_a_near_tie_that_rounding_flips_does_not_move_the_ceiling():
    outputs = np.array([[1, 1 + 1e-7], [1 + 1e-7, 1], [1, 0], [1, 0]])
    assert ceiling(Group.named("all", 3), ROWS, [0, 1, 0, 1], TargetOutputs(outputs.argmax(1), outputs)) == (
        0.5,
        1.0,
        1.0,
    )
