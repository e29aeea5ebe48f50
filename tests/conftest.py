import sys

import pytest
import torch
from hypothesis import HealthCheck, settings
from lab import ForkedHost, Lab

torch.set_num_threads(1)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def lab(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    if sys.platform == "linux":
        monkeypatch.setattr("permlab.sweep.launching.start_host", ForkedHost)
    return Lab(tmp_path, capfd)
