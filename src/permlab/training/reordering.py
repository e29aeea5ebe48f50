"""Rows in another order, with their padding left where it is."""

import torch
from torch import Generator, Tensor

from permlab.spec import Batch


def _sorted_by(batch: Batch, keys: Tensor) -> Batch:
    valid = batch.valid.cpu()
    sources = keys.masked_fill(~valid, torch.inf).argsort(1)  # the real elements come first
    inputs = batch.inputs.clone()
    inputs[batch.valid] = batch.inputs[torch.arange(batch.rows)[:, None], sources][valid.gather(1, sources)]
    return batch._replace(inputs=inputs)


def shuffled(batch: Batch, seed: int = 0) -> Batch:
    return _sorted_by(batch, torch.rand(batch.valid.shape, generator=Generator().manual_seed(seed)))


def reversed_rows(batch: Batch) -> Batch:
    return _sorted_by(batch, -torch.arange(batch.valid.shape[1]).float().expand(batch.valid.shape))
