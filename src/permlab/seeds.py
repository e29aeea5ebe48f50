"""Independent random streams from one seed."""

import hashlib


def derive_seed(*parts: int | str) -> int:
    """A seed for the stream that `parts` name, the same in every process."""
    # 32 bits, because NumPy's global generator takes no more and torch's CPU generator uses no more.
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])
