"""Tasks, and what a task of your own builds on."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported on first use, since reading a file needs no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
