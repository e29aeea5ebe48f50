"""`permlab inspect`: what its page holds, against the model itself."""

import base64
import html
import json
import re
import shutil

import numpy as np
import pytest
import torch
from lab import PLUGINS, ROOT

import permlab
from permlab.training.inspection.figures import _bias_by_offset
from permlab.training.inspection.viewer import pooled
from permlab.training.tracing import trace

CHASES = ROOT / "examples/data/chases.csv"


def inspected(lab, *arguments, folder="out"):
    """The page's text, and the rows that can be picked."""
    outcome = lab.command("inspect", folder, *arguments, "-o", "page.html")
    assert outcome.status == 0, outcome.text
    page = (lab.folder / "page.html").read_text()
    return html.unescape(page), json.loads(re.search(r'id="rows">(.*?)</script>', page)[1])["rows"]


def weights_in(found):
    values = np.frombuffer(base64.b64decode(found["weights"]), "<f2")
    return values.reshape(found["heads"], len(found["queries"]), len(found["keys"])).astype(float)


def ids_in(version):
    return torch.tensor([list(map(int, version["elements"]))])


@pytest.mark.parametrize("settings", ["pe=rope", "pe=t5 mask=causal", "pe=stick_breaking", "pe=learned pool=cls"])
def test_the_weights_and_answers_are_the_models_own(lab, settings):
    lab.train(*settings.split())
    (page, rows), model, seen = inspected(lab), permlab.load(lab.folders()[0]), []
    for layer in model.model.encoder.layers:
        layer.attention.register_forward_hook(lambda module, arguments, output: seen.append(output[1][0].detach()))
    assert f"accuracy is {lab.results()[0]['metrics']['test/accuracy']:.3f}" in page
    assert {row["wrong"] for row in rows} == {True, False}
    for row in rows:
        for version in row["versions"]:
            seen.clear()
            answer = int(model(ids_in(version)).argmax())
            assert version["says"].startswith(f"Answer: {answer},")
            for found, expected in zip(version["maps"], seen, strict=True):
                assert weights_in(found) == pytest.approx(expected.numpy(), rel=1e-3, abs=1e-6)
                assert found["keys"][-10:] == [f"{at}: {each}" for at, each in enumerate(version["elements"])]
        own = ids_in(row["versions"][0])
        assert row["wrong"] == (int(model(own).argmax()) != int((own.diff() >= 0).all()))


def test_first_errors_and_the_table_match_a_plain_loop(lab):
    lab.train("task=mirror", "pe=rope", "task.test_lengths=[30]", "trainer.max_steps=60")
    (page, rows), model, metrics = inspected(lab), permlab.load(lab.folders()[0]), lab.results()[0]["metrics"]
    assert f"On length 30, the accuracy is {metrics['test/accuracy@30']:.3f}" in page
    assert "Error by position" in page and "Error by row size" in page
    for row in rows:
        ids = ids_in(row["versions"][0])
        wrong = [at for at, each in enumerate(model(ids)[0].argmax(1)) if each != ids[0, -1 - at]]
        assert row["versions"][0]["first_error"] == next(iter(wrong), None) and row["wrong"] == bool(wrong)


def test_alibis_bias_by_distance_is_its_formula_whatever_a_rows_times():
    spec = permlab.Spec(outputs=2, max_length=5, vocab_size=3, coordinates="time")
    model = permlab.nn.Transformer(spec, pe=permlab.nn.Alibi(), positions=permlab.nn.TimePositions())
    row = torch.tensor([[[1.0, time] for time in (0, 1, 50, 51, 900)]])
    call = trace(permlab.nn.Predictor(model, spec), row, torch.ones(1, 5, dtype=torch.bool)).calls[1]
    expected = [[-(4.0**-head) * abs(offset) for offset in range(-4, 5)] for head in range(1, 5)]
    assert _bias_by_offset(call) == pytest.approx(np.array(expected), abs=1e-5)


def test_pooling_sums_keys_and_averages_queries():
    weights = np.random.default_rng(0).random((2, 7, 7))
    found, steps = pooled(weights, 3)
    blocks = [slice(0, 3), slice(3, 6), slice(6, 7)]
    expected = [[[head[queries, keys].sum(1).mean() for keys in blocks] for queries in blocks] for head in weights]
    assert steps == [3, 3] and found == pytest.approx(np.array(expected))


@pytest.mark.slow
def test_long_rows_are_cut_and_pooled_and_the_page_stays_small(lab):
    lab.train("pe=alibi", "model.layers=1")
    page, rows = inspected(lab, "task.test_lengths=[1500]")
    (found,) = rows[0]["versions"][0]["maps"]
    assert rows[0]["length"] == 1500 and found["block"] * len(found["keys"]) in range(1024, 1024 + found["block"])
    assert weights_in(found).sum(2) == pytest.approx(1, abs=0.01) and len(page.encode()) < 5e6


def test_a_length_that_the_model_cannot_take_is_named(lab):
    lab.train("pe=learned", "task.test_lengths=[20]")
    page, rows = inspected(lab)
    assert "cannot take length 20" in page and "Similarity by distance" in page and rows


