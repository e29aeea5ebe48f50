"""`permlab.train`."""

import os
import shlex
import warnings
from collections import Counter
from typing import TYPE_CHECKING, Any

from rich.console import Console

from permlab.errors import PermlabError, about_file
from permlab.report.terminal import new_console, short_path
from permlab.runs.folder import Manifest, RunFolder, folders_for, stored_plans
from permlab.runs.job import Job, jobs_for
from permlab.runs.plan import Plan
from permlab.runs.plugins import config_folder
from permlab.runs.writing import ReportFolder, make_writable
from permlab.sweep.foreground import run_here
from permlab.sweep.launching import launch
from permlab.sweep.overrides import as_lines
from permlab.sweep.planning import Sweep, plan_sweep
from permlab.sweep.watcher import Failure
from permlab.sweep.worker import preload_libraries
from permlab.sweep.working_folder import working_folder

if TYPE_CHECKING:  # it imports pandas, for which a sweep's start should not wait
    from permlab.report.results import Results

_MOST_RUNS_THAT_TENSORBOARD_TICKS = 40


def train(
    *overrides: str,
    data: Any = None,
    output_dir: str | os.PathLike[str] | None = None,
    config_dir: str | os.PathLike[str] | None = None,
    progress: bool = True,
    in_process: bool = False,
) -> "Results":
    """Run a sweep, write its report, and return its runs. Those that `output_dir` holds are not trained again.

    Args:
        *overrides: Those of `permlab train`, such as "pe=none,rope".
        data: (X, y) or a DataFrame, in place of a task's own data.
        output_dir: The folder for the runs and the report.
        config_dir: The folder that holds your plug-ins.
        progress: Whether to print progress and warnings.
        in_process: Whether to train in this process, where `_target_=__main__.Model` and a debugger work.

    Returns:
        The runs of this sweep.

    Raises:
        PermlabError: If the sweep is refused, or every run fails.

    Example:
        >>> results = permlab.train("task=sorted", "pe=none,rope", output_dir="outputs/first")
        >>> print(results)
    """
    lines = [*as_lines(overrides), *([] if output_dir is None else [f"output_dir={os.fspath(output_dir)}"])]
    console = new_console(quiet=not progress)
    try:
        sweep = plan_sweep(lines, config_folder(config_dir), data=data, in_process=in_process)
        manifest, failures = run_sweep(sweep, console, in_foreground=in_process or sweep.is_debug)
        if len(failures) == len(sweep.plans):
            message, error = failures[0]
            raise PermlabError(
                message if len(failures) == 1 else f"All {len(failures)} runs failed. One: {message}"
            ) from error
        if not progress:  # or else the console has shown these
            for caution in (*sweep.notes, *(f"A run failed: {each.message}" for each in failures)):
                warnings.warn(caution, stacklevel=2)
        from permlab.report.publishing import Report
        from permlab.report.results import Results
        from permlab.sweep.scoreboard import write_scoreboard

        if sweep.is_debug:
            return Results(sweep.output_dir, [], [], [])
        results = Results.read(sweep.output_dir, manifest)
        report = Report(results)
        report.write()
        write_scoreboard(results)
    except OSError as error:
        raise PermlabError(about_file(error)) from error
    for warning in report.summary["warnings"]:
        console.print(warning, style="yellow")
    console.print(f"Report: {short_path(sweep.output_dir / 'report.html')}")
    return results.of_latest_sweep()


