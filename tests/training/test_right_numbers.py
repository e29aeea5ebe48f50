"""Cases in which a run could give a wrong number and still succeed."""

import json
import subprocess

import numpy as np
import pytest
import torch
from lab import write_noise

import permlab
from permlab.data import FileTask
from permlab.training import TaskData, WarmupDecay

FIXED = """
    import torch
    from torch import nn

    class Fixed(nn.Module):
        '''It always gives the class `says`, and raises `error` on rows longer than 10.'''

        def __init__(self, spec, says=0, error=None):
            super().__init__()
            self.unused, self.error = nn.Parameter(torch.zeros(1)), error
            self.logits = torch.eye(spec.outputs)[says]

        def forward(self, inputs, valid):
            if self.error and inputs.shape[1] > 10:
                raise RuntimeError(self.error)
            return self.logits.expand(len(inputs), -1) + 0 * self.unused
"""
MODEL = "--config-dir=mine", "model=fixed"


@pytest.fixture(autouse=True)
def files(lab):
    lab.write("mine/fixed.py", FIXED)
    lab.write("mine/model/fixed.yaml", "_target_: fixed.Fixed\nsays: 0\nerror: null")


def labelled(lab, usual, rare):
    rows = np.random.default_rng(0).normal(size=(400, 8)).round(3)
    lines = [",".join([*map(str, row), rare if index % 10 == 0 else usual]) for index, row in enumerate(rows)]
    return "task=file", f"task.path={write_noise(lab, 'rows.csv', lines)}", "task.label=label"


@pytest.mark.parametrize(
    ("usual", "rare", "settings", "positive"),
    [
        ("ok", "fraud", [], "fraud"),
        ("fine", "theft", [], "theft"),
        ("ok", "fraud", ["task.positive=ok"], "ok"),
        ("1", "0", [], "1"),
        ("True", "False", [], "True"),
    ],
)
def test_binary_metrics_score_the_positive_class(lab, usual, rare, settings, positive):
    says_usual = f"model.says={sorted([usual, rare]).index(usual)}"
    out = lab.train(*MODEL, says_usual, *labelled(lab, usual, rare), "metrics=recall", *settings).out
    assert lab.results()[0]["metrics"]["test/recall"] == (positive == usual)
    assert f"The positive class of recall is '{positive}'" in out


def test_a_positive_class_that_cannot_be_obeyed_is_refused(lab):
    task = labelled(lab, "ok", "fraud")
    assert "theft" in lab.train(*task, "metrics=recall", "task.positive=theft", status=1).text
    assert "no effect without a binary metric" in lab.train(*task, "task.positive=ok", status=1).text


@pytest.mark.parametrize("seed", range(3))
def test_a_split_is_balanced_where_reorderings_differ_in_label(lab, seed):
    rows = np.unique(np.random.default_rng(seed).integers(7, size=(9000, 5)), axis=0)
    rows = np.random.default_rng(seed).permutation(rows)
    rises = rows[:, 0] < rows[:, -1]
    chosen = [*np.flatnonzero(rises)[:1500], *np.flatnonzero(~rises)[:1500]]
    lines = [f"{' '.join(f'w{each}' for each in rows[index])},{'up' if rises[index] else 'down'}" for index in chosen]
    splits = TaskData(FileTask(lab.write("rows.csv", "\n".join(["text,label", *lines]))), seed=seed).splits
    for side in (splits.validation, splits.test):
        assert torch.cat([batch.target for batch in side]).float().mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("error", "status"),
    [
        ("The size of tensor a must match the size of tensor b", 0),
        ("expected scalar type Float but found Long", 1),
        ("not enough memory for a block of that size", 1),
    ],
)
def test_only_a_length_that_is_too_long_gives_a_null_score(lab, error, status):
    lab.train(*MODEL, f"model.error='{error}'", "task.test_lengths=[20]", status=status, traceback=bool(status))
    (result,) = lab.results()
    assert result["status"] == ("failed" if status else "done")
    assert status or [score for name, score in result["metrics"].items() if name.endswith("20")] == [None]


