"""Loggers, callbacks, optimisers, schedulers and the Trainer's arguments, through the command."""

import csv
import json
from dataclasses import astuple

import pytest
import torch
from lab import ROOT, events

import permlab

CHASES = ["task=file", f"task.path={ROOT / 'examples/data/chases.csv'}", "task.label=chaser"]
CALLBACKS = """
    import json, os
    from pathlib import Path
    from lightning.pytorch import Callback

    class Spy(Callback):
        def on_train_start(self, trainer, learner):
            self.seen = {"rates": [], "batches": 0, "optimizer": type(trainer.optimizers[0]).__name__}

        def on_train_batch_start(self, trainer, learner, batch, index):
            self.seen["batches"] += 1

        def on_before_optimizer_step(self, trainer, learner, optimizer):
            self.seen["rates"].append(optimizer.param_groups[0]["lr"])

        def on_test_end(self, trainer, learner):
            self.seen |= {"precision": trainer.precision, "clip": trainer.gradient_clip_algorithm}
            Path("seen.json").write_text(json.dumps(self.seen))

    class Trip(Callback):
        def on_train_batch_end(self, trainer, learner, *rest):
            if (sign := Path(f"trip-{trainer.global_step}")).exists():
                sign.unlink()
                os._exit(1)
"""


def spy_on(lab, *overrides):
    lab.write("mine.py", CALLBACKS)
    lab.write("callbacks/spy.yaml", "spy:\n  _target_: mine.Spy\nswitched_off: null")
    lab.train("--config-dir=.", "callbacks=spy", *overrides)
    return json.loads((lab.folder / "seen.json").read_text())


def test_packaged_options_and_arguments_reach_the_trainer(lab):
    arguments = ["trainer.accumulate_grad_batches=3", "+trainer.gradient_clip_algorithm=value", "trainer.precision=64"]
    seen = spy_on(lab, "optimizer=sgd", "optimizer.lr=0.1", "scheduler=constant", "optimizer.warmup=0.5", *arguments)
    assert seen == {
        "rates": [0.05, 0.1, 0.1, 0.1],
        "batches": 12,
        "optimizer": "SGD",
        "precision": "64-true",
        "clip": "value",
    }
    assert next(permlab.load(lab.folders()[0]).parameters()).dtype == torch.float64


def test_the_users_optimiser_keeps_its_own_rate_and_any_scheduler_works(lab):
    lab.write("optimizer/rms.yaml", "_target_: torch.optim.RMSprop\n_partial_: true\nlr: 0.5")
    lab.write("scheduler/step.yaml", "_target_: torch.optim.lr_scheduler.StepLR\nstep_size: 2\ngamma: 0.5")
    seen = spy_on(lab, *CHASES, "optimizer=rms", "scheduler=step")
    assert (seen["optimizer"], seen["rates"]) == ("RMSprop", [0.5, 0.5, 0.25, 0.25])
    refused = lab.train("--config-dir=.", "scheduler=step", "optimizer.warmup=0.5", status=1)
    assert "optimizer.warmup would have no effect" in refused.text


def test_a_scheduler_with_a_default_warmup_is_given_the_runs(lab):
    lab.write(
        "ramp.py",
        "from permlab.training import *\ndef make(optimizer, warmup=0): return WarmupConstant(optimizer, 4, warmup)",
    )
    assert (
        spy_on(lab, "scheduler=constant", "scheduler._target_=ramp.make", "optimizer.warmup=0.5")["rates"][0] == 0.005
    )


@pytest.mark.audits
def test_mixed_precision_clips_and_keeps_a_blind_model_blind(lab):
    assert spy_on(lab, "trainer.precision=bf16-mixed", "trainer.gradient_clip_val=1")["precision"] == "bf16-mixed"
    (result,) = lab.results()
    assert (result["metrics"]["test/accuracy"], result["ceiling"], result["symmetry"]["group"]) == (0.5, 0.5, "all")


def test_loggers_hear_what_tensorboard_does(lab):
    lab.write("logger/two.yaml", "near:\n  _target_: lightning.pytorch.loggers.CSVLogger\n  name: near")
    lab.train("logger=csv", "+trainer.log_every_n_steps=2", "task.test_lengths=[12]")
    (folder,), (result,) = lab.folders(), lab.results()
    rows = list(csv.DictReader((folder / "metrics.csv").read_text().splitlines()))

    def column(name):
        return {int(row["step"]): float(row[name]) for row in rows if row[name]}

    assert column("val/loss") == pytest.approx({row["step"] - 1: row["val/loss"] for row in result["history"]})
    assert list(column("train/batch_loss")) == [1, 3]
    assert all(column(name) == {4: score} for name, score in result["metrics"].items())
    assert len(events(folder).Scalars("test/accuracy")) == 1
    assert "Skipped runs are not logged" in lab.train("logger=csv", "task.test_lengths=[12]").out
    lab.train("--config-dir=.", "logger=two", "seed=1")
    assert len(list(lab.out.glob("*seed=1*/near/*/metrics.csv"))) == 1


