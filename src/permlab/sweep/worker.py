"""Carrying out one job, in a launcher's worker or in the caller's process.

Errors are caught and recorded here, since a launcher would hide them or stop the other runs.
"""

import functools
import gc
import os
import pickle
import sys
import traceback
from bdb import BdbQuit
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from itertools import dropwhile
from pathlib import Path
from typing import Any, TextIO

from filelock import Timeout

from permlab.errors import PermlabError, about_file, causes, describe
from permlab.runs.fingerprint import MAIN, changed_file, package_digest
from permlab.runs.folder import RunFolder, StoredRun
from permlab.runs.job import Job
from permlab.runs.machine import exit_at_once_if_requeued, import_without_gc, is_out_of_memory
from permlab.runs.plan import Plan, leaves
from permlab.runs.plugins import importing_from, locate
from permlab.runs.progress import Progress, Reporter, logging_to
from permlab.runs.result import Result

_NO_TERMINAL = (
    "The run reached a breakpoint, but the runs of a sweep have no terminal. Train one run alone, or add debug=default "
    "or in_process=True."
)

_imported_package_digest = functools.cache(package_digest)  # of the code that this process is running


def run_job(config: Any) -> Progress:
    """Carry out the job in the file `config.job_file`. This is the function that Hydra's launcher calls."""
    exit_at_once_if_requeued()
    job = pickle.loads(Path(config.job_file).read_bytes())
    return JobRunner(job, job.write_progress).run()


def preload_libraries() -> None:
    """Import the training code, in a process that permlab owns."""
    if "permlab.training.recipe" not in sys.modules:
        _imported_package_digest()
        import_without_gc("permlab.training.recipe")


@dataclass
class JobRunner:
    """Carries out one job: takes the run's lock, prepares its folder, trains, and records the result or the failure.

    Attributes:
        job: The job.
        send: Called with `progress` whenever that changes.
        in_foreground: Whether this is the caller's process, where printing and a debugger reach the terminal.
        bar_stream: Where to draw a progress bar, or None for no bar.
        progress: How far the run has come.
    """

    job: Job
    send: Callable[[Progress], None]
    in_foreground: bool = False
    bar_stream: TextIO | None = None
    progress: Progress = field(default_factory=Progress)

    def run(self) -> Progress:
        """Train the run, unless another sweep has finished it or is training it."""
        progress = self.progress
        self.send(progress)
        try:
            # joblib restarts a worker whose memory grows after its first job, so even a finished run imports torch.
            if not self.in_foreground:
                preload_libraries()
            with self.job.lock().acquire(timeout=0):
                result = self._read_or_train()
            progress.failed = result.error is not None
            progress.outcome = result.error or _main_scores(result)
        except Timeout:
            progress.taken = True
            progress.outcome = "another sweep is training it"
        except Exception as error:  # the run could not start, or its failure could not be written down
            progress.failed = True
            progress.outcome = self._explain(error)
        self.send(progress)
        return progress

    def _read_or_train(self) -> Result:
        plan = self.job.plan
        folder = self.job.folder
        status = folder.status(plan)
        if status.done:
            return folder.read().result
        _check_unchanged(plan)
        if status.rerun_reason and not status.can_resume and folder.has_trained:
            self._check_can_start()
        replaced = folder.begin(plan, status)

        donors = [replaced] if replaced else []
        donors += [RunFolder(folder.path.with_name(name)) for name in self.job.runs_with_same_weights]
        with ExitStack() as locks:
            # Of the runs that need the same weights, one trains them, and the others wait for it.
            if self.job.runs_with_same_weights and not _finished_runs(donors, plan):
                locks.enter_context(self.job.lock(f"weights-{plan.weights}"))
            return self._train(_finished_runs(donors, plan))

    def _check_can_start(self) -> None:
        """Read the data and build the model, so that a trained run is never moved away for one that cannot start."""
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
            raise PermlabError(f"{self._explain(error)} The run that was there before is left as it was.") from error

    def _train(self, finished_runs: list[StoredRun]) -> Result:
        from permlab.training import recipe

        plan = self.job.plan
        folder = self.job.folder
        try:
            with logging_to(folder.log, self.in_foreground) as log, importing_from(plan.code_paths):
                print(plan.label, file=log)
                result = recipe.run(self.job, Reporter(log, self.progress, self.send, self.bar_stream), finished_runs)
                print(result.metrics, result.symmetry and result.symmetry.reading, sep="\n", file=log)
            return folder.finish(replace(result, notes=self.progress.notes))
        except BaseException as error:  # a plug-in may even call sys.exit
            # Lightning turns Ctrl-C into an exit of its own, so the causes are searched too.
            for cause in causes(error):
                if self.in_foreground and isinstance(cause, KeyboardInterrupt | BdbQuit):
                    raise KeyboardInterrupt(*cause.args) from None
                if isinstance(cause, BdbQuit):
                    return folder.fail(plan, _NO_TERMINAL, traceback.format_exc())
            return folder.fail(plan, self._explain(error), traceback.format_exc())
        finally:
            if not self.in_foreground:
                gc.collect()  # a Trainer's reference cycles would keep this run's data in memory during the next

    def _explain(self, error: BaseException) -> str:
        """Return the message for an error, and keep its details in `progress`."""
        plan = self.job.plan
        self.progress.traceback = _plugin_traceback(error, plan)
        if self.in_foreground:  # a worker's progress is pickled, which not every exception allows
            self.progress.error = error
        if is_out_of_memory(error) and not isinstance(error, PermlabError):
            size = plan.config["data"]["batch_size"]
            return (
                f"The run ran out of memory: lower data.batch_size={size}, perhaps to {max(1, size // 2)}, or use "
                "shorter rows or a smaller model."
            )
        return about_file(error) if isinstance(error, OSError) and error.filename else describe(error)


def _check_unchanged(plan: Plan) -> None:
    """Raise PermlabError if the code or the data have changed, since the result would get a wrong fingerprint."""
    changed = changed_file(plan)
    if changed or _imported_package_digest() != plan.fingerprint.package:
        raise PermlabError(f"{changed or 'permlab'} has changed since the sweep started: run the command again.")


def _finished_runs(folders: list[RunFolder], plan: Plan) -> list[StoredRun]:
    """Return the runs in `folders` that are finished and undamaged, and hold the weights that `plan` would train."""
    runs = []
    for folder in folders:
        with suppress(PermlabError):
            runs.append(folder.open())
    return [run for run in runs if run.plan.weights == plan.weights]


def _main_scores(result: Result) -> str:
    """Return the scores that are printed when a run ends, as in "test/accuracy 0.9531"."""
    names = [f"test/{result.leading_metric.name}"]
    if result.plan.is_debug:
        names = [name for name in result.metrics if name.startswith(("train/loss", "val/", "test/"))]
    scores = {name: result.metrics[name] for name in names}
    return ", ".join(f"{name} {'n/a' if score is None else format(score, '.4g')}" for name, score in scores.items())


def _plugin_traceback(error: BaseException, plan: Plan) -> str:
    """Return an error's traceback from the first line of the user's own code, or "" if it passed through none."""
    plugins = plan.fingerprint.plugins
    uses_a_script = any(name.startswith(f"{MAIN}.") for name in plugins)  # its frames cannot be told by their file
    for cause in causes(error):
        trace = traceback.TracebackException.from_exception(cause)
        frames = list(dropwhile(lambda frame: frame.filename not in plugins, trace.stack))
        if not isinstance(cause, PermlabError) and (frames or uses_a_script):
            trace.stack = traceback.StackSummary.from_list(frames or trace.stack)
            return "".join(trace.format())
    return ""
