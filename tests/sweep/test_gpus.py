"""Several GPUs, as far as that can be tried without any."""

import threading
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace

import pytest
import torch
from filelock import FileLock
from lab import ON_CPU, SMALL, finished, wait_for

import permlab
from permlab.runs.machine import least_busy_gpu
from permlab.sweep import launching
from permlab.sweep.planning import plan_sweep
from permlab.training import builders


def test_runs_take_the_least_busy_gpu(tmp_path):
    with ExitStack() as first, ExitStack() as others:
        freed = first.enter_context(least_busy_gpu([4, 1, 7], tmp_path))
        taken = [others.enter_context(least_busy_gpu([4, 1, 7], tmp_path)) for _ in range(5)]
        assert Counter([freed, *taken]) == {4: 2, 1: 2, 7: 2}
        first.close()
        assert others.enter_context(least_busy_gpu([4, 1, 7], tmp_path)) == freed


def test_a_run_gives_its_trainer_the_one_gpu_that_is_free(lab, monkeypatch):
    def on_the_cpu(job, settings, *rest, real=builders.build_trainer):
        given.append(settings.devices)
        return real(job, replace(settings, devices=1), *rest)

    monkeypatch.setattr(builders.TrainerSettings, "device_type", lambda settings: "cpu")
    monkeypatch.setattr(builders, "build_trainer", on_the_cpu)
    given, locks = [], lab.write("out/.sweeps/empty", "").parent
    for busy in (0, 1):
        with least_busy_gpu([busy], locks):
            lab.train(f"seed={busy}", "trainer.devices=[0,1]")
    assert given == [[1], [0]]


def test_there_are_workers_for_each_gpu_and_none_that_is_absent_is_used(lab, monkeypatch):
    monkeypatch.setattr(launching, "cpu_count", lambda: 64)
    monkeypatch.setattr(launching, "_bytes_needed", lambda plan: 1)
    assert launching.worker_count(plan_sweep(["seed=range(20)", "trainer.devices=[0,1,2]"], None).plans) == 12
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert "the number of GPUs is 1" in lab.train("trainer.accelerator=cuda", "trainer.devices=[0,1]", status=1).text
    assert "is refused" in lab.train("trainer.devices=[0,0]", status=2).text


def test_a_run_that_another_sweep_has_taken_is_passed_over(lab):
    first = plan_sweep([ON_CPU, *SMALL, "seed=0"], None).plans[0]
    lock, seen = FileLock(lab.write(f"out/.sweeps/{first.identity}.lock", ""), thread_local=False), []

    def stop_without_a_result():
        try:
            wait_for(lab.results, 60)
            seen.extend(result["choices"]["seed"] for result in lab.results())
        finally:
            lock.release()

    taker = threading.Thread(target=lock.acquire)
    taker.start()
    taker.join()
    threading.Thread(target=stop_without_a_result).start()
    assert "another sweep is training it" in lab.train("-m", "seed=0,1").out
    assert seen == [1] and [result["status"] for result in lab.results()] == ["done", "done"]


@pytest.mark.parametrize(
    ("launcher", "settings", "accelerator", "is_said"),
    [
        ("SlurmLauncher", {"gpus_per_node": None}, "auto", True),
        ("LocalLauncher", {"gpus_per_node": 0}, "auto", True),
        ("SlurmLauncher", {"gpus_per_node": 1}, "auto", False),
        ("SlurmLauncher", {"additional_parameters": {"gres": "gpu:1"}}, "auto", False),
        ("SlurmLauncher", {}, "cpu", False),
        ("JoblibLauncher", {}, "auto", False),
    ],
)
def test_a_launcher_that_asks_for_no_gpu_says_so(lab, monkeypatch, launcher, settings, accelerator, is_said):
    def launch(config, *rest, real=launching.launch):
        config.hydra.launcher = None
        config.hydra.launcher = {"_target_": f"plugin.{launcher}", **settings}
        return real(config, *rest)

    monkeypatch.setattr("permlab.sweep.running.launch", launch)
    monkeypatch.setattr(launching._Launch, "_run_launcher", lambda launch, batch: finished(batch))
    out = lab.train("-m", "seed=0,1", f"trainer.accelerator={accelerator}").out
    assert ("Set hydra.launcher.gpus_per_node=1" in out) == is_said


class Elsewhere(torch.Tensor):
    """As a tensor on a GPU, it cannot index one on the CPU."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func is torch.Tensor.__getitem__ and not isinstance(args[0], cls):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
        result = super().__torch_function__(func, types, args, kwargs)
        return result.as_subclass(torch.Tensor) if func is torch.Tensor.cpu else result


def test_a_ranking_on_another_device_is_audited():
    def rank(rows):
        return torch.tensor([sorted(range(len(row)), key=row.__getitem__) for row in rows]).as_subclass(Elsewhere)

    assert permlab.audit(rank, [["b", "d", "a", "c"]]).group.name == "all"
