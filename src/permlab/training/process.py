"""Working in a process that belongs to the caller."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from permlab.seeds import keeping_random_state


@contextmanager
def preserving_global_state() -> Iterator[None]:
    """Start with torch's defaults. On exit, restore its settings, the random state and the signal handlers."""
    threads, dtype, benchmark = torch.get_num_threads(), torch.get_default_dtype(), torch.backends.cudnn.benchmark
    deterministic = torch.are_deterministic_algorithms_enabled()
    only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
    stops = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: handler for number in stops if (handler := signal.getsignal(number)) is not None}
    torch.set_default_dtype(torch.float32)
    try:
        with keeping_random_state(), torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_default_dtype(dtype)
        torch.backends.cudnn.benchmark = benchmark
        if deterministic or torch.are_deterministic_algorithms_enabled():  # the call imports torch's compiler
            torch.use_deterministic_algorithms(deterministic, warn_only=only_warns)
        for number, handler in handlers.items():
            signal.signal(number, handler)
