"""Running a planned sweep, and `permlab.train`, which plans one, runs it and reports on it."""

import os
import shlex
import shutil
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
from filelock import FileLock
from rich.console import Console

from permlab.errors import PermlabError, about_file
from permlab.phrases import counted
from permlab.report.table import new_console, short_path
from permlab.runs.folder import Manifest, RunFolder, assign_folders, stored_plans
from permlab.runs.job import Job, jobs_for
from permlab.runs.plan import Plan
from permlab.runs.plugins import config_folder, importing_anew
from permlab.runs.progress import Progress
from permlab.runs.writing import ReportFolder, make_writable
from permlab.sweep.launching import CLUSTER_JOBS, launch
from permlab.sweep.overrides import check_strings
from permlab.sweep.planning import Sweep, plan_sweep
from permlab.sweep.watcher import Watcher
from permlab.sweep.worker import JobRunner, preload_libraries

if TYPE_CHECKING:  # it imports pandas, for which a sweep's start should not wait
    from permlab.report.results import Results

_MAX_RUNS_THAT_TENSORBOARD_SELECTS = 40


def train(
    *overrides: str,
    data: Any = None,
    output_dir: str | os.PathLike[str] | None = None,
    config_dir: str | os.PathLike[str] | None = None,
    progress: bool = True,
    in_process: bool = False,
) -> "Results":
    """Train one run or a sweep, write its report, and return its results.

    Runs that are already finished in `output_dir` are not trained again, and runs that were stopped are resumed.

    Args:
        *overrides: Settings as for `permlab train -m`, such as "pe=none,rope". Each combination is one run.
        data: `(X, y)` or a DataFrame to train on, in place of a packaged task or a file.
        output_dir: The folder for the runs and the report. The default is outputs/default, or outputs/NAME for
            `experiment=NAME`.
        config_dir: The folder that holds your plug-ins.
        progress: Whether to print the progress. If False, notes and failed runs are reported as Python warnings.
        in_process: Whether to train in this process, one run after another. A debugger then works, and a `_target_`
            may name a class of your script, such as `__main__.Model`.

    Returns:
        The results of this sweep's runs, including any that failed.

    Raises:
        PermlabError: If a setting is refused, or if every run fails.

    Example:
        >>> results = permlab.train("task=sorted", "pe=none,rope", output_dir="outputs/first")
        >>> print(results)
    """
    check_strings(overrides)
    if output_dir is not None:
        overrides += (f"output_dir={os.fspath(output_dir)}",)
    console = new_console(quiet=not progress)
    try:
        sweep = plan_sweep(overrides, config_folder(config_dir), data=data, in_process=in_process)
        manifest, failures = run_sweep(sweep, console, in_foreground=in_process or sweep.is_debug)
        if len(failures) == len(sweep.plans):
            summary = f"All {len(failures)} runs failed. The first error: " if len(failures) > 1 else ""
            raise PermlabError(f"{summary}{failures[0].outcome}") from failures[0].error
        if not progress:  # otherwise the console has shown these
            for note in (*sweep.notes, *(f"A run failed: {failure.outcome}" for failure in failures)):
                warnings.warn(note, stacklevel=2)

        from permlab.report.publishing import Report
        from permlab.report.results import Results
        from permlab.sweep.scoreboard import write_scoreboard

        if sweep.is_debug:
            return Results(sweep.output_dir, [], [], [])
        results = Results.read(sweep.output_dir, manifest)
        report = Report(results)
        page = report.write()
        write_scoreboard(results)
    except OSError as error:
        raise PermlabError(about_file(error)) from error
    for warning in report.summary["warnings"]:
        console.print(warning, style="yellow")
    console.print(f"Report: {short_path(page)}")
    return results.of_latest_sweep()


