"""Tuning on validation, and differences with intervals."""

import importlib.util
import math
import shutil

import numpy as np
import pytest
import torch
from lab import ROOT, SMALL, events
from reports import level, report, result, scored_run
from scipy import stats
from sklearn.metrics import f1_score

import permlab

ROPE, ALIBI = [0.644, 0.696, 0.676], [0.808, 0.724, 0.763]


def store(lab, scores, **more):
    for pe, by_seed in scores.items():
        for seed, score in enumerate(by_seed):
            scored_run(lab.out, pe, seed, level(score), **more)
    return permlab.read_results(lab.out)


def line_of(results, pe, against="rope", **options):
    (line,) = results.compare("pe", against=against, **options).query("pe == @pe").itertuples()
    return line


@pytest.mark.parametrize("options", [1, 2, 4])
def test_with_level_rows_it_is_the_paired_t_interval_with_bonferronis_correction(lab, options):
    results = store(lab, {"rope": ROPE} | {f"pe{index}": ALIBI for index in range(options)})
    expected = stats.ttest_rel(ALIBI, ROPE).confidence_interval(1 - 0.05 / options)
    line = line_of(results, "pe0")
    assert (line.low, line.high) == pytest.approx(tuple(expected), abs=1e-4)
    assert (line.score, line.difference, line.seeds) == pytest.approx((np.mean(ALIBI), 0.093, 3))


def test_a_lead_within_the_noise_is_not_shown_and_gets_a_number_of_seeds(lab):
    line = line_of(store(lab, {"rope": ROPE, "alibi": ALIBI}), "alibi")
    sd = np.std(np.subtract(ALIBI, ROPE), ddof=1)

    def power(seeds):
        return stats.nct.sf(stats.t.ppf(0.975, seeds - 1), seeds - 1, 0.093 / sd * seeds**0.5)

    assert line.finding == "not shown" and power(line.seeds_needed - 2) < 0.8 < power(line.seeds_needed + 1)
    out, page = report(lab, "--against", "pe=rope")
    assert "+0.093" in out and "-0.076 to +0.262" in out and f"about {line.seeds_needed:.0f} seeds" in page
    assert "textbf" not in (lab.out / "exports/sorted-table.tex").read_text() and "(#1)" not in page


@pytest.mark.parametrize("size", [1, 5])
def test_seeds_that_agree_leave_the_test_rows_share(lab, size):
    """Each group of rows is one row, several times over."""
    source = np.random.default_rng(0)
    rope, alibi = (source.random(200) < share for share in (0.7, 0.75))
    for pe, rows in {"rope": rope, "alibi": alibi}.items():
        for seed in range(3):
            scored_run(lab.out, pe, seed, rows.repeat(size), groups=np.arange(200).repeat(size))
    line = line_of(permlab.read_results(lab.out), "alibi")
    expected = stats.ttest_rel(alibi.astype(float), rope.astype(float)).confidence_interval()
    assert (line.low, line.high) == pytest.approx(tuple(expected), abs=0.003)
    assert "more or harder test rows" in line.remark


@pytest.mark.parametrize(("metric", "finding", "best"), [("accuracy", "better", "ALiBi"), ("mae", "worse", "RoPE")])
def test_a_clear_lead_is_named_and_bold_in_the_metrics_direction(lab, metric, finding, best):
    for pe, scores in {"rope": [0.60, 0.62, 0.61], "alibi": [0.90, 0.91, 0.915]}.items():
        for seed, score in enumerate(scores):
            scored_run(lab.out, pe, seed, {f"test/{metric}": level(score)})
    results = permlab.read_results(lab.out)
    assert line_of(results, "alibi").finding == finding
    assert [line.split(" & ")[0] for line in results.to_latex().splitlines() if "textbf" in line] == [best]
    assert "the best" in report(lab)[0] and "<b>0." in report(lab)[1]


