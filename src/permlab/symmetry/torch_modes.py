"""Changing or watching what torch's functions do within a model: the types that they compute in, and dropout."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

HALF_TYPES = (torch.float16, torch.bfloat16)

_NARROW_TYPES = (torch.float32, *HALF_TYPES)
_NARROWING_METHODS = ("float", "half", "bfloat16")


class _Widening(TorchFunctionMode):
    def __init__(self, wide: torch.dtype) -> None:
        super().__init__()
        self._wide = wide

    def _widen(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.to(self._wide) if value.dtype in _NARROW_TYPES else value
        if type(value) in (list, tuple):
            return type(value)(map(self._widen, value))
        return self._wide if isinstance(value, torch.dtype) and value in _NARROW_TYPES else value

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _NARROWING_METHODS:
            return args[0].to(self._wide)
        # `view` takes a type to reinterpret bits, and a write must reach the tensor itself, not a copy.
        writes = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        kept = len(args) if name == "view" else int(writes)
        keywords = {key: self._widen(each) for key, each in (kwargs or {}).items()}
        return func(*args[:kept], *self._widen(args[kept:]), **keywords)


@contextmanager
def widened(wide: torch.dtype) -> Iterator[None]:
    """Within it, torch computes in that type where a narrower one is asked for."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(wide)
    try:
        with _Widening(wide):
            yield
    finally:
        torch.set_default_dtype(before)


class Watching(TorchFunctionMode):
    """Within it, `notice` gets each tensor that a function of torch returns."""

    def __init__(self, notice: Callable[[list[Tensor]], None]) -> None:
        super().__init__()
        self._notice = notice

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self._notice([result] if isinstance(result, Tensor) else [])
        return result


class WithoutDropout(TorchFunctionMode):
    """Within it, torch's dropout functions return their input."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if "dropout" in getattr(func, "__name__", "") and args:
            return args[0]
        return func(*args, **(kwargs | {"dropout_p": 0.0} if "dropout_p" in kwargs else kwargs))


def zero_dropout_rates(root: nn.Module) -> None:
    """For layers that apply dropout inside one fused call, such as torch's attention and RNNs."""
    for module in root.modules():
        for name, value in list(vars(module).items()):
            if "dropout" in name and type(value) is float:
                setattr(module, name, 0.0)
