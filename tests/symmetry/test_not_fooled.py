"""Models and examples that would mislead a naive comparison."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn

import permlab
from permlab.testing import assert_equivariant, assert_invariant, assert_order_sensitive


class Bag(nn.Module):
    def __init__(self, strength=0.0, finish=lambda hidden: hidden.mean(1), width=8):
        super().__init__()
        self.embedding = nn.Embedding(20, width)
        self.table = nn.Parameter(torch.randn(64, width))
        self.strength, self.finish = strength, finish

    def forward(self, tokens):
        return self.finish((self.embedding(tokens) + self.strength * self.table[: tokens.shape[1]]).tanh())


def through_numpy(hidden):
    return torch.from_numpy(hidden.numpy().astype("float32").sum(1))


FINISHES = {
    "tiny": lambda hidden: 1e-30 * hidden.mean(1),
    "huge": lambda hidden: 1e30 * hidden.mean(1),
    "offset": lambda hidden: 1e6 + hidden.mean(1),
    "cancelling": lambda hidden: (hidden + 1e6).mean(1) - 1e6,
    "max": lambda hidden: hidden.amax(1),
    "float32": lambda hidden: hidden.float().sum(1).to(hidden.dtype),
    "bfloat16": lambda hidden: hidden.to(torch.bfloat16).sum(1),
    "numpy": lambda hidden: through_numpy(hidden).double() / 3,
    "masked logits": lambda hidden: hidden.mean(1).index_fill(1, torch.arange(6), torch.finfo(torch.float32).min),
    "rows joined": lambda hidden: hidden.flatten(0, 1),
    "squeezed": lambda hidden: hidden.mean(1).squeeze(),
    "tuple": lambda hidden: (hidden, {"pooled": hidden.sum(1)}, None),
    "no batch axis": lambda hidden: hidden.sum(),
}


@pytest.mark.parametrize("length", [5, 24])
@pytest.mark.parametrize("finish", FINISHES)
@pytest.mark.parametrize(("strength", "name"), [(0.0, "all"), (1.0, "trivial")])
def test_scales_precisions_and_poolings(length, finish, strength, name):
    report = permlab.audit(Bag(strength, FINISHES[finish]), torch.randint(20, (2, length)))
    assert (report.group.name, report.decided, report.faults) == (name, True, [])


@pytest.mark.parametrize("token", [0, 7, 19])
@pytest.mark.parametrize("length", [6, 12])
def test_repeated_tokens(token, length):
    assert permlab.audit(Bag(1.0), torch.full((1, length), token)).group.name == "trivial"


def test_repeated_features():
    assert permlab.audit(lambda x: x.cumsum(1).tanh().sum(1), torch.ones(1, 9, 3)).group.name == "trivial"


@pytest.mark.parametrize("finish", ["max", "float32"])
def test_faint_encoding(finish):
    assert permlab.audit(Bag(1e-8, FINISHES[finish], width=32), torch.randint(20, (2, 10))).group.name == "trivial"


def test_class_count_equal_to_length():
    example = torch.randint(20, (8, 8))
    report = permlab.audit(Bag(), example)
    assert (report.kind, report.group.name) == ("invariant", "all")
    tagger = permlab.audit(Bag(finish=lambda hidden: hidden.sum(2)), example)
    assert (tagger.kind, tagger.group.name) == ("equivariant", "all")
    fixed = permlab.audit(Bag(finish=lambda hidden: hidden.view(-1, 8, 8).mean(1)), example[:2])
    assert (fixed.kind, fixed.group.name) == ("invariant", "all")
    assert permlab.audit(Bag(), example, kind="equivariant").group.name == "trivial"


@pytest.mark.parametrize("draw", [torch.rand, np.random.rand, lambda n: [random.random() for _ in range(n)]])
def test_random_positions(draw):
    def model(x):
        return (x + torch.as_tensor(draw(x.shape[1])).sort().values[:, None]).tanh().mean(1)

    report = permlab.audit(model, torch.randn(2, 9, 4))
    assert (report.group.name, report.faults) == ("trivial", [])


def test_dropout_that_stays_on_is_not_taken_for_order():
    model = Bag(finish=lambda hidden: nn.functional.dropout(hidden.mean(1), 0.5))
    report = permlab.audit(model, torch.randint(20, (2, 9)))
    assert (report.group.name, report.faults) == ("all", [])


def test_noise_that_cannot_be_seeded_leaves_it_undecided():
    source = np.random.default_rng(0)
    model = Bag(1e-3, lambda hidden: hidden.mean(1) + torch.from_numpy(source.normal(size=(len(hidden), 8))))
    report = permlab.audit(model, torch.randint(20, (2, 6)))
    assert (report.decided, report.group.name, report.faults) == (False, "other", [])
    assert "cannot decide" in str(report)


def encoder_layer(**options):
    return nn.TransformerEncoderLayer(8, 2, 16, **options)


def test_forgotten_batch_first():
    example = torch.randn(3, 5, 8)
    assert permlab.audit(encoder_layer(), example).faults == ["batch_leak"]
    table = torch.randn(200, 1, 8)
    misplaced = permlab.audit(lambda x: (x + table[: len(x)]).tanh().mean(1), example)
    assert (misplaced.group.name, misplaced.faults) == ("all", ["batch_leak"])
    report = permlab.audit(encoder_layer(batch_first=True), example)
    assert (report.kind, report.group.name, report.faults) == ("equivariant", "all", [])


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize(
    ("pool", "faults"),
    [
        (lambda x, mask: (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True), []),
        (lambda x, mask: x.mean(1), ["padding_leak"]),
        (lambda x, mask: (x * mask[..., None]).mean(1), ["padding_leak"]),
    ],
)
def test_padding(pool, faults, padded):
    mask = torch.arange(6) < torch.tensor([[6], [4 if padded else 6]])
    report = permlab.audit(pool, {"x": torch.randn(2, 6, 3), "mask": mask.long()})
    assert (report.group.name, report.faults) == ("all", faults)


def test_torchs_padding_mask_has_the_other_polarity():
    model = nn.TransformerEncoder(encoder_layer(batch_first=True), 2)
    padding = torch.arange(6) >= torch.tensor([[5], [3]])
    report = permlab.audit(model, {"src": torch.randn(2, 6, 8), "src_key_padding_mask": padding})
    assert (report.group.name, report.group.length, report.faults) == ("all", 5, [])


def test_torchs_fast_path_misreads_a_bias():
    layer, positions = encoder_layer(batch_first=True), torch.arange(6.0)
    report = permlab.audit(lambda x: layer(x, -(positions - positions[:, None]).abs()), torch.randn(2, 6, 8))
    assert "train_eval_mismatch" in report.faults


def test_a_class_token_and_a_model_of_one_length():
    layer, attention, table = (
        encoder_layer(batch_first=True),
        nn.MultiheadAttention(8, 2, batch_first=True),
        torch.zeros(6, 8),
    )
    for model in (
        lambda x: layer(torch.cat([torch.ones(len(x), 1, 8), x], 1)),
        lambda x: attention(x + table, x + table, x),
        lambda x: (x + table, x.mean(1)[:, :6]),
    ):
        report = permlab.audit(model, torch.randn(2, 6, 8))
        assert (report.kind, report.group.name, report.faults) == ("equivariant", "all", [])


MASK = torch.arange(6) < torch.tensor([[5], [3]])


@pytest.mark.parametrize(
    ("model", "inputs", "faults"),
    [
        (lambda x, mask: (x * mask).sum(1), {"mask": MASK[..., None]}, []),
        (lambda x, mask: (x * mask[:, 0].mT).sum(1), {"mask": MASK[:, None, None]}, []),
        (lambda x, padding_mask: (x * ~padding_mask[..., None]).sum(1), {"padding_mask": ~MASK}, []),
        (
            lambda x, seq_length: (x.mT * (torch.arange(x.shape[1]) < seq_length[:, None, None])).sum(2),
            {"seq_length": MASK.sum(1)},
            [],
        ),
        (lambda x, mask: (x * mask[0, :, None]).sum(1), {"mask": MASK}, ["batch_leak"]),
        (lambda x, mask: (x * mask[..., None]).sum(1) / mask.sum(1).max(), {"mask": MASK}, ["batch_leak"]),
    ],
)
def test_kinds_of_masks_and_their_misuse(model, inputs, faults):
    report = permlab.audit(model, {"x": torch.randn(2, 6, 3), **inputs})
    assert (report.group.name, report.group.length, report.faults) == ("all", 5, faults)


def test_a_causal_mask_where_batch_equals_length():
    model, mask = nn.TransformerEncoder(encoder_layer(batch_first=True), 1), torch.ones(6, 6).triu(1).bool()
    for each in (mask, nn.Transformer.generate_square_subsequent_mask(6)):
        with pytest.raises(permlab.SettingError, match="another number of rows"):
            permlab.audit(model, {"src": torch.randn(6, 6, 8), "mask": each})
        assert permlab.audit(model, {"src": torch.randn(5, 6, 8), "mask": each}).group.name == "trivial"
    assert permlab.audit(model.layers[0], {"src": torch.randn(6, 6, 8), "src_mask": mask}).group.name == "trivial"


def test_a_mask_that_pads_the_start_of_every_row_is_asked_about():
    def total(x, mask):
        return (x * mask[..., None]).sum(1)

    example = {"x": torch.randn(2, 6, 3), "mask": MASK.flip(1)}
    with pytest.raises(permlab.SettingError, match="mask='mask'"):
        permlab.audit(total, example)
    report = permlab.audit(total, example, mask="mask")
    assert (report.positions, report.group.name, report.faults) == ([1, 2, 3, 4, 5], "all", [])


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_leaks_if_a_row_alone_gives_another_output(side):
    def by_position(x, attention_mask):
        return (x * attention_mask * torch.arange(1, x.shape[1] + 1)).sum(1)

    mask = torch.arange(6) < torch.tensor([[6], [3]])
    example = {"x": torch.randn(2, 6), "attention_mask": mask.flip(1) if side == "left" else mask}
    assert permlab.audit(by_position, example).faults == (["padding_leak"] if side == "left" else [])


def test_padding_by_value_and_a_model_of_one_length():
    ids = torch.tensor([[3, 1, 4, 5, 9, 2], [6, 5, 3, 0, 0, 0]])
    assert permlab.audit(lambda x: x.sin().sum(1), ids, pad=0).faults == []
    assert permlab.audit(lambda x: x.sin().mean(1), ids, pad=0).faults == ["padding_leak"]
    example = {"x": torch.randn(2, 6), "mask": ids > 0}
    assert permlab.audit(lambda x, mask: (x * mask) @ torch.ones(6), example).faults == []
    assert permlab.audit(lambda x, mask: x @ torch.ones(6), example).faults == ["padding_leak"]


def test_a_report_opens_with_its_finding_and_gives_no_false_rate():
    def rarely(rows):
        return [row == ["d", "c", "b", "a"] for row in rows]

    lines = str(permlab.audit(rarely, [list("abcd")])).splitlines()
    assert lines[0] == "The model sees every reordering that was tried." and not any("of 23" in each for each in lines)
    blind = permlab.audit(lambda x: x.diff().abs().sum(1), torch.randn(2, 9))
    assert blind.sentence == "The model sees order, but cannot tell a row from its reversal."


def test_a_leak_through_the_batchs_maximum():
    report = permlab.audit(lambda x: (x / x.max()).sum(1), torch.tensor([[0, 1, 2, 3, 4, 0]] * 2))
    assert (report.group.name, report.faults) == ("all", ["batch_leak"])


def test_a_starting_state_is_no_leak():
    assert (
        permlab.audit(
            nn.GRU(8, 4, batch_first=True), {"input": torch.randn(2, 6, 8), "hx": torch.randn(1, 2, 4)}
        ).faults
        == []
    )


class Doubling(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables, self.seen = [], torch.zeros(())

    def forward(self, x):
        self.tables[:] = [torch.ones(x.shape[1], 1)]
        self.seen += 1
        return nn.functional.dropout(x * self.tables[0], 0.5, self.training).sum(1) * (1 + self.training)


def test_functional_dropout_and_plain_attributes():
    model = Doubling()
    report = permlab.audit(lambda x: model.forward(x), torch.randn(2, 6, 3))
    assert (report.group.name, report.faults) == ("all", ["train_eval_mismatch"])
    assert (model.tables, model.seen, model.training) == ([], 0, True)


class Inline(nn.Module):
    def __init__(self):
        super().__init__()
        self.cache = {}

    def forward(self, x):
        self.scores = x @ self.cache.setdefault(x.shape[1], [torch.eye(3)])[0] @ x.mT
        return nn.Softmax(-1)(self.scores) @ self.scores @ x


def test_modules_made_inside_forward_and_nested_caches():
    model = Inline()
    assert (permlab.audit(model, torch.randn(2, 5, 3)).group.name, model.cache) == ("all", {})


def test_lengths_as_a_list_and_a_mask_that_is_not_for_padding():
    def total(x, loss_mask, lengths):
        return torch.stack([row[:length].sum(0) for row, length in zip(x, lengths, strict=True)])

    report = permlab.audit(total, {"x": torch.randn(2, 6, 3), "loss_mask": MASK.cumsum(1) < 3, "lengths": [5, 3]})
    assert (report.group.name, report.group.length, report.faults) == ("all", 5, [])


def test_not_finite():
    partly = permlab.audit(lambda x: (x.sum(1), x[:, 0] * torch.nan), torch.randn(2, 5, 3))
    assert (partly.faults, partly.decided) == (["not_finite"], False)
    report = permlab.audit(lambda x: x.sum(1) * torch.nan, torch.randn(2, 5, 3))
    assert (report.faults, report.decided) == (["not_finite"], False)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.dropout, self.cache = nn.BatchNorm1d(3), nn.Dropout(), {}

    def forward(self, x):
        ones = self.cache.setdefault("ones", torch.ones(3, 3))
        return self.dropout(self.norm(x.mul_(2).sum(1))) @ ones


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: lambda x: model(x)])
def test_model_example_and_random_state_are_left_alone(wrap):
    model, example = Stateful(), torch.randn(4, 5, 3)
    model.dropout.eval()
    weights, kept = copy.deepcopy(model.state_dict()), example.clone()
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()[1].tolist()
    assert permlab.audit(wrap(model), example).faults == ["train_eval_mismatch"]
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)
    assert (model.training, model.dropout.training, model.cache) == (True, False, {})
    assert example.equal(kept)
    assert torch.get_rng_state().equal(states[0])
    assert (random.getstate(), np.random.get_state()[1].tolist()) == states[1:]
    assert torch.get_default_dtype() == torch.float32


@pytest.mark.parametrize("example", [torch.zeros(5), torch.zeros(3, 1), {}, [[1, "b"]], torch.zeros(2, 3, 4)])
def test_errors_say_what_to_pass(example):
    with pytest.raises(ValueError, match=r"Pass a \(batch, length, ...\) tensor"):
        permlab.audit(Bag(), example)


def test_assertions():
    example, tagger = torch.randint(20, (2, 6)), Bag(finish=lambda hidden: hidden)
    assert_invariant(Bag(), example)
    assert_equivariant(tagger, example)
    assert_order_sensitive(Bag(1.0), example, strict=True)
    for check, model in [
        (assert_invariant, Bag(1.0)),
        (assert_invariant, tagger),
        (assert_equivariant, Bag(1.0, lambda hidden: hidden)),
        (assert_order_sensitive, Bag()),
    ]:
        with pytest.raises(AssertionError, match=r"permutation \[\d, \d"):
            check(model, example)
    with pytest.raises(AssertionError, match="batch_leak"):
        assert_equivariant(nn.LSTM(8, 4), torch.randn(2, 6, 8))
    first = Bag(finish=lambda hidden: hidden[:, 0])
    assert_order_sensitive(first, example)
    with pytest.raises(AssertionError, match=r"does not see the permutation \[0, 5, 2, 3, 4, 1\]"):
        assert_order_sensitive(first, example, strict=True)
