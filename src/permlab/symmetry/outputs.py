"""Convert whatever a model returns to arrays, and find how precise its numbers are.

The audit compares everything that a model returns (`arrays_in`). The shuffle test scores one output for each row
(`split_by_row`).
"""

import dataclasses
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from permlab.errors import SettingError

FLOAT32_EPS = 2.0**-23
FLOAT32_NOISE = 3e-5  # the relative error that float32 may build up inside a model, whatever type the model returns

_HALF_EPS = {"float16": 2.0**-10, "bfloat16": 2.0**-7}


def as_array(values: Any) -> np.ndarray:
    """Convert a tensor on any device, a sparse matrix, or nested lists of those to a NumPy array."""
    if isinstance(values, list | tuple):
        is_nested = any(isinstance(item, list | tuple) or hasattr(item, "detach") for item in values)
        return np.array(list(map(as_array, values)) if is_nested else values)
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        return (tensor.float() if _type_name(tensor) == "bfloat16" else tensor).numpy()
    return values.toarray() if hasattr(values, "toarray") else np.asarray(values)


def arrays_in(output: Any, items: Container[int] = ()) -> list[Any]:
    """List the tensors and NumPy arrays in a nested output.

    A list whose entries have the same shapes is stacked along a new axis. Texts become arrays of strings. So do the
    objects whose ids are in `items`, for a model that answers with the elements of its input. Anything else is left
    out.
    """
    if isinstance(output, set | frozenset):
        output = str(sorted(map(str, output)))
    if id(output) in items:
        output = str(output)
    if hasattr(output, "batch_sizes"):  # a PackedSequence
        from torch.nn.utils.rnn import pad_packed_sequence

        output, _ = pad_packed_sequence(output, batch_first=True)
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
    by_entry = [arrays_in(entry, items) for entry in output]
    arrays = [array for found in by_entry for array in found]
    have_same_shapes = len({tuple(array.shape for array in found) for found in by_entry}) == 1
    # A tuple is a record of several outputs, unless it holds scalars of one type, as a ranking does.
    is_record = isinstance(output, tuple) and (len(set(map(type, output))) > 1 or any(array.ndim for array in arrays))
    return list(map(as_array, zip(*by_entry, strict=True))) if have_same_shapes and not is_record else arrays


def split_by_row(output: Any, rows: int) -> tuple[list[np.ndarray], float]:
    """Split a model's output for a batch into an array for each row.

    Of a tuple such as (logits, state), this takes the first entry. Of a dict, it takes the logits or the labels.

    Returns:
        The arrays, and their relative rounding error, which is 0 if they hold no floats.
    """
    if isinstance(output, tuple) and getattr(output[0], "ndim", 0) == 2 and len(output[0]) == rows:
        output = output[0]
    if isinstance(output, Mapping):
        keys = [key for key in ("logits", "label") if key in output][:1] or list(output)
        if len(keys) != 1:
            raise SettingError(
                f"predict returned a dict with the keys {keys}. Pass a function that returns only the one to test."
            )
        output = output[keys[0]]

    is_list = isinstance(output, list | tuple)
    # The array is a copy, since many small tensors that stay alive would fragment the memory.
    by_row = output if is_list else np.array(as_array(output), ndmin=1)
    if rows == 1 and len(by_row) != 1:  # the model squeezed its batch axis away
        by_row = [by_row]
    if len(by_row) != rows:
        raise SettingError(f"predict returned {len(by_row)} outputs for {rows} rows. Make it return one for each row.")

    arrays = [as_array(_top_label(entry)) for entry in by_row]
    floats = [array.ravel() for array in arrays if array.dtype.kind == "f"]
    precision = 0.0
    if floats:
        half_eps = _HALF_EPS.get(_type_name(by_row[0] if is_list else output))
        precision = half_eps or precision_of(np.concatenate(floats))
    return [array.reshape(()) if array.shape == (1,) else array for array in arrays], precision


def _top_label(output: Any) -> Any:
    """Take the label out of a Hugging Face pipeline's output for a row. Return any other output as it is."""
    if isinstance(output, list) and output and isinstance(output[0], Mapping) and {*output[0]} == {"label", "score"}:
        return max(output, key=lambda entry: entry["score"])["label"]
    if isinstance(output, Mapping) and "label" in output:
        return output["label"]
    if isinstance(output, Mapping) and "labels" in output:  # of zero-shot classification, with the best first
        return output["labels"][0]
    return output


def is_text(array: Any) -> bool:
    """Return True for a NumPy array that does not hold numbers."""
    return isinstance(array, np.ndarray) and array.dtype.kind not in "biufc"


def precision_of(values: Any) -> float:
    """Return the relative rounding error of a model's outputs.

    Their type may be wider than the one they were computed in, as after `tolist()`. So they count as float32 if most of
    their fractional values fit that type exactly.
    """
    array = as_array(values)
    fractions = array[array != array.round()]
    fits_float32 = 2 * (fractions == fractions.astype(np.float32)).sum() > len(fractions)
    return _HALF_EPS.get(_type_name(values), FLOAT32_EPS if fits_float32 else 2.0**-50)


def _type_name(values: Any) -> str:
    return str(getattr(values, "dtype", "")).removeprefix("torch.")
