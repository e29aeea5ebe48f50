import gc
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings
from lab import ForkedLauncher, Lab

from permlab.sweep.composer import Composer

torch.set_num_threads(1)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Garbage collection would spend a tenth of the time on looking through the libraries and the tests."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def composed():
    """Configs of packaged options, by their overrides. Composing them anew takes a third of a small run's time."""
    return {}


@pytest.fixture
def lab(tmp_path, monkeypatch, capfd, request, composed):
    """A folder to run commands in. Unless a test is slow, its runs leave out the costly steps that it is not about."""
    marks = {mark.name for mark in request.node.iter_markers()}
    if not marks & {"slow", "draws"}:
        monkeypatch.setattr("permlab.report.figures.Figures.pictures", lambda *arguments: [])
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *arguments, **options: None)
        monkeypatch.setattr("matplotlib.layout_engine.ConstrainedLayoutEngine.execute", lambda *arguments: None)
    if not marks & {"slow", "audits"}:
        monkeypatch.setattr("permlab.training.recipe.audit_run", lambda *arguments: (None, None))
        monkeypatch.setattr("permlab.training.tensorboard.Board.show_pictures", lambda *arguments: None)
    if "slow" not in marks:
        compose = Composer._compose

        def compose_once(composer, *lines):
            if composer.config_dir:
                return compose(composer, *lines)
            if lines not in composed:
                composed[lines] = compose(composer, *lines)
            return composed[lines]

        monkeypatch.setattr(Composer, "_compose", compose_once)
    monkeypatch.chdir(tmp_path)
    if sys.platform == "linux":
        monkeypatch.setattr("permlab.sweep.launching.start_launcher_process", ForkedLauncher)
    return Lab(tmp_path, capfd)
