import itertools

import pytest
import torch
from lab import ROOT
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import permlab
from permlab import reorder
from permlab.testing import assert_equivariant

pytestmark = pytest.mark.models
transformers = pytest.importorskip("transformers")


def pretrained(name, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return transformers.AutoModel.from_pretrained(name), tokenizer(texts, padding=len(texts) > 1, return_tensors="pt")


def test_distilbert_sees_order_through_its_table_alone():
    model, example = pretrained("distilbert/distilbert-base-uncased", ["the dog saw me in the park", "hello there"])
    report = permlab.audit(model, example)
    assert (report.kind, report.group.name, report.broken_at, report.faults) == (
        "equivariant",
        "trivial",
        "embeddings",
        [],
    )
    torch.nn.init.zeros_(model.embeddings.position_embeddings.weight)
    report = permlab.audit(model, example)
    assert (report.group.name, report.decided, report.faults) == ("all", True, [])


def test_distilgpt2_sees_order_through_its_mask():
    model, example = pretrained("distilbert/distilgpt2", ["the dog saw me in the park last night"])
    torch.nn.init.zeros_(model.wpe.weight)
    report = permlab.audit(model, example)
    assert (report.group.name, report.broken_at, report.faults) == ("trivial", "h.0.attn", [])


@pytest.mark.parametrize("indexed", [False, True])
def test_graph_layers(indexed):
    layers = pytest.importorskip("torch_geometric.nn")
    x, edge_index = torch.randn(12, 4), torch.randint(12, (2, 30))
    adjacency = torch.zeros(12, 12).index_put(tuple(edge_index), torch.tensor(1.0))

    def of(layer):
        return lambda x, **graph: layer(x + indexed * torch.arange(x.shape[-2])[:, None], **graph)

    sparse = permlab.audit(of(layers.GCNConv(4, 8)), {"x": x, "edge_index": edge_index}, reorder=reorder.edges())
    dense = permlab.audit(
        of(layers.DenseGCNConv(4, 8)), {"x": x[None], "adj": adjacency[None]}, axes={"x": 1, "adj": (1, 2)}
    )
    for report in (sparse, dense):
        assert (report.kind, report.group.name, report.decided) == ("equivariant", ["all", "trivial"][indexed], True)


def test_a_graph_as_torch_geometric_holds_it():
    geometric = pytest.importorskip("torch_geometric")
    graph = geometric.data.Data(torch.randn(8, 4), torch.randint(8, (2, 8)), edge_attr=torch.rand(8))
    layer = geometric.nn.GCNConv(4, 8)
    assert_equivariant(lambda data: layer(data.x, data.edge_index, data.edge_attr), graph, reorder=reorder.edges())


@pytest.mark.parametrize("name", ["ViTModel", "ViTForImageClassification"])
def test_a_tiny_vit(name):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    model = getattr(transformers, name)(transformers.ViTConfig(image_size=32, patch_size=8, **sizes))
    for expected in ("trivial", "all"):
        report = permlab.audit(model, torch.randn(1, 3, 32, 32), reorder=reorder.patches(8))
        assert (report.group.name, report.group.length, report.decided) == (expected, 16, True)
        torch.nn.init.zeros_(model.base_model.embeddings.position_embeddings)
    assert not permlab.audit(model, torch.randn(1, 3, 32, 32)).decided


def test_a_large_vit_within_a_budget():
    model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    report = permlab.audit(model, torch.randn(1, 3, 224, 224), reorder=reorder.patches(16), seconds=60)
    assert (report.sees_order, report.group.name, report.group.length) == (True, "trivial", 196) and report.untried


def test_distilgpt2s_choice_depends_on_the_order_of_options():
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

    def choose(options):
        prompt = tokenizer(f"Colours: {', '.join(options)}. My favourite is", return_tensors="pt")
        scores = model(**prompt).logits[0, -1]
        return max(options, key=lambda option: scores[tokenizer.encode(f" {option}")[0]])

    options = ["red", "green", "blue", "yellow"]
    report = permlab.audit(lambda rows: list(map(choose, rows)), [options])
    winners = list(map(choose, itertools.permutations(options)))
    assert report.sees_order and report.wins == [{option: winners.count(option) / 24 for option in options}]


def test_sentiment_rests_on_order_and_a_bag_of_words_does_not():
    # Model-labelled: what follows "but" decides.
    things, good, bad = ("film", "meal", "book"), ("great", "lovely", "wonderful"), ("dull", "awful", "boring")
    pairs = [
        (f"the {thing} was not {first} but {second}", label)
        for thing, *words in itertools.product(things, good, bad)
        for label, (second, first) in (("POSITIVE", words), ("NEGATIVE", words[::-1]))
    ]
    texts, labels = map(list, zip(*pairs, strict=True))
    classify = transformers.pipeline(
        model="distilbert/distilbert-base-uncased-finetuned-sst-2-english", task="text-classification"
    )
    test = permlab.shuffle_test(classify, texts, labels)
    assert test.score > 0.8 and test.interval[0] > 0.1
    assert all(classify(flip.reordered)[0]["label"] == flip.new_answer != flip.answer for flip in test.flips)
    bag = permlab.shuffle_test(make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, labels), texts, labels)
    assert (bag.loss, bag.flips) == (0, [])


