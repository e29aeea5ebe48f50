"""A LightningModule, a LightningDataModule, metrics, a loss and learning rate schedules that work under any Trainer."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported on first use, so that `permlab.load` does not import Lightning.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
