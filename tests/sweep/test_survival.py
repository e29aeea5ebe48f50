"""Real sweeps that are repeated, stopped, killed and starved."""

import errno
import os
import re
import signal
import subprocess
import sys
from dataclasses import astuple

import psutil
import pytest
import torch
from lab import SMALL, events, finished, rewrite_result, wait_for
from rich.console import Console

from permlab.runs.folder import RunFolder
from permlab.runs.job import Job
from permlab.runs.plan import Plan
from permlab.sweep import launching
from permlab.sweep.planning import plan_sweep
from permlab.sweep.running import _working_folder
from permlab.sweep.watcher import Watcher

pytestmark = pytest.mark.slow

LONG = [
    *SMALL,
    "-m",
    "seed=0,1,2",
    "trainer.max_steps=200",
    "trainer.checkpoint_seconds=0",
    "model.dropout=0.1",
    "pe=rope",
]
TWO_WORKERS = "hydra.launcher.n_jobs=2"


def stamps(lab):
    return {folder: (folder / "result.json").stat().st_mtime_ns for folder in lab.folders()}


def gone(processes):
    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(ended, processes))


def test_only_new_seeds_and_changed_settings_are_trained(lab):
    lab.train("-m", "seed=0,1")
    before = stamps(lab)
    assert "Skipping 2 of 3" in lab.train("-m", "seed=0,1,2", "optimizer.weight_decay=0").out
    assert before.items() < stamps(lab).items()
    assert "Skipping" not in lab.train("optimizer.lr=0.1").out
    assert len(lab.results()) == 4


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (
            lambda folder, result: rewrite_result(folder, result | {"fingerprint": {"package": "older"}}),
            "permlab's code changed",
        ),
        (lambda folder, result: os.truncate(folder / "result.json", 100), "its result.json is damaged"),
    ],
)
def test_a_stale_result_is_replaced_and_kept(lab, damage, reason):
    lab.train()
    (result,), (folder,) = lab.results(), lab.folders()
    damage(folder, result)
    text = (folder / "result.json").read_text()
    assert reason in lab.train().out
    assert [path.read_text() for path in lab.out.glob(".replaced/*/result.json")] == [text]
    assert [lab.results()[0][name] for name in ("metrics", "history")] == [result["metrics"], result["history"]]
    assert len(events(lab.folders()[0]).Scalars("val/loss")) == 4


def test_stopped_and_killed_sweeps_end_with_the_same_numbers(lab):
    lab.train(*LONG, "output_dir=unbroken")
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        saved = {path: path.stat().st_mtime_ns for path in lab.out.glob("*/checkpoint.ckpt")}
        process = lab.start(*LONG, TWO_WORKERS)
        wait_for(
            lambda saved=saved: any(
                path.stat().st_mtime_ns != saved.get(path) for path in lab.out.glob("*/checkpoint.ckpt")
            )
        )
        workers = psutil.Process(process.pid).children(recursive=True)
        (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)  # Ctrl-C reaches the whole group
        text, _ = process.communicate(timeout=60)
        wait_for(lambda workers=workers: gone(workers), 20)
        assert len(workers) >= 2 and "Traceback" not in text
        assert process.returncode == (-9 if stop == signal.SIGKILL else 128 + stop)
        assert stop == signal.SIGKILL or "same command again" in text
    assert "from a checkpoint" in lab.train(*LONG).out
    assert any(0 < result["training"]["continued_from"] < 200 for result in lab.results())
    for whole, broken in zip(lab.folders("unbroken"), lab.folders(), strict=True):
        torch.testing.assert_close(
            *(torch.load(each / "checkpoint.ckpt")["state_dict"] for each in (whole, broken)), atol=0, rtol=0
        )
        assert len(list(broken.glob("*tfevents*"))) == 1
        assert [event[1:] for event in map(astuple, events(broken).Scalars("train/loss"))] == [
            event[1:] for event in map(astuple, events(whole).Scalars("train/loss"))
        ]
    assert [result["metrics"] for result in lab.results()] == [result["metrics"] for result in lab.results("unbroken")]


TROUBLE = """
    import os
    from permlab.nn import DeepSets

    class Unpicklable(Exception):
        def __init__(self, first, second):
            super().__init__("it broke")

    def make(spec, trouble):
        if trouble == "raises":
            raise Unpicklable(1, 2)
        if trouble == "dies":
            os.kill(os.getpid(), 9)
        return DeepSets(spec)
"""