TOKENS = torch.tensor([[0, 7, 9, 4, 30, 11, 6, 17, 2], [0, 8, 5, 12, 2, 1, 1, 1, 1]])
PADDED = {"input_ids": TOKENS, "attention_mask": (TOKENS != 1).long()}
LABELS = TOKENS.masked_fill(TOKENS == 1, -100)


@pytest.mark.parametrize("name", ["decoder_input_ids", "labels"])
def test_t5_without_its_bias_is_blind_to_its_source(name):
    config = transformers.T5Config(vocab_size=40, d_model=16, d_kv=8, d_ff=16, num_layers=1, decoder_start_token_id=0)
    model = transformers.T5ForConditionalGeneration(config)
    torch.nn.init.zeros_(model.encoder.block[0].layer[0].SelfAttention.relative_attention_bias.weight)
    report = permlab.audit(model, PADDED | {name: TOKENS})
    assert (report.group.name, report.decided, report.faults) == ("all", True, []) and name in report.kept


@pytest.mark.parametrize("rows", [1, 2])
def test_labels_and_special_tokens(rows):
    gpt = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=40, n_embd=16, n_layer=1, n_head=2))
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    bart = transformers.BartForSequenceClassification(transformers.BartConfig(vocab_size=40, **sizes))
    for model, example in ((gpt, PADDED | {"labels": LABELS}), (bart, PADDED)):
        report = permlab.audit(model, {name: value[:rows] for name, value in example.items()})
        assert (report.group.name, report.decided, report.faults) == ("trivial", True, [])
    assert report.positions == list(range(1, 8))


class GraphClassifier(torch.nn.Module):
    def __init__(self, attends, strength):
        super().__init__()
        self.layers, self.strength = pytest.importorskip("torch_geometric.nn"), strength
        self.layer = self.layers.GATConv(4, 3, heads=2) if attends else self.layers.GCNConv(4, 6)

    def forward(self, x, edge_index, batch):
        x = x + self.strength * (torch.arange(len(x)) - torch.searchsorted(batch, batch))[:, None].sin()
        attends = isinstance(self.layer, self.layers.GATConv)
        hidden, weights = (
            self.layer(x, edge_index, return_attention_weights=True) if attends else (self.layer(x, edge_index), None)
        )
        dense, _ = pytest.importorskip("torch_geometric.utils").to_dense_batch(
            hidden.tanh(), batch
        )  # it needs them sorted
        return dense.sum(1), weights