def test_lightnings_own_callbacks(lab):
    lab.write(
        "callbacks/best.yaml", "best:\n  _target_: lightning.pytorch.callbacks.ModelCheckpoint\n  monitor: val/loss"
    )
    settings = ["optimizer.lr=0", "trainer.max_steps=50", "trainer.eval_every=2"]
    lab.train("--config-dir=.", "callbacks=[best,early_stopping]", *settings)
    (folder,), (result,) = lab.folders(), lab.results()
    assert (result["training"]["steps"], result["choices"]["callbacks"]) == (8, "best+early_stopping")
    assert len(list(folder.glob("checkpoints/*.ckpt"))) == 1
    lab.write("callbacks/odd.yaml", "odd:\n  _target_: torch.nn.ReLU")
    assert "callbacks.odd gave a ReLU" in lab.train("--config-dir=.", "callbacks=odd", status=1).text


def test_a_callback_and_a_profiler_write_to_the_runs_folder(lab):
    saving = "_target_: lightning.pytorch.callbacks.ModelCheckpoint\nevery_n_train_steps: 1\nsave_top_k: -1\n"
    lab.write("callbacks/every.yaml", saving + "dirpath: ${hydra:runtime.output_dir}/saved\nfilename: '{step}'")
    lab.train("--config-dir=.", "callbacks=every", "trainer.eval_every=2", "+trainer.profiler=simple")
    (folder,) = lab.folders()
    assert sorted(file.stem for file in folder.glob("saved/*")) == [f"step={step}" for step in (1, 2, 3, 4)]
    assert "training_step" in (folder / "fit-profile.txt").read_text()
    assert (
        "Skipping 1"
        in lab.train("--config-dir=.", "callbacks=every", "trainer.eval_every=2", "callbacks.dirpath=x").out
    )


STOPPING = ["callbacks=[trip,early_stopping]", "+callbacks.early_stopping.min_delta=10", "trainer.eval_every=3"]


@pytest.mark.parametrize(
    ("settings", "last_step"),
    [
        (["scheduler=cosine", "trainer.accumulate_grad_batches=2", *STOPPING], 12),
        (["scheduler=plateau", "optimizer=sgd", *STOPPING], 12),
        ([*CHASES, "callbacks=trip", "trainer.eval_every=1", "trainer.patience=6", "optimizer.lr=0.05"], None),
    ],
    ids=["accumulation", "plateau", "patience"],
)
@pytest.mark.slow
def test_a_run_that_is_killed_twice_ends_with_the_same_numbers(lab, monkeypatch, settings, last_step):
    monkeypatch.setattr("permlab.sweep.planning.Sweep.is_one_local_run", False)  # or it would kill this process
    lab.write("mine.py", CALLBACKS)
    lab.write("callbacks/trip.yaml", "trip:\n  _target_: mine.Trip")
    lab.write(
        "scheduler/plateau.yaml", "_target_: torch.optim.lr_scheduler.ReduceLROnPlateau\npatience: 0\nthreshold: 0.9"
    )
    settings = ["--config-dir=.", "model.dropout=0.1", "trainer.max_steps=200", "logger=csv", *settings]
    settings += ["trainer.checkpoint_seconds=0", "+trainer.log_every_n_steps=2"]
    lab.train(*settings, "output_dir=whole")
    for step in (5, 11):
        lab.write(f"trip-{step}", "")
        assert "process died" in lab.train(*settings, status=1).text
    lab.train(*settings)
    (whole,), (broken,), folders = lab.results("whole"), lab.results(), lab.folders("whole") + lab.folders()
    assert broken["training"]["continued_from"] >= 9 and broken["training"]["steps"] < 200
    assert last_step in (None, broken["training"]["steps"])
    assert [broken[name] for name in ("history", "metrics")] == [whole[name] for name in ("history", "metrics")]
    torch.testing.assert_close(*(permlab.load(folder).state_dict() for folder in folders), atol=0, rtol=0)
    for tag in ("train/batch_loss", "val/loss"):
        first, second = ([astuple(event)[1:] for event in events(folder).Scalars(tag)] for folder in folders)
        assert first == second
    assert len({(folder / "metrics.csv").read_text() for folder in folders}) == 1
