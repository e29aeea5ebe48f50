"""Training or testing in the caller's process, without changing its global state."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from permlab.seeds import keeping_random_state


@contextmanager
def preserving_global_state() -> Iterator[None]:
    """Use float32 with gradients enabled. On exit, restore torch's settings, the random state and signal handlers."""
    threads = torch.get_num_threads()
    dtype = torch.get_default_dtype()
    benchmark = torch.backends.cudnn.benchmark
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    handlers = {}
    if threading.current_thread() is threading.main_thread():  # only the main thread may set a handler
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    torch.set_default_dtype(torch.float32)
    try:
        with keeping_random_state(), torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_default_dtype(dtype)
        torch.backends.cudnn.benchmark = benchmark
        # The setter imports torch's compiler, which is slow, so it is called only if needed.
        if deterministic or torch.are_deterministic_algorithms_enabled():
            torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
        for number, handler in handlers.items():
            if handler is not None:  # None stands for a handler that was set outside Python
                signal.signal(number, handler)
