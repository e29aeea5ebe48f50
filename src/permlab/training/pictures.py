"""Pictures of what a model's attention and PE do with one row.

They are drawn with Pillow, since a matplotlib figure would take a tenth as long as a small run.
"""

import functools
import io
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from permlab.nn import GridPositions, Predictor
from permlab.spec import Batch
from permlab.training.tracing import trace

_LONGEST, _MOST_HEADS, _MOST_LAYERS = 64, 8, 12
_LONGEST_ROW = 512
_BY_HEAD = {"down": "position of the query", "across": "position of the key", "each": "head"}


@torch.no_grad()
def pictures_of(predictor: Predictor, batch: Batch) -> dict[str, "Tiles"]:
    """By tag, for the first row."""
    row, which = batch.select(slice(1)), "one test row"
    can_cut = predictor.takes_valid and not any(isinstance(part, GridPositions) for part in predictor.modules())
    if can_cut and row.valid.shape[1] > _LONGEST_ROW:  # its weights would take more than the run did
        row = row.cut(_LONGEST_ROW)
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


_BLUE, _RED = np.array([8, 64, 140]), np.array([178, 25, 25])
_WIDTH, _LEFT, _LINE, _GAP = 330, 48, 17, 10  # pixels; one of TensorBoard's cards is about this wide


class Tiles(NamedTuple):
    png: bytes
    width: int
    height: int


def colours_of(shares: np.ndarray) -> np.ndarray:
    """For values from −1 to 1: red, through white, to blue."""
    ends = np.where(shares[..., None] > 0, _BLUE, _RED)
    return (255 - np.abs(shares)[..., None] * (255 - ends)).round().astype(np.uint8)


@functools.lru_cache(256)
def _lettering(text: str) -> Image.Image:
    font = _font()
    image = Image.new("RGB", (math.ceil(font.getlength(text)) + 1, _LINE - 1), "white")
    ImageDraw.Draw(image).text((0, 0), text, "black", font)
    return image


@functools.cache
def _font() -> Any:
    return ImageFont.load_default(12)


def tiles(matrices: np.ndarray, title: str, down: str, across: str, each: str | None = None) -> Tiles:
    """(count, rows, columns), in two columns. `each` says what one matrix is, such as a head."""
    count, rows, columns = matrices.shape
    matrices, per_line = np.nan_to_num(matrices, posinf=0, neginf=0), min(2, count)
    largest, side = float(np.abs(matrices).max()) or 1.0, (_WIDTH - _LEFT) // per_line - _GAP
    pitch = side + _LINE + 4
    bottom = _LINE + 4 + math.ceil(count / per_line) * pitch
    picture = Image.new("RGB", (_WIDTH, bottom + 5 * _LINE), "white")
    pen = ImageDraw.Draw(picture)

    def write(text: str, x: float, y: float, align: float = 0.0) -> None:
        lettering = _lettering(text)
        picture.paste(lettering, (int(x - align * lettering.width), int(y)))

    def paint(shares: np.ndarray, x: int, y: int, width: int, height: int) -> None:
        picture.paste(Image.fromarray(colours_of(shares)).resize((width, height), Image.Resampling.NEAREST), (x, y))
        pen.rectangle((x - 1, y - 1, x + width, y + height), outline="gray")

    write(title, 2, 2)
    for index, matrix in enumerate(matrices):
        line, column = divmod(index, per_line)
        x, y = _LEFT + column * (side + _GAP), 2 * _LINE + 4 + line * pitch
        write(f"{each} {index + 1}" if each else "", x + side / 2, y - _LINE, 0.5)
        paint(matrix / largest, x, y, side, side)
        if column == 0:
            write("0", x - 4, y, 1)
            write(str(rows - 1), x - 4, y + side - _LINE, 1)
        if index >= count - per_line:
            write("0", x, y + side + 2)
            write(str(columns - 1), x + side, y + side + 2, 1)
    label = _lettering(down).rotate(90, expand=True)
    picture.paste(label, (4, (bottom + 2 * _LINE - label.height) // 2))
    write(across, (_LEFT + _WIDTH - _GAP) / 2, bottom + _LINE - 2, 0.5)
    low, high, span = (
        -float(matrices.min() < 0),
        float(matrices.max() > 0 or matrices.min() == 0),
        _WIDTH - _LEFT - _GAP,
    )
    paint(np.linspace(low, high, span)[None], _LEFT, bottom + 2 * _LINE + 6, span, 12)
    for share in (0, 0.5, 1):
        write(f"{(low + share * (high - low)) * largest:.2g}", _LEFT + share * span, bottom + 3 * _LINE + 5, share)
    picture.save(png := io.BytesIO(), "PNG", compress_level=1)
    return Tiles(png.getvalue(), *picture.size)
