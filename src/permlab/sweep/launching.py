"""Seeing a sweep's runs through one of Hydra's launchers, whatever happens to them."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil
from joblib import cpu_count, effective_n_jobs
from omegaconf import DictConfig, OmegaConf
from rich.console import Console

from permlab.errors import PermlabError
from permlab.runs.job import Job, Progress
from permlab.runs.machine import end_children, memory_limit
from permlab.runs.plan import Plan, leaves
from permlab.runs.writing import write_file
from permlab.sweep.launcher_process import SUBMITIT, LaunchRequest
from permlab.sweep.watcher import Watcher
from permlab.sweep.working_folder import JOB_LIST

_LONGEST_ARRAY = 1000  # what Slurm allows unless told otherwise
_LIBRARY_BYTES = 600 * 2**20
_BYTES_PER_FILE_BYTE = 30
_MOST_ON_A_GPU = 4
_REQUESTS = ("gpus", "gpus_per_node", "gpus_per_task", "gres")
_LAUNCHER_SCRIPT = (
    "import signal, sys; signal.signal(2, signal.SIG_IGN); "
    "from permlab.sweep.launcher_process import main; main(sys.argv[1])"
)


def launch(config: DictConfig, jobs: list[Job], console: Console) -> Watcher:
    """Train the runs. `config` holds Hydra's own section."""
    for job in jobs:
        job.write()
    with Watcher(console, jobs) as watcher:
        _Launcher(config, jobs, watcher).run()
    return watcher


class _Launcher:
    def __init__(self, config: DictConfig, jobs: list[Job], watcher: Watcher) -> None:
        self._config = config
        self._folder = jobs[0].path.parent
        self._jobs = jobs
        self._watcher = watcher
        self._name = config.hydra.runtime.choices["hydra/launcher"]
        self._kind = str(config.hydra.launcher._target_).rpartition(".")[2]
        chosen = config.hydra.launcher.get("n_jobs") if self._kind == "JoblibLauncher" else None
        self._workers = worker_count([job.plan for job in jobs]) if chosen in (None, -1) else effective_n_jobs(chosen)

    def run(self) -> None:
        count, is_local = len(self._jobs), self._kind in ("JoblibLauncher", "LocalLauncher")
        if count > 1:
            how = f"{self._workers} at a time" if is_local else f"with hydra/launcher={self._name}"
            self._watcher.print(f"Training {count} runs, {how}.")
        if setting := self._missing_request_for_gpus():
            self._watcher.print(
                f"hydra/launcher={self._name} asks for no GPU, so its jobs may see none, and trainer.accelerator=auto "
                f"then trains on the CPU. Set {setting}=1, or trainer.accelerator=cpu."
            )
        size = self._batch_size()
        waiting = [self._jobs[first : first + size] for first in range(0, count, size)]
        while waiting:
            waiting += self._run_batch(waiting.pop(0))

    def _missing_request_for_gpus(self) -> str | None:
        """The setting that would ask for one, if the launcher hides GPUs from jobs that do not."""
        is_for_cpu = all(job.plan.config["trainer"]["accelerator"] == "cpu" for job in self._jobs)
        settings = leaves(OmegaConf.to_container(self._config.hydra.launcher))
        if is_for_cpu or any(
            value and "gpu" in f"{name} {value}" for name, value in settings if name.endswith(_REQUESTS)
        ):
            return None
        if self._kind in SUBMITIT:
            return "hydra.launcher.gpus_per_node"
        return "+hydra.launcher.ray.remote.num_gpus" if self._kind == "RayLauncher" else None

    def _batch_size(self) -> int:
        count, asked = len(self._jobs), self._config.hydra.sweeper.max_batch_size or -1
        most = {"LocalLauncher": self._workers, "SlurmLauncher": _LONGEST_ARRAY}  # the first starts all that it gets
        return min(most.get(self._kind, count), asked if asked > 0 else count)

    def _run_batch(self, batch: list[Job]) -> list[list[Job]]:
        """Return the batches that are to be tried again."""
        answer = self._run_launcher(batch)
        for job, progress in zip(batch, answer.get("statuses", []), strict=False):
            self._watcher.take(job, Progress(**progress))
        left = [job for job in batch if not self._watcher.has_ended(job)]
        started = [job for job in left if job.progress()]
        if len(left) == len(batch) and not started:
            raise PermlabError(f"hydra/launcher={self._name} could not start the runs ({answer['error']}).")
        if len(batch) > 1 and self._kind not in SUBMITIT:
            # One worker's death ends them all, so the runs that were going get a second try, each alone.
            rest = [job for job in left if job not in started]
            alone = [[job] for job in started]
            return [rest, *alone] if rest else alone
        message = "Its process died, perhaps for lack of memory or time: lower data.batch_size, or check the plug-in."
        for job in left:
            with suppress(OSError):
                if not job.folder.result.exists():
                    job.folder.fail(job.plan, message, answer.get("details", ""))
                    import_module("permlab.training.tensorboard").Board(job).end(PermlabError(message))
            self._watcher.take(job, Progress(share=1.0, outcome=message, failed=True))
        return []

    def _run_launcher(self, batch: list[Job]) -> dict[str, Any]:
        names, request = [job.path.name for job in batch], self._folder / "request"
        write_file(
            request,
            pickle.dumps(LaunchRequest(self._config, self._folder, names, self._workers, os.getpid())),
            durable=False,
        )
        with start_launcher_process(request) as launcher:
            try:
                while True:
                    with suppress(subprocess.TimeoutExpired):
                        answer, _ = launcher.communicate(timeout=0.25)
                        break
                    self._watcher.poll()
                    if len(self._jobs) - len(self._watcher.ended) < max(2, self._workers):
                        for name in ("permlab.report.publishing", "permlab.sweep.scoreboard"):
                            import_module(name)  # it takes a second, and a core is idle now
            except BaseException:
                self._stop(launcher.pid)
                launcher.wait()
                raise
        try:
            return json.loads(answer)
        except ValueError:
            return {"error": f"its process ended with status {launcher.returncode}"}

    def _stop(self, launcher: int) -> None:
        """End every job that this sweep started, and no other. Checkpoints are atomic, so nothing needs a warning."""
        with suppress(psutil.Error):
            process = psutil.Process(launcher)
            process.suspend()  # or it would replace its workers
            end_children(process)
            process.kill()
        with suppress(OSError):
            if self._kind == "SlurmLauncher" and (jobs := (self._folder / JOB_LIST).read_text().split()):
                for options in (["--signal=KILL", "--full"], []):  # running jobs, then queued ones
                    subprocess.run(["scancel", *options, *jobs], check=False, capture_output=True)


