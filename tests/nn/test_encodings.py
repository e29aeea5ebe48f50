"""Each scheme against a plain loop that is written from its formula."""

import itertools
import math

import pytest
import torch
from catalogue import lively
from torch.testing import assert_close

from permlab import SettingError, TooLongError
from permlab import nn as parts
from permlab.nn import Context

HEADS, WIDTH, LAYER = 6, 4, 1
POSITIONS = [0, 1, 2, 5, 9, 17, 33, 200]
LENGTH = len(POSITIONS)
SLOPES = [1 / 4, 1 / 16, 1 / 64, 1 / 256, 1 / 2, 1 / 8]


def context(causal=False):
    allowed = torch.ones(LENGTH, LENGTH, dtype=torch.bool).tril(0 if causal else LENGTH)
    return Context(torch.tensor([POSITIONS]), allowed[None, None], LAYER)


def random(*shape):
    return torch.randn(1, HEADS, LENGTH, *shape, dtype=torch.float64)


def every_pair():
    return itertools.product(range(HEADS), range(LENGTH), range(LENGTH))


def t5_bucket(offset, half=16, most=128):
    distance, exact = abs(offset), half // 2
    if distance >= exact:
        distance = min(
            half - 1, exact + math.floor(math.log(distance / exact) / math.log(most / exact) * (half - exact) + 1e-9)
        )
    return distance + half * (offset > 0)


def fire(pe, head, i, j, query):
    def psi(x):
        return math.log(abs(pe.log_rate[LAYER].exp() * x) + 1)

    threshold = pe.log_threshold[LAYER].exp()
    progress = psi(i - j) / psi(max(i, threshold)) if j <= i else -psi(j - i) / psi(max(j, threshold))
    return pe.networks[LAYER](torch.tensor([progress], dtype=torch.float64))[head]


BIASES = {
    "alibi": (parts.Alibi, lambda pe, head, i, j, query: -SLOPES[head] * abs(i - j)),
    "alibi_directed": (parts.DirectedAlibi, lambda pe, head, i, j, query: SLOPES[head] * (0.5 * (j < i) - abs(i - j))),
    "t5": (lambda: parts.T5Bias(HEADS), lambda pe, head, i, j, query: pe.table.weight[t5_bucket(j - i), head]),
    "kerple": (
        lambda: parts.Kerple(HEADS),
        lambda pe, head, i, j, query: -pe.log_power[head].exp() * math.log(1 + pe.log_rate[head].exp() * abs(i - j)),
    ),
    "fire": (lambda: parts.Fire(HEADS, 2), fire),
    "shaw": (
        lambda: parts.Shaw(HEADS * WIDTH, HEADS, 2, max_distance=3),
        lambda pe, head, i, j, query: query @ pe.keys[LAYER, 3 + max(-3, min(3, j - i))] / math.sqrt(WIDTH),
    ),
}


@pytest.mark.parametrize("name", BIASES)
@torch.no_grad()
def test_bias(name):
    make, formula = BIASES[name]
    pe, scores, query = lively(make()), random(LENGTH), random(WIDTH)
    bias = pe.encode_scores(scores, query, context()) - scores
    for head, i, j in every_pair():
        assert float(bias[0, head, i, j]) == pytest.approx(
            float(formula(pe, head, POSITIONS[i], POSITIONS[j], query[0, head, i])), abs=1e-10
        )


@torch.no_grad()
def test_shaws_values():
    pe, weights = lively(BIASES["shaw"][0]()), random(LENGTH).softmax(-1)
    expected = random(WIDTH)
    output = pe.encode_output(expected.clone(), weights, context())
    for head, i, j in every_pair():
        expected[0, head, i] += (
            weights[0, head, i, j] * pe.values[LAYER, 3 + max(-3, min(3, POSITIONS[j] - POSITIONS[i]))]
        )
    assert_close(output, expected)


