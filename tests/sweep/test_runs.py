"""Whole commands, on a small budget."""

import re
import subprocess
import sys

import pytest
import torch
from catalogue import options
from lab import PLUGINS, events
from tensorboard.plugins.hparams import metadata
from tensorboard.plugins.hparams.api_pb2 import STATUS_SUCCESS

import permlab
from permlab.data import DataSettings, Direction, MaxValue


@pytest.mark.audits
def test_a_run_leaves_its_folder_and_result(lab):
    out = lab.train("task=direction", "pe=alibi", "trainer.max_steps=25", "trainer.eval_every=10").out
    (folder,), (result,) = lab.folders(), lab.results()
    assert {"config.yaml", "run.log", "checkpoint.ckpt"} < {path.name for path in folder.iterdir()}
    assert (result["format"], result["status"], result["ceiling"], result["metrics"]["test/accuracy"]) == (
        2,
        "done",
        0.5,
        0.5,
    )
    assert result["choices"] == {
        "task": "direction",
        "model": "transformer",
        "pe": "alibi",
        "positions": "index",
        "mask": "none",
        "pool": "mean",
        "learner": "default",
        "optimizer": "adamw",
        "scheduler": "auto",
        "loss": "auto",
        "metrics": None,
        "callbacks": None,
        "logger": None,
        "seed": 0,
    }
    assert [result["symmetry"][name] for name in ("group", "length", "order", "related_share")] == [
        "reversal",
        10,
        2,
        1,
    ]
    assert result["data"]["rows"] == 25 * 64 + 16 + 64
    assert "no training can help" in out and "tensorboard --logdir out" in out
    board = events(folder)
    assert [event.step for event in board.Scalars("val/accuracy")] == [10, 20, 25]
    assert (
        board.Scalars("symmetry/reversal_residual")[-1].value
        < 1e-5
        < board.Scalars("symmetry/permutation_residual")[-1].value
    )
    assert board.Scalars("test/ceiling")[0].value == 0.5
    assert {"view/attention/layer_2", "view/pe/effect_on_scores"} < set(board.Tags()["images"])


@pytest.mark.audits
@pytest.mark.parametrize(
    ("settings", "metrics"),
    [
        (["pe=learned", "task.test_lengths=[8]"], ["accuracy", "accuracy@8", "ceiling", "score"]),
        (["task=max_value"], ["mae", "score"]),
    ],
)
def test_tensorboard_gets_what_a_run_has_and_no_picture_of_rounding(lab, settings, metrics):
    lab.train(*settings)
    board = events(lab.folders()[0])
    stored = board.PluginTagToContent("hparams")
    assert {f"test/{name}" for name in metrics} < set(board.Tags()["scalars"])
    assert metadata.parse_session_end_info_plugin_data(stored[metadata.SESSION_END_INFO_TAG]).status == STATUS_SUCCESS
    assert "effect_on_scores" not in str(board.Tags()["images"])
    assert min(board.Tags()["images"]) > max(board.Tags()["scalars"])


def test_a_folders_name_starts_with_what_differs(lab):
    lab.train("-m", "optimizer.lr=0.1,0.2", "model.layers=1", "model.width=16", "model.heads=2")
    for folder, rate in zip(lab.folders(), (0.1, 0.2), strict=True):
        assert folder.name.startswith(f"sorted,optimizer.lr={rate},") and len(folder.name) <= 60


def test_load_gives_the_model_that_was_scored(lab):
    lab.train("task=direction", "pe=rope", "positions=random", "trainer.max_steps=12", "data.test_rows=1000")
    moved = lab.folders()[0].rename(lab.folder / "elsewhere")
    state = torch.get_rng_state()
    model, (test,) = permlab.load(moved), Direction().splits(DataSettings(test_rows=1000)).test
    assert torch.get_rng_state().equal(state) and not model.training
    accuracy = (model(test.inputs, test.valid).argmax(1) == test.target).double().mean()
    assert 0.5 < accuracy == lab.results(".")[0]["metrics"]["test/accuracy"]


@pytest.mark.audits
def test_regression_is_in_the_targets_units(lab):
    lab.train("task=max_value", "model=deepsets", "pool=max")
    (result,), (test,) = lab.results(), MaxValue(min_length=1).splits(DataSettings(test_rows=64)).test
    errors = permlab.load(lab.folders()[0])(test.inputs, test.valid)[:, 0] - test.target
    assert result["metrics"]["test/mae"] == pytest.approx(errors.abs().mean().item())
    assert (result["ceiling"], result["choices"]["pe"], result["symmetry"]["group"]) == (None, None, "all")


def test_the_same_seed_gives_the_same_numbers(lab):
    for folder in ("out", "again"):
        lab.train("-m", "seed=0,1", "model.dropout=0.1", f"output_dir={folder}")
    first, again = ([result["history"] for result in lab.results(name)] for name in ("out", "again"))
    assert first == again and first[0] != first[1]


@pytest.mark.slow
def test_ignored_choices_run_once(lab):
    out = lab.train("-m", PLUGINS, "model=transformer,gru", "pe=none,rope", "positions=index,random").out
    choices = {tuple(result["choices"][name] for name in ("model", "pe", "positions")) for result in lab.results()}
    assert choices == {
        ("gru", None, None),
        ("transformer", "none", None),
        ("transformer", "rope", "index"),
        ("transformer", "rope", "random"),
    }
    assert len(lab.results()) == 4 and "model=gru ignores pe" in out and "pe=none ignores positions" in out
    progress = [line for line in out.splitlines() if line.startswith("[")]
    assert sum("model=transformer" in line for line in progress) == 3  # though it is the default


