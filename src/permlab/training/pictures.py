"""Pictures for TensorBoard: what a model's attention and PE do with one row.

The Time Series tab shrinks a picture to fit its card, so each has a card's size and keeps its letters' size.
"""

import io

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from permlab.nn import GridPositions, Predictor
from permlab.spec import Batch
from permlab.training.tracing import trace

CARD_WIDTH, CARD_HEIGHT = 327, 215  # pixels
_POINTS = 9  # of all letters: 12.5 pixels
_LONGEST, _MOST_HEADS, _MOST_LAYERS = 64, 4, 12
_LONGEST_ROW = 512
_BY_HEAD = "down: query 0 to {}; across: key"


@torch.no_grad()
def pictures_of(predictor: Predictor, batch: Batch) -> dict[str, bytes]:
    """PNG files by their tags, for the batch's first row."""
    row = batch.select(slice(1))
    can_cut = predictor.takes_valid and not any(isinstance(part, GridPositions) for part in predictor.modules())
    if can_cut and row.valid.shape[1] > _LONGEST_ROW:  # its weights would take more than the run did
        row = row.cut(_LONGEST_ROW)
    traced = trace(predictor, row.inputs, row.valid)
    pictures = {}
    if (added := traced.added()) is not None:
        pictures["pe/added_to_inputs"] = heat_maps(
            added[None], "What the PE adds to inputs", "down: position 0 to {}; across: column"
        )
    if traced.calls and (effect := traced.calls[0].effect_of_pe(_LONGEST)) is not None:
        pictures["pe/effect_on_scores"] = heat_maps(effect, "What the PE adds to scores", _BY_HEAD)
    for layer, call in enumerate(traced.calls[:_MOST_LAYERS], 1):
        pictures[f"attention/layer_{layer}"] = heat_maps(call.weights, "Attention for one test row", _BY_HEAD)
    return pictures


def heat_maps(heads: Tensor, title: str, axes_key: str) -> bytes:
    """The top left corner of the first matrices in `heads` (H, rows, columns), side by side and on one scale."""
    matrices = heads[:_MOST_HEADS, :_LONGEST, :_LONGEST].float().cpu().nan_to_num(posinf=0, neginf=0).numpy()
    largest = float(np.abs(matrices).max()) or 1.0
    gap = np.full((matrices.shape[1], 1 + matrices.shape[2] // 12), np.nan)
    mosaic = np.hstack([part for matrix in matrices for part in (gap, matrix)][1:])
    figure = Figure((CARD_WIDTH / 100, CARD_HEIGHT / 100), dpi=100)
    axes = figure.add_axes((0.01, 0.24, 0.98, 0.5), xticks=[], yticks=[], facecolor="black")
    axes.imshow(mosaic, "RdBu", vmin=-largest, vmax=largest, aspect="auto", interpolation="nearest")
    figure.text(0.01, 0.9, title, size=_POINTS, weight="bold")
    for index in range(len(matrices) if len(heads) > 1 else 0):
        figure.text((index + 0.5) / len(matrices), 0.77, f"head {index + 1}", size=_POINTS, ha="center")
    red = f"; dark red: {-largest:.2g}" if matrices.min() < 0 else ""
    axes_key = axes_key.format(matrices.shape[1] - 1)
    figure.text(0.01, 0.03, f"{axes_key}\nwhite: 0; dark blue: {largest:.2g}{red}", size=_POINTS)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100, pil_kwargs={"compress_level": 1})
    return png.getvalue()
