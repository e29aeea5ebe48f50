"""Handing runs to one of Hydra's launchers."""

import copy
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from permlab.errors import PermlabError, describe
from permlab.job.worker import run_ticket, start_worker
from permlab.runs.ticket import Status, Ticket
from permlab.sweep.workers import worker_count


class _TicketLoader:
    """Stands in for Hydra's config loader in a job, whose config is composed already."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def load_sweep_config(self, master: DictConfig, overrides: list[str]) -> DictConfig:
        config = copy.deepcopy(master)
        OmegaConf.update(config, "ticket", _literal(self.folder / overrides[0].partition("=")[2]), force_add=True)
        return config


def _literal(path: Path) -> str:
    return str(path).replace("${", r"\${")


class Launcher:
    """Runs tickets, and tells `on_end` how each ended. `folder` is the sweep's working folder."""

    def __init__(self, master: DictConfig, folder: Path, tickets: list[Ticket]) -> None:
        self._folder = folder
        self._tickets = tickets
        self._config = config = OmegaConf.masked_copy(master, "hydra")
        config.hydra.sweep.dir, config.hydra.sweep.subdir = _literal(folder), ""
        config.hydra.output_subdir = None
        config.hydra.job.chdir = False
        self.name = str(config.hydra.runtime.choices["hydra/launcher"])
        self._kind = str(config.hydra.launcher._target_).rpartition(".")[2]
        self.workers = worker_count([ticket.plan for ticket in tickets])
        if self._kind == "JoblibLauncher" and config.hydra.launcher.n_jobs not in (None, -1):
            self.workers = config.hydra.launcher.n_jobs
        self.is_local = self._kind in ("JoblibLauncher", "LocalLauncher")
        self.stopped = False

    def run(self, on_end: Callable[[Ticket, Status], None], has_ended: Callable[[Ticket], bool]) -> None:
        """If a worker dies, the launcher gives up. The runs that were going then get a second try, each alone."""
        size = self.workers if self._kind == "LocalLauncher" else len(self._tickets)  # it starts all that it gets
        waiting = [self._tickets[first : first + size] for first in range(0, len(self._tickets), size)]
        while waiting and not self.stopped:
            batch = waiting.pop(0)
            try:
                for ticket, outcome in zip(batch, self._launch(batch), strict=True):
                    on_end(ticket, outcome.return_value)
            except Exception as error:
                if self.stopped:
                    return
                left = [ticket for ticket in batch if not has_ended(ticket)]
                started = [ticket for ticket in left if ticket.status()]
                if left and not started:
                    raise PermlabError(
                        f"hydra/launcher={self.name} could not start the runs ({describe(error)})."
                    ) from error
                if len(batch) == 1 and left:
                    on_end(left[0], _record_death(left[0], error))
                else:
                    rest = [ticket for ticket in left if ticket not in started]
                    waiting += filter(None, [rest, *([ticket] for ticket in started)])

    def _launch(self, batch: list[Ticket]) -> Any:
        loader: Any = _TicketLoader(self._folder)
        context = HydraContext(config_loader=loader, callbacks=Callbacks(self._config))
        launcher: Any = Plugins.instance().instantiate_launcher(
            hydra_context=context, task_function=run_ticket, config=self._config
        )
        if self._kind == "JoblibLauncher":
            launcher.joblib |= {
                "n_jobs": self.workers,
                "batch_size": 1,
                "initializer": start_worker,
                "initargs": (os.getpid(),),
            }
        return launcher.launch([[f"ticket={ticket.path.name}"] for ticket in batch], initial_job_idx=0)

    def close(self) -> None:
        """Call it in the thread that ran. A local Ray dies with that thread, and would take this process along."""
        if self._kind == "RayLauncher" and "ray" in sys.modules:
            sys.modules["ray"].shutdown()

    def stop(self) -> None:
        """End every job that this sweep started. Checkpoints are atomic, so nothing needs a warning."""
        self.stopped = True
        if self._kind == "SlurmLauncher" and shutil.which("scancel"):
            jobs = {path.name.partition("_")[0] for path in (self._folder / ".submitit").glob("[0-9]*")}
            if jobs:
                subprocess.run(["scancel", "--signal=KILL", "--full", *jobs], check=False, capture_output=True)
                subprocess.run(["scancel", *jobs], check=False, capture_output=True)
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if "resource_tracker" not in " ".join(child.cmdline()):  # it frees the semaphores, then ends
                    child.kill()


def _record_death(ticket: Ticket, error: Exception) -> Status:
    message = "Its process died, perhaps for lack of memory or time: lower data.batch_size, or check the plug-in."
    with suppress(OSError):
        if not ticket.folder.result.exists():
            ticket.folder.fail(ticket.plan, message, str(error))
    return Status(progress=1.0, outcome=message, failed=True)
