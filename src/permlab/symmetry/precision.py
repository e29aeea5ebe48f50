"""Running a model in float64 even where its own code asks for less."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_NARROW_TYPES = (torch.float32, torch.float16, torch.bfloat16)
_NARROWING_METHODS = ("float", "half", "bfloat16")


def _widen(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.double() if value.dtype in _NARROW_TYPES else value
    if type(value) in (list, tuple):
        return type(value)(map(_widen, value))
    return torch.float64 if isinstance(value, torch.dtype) and value in _NARROW_TYPES else value


class _Widening(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _NARROWING_METHODS:
            return args[0].double()
        # `view` takes a type to reinterpret bits, and a write must reach the tensor itself, not a copy.
        writes = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        kept = len(args) if name == "view" else int(writes)
        return func(*args[:kept], *_widen(args[kept:]), **{key: _widen(each) for key, each in (kwargs or {}).items()})


@contextmanager
def in_float64() -> Iterator[None]:
    """Within it, torch computes in float64 whatever type is asked for."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Widening():
            yield
    finally:
        torch.set_default_dtype(before)
