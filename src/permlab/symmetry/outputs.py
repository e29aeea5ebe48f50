"""Reading whatever a model returns as arrays, and how precise their numbers are."""

import dataclasses
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

FLOAT32_EPS = 2.0**-23
FAINT = 3e-5  # the share of an output that float32 may blur inside a model, whatever type the model returns

_HALF_EPS = {"float16": 2.0**-10, "bfloat16": 2.0**-7}


def as_array(values: Any) -> np.ndarray:
    """Convert a tensor on any device, a sparse matrix, or nested lists of those to a NumPy array."""
    if isinstance(values, list | tuple):
        is_nested = any(isinstance(each, list | tuple) or hasattr(each, "detach") for each in values)
        return np.array(list(map(as_array, values)) if is_nested else values)
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        return (tensor.float() if _type_of(tensor) == "bfloat16" else tensor).numpy()
    return values.toarray() if hasattr(values, "toarray") else np.asarray(values)


def arrays_in(output: Any, items: Container[int] = ()) -> list[Any]:
    """List the tensors and NumPy arrays in a nested output.

    A list of like things becomes an axis. Texts become arrays of strings, and so do the objects whose ids are in
    `items`, for a model that answers with the elements of its input. Anything else is left out.
    """
    if isinstance(output, set | frozenset):
        output = str(sorted(map(str, output)))
    if id(output) in items:
        output = str(output)
    if hasattr(output, "batch_sizes"):
        from torch.nn.utils.rnn import pad_packed_sequence

        output = pad_packed_sequence(output, batch_first=True)[0]
    if hasattr(output, "detach"):
        return [output.to_padded_tensor(0.0) if output.is_nested else output]
    if np.isscalar(output) or hasattr(output, "__array__") or hasattr(output, "toarray"):
        array = as_array(output)
        return arrays_in(array.tolist(), items) if array.dtype == object and array.ndim else [array]
    if dataclasses.is_dataclass(output):
        output = {field.name: getattr(output, field.name) for field in dataclasses.fields(output)}
    if isinstance(output, Mapping):
        return [array for value in output.values() for array in arrays_in(value, items)]
    if not isinstance(output, list | tuple):
        return []
    parts = [arrays_in(each, items) for each in output]
    arrays = [array for part in parts for array in part]
    are_alike = len({tuple(array.shape for array in part) for part in parts}) == 1
    # A tuple is a record of several outputs, unless it holds single values of one kind, as a ranking does.
    is_record = isinstance(output, tuple) and (len(set(map(type, output))) > 1 or any(each.ndim for each in arrays))
    return list(map(as_array, zip(*parts, strict=True))) if are_alike and not is_record else arrays


def is_text(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind not in "biufc"


def precision_of(values: Any) -> float:
    """The relative rounding error of a model's outputs, by the narrowest float type that holds most of them.

    Their own type may be too wide, as after `tolist()`.
    """
    array = as_array(values)
    fractions = array[array != array.round()]
    fits_float32 = 2 * (fractions == fractions.astype(np.float32)).sum() > len(fractions)
    return _HALF_EPS.get(_type_of(values), FLOAT32_EPS if fits_float32 else 2.0**-50)


def _type_of(values: Any) -> str:
    return str(getattr(values, "dtype", "")).removeprefix("torch.")
