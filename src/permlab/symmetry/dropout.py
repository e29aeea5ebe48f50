"""Training mode without dropout."""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode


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
