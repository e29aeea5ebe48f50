"""Training a sweep's jobs with one of Hydra's launchers: joblib, submitit or Ray.

The launcher works in a process of its own, so that it leaves no threads, signal handlers or Hydra state in the caller's
process, and so that all its workers can be ended together. `launch` starts that process, which runs `launcher_main`.
"""

import os
import pickle
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import psutil
from joblib import cpu_count, effective_n_jobs
from omegaconf import DictConfig, OmegaConf

from permlab.errors import PermlabError, describe
from permlab.runs.job import Job
from permlab.runs.machine import kill_children, memory_limit, set_up_child_process
from permlab.runs.plan import Plan, leaves
from permlab.runs.progress import Progress
from permlab.runs.writing import write_file
from permlab.sweep.composer import launcher_for
from permlab.sweep.worker import run_job

if TYPE_CHECKING:  # the launcher's process need not wait for rich
    from permlab.sweep.watcher import Watcher

CLUSTER_JOBS = "jobs"  # the file in the working folder that holds the ids of the jobs that submitit has submitted

_SUBMITIT = ("LocalLauncher", "SlurmLauncher")
_MAX_SLURM_ARRAY = 1000  # Slurm's default limit
_MAX_RUNS_PER_GPU = 4
_LIBRARY_BYTES = 600 * 2**20  # what a worker takes with torch and Lightning imported
_BYTES_PER_FILE_BYTE = 30  # while a data file is parsed
_GPU_SETTINGS = ("gpus", "gpus_per_node", "gpus_per_task", "gres")
_WORKER_DIED = "Its process died, perhaps for lack of memory or time: lower data.batch_size, or check the plug-in."
_LAUNCHER_SCRIPT = (  # it ignores Ctrl-C even during its imports
    "import signal, sys; signal.signal(2, signal.SIG_IGN); "
    "from permlab.sweep.launching import launcher_main; launcher_main(sys.argv[1])"
)


class _LaunchRequest(NamedTuple):
    """What the launcher's process is asked to do. `config` holds only Hydra's own section."""

    config: DictConfig
    working_folder: Path
    job_files: list[str]
    workers: int
    parent_pid: int


class _LaunchReply(NamedTuple):
    """The final progress of each job, or else the launcher's error, in one line and in full."""

    progress: Sequence[Progress] = ()
    error: str = ""
    details: str = ""


def launch(config: DictConfig, jobs: list[Job], watcher: "Watcher") -> None:
    """Train the jobs with the launcher that `config` names, and return when `watcher` has seen each of them end."""
    for job in jobs:
        write_file(job.path, pickle.dumps(job), durable=False)
    _Launch(config, jobs, watcher).run()


