"""What to say of a loss that is not finite."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from permlab.errors import PermlabError
from permlab.symmetry.torch_modes import Watching


def diverged(what: str, loss: float, steps: int, first_gradient_is_nan: bool) -> PermlabError:
    if steps == 0 or first_gradient_is_nan:
        part = "first gradient" if first_gradient_is_nan else "loss"
        advice = f"The {part} was not finite before any training, so the cause is in the model or the data."
    else:
        advice = "Lower optimizer.lr or set trainer.gradient_clip_val=1."
    further = "" if torch.is_anomaly_enabled() else " To find it, add debug=default."
    return PermlabError(f"{what} is {'NaN' if math.isnan(loss) else loss}. {advice}{further}")


def raise_at_first_nan(forward: Callable[[], object]) -> None:
    """Anomaly detection watches only the backward pass, where a NaN of the forward pass first shows in the loss."""

    def check(results: list[Tensor]) -> None:
        if any(each.is_floating_point() and each.isnan().any() for each in results):
            raise FloatingPointError("This is the first operation that gave NaN.")

    if torch.is_anomaly_enabled():
        with Watching(check):
            forward()