@pytest.mark.parametrize(("metric", "is_bounded"), [("accuracy", True), ("f1", True), ("recall", True), ("r2", False)])
def test_an_interval_ends_at_the_largest_possible_difference(lab, metric, is_bounded):
    chosen = [{"name": metric, "higher_is_better": True}]
    for pe, scores in {"rope": [0.1, 0.6], "alibi": [0.9, 0.5]}.items():
        for seed, score in enumerate(scores):
            rows = {"test/accuracy": level(score), f"test/{metric}": level(score)}
            scored_run(lab.out, pe, seed, rows, chosen_metrics=chosen)
    line = line_of(permlab.read_results(lab.out), "alibi", metric=metric)
    unbounded = stats.ttest_rel([0.9, 0.5], [0.1, 0.6]).confidence_interval()
    assert (line.low, line.high) == pytest.approx((-1, 1) if is_bounded else tuple(unbounded), abs=1e-4)


def test_one_seed_ranks_nothing(lab):
    for pe, score in {"rope": 0.5, "alibi": 1.0}.items():
        scored_run(lab.out, pe, 0, {"test/accuracy": level(score), "test/accuracy@20": level(score)})
    lines = permlab.read_results(lab.out).compare("pe", against="rope").query("pe == 'alibi'")
    assert set(lines.finding) == {"not shown"} and lines.low.isna().all() and set(lines.difference) == {0.5}
    out, page = report(lab)
    assert "nothing is ranked" in out and "<b>1.000" not in page and "best" not in str(lab.summary()["findings"])
    assert lab.summary()["ranking"] == []


def test_only_shared_seeds_are_paired_and_other_settings_must_agree(lab):
    store(lab, {"rope": ROPE, "alibi": [*ALIBI, 0.0]})
    store(lab, {"rope": [0.1] * 3, "alibi": [0.3] * 3}, mask="causal")
    results = store(lab, {"t5": ALIBI}, mask="window")
    lines = results.compare("pe", against="rope").set_index(["pe", "mask"])
    assert lines.difference["alibi"].to_dict() == pytest.approx({"none": 0.093, "causal": 0.2})
    assert lines.seeds["alibi", "none"] == 3
    assert math.isnan(lines.difference["t5", "window"]) and "no baseline" in lines.remark["t5", "window"]


def test_each_length_has_its_own_difference(lab):
    for seed in range(3):
        for pe, far in {"rope": level(0.4 + seed / 100), "alibi": level(0.8 + seed / 90), "learned": None}.items():
            scored_run(lab.out, pe, seed, {"test/accuracy": level(0.9), "test/accuracy@40": far})
    lines = permlab.read_results(lab.out).compare("pe", against="rope")
    assert lines[lines.length == 40].set_index("pe").finding.to_dict() == {
        "rope": "baseline",
        "alibi": "better",
        "learned": "not shown",
    }
    assert set(lines[lines.length.isna()].difference) == {0}


def store_grid(lab):
    """On the test rows, another rate is best than on validation."""
    grid = {
        "rope": {0.001: (0.6, 0.9), 0.01: (0.8, 0.7), 0.1: (0.5, 0.5)},
        "alibi": {0.001: (0.7, 0.6), 0.01: (0.6, 1)},
    }
    for pe, by_rate in grid.items():
        for lr, (validation, test) in by_rate.items():
            for seed in range(2):
                scores = {"test/accuracy": level(test), "test/accuracy@20": level(test - 0.1)}
                scored_run(lab.out, pe, seed, scores, validation + (seed - 0.5) * lr, lr)
    return permlab.read_results(lab.out)


def test_rates_are_chosen_on_validation_for_each_pe(lab):
    results = store_grid(lab)
    lines = results.compare("pe", against="rope").query("length.isna()")
    assert lines[["optimizer.lr", "score"]].values.ravel() == pytest.approx([0.01, 0.7, 0.001, 0.6])
    out, _ = report(lab)
    assert "0.001 (edge)" in out and "0.01 (edge)" not in out and "0.900" not in out and "1.000" not in out
    ranking = {line["pe"]: line["scores"]["accuracy@20"] for line in lab.summary()["ranking"]}
    assert ranking == pytest.approx({"pe=rope": 0.6, "pe=alibi": 0.5})
    assert len(lab.summary()["cells"]) == 5 and sum(cell["chosen"] for cell in lab.summary()["cells"]) == 2
    assert len(results.scores) == 20 and results.scores.chosen.sum() == 8