class _Launch:
    """Hands the jobs to the launcher's process in batches, and tries again those that another job's death ended."""

    def __init__(self, config: DictConfig, jobs: list[Job], watcher: "Watcher") -> None:
        self._config = config
        self._jobs = jobs
        self._watcher = watcher
        self._working_folder = jobs[0].path.parent
        self._option = f"hydra/launcher={config.hydra.runtime.choices['hydra/launcher']}"
        self._kind = _class_of_launcher(config)
        n_jobs = config.hydra.launcher.get("n_jobs")
        self._workers = worker_count([job.plan for job in jobs]) if n_jobs in (None, -1) else effective_n_jobs(n_jobs)

    def run(self) -> None:
        count = len(self._jobs)
        if count > 1:
            is_local = self._kind in ("JoblibLauncher", "LocalLauncher")
            how = f"{self._workers} at a time" if is_local else f"with {self._option}"
            self._watcher.print(f"Training {count} runs, {how}.")
        self._warn_if_no_gpu_is_requested()

        # submitit's local launcher starts all the jobs that it is given at once.
        batch_size = {"LocalLauncher": self._workers, "SlurmLauncher": _MAX_SLURM_ARRAY}.get(self._kind, count)
        max_batch_size = self._config.hydra.sweeper.max_batch_size or -1
        if max_batch_size > 0:
            batch_size = min(batch_size, max_batch_size)
        batches = [self._jobs[first : first + batch_size] for first in range(0, count, batch_size)]
        while batches:
            batches += self._run_batch(batches.pop(0))

    def _warn_if_no_gpu_is_requested(self) -> None:
        """submitit and Ray hide the GPUs from a job that asks for none."""
        settings = dict.fromkeys(_SUBMITIT, "hydra.launcher.gpus_per_node")
        settings["RayLauncher"] = "+hydra.launcher.ray.remote.num_gpus"
        given = leaves(OmegaConf.to_container(self._config.hydra.launcher))
        is_requested = any(
            value and "gpu" in f"{name} {value}" for name, value in given if name.endswith(_GPU_SETTINGS)
        )
        if self._kind in settings and not is_requested and _may_use_gpu([job.plan for job in self._jobs]):
            self._watcher.print(
                f"{self._option} requests no GPU, so the runs may train on the CPU. "
                f"Set {settings[self._kind]}=1 to request one, or trainer.accelerator=cpu to hide this note."
            )

    def _run_batch(self, batch: list[Job]) -> list[list[Job]]:
        """Run a batch of jobs, and return the batches that are to be tried again."""
        reply = self._run_launcher(batch)
        self._watcher.poll()
        for job, progress in zip(batch, reply.progress, strict=False):
            self._watcher.update(job, progress)
        unfinished = [job for job in batch if job.path not in self._watcher.ended]
        interrupted = list(filter(Job.read_progress, unfinished))
        if len(unfinished) == len(batch) and not interrupted:
            raise PermlabError(f"{self._option} could not start the runs ({reply.error}).")

        if len(batch) > 1 and self._kind not in _SUBMITIT:
            # One worker's death ends them all. Each run that was going gets a second try alone, to find the culprit.
            not_started = [job for job in unfinished if job not in interrupted]
            alone = [[job] for job in interrupted]
            return [not_started, *alone] if not_started else alone
        for job in unfinished:
            with suppress(OSError):
                if not job.folder.result.exists():
                    from permlab.training.tensorboard import Board

                    job.folder.fail(job.plan, _WORKER_DIED, reply.details)
                    Board(job).end(PermlabError(_WORKER_DIED))
            self._watcher.update(job, Progress(outcome=_WORKER_DIED, failed=True))
        return []

    def _run_launcher(self, batch: list[Job]) -> _LaunchReply:
        job_files = [job.path.name for job in batch]
        request = _LaunchRequest(self._config, self._working_folder, job_files, self._workers, os.getpid())
        request_file = self._working_folder / "request"
        write_file(request_file, pickle.dumps(request), durable=False)
        with start_launcher_process(request_file) as process:
            try:
                output = self._wait_for(process)
            except BaseException:
                self._stop(process.pid)
                process.wait()
                raise
        try:
            return pickle.loads(output)
        except Exception:  # the process died, or something else wrote to its standard output
            return _LaunchReply(error=f"its process ended with status {process.returncode}")

    def _wait_for(self, process: subprocess.Popen[bytes]) -> bytes:
        """Show the progress until the launcher's process ends, and return its standard output."""
        while True:
            with suppress(subprocess.TimeoutExpired):
                return process.communicate(timeout=0.25)[0]
            self._watcher.poll()
            if self._watcher.runs_left < max(2, self._workers):
                # A core is idle now, and the report's imports take a second.
                import_module("permlab.report.publishing")
                import_module("permlab.sweep.scoreboard")

    def _stop(self, launcher_pid: int) -> None:
        """Kill every job that this sweep started. That is safe, since checkpoints are written atomically."""
        with suppress(psutil.Error):
            process = psutil.Process(launcher_pid)
            process.suspend()  # or it would replace its workers
            kill_children(process)
            process.kill()
        with suppress(OSError):
            job_ids = (self._working_folder / CLUSTER_JOBS).read_text().split()
            if job_ids and self._kind == "SlurmLauncher":
                for options in (["--signal=KILL", "--full"], []):  # for running jobs, and then for queued ones
                    subprocess.run(["scancel", *options, *job_ids], capture_output=True)


