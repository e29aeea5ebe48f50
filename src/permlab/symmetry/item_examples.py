"""Examples that are only ever reordered, for which a model may answer with texts and with the items themselves."""

import dataclasses
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor

from permlab.adapters.items import Items
from permlab.adapters.nested_outputs import tensors_in
from permlab.adapters.parts import Elements
from permlab.adapters.reordered import are_alike
from permlab.adapters.tensors import Named, Tensors
from permlab.errors import SettingError
from permlab.symmetry.example import Example

_TEXT_TYPE = torch.int32  # of the numbers that stand for texts


class Opaque(Example):
    """A call gets one row. `items` holds those of each row, unless a function of the user's moves them."""

    def __init__(self, elements: Elements) -> None:
        super().__init__(elements)
        self.items = [elements.items[row] for row in self.rows["row"]] if isinstance(elements, Items) else []
        self._objects = {
            id(item) for row in self.items if type(row) in (list, tuple) for item in row if not isinstance(item, Number)
        }
        self.texts: dict[str, int] = {}  # a number for each text that the model has answered with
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
        return self._tensors(output)

    def _tensors(self, output: Any) -> list[Tensor]:
        """Texts become numbers, as do items that are objects, and a list of like things becomes an axis."""
        if isinstance(output, np.ndarray) and output.dtype.kind in "OUS":
            output = output.tolist()
        if isinstance(output, set | frozenset):
            output = str(sorted(map(str, output)))
        if isinstance(output, str | bytes) or output is None or id(output) in self._objects:
            return [torch.tensor(self.texts.setdefault(str(output), len(self.texts)), dtype=_TEXT_TYPE)]
        if isinstance(output, Mapping):
            return [part for value in output.values() if value is not None for part in self._tensors(value)]
        if dataclasses.is_dataclass(output):
            return self._tensors({field.name: getattr(output, field.name) for field in dataclasses.fields(output)})
        if not isinstance(output, list | tuple):
            return tensors_in(output)
        parts = [self._tensors(each) for each in output]
        is_record = isinstance(output, tuple) and len({each.dtype for part in parts for each in part}) > 1
        if len({tuple(each.shape for each in part) for part in parts}) == 1 and not is_record:
            return [torch.stack(alike) for alike in zip(*parts, strict=True)]
        return [each for part in parts for each in part]

    def is_text(self, output: Tensor) -> bool:
        return bool(self.texts) and output.dtype == _TEXT_TYPE


def example_of(elements: Elements) -> Example:
    return Example(elements) if isinstance(elements, Tensors) else Opaque(elements)
