"""The audit and the shuffle test move the same elements, among the same positions, for every adapter."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import nn

import permlab
from permlab import SettingError, audit, reorder, shuffle_test
from permlab.data.rows import Rows
from permlab.symmetry.shuffle.runner import draw_orders

SOURCE = np.random.default_rng(0)
WORDS = SOURCE.permuted(np.tile(np.arange(10, 30), (12, 1)), axis=1)[:, :6]
LABELS = np.arange(12) % 2
PAIRS = np.insert(WORDS, [0, 3, 6], [1, 2, 2], axis=1)
TEXTS = ["w{} w{} w{} [SEP] w{} w{} w{}".format(*row) for row in WORDS]
WHOLE, HALVES, INNER_HALVES = [[0, 1, 2, 3, 4, 5]], [[0, 1, 2], [4, 5, 6]], [[1, 2, 3], [5, 6, 7]]


def by_position(rows):
    rows = rows if torch.is_tensor(rows) else torch.as_tensor(np.array(rows))
    return ((rows * torch.arange(1, rows.shape[1] + 1).sqrt()).sin()).sum(1)


def of_texts(texts):
    return by_position([[sum(map(ord, word)) ** 2 for word in text.split()] for text in texts])


class Module(nn.Module):
    def forward(self, input_ids, **others):
        return by_position(input_ids)


class Baskets(permlab.Adapter):
    """Items stay in their shop."""

    gives = "amounts"

    def predict(self, rows):
        return self.model([row["items"] for row in rows])

    def elements(self, example, options):
        def arranged(row, order):
            return example[row] | {"items": [example[row]["items"][at] for at in order]}

        return permlab.Elements([row["shops"] for row in example], arranged, "items")


def run():
    spec = permlab.Spec(outputs=1, max_length=8, vocab_size=30, regression=True)
    return permlab.nn.Predictor(permlab.nn.Transformer(spec, pe=permlab.nn.Learned(32, 8)), spec)


def estimator():
    words = CountVectorizer(ngram_range=(1, 2), token_pattern=r"\S+")
    return make_pipeline(words, LogisticRegression()).fit(TEXTS, LABELS)


def rows_with_a_separator():
    codes = np.insert(WORDS, 3, 0, axis=1).reshape(-1, 1)
    return Rows(np.full(12, 7), codes, tokens=["<sep>", *map(str, range(1, 30))])


PADDED = np.pad(WORDS, ((0, 0), (0, 2)))
CASES = {
    "function": (lambda: by_position, WORDS, {}, WHOLE),
    "lists": (lambda: by_position, WORDS.tolist(), {}, WHOLE),
    "frame": (lambda: by_position, pd.DataFrame(WORDS), {}, WHOLE),
    "unmarked padding": (lambda: by_position, PADDED, {}, WHOLE),
    "given padding": (lambda: by_position, np.where(PADDED, PADDED, 7), {"pad": 7}, WHOLE),
    "lengths": (lambda: by_position, PADDED + 3, {"mask": np.full(12, 6)}, WHOLE),
    "fixed": (lambda: by_position, WORDS, {"fixed": [0, -2]}, [[1, 2, 3, 5]]),
    "texts": (lambda: of_texts, TEXTS, {}, HALVES),
    "own separator": (lambda: by_position, np.insert(WORDS, 3, 5, axis=1), {"separators": [5]}, HALVES),
    "module": (Module, torch.tensor(WORDS), {}, WHOLE),
    "module and arrays": (Module, {"input_ids": PADDED, "attention_mask": PADDED > 0}, {}, WHOLE),
    "special tokens": (Module, {"input_ids": torch.tensor(PAIRS)}, {}, INNER_HALVES),
    "two closing tokens": (Module, {"input_ids": np.insert(WORDS, [6, 6], [4, 3], axis=1)}, {}, WHOLE),
    "segments": (
        Module,
        {"input_ids": np.insert(WORDS, 3, 2, axis=1), "token_type_ids": np.tile(np.arange(7) // 4, (12, 1))},
        {},
        HALVES,
    ),
    "estimator": (estimator, TEXTS, {}, HALVES),
    "estimator's method": (lambda: estimator().decision_function, pd.Series(TEXTS), {}, HALVES),
    "run": (run, {"inputs": torch.tensor(PADDED), "valid": torch.tensor(PADDED > 0)}, {}, WHOLE),
    "Rows": (lambda: lambda rows: by_position(rows.codes.reshape(len(rows), -1)), rows_with_a_separator(), {}, HALVES),
    "own adapter": (
        lambda: Baskets(by_position),
        [{"items": row, "shops": [0, 1, 0, 1, -1, 0]} for row in WORDS.tolist()],
        {},
        [[0, 2, 5], [1, 3]],
    ),
}


def orbits(length, permutations):
    """The sets of positions that these mix."""
    sets = [{position} for position in range(length)]
    for permutation in permutations:
        for position, source in enumerate(permutation):
            for each in (joined := sets[position] | sets[source]):
                sets[each] = joined
    return sorted(map(list, {tuple(sorted(each)) for each in sets if len(each) > 1}))


def assert_read_alike(model, example, options, parts):
    report, test = audit(model, example, **options), shuffle_test(model, example, shuffles=20, **options)
    assert sorted([report.positions[at] for at in part] for part in report.group.parts) == parts
    assert report.sees_order and report.kept in test.moved and report.kept in str(report).splitlines()[2]
    return [report.counterexample, *(flip.permutation for flip in test.flips)]


@pytest.mark.parametrize("name", CASES)
def test_both_move_the_same_positions(name, monkeypatch):
    make, example, options, parts = CASES[name]
    tried, real = [], draw_orders
    monkeypatch.setattr(
        "permlab.symmetry.shuffle.runner.draw_orders", lambda *given: tried.append(real(*given)) or tried[-1]
    )
    shown = assert_read_alike(make(), example, options, parts)
    assert orbits(len(shown[0]), [*shown, *np.concatenate(tried).tolist()]) == parts


def bag_for_each(first, second):
    return sum(np.sin(first)) - sum(np.cos(second))


@pytest.mark.parametrize("form", ["text", "glued", "list", "dict", "segments"])
def test_no_word_crosses_a_separator(form):
    def of_text(text):
        return bag_for_each(*([int(word[1:]) for word in half.split()] for half in text.split("[SEP]")))

    def of_ids(input_ids, token_type_ids):
        return [bag_for_each(row[: row.index(2)], row[row.index(2) + 1 :]) for row in input_ids.tolist()]

    model, rows = {
        "text": (lambda texts: list(map(of_text, texts)), TEXTS),
        "glued": (lambda texts: list(map(of_text, texts)), [text.replace(" [SEP] ", "[SEP]") for text in TEXTS]),
        "list": (lambda rows: [of_text(" ".join(row)) for row in rows], [text.split() for text in TEXTS]),
        "dict": (
            lambda rows: [of_text(f"{row['text']}[SEP]{row['text_pair']}") for row in rows],
            [dict(zip(("text", "text_pair"), text.split(" [SEP] "), strict=True)) for text in TEXTS],
        ),
        "segments": (of_ids, CASES["segments"][1]),
    }[form]
    test, report = shuffle_test(model, rows, [of_text(text) for text in TEXTS]), audit(model, rows)
    assert (test.loss, test.flips, test.score) == (0, [], pytest.approx(0)) and "own part" in test.moved
    assert (report.group.name, report.group.order, report.decided, report.sees_order) == ("all", 36, True, False)


def test_a_full_stop_that_closes_every_row_is_no_special_token():
    rows = np.insert(WORDS, [6, 6], [5, 1], axis=1)
    assert audit(Module(), {"input_ids": rows}).positions == list(range(7))


def graphs(sizes, features=3):
    batch = torch.repeat_interleave(torch.tensor(sizes))
    edge_index = ((batch == batch[:, None]) & (torch.rand(len(batch), len(batch)) < 0.5)).nonzero().T
    return {"x": torch.randn(len(batch), features), "edge_index": edge_index, "batch": batch}


def pooled(x, edge_index, batch, edge_weight=1, strength=0):
    """It takes each graph's nodes to lie together."""
    x = x + strength * torch.arange(len(x))[:, None].sin()
    hidden = x.index_add(0, edge_index[1], (x[edge_index[0]].T * edge_weight).T).tanh()
    return torch.stack([each.sum(0) for each in hidden.split(batch.bincount().tolist())])


