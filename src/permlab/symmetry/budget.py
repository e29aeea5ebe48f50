"""Limits on the time and the number of calls of a user's model, with a progress bar."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from permlab.runs.progress import is_terminal, progress_bar
from permlab.settings import Limit

_SECONDS_BEFORE_BAR = 1.0


class BudgetSpent(BaseException):
    """The budget allows no further call. This is not an `Exception`, so handlers of the model's errors let it pass."""


class Budget:
    """Counts the calls of a model, and refuses one that would exceed a limit. The first call is always allowed.

    Args:
        seconds: The time limit. A call is refused if it is likely to end after it.
        max_calls: The limit on the number of calls.
        title: The label of a progress bar, which is shown if standard error is a terminal.
    """

    def __init__(self, seconds: float | None = None, max_calls: int | None = None, title: str | None = None) -> None:
        if seconds is not None:
            Limit(number=(0.001, 1e9)).check("seconds", seconds)
        if max_calls is not None:
            Limit(whole=(1, 10**12)).check("max_calls", max_calls)
        self.seconds = seconds or math.inf
        self.max_calls = max_calls or math.inf
        self.is_bounded = bool(seconds or max_calls)
        self.calls = 0
        stream = sys.stderr if title and is_terminal(sys.stderr) else None
        self._bar = progress_bar(title or "", None, stream, unit=" calls", delay=_SECONDS_BEFORE_BAR)
        self._start = time.monotonic()
        self._latest_row_seconds = 0.0
        self._quickest_row_seconds = math.inf

    def __str__(self) -> str:
        bounds = {"seconds": self.seconds, "max_calls": self.max_calls}
        return " and ".join(f"{name}={bound:g}" for name, bound in bounds.items() if bound < math.inf)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def share_used(self) -> float:
        return max(self.calls / self.max_calls, self.elapsed / self.seconds)

    def affords(self, calls: int, rows: int) -> bool:
        """Return True if this many further calls, with this many rows in all, fit at the best speed so far."""
        return self.calls + calls <= self.max_calls and self.elapsed + rows * self._quickest_row_seconds <= self.seconds

    @contextmanager
    def call(self, rows: int) -> Iterator[None]:
        """Count and time the one call of the model that is made in this context, or raise `BudgetSpent` before it."""
        began = self.elapsed
        if self.calls and (self.calls >= self.max_calls or began + rows * self._latest_row_seconds > self.seconds):
            raise BudgetSpent
        self.calls += 1
        if self.is_bounded:
            self._bar.set_postfix_str(f"{self.share_used:.0%} of the budget", refresh=False)
        self._bar.update()
        yield
        row_seconds = (self.elapsed - began) / rows
        if self.calls > 1:  # the first call often loads or compiles something, so it says little about the next
            self._latest_row_seconds = row_seconds
        self._quickest_row_seconds = min(self._quickest_row_seconds, row_seconds)

    def __enter__(self) -> "Budget":
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()
