"""Shortcuts that a model takes only when it runs eagerly, so that it can also be exported and compiled."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

_Value = TypeVar("_Value")


def is_known_true(flags: Tensor) -> bool:
    """Return True if all `flags` are true, and always False while the model is exported or compiled.

    Use it only to take a shortcut, or to refuse bad input. The branch for False must be right for all values.
    """
    return not torch.compiler.is_compiling() and bool(flags.all())


def is_known_on_cpu(flags: Tensor) -> bool:
    """Like `is_known_true`, for a small shortcut. On a GPU, waiting for the values would cost more than it saves."""
    return flags.is_cpu and is_known_true(flags)


class cached_if_eager(Generic[_Value]):
    """A `functools.cached_property`, without the lock that torch.compile cannot trace in Python 3.11."""

    def __init__(self, method: Callable[[Any], _Value]) -> None:
        self._method = method
        self.__doc__ = method.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value = self._method(instance)
        if not torch.compiler.is_compiling():
            vars(instance)[self._method.__name__] = value
        return value
