"""A mask: a predicate on query and key indices. True means "may attend"."""

from torch import Tensor


def chunk_mask(query: Tensor, key: Tensor, size: int) -> Tensor:
    return query // size == key // size
