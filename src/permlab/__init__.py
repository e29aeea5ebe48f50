"""Does order matter to my task, and can my model see it?"""

import random
from typing import Any

import lazy_loader

__version__ = "2.0.0"

# The public names are in __init__.pyi. Each is imported on first use, since torch and Lightning take seconds.
_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    state = random.getstate()  # importing rich draws a number from the caller's generator
    found = _import_name(name)
    random.setstate(state)
    return found
