"""Following a sweep's runs in the terminal."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console

from permlab.report.terminal import short_path
from permlab.runs.job import Job, Progress
from permlab.runs.progress import progress_bar

_SECONDS_BETWEEN_SCOREBOARDS = 10


class Failure(NamedTuple):
    message: str
    error: BaseException | None = None  # if the run was in this process


class Watcher:
    """Shows failures and notes at once, and a line for each run, or within `with` on a terminal, one progress bar."""

    def __init__(self, console: Console, jobs: list[Job]) -> None:
        self.ended: dict[Path, Progress] = {}
        self.errors: dict[Path, BaseException | None] = {}  # of the runs in this process
        self._console = console
        self._jobs = {job.path.name: job for job in jobs}
        self._progress_folder = jobs[0].progress_path.parent
        self._said: set[str] = set()
        self._first: tuple[float, float] | None = None  # the time and the progress once start-up was over
        self._done = 0.0
        self._sweep_folder = jobs[0].folder.path.parent
        self._not_on_scoreboard: set[Path] = set()  # the folders of runs that have ended
        self._scoreboard_due = time.monotonic() + _SECONDS_BETWEEN_SCOREBOARDS
        self._bar = progress_bar("", None, None)

    def __enter__(self) -> "Watcher":
        stream: Any = self._console.file if self._console.is_terminal and not self._console.quiet else None
        self._bar = progress_bar("starting", len(self._jobs), stream, bar_format="{bar:40} {desc}")
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()

    def print(self, text: str, **options: Any) -> None:
        """On a line of its own, in place of the bar."""
        self._bar.clear()
        self._console.print(text, **options)

    @property
    def failures(self) -> list[Failure]:
        return [Failure(str(each.outcome), self.errors.get(path)) for path, each in self.ended.items() if each.failed]

    @property
    def passed_over(self) -> list[Job]:
        return [self._jobs[path.name] for path, progress in self.ended.items() if progress.passed_over]

    def poll(self) -> None:
        going = 0.0
        for file in self._progress_folder.glob("*.json"):
            job = self._jobs[file.name]
            if progress := job.progress():
                self.take(job, progress)
                going += 0 if progress.outcome else progress.share
        self._done = len(self.ended) + going
        if self._done and not self._first:
            self._first = time.monotonic(), self._done
        self._bar.set_description_str(f"{self._count()} runs{self._estimate()}", refresh=False)
        self._bar.update(self._done - self._bar.n)
        self.update_scoreboard()

    def update_scoreboard(self) -> None:
        """Show the runs that have ended in TensorBoard, at under a twentieth of the time. The report shows the last."""
        start = time.monotonic()
        if self._not_on_scoreboard and len(self.ended) < len(self._jobs) and start > self._scoreboard_due:
            from permlab.report.results import Results
            from permlab.sweep.scoreboard import write_scoreboard

            with suppress(OSError):  # the sweep matters more
                write_scoreboard(Results.read(self._sweep_folder), self._not_on_scoreboard)
            self._not_on_scoreboard = set()
            self._scoreboard_due = start + max(_SECONDS_BETWEEN_SCOREBOARDS, 20 * (time.monotonic() - start))

    def has_ended(self, job: Job) -> bool:
        if progress := job.progress():
            self.take(job, progress)
        return job.path in self.ended

    def take(self, job: Job, progress: Progress) -> None:
        for note in progress.notes:
            if self._is_new(note):
                self.print(note)
        if progress.outcome is None:
            return
        with suppress(OSError):
            job.progress_path.unlink()
        if self.ended.setdefault(job.path, progress) is not progress:
            return
        self._not_on_scoreboard.add(job.folder.path)
        if progress.failed:
            self._show_failure(job, progress)
        elif self._bar.disable:
            self.print(f"[{self._count()}{self._estimate()}] {job.plan.label}: {progress.outcome}")

    def _show_failure(self, job: Job, progress: Progress) -> None:
        error = str(progress.outcome)
        if (new := self._is_new(error)) and progress.traceback:
            self.print(progress.traceback, end="")
        self.print(f"Failed: {job.plan.label}: {error if new else 'the same error.'}", style="red")
        if new and job.folder.traceback.exists():
            self.print(f"  Details: {short_path(job.folder.traceback)}")

    def _is_new(self, text: str) -> bool:
        new = text not in self._said
        self._said.add(text)
        return new

    def _count(self) -> str:
        return f"{len(self.ended)}/{len(self._jobs)}"

    def _estimate(self) -> str:
        if not self._first or self._done <= self._first[1] or len(self.ended) == len(self._jobs):
            return ""
        started, done_then = self._first
        # A run that stops early shows little progress until it ends, so only ended runs say much then.
        if not self.ended and any(job.plan.config["trainer"]["patience"] for job in self._jobs.values()):
            return ""
        done = max(self._done, len(self.ended))
        seconds = (time.monotonic() - started) * (len(self._jobs) - done) / (done - done_then)
        return f", about {seconds:.0f} s left" if seconds < 100 else f", about {seconds / 60:.0f} min left"