def test_weights_start_a_run_with_another_pe(lab):
    lab.train("pe=rope", "output_dir=first")
    out = lab.train("pe=t5", "init_from=first", "optimizer.lr=0").out
    source, tuned = (permlab.load(lab.folders(name)[0]).state_dict() for name in ("first", "out"))
    new = tuned.keys() - source.keys()
    assert new and all(name in out for name in new)
    assert all(tuned[name].equal(source[name]) for name in source)


def test_a_run_keeps_its_plugins_and_its_commit(lab):
    git = ["git", "-C", "mine", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add a model"]):
        subprocess.run([*git, *words], check=True)
    lab.train(*MODEL, *labelled(lab, "a", "b"))
    (folder,), (result,) = lab.folders(), lab.results()
    assert subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip() in json.dumps(result["commit"])
    edited = lab.write("mine/fixed.py", FIXED.replace("[says]", "[1 - says]"))
    assert permlab.evaluate(folder, config_dir="mine")[0]["metrics"]["test/accuracy"] == 0.9
    edited.unlink()
    assert permlab.load(folder, trust=True)(torch.zeros(1, 8, 1)).argmax() == 0


def test_a_trained_ranker_leaves_out_the_items_that_a_user_has(lab):
    source = np.random.default_rng(0)
    popularity = 1 / np.arange(1, 9001)
    has = {f"u{user}": source.choice(9000, 12, replace=False, p=popularity / popularity.sum()) for user in range(400)}
    lines = [f"{user},{step},i{item}" for user, items in has.items() for step, item in enumerate(items)]
    log = lab.write("log.csv", "\n".join(["user,time,item", *lines]))
    columns = "task.sequence=user", "task.time=time", "task.input=item", "task.next=true"
    lab.train("task=file", f"task.path={log}", *columns, "trainer.max_steps=60")
    picks = [line.split(",") for line in lab.command("predict", "out", log).out.splitlines()[1:]]
    assert len(picks) == 400 and not any(f"i{item}" in row[1:] for row in picks for item in has[row[0]])


def test_numpy_numbers_are_settings_like_any_other(lab):
    path = lab.write("series.csv", "\n".join(["sales", *map(str, np.random.default_rng(0).normal(size=400))]))
    assert TaskData(FileTask(path, input="sales", label="sales", window=np.int64(14))).spec.max_length == 14
    assert permlab.data.Sorted(length=np.int64(7)).spec.max_length == 7


def test_evaluate_obeys_the_devices(lab, monkeypatch):
    lab.train()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)

    def stop(module, device):
        if torch.device(device).type == "cuda":
            raise permlab.PermlabError(f"moved to {device}")
        return module

    monkeypatch.setattr(torch.nn.Module, "to", stop)
    assert "moved to cuda:1" in lab.command("evaluate", "out", "trainer.accelerator=cuda", "trainer.devices=[1]").err


@pytest.mark.parametrize("devices", ["[]", "4", "banana"])
def test_evaluate_refuses_devices_that_it_cannot_use(lab, devices):
    lab.train()
    assert "is refused" in lab.command("evaluate", "out", f"trainer.devices={devices}").err


def test_a_plateau_halves_the_rate_during_the_warm_up_too():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1.0)
    WarmupDecay(optimizer, steps=1000, warmup=0.1, patient=True).halve()
    assert optimizer.param_groups[0]["lr"] == 0.01 / 2


def test_predict_reads_settings_as_train_does_and_prints_only_its_table(lab):
    lab.write("mine/fixed.py", FIXED.replace("if self.error and", "if print('called') or self.error and"))
    lines = [f"{index},{index % 7},{'ab'[index % 2]}" for index in range(100)]
    lab.write("rows.csv", "\n".join(['"x,y",z,label', *lines]))
    inputs = "task.input=['x,y',z]"
    lab.train(*MODEL, "task=file", "task.path=rows.csv", "task.label=label", inputs)
    table = lab.command("predict", "out", "rows.csv", inputs, "task.delimiter=','", "--trust").out.splitlines()
    assert table[0].startswith("line,label") and len(table) == 101


def test_a_name_that_starts_with_a_tilde_is_just_a_name(lab):
    assert lab.command("report", "~nobody-at-all").status == 2