@pytest.mark.parametrize("attends", [False, True])
@pytest.mark.parametrize("strength", [0, 2])
@pytest.mark.parametrize("whole", [False, True])
def test_graph_networks_on_a_batch(attends, strength, whole):
    data, network = pytest.importorskip("torch_geometric.data"), GraphClassifier(attends, strength)
    graphs = [data.Data(torch.randn(size, 4), torch.randint(size, (2, 2 * size))) for size in [3, 4, 9] * 30]

    def given(count):
        batch = data.Batch.from_data_list(graphs[:count])
        return batch if whole else {name: batch[name] for name in ("x", "edge_index", "batch")}

    def of_batch(batch):
        assert batch.num_graphs == batch.batch.max() + 1
        return network(batch.x, batch.edge_index, batch.batch)

    model = of_batch if whole else network
    for count in (2, 3):
        report = permlab.audit(model, given(count), reorder=reorder.edges())
        assert (report.group.name, report.decided) == ("trivial" if strength else "all", True)
    labels = of_batch(data.Batch.from_data_list(graphs))[0].argmax(1)
    test = permlab.shuffle_test(model, given(90), labels, reorder=reorder.edges())
    assert test.score == 1 and (test.interval[0] > 0 if strength else (test.loss, test.flips, test.drift) == (0, [], 0))


def test_a_layer_with_its_attention_weights():
    layer = pytest.importorskip("torch_geometric.nn").GATConv(4, 8)
    example = {"x": torch.randn(9, 4), "edge_index": torch.randint(9, (2, 20)), "return_attention_weights": True}
    assert assert_equivariant(layer, example, reorder=reorder.edges()).sees_order is False


QUESTIONS = ["who wrote it", "where otters live", "when war ended", "why so blue"]
ANSWERS = ["she wrote it", "in cold rivers", "in the spring", "air scatters light"]


@pytest.mark.parametrize("form", ["tensors", "dicts", "texts"])
def test_a_classifier_of_sentence_pairs(form):
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    classify = transformers.pipeline("text-classification", name, function_to_apply="none")
    model, rows = {
        "tensors": (classify.model, classify.tokenizer(QUESTIONS, ANSWERS, padding=True, return_tensors="pt")),
        "dicts": (classify, [{"text": one, "text_pair": other} for one, other in zip(QUESTIONS, ANSWERS, strict=True)]),
        "texts": (classify, list(map(" [SEP] ".join, zip(QUESTIONS, ANSWERS, strict=True)))),
    }[form]
    report, test = permlab.audit(model, rows, max_calls=60), permlab.shuffle_test(model, rows)
    assert report.sees_order and len(report.group.parts) == 2 and len(test.flips) == 4 and report.kept in test.moved
    # Without its table it has a bag of words for each sentence, which only the segments tell apart.
    torch.nn.init.zeros_(classify.model.bert.embeddings.position_embeddings.weight)
    report = permlab.audit(model, rows)
    assert (report.group.name, report.decided, report.faults) == ("all", True, [])
    assert not permlab.shuffle_test(model, rows).flips


def test_pipelines_as_they_are_built():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    usual = transformers.pipeline("text-classification", name)
    texts, labels = ["not dull but great", "not great but dull", "a fine film"], ["POSITIVE", "NEGATIVE", "POSITIVE"]
    by_hand = transformers.TextClassificationPipeline(model=usual.model, tokenizer=usual.tokenizer, top_k=None)
    expected, test = (permlab.shuffle_test(each, texts, labels) for each in (usual, by_hand))
    assert test.reorderings == expected.reorderings and test.bits == expected.bits > 0
    assert set(permlab.audit(by_hand, texts).wins[0]) == set(labels)
    with pytest.raises(permlab.SettingError, match=r"602 tokens, and the model takes 512.* on row 3"):
        permlab.shuffle_test(usual, [*texts, "so good " * 300])


@pytest.mark.parametrize("pads", [False, True])
def test_a_pipeline_whose_model_has_no_pad_token(pads):
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.pad_token = tokenizer.eos_token if pads else None
    config = transformers.GPT2Config(n_embd=16, n_layer=1, n_head=2, num_labels=1)
    score = transformers.TextClassificationPipeline(
        model=transformers.GPT2ForSequenceClassification(config).eval(), tokenizer=tokenizer
    )
    assert permlab.shuffle_test(score, QUESTIONS, [score(each)[0]["score"] for each in QUESTIONS]).score < 1e-6


