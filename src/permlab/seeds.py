"""Independent random streams from one seed, and the state of the global generators."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def derive_seed(*parts: int | str) -> int:
    """Return a seed for the random stream that `parts` name. It is the same in every process."""
    # 32 bits, because NumPy's global generator takes no more and torch's CPU generator uses no more.
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])


def seed_all(seed: int) -> None:
    """Seed the global generators of torch, NumPy and Python. CUDA is left alone until it is in use."""
    import torch  # here and below, since splitting a dataset needs seeds but no torch

    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)
    if torch.backends.mps.is_available():
        torch.mps.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def random_state() -> dict[str, Any]:
    """Return the state of every global generator, as plain data and tensors."""
    import torch

    numpy_state: Any = np.random.get_state()
    return {
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],
        "mps": torch.mps.get_rng_state() if torch.backends.mps.is_available() else None,
        "python": random.getstate(),
        "numpy": (numpy_state[0], numpy_state[1].tolist(), *numpy_state[2:]),
    }


def set_random_state(state: dict[str, Any]) -> None:
    """Restore a state that `random_state` returned."""
    import torch

    torch.set_rng_state(state["torch"])
    if torch.cuda.is_initialized():
        torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])
    if state.get("mps") is not None and torch.backends.mps.is_available():
        torch.mps.set_rng_state(state["mps"])
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])


@contextmanager
def keeping_random_state() -> Iterator[None]:
    """Restore the global generators when the block ends."""
    state = random_state()
    try:
        yield
    finally:
        set_random_state(state)
