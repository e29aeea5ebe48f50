"""The Transformer's options, against torch's own encoder."""

import pytest
import torch
from catalogue import lively, model_of
from torch import nn

import permlab


def as_torch_has_it(layer, norm_first, activation):
    theirs = nn.TransformerEncoderLayer(32, 4, 64, 0.0, activation, batch_first=True, norm_first=norm_first).double()
    attention = layer.attention
    theirs.self_attn.in_proj_weight = nn.Parameter(torch.cat([attention.query.weight, attention.key_value.weight]))
    theirs.self_attn.in_proj_bias = nn.Parameter(torch.cat([attention.query.bias, attention.key_value.bias]))
    theirs.self_attn.out_proj, theirs.norm1, theirs.norm2 = (
        attention.output,
        layer.attention_norm,
        layer.feedforward_norm,
    )
    theirs.linear1, _, theirs.linear2 = layer.feedforward
    return theirs


@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize("norm_first", [False, True])
def test_a_class_token_and_learned_positions_as_in_bert(norm_first, activation):
    model = lively(model_of(pe="learned", pool="cls", norm_first=norm_first, activation=activation)).model
    tokens, valid = torch.randint(20, (3, 12)), torch.arange(12) < torch.tensor([[12], [5], [1]])
    hidden = torch.cat([model.pool.token.expand(3, 1, -1), model.embedding(tokens)], 1) + model.encoder.pe.table.weight
    for layer in model.encoder.layers:
        hidden = as_torch_has_it(layer, norm_first, activation)(
            hidden, src_key_padding_mask=nn.functional.pad(~valid, (1, 0))
        )
    last = nn.functional.layer_norm(hidden, [32], model.norm.weight, model.norm.bias) if norm_first else hidden
    torch.testing.assert_close(model(tokens, valid), model.head(last[:, 0]))


@pytest.mark.parametrize(("mask", "group"), [("none", "all"), ("window", "reversal"), ("causal", "trivial")])
def test_a_class_token_reads_every_element_and_adds_no_order(mask, group):
    model, tokens = lively(model_of(pool="cls", mask=mask)), torch.randint(20, (4, 7))
    assert permlab.audit(model, tokens).group.name == group
    for place in range(7):
        changed = tokens.clone()
        changed[:, place] = (changed[:, place] + 1) % 20
        assert not torch.allclose(model(changed), model(tokens))


def test_a_class_token_does_not_undo_a_causal_mask():
    model, tokens = lively(model_of(pool="cls", mask="causal", layers=3)).model, torch.randint(20, (2, 6))
    changed = torch.cat([tokens[:, :5], (tokens[:, 5:] + 1) % 20], 1)
    before, after = (list(model.trace(rows, rows >= 0))[-1][0] for rows in (tokens, changed))
    torch.testing.assert_close(before[:, :5], after[:, :5])


def test_an_unknown_id_is_named():
    spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
    with pytest.raises(IndexError, match="Its ids are from 0 to 19"):
        permlab.nn.Predictor(permlab.nn.Transformer(spec), spec)(torch.tensor([[3, 20]]))
