"""The process in which Hydra's launcher works, so that nothing of a sweep touches the process that asked for it."""

import json
import os
import pickle
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from permlab.errors import describe
from permlab.runs.machine import serve
from permlab.runs.writing import write_file
from permlab.sweep.composer import launcher_for
from permlab.sweep.worker import run_job
from permlab.sweep.working_folder import JOB_LIST

SUBMITIT = ("LocalLauncher", "SlurmLauncher")


@dataclass(frozen=True)
class LaunchRequest:
    config: DictConfig  # Hydra's own section
    folder: Path  # the sweep's working folder
    job_files: list[str]
    workers: int
    parent: int


def main(request_file: str) -> None:
    """Run a request, and answer on standard output with each run's status or the launcher's error."""
    answer = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    request: LaunchRequest = pickle.loads(Path(request_file).read_bytes())
    serve(request.parent)
    with answer:
        try:
            json.dump({"statuses": [asdict(job.return_value) for job in _launch(request)]}, answer)
        except Exception as error:
            json.dump({"error": describe(error), "details": str(error)}, answer)
    if "ray" in sys.modules:
        sys.modules["ray"].shutdown()


def _launch(request: LaunchRequest) -> Any:
    launcher = launcher_for(request.config, request.folder, run_job)
    if type(launcher).__name__ == "JoblibLauncher":
        launcher.joblib |= {"n_jobs": request.workers, "initializer": serve, "initargs": (os.getpid(),)}
        if launcher.joblib["batch_size"] == "auto":
            launcher.joblib["batch_size"] = 1
    elif type(launcher).__name__ in SUBMITIT:
        _wait_for_every_job(request.folder / JOB_LIST)
    return launcher.launch([[f"job_file={name}"] for name in request.job_files], initial_job_idx=0)


def _wait_for_every_job(job_list: Path) -> None:
    """Hydra's plugin gives up at the first job that dies, and would leave the others queued with nobody waiting."""
    import submitit

    submit = submitit.AutoExecutor.map_array

    def submit_and_wait(*arguments: Any) -> Any:
        jobs = submit(*arguments)
        write_file(job_list, " ".join({job.job_id.partition("_")[0] for job in jobs}))
        for job in jobs:
            job.wait()
        return jobs

    setattr(submitit.AutoExecutor, "map_array", submit_and_wait)  # noqa: B010
