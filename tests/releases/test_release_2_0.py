"""What release 2.0.0 stored, a run of each kind that it added, must open in every later one. Never write these anew."""

import json
import shutil

import pytest
from lab import ROOT, fields

import permlab

STORED = ROOT / "tests" / "fixtures" / "release_2_0"
EXPECTED = json.loads((STORED / "expected.json").read_text())
RUNS = EXPECTED["runs"]


@pytest.mark.parametrize("name", RUNS)
def test_a_run_is_evaluated_and_predicts(lab, name):
    """One run's plug-ins are gone from where they were, so its own copy of them is used."""
    run, expected = STORED / "runs" / name, RUNS[name]
    moved = [f"task.path={STORED / expected['file']}"] if "file" in expected else []
    assert permlab.evaluate(run, *moved, trust=True)[0]["metrics"] == pytest.approx(expected["metrics"], abs=1e-4)
    if moved:
        lines = lab.command("predict", run, STORED / expected["file"]).out.splitlines()[:4]
        assert fields(lines) == pytest.approx(fields(expected["lines"]), abs=1e-4)


def test_a_fine_tuned_run_knows_the_rows_that_its_source_saw():
    (run,) = (STORED / "runs").glob("*more_fraud*")
    paths = [f"task.path={STORED / 'more_fraud.csv'}", f"task.test_path={STORED / 'fraud.csv'}"]
    with pytest.warns(UserWarning, match=r"Left out of the score: 1[3-5]\d of the 160"):
        permlab.evaluate(run, *paths)


def test_the_runs_are_reported_with_their_intervals_and_verdict(lab):
    shutil.copytree(STORED / "runs", lab.out)
    assert lab.command("report", "out").status == 0
    summary = lab.summary()
    assert {run for cell in summary["cells"] for run in cell["runs"]} == set(RUNS) and not summary["damaged"]
    (stored,), (found,) = (
        [line for line in each["differences"] if line["finding"] != "baseline"] for each in (EXPECTED, summary)
    )
    assert [found[key] for key in ("difference", "low", "high")] == pytest.approx(
        [stored[key] for key in ("difference", "low", "high")]
    )
    assert any(verdict.get("forecast") for verdict in summary["comparisons"])
    assert {run["versions"]["permlab"] for run in permlab.read_results(lab.out).runs} == {"2.0.0"}
