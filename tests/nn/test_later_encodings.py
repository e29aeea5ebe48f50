"""The schemes that use the later hooks, and RoPE's options: whole attention weights against plain loops."""

import cmath
import itertools
import math
import re

import pytest
import torch
from catalogue import lively, model_of, options
from torch.nn.functional import gelu, softplus
from torch.testing import assert_close

import permlab
from permlab import nn as parts

HEADS, COLUMNS, LAYER, TRAINED = 2, 8, 1, 16
WIDTH = HEADS * COLUMNS
POSITIONS = [0, 1, 2, 5, 9, 17, 47]
PLACES, STRETCH = range(len(POSITIONS)), 48 / TRAINED
THETAS = [10000 ** (-2 * k / COLUMNS) for k in range(COLUMNS // 2)]


def turned(thetas, size=1.0, decay=lambda k, offset: 1):
    """The score of a rotary scheme, with pairs as complex numbers. Past `thetas` they are not turned."""

    def score(pe, head, i, j, query, key, hidden):
        offset, total = POSITIONS[i] - POSITIONS[j], 0
        for k in range(COLUMNS // 2):
            product = complex(*query[2 * k : 2 * k + 2]) * complex(*key[2 * k : 2 * k + 2]).conjugate()
            total += (product * (cmath.exp(1j * offset * thetas[k]) if k < len(thetas) else 1)).real * decay(k, offset)
        return total * size**2 / math.sqrt(COLUMNS)

    return score


def yarn():
    low, high = (COLUMNS * math.log(TRAINED / (2 * math.pi * turns)) / (2 * math.log(10000)) for turns in (32, 1))
    low, high = max(math.floor(low), 0), min(math.ceil(high), COLUMNS - 1)
    ramp = [min(1, max(0, (k - low) / (high - low))) for k in range(COLUMNS // 2)]
    thetas = [theta * (1 - share + share / STRETCH) for theta, share in zip(THETAS, ramp, strict=True)]
    return turned(thetas, 0.1 * math.log(STRETCH) + 1)


def pope(pe, head, i, j, query, key, hidden):
    shifts = pe.shifts[LAYER, head, 0].clamp(-2 * math.pi, 0)
    waves = [math.cos((POSITIONS[j] - POSITIONS[i]) * 10000 ** (-c / COLUMNS) + shifts[c]) for c in range(COLUMNS)]
    return sum(softplus(query[c]) * softplus(key[c]) * waves[c] for c in range(COLUMNS)) / math.sqrt(COLUMNS)


def transformer_xl(pe, head, i, j, query, key, hidden):
    angles = [(POSITIONS[i] - POSITIONS[j]) * 10000 ** (-2 * k / WIDTH) for k in range(WIDTH // 2)]
    waves = query.new_tensor([*map(math.sin, angles), *map(math.cos, angles)])
    vector = (pe.projections[LAYER].weight @ waves).view(HEADS, -1)[head]
    u, v = pe.content_bias[LAYER, head, 0], pe.position_bias[LAYER, head, 0]
    return ((query + u) @ key + (query + v) @ vector) / math.sqrt(COLUMNS)


def mlp_bias(pe, head, i, j, query, key, hidden):
    return query @ key / math.sqrt(COLUMNS) + pe.network(query.new_tensor([POSITIONS[i] - POSITIONS[j]]))[head]


def fox(pe, head, i, j, query, key, hidden):
    gates = pe.gates[LAYER](hidden).sigmoid()[:, head if j <= i else HEADS + head]
    return query @ key / math.sqrt(COLUMNS) + sum(math.log(gates[at]) for at in range(min(i, j) + 1, max(i, j) + 1))


def rope(**settings):
    return lambda: parts.Rope(WIDTH, HEADS, max_positions=TRAINED, **settings)


SCORES = {
    "partial": (rope(share=0.5), turned([1, 10000**-0.5])),
    "p-rope": (rope(share=0.5, keep_frequencies=True), turned(THETAS[:2])),
    "a layer with none": (rope(skip_every=2), turned([])),
    "a layer with it": (rope(skip_every=3), turned(THETAS)),
    "linear": (rope(stretch="linear"), turned([theta / STRETCH for theta in THETAS])),
    "ntk": (
        rope(stretch="ntk"),
        turned([(10000 * STRETCH ** (COLUMNS / (COLUMNS - 2))) ** (-2 * k / COLUMNS) for k in range(COLUMNS // 2)]),
    ),
    "yarn": (rope(stretch="yarn"), yarn()),
    "xpos": (
        lambda: parts.XPos(WIDTH, HEADS),
        turned(THETAS, decay=lambda k, offset: ((2 * k + 0.4 * COLUMNS) / (1.4 * COLUMNS)) ** (offset / 512)),
    ),
    "pope": (lambda: parts.Pope(WIDTH, HEADS, 2), pope),
    "transformer-xl": (lambda: parts.TransformerXL(WIDTH, HEADS, 2), transformer_xl),
    "mlp": (lambda: parts.MlpBias(HEADS), mlp_bias),
    "fox": (lambda: parts.ForgettingGate(WIDTH, HEADS, 2), fox),
}


def attended(pe, allowed):
    attention, hidden = parts.Attention(WIDTH, HEADS).double(), torch.randn(len(PLACES), WIDTH, dtype=torch.float64)
    weights = attention(hidden[None], parts.Context(torch.tensor([POSITIONS]), allowed[None, None], LAYER), pe)[1]
    queries, keys = attention.query(hidden), attention.key_value(hidden)[:, :WIDTH]
    return weights[0], queries.view(-1, HEADS, COLUMNS), keys.view(-1, HEADS, COLUMNS), hidden


@pytest.mark.parametrize("name", SCORES)
@torch.no_grad()
def test_scores(name):
    make, formula = SCORES[name]
    weights, queries, keys, hidden = attended(pe := lively(make()), torch.ones(7, 7).bool())
    for head, i in itertools.product(range(HEADS), PLACES):
        scores = [float(formula(pe, head, i, j, queries[i, head], keys[j, head], hidden)) for j in PLACES]
        assert_close(weights[head, i], weights.new_tensor(scores).softmax(0), atol=1e-10, rtol=0)


@pytest.mark.parametrize("allowed", [torch.ones(7, 7).bool(), torch.ones(7, 7).tril().triu(-3).bool()])
@torch.no_grad()
def test_stick_breaking(allowed):
    weights, queries, keys, _ = attended(parts.StickBreaking(), allowed)
    for head, i, j in itertools.product(range(HEADS), PLACES, PLACES):
        gates = (keys[:, head] @ queries[i, head] / math.sqrt(COLUMNS)).sigmoid() * allowed[i]
        expected = gates[j] * (i != j) * math.prod(1 - gates[at] for at in range(min(i, j) + 1, max(i, j)))
        assert float(weights[head, i, j]) == pytest.approx(float(expected), abs=1e-12)


@pytest.mark.parametrize(("causal", "back"), [(False, 2), (True, 3)])
@torch.no_grad()
def test_convolution(causal, back):
    pe, hidden = parts.Convolution(4, kernel=4, groups=2, causal=causal), torch.randn(6, 4)
    encoded = pe(hidden[None], torch.arange(6)[None])[0]
    for i, column in itertools.product(range(6), range(4)):
        group = slice(column // 2 * 2, column // 2 * 2 + 2)
        taps = [
            pe.convolution.weight[column, :, t] @ hidden[i + t - back, group] for t in range(4) if 0 <= i + t - back < 6
        ]
        assert_close(encoded[i, column], hidden[i, column] + gelu(sum(taps) + pe.convolution.bias[column]))


def test_stretching_is_each_rows_own_and_only_past_the_training_length():
    plain, stretched = lively(model_of(pe="rope")), model_of(pe="rope_yarn").double().eval()
    stretched.load_state_dict(plain.state_dict())
    tokens, valid = torch.randint(20, (2, 30)), torch.arange(30) < torch.tensor([[12], [30]])
    assert_close(stretched(tokens, valid)[0], plain(tokens, valid)[0])
    assert not torch.allclose(stretched(tokens, valid)[1], plain(tokens, valid)[1])


@pytest.mark.parametrize("pe", options("pe"))
def test_the_audit_confirms_each_docstring(pe):
    model = lively(model_of(pe=pe))
    claim = " ".join(type(model.model.encoder.pe).__doc__.split()).partition("Symmetry left: ")[2]
    claim = re.split(" Args:| Example:", claim)[0]
    expected = "trivial" if "none" in claim else {"reversal.": "reversal", "every reordering.": "all"}[claim]
    assert permlab.audit(model, torch.randint(20, (4, 8))).group.name == expected


def test_pope_starts_blind_to_reversal():
    assert permlab.audit(model_of(pe="pope"), torch.randint(20, (4, 8))).group.name == "reversal"