def test_an_experiment_is_narrowed_by_overrides(lab):
    lab.train("experiment=quickstart", "task=sorted", "pe=none", "output_dir=null")
    assert [result["choices"]["mask"] for result in lab.results("outputs/quickstart")] == ["causal", "none"]


def test_a_setting_of_one_option_can_be_swept_beside_another(lab):
    lab.train("-m", "mask=none,window", "mask.radius=1,3")
    assert sorted(result["config"]["mask"].get("radius", 0) for result in lab.results()) == [0, 1, 3]


def test_further_lengths(lab):
    out = lab.train("-m", "pe=learned,t5", "task.test_lengths=[6,20]", "task.min_length=4").out
    learned, t5 = (result["metrics"] for result in lab.results())
    assert learned["test/accuracy@20"] is None and "n/a" in out
    assert None not in (learned["test/accuracy@6"], t5["test/accuracy@20"])
    assert events(lab.folders()[1]).Scalars("test/accuracy@20")[0].value == t5["test/accuracy@20"]
    assert learned["test/accuracy@10"] is not None and lab.results()[0]["why_no_score"] == {
        "20": "too long for the model"
    }


def test_the_probe_finds_position_only_where_it_is(lab):
    lab.train("-m", "task=sorted", "pe=learned,none", "probe=true", "data.test_rows=600")
    learned, none = (result["probe"] for result in lab.results())
    assert min(learned["accuracy"]) > 0.9
    assert none["accuracy"] == pytest.approx([none["chance"]] * 3, abs=0.025)


@pytest.mark.audits
def test_collapsed_weights_are_not_blamed_on_the_architecture(lab):
    out = lab.train("pe=cope", "optimizer.lr=0").out
    assert [lab.results()[0]["symmetry"][name] for name in ("group", "architectural")] == ["all", False]
    assert "These weights ignore order" in out and "no training can" not in out.lower()


@pytest.mark.audits
@pytest.mark.parametrize(("mask", "ceiling"), [(["mask=window", "mask.radius=128"], 1), ([], 0.5)])
def test_a_group_is_carried_past_the_audited_length_only_if_it_holds(lab, mask, ceiling):
    lab.train("task=sorted_hard", "task.length=160", "model.layers=1", "model.heads=1", "data.batch_size=4", *mask)
    assert (lab.results()[0]["symmetry"]["length"], lab.results()[0]["ceiling"]) == (64, ceiling)


@pytest.mark.audits
def test_a_ceiling_without_related_rows_is_called_loose(lab):
    assert "set no useful ceiling" in lab.train("task=sum_threshold").out


@pytest.mark.audits
@pytest.mark.parametrize("task", [task for task in options("task") if task not in ("file", "text")])
def test_every_task_trains(lab, task):
    lab.train(f"task={task}", PLUGINS, "model=gru")
    assert lab.results()[0]["symmetry"]["faults"] == []


@pytest.mark.parametrize("arguments", [["--help"], ["pe=nope"], ["model.heads=5"], ["task.length=1"]])
def test_help_and_mistakes_need_no_torch(arguments):
    code = (
        f"import sys, permlab.cli; permlab.cli.main({['train', *arguments]}); print(sys.modules.keys() & "
        f"{{'torch', 'lightning'}})"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.endswith(
        "set()\n"
    )


def test_hydras_own_switches(lab):
    assert "JoblibLauncher" in lab.train("--cfg", "hydra").out and "max_steps" not in lab.train("--cfg", "hydra").out
    assert "max_steps: 4" in lab.train("--cfg", "job").out and not lab.out.exists()
    lab.train("hydra.mode=MULTIRUN", "seed=0,1")
    assert "Skipping 1 of 1" in lab.train("hydra.mode=RUN").out


@pytest.mark.audits
def test_an_undecided_audit_claims_no_ceiling(lab, monkeypatch):
    monkeypatch.setattr("permlab.symmetry.audit.tester.Noise.too_coarse", True)
    assert "could not decide" in lab.train().out
    assert lab.results()[0]["ceiling"] is lab.summary()["cells"][0]["ceiling"] is None


@pytest.mark.audits
def test_a_score_far_below_its_ceiling_is_not_called_hopeless(lab):
    out = lab.train("task=copy", "task.length=4", "optimizer.lr=0").out
    assert "more training may reach that" in out and "no training can help" not in out


@pytest.mark.slow
def test_a_runs_audit_of_one_long_row_says_how_far_it_went(lab):
    rows = [f"a b {'cd'[n % 2]},{n % 2},{['train', 'validation', 'test'][n % 3]}" for n in range(60)]
    lab.write("a.csv", "\n".join(["text,label,split", *rows, " ".join("abcd" * 275) + ",1,test"]))
    assert "as far as length 1024" in lab.train("task=file", "task.path=a.csv", "task.split=split").out


def test_a_message_does_not_share_a_line_with_the_bar(lab, monkeypatch):
    monkeypatch.setattr("permlab.report.table.is_terminal", lambda stream: True)
    lines = re.split(r"[\r\n]", lab.train("-m", "pe=none,rope").text)
    assert "Training 2 runs, 1 at a time." in lines and any(line.endswith("starting") for line in lines)
