"""Transformers, their twins and the quick learners on one set of test rows."""

import json
import shutil

import numpy as np
import pytest
from lab import ON_CPU, ROOT
from reports import report
from reports import result as made_up_result

import permlab
from permlab.report.sweep_verdict import StoredPanel
from permlab.verdict.comparison import RoleScores

pytestmark = pytest.mark.slow

CHASES = [f"task.path={ROOT / 'examples/data/chases.csv'}", "task.label=chaser"]
QUICK = [
    "experiment=order_matters",
    "pe=none,learned",
    "seed=0,1",
    "trainer.patience=8",
    "twin=false",
    "quick_learners=false",
]


@pytest.mark.audits
def test_deep_adds_transformers_and_their_twins(lab):
    settings = ["pe=none,learned", "seed=0", "trainer.patience=6", ON_CPU, "hydra.launcher.n_jobs=1", "output_dir=out"]
    outcome = lab.command("ask", ROOT / "examples/data/chases.csv", CHASES[1], "--deep", *settings)
    summary, (blind, aware, twin) = (
        lab.summary(),
        sorted(lab.results(), key=lambda run: (run["choices"]["pe"] != "none", "twin" in run["config"])),
    )
    (comparison,) = summary["comparisons"]
    assert (summary["verdict"], summary["examples"], comparison["blind"]["score"]) == ("helps", 450, 0.5)
    assert "Order helps" in outcome.out and "weak" not in outcome.out and comparison["ladder"]["everything"] == 1
    assert [run["symmetry"]["group"] for run in (blind, aware, twin)] == ["all", "trivial", "all"]
    assert len(list(lab.out.glob("*pe=learned*seed=0*"))) == 1
    assert permlab.load(next(lab.out.glob("twin*"))).model.ranks.shape == (1, 19)
    for result in lab.results():
        assert result["training"]["converged"]
        assert result["training"]["validation"]["val/accuracy"] == max(row["val/accuracy"] for row in result["history"])


def test_the_panels_rows_are_the_runs_rows(lab):
    """With labels that are mostly alike, a constant learner and an untrained model err on the same rows."""
    source = np.random.default_rng(0)
    rows = [
        f"{' '.join(source.choice(list('abcdefgh'), source.integers(3, 12)))},{index % 10 == 0}" for index in range(300)
    ]
    lab.write("a.csv", "\n".join(["text,label", *rows]))
    lab.train("experiment=order_matters", "task.path=a.csv", "pe=none", "seed=0", "trainer.max_steps=12")
    (stored,), scores = lab.out.glob(".panels/*"), np.load(lab.folders()[0] / "test_rows.npz")["score"]
    assert scores.min() == 0 and np.array_equal(StoredPanel.read(stored).scores["baseline"].test[0], scores)


def test_a_finished_sweep_does_not_fit_the_quick_learners_again(lab):
    path = ROOT / "examples/data/chases.csv"
    settings = ["experiment=order_matters", f"task.path={path}", CHASES[1], "pe=none", "seed=0", "trainer.max_steps=12"]
    lab.train(*settings)
    (stored,), sentence = lab.out.glob(".panels/*"), lab.summary()["sentence"]
    written = stored.stat().st_mtime_ns
    lab.train(*settings)
    assert stored.stat().st_mtime_ns == written and lab.summary()["sentence"] == sentence
    stored.write_bytes(b"damaged")
    lab.train(*settings)
    assert lab.summary()["sentence"] == sentence


def stored_run(lab, name, validation, test, blind=False, **choices):
    """A run of 1.0.0, with other scores."""
    folder = shutil.copytree(next((ROOT / "tests/fixtures/format_1/runs").glob("*pe=none*")), lab.out / name)
    result = json.loads((folder / "result.json").read_bytes())
    result["choices"] |= choices
    result["training"]["validation"]["val/accuracy"], result["symmetry"]["group"] = (
        validation,
        "all" if blind else "trivial",
    )
    (folder / "result.json").write_text(json.dumps(result))
    np.savez(
        folder / "test_rows.npz",
        group=np.arange(400),
        score=right_in(test)[0],
        shuffled=right_in(test if blind else 0.5)[0],
    )


def right_in(share):
    return (np.arange(400) < round(400 * share))[None] * 1.0


def test_any_runs_on_the_same_rows_compete_and_validation_chooses(lab):
    stored_run(lab, "mean", 0.6, 0.6, blind=True)
    stored_run(lab, "sets", 0.7, 0.55, blind=True, model="deepsets")
    stored_run(lab, "gru", 0.9, 0.8, model="gru")
    stored_run(lab, "last", 0.8, 1.0, pool="last")
    assert "blind side was weak" in lab.command("report", "out").out
    (found,) = lab.summary()["comparisons"]
    assert (found["blind"]["runs"], found["aware"]["runs"], found["gain"]) == (["sets"], ["gru"], pytest.approx(0.25))