def start_launcher_process(request_file: Path) -> subprocess.Popen[bytes]:
    """Start a new Python that can import all that this one can. It does not run the caller's script again."""
    command = [sys.executable, "-P", "-W", "ignore:resource_tracker", "-c", _LAUNCHER_SCRIPT, str(request_file)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment)


def launcher_main(request_file: str) -> None:
    """Carry out a `_LaunchRequest` in the launcher's process, and write a `_LaunchReply` to standard output."""
    with os.fdopen(os.dup(1), "wb") as output:
        os.dup2(2, 1)  # whatever else is printed goes to standard error
        request: _LaunchRequest = pickle.loads(Path(request_file).read_bytes())
        set_up_child_process(request.parent_pid)
        try:
            reply = _LaunchReply([job.return_value for job in _call_launcher(request)])
        except Exception as error:
            reply = _LaunchReply(error=describe(error), details=str(error))
        pickle.dump(reply, output)
    if "ray" in sys.modules:
        sys.modules["ray"].shutdown()


def _call_launcher(request: _LaunchRequest) -> Any:
    launcher = launcher_for(request.config, request.working_folder, run_job)
    kind = _class_of_launcher(request.config)
    if kind == "JoblibLauncher":
        launcher.joblib |= {"n_jobs": request.workers, "initializer": set_up_child_process, "initargs": (os.getpid(),)}
        if launcher.joblib["batch_size"] == "auto":
            launcher.joblib["batch_size"] = 1
    elif kind in _SUBMITIT:
        _make_submitit_wait(request.working_folder / CLUSTER_JOBS)
    return launcher.launch([[f"job_file={name}"] for name in request.job_files], initial_job_idx=0)


def _make_submitit_wait(ids_file: Path) -> None:
    """Make submitit record the ids of its jobs, and wait for all of them.

    Hydra's plugin gives up at the first job that dies, which would leave the others in the queue with nobody waiting.
    """
    import submitit

    submit = submitit.AutoExecutor.map_array

    def submit_and_wait(*arguments: Any) -> Any:
        jobs = submit(*arguments)
        write_file(ids_file, " ".join({job.job_id.partition("_")[0] for job in jobs}))
        for job in jobs:
            job.wait()
        return jobs

    setattr(submitit.AutoExecutor, "map_array", submit_and_wait)  # noqa: B010


def _class_of_launcher(config: DictConfig) -> str:
    return config.hydra.launcher._target_.rpartition(".")[2]


def worker_count(plans: list[Plan]) -> int:
    """Return how many of these runs can train at once, given the cores, the free memory and the GPUs."""
    trainers = [plan.config["trainer"] for plan in plans]
    limits = [
        len(plans),
        cpu_count() // max(trainer["threads"] for trainer in trainers),
        min(psutil.virtual_memory().available, memory_limit()) // max(map(_bytes_needed, plans)),
    ]
    gpus = set()
    for trainer in trainers:
        if isinstance(trainer["devices"], list):
            gpus.update(trainer["devices"])
    if (gpus or shutil.which("nvidia-smi")) and _may_use_gpu(plans):
        limits.append(_MAX_RUNS_PER_GPU * max(1, len(gpus)))
    return max(1, min(limits))


def _may_use_gpu(plans: list[Plan]) -> bool:
    return any(plan.config["trainer"]["accelerator"] != "cpu" for plan in plans)


def _bytes_needed(plan: Plan) -> int:
    """Estimate a run's memory from the usual names of sizes, since no model has been built yet."""
    sizes = {name: value for name, value in plan.settings.items() if type(value) is int}
    width, layers, heads = (sizes.get(f"model.{name}", 0) for name in ("width", "layers", "heads"))
    length = sizes.get("task.length", 100)  # the rows of a file have not been read yet
    elements = sizes["data.batch_size"] * length
    attention_scores = 0 if sizes.get("model.inducing_points") else heads * elements * length
    floats = (layers + 1) * (2 * attention_scores + 16 * width * elements + 32 * width**2)
    file_bytes = sum(map(os.path.getsize, plan.fingerprint.data))
    return _LIBRARY_BYTES + 4 * floats + _BYTES_PER_FILE_BYTE * file_bytes