@pytest.mark.parametrize("causal", [False, True])
@torch.no_grad()
def test_cope(causal):
    pe, scores, query = parts.Cope(HEADS * WIDTH, HEADS, max_count=3).double(), random(LENGTH), random(WIDTH)
    assert pe.encode_scores(scores, query, context(causal)).equal(scores)
    bias = lively(pe).encode_scores(scores, query, context(causal)) - scores
    for head, i, j in every_pair():
        if j <= i or not causal:
            count = min(
                3,
                sum(
                    float(scores[0, head, i, k].sigmoid()) for k in (range(j, i + 1) if j <= i else range(i + 1, j + 1))
                ),
            )
            table, share = pe.table[int(j > i)], count % 1
            vector = (1 - share) * table[math.floor(count)] + share * table[math.ceil(count)]
            assert float(bias[0, head, i, j]) == pytest.approx(float(query[0, head, i] @ vector), abs=1e-10)


@pytest.mark.parametrize("pairs", ["adjacent", "halves"])
def test_rope(pairs):
    query, key = random(WIDTH), random(WIDTH)
    for before, after in zip(
        (query, key), parts.Rope(HEADS * WIDTH, HEADS, pairs=pairs).encode_qk(query, key, context()), strict=True
    ):
        for i, k in itertools.product(range(LENGTH), range(WIDTH // 2)):
            columns = [2 * k, 2 * k + 1] if pairs == "adjacent" else [k, k + WIDTH // 2]
            angle = POSITIONS[i] * 10000 ** (-2 * k / WIDTH)
            turned = torch.view_as_complex(before[0, :, i, columns]) * complex(math.cos(angle), math.sin(angle))
            assert_close(after[0, :, i, columns], torch.view_as_real(turned), atol=1e-12, rtol=0)


def test_rope_keeps_far_positions_apart_in_bfloat16():
    ones, far = (
        torch.ones(1, 1, 2, 8, dtype=torch.bfloat16),
        Context(torch.tensor([[1000, 1001]]), torch.ones(1, 1, 2, 2).bool()),
    )
    turned, _ = parts.Rope(8, 1).encode_qk(ones, ones, far)
    assert_close(turned.double(), parts.Rope(8, 1).encode_qk(ones.double(), ones.double(), far)[0], atol=0.03, rtol=0)


@pytest.mark.parametrize("width", [6, 7])
def test_sinusoid(width):
    added = parts.Sinusoidal()(torch.zeros(1, LENGTH, width, dtype=torch.float64), torch.tensor([POSITIONS]))
    for i, column in itertools.product(range(LENGTH), range(width)):
        wave = math.cos if column % 2 else math.sin
        assert float(added[0, i, column]) == pytest.approx(
            wave(POSITIONS[i] / 10000 ** (column // 2 * 2 / width)), abs=1e-12
        )


def test_learned_table_and_its_end():
    pe = parts.Learned(4, 3)
    assert pe(torch.zeros(1, 2, 4), torch.tensor([[0, 2]]))[0].equal(pe.table.weight[[0, 2]])
    with pytest.raises(TooLongError, match=r"pe\.max_positions"):
        pe(torch.zeros(1, 1, 4), torch.tensor([[3]]))


def test_random_positions():
    positions, valid = parts.RandomPositions(50), torch.arange(8) < torch.tensor([[8], [5]])
    drawn = positions(valid)
    assert (drawn[0].diff() > 0).all() and drawn.max() < 50 and not drawn.equal(positions(valid))
    fixed = positions.eval()(valid)
    reloaded = parts.RandomPositions(50).eval()
    reloaded.load_state_dict(positions.state_dict())
    assert reloaded(valid[1:, :5]).equal(fixed[1:, :5])


def test_a_misspelt_hook_is_an_error():
    with pytest.raises(SettingError, match="encode_score is not a hook"):
        type("Mine", (parts.PositionalEncoding,), {"encode_score": lambda self: None})


def test_fires_segments_have_the_gradients_of_its_network():
    pe, positions = parts.Fire(heads=2, layers=1).double(), torch.arange(30)[None]
    later, offsets = torch.maximum(positions.T, positions), (positions.T - positions).double()
    rate, threshold = pe.log_rate.exp(), pe.log_threshold.exp()
    progress = offsets.sign() * (rate * offsets.abs()).log1p() / (rate * torch.maximum(later, threshold)).log1p()
    expected = pe.networks[0](progress[..., None]).permute(2, 0, 1)[None]
    found = pe.encode_bias(expected[..., :0], parts.Context(positions, torch.ones(1, 1, 1, 1, dtype=torch.bool)))
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(each.sin().sum(), list(pe.parameters())) for each in (found, expected)))