def test_a_verdict_names_its_task_among_others(lab):
    stored_run(lab, "blind", 0.6, 0.6, blind=True)
    stored_run(lab, "aware", 0.9, 0.9, pe="rope")
    made_up_result(lab, "other", 0.5)
    printed, page = report(lab)
    task = lab.summary()["comparisons"][0]["task"]
    assert task != "sorted" and f"On {task}: Order helps" in printed and f"Does order matter in {task}?" in page


def test_a_run_with_no_validation_score_cannot_compete(lab):
    stored_run(lab, "blind", 0.6, 0.6, blind=True)
    stored_run(lab, "aware", None, 0.9, pe="rope")
    assert "no verdict, since aware has no validation score" in report(lab)[0] and not lab.summary()["comparisons"]


@pytest.mark.parametrize(("validation", "scores"), [(0.75, (0.6, 0.7)), (0.99, (0.8, 0.9))])
def test_a_model_must_clearly_beat_the_quick_learners(lab, validation, scores):
    stored_run(lab, "blind", 0.61, 0.8, blind=True)
    stored_run(lab, "aware", validation, 0.9, pe="rope")
    sides = {
        name: RoleScores(name, right_in(score), right_in(0.6), score)
        for name, score in (("blind", 0.6), ("aware", 0.7))
    }
    StoredPanel(sides, {}).write(StoredPanel.path(lab.out, permlab.read_results("out").records[0].result))
    lab.command("report", "out")
    (found,) = lab.summary()["comparisons"]
    assert (found["blind"]["score"], found["aware"]["score"]) == scores


def test_the_quick_learners_reason_for_no_verdict_is_shown_as_it_was_stored(lab):
    stored_run(lab, "blind", 0.6, 0.6, blind=True)
    stored_run(lab, "aware", 0.9, 0.9, pe="rope")
    path = StoredPanel.path(lab.out, permlab.read_results("out").records[0].result)
    StoredPanel({}, {"objection": "The rows are too few for a verdict."}).write(path)
    lab.command("report", "out")
    assert "The rows are too few for a verdict." in lab.summary()["warnings"] and not lab.summary()["comparisons"]


def test_an_undertrained_comparison_says_so(lab):
    assert (
        "still improving" in lab.train(*QUICK, f"task.path={ROOT / 'examples/data/baskets.csv'}", "task.label=meal").out
    )
    assert "still improving" in " ".join(lab.summary()["comparisons"][0]["caveats"])


def test_the_verdict_is_about_the_file_as_it_is_now(lab):
    text, settings = (ROOT / "examples/data/baskets.csv").read_text(), [*QUICK, "task.path=b.csv", "task.label=meal"]
    lab.write("b.csv", text)
    lab.train(*settings)
    lab.write("b.csv", text + "jam jam jam,breakfast\n")
    lab.train(*settings, "seed=0")
    assert sorted(each["seeds"] for each in lab.summary()["comparisons"]) == [[0], [1]]
    assert lab.summary()["verdict"] is not None


def test_deep_obeys_the_metric(lab):
    settings = ["pe=none,learned", "seed=0", "twin=false", "trainer.max_steps=60", "quick_learners=false", ON_CPU]
    lab.command(
        "ask", ROOT / "examples/data/chases.csv", CHASES[1], "metric=auroc", "--deep", *settings, "output_dir=out"
    )
    (found,) = lab.summary()["comparisons"]
    (aware,) = (run for run in lab.results() if run["choices"]["pe"] == "learned")
    assert found["metric"] == "test/auroc" and aware["config"]["trainer"]["monitor"] == "val/auroc"
    assert (
        found["aware"]["score"] == pytest.approx(aware["metrics"]["test/auroc"], abs=1e-4) and found["bits"] is not None
    )


def test_a_sweep_obeys_a_margin_without_training_again(lab):
    lab.write(
        "a.csv", "text,label\n" + "".join(f"a b{row % 7} c{row % 11} d{row % 13},{row % 2}\n" for row in range(200))
    )
    settings = ["experiment=order_matters", "task.path=a.csv", "pe=none", "seed=0", "trainer.max_steps=12"]
    lab.train(*settings)
    written = (lab.folders()[0] / "result.json").stat().st_mtime_ns
    assert lab.summary()["verdict"] == "inconclusive"
    lab.train(*settings, "margin=0.9")
    assert lab.summary()["verdict"] == "no_gain" and (lab.folders()[0] / "result.json").stat().st_mtime_ns == written
    lab.train(*settings, "margin=3")
    assert lab.summary()["verdict"] is None and "margin=0.03" in (lab.out / "report.html").read_text()


@pytest.mark.audits
def test_a_regression_sweep_without_quick_learners_is_judged_by_the_rmse_too(lab):
    series = np.random.default_rng(0).normal(size=(300, 4)).round(3)
    lines = [f"{' '.join(map(str, row))},{row[-1] - row[0]:.3f}" for row in series]
    lab.write("a.csv", "\n".join(["values,label", *lines]))
    lab.train(*QUICK, "task.path=a.csv", "task.tokens=numbers", "seed=0", "trainer.max_steps=40")
    (comparison,) = lab.summary()["comparisons"]
    assert set(comparison["views"]) == {"mae", "rmse"}
