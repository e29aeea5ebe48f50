"""The audit against groups that are known from theory."""

import itertools
import math

import pytest
import torch
from torch import nn

import permlab
from permlab import Spec
from permlab.nn import (
    Alibi,
    Learned,
    Predictor,
    Rope,
    Sinusoidal,
    T5Bias,
    Transformer,
    causal_mask,
    full_mask,
    last_pool,
    max_pool,
    mean_pool,
    window_mask,
)
from permlab.symmetry.audit.auditing import holds_untrained

ENCODINGS = {
    "none": lambda length: None,
    "sinusoidal": lambda length: Sinusoidal(),
    "learned": lambda length: Learned(32, length),
    "rope": lambda length: Rope(32, 4),
    "t5": lambda length: T5Bias(4),
    "alibi": lambda length: Alibi(),
}
# layers, pooling, mask, then the group without a PE and with ALiBi; the other PEs leave the trivial one
TABLE = [
    (2, mean_pool, full_mask, "all", "reversal"),
    (2, mean_pool, causal_mask, "trivial", "trivial"),
    (2, mean_pool, window_mask, "reversal", "reversal"),
    (1, last_pool, causal_mask, "blocks", "trivial"),
    (2, last_pool, causal_mask, "trivial", "trivial"),
    (2, max_pool, window_mask, "reversal", "reversal"),
]


def transformer(length, pe="none", **parts):
    spec = Spec(outputs=2, max_length=length, vocab_size=20)
    return Predictor(Transformer(spec, pe=ENCODINGS[pe](length), **parts), spec)


@pytest.mark.parametrize("length", [6, 9])
@pytest.mark.parametrize("pe", ENCODINGS)
@pytest.mark.parametrize(("layers", "pool", "mask", "plain", "alibi"), TABLE)
def test_reference_table(length, pe, layers, pool, mask, plain, alibi):
    model = transformer(length, pe, layers=layers, pool=pool, mask=mask)
    report = permlab.audit(model, torch.randint(20, (2, length)))
    name = {"none": plain, "alibi": alibi}.get(pe, "trivial")
    orders = {"all": math.factorial(length), "blocks": math.factorial(length - 1), "reversal": 2, "trivial": 1}
    assert (report.group.name, report.group.order, report.decided) == (name, orders[name], True)
    assert (report.kind, report.exhaustive, report.faults) == ("invariant", length == 6, [])
    assert (report.counterexample is None) == (name == "all")


def neighbours(x, shift):
    return (x + 2 * x.roll(shift, 1)).tanh().sum(1)


def chunked(x):
    return x.unflatten(1, (-1, 2)).sum(2).tanh().sum(1)


def alternating(x):
    first, second = torch.triu_indices(x.shape[1], x.shape[1], 1)
    return (x[:, first] - x[:, second]).sign().prod(1)


SHAPES = {
    "all": (lambda x: x.tanh().sum(1), math.factorial),
    "trivial": (lambda x: (x + torch.linspace(0, 1, x.shape[1])[:, None]).tanh().sum(1), lambda n: 1),
    "reversal": (lambda x: (x[:, 1:] * x[:, :-1]).tanh().sum(1), lambda n: 2),
    "cyclic": (lambda x: neighbours(x, 1), lambda n: n),
    "dihedral": (lambda x: neighbours(x, 1) + neighbours(x, -1), lambda n: 2 * n),
    "blocks": (lambda x: x[:, ::2].sum(1) + x[:, 1::2].tanh().sum(1), lambda n: math.factorial(n // 2) ** 2),
    "other": (chunked, lambda n: 2 ** (n // 2) * math.factorial(n // 2)),
}


@pytest.mark.parametrize("length", [6, 8, 12, 40])
@pytest.mark.parametrize("name", SHAPES)
def test_each_group_name(name, length):
    function, order = SHAPES[name]
    report = permlab.audit(function, torch.randn(3, length, 4))
    assert (report.group.name, report.group.order, report.decided) == (name, order(length), True)


@pytest.mark.parametrize("name", SHAPES)
def test_members_are_those_that_a_plain_loop_finds(name):
    function, x = SHAPES[name][0], torch.randn(4, 6, 3, dtype=torch.float64)
    group = permlab.audit(function, x).group
    for order in itertools.permutations(range(6)):
        assert (order in group) == torch.allclose(function(x[:, order]), function(x), atol=1e-12, rtol=0)


@pytest.mark.parametrize("length", [5, 9])
def test_even_permutations(length):
    group = permlab.audit(alternating, torch.randn(2, length)).group
    assert (group.name, group.order) == ("other", math.factorial(length) // 2)


def test_one_far_swap_is_found():
    weights = torch.randn(30)
    weights[23] = weights[4]
    group = permlab.audit(lambda x: x @ weights, torch.randn(2, 30)).group
    assert (group.name, [block for block in group.blocks if len(block) > 1]) == ("blocks", [(4, 23)])


@pytest.mark.parametrize("name", ["all", "trivial", "reversal", "blocks"])
def test_forward_passes_grow_about_linearly(name):
    short, long = (permlab.audit(SHAPES[name][0], torch.randn(2, n, 4)).forward_passes for n in (64, 256))
    assert long < 6 * short


def test_counterexample_shows_on_the_example_and_the_culprit_is_named():
    example = torch.randint(20, (2, 10))
    for model, culprit in [
        (transformer(10, "learned"), "model.encoder.pe"),
        (transformer(10, "rope"), "model.encoder.layers.0.attention"),
        (transformer(10, mask=causal_mask), "model.encoder.layers.0.attention"),
    ]:
        report = permlab.audit(model, example)
        assert report.broken_at == culprit
        assert not torch.allclose(model(example[:, report.counterexample]), model(example), atol=1e-6)
    assert permlab.audit(transformer(10), example).broken_at is None


def test_a_zeroed_table_is_not_the_architecture():
    example = torch.randint(20, (2, 10))
    zeroed = transformer(10, "learned")
    nn.init.zeros_(zeroed.model.encoder.pe.table.weight)
    group = permlab.audit(zeroed, example).group
    assert group.name == "all"
    assert not holds_untrained(zeroed, example, group)
    assert holds_untrained(transformer(10), example, group)
    assert not zeroed.model.encoder.pe.table.weight.any()


def test_complex_inputs_are_audited():
    example = torch.randn(2, 5, 3, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
    assert permlab.audit(lambda x: x.sum(1), example).group.name == "all"
    assert permlab.audit(lambda x: x.diff(dim=1).abs().sum(1), example).group.name == "reversal"
