"""Public names that are imported on first use, since torch and Lightning take seconds."""

import random
from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_names(package: str, homes: dict[str, list[str]]) -> Callable[[str], Any]:
    """A package's `__getattr__`. `homes` lists the names of each of its modules; under "" stand subpackages."""
    home_of = {name: home for home, names in homes.items() for name in names}

    def find(name: str) -> Any:
        if name not in home_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        state = random.getstate()  # importing rich draws a number
        module = import_module(f"{package}.{home_of[name] or name}")
        random.setstate(state)
        return getattr(module, name) if home_of[name] else module

    return find
