"""The progress bar that runs, sweeps, verdicts and audits all use."""

import threading
from typing import Any, TextIO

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
