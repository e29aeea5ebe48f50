"""Where a run's printing goes, and what is shown of its error."""

import logging
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field
from itertools import dropwhile
from pathlib import Path
from traceback import StackSummary, TracebackException
from typing import Any, Protocol, TextIO

from permlab.errors import PermlabError, causes
from permlab.runs.fingerprint import MAIN
from permlab.runs.plan import Plan


class Say(Protocol):
    """Tells the user a note. Its details go only to the run's log."""

    def __call__(self, note: str, details: str = "", /) -> object: ...


@dataclass
class Reporter:
    """How a run tells the user its notes and its progress. By default it tells nobody."""

    log: TextIO
    on_change: Callable[[], None] = lambda: None
    bar_stream: TextIO | None = None  # for a progress bar, if the run is in the foreground
    notes: list[str] = field(default_factory=list)
    share: float = 0.0  # of trainer.max_steps

    def say(self, note: str, details: str = "") -> None:
        """Its details go only to the run's log."""
        print(details + note, file=self.log)
        self.notes.append(note)
        self.on_change()

    def say_each(self, notes: Iterable[str]) -> None:
        """Those that it has not said yet."""
        for note in notes:
            if note not in self.notes:
                self.say(note)

    def progress(self, share: float) -> None:
        print(f"{time.strftime('%X')} {share:.0%} of trainer.max_steps", file=self.log)
        self.share = share
        self.on_change()


class _Both:
    """A stream that also writes to a log. To a debugger it is still the terminal."""

    def __init__(self, stream: TextIO, log: TextIO) -> None:
        self._stream, self._log = stream, log

    def write(self, text: str) -> int:
        if not self._log.closed:  # a logging handler may keep this stream
            self._log.write(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Its banners and advice are about a set-up that is not the user's."""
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


@contextmanager
def logging_to(file: Path, in_foreground: bool) -> Iterator[TextIO]:
    """Send what the run and its libraries print to `file`, and in the foreground also where it would have gone."""
    log = file.open("a", buffering=1, encoding="utf-8", errors="backslashreplace")
    streams: list[Any] = [_Both(each, log) if in_foreground and each else log for each in (sys.stdout, sys.stderr)]
    try:
        with redirect_stdout(streams[0]), redirect_stderr(streams[1]), quiet_lightning():
            yield log
    finally:
        with suppress(OSError):
            log.close()


def plugin_traceback(error: BaseException, plan: Plan) -> str:
    """From the first line of the user's own code on, or nothing if the error did not pass through any."""
    plugins = plan.fingerprint.plugins
    is_from_a_script = any(name.startswith(f"{MAIN}.") for name in plugins)  # whose lines may be in no file
    for cause in causes(error):
        found = TracebackException.from_exception(cause)
        own = list(dropwhile(lambda frame: frame.filename not in plugins, found.stack))
        if not isinstance(cause, PermlabError) and (own or is_from_a_script):
            found.stack = StackSummary.from_list(own or found.stack)
            return "".join(found.format())
    return ""
