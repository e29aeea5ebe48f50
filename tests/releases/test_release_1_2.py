"""What release 1.2.0 stored, a run of each kind that it added, must open in every later one. Never write these anew."""

import json
import shutil

import pytest
from lab import ROOT, fields

import permlab

STORED = ROOT / "tests" / "fixtures" / "release_1_2"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_run_is_evaluated_and_predicts(lab, name):
    run, expected = STORED / "runs" / name, EXPECTED[name]
    moved = [f"task.path={STORED / expected['file']}"] if "file" in expected else []
    assert permlab.evaluate(run, *moved)[0]["metrics"] == pytest.approx(expected["metrics"], abs=1e-4)
    if moved:
        lines = lab.command("predict", run, STORED / expected["file"]).out.splitlines()[:4]
        assert fields(lines) == pytest.approx(fields(expected["lines"]), abs=1e-4)


def test_the_runs_are_reported(lab):
    shutil.copytree(STORED / "runs", lab.out)
    assert lab.command("report", "out").status == 0
    summary = lab.summary()
    assert {cell["runs"][0]: cell["mean"] for cell in summary["cells"]} == {
        cell["runs"][0]: EXPECTED[cell["runs"][0]]["metrics"][cell["metric"]] for cell in summary["cells"]
    }
    assert len(summary["cells"]) == len(EXPECTED) == 5 and not summary["damaged"]
    assert summary["comparisons"][0]["forecast"]["truth"]
