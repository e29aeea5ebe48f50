"""The memory that this process may use, and how a sweep's own processes are set up and ended."""

import ctypes
import multiprocessing
import os
import platform
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil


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


def end_children(process: psutil.Process) -> None:
    with suppress(psutil.Error):
        for child in process.children(recursive=True):
            with suppress(psutil.Error):
                if "resource_tracker" not in " ".join(child.cmdline()):  # it frees the semaphores, then ends
                    child.kill()


def serve(parent: int) -> None:
    """Set up a process that works for `parent`. That one handles Ctrl-C, and must not be outlived."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    multiprocessing.set_start_method(None, force=True)  # joblib's own cannot start a DataLoader's workers

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        end_children(psutil.Process())
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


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


def keep_freed_memory() -> None:
    """glibc hands each step's memory back to the system and faults it in again, which costs up to a fifth."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**27)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
