"""Training in the process that asked for it, where a debugger, `print` and a profiler work as in any script."""

import shutil
import sys
from functools import partial

import psutil
from rich.console import Console

from permlab.job.worker import Attempt, Foreground
from permlab.report.terminal import short_path
from permlab.runs.plugins import as_on_disk
from permlab.runs.ticket import Ticket
from permlab.sweep.watcher import Watcher


def run_here(tickets: list[Ticket], console: Console) -> Watcher:
    """One after another."""
    from permlab.job.callers_process import as_a_guest

    watcher = Watcher(console, tickets)
    for ticket in tickets:
        if ticket.plan.is_debug:
            shutil.rmtree(ticket.folder.path, ignore_errors=True)
        bar_stream = None if console.quiet else sys.stderr
        attempt = Attempt(ticket, Foreground(partial(watcher.take, ticket), bar_stream))
        with as_a_guest(), as_on_disk(ticket.plan.fingerprint.plugins, since=psutil.Process().create_time()):
            attempt.make()
        watcher.errors[ticket.path] = attempt.error
        if ticket.plan.is_debug:
            for profile in ticket.folder.path.glob("fit-*.txt"):
                console.print(profile.read_text(errors="replace"))
            console.print(f"A debug run leaves no result. Its logs are in {short_path(ticket.folder.path)}.")
    return watcher
