"""Seeing one run through, for a launcher or in the foreground. A failure is recorded, since launchers hide errors."""

import functools
import gc
import os
import sys
import traceback
from bdb import BdbQuit
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from filelock import Timeout

from permlab.errors import PermlabError, about_file, causes, describe
from permlab.runs.fingerprint import changed_file, package_digest
from permlab.runs.folder import RunFolder, StoredRun
from permlab.runs.job import Job, Progress
from permlab.runs.log import Reporter, logging_to, plugin_traceback
from permlab.runs.machine import is_out_of_memory, leave_at_once_if_requeued
from permlab.runs.plan import Plan, leaves
from permlab.runs.plugins import importing_from, locate
from permlab.runs.result import Result

_NO_TERMINAL = (
    "It reached a breakpoint, and the runs of a sweep have no terminal. Train one run alone, or add debug=default or "
    "in_process=True."
)


class Foreground(NamedTuple):
    """A run in the process that asked for it."""

    tell: Callable[[Progress], None]
    bar_stream: TextIO | None


def run_job(config: Any) -> Progress:
    """What a launcher calls."""
    leave_at_once_if_requeued()
    return Attempt(Job.read(Path(config.job_file))).run()


@dataclass
class Attempt:
    job: Job
    foreground: Foreground | None = None
    progress: Progress = field(default_factory=Progress)
    error: BaseException | None = None  # that it failed with

    def run(self) -> Progress:
        """Do the run, unless another sweep has done it or is at it."""
        self._post()
        try:
            if not self.foreground:  # even for a run that is done: joblib replaces a worker that grows much later
                preload_libraries()
            with self.job.lock().acquire(timeout=0):
                result = self._load_or_train()
            self.progress.failed = result.error is not None
            self.progress.outcome = result.error or _outcome(result)
        except Timeout:
            self.progress.passed_over, self.progress.outcome = True, "another sweep is training it"
        except Exception as error:  # not even the failure could be written down
            self.error = error
            self.progress.failed = True
            self.progress.outcome = _message(error, self.job.plan)
        self.progress.share = 1.0
        self._post()
        return self.progress

    def _post(self) -> None:
        (self.foreground.tell if self.foreground else self.job.post)(self.progress)

    def _load_or_train(self) -> Result:
        plan, folder = self.job.plan, self.job.folder
        status = folder.status(plan)
        if status.done:
            return folder.read().result
        _check_code_and_data(plan)
        if status.reason and not status.can_continue and folder.has_trained:
            self._check_can_start()
        kept = folder.begin(plan, status)
        others = [*filter(None, [kept]), *(RunFolder(folder.path.with_name(name)) for name in self.job.same_weights)]

        def finished_runs() -> list[StoredRun]:
            return [run for other in others if (run := other.run_with(plan.weights))]

        with ExitStack() as held:
            if self.job.same_weights and not finished_runs():  # one of them trains, and the others wait for its weights
                held.enter_context(self.job.lock(f"weights-{plan.weights}"))
            return self._train(finished_runs())

    def _check_can_start(self) -> None:
        """What the folder holds is moved aside only for a run that can start."""
        from permlab.training import builders, recipe

        plan = self.job.plan
        try:
            with logging_to(Path(os.devnull), in_foreground=False) as log, importing_from(plan.code_paths):
                for name, target in leaves(plan.config):
                    if name.endswith("._target_"):
                        locate(target, name.removesuffix("._target_"))
                with builders.trainer_settings(self.job) as settings:
                    recipe.prepare(self.job, settings, Reporter(log))
        except (Exception, SystemExit) as error:
            self.progress.traceback = plugin_traceback(error, plan)
            raise PermlabError(f"{_message(error, plan)} The run that was there before is left as it was.") from error

    def _train(self, finished_runs: list[StoredRun]) -> Result:
        from permlab.training import recipe

        plan, folder, progress = self.job.plan, self.job.folder, self.progress

        def post() -> None:
            progress.share = reporter.share
            self._post()

        try:
            with logging_to(folder.log, bool(self.foreground)) as log, importing_from(plan.code_paths):
                print(plan.label, file=log)
                reporter = Reporter(log, post, self.foreground.bar_stream if self.foreground else None, progress.notes)
                result = recipe.run(self.job, reporter, finished_runs)
                print(result.metrics, result.symmetry and result.symmetry.reading, sep="\n", file=log)
            return folder.finish(replace(result, notes=progress.notes))
        except BaseException as error:  # a plug-in may even call sys.exit
            # Lightning answers Ctrl-C with an exit of its own.
            stop = next((each for each in causes(error) if isinstance(each, KeyboardInterrupt | BdbQuit)), None)
            if stop and self.foreground:
                raise KeyboardInterrupt(*stop.args) from None
            self.error, progress.traceback = error, "" if stop else plugin_traceback(error, plan)
            return folder.fail(
                plan, _NO_TERMINAL if isinstance(stop, BdbQuit) else _message(error, plan), traceback.format_exc()
            )
        finally:
            if not self.foreground:
                gc.collect()  # a Trainer's cycles would keep the run's data alive into the next run


def _outcome(result: Result) -> str:
    names = [f"test/{result.leading_metric.name}"]
    if result.plan.is_debug:
        names = [name for name in result.metrics if name.startswith(("train/loss", "val/", "test/"))]
    return ", ".join(f"{name} {_in_short(result.metrics[name])}" for name in names)


def _in_short(score: float | None) -> str:
    return "n/a" if score is None else f"{score:.4g}"


def _message(error: BaseException, plan: Plan) -> str:
    if is_out_of_memory(error) and not isinstance(error, PermlabError):
        size = plan.config["data"]["batch_size"]
        return (
            f"The run ran out of memory: lower data.batch_size={size}, perhaps to {max(1, size // 2)}, or else the "
            "length or the model's size."
        )
    return about_file(error) if isinstance(error, OSError) and error.filename else describe(error)


def _check_code_and_data(plan: Plan) -> None:
    """A run must not be stored under another version's fingerprint."""
    changed = changed_file(plan)
    if changed or _package_at_import() != plan.fingerprint.package:
        raise PermlabError(f"{changed or 'permlab'} has changed since the sweep started: run the command again.")


_package_at_import = functools.cache(package_digest)


def preload_libraries() -> None:
    """Import the training code with garbage collection off, and exempt it from later collections.

    A small sweep takes a quarter longer without this.
    """
    if "permlab.training.recipe" not in sys.modules:
        _package_at_import()
        gc.disable()
        try:
            import_module("permlab.training.recipe")
        finally:
            gc.freeze()
            gc.enable()