def run_sweep(
    sweep: Sweep, console: Console, in_foreground: bool, owns_process: bool = False
) -> tuple[Manifest, list[Failure]]:
    """Train what is still to do. Return the list of the sweep's runs, and the failures."""
    output_dir = sweep.output_dir / ".debug" if sweep.is_debug else sweep.output_dir
    if not sweep.is_debug:  # refuses now what the report would refuse at the end
        ReportFolder(output_dir, inputs={file for plan in sweep.plans for file in plan.input_files})
    for needed in (output_dir, output_dir / ".sweeps"):
        make_writable(needed)
    stored = stored_plans(output_dir)
    runs = list(zip(sweep.plans, folders_for(output_dir, sweep.plans, stored), strict=True))
    names = {digest: path for plan in sweep.plans for path, digest in plan.fingerprint.data.items()}
    folders = [folder.path.name for _, folder in runs]
    manifest = Manifest(sweep.plans[0].command, folders, names, sweep.tune, sweep.reciprocal_rank, sweep.margin)
    manifest.write(output_dir)
    for note in sweep.notes:
        console.print(note)
    failures: list[Failure] = []
    with working_folder(output_dir) as working:
        if waiting := runs if sweep.is_debug else _still_to_do(runs, console):
            opens_blank = len(runs) > _MOST_RUNS_THAT_TENSORBOARD_TICKS
            hint = " (with this many runs, its Scalars tab opens with none ticked)" if opens_blank else ""
            console.print(f"Watch with: tensorboard --logdir {shlex.quote(short_path(output_dir))}{hint}")
            runs_in_folder = {name: plan for name, plan in stored.items() if plan} | {
                each.path.name: plan for plan, each in runs
            }
            jobs = jobs_for(waiting, runs_in_folder, working)
            if in_foreground and owns_process:
                preload_libraries()
            while jobs:
                watcher = run_here(jobs, console) if in_foreground else launch(sweep.hydra, jobs, console)
                failures += watcher.failures
                jobs = _left_undone(watcher.passed_over, console)
    if failures:
        manifest = manifest._replace(folders=[folder.path.name for plan, folder in runs if not _is_stale(folder, plan)])
        manifest.write(output_dir)
    _fit_quick_learners(runs, sweep, console)
    if failures and len(runs) > 1:
        console.print(f"{len(failures)} of {len(runs)} runs failed. The same command tries them again.", style="red")
    return manifest, failures


def _fit_quick_learners(runs: list[tuple[Plan, RunFolder]], sweep: Sweep, console: Console) -> None:
    """Once for each set of test rows, if the sweep asks for them."""
    by_test_rows = {}
    for plan, folder in runs:
        if plan.config.get("quick_learners") and folder.status(plan).done:
            run = folder.read()
            by_test_rows[run.result.panel] = plan, run
    for plan, run in by_test_rows.values():
        from permlab.sweep.quick_learners import store_panel  # brings in scikit-learn

        store_panel(plan, run, sweep.config_dir, console)


def _is_stale(folder: RunFolder, plan: Plan) -> bool:
    """Return True if the folder still holds the run of other code or data that `plan` was to replace."""
    stored = folder.stored_plan()
    return bool(stored and plan.change_since(stored))


def _left_undone(taken: list[Job], console: Console) -> list[Job]:
    """Wait for the sweeps that have these runs. One may have been stopped, or the run have failed."""
    if taken:
        console.print(f"Waiting for {len(taken)} that another sweep took.")
    for job in taken:
        with job.lock():
            pass
    return [job for job in taken if not job.folder.status(job.plan).done]


def _still_to_do(runs: list[tuple[Plan, RunFolder]], console: Console) -> list[tuple[Plan, RunFolder]]:
    statuses = {folder: folder.status(plan) for plan, folder in runs}
    if done := [plan for plan, folder in runs if statuses[folder].done]:
        console.print(f"Skipping {len(done)} of {len(runs)} runs: already finished.")
        if any(plan.config.get("logger") or "profiler" in plan.config["trainer"] for plan in done):
            console.print(
                "A logger or profiler hears only of runs that train. To log those again, choose another output_dir."
            )
    for reason, count in Counter(status.reason for status in statuses.values() if status.reason).items():
        console.print(f"Running {count} again: {reason}. What was there will be kept in .replaced.")
    if saved := sum(status.can_continue and folder.checkpoint.exists() for folder, status in statuses.items()):
        console.print(f"Continuing {saved} from a checkpoint.")
    return [(plan, folder) for plan, folder in runs if not statuses[folder].done]