def test_tuning_can_be_turned_off_and_a_tuned_setting_compared(lab):
    results = store_grid(lab)
    lines = results.compare("pe", against="rope", tune=[]).query("pe == 'alibi' and length == 20")
    assert lines.difference.tolist() == pytest.approx([-0.3, 0.3])
    lines = results.compare("optimizer.lr", against=0.01).query("pe == 'rope' and length == 20")
    assert lines.difference.tolist() == pytest.approx([0.2, 0, -0.2])
    assert "0.900" in report(lab, "tune=[]")[0]


def test_a_rate_at_which_a_seed_diverged_is_not_chosen_and_ends_the_grid(lab):
    for lr, validation in {0.001: 0.5, 0.01: 0.6, 0.1: 0.9}.items():
        scored_run(lab.out, "rope", 0, level(0.5), validation, lr)
        failure = {"status": "failed", "error": "NaN"} if lr == 0.1 else {}
        scored_run(lab.out, "rope", 1, level(0.5), validation, lr, **failure)
    out, _ = report(lab)
    assert [cell["settings"]["optimizer.lr"] for cell in lab.summary()["cells"] if cell["chosen"]] == [0.01]
    assert "0.600 (chosen)" in out and "edge" not in out


def test_a_null_setting_is_a_value_like_any_other(lab):
    for clip, score in {None: 0.6, 1: 0.9}.items():
        store(lab, {"rope": [score] * 3, "alibi": [score] * 3}, config={"trainer": {"gradient_clip_val": clip}})
    failed = {"status": "failed", "error": "NaN", "config": {"trainer": {"gradient_clip_val": 1}}}
    scored_run(lab.out, "rope", 3, level(0), **failed)
    assert permlab.read_results(lab.out).compare("pe", against="rope").difference.tolist() == [0] * 4
    lines = [line for line in report(lab)[0].splitlines() if line.startswith("rope")]
    assert [("null" in line, "(1 failed)" in line) for line in lines] == [(True, False), (False, True)]


def test_the_seeds_that_survive_do_not_make_a_winner(lab):
    store(lab, {"rope": [0.6] * 4, "alibi": [0.9] * 3})
    scored_run(lab.out, "alibi", 3, level(0), status="failed", error="NaN")
    results = permlab.read_results(lab.out)
    assert line_of(results, "alibi").finding == line_of(results, "rope", against="alibi").finding == "not shown"
    assert "textbf" not in results.to_latex() and "failed" in results.to_latex()


def test_rates_are_chosen_on_the_seeds_that_they_share(lab):
    for lr, validation in {0.01: [0.9, 0.7, 0.7], 0.1: [0.8]}.items():
        for seed, score in enumerate(validation):
            scored_run(lab.out, "rope", seed, level(0.5), score, lr)
    assert set(permlab.read_results(lab.out).scores.query("chosen")["optimizer.lr"]) == {0.01}


def test_nothing_is_tuned_on_validation_rows_that_are_the_test_rows(lab):
    for lr in (0.01, 0.1):
        training = {"validation": {"val/accuracy": lr}, "validation_digest": "same", "test_digest": "same"}
        scored_run(lab.out, "rope", 0, level(lr), lr=lr, training=training)
    assert "optimizer.lr was not tuned" in report(lab)[0] and all(cell["chosen"] for cell in lab.summary()["cells"])


def test_a_metric_may_have_a_number_in_its_name(lab):
    names = ["accuracy", "accuracy@10", "recall@10", "recall@10@10"]
    scored_run(lab.out, "rope", 0, {f"test/{name}": level(0.5) for name in names})
    scores = permlab.read_results(lab.out).scores.fillna(0)
    assert scores.query("metric == 'recall@10'").length.tolist() == [0, 10]


@pytest.mark.slow
def test_a_rate_is_compared_while_the_optimiser_is_tuned(lab):
    lab.train("-m", "optimizer=adamw,sgd", "optimizer.lr=0.01,0.1", "audit=false")
    assert permlab.read_results(lab.out).compare("optimizer.lr", against=0.01)["optimizer.lr"].tolist() == [0.01, 0.1]


@pytest.mark.slow
def test_a_further_seed_is_shown_with_the_earlier_ones(lab):
    settings = ["-m", "pe=rope,alibi", "audit=false"]
    lab.train(*settings, "optimizer.lr=0.01,0.1", "seed=0")
    out = lab.train(*settings, "optimizer.lr=0.01,0.1", "seed=1").out
    assert "seeds 2" in out and "one seed" not in out and "Against pe=rope" in out
    assert all("optimizer.lr=" in folder.name for folder in lab.folders())


