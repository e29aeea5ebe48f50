"""Runs with an output for every element."""

import csv
import itertools
import json
from collections import Counter, defaultdict

import numpy as np
import pytest
import torch
from catalogue import lively, model_of
from lab import SMALL, events
from torch.nn.functional import cross_entropy

import permlab
from permlab import SettingError, Spec, data
from permlab.symmetry.ceiling import ceiling
from permlab.symmetry.groups import Group
from permlab.training.dry_run import check_look_ahead

FED = data.Copy(6, 1, answer="fed")
ROWS = FED.sample(40, torch.Generator().manual_seed(0))


@pytest.mark.audits
def test_scores_are_those_of_a_plain_loop(lab):
    lab.train(
        "task=reverse", "task.length=3", "task.vocab_size=2", "task.test_lengths=[2]", "pe=rope", "trainer.max_steps=15"
    )
    (result,), model = lab.results(), permlab.load(lab.folders()[0])
    splits = data.Reverse(3, 1, [2], 2).splits(data.DataSettings(test_rows=64, length_rows=8))
    for suffix, (batch,) in (("", splits.test), ("@2", splits.lengths[2])):
        rights, losses = [], []
        for row, real, target in zip(*batch, strict=True):
            logits, scored = model(row[real][None])[0], target[real] != -100
            rights.append((logits.argmax(1) == target[real])[scored].tolist())
            losses += cross_entropy(logits[scored], target[real][scored], reduction="none").tolist()
        expected = np.mean(list(itertools.chain(*rights))), np.mean(list(map(all, rights))), np.mean(losses)
        found = [result["metrics"][f"test/{name}{suffix}"] for name in ("accuracy", "exact_match", "loss")]
        assert found == pytest.approx(expected, abs=1e-5)
    assert result["choices"]["pool"] is None and result["symmetry"]["kind"] == "equivariant"
    assert events(lab.folders()[0]).Scalars("test/exact_match@2")


@pytest.mark.slow
def test_blind_models_stay_under_an_informative_ceiling(lab):
    lab.train("-m", "task=copy", "task.length=5", "model=transformer,deepsets,set_transformer", "trainer.max_steps=60")
    for result in lab.results():
        assert result["symmetry"]["group"] == "all" and result["symmetry"]["ceiling_informative"]
        assert result["chance"] < result["metrics"]["test/accuracy"] <= result["ceiling"] < 0.6


@pytest.mark.parametrize("name", ["all", "reversal", "cyclic", "trivial"])
def test_the_ceiling_against_every_reordering(name):
    source, group = np.random.default_rng(0), Group.named(name, 4)
    rows, labels = source.integers(2, size=(30, 4)), source.integers(3, size=(30, 3))
    members, orbits = [each for each in itertools.permutations(range(4)) if each in group], defaultdict(Counter)
    for row, targets in zip(rows, labels, strict=True):
        for place, label in zip((0, 1, 3), targets, strict=True):
            orbits[min((tuple(row[list(each)]), each.index(place)) for each in members)][label] += 1
    expected = sum(max(votes.values()) for votes in orbits.values()) / 90
    assert ceiling(group, list(rows), labels.ravel(), positions=[np.array([0, 1, 3])] * 30).accuracy == expected


@pytest.mark.parametrize(
    ("choices", "is_fair"),
    [
        *(({"mask": mask}, mask.startswith("causal")) for mask in ("none", "window", "causal", "causal_window")),
        ({"mask": "causal", "pe": "convolution"}, False),
        ({"mask": "causal", "pe": "fox", "positions": "random"}, True),
        ({"model": "deepsets"}, False),
        ({"model": "set_transformer"}, False),
    ],
    ids=str,
)
def test_seeing_ahead_is_measured(choices, is_fair):
    model = lively(model_of(FED.spec, **choices))
    if is_fair:
        return check_look_ahead(model, ROWS)
    with pytest.raises(SettingError, match="sees its answers"):
        check_look_ahead(model, ROWS)


def test_seeing_ahead_only_beside_padding_is_found():
    model = lively(model_of(FED.spec, mask="causal"))
    model.model.encoder.mask = lambda query, key: (key <= query) | (len(query) > 1)  # unpadded rows share one mask
    with pytest.raises(SettingError, match="padded row"):
        check_look_ahead(model, ROWS)


def test_a_plugin_that_peeks_at_one_place_through_a_zero_gets_no_score(lab):
    lab.write("mine/model/peek.yaml", "_target_: peek.Peek")
    lab.write(
        "mine/peek.py",
        """
        import torch
        class Peek(torch.nn.Module):
            def __init__(self, spec):
                super().__init__()
                self.table = torch.nn.Embedding(spec.vocab_size, spec.outputs)
                self.gate = torch.nn.Parameter(torch.zeros(()))
            def forward(self, inputs, valid):
                here = self.table(inputs)
                return here + self.gate * here.roll(-1, 1) * (torch.arange(inputs.shape[1]) == 13)[:, None]
        """,
    )
    assert (
        "output at position 13" in lab.train("-cd", "mine", "model=peek", "task=copy", "task.answer=fed", status=1).text
    )
    assert lab.results()[0]["metrics"] == {}