def start_launcher_process(request: Path) -> subprocess.Popen[bytes]:
    """A new Python that can import what this one can. It does not run the caller's script again."""
    command = [sys.executable, "-P", "-W", "ignore:resource_tracker", "-c", _LAUNCHER_SCRIPT, str(request)]
    paths = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=os.environ | paths)


def worker_count(plans: list[Plan]) -> int:
    """Workers × threads stay within the cores, and their memory within what is free."""
    trainers = [plan.config["trainer"] for plan in plans]
    limits = [
        len(plans),
        cpu_count() // max(trainer["threads"] for trainer in trainers),
        min(psutil.virtual_memory().available, memory_limit()) // max(map(_bytes_needed, plans)),
    ]
    listed = {
        device for trainer in trainers if isinstance(trainer.get("devices"), list) for device in trainer["devices"]
    }
    if (listed or shutil.which("nvidia-smi")) and any(trainer["accelerator"] != "cpu" for trainer in trainers):
        limits.append(_MOST_ON_A_GPU * max(1, len(listed)))
    return max(1, int(min(limits)))


def _bytes_needed(plan: Plan) -> int:
    """A guess from the usual names of sizes, since no model has been built yet."""
    sizes = {name: value for name, value in plan.settings.items() if type(value) is int}
    width, layers, heads = (sizes.get(f"model.{name}", 0) for name in ("width", "layers", "heads"))
    length = sizes.get("task.length", 100)  # a file's is not known yet
    elements = sizes["data.batch_size"] * length
    scores = 0 if sizes.get("model.inducing_points") else heads * elements * length
    floats = (layers + 1) * (2 * scores + 16 * width * elements + 32 * width**2)
    files = sum(Path(file).stat().st_size for file in plan.fingerprint.data)
    return _LIBRARY_BYTES + 4 * floats + _BYTES_PER_FILE_BYTE * files
