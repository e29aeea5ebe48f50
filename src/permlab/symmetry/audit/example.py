"""An example as the audit varies it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from permlab.symmetry.audit.comparable import tensors_in
from permlab.symmetry.inputs import names
from permlab.symmetry.inputs.elements import STAYS, Elements
from permlab.symmetry.inputs.tensors import Named, Tensors, gathered

_MOST_ROWS = 32


class Example:
    """Reorderings act on `slots`, the positions of the longest row that may move. Those that are `pinned` stay.

    Tensors get random values and other lengths too. Anything else is opaque, and has a stand-in: a row's number and an
    order, from which each call's input is made.
    """

    def __init__(self, elements: Elements) -> None:
        self.elements, self.longest = elements, elements.longest
        parts = elements.parts[self.longest]
        self.width = len(parts)
        self.slots, self.pinned = (torch.tensor(np.flatnonzero(each)) for each in (parts >= 0, parts == STAYS))
        self.part_of = parts[parts >= 0]  # for each slot
        self.own_rows = [row for row, each in enumerate(elements.parts) if np.array_equal(each, parts)][:_MOST_ROWS]
        self.tensors = elements if isinstance(elements, Tensors) else None
        self.texts: dict[str, int] = {}  # a number for each text that the model has answered with
        self.drawn: list[str] = []  # only these may get random values: a matrix over pairs may have to be symmetric
        if self.tensors:
            self._take(self.tensors)
        else:
            self._stand_in()
        self.main = next(iter(self.axes))

    def _stand_in(self) -> None:
        count = len(self.own_rows)
        self.rows: Named = {"order": torch.arange(self.width).repeat(count, 1), "row": torch.tensor(self.own_rows)}
        self.axes: dict[str, tuple[int, ...]] = {"order": (1,)}
        self.own_rows, self.longest = list(range(count)), 0

    def _take(self, tensors: Tensors) -> None:
        self.rows, self.axes = tensors.rows, tensors.layout.axes
        still = [value for name, value in self.rows.items() if name not in self.axes]
        alike = [row for row in self.own_rows if all(value[row].equal(value[self.longest]) for value in still)]
        self.own_rows = alike[:4] or [self.longest]
        for name, axes in self.axes.items():
            are_labels = name != tensors.layout.main and names.is_labels(name, self.rows[name])
            are_flags = names.is_mask(name, self.rows[name]) or name in tensors.segments
            if len(axes) == 1 and not are_labels and not are_flags:
                self.drawn.append(name)

    @property
    def has_batch(self) -> bool:
        return bool(self.tensors and self.tensors.layout.batch)

    def batch(self, rows: Named) -> Any:
        """What gives `rows` to the model."""
        if self.tensors:
            return self.tensors.batch_of(rows)
        return self.elements.batch(rows["row"].tolist(), list(rows["order"].numpy()))

    def tensors_of(self, output: Any, rows: Named) -> list[Tensor]:
        """What the model returned for `rows`, as tensors."""
        return tensors_in(output, self.texts)

    def whole(self, orders: Tensor) -> Tensor:
        """Reorderings of the slots (rows, slots) as reorderings of all positions (rows, width)."""
        index = torch.arange(self.width).repeat(len(orders), 1)
        index[:, self.slots] = self.slots[orders]
        return index

    def rearranged(self, rows: Named, orders: Tensor) -> Named:
        """`rows` where slot s of row k holds what was in slot `orders[k, s]`."""
        return gathered(rows, self.whole(orders), self.axes)

    @property
    def moved(self) -> str:
        """What the audit reorders, for people."""
        count = len(self.elements.parts)
        which = "" if self.tensors or count == 1 else f" of {len(self.own_rows)} of the {count} rows, the longest"
        return f"{len(self.slots)} {self.elements.things}{which}"