@pytest.mark.slow
def test_a_setting_that_follows_from_the_option_does_not_keep_setups_apart(lab):
    """The experiment gives the mask a radius only with coupled positions."""
    lab.train(
        "experiment=coupling", "task=copy", "task.test_lengths=[]", "seed=0,1", "model.width=16,32", "audit=false"
    )
    lines = permlab.read_results(lab.out).compare("positions", against="index").query("positions == 'coupled'")
    assert lines.against.tolist() == [f"positions=index model.width={width} mask.radius=null" for width in (16, 32)]


@pytest.mark.audits
def test_a_sweep_remembers_its_tune_and_trains_nothing_for_it(lab):
    settings = ["-m", "model.layers=1,2", "audit=false"]
    lab.train(*settings)
    assert "Skipping 2 of 2" in lab.train(*settings, "tune=[model.layers]").out
    best = max(lab.results(), key=lambda run: (run["history"][-1]["val/accuracy"], -run["history"][-1]["val/loss"]))
    report(lab)
    (chosen,) = (cell for cell in lab.summary()["cells"] if cell["chosen"])
    assert chosen["settings"] == {"model.layers": best["config"]["model"]["layers"]}


@pytest.mark.parametrize(
    ("tune", "message"),
    [
        ("[optimizer.rl]", "optimizer.lr"),
        ("[task.length]", "not comparable"),
        ("[seed]", "not comparable"),
        ("optimizer.lr,pe", "square brackets"),
    ],
)
def test_a_tune_that_cannot_be_obeyed_is_refused_before_training(lab, tune, message):
    assert message in lab.train("-m", f"tune={tune}", status=2).err and not lab.folders()


def test_a_report_on_some_runs(lab):
    store_grid(lab)
    outcome = lab.command("report", "out", "pe=rope", "optimizer.lr=1e-3,0.1", "seed=1", "-o", "paper/new")
    assert outcome.status == 0 and not (lab.out / "report.html").exists()
    assert len((lab.folder / "paper/new/results.csv").read_text().splitlines()) == 3 and "0.900" in outcome.out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["pe=rope,t5"], "No run has pe=t5. They have rope, alibi."),
        (["optimiser.lr=0.1"], "optimizer.lr"),
        (["rope"], "write name=value"),
        (["--against", "pe=t5"], "No run has pe=t5"),
        (["--against", "seed=0"], "cannot be compared"),
        (["--against", "task=sorted"], "cannot be compared"),
        (["--against", "mask=none"], "nothing to compare"),
        (["--against", "pe=rope,alibi"], "give one value"),
    ],
)
def test_a_report_that_cannot_be_made_is_refused(lab, words, message):
    store_grid(lab)
    outcome = lab.command("report", "out", *words)
    assert outcome.status == 2 and message in outcome.err and not (lab.out / "report.html").exists()


def test_an_unknown_metric_is_refused(lab):
    with pytest.raises(permlab.SettingError, match="These runs have accuracy"):
        store_grid(lab).compare("pe", against="rope", metric="f1")


def test_runs_without_scores_by_row_get_no_interval(lab):
    for pe, score in {"rope": 0.1, "alibi": 0.9}.items():
        for seed in range(3):
            file = result(
                lab, f"{pe}{seed}", None, seed, pe, metrics={"test/accuracy": score, "test/accuracy@20": score}
            )
            np.savez(file.with_name("test_rows.npz"), group=np.arange(100), score=np.arange(100) < 100 * score)
    lines = permlab.read_results(lab.out).compare("pe", against="rope").query("pe == 'alibi'")
    assert lines.finding.tolist() == ["better", "not shown"] and "train it again" in lines.remark.iloc[1]
    (lab.out / "rope1/test_rows.npz").write_bytes(b"PK")
    assert "rope1/test_rows.npz is damaged" in report(lab, "--against", "pe=rope")[0]


