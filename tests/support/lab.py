"""Running the command in a folder of its own, and reading what it left there."""

import gc
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import textwrap
import time
import warnings
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from permlab.cli import main
from permlab.runs.progress import Progress
from permlab.sweep import launching

ROOT = Path(__file__).parents[2]
PLUGINS = f"--config-dir={ROOT / 'examples' / 'plugins'}"
SMALL = ["trainer.max_steps=4", "data.test_rows=64", "data.validation_rows=16", "data.length_rows=8"]
ON_CPU = "trainer.accelerator=cpu"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err


class ForkedLauncher:
    """Stands in for the process of a sweep's launcher. A fork of this one need not import torch again."""

    def __init__(self, request_file):
        for name in ("permlab.training.recipe", "torch._dynamo", "sympy.combinatorics", "torch.utils.tensorboard"):
            import_module(name)
        self._answer, self.returncode = tempfile.TemporaryFile(), None  # noqa: SIM115
        with warnings.catch_warnings(action="ignore"):  # of the threads of pytest-xdist
            self.pid = os.fork()
        if not self.pid:
            try:
                gc.freeze()  # or a collection would copy all of this process's pages
                os.dup2(self._answer.fileno(), 1)
                launching.launcher_main(request_file)
            finally:
                os._exit(0)

    def communicate(self, timeout):
        try:
            self.returncode = psutil.Process(self.pid).wait(timeout)
        except psutil.TimeoutExpired:
            raise subprocess.TimeoutExpired("launcher", timeout) from None
        self._answer.seek(0)
        return self._answer.read(), None

    def wait(self):
        psutil.Process(self.pid).wait()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._answer.close()


def finished(batch):
    """The reply of a launcher that has trained these jobs."""
    return launching._LaunchReply([Progress(outcome="done")] * len(batch))


class Lab:
    def __init__(self, folder, capfd):
        self.folder, self.out, self._capfd = folder, folder / "out", capfd

    def command(self, *arguments):
        """In this process and forks of it, which saves importing torch again."""
        self._capfd.readouterr()
        return Outcome(main(list(map(str, arguments))), *self._capfd.readouterr())

    def train(self, *overrides, status=0, budget=SMALL, traceback=False):
        outcome = self.command("train", "output_dir=out", "++hydra.launcher.n_jobs=1", ON_CPU, *budget, *overrides)
        assert outcome.status == status, outcome.text
        assert ("Traceback" in outcome.text) == traceback, outcome.text
        return outcome

    def start(self, *overrides, prefix=(), **options):
        """As a process of its own, with real workers."""
        command = [*prefix, sys.executable, ROOT / "train.py", "output_dir=out", ON_CPU, *overrides]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True, **options
        )

    def finish(self, *overrides, status=0, **options):
        process = self.start(*overrides, **options)
        try:
            text, _ = process.communicate(timeout=600)
        finally:
            process.kill()
        assert process.returncode == status, f"{process.returncode}: {text}"
        return text

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def folders(self, name="out"):
        return sorted(path.parent for path in (self.folder / name).glob("*/result.json"))

    def results(self, name="out"):
        return [json.loads((folder / "result.json").read_bytes()) for folder in self.folders(name)]

    def summary(self):
        return json.loads((self.out / "summary.json").read_bytes())


def rewrite_result(folder, result):
    """Store another result for a run, with the checksum that docs/run-format.md defines."""
    values = {name: value for name, value in result.items() if name != "checksum"}
    checksum = hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
    (folder / "result.json").write_text(json.dumps(values | {"checksum": checksum}))


def events(folder):
    return EventAccumulator(str(folder)).Reload()


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def public_data(name):
    path = Path(os.environ.get("PERMLAB_DATA", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        pytest.skip(f"{name} is public data that is not part of the project: set PERMLAB_DATA to its folder")
    return path


def contents_of(folder):
    """Each file's bytes, by its path."""
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def noise(count, seed=0):
    """Lines of a CSV file whose labels are random, so that only a leak can give a score above chance."""
    source = np.random.default_rng(seed)
    rows = zip(source.normal(size=(count, 8)).round(3), source.choice(["a", "b"], count), strict=True)
    return [",".join([*map(str, values), label]) for values, label in rows]


def write_noise(lab, name, lines):
    return lab.write(name, "\n".join([",".join([*(f"v{index}" for index in range(8)), "label"]), *lines]))


def texts_of(rows):
    return [" ".join(f"w{each}" for each in row) for row in rows]


def fields(lines):
    """Of CSV lines, with numbers as numbers."""
    cells = [cell for line in lines for cell in line.split(",")]
    return [float(cell) if re.fullmatch(r"\d[\d.]*(e-?\d+)?", cell) else cell for cell in cells]
