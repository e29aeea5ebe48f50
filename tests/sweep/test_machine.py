"""Memory, devices and processes."""

import re
import sys
from types import SimpleNamespace

import pytest
import torch
from lab import SMALL

from permlab import Spec
from permlab.nn import Predictor
from permlab.runs import machine
from permlab.training.builders import TrainerSettings

LOADING_TASK = """
    from dataclasses import replace
    from torch.utils.data import DataLoader
    from permlab.data import Sorted

    class Loaded(Sorted):
        def splits(self, settings):
            splits = super().splits(settings)
            return replace(splits, train=lambda step: iter(DataLoader([*splits.train(step)], None, num_workers=2)))
"""


@pytest.mark.slow
def test_a_task_may_start_workers_of_its_own(lab):
    lab.write("loaded.py", LOADING_TASK)
    lab.finish(*SMALL, "-m", "seed=0,1", "task._target_=loaded.Loaded", "hydra.launcher.n_jobs=2")
    assert [result["status"] for result in lab.results()] == ["done", "done"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or torch.version.cuda, reason="needs ulimit -v, which CUDA defeats")
def test_under_a_process_limit_the_suggested_batch_fits(lab):
    limited = {"prefix": ["sh", "-c", 'ulimit -v 5000000 && exec "$@"', "sh"]}
    settings = ["pe=cope", "task.length=250", "trainer.max_steps=2", "data.test_rows=2", "data.validation_rows=2"]
    text = lab.finish(*settings, "data.batch_size=2000", status=1, **limited)
    size = int(re.search(r"lower data.batch_size=2000 to (\d+)\.", text)[1])
    lab.finish(*settings, f"data.batch_size={size}", **limited)


def test_memory_is_checked_on_the_cpu_beside_a_gpu(lab, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr("permlab.training.dry_run.memory_left", lambda: 2**21)
    assert "lower data.batch_size=64 to" in lab.train(status=1).text


def test_the_limit_of_a_control_group_above_this_one_counts(tmp_path, monkeypatch):
    for name, text in {
        "proc/self/cgroup": "0::/job/step",
        "sys/fs/cgroup/job/step/memory.max": "max",
        "sys/fs/cgroup/job/memory.max": "12345",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    real = machine.Path
    monkeypatch.setattr(
        machine, "Path", lambda name: tmp_path / name[1:] if name[:4] in ("/pro", "/sys") else real(name)
    )
    assert machine.memory_limit() == 12345


@pytest.mark.parametrize(("accelerator", "device"), [("auto", "cpu"), ("gpu", "mps"), ("mps", "mps")])
def test_an_apple_gpu_is_used_only_on_request(monkeypatch, accelerator, device):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    settings = SimpleNamespace(accelerator=accelerator, devices=1, precision="32-true")
    assert TrainerSettings.device_type(settings) == device


def test_inputs_are_standardised_before_they_are_narrowed():
    predictor = Predictor(torch.nn.Linear(1, 1), Spec(outputs=1, max_length=3, features=1, input_mean=(1.7e9,)))
    scaled = predictor.standardise(1.7e9 + torch.arange(3, dtype=torch.float64).view(1, 3, 1))
    assert (scaled.dtype, scaled.flatten().tolist()) == (torch.float32, [0, 1, 2])
