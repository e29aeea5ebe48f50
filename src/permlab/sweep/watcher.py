"""Following a sweep's runs in the terminal."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console

from permlab.progress import progress_bar
from permlab.report.terminal import short_path
from permlab.runs.ticket import Status, Ticket


class Failure(NamedTuple):
    message: str
    error: BaseException | None = None  # if the run was in this process


class Watcher:
    """Shows failures and notes at once, and a line for each run, or within `with` on a terminal, one progress bar."""

    def __init__(self, console: Console, tickets: list[Ticket]) -> None:
        self.ended: dict[Path, Status] = {}
        self.errors: dict[Path, BaseException | None] = {}  # of the runs in this process
        self._console = console
        self._tickets = {ticket.path.name: ticket for ticket in tickets}
        self._status_folder = tickets[0].status_path.parent
        self._said: set[str] = set()
        self._first: tuple[float, float] | None = None  # the time and the progress once start-up was over
        self._done = 0.0
        self._bar = progress_bar("", None, None)

    def __enter__(self) -> "Watcher":
        stream: Any = self._console.file if self._console.is_terminal and not self._console.quiet else None
        self._bar = progress_bar("starting", len(self._tickets), stream, bar_format="{bar:40} {desc}")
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
    def passed_over(self) -> list[Ticket]:
        return [self._tickets[path.name] for path, status in self.ended.items() if status.passed_over]

    def poll(self) -> None:
        going = 0.0
        for file in self._status_folder.glob("*.json"):
            ticket = self._tickets[file.name]
            if status := ticket.status():
                self.take(ticket, status)
                going += 0 if status.outcome else status.progress
        self._done = len(self.ended) + going
        if self._done and not self._first:
            self._first = time.monotonic(), self._done
        self._bar.set_description_str(f"{self._count()} runs{self._estimate()}", refresh=False)
        self._bar.update(self._done - self._bar.n)

    def has_ended(self, ticket: Ticket) -> bool:
        if status := ticket.status():
            self.take(ticket, status)
        return ticket.path in self.ended

    def take(self, ticket: Ticket, status: Status) -> None:
        for note in status.notes:
            if self._is_new(note):
                self.print(note)
        if status.outcome is None:
            return
        with suppress(OSError):
            ticket.status_path.unlink()
        if self.ended.setdefault(ticket.path, status) is not status:
            return
        if status.failed:
            self._show_failure(ticket, status)
        elif self._bar.disable:
            self.print(f"[{self._count()}{self._estimate()}] {ticket.plan.label}: {status.outcome}")

    def _show_failure(self, ticket: Ticket, status: Status) -> None:
        error = str(status.outcome)
        if (new := self._is_new(error)) and status.traceback:
            self.print(status.traceback, end="")
        self.print(f"Failed: {ticket.plan.label}: {error if new else 'the same error.'}", style="red")
        if new and ticket.folder.traceback.exists():
            self.print(f"  Details: {short_path(ticket.folder.traceback)}")

    def _is_new(self, text: str) -> bool:
        new = text not in self._said
        self._said.add(text)
        return new

    def _count(self) -> str:
        return f"{len(self.ended)}/{len(self._tickets)}"

    def _estimate(self) -> str:
        if not self._first or self._done <= self._first[1] or len(self.ended) == len(self._tickets):
            return ""
        started, done_then = self._first
        # A run that stops early shows little progress until it ends, so only ended runs say much then.
        if not self.ended and any(ticket.plan.config["trainer"]["patience"] for ticket in self._tickets.values()):
            return ""
        done = max(self._done, len(self.ended))
        seconds = (time.monotonic() - started) * (len(self._tickets) - done) / (done - done_then)
        return f", about {seconds:.0f} s left" if seconds < 100 else f", about {seconds / 60:.0f} min left"
