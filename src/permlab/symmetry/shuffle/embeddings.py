"""The shuffle test of a model that turns a row into a vector."""

from typing import Any

import numpy as np

from permlab.errors import PredictError, SettingError
from permlab.symmetry.outputs import FLOAT32_NOISE
from permlab.symmetry.shuffle.findings import Reordering
from permlab.symmetry.shuffle.result import ShuffleTest
from permlab.symmetry.shuffle.runner import ModelRunner

_NOISE_FACTOR = 4  # a vector has changed if it moved this many times further than the model's own noise moves it


def measure_embeddings(runner: ModelRunner) -> ShuffleTest:
    """Compare each row's vector with those of its reorderings. Vectors may be long, so they are not kept."""
    noise = None
    cosines = []
    has_changed = []
    sum_of_unit_vectors: Any = 0.0
    sum_of_own_cosines = 0.0
    for row, outputs in runner.outputs_by_row(runner.queue, runner.standard_orders):
        vectors = _checked(np.array(outputs))
        original = vectors[0]
        norms = np.linalg.norm(vectors, axis=1)
        norms[norms == 0] = 1
        unit_vectors = vectors / norms[:, None]
        unit_original = unit_vectors[0]
        distances = np.linalg.norm(vectors - original, axis=1) / norms[0]
        if noise is None:  # ask about the first row again, in case the model draws random numbers
            repeated = next(runner.outputs([(row, runner.standard_orders(row)[0])]), original)
            noise = np.linalg.norm(repeated - original) / norms[0]

        rounding = max(FLOAT32_NOISE, 2 * runner.precision)
        is_steady = bool(noise <= rounding)
        cosines.append(np.where(distances > rounding, unit_vectors @ unit_original, 1))
        has_changed.append(distances > max(rounding, _NOISE_FACTOR * noise))
        sum_of_unit_vectors += unit_original
        sum_of_own_cosines += unit_original @ unit_original  # 1, or 0 for a vector of zeros
    count = len(cosines)
    if not count:
        raise runner.budget_error()

    # The squared length of a sum of unit vectors is the sum of the cosines of all pairs, including each with itself.
    sum_between_rows = sum_of_unit_vectors @ sum_of_unit_vectors - sum_of_own_cosines
    changed_by_order = np.mean(has_changed, 0)
    cosine_by_order = np.mean(cosines, 0)
    reorderings = [
        Reordering(name, float(changed_by_order[kind].mean()), similarity=float(cosine_by_order[kind].mean()))
        for name, kind in runner.kinds.items()
    ]
    return ShuffleTest(
        output="embedding",
        rows=count,
        reorderings=reorderings,
        is_steady=is_steady,
        similarity_between_rows=float(sum_between_rows / (count * (count - 1))) if count > 1 else None,
    )


def _checked(vectors: np.ndarray) -> np.ndarray:
    """Return one row's outputs (orders, features) as float64, and refuse outputs of any other form."""
    if vectors.ndim != 2 or vectors.dtype.kind not in "biuf":
        raise SettingError(
            f'output="embedding" needs one vector for each row, but predict returned {vectors.dtype} of the shape '
            f"{vectors.shape[1:]}. If the model has a vector for each token, pass a function that pools them."
        )
    if not np.isfinite(vectors).all():
        raise PredictError("predict returned NaN or an infinite value for some row or its reordering.")
    return vectors.astype(np.float64)