def test_a_file_with_its_text_as_text(lab):
    lab.write(
        "a.jsonl",
        "".join(json.dumps({"x": ["</script><b>", f"w{n % 5}"], "y": f"<i>{n % 2}"}) + "\n" for n in range(80)),
    )
    lab.train("task=file", "task.path=a.jsonl", "pe=rope")
    page, rows = inspected(lab, "a.jsonl")
    raw = (lab.folder / "page.html").read_text()
    assert "rows of a.jsonl that the run may have seen" in page and "</script><b>" not in raw and "<i>" not in raw
    for row in rows:
        number = int(row["name"].split()[1]) - 1
        assert row["versions"][0]["elements"] == ["</script><b>", f"w{number % 5}"]
        assert row["versions"][0]["says"].endswith(f"Label: <i>{number % 2}.")

    lab.write("new.jsonl", '{"x": ["w1", "w9"]}\n')
    page, (row,) = inspected(lab, "new.jsonl")
    assert (row["wrong"], row["versions"][0]["elements"]) == (None, ["w1", "<unknown>"]) and "may have seen" not in page
    (lab.folder / "a.jsonl").unlink()
    assert "These are random rows" in inspected(lab)[0]


def test_a_label_that_training_lacks_counts_as_missed(lab):
    lab.train("task=file", f"task.path={CHASES}", "task.label=chaser", "pe=rope")
    lab.write("new.csv", CHASES.read_text().replace(",pet", ",fish", 100).replace("The ", "A "))
    labels = [line.rpartition(",")[2] for line in (lab.folder / "new.csv").read_text().splitlines()[1:]]
    answers = [line.split(",")[1] for line in lab.command("predict", "out", "new.csv").out.splitlines()[1:]]
    page, _ = inspected(lab, "new.csv")
    assert f"accuracy is {np.mean(np.equal(labels, answers)):.3f}" in page and "missed: there are 100" in page


def test_a_file_that_is_only_fit_for_predict(lab):
    stored = ROOT / "tests/fixtures/release_1_2"
    lab.write("last.csv", "level\n" + "50.5\n" * 6)
    page, (row,) = inspected(lab, "last.csv", folder=next(stored.glob("runs/*level.csv*")))
    assert "gives no labels" in page and row["wrong"] is None


def test_a_twins_maps_name_the_elements_as_it_sorted_them(lab):
    lab.train("task=file", f"task.path={CHASES}", "task.label=chaser", "pe=rope", "+twin=true")
    own, shuffled = (version["maps"][0] for version in inspected(lab)[1][0]["versions"])
    words = [[name.partition(": ")[2] for name in each["keys"]] for each in (own, shuffled)]
    assert words[0] == words[1] and own["keys"] != shuffled["keys"] and own["weights"] == shuffled["weights"]


def test_a_plugin_with_torchs_attention_and_one_with_none(lab):
    lab.write(
        "stock.py",
        """
        from torch import nn
        class Stock(nn.Module):
            def __init__(self, spec):
                super().__init__()
                self.embedding, self.head = nn.Embedding(spec.vocab_size, 8), nn.Linear(8, spec.outputs)
                self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)
            def forward(self, inputs, valid):
                return self.head(self.encoder(self.embedding(inputs), src_key_padding_mask=~valid).mean(1))
        """,
    )
    lab.write("mine/model/stock.yaml", "_target_: stock.Stock")
    lab.train("--config-dir=mine", "model=stock")
    version, model = inspected(lab, "--trust")[1][0]["versions"][0], permlab.load(lab.folders()[0], trust=True).model
    hidden = model.embedding(ids_in(version))
    _, expected = model.encoder.layers[0].self_attn(hidden, hidden, hidden, average_attn_weights=False)
    assert weights_in(version["maps"][0]) == pytest.approx(expected[0].detach().numpy(), rel=1e-3)

    lab.train(PLUGINS, "model=gru", "output_dir=gru")
    page, rows = inspected(lab, "--trust", folder="gru")
    assert "No attention was found" in page and not rows[0]["versions"][0]["maps"]


@pytest.mark.parametrize(
    ("settings", "keys"),
    [
        ("task=shapes task.length=12 model=set_transformer model.inducing_points=12", "vector 0"),
        ("task=addition positions=coupled pe=rope", " @0"),
        ("task=max_value pe=hard_alibi", "0: "),
        ("task=flipflop mask=causal pe=path task.length=4", "0: w"),
        (f"task=text task.path={CHASES} mask=causal pe=fox task.length=8", "0: "),
        ("pe=rope positions=grid task.grid=[2,5]", "0: "),
    ],
)
def test_other_kinds_of_run(lab, settings, keys):
    lab.train(*settings.split())
    assert keys in inspected(lab)[1][0]["versions"][0]["maps"][1]["keys"][0]


@pytest.mark.parametrize("run", sorted((ROOT / "tests/fixtures").glob("*/runs/[!.]*/")), ids=lambda run: run.name[:30])
def test_runs_of_every_release(lab, run):
    plugins = f"--config-dir={ROOT / 'tests/fixtures/format_1/plugins'}"
    assert len(inspected(lab, plugins, folder=shutil.copytree(run, lab.out))[1]) >= 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([CHASES], "was not trained on a file"),
        (["pe=rope"], "only task.test_lengths"),
        (["task.test_lengths=20"], "task.test_lengths=[20,40]"),
        (["-o", "out"], "is a folder"),
    ],
)
def test_refusals(lab, arguments, message):
    shutil.copytree(next((ROOT / "tests/fixtures/release_1_1/runs").glob("copy*")), lab.out)
    outcome = lab.command("inspect", "out", *arguments)
    assert outcome.status == 2 and message in outcome.err
