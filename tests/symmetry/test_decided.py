"""A group is decided only when there is no larger one."""

import math
import runpy

import numpy as np
import pytest
import torch
from lab import ROOT

from permlab import SettingError, audit, reorder
from permlab.testing import assert_order_sensitive

KNOWN = runpy.run_path(str(ROOT / "benchmarks" / "groups.py"))


@pytest.mark.parametrize("seed", range(10_000, 10_018))
def test_groups_that_are_known_by_construction(seed):
    _, model, example, truth = KNOWN["case"](seed)
    assert KNOWN["judged"](audit(model, example, seed=seed), truth) == "decided"


def by_distance(height, width):
    positions = torch.cartesian_prod(torch.arange(height), torch.arange(width)).float()
    return lambda x: ((x @ x.mT - torch.cdist(positions, positions)).softmax(-1) @ x).tanh()


def moving(x, order):
    assert sorted(order) == list(range(len(order)))
    return x[:, order]


@pytest.mark.parametrize(("shape", "order"), [((4, 4), 8), ((3, 5), 4)])
def test_a_grids_symmetries(shape, order):
    model, example = by_distance(*shape), torch.randn(2, shape[0] * shape[1], 3)
    for options in ({}, {"grid": shape}):
        report = audit(model, example, **options)
        assert (report.group.order, report.outcome, report.decided, report.untried) == (order, "decided", True, [])
    assert f"blind to {order - 1} of the grid's" in str(report)
    report = audit(model, example, reorder=moving, length=example.shape[1], grid=shape)
    assert (report.group.order, report.decided, report.sees_order) == (order, False, True)
    assert "at least other" in str(report) and report.untried
    with pytest.raises(SettingError, match="has 9 positions"):
        audit(model, example, grid=(3, 3))


def test_patches_can_be_painted():
    model = by_distance(3, 3)
    report = audit(
        lambda image: model(torch.nn.functional.unfold(image, 2, stride=2).mT).mean(1),
        torch.randn(1, 1, 6, 6),
        reorder=reorder.patches(2),
    )
    assert (report.group.order, report.decided) == (8, True)


def test_strict_asks_only_that_all_that_were_tried_are_seen():
    options = {"strict": True, "reorder": moving, "length": 12}
    report = assert_order_sensitive(lambda x: x.cumsum(1).sin().sum(1), torch.randn(2, 12), **options)
    assert report.outcome == "at least"
    with pytest.raises(AssertionError, match="does not see"):
        assert_order_sensitive(lambda x: x.diff().abs().sum(1), torch.randn(2, 12), **options)


def test_one_number_for_each_element_of_a_model_that_takes_one_length():
    neighbour = torch.tensor([4, 7, 0, 8, 6, 1, 3, 2, 5])  # a ring through the positions
    report = audit(lambda x: (x + 2 * x[:, neighbour]).tanh(), torch.randn(2, 9))
    assert (report.kind, report.group.order, report.decided) == ("equivariant", 9, True)


def sorted_edges(x, edge_index, strength=0):
    """It gives its edges in their own order, each with a value."""
    x = x + strength * torch.arange(len(x))[:, None]
    edge_index = edge_index[:, (edge_index[0] * len(x) + edge_index[1]).argsort()]
    values = (x[edge_index[0]] * x[edge_index[1]]).sum(1).tanh()
    return x.index_add(0, edge_index[1], values[:, None] * x[edge_index[0]]), (edge_index, values)


@pytest.mark.parametrize("nodes", [5, 12])
def test_a_value_for_each_edge_is_no_evidence_of_seeing_order(nodes):
    example, edges = {"x": torch.randn(nodes, 3), "edge_index": torch.randint(nodes, (2, 29))}, reorder.edges()
    report = audit(sorted_edges, example, reorder=edges)
    assert (report.group.name, report.decided, report.sees_order) == ("all", True, False) and "unknown" in str(report)
    for only in (lambda **graph: sorted_edges(**graph)[1][1], lambda **graph: sorted_edges(**graph)[1]):
        report = audit(only, example, reorder=edges)
        assert (report.outcome, report.sees_order, report.counterexample) == ("unread", None, None)
    assert audit(lambda **graph: sorted_edges(**graph, strength=0.1), example, reorder=edges).sees_order


def test_a_value_for_each_pair_is_none_either():
    def pairs(x):
        first, second = torch.triu_indices(x.shape[1], x.shape[1], 1)
        return (x[:, first] * x[:, second]).sum(2)

    example = torch.randn(2, 9, 3)
    assert audit(pairs, example).sees_order is None
    assert audit(lambda x: (x.sum(1), pairs(x)), example).sees_order is False
    assert audit(lambda x: pairs(x.cumsum(1)), example).sees_order


@pytest.mark.parametrize(
    ("model", "order"),
    [
        (lambda x: x.sort(1)[0], math.factorial(12)),
        (lambda x: torch.fft.fft(x).abs(), 24),
        (lambda x: torch.fft.rfft(x).abs(), 24),
        (lambda x: x.view(-1, 6, 2).sort(2)[0].flatten(1), 2**6),
    ],
)
def test_an_output_that_is_as_long_as_the_row_and_stays(model, order):
    report = audit(model, torch.randn(4, 12))
    assert (report.kind, report.group.order, report.decided) == ("invariant", order, True)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("pool", [torch.amax, torch.amin])
def test_positions_that_seldom_hold_the_extreme(pool, seed):
    example = torch.linspace(-3, 3, 80).view(2, 40)[:, torch.randperm(40)]
    assert audit(lambda x: pool(x + torch.linspace(0, 3, 40), 1), example, seed=np.int64(seed)).group.order == 1


def test_an_index_of_a_node_follows_it():
    graph = {"x": torch.randn(9, 3), "edge_index": torch.randint(9, (2, 20)), "root_index": torch.tensor([2])}
    report = audit(lambda root_index, **rest: sorted_edges(**rest)[0][root_index], graph, reorder=reorder.edges())
    assert (report.group.name, report.decided) == ("all", True)


def test_a_budget_keeps_what_was_found():
    report = audit(lambda x: x.diff().abs().sum(1), torch.randn(2, 200), max_calls=150)
    assert (report.outcome, report.group.name) == ("cut short", "reversal")


def test_a_model_that_seldom_sees_order_is_not_said_to_see_every_reordering():
    def seldom(x):
        coincidences = ((x[:, 0] - x[:, 1]).abs() < 0.002) * 1.0 + ((x[:, 2] - 2 * x[:, 5]).abs() < 0.002)
        return x.sum(1) + coincidences + 0.3 * (x.diff().abs() < 0.0004).sum(1)

    torch.manual_seed(1)
    example = torch.randn(2, 9)
    report = assert_order_sensitive(seldom, example)
    assert (report.outcome, report.group.name, report.sentence) == ("at least", "trivial", "The model sees order.")
    with pytest.raises(AssertionError, match="could not show that the model sees every reordering"):
        assert_order_sensitive(seldom, example, strict=True)
