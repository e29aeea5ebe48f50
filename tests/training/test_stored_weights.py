"""Weights that outlive their run: reuse, `evaluate` and `init_from`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from lab import ROOT, events

import permlab

COUNTER = """
    from lightning.pytorch import Callback

    class Counter(Callback):
        def on_train_batch_end(self, *arguments):
            with open("steps.txt", "a") as file:
                file.write("x")
"""


@pytest.fixture
def counted(lab):
    """Trains, and returns how many steps that took."""
    lab.write("mine/counter.py", COUNTER)
    lab.write("mine/callbacks/counter.yaml", "counter:\n  _target_: counter.Counter")

    def train(*settings):
        steps = lab.write("steps.txt", "")
        lab.train("-m", "--config-dir=mine", "callbacks=counter", *settings)
        return len(steps.read_text())

    return train


def latest(lab):
    return permlab.read_results(lab.out).of_latest_sweep()


def words(lab, name, seed=0, count=120, vocabulary="abcdghijklmn", classes="no yes", length=6):
    source, lines = np.random.default_rng(seed), ["text,label"]
    for row in source.integers(len(vocabulary), size=(count, length)):
        lines.append(f"{' '.join(vocabulary[each] for each in row)},{classes.split()[row[0] % len(classes.split())]}")
    return lab.write(name, "\n".join(lines))


@pytest.mark.slow
def test_a_further_length_takes_no_step_and_evaluate_agrees(lab, counted):
    assert counted("pe=rope,alibi") == 8
    before = {file: file.read_bytes() for file in lab.out.rglob("*") if file.is_file()}
    evaluated = json.loads(lab.command("evaluate", "out", "task.test_lengths=[25]", "metrics=[auroc]", "--json").out)
    assert evaluated == permlab.evaluate("out", "task.test_lengths=[25]", "metrics=[auroc]")
    assert before == {file: file.read_bytes() for file in lab.out.rglob("*") if file.is_file()}
    assert counted("pe=rope,alibi", "task.test_lengths=[25]", "metrics=[auroc]") == 0
    assert [run["metrics"] for run in latest(lab).runs] == [each["metrics"] for each in evaluated]
    assert "auroc@25" in lab.command("evaluate", "out", "task.test_lengths=[25]", "metrics=auroc").out


def test_evaluate_gives_the_monitored_score_at_further_lengths(lab):
    lab.train("pe=rope", "trainer.monitor=val/balanced_accuracy", "task.test_lengths=[12]")
    (stored,) = latest(lab).runs
    (evaluated,) = permlab.evaluate("out")
    assert "test/balanced_accuracy@12" in evaluated["metrics"]
    assert evaluated["metrics"] == stored["metrics"]


@pytest.mark.slow
@pytest.mark.parametrize("change", ["audit=false", "probe=true", "data.test_rows=32", "metrics=f1", "pe.stretch=ntk"])
def test_reused_weights_are_those_that_training_gives(lab, counted, change):
    assert (counted("pe=rope"), counted("pe=rope", change)) == (4, 0)
    (reused,), (folder,) = latest(lab).runs, latest(lab).folders
    assert counted("pe=rope", change, "output_dir=anew") == 4
    (trained,) = lab.results("anew")
    assert all(reused[key] == trained[key] for key in ("metrics", "symmetry", "ceiling", "chosen_metrics"))
    assert reused["training"]["validation"] == trained["training"]["validation"]
    assert (lab.out / reused["training"]["reused_from"]).is_dir() and len(events(folder).Scalars("val/loss")) == 4
    assert (reused["symmetry"] is None and reused["ceiling"] is None) == (change == "audit=false")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["metrics=f1", "trainer.monitor=val/f1"], ["metrics.f1.average=micro"]),
        (["task=recall"], ["task.test_lengths=[40]"]),
        (["task=rank"], ["task.test_lengths=[40]"]),
        ([], ["data.validation_rows=18"]),
    ],
)
def test_what_could_change_the_weights_trains_again(counted, first, second):
    assert (counted(*first), counted(*first, *second)) == (4, 4)


@pytest.mark.slow
def test_one_training_serves_a_sweep(lab, counted):
    assert counted("pe=rope", "pe.stretch=null,linear,ntk", "audit=true,false") == 4 and len(lab.results()) == 6


def test_a_plugins_own_setting_for_testing_can_be_evaluated(lab):
    lab.write(
        "mine/pe/own.yaml",
        "_target_: permlab.nn.Alibi\n_limits_: {_mode_: {whole: [0, 9], affects_training: false}}\n_mode_: 0",
    )
    lab.train("--config-dir=mine", "pe=own")
    assert permlab.evaluate("out", "pe._mode_=1")[0]["metrics"] == lab.results()[0]["metrics"]


@pytest.mark.slow
def test_another_test_file(lab, counted):
    file = ["task=file", f"task.path={words(lab, 'rows.csv')}", "pe=learned"]
    assert counted(*file, f"task.test_path={words(lab, 'first.csv', 1, 40)}") == 4
    (evaluated,) = permlab.evaluate("out", f"task.test_path={words(lab, 'second.csv', 2, 50, 'abcdz')}")
    assert counted(*file, "task.test_path=second.csv") == 0 and latest(lab).runs[0]["metrics"] == evaluated["metrics"]
    assert counted(*file, f"task.test_path={words(lab, 'second.csv', 3, 30)}") == 0
    assert latest(lab).runs[0]["data"]["test_rows"] == 30
    assert counted(*file, f"task.test_path={words(lab, 'long.csv', 3, 30, length=9)}") == 4  # a longer table
    with pytest.raises(permlab.SettingError, match="no output for the class 'maybe'"):
        permlab.evaluate("out", f"task.test_path={words(lab, 'third.csv', classes='no yes maybe')}")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["task.test_lengths=[40]"], "change the vocabulary or the outputs"),
        (["optimizer.lr=1"], "cannot be changed for trained weights"),
        (["pe=rope"], "cannot be changed for trained weights"),
        (["task.test_path=absent.csv"], "not a setting of the runs"),
        (["task.test_lengths=[1]"], "not allowed"),
        (["task.test_lengths=4,5"], "square brackets"),
        (["metrics=rmse"], "does not fit"),
    ],
)
def test_what_evaluate_refuses(lab, settings, message):
    lab.train("task=recall")
    outcome = lab.command("evaluate", "out", *settings)
    assert outcome.status == 2 and message in outcome.err


def test_evaluate_scores_only_rows_that_were_held_out(lab):
    lab.train("task=file", f"task.path={words(lab, 'rows.csv')}")
    assert permlab.evaluate(lab.folders()[0])[0]["metrics"] == lab.results()[0]["metrics"]
    moved = shutil.copy("rows.csv", "moved.csv")
    assert permlab.evaluate("out", f"task.path={moved}")[0]["metrics"] == lab.results()[0]["metrics"]
    words(lab, "rows.csv", seed=1)
    with pytest.raises(permlab.PermlabError, match=r"rows\.csv has changed"):
        permlab.evaluate("out", "metrics=f1")


@pytest.mark.parametrize("settings", [["pe=learned"], ["pe=rope", "task.pair=[text,other]"]])
def test_a_new_file_is_scored_alike_once_the_training_file_is_gone(lab, settings):
    def written(name, **options):
        path = Path(words(lab, name, **options))
        if len(settings) > 1:
            texts = [line.split(",")[0] for line in path.read_text().splitlines()[1:]]
            path.write_text("text,other\n" + "".join(f"{text} y z,{text} z y\n" for text in texts))
        return path

    training = written("rows.csv")
    lab.train("task=file", f"task.path={training}", *settings)
    new = f"task.test_path={written('new.csv', seed=5)}"
    (usual,) = permlab.evaluate("out", new)
    training.unlink()
    (alone,) = permlab.evaluate("out", new)
    assert alone["metrics"]["test/accuracy"] == usual["metrics"]["test/accuracy"]
    assert "Or name a new file in task.test_path" in lab.command("evaluate", "out").err


def test_a_runs_positive_class_does_not_stop_other_metrics_on_a_new_file(lab):
    lab.train("task=file", f"task.path={words(lab, 'rows.csv')}", "task.positive=no", "metrics=[recall]")
    Path("rows.csv").unlink()
    (run,) = permlab.evaluate("out", f"task.test_path={words(lab, 'new.csv', seed=5)}", "metrics=[f1]")
    assert "test/f1" in run["metrics"] and "test/recall" not in run["metrics"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("text,label\na b,yes\nb a,maybe\n", "no output for the class 'maybe'"),
        ("text\na b\nb a\n", "no column of labels"),
        ("text,label\na b a b a b a b a b a b,yes\n", "needs 12 positions"),
    ],
)
def test_a_new_file_that_the_run_cannot_score_alone(lab, text, message):
    lab.train("task=file", f"task.path={words(lab, 'rows.csv')}", "pe=learned")
    Path("rows.csv").unlink()
    outcome = lab.command("evaluate", "out", f"task.test_path={lab.write('new.csv', text)}")
    assert outcome.status and message in outcome.err and "Traceback" not in outcome.text


def test_a_released_run_on_drawn_rows_is_evaluated():
    results = permlab.read_results(ROOT / "tests/fixtures/release_1_1/runs")
    drawn = [run for run in results.records if not run.result.plan.fingerprint.data]
    assert len(drawn) == 2
    for run in drawn:
        scores = permlab.evaluate(run.folder)[0]["metrics"]
        assert {name: scores[name] for name in run.result.metrics} == pytest.approx(run.result.metrics, abs=1e-5)


@pytest.mark.parametrize("task", ["drawn", "file", "amounts", "text"])
def test_a_rate_of_zero_gives_the_sources_score(lab, task):
    settings = {
        "drawn": ["task=direction", "pe=learned"],
        "file": ["task=file", f"task.path={words(lab, 'rows.csv')}", "pe=rope"],
        "amounts": ["task=max_value", "model=deepsets"],
        "text": ["task=text", "task.path=rows.csv", "task.length=8", "mask=causal"],
    }[task]
    lab.train(*settings, "trainer.max_steps=20")
    lab.train(*settings, "seed=5", "optimizer.lr=0", "init_from=out", "output_dir=next")
    assert lab.results("next")[0]["metrics"] == lab.results()[0]["metrics"]


def test_the_sources_vocabulary_classes_and_scaling_are_kept(lab):
    lab.train("task=file", f"task.path={words(lab, 'rows.csv')}", "pe=learned")
    other = words(lab, "other.csv", vocabulary="cdef", classes="maybe yes", length=8)
    out = lab.train(
        "task=file", f"task.path={other}", "pe=learned", "optimizer.lr=0", "init_from=out", "output_dir=next"
    ).out
    was, now = (json.loads((lab.folders(name)[0] / "encoding.json").read_bytes()) for name in ("out", "next"))
    assert now["vocabulary"] == was["vocabulary"] and now["classes"] == ["no", "yes", "maybe"]
    source, tuned, rows = (
        permlab.load(lab.folders()[0]),
        permlab.load(lab.folders("next")[0]),
        torch.randint(13, (3, 6)),
    )
    assert torch.allclose(source(rows), tuned(rows)[:, :2], atol=1e-6) and "partly new" in out and "are unknown" in out
    for name, scale in (("small", 1), ("large", 100)):
        values = scale * np.random.default_rng(0).normal(size=(60, 4))
        lab.write(f"{name}.csv", "\n".join(["a,b,c,label", *(",".join(map(str, row)) for row in values)]))
    lab.train("task=file", "task.path=small.csv", "output_dir=small")
    lab.train("task=file", "task.path=large.csv", "output_dir=large", "init_from=small")
    assert permlab.load(lab.folders("large")[0]).spec == permlab.load(lab.folders("small")[0]).spec


@pytest.mark.slow
def test_the_source_is_part_of_a_runs_identity(lab, counted):
    lab.train("-m", "seed=1,2", "output_dir=sources")
    first, second = lab.folders("sources")
    assert [counted(), counted(f"init_from={first}"), counted(f"init_from={first}", "audit=false")] == [4, 4, 0]
    shutil.copytree(second, first, dirs_exist_ok=True)
    assert [counted(f"init_from={first}"), counted(f"init_from={first}")] == [4, 0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["model.width=16"], "Use model.width=32"),
        (["model=deepsets"], "Use model=transformer"),
        (["task.vocab_size=30"], "its inputs are tokens with 20 ids, and these are tokens with 30 ids"),
    ],
)
def test_weights_that_do_not_fit_are_refused(lab, settings, message):
    lab.train("output_dir=source")
    assert message in lab.train("init_from=source", *settings, status=1).text
    assert "is not a folder" in lab.train("init_from=absent", status=2).text


def test_a_source_with_another_pe_is_said(lab):
    lab.train("pe=rope", "output_dir=source")
    assert "trained with pe=rope" in lab.train("init_from=source").out
    assert "trained with pe=none. This run" in lab.train("init_from=out", "pe=rope", "output_dir=back").out


def test_a_tagger_with_unscored_elements_is_evaluated(lab):
    rows = [{"words": ["a", "b", f"w{row}"], "label": ["x", -100, "xy"[row % 2]]} for row in range(40)]
    lab.write("tags.jsonl", "\n".join(map(json.dumps, rows)))
    lab.train("task=file", "task.path=tags.jsonl")
    assert permlab.evaluate("out")[0]["metrics"] == lab.results()[0]["metrics"]


def test_load_takes_the_run_of_a_sweep_that_is_best_on_validation(lab):
    lab.train("-m", "task=direction", "pe=none,learned", "trainer.max_steps=40")
    scores = {run["choices"]["pe"]: run["training"]["validation"]["val/accuracy"] for run in lab.results()}
    assert scores["learned"] > scores["none"]
    assert any(isinstance(module, permlab.nn.Learned) for module in permlab.load(lab.out).modules())


def test_a_weight_of_another_pe_is_not_taken_for_having_the_same_name(lab):
    """With these sizes, the learned PE's table and T5's even have the same shape."""
    sizes = ["task.length=32", "model.width=4", "model.heads=4"]
    lab.train("pe=learned", *sizes, "output_dir=first")
    outcome = lab.train("pe=t5", *sizes, "init_from=first", "optimizer.lr=0")
    before, after = (permlab.load(lab.folder / name).state_dict() for name in ("first", "out"))
    differing = [name for name in after if not after[name].equal(before[name])]
    assert differing == ["model.encoder.pe.table.weight"] and "These weights are new" in outcome.out
    lab.train("pe=t5", "task.length=32", "model.width=4", "model.heads=2", "init_from=first", "output_dir=other")
