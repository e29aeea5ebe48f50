"""Contexts that change or watch what torch's functions do inside a model: their float types, and dropout."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

HALF_DTYPES = {torch.float16, torch.bfloat16}

_NARROW_DTYPES = {torch.float32, *HALF_DTYPES}
_NARROWING_METHODS = ("float", "half", "bfloat16")


class _Widening(TorchFunctionMode):
    """Replaces narrower float types by `dtype` in the arguments of torch's functions."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def _widen(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.to(self._dtype) if value.dtype in _NARROW_DTYPES else value
        if type(value) in (list, tuple):
            return type(value)(map(self._widen, value))
        return self._dtype if isinstance(value, torch.dtype) and value in _NARROW_DTYPES else value

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _NARROWING_METHODS:
            return args[0].to(self._dtype)
        keywords = {key: self._widen(value) for key, value in (kwargs or {}).items()}
        if name == "view":  # it takes a type to reinterpret the bits
            return func(*args, **keywords)
        is_in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        kept = int(is_in_place)  # a write must reach the tensor itself, and not a wider copy
        return func(*args[:kept], *self._widen(args[kept:]), **keywords)


@contextmanager
def computing_in(dtype: torch.dtype) -> Iterator[None]:
    """Make torch compute in `dtype` wherever a model asks for a narrower float type."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        with _Widening(dtype):
            yield
    finally:
        torch.set_default_dtype(before)


class Watching(TorchFunctionMode):
    """A context that passes each tensor that a torch function returns to `callback`, in a list of one."""

    def __init__(self, callback: Callable[[list[Tensor]], None]) -> None:
        super().__init__()
        self._callback = callback

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor):
            self._callback([result])
        return result


class WithoutDropout(TorchFunctionMode):
    """A context in which torch's dropout functions return their input unchanged."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if "dropout" in getattr(func, "__name__", "") and args:
            return args[0]
        if "dropout_p" in kwargs:  # as in scaled_dot_product_attention
            kwargs = kwargs | {"dropout_p": 0.0}
        return func(*args, **kwargs)


def zero_dropout_rates(root: nn.Module) -> None:
    """Set every dropout rate to 0. Torch's attention and RNNs apply theirs where `WithoutDropout` cannot reach."""
    for module in root.modules():
        for name, value in list(vars(module).items()):
            if "dropout" in name and type(value) is float:
                setattr(module, name, 0.0)
