"""Matrices as a picture that holds its own axes and key, since TensorBoard may show no description.

It is drawn with Pillow: a matplotlib figure would take a tenth as long as a small run.
"""

import functools
import io
import math
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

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
