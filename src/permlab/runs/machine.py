"""The machine that runs share: its memory, its GPUs, and the processes of a sweep."""

import atexit
import gc
import itertools
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil
from filelock import FileLock, Timeout


def memory_limit() -> int:
    """Return the machine's memory in bytes, or the limit of a container or a Slurm job if that is lower."""
    limits = [psutil.virtual_memory().total]
    cgroups = {"/"}
    with suppress(OSError):
        cgroups |= {line.split(":", 2)[2] for line in Path("/proc/self/cgroup").read_text().splitlines()}
    for name in cgroups:
        for cgroup in (name, *Path(name).parents):  # the limits of the groups above count too
            for file in (f"{cgroup}/memory.max", f"memory/{cgroup}/memory.limit_in_bytes"):
                with suppress(OSError, ValueError):  # "max" means no limit
                    limits.append(int(Path(f"/sys/fs/cgroup/{file}").read_text()))
    return min(limits)


def memory_left() -> int:
    """Return how many more bytes this process could take if it were alone on the machine, within its `ulimit`."""
    process = psutil.Process()
    usage = process.memory_info()
    left = memory_limit() - usage.rss
    if psutil.LINUX:
        for resource, used in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
            limit, _ = process.rlimit(resource)
            if limit != psutil.RLIM_INFINITY:
                left = min(left, limit - used)
    return max(0, left)


def is_out_of_memory(error: BaseException) -> bool:
    """Return True if `error` means that memory ran out. On a CPU, torch says so only in a RuntimeError's message."""
    phrases = ("allocate memory", "not enough memory", "out of memory")
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in phrases)


_last_gpu: list[int] = []  # the GPU that this process last used, on which it still holds some memory


@contextmanager
def least_busy_gpu(devices: list[int], lock_folder: Path) -> Iterator[int]:
    """Reserve the GPU of `devices` that has the fewest runs, and yield its index.

    Each GPU has numbered slots, and a run takes the lowest that is free on any of them. A slot is a file lock, so it
    is freed even if the run is killed.
    """
    preferred_first = sorted(devices, key=lambda device: device not in _last_gpu)
    for slot in itertools.count():
        for device in preferred_first:
            try:
                lock = FileLock(lock_folder / f"gpu-{device}-{slot}.lock").acquire(timeout=0)
            except Timeout:
                continue
            _last_gpu[:] = [device]
            with lock:
                yield device
            return


def import_without_gc(name: str) -> ModuleType:
    """Import a module with garbage collection off, and exempt all that it creates from later collections.

    Scanning the objects of torch and pandas would take a sixth of a short command, and a fifth of a small sweep.
    This affects the whole process, so it is only for processes that permlab owns.
    """
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)  # Python collects once more when it exits


def kill_children(process: psutil.Process) -> None:
    with suppress(psutil.Error):
        for child in process.children(recursive=True):
            with suppress(psutil.Error):
                if "resource_tracker" not in " ".join(child.cmdline()):  # it frees the semaphores, and then exits
                    child.kill()


def set_up_child_process(parent_pid: int) -> None:
    """Make this process leave Ctrl-C to its parent, and exit with all its children as soon as the parent is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    multiprocessing.set_start_method(None, force=True)  # joblib's start method cannot start a DataLoader's workers
    parent = psutil.Process(parent_pid)

    def exit_with_parent() -> None:
        # Watching os.getppid() would not do: on Windows it stays the same after the parent has ended.
        with suppress(psutil.Error):
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        kill_children(psutil.Process())
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def exit_at_once_if_requeued() -> None:
    """Wrap submitit's handlers for preemption. They end by raising SystemExit, which would count as a failed run."""
    for name in ("SIGUSR1", "SIGUSR2"):
        number = getattr(signal, name, 0)  # Windows has neither
        handler = number and signal.getsignal(number)
        if callable(handler) and threading.current_thread() is threading.main_thread():
            signal.signal(number, partial(_call_or_exit, handler))


def _call_or_exit(handler: Any, *arguments: Any) -> None:
    try:
        handler(*arguments)
    except SystemExit as stop:
        os._exit(stop.code % 256 if isinstance(stop.code, int) else 1)
