"""The shuffle test of a model that turns a row into a vector."""

from typing import Any

import numpy as np

from permlab.errors import PredictError, SettingError
from permlab.symmetry.outputs import FAINT
from permlab.symmetry.shuffle.orders import UsualOrders
from permlab.symmetry.shuffle.result import Reordering, ShuffleTest
from permlab.symmetry.shuffle.trials import Trials

_BEYOND_NOISE = 4  # how many times the model's own noise a change must be, to count as one


def measure_embeddings(trials: Trials, orders: UsualOrders) -> ShuffleTest:
    """Measure the cosines one row at a time, since the vectors may be long."""
    noise = None
    cosines = []
    has_changed = []
    sum_of_units: Any = 0.0
    sum_with_itself = 0.0
    for row, outputs in trials.measure(trials.queue, orders.of):
        vectors = np.array(outputs)
        if vectors.ndim != 2 or vectors.dtype.kind not in "biuf":
            raise SettingError(
                f'output="embedding" needs one vector for each row, and predict gave {vectors.dtype} of the shape '
                f"{vectors.shape[1:]}. If it has a vector for each token, pass a function that pools them."
            )
        if not np.isfinite(vectors).all():
            raise PredictError("predict gave NaN or an infinite value for some row or its reordering.")
        vectors = vectors.astype(np.float64)
        norms = np.linalg.norm(vectors, axis=1)
        units = vectors / np.where(norms, norms, 1)[:, None]
        distances = np.linalg.norm(vectors - vectors[0], axis=1) / (norms[0] or 1)
        if noise is None:  # the first row is asked about twice, in case the model draws random numbers
            again = next(trials.ask([(row, orders.of(row)[0])]), vectors[0])
            noise = float(np.linalg.norm(again - vectors[0]) / (norms[0] or 1))
        changed = distances > max(FAINT, 2 * trials.precision)
        cosines.append(np.where(changed, units @ units[0], 1))
        has_changed.append(changed & (distances > _BEYOND_NOISE * noise))
        sum_of_units += units[0]
        sum_with_itself += units[0] @ units[0]  # 1, or 0 for a vector of zeros
    count = len(cosines)
    if not count:
        raise trials.too_small_a_budget()

    # The squared length of the sum of unit vectors is the sum of the cosines of all pairs, each with itself too.
    between_rows = sum_of_units @ sum_of_units - sum_with_itself
    changed_by_order = np.mean(has_changed, 0)
    cosine_by_order = np.mean(cosines, 0)
    reorderings = []
    for name, columns in orders.kinds.items():
        changed_share = float(changed_by_order[columns].mean())
        similarity = float(cosine_by_order[columns].mean())
        reorderings.append(Reordering(name, changed_share, similarity=similarity))
    return ShuffleTest(
        output="embedding",
        rows=count,
        reorderings=reorderings,
        is_steady=(noise or 0) <= max(FAINT, 2 * trials.precision),
        similarity_between_rows=float(between_rows / (count * (count - 1))) if count > 1 else None,
    )
