"""The machine that runs share: its memory, its GPUs, and how a sweep's processes are set up and ended."""

import itertools
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock, Timeout


def memory_limit() -> int:
    """The machine's memory, or less under a container's or a Slurm job's limit."""
    limits, root, groups = [psutil.virtual_memory().total], Path("/sys/fs/cgroup"), {"/"}
    with suppress(OSError):
        groups |= {line.split(":", 2)[2] for line in Path("/proc/self/cgroup").read_text().splitlines()}
    for group in (each.relative_to("/") for name in groups for each in (Path(name), *Path(name).parents)):
        for file in (root / group / "memory.max", root / "memory" / group / "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # "max" is no limit
                limits.append(int(file.read_text()))
    return int(min(limits))


def memory_left() -> int:
    """How much more this process could take with the machine to itself. `ulimit` counts too."""
    process = psutil.Process()
    used = process.memory_info()
    rooms = [memory_limit() - used.rss]
    if psutil.LINUX:
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            limit, _ = process.rlimit(kind)
            rooms += [] if limit == psutil.RLIM_INFINITY else [limit - taken]
    return int(max(0, min(rooms)))


def is_out_of_memory(error: BaseException) -> bool:
    """Torch raises a plain RuntimeError on a CPU, with other words on Linux than on Windows."""
    is_said = any(words in str(error) for words in ("allocate memory", "not enough memory", "out of memory"))
    return is_said or isinstance(error, MemoryError)


def end_children(process: psutil.Process) -> None:
    with suppress(psutil.Error):
        for child in process.children(recursive=True):
            with suppress(psutil.Error):
                if "resource_tracker" not in " ".join(child.cmdline()):  # it frees the semaphores, then ends
                    child.kill()


def serve(parent: int) -> None:
    """Set up a process that works for `parent`. That one handles Ctrl-C, and must not be outlived."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    watched = psutil.Process(parent)
    multiprocessing.set_start_method(None, force=True)  # joblib's own cannot start a DataLoader's workers

    def watch() -> None:
        while _is_alive(watched):
            time.sleep(0.2)
        end_children(psutil.Process())
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _is_alive(process: psutil.Process) -> bool:
    """On Windows a process keeps its parent's number after that has ended, so the parent itself is asked."""
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def leave_at_once_if_requeued() -> None:
    """submitit's handler for preemption ends by raising SystemExit, which would pass for a failure of the run."""
    for number in (getattr(signal, name) for name in ("SIGUSR1", "SIGUSR2") if hasattr(signal, name)):
        if callable(handler := signal.getsignal(number)) and threading.current_thread() is threading.main_thread():

            def leave(*arguments: Any, handler: Any = handler) -> None:
                try:
                    handler(*arguments)
                except SystemExit as stop:
                    os._exit(stop.code % 256 if isinstance(stop.code, int) else 1)

            signal.signal(number, leave)


_last_taken: list[int] = []  # by this process, which keeps some of a GPU's memory once it has used it


@contextmanager
def least_busy(devices: list[int], locks: Path) -> Iterator[int]:
    """Each GPU has numbered seats, which are locks. A run holds the lowest that is free, and a dead one holds none."""
    in_order = sorted(devices, key=lambda device: device not in _last_taken)
    for seat, device in ((seat, device) for seat in itertools.count() for device in in_order):
        try:
            held = FileLock(locks / f"gpu-{device}-{seat}.lock").acquire(timeout=0)
        except Timeout:
            continue
        _last_taken[:] = [device]
        with held:
            yield device
        return
