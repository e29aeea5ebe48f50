"""Does order matter in these data? The best blind learner against the best aware one, with no torch."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported on first use, since scikit-learn takes a second to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