@pytest.mark.slow
def test_the_same_weights_count_once(lab):
    settings = ["-m", "task=copy", "task.length=3", "pe=rope,alibi", "seed=0,1", "audit=false"]
    lab.train(*settings, "task.test_lengths=[5]")
    before, ranking = permlab.read_results(lab.out), lab.summary()["ranking"]
    lab.train(*settings, "task.test_lengths=[5,8]", "metrics=f1")
    shutil.copytree(lab.folders()[0], lab.out / "copy")
    after = permlab.read_results(lab.out)
    first, second = (each.compare("pe", against="rope").query("length != 8") for each in (before, after))
    assert second.equals(first) and set(second.seeds) == {2} and len(lab.summary()["cells"]) == 2
    assert not after.scores.duplicated(["pe", "seed", "length", "metric"]).any()
    at_5 = [{line["pe"]: line["scores"]["accuracy@5"] for line in each} for each in (ranking, lab.summary()["ranking"])]
    assert at_5[0] == at_5[1] and {line["contests"] for line in lab.summary()["ranking"]} == {2}


@pytest.mark.audits
def test_a_metric_with_two_definitions_is_not_mixed(lab):
    lab.train("-m", "metrics=f1", "++metrics.f1.average=macro,micro", "audit=false")
    scores = permlab.read_results(lab.out).scores.query("metric == 'f1'")
    assert sorted(scores.score) == sorted(run["metrics"]["test/f1"] for run in lab.results())
    assert scores.test_set.nunique() == 2


@pytest.mark.audits
def test_stored_rows_give_the_scores_and_the_training_length_is_tested_alone(lab):
    lab.train("task=copy", "task.length=4", "task.test_lengths=[6]", "pe=rope", "audit=false")
    ((folder,), (run,)) = lab.folders(), lab.results()
    arrays = np.load(folder / "test_rows.npz")
    names = [f"test/{metric}{at}" for metric in ("accuracy", "exact_match", "loss") for at in ("", "@4", "@6")]
    for name in names:
        assert np.average(arrays[name][2], weights=arrays[name][1]) == pytest.approx(run["metrics"][name], abs=1e-6)
    assert set(arrays["test/accuracy@4"][1]) == {4} and run["test_length"] is None


@pytest.mark.slow
@pytest.mark.draws
def test_the_rows_share_of_f1_is_that_of_a_bootstrap_and_f1_leads(lab):
    settings = ["task=sum_threshold", "metrics=f1", "trainer.monitor=val/f1", "task.test_lengths=[12]"]
    out = lab.train(*settings, budget=[*SMALL[2:], "trainer.max_steps=12", "data.test_rows=2000"]).out
    (folder,) = lab.folders()
    task = permlab.data.SumThreshold()
    rows = task.sample(2000, torch.Generator().manual_seed(1))
    answers, labels = permlab.load(folder)(rows.inputs).argmax(1).numpy(), rows.target.numpy()
    samples = np.random.default_rng(0).integers(2000, size=(200, 2000))
    expected = np.std([f1_score(labels[each], answers[each], average="macro") for each in samples])
    blocks, _, values = np.load(folder / "test_rows.npz")["test/f1"]
    assert stats.sem(values[np.unique(blocks, return_index=True)[1]]) == pytest.approx(expected, rel=0.45)

    heading = next(line for line in out.splitlines() if line.startswith("task "))
    assert ": test/f1 0." in out and heading.index("f1") < heading.index("accuracy")
    assert "the f1 is" in lab.summary()["findings"][0]
    assert "Test f1 by length" in (lab.out / "exports/sum-threshold-length-generalisation.svg").read_text()
    assert sorted(events(folder).Tags()["scalars"])[:2] == ["overview/10 test f1@12", "overview/11 test f1"]


@pytest.mark.slow
@pytest.mark.parametrize("rows", [70, 4000])
@pytest.mark.parametrize("seeds", [3, 5])
def test_equal_setups_are_rarely_told_apart_and_unequal_ones_are(seeds, rows):
    spec = importlib.util.spec_from_file_location("comparisons", ROOT / "benchmarks/comparisons.py")
    benchmark = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(benchmark)
    assert benchmark.share_of_sweeps(150, 2, seeds, rows, gain=0) <= 0.05
    assert benchmark.share_of_sweeps(20, 2, seeds, rows, gain=0.2) >= (0.9 if rows > 70 else 0.3)
