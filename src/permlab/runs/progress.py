"""The one progress bar, for a run, a sweep, a verdict and an audit."""

import threading
from typing import Any, TextIO

from tqdm import tqdm


class _Bar(tqdm):
    """It starts no thread, and leaves the caller's choice of how processes start open, which tqdm's lock would not."""

    monitor_interval = 0
    _lock = threading.RLock()


def progress_bar(title: str, total: float | None, stream: TextIO | None, **options: Any) -> Any:
    """On `stream`, or with None nowhere. `options` are tqdm's."""
    seconds = 0.2 if is_terminal(stream) else 5  # a file keeps every update
    usual = {"leave": False, "dynamic_ncols": True, "mininterval": seconds, "miniters": 0}
    return _Bar(desc=title, total=total, file=stream, disable=stream is None, **usual | options)


def is_terminal(stream: TextIO | None) -> bool:
    return bool(stream and stream.isatty())  # a program may have no standard streams at all
