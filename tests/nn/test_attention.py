import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from permlab.nn import (
    Alibi,
    Attention,
    Context,
    GridPositions,
    causal_mask,
    last_pool,
    max_pool,
    mean_pool,
    sum_pool,
    window_mask,
)
from permlab.nn.set_blocks import MAB


def torch_twin(attention, width):
    twin = nn.MultiheadAttention(width, attention.heads, batch_first=True).double()
    with torch.no_grad():
        twin.in_proj_weight.copy_(torch.cat([attention.query.weight, attention.key_value.weight]))
        twin.in_proj_bias.copy_(torch.cat([attention.query.bias, attention.key_value.bias]))
    twin.out_proj.load_state_dict(attention.output.state_dict())
    return twin


@pytest.mark.parametrize("length", [5, 20])
@pytest.mark.parametrize("causal", [False, True])
def test_agrees_with_torch(length, causal):
    attention, x = Attention(12, 3).double(), torch.randn(2, length, 12, dtype=torch.float64)
    allowed = torch.ones(length, length, dtype=torch.bool).tril(0 if causal else length)
    expected = torch_twin(attention, 12)(x, x, x, attn_mask=~allowed, average_attn_weights=False)
    assert_close(attention(x, Context(torch.arange(length)[None], allowed[None, None])), expected)


def test_a_bias_counts_without_gradients_too():
    attention, x = Attention(8, 2).eval(), torch.randn(1, 6, 8)
    with_gradients = attention(x, pe=Alibi())[0]
    with torch.no_grad():
        assert_close(attention(x, pe=Alibi())[0], with_gradients)
        assert not torch.allclose(attention(x)[0], with_gradients)


def test_a_query_with_no_key_gets_zeros():
    allowed = torch.ones(3, 3, dtype=torch.bool).tril(-1)[None, None]
    output, weights = Attention(4, 1)(torch.randn(1, 3, 4), Context(torch.arange(3)[None], allowed))
    assert output.isfinite().all()
    assert_close(weights.sum(-1).flatten(), torch.tensor([0.0, 1, 1]))


def test_set_block_follows_the_papers_equation():
    block, (x, y) = MAB(8, 2, layer_norm=True).double(), torch.randn(2, 1, 5, 8, dtype=torch.float64)
    hidden = nn.functional.layer_norm(x + torch_twin(block.attention, 8)(x, y, y)[0], (8,))
    assert_close(
        block(x, y, torch.ones(1, 5, dtype=torch.bool)),
        nn.functional.layer_norm(hidden + block.feedforward(hidden), (8,)),
    )


def test_masks():
    query, key = torch.arange(4)[:, None], torch.arange(4)
    assert causal_mask(query, key).int().tolist() == [[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0], [1, 1, 1, 1]]
    assert window_mask(query, key).int().tolist() == [[1, 1, 1, 0], [1, 1, 1, 1], [1, 1, 1, 1], [0, 1, 1, 1]]


@pytest.mark.parametrize(("pool", "expected"), [(mean_pool, -2), (sum_pool, -4), (max_pool, -1), (last_pool, -3)])
def test_poolings_skip_the_padding(pool, expected):
    assert pool(torch.tensor([[[-1.0], [-3], [50]]]), torch.tensor([[True, True, False]])).item() == expected


@pytest.mark.parametrize(
    "allowed", [None, torch.ones(1, 1, 3, 7, dtype=torch.bool), torch.ones(1, 7, dtype=torch.bool)]
)
def test_a_scalable_softmax_counts_the_keys_of_the_source(allowed):
    attention = Attention(8, 2, scalable_softmax=True)
    queries = torch.randn(2, 3, 8)
    source = torch.randn(2, 7, 8)
    context = None if allowed is None else Context(torch.arange(3)[None], allowed)
    _, weights = attention(queries, context, source=source)
    attention.sharpness = None
    _, unscaled = attention(queries, context, source=source)
    assert_close(weights, (unscaled.log() * math.log(7)).softmax(-1))


@pytest.mark.parametrize("side", [3, 8])
def test_a_bias_by_offset_gets_both_axes_of_a_grid(side):
    positions = GridPositions((side, side))(torch.ones(1, side**2, dtype=torch.bool))
    context = Context(positions, torch.ones(1, 1, 1, 1, dtype=torch.bool))
    bias = context.by_offset(lambda offsets: offsets[..., :1] + 100 * offsets[..., 1:])
    cells = range(side**2)
    expected = [[key % side - query % side + 100 * (key // side - query // side) for key in cells] for query in cells]
    assert bias.tolist() == [[expected]]
