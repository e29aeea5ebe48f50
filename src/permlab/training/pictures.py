"""Pictures of what a model's attention and PE do with one row."""

import numpy as np
import torch
from torch import Tensor

from permlab.nn import GridPositions, Predictor
from permlab.spec import Batch
from permlab.training.tiles import Tiles, tiles
from permlab.training.tracing import trace

_LONGEST, _MOST_HEADS, _MOST_LAYERS = 64, 8, 12
_LONGEST_ROW = 512
_BY_HEAD = {"down": "position of the query", "across": "position of the key", "each": "head"}


@torch.no_grad()
def pictures_of(predictor: Predictor, batch: Batch) -> dict[str, Tiles]:
    """By tag, for the first row."""
    row, which = batch.select(slice(1)), "one test row"
    can_cut = predictor.takes_valid and not any(isinstance(part, GridPositions) for part in predictor.modules())
    if can_cut and row.valid.shape[1] > _LONGEST_ROW:  # its weights would take more than the run did
        row = row._replace(inputs=row.inputs[:, :_LONGEST_ROW], valid=row.valid[:, :_LONGEST_ROW])
        which = f"a test row cut to {_LONGEST_ROW}"
    traced, pictures = trace(predictor, row.inputs, row.valid), {}
    if (added := traced.added()) is not None:
        corner = _plain(added[None, :_LONGEST, :_LONGEST])
        pictures["pe/added_to_inputs"] = tiles(corner, "What the PE adds to the inputs", "position", "column")
    if traced.calls and (effect := traced.calls[0].effect_of_pe(_LONGEST)) is not None:
        title = "What the PE adds to the scores of equal elements"
        pictures["pe/effect_on_scores"] = tiles(_plain(effect[:_MOST_HEADS]), title, **_BY_HEAD)
    for index, call in enumerate(traced.calls[:_MOST_LAYERS], 1):
        heads = _plain(call.weights[:_MOST_HEADS, :_LONGEST, :_LONGEST])
        pictures[f"attention/layer_{index}"] = tiles(heads, f"Attention weights for {which}", **_BY_HEAD)
    return pictures


def _plain(values: Tensor) -> np.ndarray:
    return values.float().cpu().numpy()
