"""Examples that are only ever reordered, for which a model may answer with texts and with the items themselves."""

from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
from torch import Tensor

from permlab.errors import SettingError
from permlab.symmetry.audit.comparable import TEXT_TYPE, tensors_in
from permlab.symmetry.audit.example import Example
from permlab.symmetry.inputs.elements import Elements
from permlab.symmetry.inputs.items import Items
from permlab.symmetry.inputs.reordered import are_alike
from permlab.symmetry.inputs.tensors import Named, Tensors


class Opaque(Example):
    """A call gets one row. `items` holds those of each row, unless a function of the user's moves them."""

    def __init__(self, elements: Elements) -> None:
        super().__init__(elements)
        self.items: list[Any] = (
            list(map(elements.items_of, self.rows["row"].tolist())) if isinstance(elements, Items) else []
        )
        self._objects = {
            id(item) for row in self.items if type(row) in (list, tuple) for item in row if not isinstance(item, Number)
        }
        if self.items and all(are_alike(row[at], row[self.slots[0]]) for row in self.items for at in self.slots):
            raise SettingError("All items of the row are equal, so no order differs from another. Give other rows.")

    def shown(self, rows: Named) -> list[Any]:
        """The items as the model gets them."""
        own = self.items[self.rows["row"].tolist().index(int(rows["row"]))]
        return [own[source] for source in rows["order"][0].tolist()]

    def tensors_of(self, output: Any, rows: Named) -> list[Tensor]:
        has_rows = isinstance(output, list | tuple) or (isinstance(output, Tensor | np.ndarray) and output.ndim > 0)
        output = output[0] if self.items and has_rows and len(output) == 1 else output
        if self.items and isinstance(output, Mapping) and id(output) not in self._objects:
            is_by_item = all(isinstance(item, str | int) and item in output for item in self.shown(rows))
            # Other keys may come in the order of their scores.
            keys = self.shown(rows) if is_by_item else sorted(output, key=str)
            output = [output[key] for key in keys] if is_by_item else {key: output[key] for key in keys}
        return tensors_in("None" if output is None else output, self.texts, self._objects)

    def is_text(self, output: Tensor) -> bool:
        return bool(self.texts) and output.dtype == TEXT_TYPE


def example_of(elements: Elements) -> Example:
    return Example(elements) if isinstance(elements, Tensors) else Opaque(elements)
