"""What the first release stored must open in every later one. Never write these fixtures anew."""

import csv
import gzip
import json
import shutil
from hashlib import sha256
from pathlib import Path

import pytest
import torch
from catalogue import model_of
from lab import ROOT, events

import permlab

STORED = ROOT / "tests" / "fixtures" / "format_1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
BUILT_IN = json.loads(gzip.decompress((STORED / "built_in_weights.json.gz").read_bytes()))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_run_loads_and_predicts(lab, name):
    run, plugins = STORED / "runs" / name, STORED / "plugins"
    assert permlab.load(run, config_dir=plugins)(torch.ones(1, 5, dtype=torch.long)).shape == (1, 2)
    outcome = lab.command("predict", run, STORED / "new_chases.csv", "--config-dir", plugins)
    rows = csv.DictReader(outcome.out.splitlines())
    assert [float(row["p(pet)"]) for row in rows] == pytest.approx(EXPECTED[name]["pet"], abs=1e-4)
    assert events(run).Scalars("test/accuracy")[0].value == pytest.approx(EXPECTED[name]["accuracy"])


@pytest.mark.parametrize("name", EXPECTED)
def test_a_run_is_evaluated_with_its_training_file_or_without(lab, name):
    run, plugins, file = STORED / "runs" / name, STORED / "plugins", ROOT / "examples/data/chases.csv"
    lines = file.read_text().splitlines(keepends=True)
    predicted = csv.DictReader(lab.command("predict", run, file, "--config-dir", plugins).out.splitlines())
    hits = [row["label"] == true["chaser"] for row, true in zip(predicted, csv.DictReader(lines), strict=True)]
    with pytest.warns(UserWarning, match="Not checked: whether file,"):
        (scored,) = permlab.evaluate(run, f"task.test_path={file}", config_dir=plugins)
    assert scored["metrics"]["test/accuracy"] == pytest.approx(sum(hits) / len(hits))

    moved = lab.write("moved.csv", "".join(lines[:121]))
    with pytest.warns(UserWarning, match="Left out of the score: 120 of the 450"):
        (scored,) = permlab.evaluate(run, f"task.test_path={file}", f"task.path={moved}", config_dir=plugins)
    assert scored["metrics"]["test/accuracy"] == pytest.approx(sum(hits[120:]) / len(hits[120:]))


def test_the_runs_are_reported(lab):
    shutil.copytree(STORED / "runs", lab.out)
    assert lab.command("report", "out").status == 0
    summary = lab.summary()
    assert {cell["runs"][0]: cell["mean"] for cell in summary["cells"]} == {
        name: run["accuracy"] for name, run in EXPECTED.items()
    }
    assert len(summary["comparisons"]) == 1 and not summary["damaged"]
    assert "blind side was weak" in summary["sentence"]


def test_the_plugins_still_train(lab):
    lab.train("-m", f"--config-dir={STORED / 'plugins'}", "model=gru,transformer", "pe=side")
    assert [result["status"] for result in lab.results()] == ["done", "done"]


@pytest.mark.parametrize("stored", BUILT_IN, ids=lambda stored: str(stored["choices"]))
def test_stored_weights_of_each_part_give_the_same_outputs(stored):
    model = model_of(**stored["choices"]).eval()
    model.load_state_dict({name: torch.tensor(values) for name, values in stored["weights"].items()})
    torch.testing.assert_close(
        model(torch.tensor([[3, 1, 4, 1, 5, 9, 2, 6]])), torch.tensor(stored["outputs"]), atol=1e-4, rtol=0
    )


def test_the_library_reads_the_runs_as_they_were_stored():
    results = permlab.read_results(STORED / "runs")
    assert results.runs == [json.loads((folder / "result.json").read_bytes()) for folder in results.folders]
    assert dict(results.to_pandas()[["folder", "test/accuracy"]].values) == {
        name: run["accuracy"] for name, run in EXPECTED.items()
    }


def test_the_same_command_knows_its_old_runs(lab):
    shutil.copytree(STORED / "runs", lab.out)
    path = shutil.copy(ROOT / "examples/data/chases.csv", lab.folder)
    for file in lab.out.glob("*/*.json"):  # as if they had been trained on today's example, in another folder
        file.write_text(file.read_text().replace("b6a56cb13aa1f825", sha256(Path(path).read_bytes()).hexdigest()[:16]))
    settings = ["task=file", f"task.path={path}", "task.label=chaser", "model.width=8"]
    budget = ["trainer.max_steps=150", "trainer.eval_every=50", "optimizer.lr=0.02"]
    outcome = lab.command("train", "output_dir=out", *settings, *budget)
    assert "Running 1 again: permlab's code changed" in outcome.out and len(lab.results()) == 3
