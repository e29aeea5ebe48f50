"""How many runs this machine can take at once."""

import shutil
from contextlib import suppress
from pathlib import Path

import joblib
import psutil

from permlab.limits import training_bytes
from permlab.runs.plan import Plan, settings_of

_LIBRARY_BYTES = 600 * 2**20
_BYTES_PER_FILE_BYTE = 30
_MOST_ON_A_GPU = 4


def free_memory() -> int:
    """What the machine has free, or less inside a container with a limit."""
    free = psutil.virtual_memory().available
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            free = min(free, int(Path(limit).read_text()))
    return int(free)


def _bytes_needed(plan: Plan) -> int:
    settings = settings_of(plan.config)
    sizes = {name: value for name, value in settings.items() if type(value) is int}
    length = sizes.get("task.length", 100)  # a file's is not known yet
    elements = sizes["data.batch_size"] * length
    files = sum(Path(file).stat().st_size for file in plan.fingerprint["data"])
    return _LIBRARY_BYTES + training_bytes(sizes, elements, elements * length) + _BYTES_PER_FILE_BYTE * files


def worker_count(plans: list[Plan]) -> int:
    """Workers × threads stay within the cores, and their memory within what is free."""
    trainers = [plan.config["trainer"] for plan in plans]
    limits = [
        len(plans),
        joblib.cpu_count() // max(trainer["threads"] for trainer in trainers),
        free_memory() // max(map(_bytes_needed, plans)),
    ]
    if shutil.which("nvidia-smi") and any(trainer["accelerator"] != "cpu" for trainer in trainers):
        limits.append(_MOST_ON_A_GPU)
    return max(1, min(limits))