def test_xlnet_closes_with_two_tokens():
    model = transformers.XLNetForSequenceClassification(
        transformers.XLNetConfig(vocab_size=40, d_model=16, n_layer=1, n_head=2, d_inner=16)
    )
    example = {"input_ids": torch.tensor([[17, 9, 30, 11, 4, 3]])}
    assert permlab.audit(model, example).positions == [0, 1, 2, 3]
    assert "[3, 4]" in permlab.shuffle_test(model, example).moved


@pytest.mark.parametrize("side", ["left", "right", "neither"])
def test_gpt2_leaks_padding_only_on_the_left(side):
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left" if side == "left" else "right"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        "distilbert/distilgpt2", pad_token_id=tokenizer.eos_token_id
    ).eval()
    texts = ["the dog saw me in the park", "we saw it all in one day" if side == "neither" else "hello there"]
    example = tokenizer(texts, padding=True, return_tensors="pt")
    alone = model(**tokenizer(texts[1], return_tensors="pt")).logits[0]
    leaks = not torch.allclose(model(**example).logits[1], alone, atol=1e-3)
    assert leaks == (side == "left")
    assert permlab.audit(model, example, fixed=[0, 1]).faults == ["padding_leak"] * leaks


def test_a_mesh_as_torch_geometric_holds_it():
    data = pytest.importorskip("torch_geometric.data")

    def area(mesh):
        first, second, third = mesh.pos[mesh.face]
        return torch.linalg.cross(second - first, third - first).norm(dim=1).sum()

    mesh = data.Data(pos=torch.randn(9, 3), face=torch.randint(9, (3, 14)))
    with_edges = pytest.importorskip("torch_geometric.transforms").FaceToEdge(remove_faces=False)(mesh)
    for example in (mesh, with_edges, data.Batch.from_data_list([mesh, mesh])):
        report = permlab.audit(area, example, reorder=reorder.edges())
        assert (report.group.name, report.decided) == ("all", True)


def test_a_sentence_embedder():
    model, _ = pretrained("sentence-transformers/all-MiniLM-L6-v2", ["a"])
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

    @torch.no_grad()
    def embed(texts):
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        return (model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)

    texts = [f"{question} {answer} last year" for question, answer in zip(QUESTIONS, ANSWERS, strict=True)]
    with pytest.raises(permlab.SettingError, match='output="embedding"'):
        permlab.shuffle_test(embed, texts)
    test = permlab.shuffle_test(embed, texts, output="embedding")
    backwards = [" ".join(text.split()[::-1]) for text in texts]
    expected = torch.cosine_similarity(embed(texts), embed(backwards)).mean()
    assert test.reorderings[1].similarity == pytest.approx(float(expected), abs=1e-5)
    assert test.similarity_between_rows < 0.5 < 0.8 < test.similarity < 0.99


def test_a_multiple_choice_model_says_that_it_chooses():
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    model = transformers.BertForMultipleChoice(transformers.BertConfig(vocab_size=40, initializer_range=1.0, **sizes))
    real = torch.arange(12) < torch.randint(4, 13, (20, 4, 1))
    example = {"input_ids": torch.randint(1, 40, (20, 4, 12)) * real, "attention_mask": real.long()}
    test = permlab.shuffle_test(model, example, model.eval()(**example).logits.argmax(1))
    assert (test.output, test.shuffled_score, test.by_position) == ("choice", 1, [0.25] * 4)


def test_the_manuals_option_bias_equals_a_plain_loop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual = (ROOT / "docs" / "shuffle-test.md").read_text()
    (code,) = [
        block.split("```")[0]
        for block in manual.split("```python models\n")
        if "flan-t5-small" in block.split("```")[0]
    ]
    exec(code, names := {})
    picks, right = [0] * 4, [0] * 4
    for row, label in zip(names["rows"], names["y"], strict=True):
        for step in range(4):
            (scores,) = names["choose"]([row | {"options": row["options"][step:] + row["options"][:step]}])
            pick = int(scores.argmax())
            picks[pick] += 1
            right[pick] += pick == (label - step) % 4
    assert names["test"].by_position == pytest.approx([count / 200 for count in picks])
    assert names["test"].accuracy_by_position == pytest.approx([count / 50 for count in right])
    assert "Picks by position" in (tmp_path / "outputs" / "option_bias.html").read_text()
