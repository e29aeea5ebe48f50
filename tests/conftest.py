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
def lab(tmp_path, monkeypatch, capfd, request):
    # Figures take a third of a small run's time. The report's own tests and the slow ones draw them.
    if (
        request.path.parent.name != "report" or request.path.stem == "test_inspect"
    ) and not request.node.get_closest_marker("slow"):
        monkeypatch.setattr("permlab.report.figures.Figures.pictures", lambda *arguments: [])
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *arguments, **options: None)
        monkeypatch.setattr("matplotlib.layout_engine.ConstrainedLayoutEngine.execute", lambda *arguments: None)
    monkeypatch.chdir(tmp_path)
    if sys.platform == "linux":
        monkeypatch.setattr("permlab.sweep.launching.start_launcher_process", ForkedHost)
    return Lab(tmp_path, capfd)
