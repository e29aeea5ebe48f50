import numpy as np
import pytest

from permlab.settings import PACKAGED


@pytest.fixture
def source():
    return np.random.default_rng(0)


@pytest.fixture
def few(lab):
    """Arguments for a panel of two learners of tokens and two of numbers."""
    kept = ("constant", "tokens_counts", "tokens_places", "numbers_values", "numbers_ends")
    for file in (PACKAGED / "panel").glob("*.yaml"):
        if file.stem not in kept:
            lab.write(f"few/panel/{file.name}", "")
    return {"config_dir": "few", "progress": False}
