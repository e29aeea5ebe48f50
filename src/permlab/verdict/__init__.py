"""Test whether order matters in a dataset, by comparing learners that are blind to order with learners that use it.

Start reading at `asking.ask`. Nothing in this package needs torch.
"""

import lazy_loader

# The public names are in __init__.pyi. Each is imported on first use, since scikit-learn takes a second to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
