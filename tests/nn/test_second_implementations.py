"""The schemes against x-transformers and transformers, on copied weights."""

import pytest
import torch
from catalogue import lively
from torch.testing import assert_close

from permlab import nn as parts

pytestmark = pytest.mark.models
HEADS, WIDTH, LENGTH = 6, 8, 150
CONTEXT = parts.Context(torch.arange(LENGTH)[None], torch.ones(1, 1, LENGTH, LENGTH, dtype=torch.bool))
CLOSE = {"atol": 1e-4, "rtol": 1e-4}


@pytest.fixture
def other():
    return pytest.importorskip("x_transformers.x_transformers")


@pytest.fixture
def query():
    return torch.randn(1, HEADS, LENGTH, WIDTH)


def bias_of(pe):
    return pe.encode_scores(torch.zeros(1, HEADS, LENGTH, LENGTH), None, CONTEXT)[0]


def test_alibi(other):
    assert_close(bias_of(parts.Alibi()), other.AlibiPositionalBias(HEADS)(LENGTH, LENGTH))


def test_t5(other):
    t5 = pytest.importorskip("transformers.models.t5.modeling_t5")
    pe, theirs = parts.T5Bias(HEADS), other.RelativePositionBias(scale=1, heads=HEADS)
    theirs.relative_attention_bias.load_state_dict(pe.table.state_dict())
    assert_close(bias_of(pe), theirs(LENGTH, LENGTH))
    assert_close(bias_of(pe), pe.table(t5.T5Attention._relative_position_bucket(CONTEXT.offsets[0])).permute(2, 0, 1))


def test_rope_adjacent(other, query):
    angles, _ = other.RotaryEmbedding(WIDTH).forward_from_seq_len(LENGTH)
    assert_close(
        parts.Rope(HEADS * WIDTH, HEADS).encode_qk(query, query, CONTEXT)[0],
        other.apply_rotary_pos_emb(query, angles),
        **CLOSE,
    )


def test_rope_halves(query):
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    waves = llama.LlamaRotaryEmbedding(llama.LlamaConfig(hidden_size=HEADS * WIDTH, num_attention_heads=HEADS))(
        query, CONTEXT.positions
    )
    ours = parts.Rope(HEADS * WIDTH, HEADS, pairs="halves").encode_qk(query, query, CONTEXT)
    assert_close(ours, llama.apply_rotary_pos_emb(query, query, *waves), **CLOSE)


def test_sinusoid():
    distilbert = pytest.importorskip("transformers.models.distilbert.modeling_distilbert")
    table = torch.empty(LENGTH, WIDTH)
    distilbert.create_sinusoidal_embeddings(LENGTH, WIDTH, table)
    assert_close(parts.Sinusoidal()(torch.zeros(1, LENGTH, WIDTH), CONTEXT.positions)[0], table, **CLOSE)


def test_cope_under_a_causal_mask(other, query):
    pe, theirs = (lively(parts.Cope(HEADS * WIDTH, HEADS, max_count=16)).float(), other.CoPE(WIDTH, HEADS, max_pos=17))
    theirs.pos_emb.data = pe.table.data[0].reshape_as(theirs.pos_emb)
    allowed, scores = CONTEXT.allowed.tril(), torch.randn(1, HEADS, LENGTH, LENGTH)
    bias = pe.encode_scores(scores, query, parts.Context(CONTEXT.positions, allowed)) - scores
    assert_close(bias.tril(), theirs(query, scores.masked_fill(~allowed, -torch.inf)).tril(), **CLOSE)


def test_shaws_keys():
    bert = pytest.importorskip("transformers.models.wav2vec2_bert.modeling_wav2vec2_bert")
    width = HEADS * WIDTH
    config = bert.Wav2Vec2BertConfig(
        hidden_size=width, num_attention_heads=HEADS, left_max_position_embeddings=4, right_max_position_embeddings=4
    )
    theirs, ours, pe = (
        bert.Wav2Vec2BertSelfAttention(config).eval(),
        parts.Attention(width, HEADS),
        parts.Shaw(width, HEADS, 1, 4),
    )
    ours.query, ours.output = theirs.linear_q, theirs.linear_out
    ours.key_value.load_state_dict(
        {
            name: torch.cat([getattr(theirs.linear_k, name), getattr(theirs.linear_v, name)])
            for name in ("weight", "bias")
        }
    )
    pe.load_state_dict({"keys": theirs.distance_embedding.weight[None], "values": torch.zeros_like(pe.values)})
    hidden = torch.randn(2, 20, width)
    assert_close(ours(hidden, pe=pe)[0], theirs(hidden)[0], **CLOSE)
