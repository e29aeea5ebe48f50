"""Saying what moves, and guessing it only where that is plain."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch import nn

import permlab
from permlab import SettingError, audit, reorder
from permlab.testing import assert_equivariant, assert_invariant, assert_order_sensitive


def found(report):
    return report.group.name, report.decided, report.faults


def graph(batch, nodes, features=3):
    links = (torch.rand(*batch, nodes, nodes) < 0.4).float().triu(1)
    return {"x": torch.randn(*batch, nodes, features), "adjacency": links + links.mT}


def dense(x, adjacency):
    assert adjacency.equal(adjacency.mT)
    return (adjacency @ x.tanh()).tanh() + x


def indexed(x, adjacency):
    return dense(x + torch.arange(x.shape[-2])[:, None] / 10, adjacency)


@pytest.mark.parametrize("nodes", [3, 6, 11])
@pytest.mark.parametrize("batch", [(), (1,), (3,)])
def test_a_dense_graph(batch, nodes):
    example, at = graph(batch, nodes), len(batch)
    axes = {"x": at, "adjacency": (at, at + 1)}
    assert found(assert_equivariant(dense, example, axes=axes)) == ("all", True, [])
    assert found(audit(indexed, example, axes=axes)) == ("trivial", True, [])
    pairs = audit(lambda x, adjacency: adjacency * (x @ x.mT), example, axes=axes)
    assert (pairs.kind, *found(pairs)) == ("equivariant", "all", True, [])


@pytest.mark.parametrize("features", [3, 6])
@pytest.mark.parametrize("names", [("x", "adjacency"), ("adjacency", "x")])
@pytest.mark.parametrize("shared", [False, True])
def test_a_graph_without_axes_is_asked_about(features, names, shared):
    example = graph([2], 6, features)
    example["adjacency"] = example["adjacency"][0] if shared else example["adjacency"]
    with pytest.raises(SettingError, match="axes="):
        audit(dense, {name: example[name] for name in names})


def test_padded_graphs_have_no_false_leak():
    example, mask = graph([2], 6), torch.arange(6) < torch.tensor([[6], [4]])
    example["adjacency"] *= mask[:, None] * mask[..., None]
    report = audit(
        lambda x, adjacency, nodes: (dense(x, adjacency) * nodes[..., None]).sum(1),
        example | {"nodes": mask},
        axes={"x": 1, "adjacency": (1, 2)},
        mask="nodes",
    )
    assert found(report) == ("all", True, []) and "nodes, which marks the padding" in report.kept


def messages(x, edge_index):
    return torch.zeros_like(x).index_add(0, edge_index[1], x[edge_index[0]].tanh()) + x


def test_an_edge_list():
    example = {"x": torch.randn(9, 4), "edge_index": torch.randint(9, (2, 20))}
    assert_equivariant(messages, example)
    with pytest.raises(SettingError, match=r"reorder=permlab.reorder.edges"):
        audit(lambda x, links: messages(x, links), dict(zip(("x", "links"), example.values(), strict=True)))
    assert_equivariant(messages, example, reorder=reorder.edges())
    assert_equivariant(messages, tuple(example.values()), reorder=reorder.edges())
    by_number = audit(
        lambda x, edge_index: messages(x, edge_index) * torch.arange(9)[:, None], example, reorder=reorder.edges()
    )
    assert (by_number.kind, *found(by_number)) == ("equivariant", "trivial", True, [])


@pytest.mark.parametrize("name", ["wavelength", "word_lengths", "bitmask", "validity"])
def test_a_name_alone_makes_no_mask(name):
    example = {"flux": torch.rand(2, 6), name: torch.randint(2, 9, (2, 6)).float()}
    assert found(audit(lambda flux, **other: (flux * other[name]).sum(1), example)) == ("all", True, [])


@pytest.mark.parametrize("name", ["attention_mask", "mask"])
@pytest.mark.parametrize("lengths", [[4, 4, 4, 3], [1, 3, 3, 4], [4, 3, 2, 1]])
def test_a_square_mask_of_padding(name, lengths):
    example = {"x": torch.randn(4, 4, 3), name: (torch.arange(4) < torch.tensor(lengths)[:, None]).long()}
    report = audit(lambda x, **mask: (x * mask[name][..., None]).sum(1), example)
    assert found(report) == ("all", True, []) and report.group.length == 4


def two_sequences(source, other):
    return source.tanh().sum(1) * other.cumsum(1).tanh().sum(1)


def never_called(**inputs):
    raise KeyboardInterrupt  # no handler of the model's errors hides this


def test_a_decoders_inputs_stay():
    example = {"decoder_input_ids": torch.randint(9, (2, 6)), "input_ids": torch.randint(9, (2, 6))}
    report = audit(lambda input_ids, decoder_input_ids: two_sequences(input_ids / 9, decoder_input_ids / 9), example)
    assert found(report) == ("all", True, []) and "decoder_input_ids" in report.kept
    model = nn.Transformer(8, 2, 1, 1, 16, batch_first=True)
    report = audit(model, {"src": torch.randn(2, 6, 8), "tgt": torch.randn(2, 6, 8)})
    assert (report.kind, *found(report), report.kept) == ("invariant", "all", True, [], "tgt")


@pytest.mark.parametrize("name", ["dec", "memory", "tgt", "labels"])
@pytest.mark.parametrize("tool", [audit, permlab.shuffle_test])
def test_what_may_be_another_sequence_is_asked_about_before_any_call(name, tool):
    with pytest.raises(SettingError, match=rf"axes=\{{'x': 1, '{name}': 1\}} or axes=\{{'x': 1\}}"):
        tool(never_called, {"x": torch.randn(3, 6), name: torch.randint(5, (3, 6))})


@pytest.mark.parametrize("name", ["other", "positions", "edge_type"])
@pytest.mark.parametrize("axes", [None, 1])
def test_every_input_with_the_same_rows_and_length_moves(name, axes):
    example = {"x": torch.randn(3, 6), name: torch.randint(5, (3, 6)) if "e" in name else torch.rand(3, 6)}
    assert found(audit(lambda x, **other: (x * other[name]).sum(1), example, axes=axes)) == ("all", True, [])


def test_padding_that_is_not_plain_is_asked_about():
    rows = torch.randint(1, 20, (16, 8)) * (torch.arange(8) >= torch.arange(16)[:, None] % 5)
    with pytest.raises(SettingError, match="pad=0"):
        audit(never_called, rows)


def test_rows_that_are_dicts():
    rows = [{"question": "which is longest", "options": OPTIONS}]
    with pytest.raises(SettingError, match="field='options'"):
        audit(never_called, rows)
    report = audit(lambda batch: [max(row["options"], key=len) for row in batch], rows, field="options")
    assert (report.group.order, report.wins[0]["willow"]) == (24, 1)
    assert audit(lambda batch: [row["question"][0] for row in batch], rows, field="question").group.length == 3


@pytest.mark.parametrize("has_edges", [False, True])
def test_a_meshs_faces_are_renumbered(has_edges):
    def area(pos, face, **others):
        first, second, third = pos[face]
        return torch.linalg.cross(second - first, third - first).norm(dim=1).sum()

    mesh = {"pos": torch.randn(9, 3), "face": torch.randint(9, (3, 9)), "face_colour": torch.rand(9)}
    mesh |= {"edge_index": torch.randint(7, (2, 12))} if has_edges else {}
    assert found(audit(area, mesh)) == found(audit(area, mesh, reorder=reorder.edges())) == ("all", True, [])
    assert audit(lambda pos, **others: pos[0], mesh).sees_order


def test_flags_that_are_no_mask_move_if_axes_names_them():
    example = {"x": torch.randn(3, 6), "charged_mask": torch.rand(3, 6) < 0.5}
    with pytest.raises(SettingError, match="name all the inputs that move"):
        audit(lambda x, charged_mask: (x * charged_mask).sum(1), example, mask=False)
    axes = {"x": 1, "charged_mask": 1}
    assert_invariant(lambda x, charged_mask: (x * charged_mask).sum(1), example, axes=axes)


def test_graphs_in_other_guises_are_asked_about():
    with pytest.raises(SettingError, match="axes="):
        audit(lambda x, mask: mask @ x, dict(zip(("x", "mask"), graph([1], 6).values(), strict=True)))
    with pytest.raises(SettingError, match="no batch axis"):
        audit(dense, graph([], 6))
    with pytest.raises(SettingError, match="by pair"):
        audit(print, graph([], 6) | {"edge_index": torch.randint(6, (2, 9))}, reorder=reorder.edges())


def test_a_second_sequence_stays_if_axes_leaves_it_out():
    example = {"source": torch.randn(2, 6), "other": torch.randn(2, 6)}
    assert "with axis 1 of other" in audit(two_sequences, example).moved
    assert found(audit(two_sequences, example, axes={"source": 1})) == ("all", True, [])


@pytest.mark.parametrize("padded", [False, True])
def test_labels_are_never_drawn(padded):
    table, mask = torch.randn(20, 3), torch.arange(7) < torch.tensor([[7], [4 if padded else 7]])
    labels = torch.randint(3, (2, 7)).masked_fill(~mask | (torch.arange(7) == 0), -100)

    def loss(input_ids, attention_mask, labels):
        return nn.functional.cross_entropy(table[input_ids].mT, labels, reduction="none").sum(1)

    example = {"input_ids": torch.randint(20, (2, 7)), "attention_mask": mask, "labels": labels}
    assert found(audit(loss, example, axes={"input_ids": 1, "labels": 1})) == ("all", True, [])


def needs_its_ends(input_ids):
    assert (input_ids[:, 0] == 1).all() and (input_ids[:, -1] == 2).all() and (input_ids[:, 1:-1] > 2).all()
    return input_ids.sin().sum(1)


def test_special_tokens_stay():
    rows = torch.tensor([[1, 7, 9, 4, 30, 2], [1, 8, 5, 5, 11, 2]])
    report = audit(needs_its_ends, {"input_ids": rows})
    assert (*found(report), report.positions) == ("all", True, [], [1, 2, 3, 4])
    assert found(audit(needs_its_ends, rows[:1], fixed=[0, -1])) == ("all", True, [])


def test_a_model_that_refuses_drawn_rows_gets_only_reordered_ones():
    def of_one_hot(x):
        assert (x.sum(2) == 1).all()
        return (x[:, 1:] * x[:, :-1]).sum((1, 2)) + (x[:, 1:].argmax(2) + x[:, :-1].argmax(2)).sin().sum(1)

    report = audit(of_one_hot, torch.eye(12)[torch.randperm(12)[None, :9]])
    assert (report.group.name, report.outcome) == ("reversal", "at least") and "only reordered" in str(report)


@pytest.mark.parametrize(
    ("model", "shape", "decided"),
    [
        (nn.Conv2d(3, 4, 4), (2, 3, 16, 16), False),
        (nn.Sequential(nn.Conv1d(3, 4, 1), nn.AdaptiveMaxPool1d(1)), (2, 3, 20), False),
        (lambda points: points.amax(2), (2, 3, 20), True),
    ],
)
def test_channels_get_a_hint(model, shape, decided):
    report = audit(model, torch.randn(shape))
    assert report.decided == decided and "axes=2" in str(report) and "reorder=" in str(report)
    assert report.moved == f"3 positions along axis 1 of inputs {shape}"


@pytest.mark.parametrize("axes", [2, -1])
def test_points_along_the_last_axis(axes):
    points = torch.randn(2, 3, 20)
    assert assert_equivariant(nn.Conv1d(3, 20, 1), points, axes=axes).group.length == 20
    assert found(audit(nn.Conv1d(3, 4, 3, padding=1, padding_mode="circular"), points, axes=axes))[0] == "cyclic"


@pytest.mark.parametrize("masked", [False, True])
def test_length_before_batch(masked):
    example = {"src": torch.randn(6, 2, 8)} | {"src_key_padding_mask": torch.arange(6) > torch.tensor([[4], [2]])}
    report = audit(nn.TransformerEncoderLayer(8, 2, 16), example if masked else example["src"], axes=0)
    assert (report.kind, report.group.length, *found(report)) == ("equivariant", 6 - masked, "all", True, [])


def test_fixed_positions_stay_and_their_outputs_count():
    x, weights = torch.randn(2, 7, 3), torch.tensor([1.0, 2, 2, 3, 3, 3, 4])[:, None]
    report = audit(lambda x: (x * weights).sum(1), x, fixed=[0, -1])
    assert (report.group.length, report.group.order) == (5, 12) and "[1, 2]; [3, 4, 5]" in str(report)
    assert (report.counterexample[0], report.counterexample[-1]) == (0, 6)
    leaky = audit(lambda x: torch.cat([x[:, 1:2], x[:, 1:]], 1), x, fixed=[0])
    assert (leaky.kind, leaky.group.name, leaky.group.order) == ("equivariant", "blocks", math.factorial(5))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_numpy(dtype):
    def neighbours(x):
        assert isinstance(x, np.ndarray)
        return np.sin(x[:, 1:] * x[:, :-1]).sum(1)

    x = (10 * np.random.default_rng(0).random((2, 9))).astype(dtype)
    assert found(audit(neighbours, x)) == found(audit(neighbours, {"x": x})) == ("reversal", True, [])
    assert audit(lambda x: np.tanh(x / 9).tolist(), x).group.name == "all"


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_half_precision_gives_no_false_counterexample(dtype, strict, seed):
    torch.manual_seed(seed)
    layer, table = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).to(dtype), torch.randn(12, 16).to(dtype)

    def model(x, strength=0):
        assert x.element_size() <= (2 if strict else 4)
        return sum(layer(x + strength * table[: x.shape[1]]).unbind(1)).float()

    example = torch.randn(2, 12, 16).to(dtype)
    report = audit(model, example)
    assert report.counterexample is None and (strict or found(report) == ("all", True, []))
    assert not report.decided or report.group.name == "all"
    assert audit(lambda x: model(x, 3), example).counterexample


@pytest.mark.parametrize("channels_last", [False, True])
def test_patches_against_a_plain_loop(channels_last):
    image, order = torch.randn(2, 3, 4, 9), [3, 0, 5, 1, 2, 4]
    windows = [(..., slice(top, top + 2), slice(left, left + 3)) for top in (0, 2) for left in (0, 3, 6)]
    expected = image.clone()
    for position, source in enumerate(order):
        expected[windows[position]] = image[windows[source]]
    image, expected = (each.movedim(1, -1) if channels_last else each for each in (image, expected))
    move = reorder.patches((2, 3), channels_last=channels_last)
    assert move(image, order).equal(expected) and np.array_equal(move(image.numpy(), order), expected)


def test_patches_and_a_map_that_only_moves():
    embed, image = nn.Conv2d(3, 5, 4, 4), torch.randn(1, 3, 12, 12)
    assert_invariant(lambda x: embed(x).tanh().mean((2, 3)), image, reorder=reorder.patches(4))
    assert_equivariant(lambda x: embed(x).flatten(2), image, reorder=reorder.patches(4))
    for model in (embed, nn.Conv2d(3, 2, 1)):
        assert audit(model, image, reorder=reorder.patches(4)).sees_order is None


def test_spans_of_different_lengths():
    move, example = reorder.spans([(1, 3), (4, 5), (5, 8)]), {"input_ids": torch.arange(9)[None]}
    assert move(example, [2, 0, 1])["input_ids"].tolist() == [[0, 5, 6, 7, 3, 1, 2, 4, 8]]
    assert_invariant(lambda input_ids: input_ids.sin().sum(1), example, reorder=move)
    assert_order_sensitive(lambda input_ids: input_ids.cumsum(1).sin().sum(1), example, reorder=move, strict=True)


def test_a_function_that_writes_to_its_example():
    def in_place(example, permutation):
        example[:] = example[:, permutation]
        return example

    example = torch.randn(2, 9)
    kept = example.clone()
    report = audit(lambda x: (x[:, 1:] * x[:, :-1]).sum(1), example, reorder=in_place, length=9)
    assert (report.group.name, report.outcome) == ("reversal", "at least") and example.equal(kept)


def test_far_blocks_are_found_without_screening():
    weights = torch.arange(90.0) % 30
    report = audit(lambda x: x @ weights, torch.randn(90), reorder=lambda x, order: x[order], length=90)
    assert (report.group.name, report.group.order) == ("blocks", 6**30)


OPTIONS = ["oak", "birch", "elm", "willow"]


def scores_of(row, bias):
    return [len(item) + ord(item[0]) / 1000 - bias * position for position, item in enumerate(row)]


ANSWERS = {
    "item": lambda row, scores: row[np.argmax(scores)],
    "position": lambda row, scores: int(np.argmax(scores)),
    "scores": lambda row, scores: scores,
    "tensor": lambda row, scores: torch.tensor(scores),
    "by item": lambda row, scores: dict(sorted(zip(row, scores, strict=True), key=lambda pair: pair[1])),
    "ranking": lambda row, scores: [row[at] for at in np.argsort(scores)[::-1]],
    "ranked pairs": lambda row, scores: [(row[at], scores[at]) for at in np.argsort(scores)[::-1]],
    "ranked positions": lambda row, scores: np.argsort(scores)[::-1],
}


@pytest.mark.parametrize("answer", ANSWERS)
@pytest.mark.parametrize("bias", [0, 1.2])
def test_options(answer, bias):
    calls = []

    def choose(rows):
        calls.extend(rows)
        return [ANSWERS[answer](row, scores_of(row, bias)) for row in rows]

    report = audit(choose, [OPTIONS], kind="equivariant" if bias and "position" in answer else None)
    winners = [row[np.argmax(scores_of(row, bias))] for row in itertools.permutations(OPTIONS)]
    assert report.wins == [{item: winners.count(item) / 24 for item in OPTIONS}] and report.orders == 24
    assert report.sees_order is bool(bias) and report.decided
    assert all(sorted(row) == sorted(OPTIONS) for row in calls) and report.forward_passes == len(calls) <= 40


def test_rankings_with_positions_and_items_that_are_objects():
    assert_equivariant(lambda rows: [sorted(enumerate(scores_of(rows[0], 0)), key=lambda pair: -pair[1])], [OPTIONS])
    items = [{"id": number} for number in range(4)]
    assert audit(lambda rows: [max(rows[0], key=str)], [items]).wins[0][str(items[3])] == 1
    assert_invariant(lambda rows: [sorted(rows[0], key=id)], [[object() for _ in range(4)]])
    assert "names a position" in str(audit(lambda rows: ["A"], [OPTIONS]))


def test_texts_objects_and_rows_of_other_lengths():
    assert_invariant(lambda texts: [len(set(text.split())) for text in texts], ["a b c a", "d"])
    report = audit(lambda rows: [row[0]["id"] for row in rows], [[{"id": 7}, {"id": 8}, {"id": 9}], [{"id": 1}]])
    assert (report.group.name, report.group.order) == ("blocks", 2) and "1 of the 2 rows" in report.moved


@pytest.mark.parametrize("seed", range(10))
def test_a_model_that_sometimes_errs_does_not_see_order(seed):
    source = np.random.default_rng(seed)
    assert not audit(lambda rows: [max(row) if source.random() < 0.95 else "?" for row in rows], [OPTIONS]).sees_order


@pytest.mark.parametrize("most", [1, 2, 5, 12, 20, 50, 70, 200])
@pytest.mark.parametrize("strength", [0, 1])
@pytest.mark.parametrize("as_items", [False, True])
def test_a_budget_of_calls_is_kept_and_never_misleads(most, strength, as_items):
    calls, weights, example = [], 1 + strength * (torch.arange(30) == 17), torch.randn(2, 30)

    def model(x):
        calls.append(x)
        return torch.as_tensor(x).tanh() @ weights.float()

    report = audit(model, example.tolist() if as_items else example, max_calls=most)
    assert report.forward_passes == len(calls) <= most
    assert report.sees_order in (None, bool(strength))
    assert report.group.name == ["all", "blocks"][strength] if report.decided else "Untried" in str(report)
    assert report.sees_order or most < 20 or not strength


def test_a_budget_of_seconds_and_progress(monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr("permlab.symmetry.budget.time.monotonic", lambda: clock[0])
    monkeypatch.setattr("tqdm.std.time", lambda: clock[0])
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)

    def slow(x):
        clock[0] += len(x)
        return x.cumsum(1).tanh().sum(1)

    report = assert_order_sensitive(slow, torch.randn(2, 100), seconds=40)
    assert clock[0] <= 40 and not report.decided and report.group.name == "trivial" and "seconds=40" in str(report)
    assert "of the budget" in capsys.readouterr().err


X = {"x": torch.zeros(2, 5, 3), "y": torch.zeros(2, 4)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"axes": {"xx": 1}}, "Did you mean x"),
        ({"axes": {"x": 3}}, r"has the shape \(2, 5, 3\)"),
        ({"axes": {"x": 1, "y": 1}}, "must have one size"),
        ({"axes": "1"}, "give an axis"),
        ({"mask": "y"}, "a flag for each"),
        ({"mask": X["y"]}, "give its name"),
        ({"fixed": [5]}, "from -5 to 4"),
        ({"fixed": [0, 1, 2, 3]}, "two or more elements that may move"),
        ({"length": 5}, "goes with reorder="),
        ({"reorder": lambda x, order: x}, "needs length="),
        ({"reorder": lambda x, order: x, "length": 5}, "the same example"),
        ({"reorder": lambda x, order: None, "length": 5}, "returned None"),
        ({"reorder": reorder.patches(4)}, "patches of 4"),
        ({"reorder": reorder.patches(1), "axes": 1}, "do not go with"),
        ({"seconds": 0}, "seconds=0"),
        ({"max_calls": 1.5}, "max_calls=1.5"),
    ],
)
def test_options_are_obeyed_or_refused(options, message):
    with pytest.raises(SettingError, match=message):
        permlab.audit(lambda x, y: x.sum(1), X, **options)


def test_a_row_of_conditions_before_the_sequence_needs_axes():
    model, example = lambda c, x: x.sum(1) + c, {"c": torch.randn(2, 4), "x": torch.randn(2, 6, 4)}
    with pytest.raises(SettingError, match="axes="):
        audit(model, example)
    assert found(audit(model, example, axes={"x": 1})) == ("all", True, [])


def test_fixed_counts_the_elements_between_special_tokens():
    example = {"input_ids": torch.tensor([[101, 5, 7, 9, 6, 102], [101, 8, 4, 6, 3, 102]])}
    assert audit(lambda input_ids: input_ids.sin().sum(1), example, fixed=[0]).positions == [2, 3, 4]


def test_a_first_token_that_all_rows_share_moves_if_there_are_no_separators():
    example = {"input_ids": torch.tensor([[1, 5, 7, 9, 2], [1, 8, 4, 6, 2]])}
    report = assert_order_sensitive(lambda input_ids: input_ids[:, 0].sin(), example, separators=[])
    assert (report.group.name, report.group.order) == ("blocks", 24)


@pytest.mark.parametrize("start", [0, 1_700_000_000])
def test_whole_numbers_as_answers_are_exact(start):
    report = audit(lambda rows: [row[0] for row in rows], [[start + 60 * step for step in range(4)]])
    assert (report.group.name, report.group.order, report.decided) == ("blocks", 6, True)


def test_a_ring_and_other_ways_to_number_the_graphs_of_a_batch():
    ring = {"x": torch.randn(6, 3), "edge_index": torch.stack([torch.arange(6), torch.arange(6).roll(1)])}
    with pytest.raises(SettingError, match="nodes="):
        audit(never_called, ring | {"weight": torch.rand(6)})
    two = {"x": torch.randn(6, 3), "edge_index": torch.tensor([[0, 1, 3, 4], [1, 2, 4, 5]])}
    for numbering in ({"batch_index": torch.arange(6) // 3}, {"ptr": torch.tensor([0, 3, 6])}):
        report = assert_invariant(
            lambda x, edge_index, **_: messages(x, edge_index).view(2, 3, 3).sum(1), two | numbering
        )
        assert report.group.order == 36


def test_padded_elements_with_several_ids():
    ids = torch.randint(1, 9, (3, 6, 2))
    ids[1, 4:] = 0
    assert found(audit(lambda x: x.prod(2).sin().sum(1), ids, pad=0)) == ("all", True, [])


def test_a_longest_row_in_which_nothing_can_move_is_refused():
    with pytest.raises(SettingError, match=r"row 0.*separators=\[\]"):
        audit(never_called, ["a [SEP] b [SEP] c", "d e"])