def run_sweep(
    sweep: Sweep, console: Console, in_foreground: bool, owns_process: bool = False
) -> tuple[Manifest, list[Progress]]:
    """Train the runs of a sweep that are not finished yet.

    Args:
        sweep: The planned sweep.
        console: Where to print.
        in_foreground: Whether to train in this process, and not with Hydra's launcher.
        owns_process: Whether this process is permlab's own command, whose garbage collector may be tuned.

    Returns:
        The record of the sweep's runs, and the final progress of each run that failed.
    """
    output_dir = sweep.output_dir
    if sweep.is_debug:
        output_dir /= ".debug"
    else:  # opening the report's folder raises now if writing the report would fail at the end
        ReportFolder(output_dir, inputs={file for plan in sweep.plans for file in plan.input_files})
    make_writable(output_dir)
    make_writable(output_dir / ".sweeps")

    stored = stored_plans(output_dir)
    runs = assign_folders(output_dir, sweep.plans, stored)
    manifest = _write_manifest(sweep, runs, output_dir)
    for note in sweep.notes:
        console.print(note)

    failures = []
    with _working_folder(output_dir) as working_folder:
        unfinished = runs if sweep.is_debug else _unfinished_runs(runs, console)
        if unfinished:
            console.print(f"Watch with: tensorboard --logdir {shlex.quote(short_path(output_dir))}")
            if len(runs) > _MAX_RUNS_THAT_TENSORBOARD_SELECTS:
                console.print("With this many runs, TensorBoard shows no curves until you select some runs.")
            all_plans = {name: plan for name, plan in stored.items() if plan}
            all_plans |= {folder.path.name: plan for folder, plan in runs.items()}
            if in_foreground and owns_process:
                preload_libraries()
            failures = _run_jobs(jobs_for(unfinished, all_plans, working_folder), sweep, console, in_foreground)

    if failures:
        # A run that could not start leaves the earlier run in its folder, which is no result of this sweep.
        current = {folder: plan for folder, plan in runs.items() if not _holds_outdated_run(folder, plan)}
        manifest = _write_manifest(sweep, current, output_dir)
    _fit_quick_learners(runs, sweep, console)
    if failures and len(runs) > 1:
        console.print(f"{len(failures)} of {len(runs)} runs failed. The same command tries them again.", style="red")
    return manifest, failures


def _write_manifest(sweep: Sweep, runs: dict[RunFolder, Plan], output_dir: Path) -> Manifest:
    folders = [folder.path.name for folder in runs]
    data = {digest: path for plan in sweep.plans for path, digest in plan.fingerprint.data.items()}
    manifest = Manifest(sweep.plans[0].command, folders, data, sweep.tune, sweep.reciprocal_rank, sweep.margin)
    manifest.write(output_dir)
    return manifest


def _holds_outdated_run(folder: RunFolder, plan: Plan) -> bool:
    stored = folder.stored_plan()
    return bool(stored and plan.change_since(stored))


def _unfinished_runs(runs: dict[RunFolder, Plan], console: Console) -> dict[RunFolder, Plan]:
    """Return the runs that have to be trained, and print how many are skipped, resumed or trained again."""
    unfinished = {}
    skipped = []
    rerun_reasons: Counter[str] = Counter()
    resumed = 0
    for folder, plan in runs.items():
        status = folder.status(plan)
        if status.done:
            skipped.append(plan.config)
        else:
            unfinished[folder] = plan
        if status.rerun_reason:
            rerun_reasons[status.rerun_reason] += 1
        resumed += status.can_resume and folder.checkpoint.exists()

    if skipped:
        console.print(f"Skipping {len(skipped)} of {len(runs)} runs: already finished.")
    if any(config.get("logger") or "profiler" in config["trainer"] for config in skipped):
        console.print("Skipped runs are not logged or profiled. To train them again, choose another output_dir.")
    for reason, count in rerun_reasons.items():
        console.print(f"Running {count} again: {reason}. The old files will be moved to .replaced.")
    if resumed:
        console.print(f"Continuing {resumed} from a checkpoint.")
    return unfinished