def test_failures_do_not_stop_the_others(lab):
    lab.write("trouble.py", TROUBLE)
    lab.write("model/trouble.yaml", "_target_: trouble.make\ntrouble: none")
    text = lab.finish(
        *SMALL, "-m", "--config-dir=.", "model=trouble", "model.trouble=raises,dies,none", TWO_WORKERS, status=1
    )
    assert {result["config"]["model"]["trouble"]: result["status"] for result in lab.results()} == {
        "raises": "failed",
        "dies": "failed",
        "none": "done",
    }
    assert "it broke" in text and "process died" in text and text.count("Traceback") == 1 and "\x1b" not in text
    assert len(lab.summary()["failed"]) == 2


def test_two_sweeps_share_a_folder(lab):
    sweeps = [
        lab.start(*SMALL, "-m", seeds, "trainer.max_steps=50", "hydra.launcher.n_jobs=1")
        for seeds in ("seed=0,1,2", "seed=0,1,3")
    ]
    texts = [sweep.communicate(timeout=200)[0] for sweep in sweeps]
    assert [sweep.returncode for sweep in sweeps] == [0, 0], texts
    assert [result["status"] for result in lab.results()] == ["done"] * 4
    assert [(folder / "run.log").read_text().count("100%") for folder in lab.folders()] == [1] * 4


@pytest.mark.parametrize("room", [0, 1, 2])
def test_a_full_disk_loses_no_result(lab, monkeypatch, room):
    lab.train()
    before, writes = lab.results(), iter(range(100))

    def fsync(descriptor):
        if next(writes) >= room:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert "No space left" in lab.train("-m", "seed=0,1", status=1).text
    assert lab.results()[:1] == before and len(lab.summary()["cells"]) == 1
    lab.train("-m", "seed=0,1")
    assert [result["status"] for result in lab.results()] == ["done", "done"]
    assert not list(lab.out.rglob("*.tmp"))


@pytest.mark.parametrize(
    ("cores", "gigabytes", "threads", "workers"), [(4, 64, 1, 4), (4, 64, 2, 2), (4, 1.5, 1, 2), (2, 0.1, 8, 1)]
)
def test_workers_fit_the_cores_and_the_memory(monkeypatch, cores, gigabytes, threads, workers):
    monkeypatch.setattr(launching, "cpu_count", lambda: cores)
    monkeypatch.setattr(launching, "memory_limit", lambda: int(gigabytes * 2**30))
    config = {"trainer": {"threads": threads, "accelerator": "cpu", "devices": 1}, "data": {"batch_size": 64}}
    plan = Plan(choices={}, config=config)
    assert launching.worker_count([plan] * 9) == workers


@pytest.mark.parametrize(
    ("launcher", "asked", "sizes"),
    [("SlurmLauncher", None, [1000, 100]), ("SlurmLauncher", 600, [600, 500]), ("JoblibLauncher", 700, [700, 400])],
)
def test_runs_are_submitted_in_batches_that_fit(lab, monkeypatch, launcher, asked, sizes):
    batches = []

    def answer_to(self, batch):
        batches.append(len(batch))
        return finished(batch)

    monkeypatch.setattr(launching._Launch, "_run_launcher", answer_to)
    sweep = plan_sweep([f"hydra.sweeper.max_batch_size={asked or 'null'}"], None)
    sweep.hydra.hydra.launcher._target_ = f"plugin.{launcher}"
    jobs = [Job(lab.folder / f"{index}.job", sweep.plans[0], RunFolder(lab.out)) for index in range(1100)]
    watcher = Watcher(Console(quiet=True), jobs)
    launching.launch(sweep.hydra, jobs, watcher)
    assert [progress.outcome for progress in watcher.ended.values()] == ["done"] * 1100 and batches == sizes


def test_the_next_sweep_clears_what_a_killed_one_left_and_not_a_live_ones(lab):
    dead = lab.write("out/.sweeps/tmpdead/rows.dataset", "rows").parent
    queued = lab.write("out/.sweeps/tmpqueued/rows.dataset", "rows").parent
    for name in ("jobs", "0.job"):
        (queued / name).touch()
    with _working_folder(lab.out) as live:
        (live / "rows.dataset").touch()
        lab.train()
        assert list(lab.out.rglob("*.dataset")) == [live / "rows.dataset"]
    assert not dead.exists() and not live.exists() and (queued / "0.job").exists()


@pytest.mark.parametrize("command", [["ask", "rows.csv"], ["demo"]])
def test_a_write_that_fails_names_the_file_and_the_cause(lab, command):
    lab.write("rows.csv", "text,label\n" + "".join(f"a{row} b{row % 7},{row % 2}\n" for row in range(200)))
    limited = ["sh", "-c", 'ulimit -f 1; exec "$@"', "sh", sys.executable, "-B", "-m", "permlab", *command]
    error = subprocess.run(limited, capture_output=True, text=True).stderr
    assert re.search(r"outputs/\S+: File too large. Raise the limit", error) and "Finished runs" not in error