@pytest.mark.parametrize("sizes", [[3, 4], [5, 1, 9]])
@pytest.mark.parametrize("as_tuple", [False, True])
def test_nodes_stay_in_their_graph(sizes, as_tuple):
    example = tuple(graphs(sizes).values()) if as_tuple else graphs(sizes)
    report = permlab.testing.assert_invariant(pooled, example, reorder=reorder.edges())
    assert list(map(len, report.group.blocks)) == sizes and report.sees_order is False
    assert audit(
        lambda *given, **named: pooled(*given, **named, strength=1), example, reorder=reorder.edges()
    ).sees_order


def test_each_graph_of_a_batch_is_a_row_of_the_shuffle_test():
    example = graphs(SOURCE.integers(1, 8, 90).tolist())
    example["edge_weight"] = torch.rand(example["edge_index"].shape[1])
    labels = pooled(**example).argmax(1)
    test = shuffle_test(pooled, example, labels, reorder=reorder.edges())
    assert (test.rows, test.score, test.loss, test.flips) == (90, 1, 0, [])

    def first_node(x, edge_index, batch, edge_weight):
        return x[batch.diff(prepend=torch.tensor([-1])) > 0]

    assert shuffle_test(first_node, example, first_node(**example).argmax(1), reorder=reorder.edges()).loss > 0.2


