"""Trying a model on its task before any training."""

from typing import Any

import psutil
import torch

from permlab.data import Splits
from permlab.errors import PermlabError, SettingError, describe
from permlab.limits import training_bytes
from permlab.nn import Predictor
from permlab.runs.plan import settings_of


@torch.no_grad()
def check_before_training(predictor: Predictor, splits: Splits, config: dict[str, Any]) -> None:
    """Fail now rather than after training: on memory, on a wrong shape, or on a row past a table."""
    if not any(weight.requires_grad for weight in predictor.parameters()):
        raise SettingError("model: it has no trainable weights. Keep its layers in attributes or an nn.ModuleList.")
    first = next(iter(splits.train(0)))
    if config["model"]["_target_"].startswith("permlab.") and not torch.cuda.is_available():
        lengths = first.valid.sum(1)
        lengths[0] = splits.spec.max_length  # the longest row comes in some batch
        needed = training_bytes(settings_of(config), int(lengths.sum()), int(lengths.square().sum()))
        if needed > (total := psutil.virtual_memory().total):
            raise SettingError(
                f"A step on rows of up to {int(lengths.max()):,} elements needs about {needed / 2**30:.0f} GB, "
                "and there "
                f"are {total / 2**30:.0f}: lower data.batch_size={first.rows}, the length or the model's size."
            )
    length = splits.spec.max_length
    longest = first.inputs[first.valid][:1].expand(1, length, *first.inputs.shape[2:]).clone()
    few = first.select(slice(3))
    try:
        predictor.eval()(few.inputs, few.valid)
        predictor(longest)
    except PermlabError:
        raise
    except Exception as error:
        raise SettingError(f"model: its forward(inputs, valid) failed ({describe(error)}). Mend its code.") from error
