"""The page of `permlab demo`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from permlab.report.pages import render

_BLUE, _RED = np.array([8, 64, 140]), np.array([178, 24, 43])


class Matrix(NamedTuple):
    """A matrix as coloured squares: blue above zero, red below."""

    title: str
    rows: Sequence[int]
    columns: Sequence[int] | None
    colours: list[list[str]]
    values: np.ndarray


def grids(*matrices: tuple[str, np.ndarray, Sequence[int], Sequence[int] | None]) -> list[Matrix]:
    """Each is (title, values, the rows' numbers, the columns' numbers). They share one scale."""
    largest = max(np.abs(values).max() for _, values, _, _ in matrices)

    def colour(value: float) -> str:
        mixed = 255 - abs(value) / largest * (255 - (_BLUE if value > 0 else _RED))
        return "#" + mixed.round().astype(np.uint8).tobytes().hex()

    return [
        Matrix(title, rows, columns, [list(map(colour, line)) for line in values], values)
        for title, values, rows, columns in matrices
    ]


def demo_page(numbers: dict[str, Any]) -> str:
    return render("demo.html", grids=grids, places=range(len(numbers["permutation"])), **numbers)