def _run_jobs(jobs: list[Job], sweep: Sweep, console: Console, in_foreground: bool) -> list[Progress]:
    """Train the jobs, and return the final progress of those that failed."""
    failures = []
    while jobs:
        draws_bar = console.is_terminal and not (console.quiet or in_foreground)
        with closing(Watcher(console, jobs, draws_bar)) as watcher:
            if in_foreground:
                _run_in_foreground(jobs, watcher, console)
            else:
                launch(sweep.hydra, jobs, watcher)
        failures += [progress for progress in watcher.ended.values() if progress.failed]

        # Another sweep that took some of the runs may be stopped, or fail at them. They are then tried here.
        taken = [job for job in jobs if watcher.ended[job.path].taken]
        if taken:
            console.print(f"Waiting for {counted(len(taken), 'run')} that another sweep is training.")
        for job in taken:
            with job.lock():  # it is free once the other sweep is done with the run
                pass
        jobs = [job for job in taken if not job.folder.status(job.plan).done]
    return failures


def _run_in_foreground(jobs: list[Job], watcher: Watcher, console: Console) -> None:
    """Train the jobs one after another in this process, where `print`, a debugger and a profiler work as usual."""
    from permlab.training.process import preserving_global_state

    bar_stream = None if console.quiet else sys.stderr
    process_start = psutil.Process().create_time()
    for job in jobs:
        folder = job.folder.path
        if job.plan.is_debug:
            shutil.rmtree(folder, ignore_errors=True)
        with preserving_global_state(), importing_anew(job.plan.fingerprint.plugins, since=process_start):
            JobRunner(job, partial(watcher.update, job), in_foreground=True, bar_stream=bar_stream).run()
        if job.plan.is_debug:
            for profile in folder.glob("fit-*.txt"):
                console.print(profile.read_text(errors="replace"))
            console.print(f"A debug run leaves no result. Its logs are in {short_path(folder)}.")
        else:
            watcher.update_scoreboard()


def _fit_quick_learners(runs: dict[RunFolder, Plan], sweep: Sweep, console: Console) -> None:
    """With `quick_learners=true`, fit them once for each set of test rows."""
    by_test_rows = {}
    for folder, plan in runs.items():
        if plan.config.get("quick_learners") and folder.status(plan).done:
            run = folder.read()
            by_test_rows[run.result.panel] = plan, run
    for plan, run in by_test_rows.values():
        from permlab.sweep.file_verdict import store_panel  # it imports scikit-learn

        store_panel(plan, run, sweep.config_dir, console)


@contextmanager
def _working_folder(output_dir: Path) -> Iterator[Path]:
    """Yield a temporary folder for a sweep's jobs, their progress and the parsed data that they share.

    A sweep holds a lock in its folder for as long as it lives. A folder whose lock is free was left by a sweep that
    was killed, and is removed here.
    """
    parent = output_dir / ".sweeps"
    with ExitStack() as cleanup:
        with FileLock(parent / "folders.lock"):  # so that no new folder is seen before it is locked
            for other in parent.glob("tmp*"):
                _remove_if_abandoned(other)
            folder = Path(tempfile.mkdtemp(prefix="tmp", dir=parent))
            cleanup.callback(_remove_working_folder, folder)
            cleanup.enter_context(FileLock(folder / "alive.lock"))
        (folder / "progress").mkdir()
        yield folder


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(OSError):  # which includes the Timeout of a lock that is held
        with FileLock(folder / "alive.lock", timeout=0):
            has_cluster_jobs = (folder / CLUSTER_JOBS).exists()
        if has_cluster_jobs:  # they outlive their sweep and need their job files, but can parse the data again
            for parsed_data in folder.glob("*.dataset"):
                parsed_data.unlink()
        else:
            _remove_working_folder(folder)


def _remove_working_folder(folder: Path) -> None:
    shutil.rmtree(folder / "progress", ignore_errors=True)
    with suppress(OSError):
        for file in filter(Path.is_file, list(folder.iterdir())):
            file.unlink()
        folder.rmdir()  # it stays if it holds submitit's logs
