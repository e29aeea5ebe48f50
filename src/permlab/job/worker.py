"""What a launcher calls. A failure is recorded here, since launchers lose tracebacks and hide errors."""

import functools
import gc
import logging
import sys
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from filelock import FileLock

from permlab.errors import PermlabError, describe
from permlab.job.machine import keep_freed_memory, leave_at_once_if_requeued
from permlab.runs.fingerprint import changed_file, package_digest
from permlab.runs.folder import RunFolder
from permlab.runs.plan import Plan, leaves
from permlab.runs.plugins import importing_from, locate
from permlab.runs.result import Result, read_result
from permlab.runs.ticket import Status, Ticket


def run_ticket(config: Any) -> Status:
    """Do the run that `config.ticket` names, unless another sweep has done it meanwhile."""
    leave_at_once_if_requeued()
    ticket, status = Ticket.read(Path(config.ticket)), Status()
    ticket.post(status)
    try:
        # Even for a run that is done: joblib replaces a worker that grows much after its first job.
        _import_libraries()
        with FileLock(ticket.path.parents[1] / f"{ticket.folder.path.name.rpartition('-')[2]}.lock"):
            standing = ticket.folder.standing(ticket.plan)
            if not standing.done:
                _check_code_and_data(ticket.plan, replaces=bool(standing.reason))
                ticket.folder.begin(ticket.plan, standing)
            result = read_result(ticket.folder.result) if standing.done else _attempt(ticket, status)
        failed = result.error is not None
        outcome = result.error if failed else f"{result.metric} {result.metrics[result.metric]:.4g}"
    except Exception as error:  # not even the failure could be written down
        failed, outcome = True, describe(error)
    status = replace(status, progress=1.0, outcome=outcome, failed=failed)
    ticket.post(status)
    return status


def _check_code_and_data(plan: Plan, replaces: bool) -> None:
    """A run must not be stored under another version's fingerprint, nor displace a result only to fail on a typo."""
    changed = changed_file(plan.fingerprint)
    if changed or _package_at_import() != plan.fingerprint.package:
        raise PermlabError(f"{changed or 'permlab'} has changed since the sweep started: run the command again.")
    if replaces:
        with importing_from(plan.code_paths), redirect_stdout(None):
            for name, target in leaves(plan.settings):
                if name.endswith("._target_"):
                    locate(target, name.removesuffix("._target_"))


_package_at_import = functools.cache(package_digest)


def _import_libraries() -> None:
    """Collecting garbage among the libraries' million lasting objects would slow both the import and each run."""
    if "permlab.job.run" not in sys.modules:
        _package_at_import()
        gc.disable()
        try:
            import_module("permlab.job.run")
        finally:
            gc.freeze()
            gc.enable()
        keep_freed_memory()


def _attempt(ticket: Ticket, status: Status) -> Result:
    from permlab.job.run import conduct

    plan, folder = ticket.plan, ticket.folder

    def say(note: str) -> None:
        print(note)
        status.notes.append(note)
        ticket.post(status)

    def on_progress(share: float) -> None:
        print(f"{time.strftime('%X')} {share:.0%} of trainer.max_steps")
        status.progress = share
        ticket.post(status)

    try:
        with _logging_to(folder), importing_from(plan.code_paths):
            print(plan.label)
            result = conduct(ticket, say, on_progress)
            print(result.metrics, result.symmetry and result.symmetry.reading, sep="\n")
        return folder.finish(replace(result, notes=status.notes))
    except BaseException as error:  # a plug-in may even call sys.exit
        return folder.fail(plan, describe(error), traceback.format_exc())
    finally:
        gc.collect()  # a Trainer's cycles would keep the run's data alive into the next run


@contextmanager
def _logging_to(folder: RunFolder) -> Iterator[None]:
    """Send what the run and its libraries print to its log."""
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    log = folder.log.open("a", buffering=1, encoding="utf-8", errors="backslashreplace")
    try:
        with redirect_stdout(log), redirect_stderr(log), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")  # advice on a set-up that is not the user's
            yield
    finally:
        with suppress(OSError):
            log.close()
