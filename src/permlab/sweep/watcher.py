"""Showing a sweep's progress in the terminal and in TensorBoard."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.console import Console

from permlab.report.table import short_path
from permlab.runs.job import Job
from permlab.runs.progress import Progress, progress_bar

_SECONDS_BETWEEN_SCOREBOARDS = 10


class Watcher:
    """Follows a sweep's jobs. It prints their notes and failures, and draws one bar or prints a line for each run.

    Args:
        console: Where to print.
        jobs: The jobs to follow.
        draws_bar: Whether to draw the bar. Call `close` to remove it.

    Attributes:
        ended: The final progress of each job that has ended, by the job's path.
    """

    def __init__(self, console: Console, jobs: list[Job], draws_bar: bool = False) -> None:
        self.ended: dict[Path, Progress] = {}
        self._console = console
        self._jobs = {job.progress_path: job for job in jobs}
        self._progress_folder = jobs[0].progress_path.parent
        self._output_dir = jobs[0].folder.path.parent
        self._may_stop_early = any(job.plan.config["trainer"]["patience"] for job in jobs)
        self._printed: set[str] = set()
        self._time_left = ""
        self._baseline: tuple[float, float] | None = None  # the time, and the runs done, when progress was first seen
        self._not_on_scoreboard: set[Path] = set()
        self._scoreboard_due = time.monotonic() + _SECONDS_BETWEEN_SCOREBOARDS
        stream: Any = console.file if draws_bar else None
        self._bar = progress_bar("starting", len(jobs), stream, bar_format="{bar:40} {desc}")

    def close(self) -> None:
        self._bar.close()

    def print(self, text: str, **options: Any) -> None:
        """Print on a line of its own. The bar is drawn again at its next update."""
        self._bar.clear()
        self._console.print(text, **options)

    def poll(self) -> None:
        """Read what the workers have written since the last call, and show it."""
        done = 0.0
        for file in self._progress_folder.glob("*.job"):
            job = self._jobs[file]
            progress = job.read_progress()
            if progress:
                self.update(job, progress)
                done += 0 if progress.outcome else progress.fraction
        done += len(self.ended)
        self._time_left = self._estimate_time_left(done)
        self._bar.set_description_str(self._counter(), refresh=False)
        self._bar.update(done - self._bar.n)
        self.update_scoreboard()

    def update(self, job: Job, progress: Progress) -> None:
        """Show a job's new notes, and its outcome if it has just ended."""
        for note in filter(self._is_new, progress.notes):
            self.print(note)
        if progress.outcome is None:
            return
        with suppress(OSError):  # so that `poll` reads only the jobs that are running
            job.progress_path.unlink()
        if job.path in self.ended:
            return
        self.ended[job.path] = progress
        self._not_on_scoreboard.add(job.folder.path)
        if progress.failed:
            self._show_failure(job, progress.outcome, progress.traceback)
        elif self._bar.disable:
            self.print(f"[{self._counter()}] {job.label}: {progress.outcome}")

    def update_scoreboard(self) -> None:
        """Add the runs that have ended to the pictures in TensorBoard, unless that was done a short while ago."""
        start = time.monotonic()
        if self._not_on_scoreboard and self.runs_left and start > self._scoreboard_due:
            from permlab.report.results import Results
            from permlab.sweep.scoreboard import write_scoreboard

            with suppress(OSError):  # the sweep matters more
                write_scoreboard(Results.read(self._output_dir), self._not_on_scoreboard)
            self._not_on_scoreboard.clear()
            # Drawing may take at most a twentieth of the time.
            self._scoreboard_due = start + max(_SECONDS_BETWEEN_SCOREBOARDS, 20 * (time.monotonic() - start))

    @property
    def runs_left(self) -> int:
        return len(self._jobs) - len(self.ended)

    def _show_failure(self, job: Job, message: str, traceback: str) -> None:
        if not self._is_new(message):
            self.print(f"Failed: {job.label}: the same error.", style="red")
            return
        self.print(traceback, end="")
        self.print(f"Failed: {job.label}: {message}", style="red")
        if job.folder.traceback.exists():
            self.print(f"  Details: {short_path(job.folder.traceback)}")

    def _is_new(self, text: str) -> bool:
        """Return True only the first time that it is called with this text."""
        is_new = text not in self._printed
        self._printed.add(text)
        return is_new

    def _counter(self) -> str:
        return f"{len(self.ended)}/{len(self._jobs)}{self._time_left if self.runs_left else ''}"

    def _estimate_time_left(self, done: float) -> str:
        """`done` counts the runs that have ended, plus the fractions of those that are running."""
        now = time.monotonic()
        if not done:
            return ""
        self._baseline = self._baseline or (now, done)  # this leaves out the time that workers take to start
        started, done_at_start = self._baseline
        # With early stopping, a run's share of max_steps says little until some run has ended.
        if done <= done_at_start or (self._may_stop_early and not self.ended):
            return ""
        seconds = (now - started) * (len(self._jobs) - done) / (done - done_at_start)
        return f", about {seconds:.0f} s left" if seconds < 100 else f", about {seconds / 60:.0f} min left"
