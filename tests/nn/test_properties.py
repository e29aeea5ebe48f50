"""What must hold for every combination of PE, positions, mask and pooling."""

import itertools

import pytest
import torch
from catalogue import COUNTED_POSITIONS, each_pe_with, lively, model_of, options
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from permlab import Spec

EXACT = {"atol": 1e-10, "rtol": 1e-10}
seeds = st.integers(0, 2**31)
lengths = st.lists(st.integers(1, 9), min_size=2, max_size=4)
SPECS = [Spec(outputs=3, max_length=12, **shape) for shape in ({"vocab_size": 20}, {"fields": (3, 5)}, {"features": 2})]


def rows_for(spec, rows, length):
    if spec.features:
        return torch.randn(rows, length, 2, dtype=torch.float64)
    return torch.randint(3, (rows, length, 2)) if spec.fields else torch.randint(20, (rows, length))


def check_rows_stand_alone(model, sizes):
    inputs = rows_for(model.spec, len(sizes), 10)
    valid = (torch.arange(10) < torch.tensor(sizes)[:, None]).gather(1, torch.rand(len(sizes), 10).argsort(1))
    inputs[~valid] = torch.nan if model.spec.features else 10**6
    together = model(inputs, valid)
    for row, real, output in zip(inputs, valid, together, strict=True):
        assert_close(model(row[real][None])[0], output, **EXACT)
    together.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.grad is not None)
    return inputs, valid, together


POOLS = options("pool")
COMBINATIONS = [  # every PE under every mask, and every pooling under every mask
    *(
        pytest.param(*pair.values, pool, marks=pair.marks)
        for pair, pool in zip(each_pe_with(options("mask")), itertools.cycle(POOLS))
    ),
    *(("alibi", mask, pool) for mask in options("mask") for pool in POOLS),
]


@pytest.mark.parametrize(("pe", "mask", "pool"), COMBINATIONS)
@settings(max_examples=5)
@given(seed=seeds, sizes=lengths, spec=st.sampled_from(SPECS), positions=st.sampled_from(COUNTED_POSITIONS))
def test_padding_batch_and_mode_change_nothing(pe, mask, pool, seed, sizes, spec, positions):
    model = lively(model_of(spec, seed, pe=pe, mask=mask, pool=pool, positions=positions, width=12, heads=3))
    inputs, valid, evaluated = check_rows_stand_alone(model, sizes)
    if positions == "index":
        assert_close(model.train()(inputs, valid), evaluated, **EXACT)


SET_MODELS = [
    *(
        {"model": model, "pool": pool}
        for model in ("transformer", "deepsets")
        for pool in options("pool")
        if pool != "last" and (model, pool) != ("deepsets", "cls")
    ),
    {"model": "set_transformer"},
    {"model": "set_transformer", "inducing_points": 3},
]


@pytest.mark.parametrize("choices", SET_MODELS, ids=str)
@settings(max_examples=5)
@given(seed=seeds, sizes=lengths, spec=st.sampled_from(SPECS))
def test_set_models_ignore_order_and_padding(choices, seed, sizes, spec):
    model = lively(model_of(spec, seed, **choices))
    check_rows_stand_alone(model, sizes)
    inputs = rows_for(spec, 2, 9)
    assert_close(model(inputs[:, torch.randperm(9)]), model(inputs), **EXACT)


def states(model, tokens):
    return list(model.model.trace(tokens, torch.ones_like(tokens, dtype=torch.bool)))[-1][0]


@settings(max_examples=25)
@given(seed=seeds, order=st.integers(2, 12).flatmap(lambda length: st.permutations(range(length))))
def test_equivariance_without_an_encoding(seed, order):
    model, tokens = lively(model_of(seed=seed)), torch.randint(20, (3, len(order)))
    assert_close(states(model, tokens[:, order]), states(model, tokens)[:, order], atol=1e-12, rtol=0)


@pytest.mark.parametrize("positions", COUNTED_POSITIONS)
@pytest.mark.parametrize("pe", [pe for pe in options("pe") if pe != "convolution"])  # which is centred
@settings(max_examples=4)
@given(seed=seeds, cut=st.integers(1, 9))
def test_causality(pe, positions, seed, cut):
    model, tokens = (lively(model_of(seed=seed, pe=pe, positions=positions, mask="causal")), torch.randint(20, (2, 10)))
    changed = torch.cat([tokens[:, :cut], (tokens[:, cut:] + 1) % 20], 1)
    assert_close(states(model, changed)[:, :cut], states(model, tokens)[:, :cut], **EXACT)
    assert not torch.allclose(states(model, changed)[:, cut], states(model, tokens)[:, cut])


@pytest.mark.parametrize("pool", options("pool"))
def test_an_empty_row_spreads_no_nan(pool):
    valid = torch.tensor([[True] * 4, [False] * 4])
    assert model_of(pe="alibi", mask="window", pool=pool)(torch.randint(20, (2, 4)), valid).isfinite().all()


@pytest.mark.parametrize("pe", options("pe"))
def test_equal_seeds_give_equal_shared_weights(pe):
    plain, other = model_of().state_dict(), model_of(pe=pe, pool="deepsets").state_dict()
    assert all(value.equal(other[name]) for name, value in plain.items())
    assert not plain["model.head.weight"].equal(model_of(seed=1).state_dict()["model.head.weight"])