def test_a_plugin_task_needs_to_say_nothing_of_pooling(lab):
    lab.write("mine/task/odd.yaml", "_target_: odd.Odd")
    lab.write(
        "mine/odd.py",
        """
        import permlab
        class Odd(permlab.data.TokenTask):
            spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20, per_element=True)
            def label(self, inputs):
                return inputs % 2
        """,
    )
    for note in ("[1/1]", "Skipping 1 of 1"):
        assert note in lab.train("-cd", "mine", "task=odd", "pool=cls", "pe=learned").out
    assert lab.results()[0]["choices"]["pool"] is lab.summary()["cells"][0]["choices"]["pool"] is None
    assert permlab.load(lab.folders()[0], config_dir="mine")(torch.ones(1, 10).long()).shape == (1, 10, 2)


@pytest.mark.slow
def test_stretching_shares_a_training_and_pes_are_ranked(lab):
    settings = [
        "-m",
        "task=copy",
        "task.length=4",
        "task.test_lengths=[3,6,8]",
        "seed=0,1",
        "pe=rope,rope_linear,learned",
    ]
    assert "share one training" in lab.train(*settings).out
    cells = lab.summary()["cells"]
    runs = {
        cell["choices"]["pe"]: {name: each and each["mean"] for name, each in cell["metrics"].items()} for cell in cells
    }
    assert runs["rope"]["test/loss@3"] == runs["rope_linear"]["test/loss@3"]
    assert runs["rope"]["test/loss@8"] != runs["rope_linear"]["test/loss@8"]
    ranks = {row["pe"]: row["mean_reciprocal_rank"] for row in lab.summary()["ranking"]}
    leads = [np.sign(runs["rope"][f"test/accuracy@{n}"] - runs["rope_linear"][f"test/accuracy@{n}"]) for n in (6, 8)]
    lead = np.mean(leads) / 4
    assert ranks == pytest.approx({"pe=rope": 0.75 + lead, "pe=rope_linear": 0.75 - lead, "pe=learned": 1 / 3})
    lab.train(*settings[:-1], "pe=alibi", "trainer.max_steps=5")  # with another budget, it meets none of them
    assert len(lab.summary()["ranking"]) == 3


def test_text_is_learned_and_written(lab):
    lab.write("text.txt", "abc de\n" * 200)
    settings = ["task=text", "task.path=text.txt", "task.length=8", "task.test_lengths=[16]", "pe=rope"]
    assert "sees its answers" in lab.train(*settings, "output_dir=refused", status=1).text
    lab.train(*settings, "mask=causal", "trainer.max_steps=40")
    cell = lab.summary()["cells"][0]
    assert cell["metric"] == "test/loss" and cell["metrics"]["test/loss@16"]["mean"] < 0.3
    assert cell["chance"] == pytest.approx(np.log(7), abs=0.01)
    written = lab.command("predict", lab.folders()[0], lab.write("prompt", "c d"), "--length=9", "--temperature=0")
    assert written.out == "c de\nabc de\n\n"


def test_tagging_trains_and_predicts_and_ask_names_the_sweep(lab):
    rows = [list(each) for size in (2, 3) for each in itertools.product("abcde", repeat=size)]
    lab.write("tags.jsonl", "\n".join(json.dumps({"x": row, "labels": [x.upper() for x in row]}) for row in rows))
    lab.train("task=file", "task.path=tags.jsonl", budget=[*SMALL[1:], "trainer.max_steps=60"])
    outcome = lab.command("predict", lab.folders()[0], lab.write("new.csv", "x\nb a\ne c c\n"))
    found = [(row["line"], row["input"], row["label"]) for row in csv.DictReader(outcome.out.splitlines())]
    assert found == list(zip("22333", "baecc", "BAECC", strict=True))
    assert "permlab train -m task=file task.path=" in lab.command("ask", "tags.jsonl").err


def test_amounts_for_each_element_are_refused():
    with pytest.raises(SettingError, match="per_element does not go with regression"):
        model_of(Spec(outputs=1, max_length=4, vocab_size=3, regression=True, per_element=True))(
            torch.ones(1, 4).long()
        )


def test_predict_reads_conll_that_has_no_extension(lab):
    rows = [each for size in (2, 3) for each in itertools.product("abcde", repeat=size)]
    lab.write("tags.conll", "\n\n".join("\n".join(f"{word} {word.upper()}" for word in row) for row in rows))
    lab.train("task=file", "task.path=tags.conll")
    outcome = lab.command("predict", lab.folders()[0], lab.write("new", "b\na\n\ne\nc\nc\n"))
    found = [(row["line"], row["input"]) for row in csv.DictReader(outcome.out.splitlines())]
    assert found == list(zip("11444", "baecc", strict=True))
