"""What release 1.1.0 stored, a run of each kind that it added, must open in every later one. Never write these anew."""

import json
import shutil

import pytest
import torch
from lab import ROOT, fields

import permlab

STORED = ROOT / "tests" / "fixtures" / "release_1_1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_run_loads_and_predicts(lab, name):
    run, expected = STORED / "runs" / name, EXPECTED[name]
    model, row = permlab.load(run), torch.tensor([[1, 3, 2, 1]])
    outputs = model(row[..., None].float() if model.spec.features else row)
    assert outputs.flatten().tolist() == pytest.approx(expected["outputs"], abs=1e-3)
    if "arguments" in expected:
        arguments = [each if each.startswith("--") else STORED / each for each in expected["arguments"]]
        lines = lab.command("predict", run, *arguments).out.splitlines()[:6]
        assert fields(lines) == pytest.approx(fields(expected["lines"]), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "file"), [("pope", "tickets.csv"), ("convolution", "tags.conll"), ("xpos", "text.txt")]
)
def test_a_run_on_a_file_that_has_moved_is_evaluated(name, file):
    (run,) = (STORED / "runs").glob(f"*pe={name},*")
    scores, stored = permlab.evaluate(run, f"task.path={STORED / file}")[0]["metrics"], EXPECTED[run.name]["metrics"]
    assert {name: scores[name] for name in stored} == pytest.approx(stored, abs=1e-4)


def test_the_runs_are_reported(lab):
    shutil.copytree(STORED / "runs", lab.out)
    assert lab.command("report", "out").status == 0
    summary = lab.summary()
    assert {cell["runs"][0]: cell["mean"] for cell in summary["cells"]} == {
        cell["runs"][0]: EXPECTED[cell["runs"][0]]["metrics"][cell["metric"]] for cell in summary["cells"]
    }
    assert len(summary["cells"]) == len(EXPECTED) == 6 and not summary["damaged"] and summary["comparisons"]