def test_patches_in_the_shuffle_test():
    images, corner = torch.randn(40, 1, 4, 4), lambda x: x[:, 0, :2, :2].sum((1, 2))
    test = shuffle_test(corner, images, corner(images), reorder=reorder.patches(2))
    assert test.score == 0 and test.loss > 1 and test.where[0][:2] == (0, 0)
    assert not shuffle_test(lambda x: x[..., ::2, ::2].sum((1, 2, 3)), images, reorder=reorder.patches(2)).flips


def test_a_graph_whose_keys_come_in_any_order():
    class Graph:
        def __init__(self, names):
            self.values = {name: tensors[name] for name in names}

        def keys(self):
            return list(self.values)

        def __getitem__(self, name):
            return self.values[name]

    tensors = {
        "y": torch.ones(1),
        "weight": torch.rand(9),
        "z": torch.arange(5),
        "edge_index": torch.arange(18).view(2, 9) % 5,
    }
    assert {reorder.edges().length(Graph(names)) for names in (tensors, reversed(tensors), sorted(tensors))} == {5}


class Packing(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(1, 3, batch_first=True)

    def forward(self, x, lengths):
        return self.lstm(nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True))[1][0][0]


def test_a_model_that_needs_the_longest_row_first():
    model, example = Packing(), {"x": torch.randn(100, 7, 1), "lengths": torch.randint(2, 8, (100,))}
    alone = [model(x[None], length[None]).argmax() for x, length in zip(*example.values(), strict=True)]
    assert shuffle_test(model, example, torch.stack(alone)).score == 1


def test_the_row_that_a_model_fails_on_is_named():
    with pytest.raises(SettingError, match="on row 17, of 3 elements"):
        shuffle_test(lambda texts: [1 / (len(text.split()) - 3) for text in texts], ["a b"] * 17 + ["a b c", "a b"])


def test_a_series_in_a_dict_stays_one_and_a_constant_row_is_no_fault():
    example = {"x": WORDS, "age": pd.Series(range(12), index=range(50, 62)), "name": np.array(TEXTS)}
    assert shuffle_test(lambda rows: rows["age"].values + 0.5, example, np.arange(12) + 0.5).score == 0
    assert shuffle_test(lambda rows: rows["name"], example, TEXTS).score == 1
    options = {"reorder": lambda row, order: [row[at] for at in order], "length": 3}
    assert [flip.row for flip in shuffle_test(by_position, [[1, 1, 1], [1, 2, 3]], **options).flips] == [1]


@pytest.mark.parametrize("lengths", [torch.tensor(4), torch.tensor([4])])
def test_the_length_of_a_single_row_marks_its_padding(lengths):
    report = audit(lambda x, lengths: x[: int(lengths)].sum(), {"x": torch.randn(6), "lengths": lengths}, axes=0)
    assert (report.group.name, report.group.length, report.faults) == ("all", 4, [])


def test_a_mask_of_channels_stays_when_the_last_axis_moves():
    example = {"x": torch.randn(4, 3, 8), "channel_mask": torch.tensor([[1, 0, 1]] * 4)}
    test = shuffle_test(lambda x, channel_mask: (x.sum(2) * channel_mask).sum(1), example, axes=2)
    assert not test.flips and "Kept in place: channel_mask" in test.moved
