"""Trying a model on the CPU, where an error is harmless, before it trains or meets a further length."""

import re
import traceback
import weakref
from bdb import BdbQuit
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from permlab.data import Splits
from permlab.errors import PermlabError, SettingError, TooLongError, describe
from permlab.nn import Predictor
from permlab.runs.log import Say
from permlab.runs.machine import is_out_of_memory, memory_left
from permlab.spec import Batch, rows_per_pass
from permlab.training.look_ahead import check_look_ahead

# How torch and common models word it when a table or a layer of a fixed size meets a row of another length.
_ABOUT_A_SIZE = re.compile(r"\b(sizes?|shapes?|length|too long|out of (range|bounds))\b", re.IGNORECASE)
_TEMPORARY_COPIES = 2  # of its largest tensor, which a backward pass holds beside what the forward pass kept
_MARGIN = 1.4  # for the batch size that a message suggests


def is_about_length(error: BaseException) -> bool:
    """Return True if the error means that a model cannot take rows of that length. Any other is a bug."""
    could_be = isinstance(error, RuntimeError | ValueError | AssertionError) and not is_out_of_memory(error)
    return isinstance(error, TooLongError | IndexError) or (could_be and bool(_ABOUT_A_SIZE.search(describe(error))))


@contextmanager
def optional_step(note: str, say: Say) -> Iterator[None]:
    """Report an error in an optional step, and go on. Lack of memory or disk still fails the run, for a retry."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError | BdbQuit) or is_out_of_memory(error):
            raise
        say(f"{note} {describe(error)}", traceback.format_exc())


def check_before_training(predictor: Predictor, splits: Splits, first: Batch, on_cpu: bool) -> None:
    """Fail now rather than after training: on memory, on a wrong shape, or on a row past a table."""
    if not any(weight.requires_grad for weight in predictor.parameters()):
        raise SettingError("model: it has no trainable weights. Keep its layers in attributes or an nn.ModuleList.")
    shape = first.valid.shape if splits.spec.per_element else first.valid.shape[:1]
    if first.target.shape != shape:
        raise SettingError(
            f"task: its targets have the shape {tuple(first.target.shape)}, and its spec says {tuple(shape)}."
        )
    longest = first.inputs[first.valid][:1].expand(1, splits.spec.max_length, *first.inputs.shape[2:]).clone()
    predictor.eval()
    try:
        if on_cpu and not any(map(is_lazy, predictor.parameters())):
            _check_memory(predictor, first, longest)
        with torch.no_grad():
            for part in first.select(slice(3)).passes():
                predictor(part.inputs, part.valid)
            predictor(longest)
    except Exception as error:
        if isinstance(error, PermlabError) or is_out_of_memory(error):
            raise
        raise SettingError(f"model: its forward failed ({describe(error)}). Mend its code.") from error
    check_look_ahead(predictor, splits.test[-1], untrained=True)
    for batches in splits.lengths.values():
        length_error(predictor, batches[-1])


def _check_memory(predictor: Predictor, first: Batch, longest: Tensor) -> None:
    """The system would end the process without a word, so the need is worked out from one row and from two."""
    available, length = memory_left(), longest.shape[1]
    share = float((first.valid.sum(1) / length).square().mean())  # what a usual row needs, of what the longest does
    further_rows = (first.rows - 1) * share
    first_row_bytes = bytes_per_row = _step_bytes(predictor, longest, available)
    if (
        2 * first_row_bytes < available < first_row_bytes + further_rows * bytes_per_row
    ):  # a bias, say, is made once for all rows
        bytes_per_row = _step_bytes(predictor, torch.cat([longest, longest]), available) - first_row_bytes
    if (needed := first_row_bytes + further_rows * bytes_per_row) > available:
        fitting = 1 + int((available / _MARGIN - first_row_bytes) / max(1, bytes_per_row * share))
        remedy = (
            f"to {fitting}" if _MARGIN * first_row_bytes < available else "to 1, and the length or the model's size too"
        )
        raise SettingError(
            f"A step on rows of up to {length:,} elements needs {needed / 2**30:,.1f} GB or more, and this process "
            f"may take {available / 2**30:.1f}: lower data.batch_size={first.rows} {remedy}. "
            "trainer.accumulate_grad_batches makes up for a smaller batch."
        )


def _step_bytes(predictor: Predictor, inputs: Tensor, available: int) -> int:
    """What a training step on `inputs` takes, as far as `available`. Nothing is really kept for a backward pass."""
    counted = weakref.WeakSet(weight.untyped_storage() for weight in predictor.parameters())
    sizes = [0]

    def count(tensor: Tensor) -> None:
        if tensor.layout == torch.strided and (storage := tensor.untyped_storage()) not in counted:
            counted.add(storage)
            sizes.append(storage.nbytes())
        if sum(sizes) > available:
            raise MemoryError

    def unavailable(nothing: Any) -> Any:
        raise NotImplementedError

    try:
        with torch.autograd.graph.saved_tensors_hooks(count, unavailable):
            predictor(inputs)
    except BdbQuit:
        raise
    except Exception as error:  # any other comes again in the plain call, or is only due to these hooks
        return available + 1 if is_out_of_memory(error) else 0
    return sum(sizes) + _TEMPORARY_COPIES * max(sizes)


@torch.no_grad()
def length_error(predictor: Predictor, batch: Batch) -> Exception | None:
    """The error that says why the model cannot take rows of the batch's length, or None if it can.

    It is tried on the CPU. On a GPU, a row past the end of a table would make every later call fail too.
    """
    rows = batch.select(slice(min(2, rows_per_pass(batch.valid.shape[1]))))
    try:
        predictor.cpu()(rows.inputs, rows.valid)
    except Exception as error:
        if not is_about_length(error):
            raise
        return error
    return None
