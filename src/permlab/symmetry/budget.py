"""A bound on the calls of someone's model, and a line on the terminal that shows how far they are."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from permlab.runs.progress import is_terminal, progress_bar
from permlab.settings import Limit

_QUIET_SECONDS = 1.0


class Spent(BaseException):
    """The budget allows no further call. It is no Exception, so that it is never taken for the model's own error."""


class Budget:
    """Counts calls, and refuses one that would pass `max_calls` or is likely to end after `seconds`.

    The first call is always made. With a `title`, progress is shown where standard error is a terminal.
    """

    def __init__(self, seconds: float | None = None, max_calls: int | None = None, title: str | None = None) -> None:
        if seconds is not None:
            Limit(number=(0.001, 1e9)).check("seconds", seconds)
        if max_calls is not None:
            Limit(whole=(1, 10**12)).check("max_calls", max_calls)
        self.seconds, self.max_calls, self.calls = seconds or math.inf, max_calls or math.inf, 0
        stream = sys.stderr if title and is_terminal(sys.stderr) else None
        self._bar = progress_bar(title or "", None, stream, unit=" calls", delay=_QUIET_SECONDS)
        self._start = time.monotonic()
        self._latest_row_seconds, self._quickest_row_seconds = 0.0, math.inf

    def __str__(self) -> str:
        bounds = {"seconds": self.seconds, "max_calls": self.max_calls}
        return " and ".join(f"{name}={bound:g}" for name, bound in bounds.items() if bound < math.inf)

    @property
    def is_bounded(self) -> bool:
        return min(self.seconds, self.max_calls) < math.inf

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def share_used(self) -> float:
        return max(self.calls / self.max_calls, self.elapsed / self.seconds)

    def affords(self, calls: int, rows: int) -> bool:
        """Whether that many further calls, with that many rows in all, fit at the best pace so far."""
        return self.calls + calls <= self.max_calls and self.elapsed + rows * self._quickest_row_seconds <= self.seconds

    @contextmanager
    def call(self, rows: int) -> Iterator[None]:
        """Put one call of the model within it."""
        began = self.elapsed
        if self.calls and (self.calls >= self.max_calls or began + rows * self._latest_row_seconds > self.seconds):
            raise Spent
        self.calls += 1
        self._bar.set_postfix_str(f"{self.share_used:.0%} of the budget" if self.is_bounded else "", refresh=False)
        self._bar.update()
        yield
        row_seconds = (self.elapsed - began) / rows
        # A first call often loads or compiles something, so it says little of the next.
        self._latest_row_seconds = row_seconds if self.calls > 1 else 0.0
        self._quickest_row_seconds = min(self._quickest_row_seconds, row_seconds)

    def __enter__(self) -> "Budget":
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()
