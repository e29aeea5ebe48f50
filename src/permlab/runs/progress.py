"""Showing progress: a run's notes and its log file, and the bar that sweeps, verdicts and audits also use."""

import logging
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TextIO

from tqdm import tqdm


class _Bar(tqdm):
    """A tqdm bar without side effects.

    By default, tqdm starts a thread, and its lock fixes the start method of `multiprocessing` for the whole program.
    """

    monitor_interval = 0
    _lock = threading.RLock()


def progress_bar(title: str, total: float | None, stream: TextIO | None, **options: Any) -> Any:
    """Return a tqdm bar that draws on `stream`, or draws nothing if that is None. `options` go to tqdm."""
    seconds = 0.2 if is_terminal(stream) else 5  # between updates, all of which a log file keeps
    defaults = {"leave": False, "dynamic_ncols": True, "mininterval": seconds, "miniters": 0}
    return _Bar(desc=title, total=total, file=stream, disable=stream is None, **defaults | options)


def is_terminal(stream: TextIO | None) -> bool:
    return bool(stream and stream.isatty())  # a program may have no standard streams at all


class Say(Protocol):
    """A function that shows the user a note. The details go only to the run's log."""

    def __call__(self, note: str, details: str = "", /) -> object: ...


@dataclass
class Progress:
    """How far a run has come, as it tells its sweep.

    Attributes:
        fraction: The part of `trainer.max_steps` that is done, from 0 to 1.
        notes: The notes for the user so far.
        outcome: None until the run ends, and then its score or its error message.
        failed: Whether the outcome is an error message.
        taken: Whether the run was skipped because another sweep is training it.
        traceback: The traceback of an error in the user's own code.
        error: The exception, if the run failed in the caller's process.
    """

    fraction: float = 0.0
    notes: list[str] = field(default_factory=list)
    outcome: str | None = None
    failed: bool = False
    taken: bool = False
    traceback: str = ""
    error: BaseException | None = None


@dataclass
class Reporter:
    """Writes a run's notes and progress to its log, and passes them on to its sweep.

    Attributes:
        log: The open log file.
        state: The record that is kept up to date.
        send: Called with `state` after each change.
        bar_stream: Where to draw a progress bar, or None for no bar.
    """

    log: TextIO
    state: Progress = field(default_factory=Progress)
    send: Callable[[Progress], None] = lambda state: None
    bar_stream: TextIO | None = None

    def say(self, note: str, details: str = "") -> None:
        """Show the user a note. The details go only to the log."""
        print(details + note, file=self.log)
        self.state.notes.append(note)
        self.send(self.state)

    def say_new(self, notes: Iterable[str]) -> None:
        """Show each of these notes that has not been shown yet."""
        for note in notes:
            if note not in self.state.notes:
                self.say(note)

    def progress(self, fraction: float) -> None:
        print(f"{time.strftime('%X')} {fraction:.0%} of trainer.max_steps", file=self.log)
        self.state.fraction = fraction
        self.send(self.state)


@contextmanager
def logging_to(file: Path, in_foreground: bool) -> Iterator[TextIO]:
    """Append all that is printed within this block to `file`. In the foreground, it also reaches the terminal."""
    log = file.open("a", buffering=1, encoding="utf-8", errors="backslashreplace")

    def redirected(stream: TextIO | None) -> Any:
        return _Tee(stream, log) if in_foreground and stream else log

    try:
        with redirect_stdout(redirected(sys.stdout)), redirect_stderr(redirected(sys.stderr)), quiet_lightning():
            yield log
    finally:
        with suppress(OSError):  # a full disk must not hide the run's own error
            log.close()


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide Lightning's banners and advice, which are about a Trainer that the user did not set up."""
    loggers = map(logging.getLogger, ("lightning", "lightning.pytorch", "lightning.fabric"))
    levels = {logger: logger.level for logger in loggers}
    try:
        for logger in levels:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


@dataclass(eq=False)
class _Tee:
    """A stream that also writes to a log. It passes all else on, so that a debugger still sees the terminal."""

    _stream: TextIO
    _log: TextIO

    def write(self, text: str) -> int:
        if not self._log.closed:  # a logging handler may keep this stream after the run
            self._log.write(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
