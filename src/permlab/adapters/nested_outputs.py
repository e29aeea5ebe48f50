"""Finding the numbers in whatever a model returns."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence


def tensors_in(output: Any) -> list[Tensor]:
    """The tensors in an output, however they are nested."""
    if isinstance(output, Tensor):
        return [output.to_padded_tensor(0.0) if output.is_nested else output] if output.numel() else []
    if isinstance(output, PackedSequence):
        return [pad_packed_sequence(output, batch_first=True)[0]]
    if isinstance(output, np.ndarray | np.number | np.bool_ | float | int) or _is_list_of_numbers(output):
        array = np.array(output)
        return [torch.as_tensor(array)] if array.dtype.kind in "biufc" and array.size else []
    if convert := getattr(output, "to_numpy", getattr(output, "toarray", None)):  # of pandas, or sparse
        return tensors_in(convert())
    if isinstance(output, Mapping):
        output = list(output.values())
    elif dataclasses.is_dataclass(output):
        output = [getattr(output, field.name) for field in dataclasses.fields(output)]
    return [tensor for part in output for tensor in tensors_in(part)] if isinstance(output, list | tuple) else []


def _is_list_of_numbers(output: Any) -> bool:
    """As `tolist` gives them."""
    if not isinstance(output, list) or not output:
        return False
    if all(isinstance(each, float | int | np.number) for each in output):
        return True
    return all(map(_is_list_of_numbers, output)) and len({np.shape(each) for each in output}) == 1
