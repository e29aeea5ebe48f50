"""Training in the process that asked for it, where a debugger, `print` and a profiler work as in any script."""

import shutil
import sys
from functools import partial

import psutil
from rich.console import Console

from permlab.report.terminal import short_path
from permlab.runs.job import Job
from permlab.runs.plugins import as_on_disk
from permlab.sweep.watcher import Watcher
from permlab.sweep.worker import Attempt, Foreground


def run_here(jobs: list[Job], console: Console) -> Watcher:
    """One after another."""
    from permlab.training.process import preserving_global_state

    watcher = Watcher(console, jobs)
    for job in jobs:
        if job.plan.is_debug:
            shutil.rmtree(job.folder.path, ignore_errors=True)
        bar_stream = None if console.quiet else sys.stderr
        attempt = Attempt(job, Foreground(partial(watcher.take, job), bar_stream))
        with preserving_global_state(), as_on_disk(job.plan.fingerprint.plugins, since=psutil.Process().create_time()):
            attempt.run()
        watcher.errors[job.path] = attempt.error
        if job.plan.is_debug:
            for profile in job.folder.path.glob("fit-*.txt"):
                console.print(profile.read_text(errors="replace"))
            console.print(f"A debug run leaves no result. Its logs are in {short_path(job.folder.path)}.")
        else:
            watcher.update_scoreboard()
    return watcher
