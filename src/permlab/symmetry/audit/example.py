"""The user's example, and the probe rows that the audit makes from it.

The example's own rows are not enough, because equal tokens and max pooling hide many reorderings on any one row. So
the probe rows also hold shuffled copies of them and, where that is safe, random values from the same range.
"""

from collections.abc import Callable, Container, Mapping
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from permlab.errors import SettingError
from permlab.symmetry.groups import Group
from permlab.symmetry.inputs import names
from permlab.symmetry.inputs.elements import STAYS, Elements, sorted_within
from permlab.symmetry.inputs.items import Items, are_alike
from permlab.symmetry.inputs.tensors import NamedTensors, Tensors, gathered, take
from permlab.symmetry.outputs import arrays_in, as_array, is_text

_MAX_OWN_ROWS = 32
_MAX_OWN_TENSOR_ROWS = 4  # tensors need fewer, since random rows are added
_MIN_TOKENS = 8  # different ids to draw from
_TEXT_DTYPE = torch.int32  # of the numbers that stand for texts in an output


class Example:
    """The example as rows of tensors that the audit can reorder.

    An example that is not made of tensors is represented by two: the index of a row, and an order of its elements.
    `model_input` builds the real row from them. Such an example is only ever reordered, one row in each call.

    Attributes:
        tensors: The elements if the example is made of tensors, and otherwise None.
        width: The number of positions in the longest row, including padding.
        movable: The positions of that row that may move. A permutation reorders this list.
        length: The number of movable positions.
        real_positions: The movable positions, followed by those that stay and are not padding.
        part_of: For each movable position, the part of the row that its element may not leave.
        full_group: All the permutations that may be tried.
        rows: The example's tensors by name, each with the rows along axis 0.
        axes: For each tensor that is reordered, the axes that move. The first is the `main` input.
        own_rows: The indices of the rows that are used, which all have the layout of the longest.
        drawable: The names of the tensors that may get random values.
        items: For rows that are lists or texts, the elements of each of the `own_rows`.
        text_ids: A number for each text that the model has returned so far.
    """

    def __init__(self, elements: Elements) -> None:
        longest = elements.longest
        parts = elements.parts[longest]
        self.elements = elements
        self.tensors = tensors = elements if isinstance(elements, Tensors) else None
        self.has_batch = bool(tensors and tensors.layout.batch)

        self.width = width = len(parts)
        self.movable = movable = torch.tensor(np.flatnonzero(parts >= 0))
        self.length = len(movable)
        self.real_positions = torch.cat([movable, torch.tensor(np.flatnonzero(parts == STAYS))])
        self.part_of = part_of = parts[parts >= 0]
        blocks = tuple(tuple(np.flatnonzero(part_of == part).tolist()) for part in np.unique(part_of))
        self.full_group = Group(blocks, parts=blocks)
        if self.full_group.order == 1:
            raise SettingError(
                f"The audit uses the row with the most elements, which is row {longest}, but separators keep each of "
                "them in its position. Leave that row out, or pass separators=[]."
            )

        own_rows = [row for row, other in enumerate(elements.parts) if np.array_equal(other, parts)][:_MAX_OWN_ROWS]
        self.rows: NamedTensors
        self.axes: dict[str, tuple[int, ...]]
        self.drawable: list[str] = []
        if tensors:
            self.rows = rows = tensors.rows
            self.axes = axes = tensors.layout.axes
            unmoved = [values for name, values in rows.items() if name not in axes]
            own_rows = [row for row in own_rows if all(values[row].equal(values[longest]) for values in unmoved)]
            own_rows = own_rows[:_MAX_OWN_TENSOR_ROWS] or [longest]
            self.drawable = [name for name in axes if _is_drawable(tensors, name)]
        else:
            count = len(elements.parts)
            self.rows = {"order": torch.arange(width).expand(count, width), "row": torch.arange(count)}
            self.axes = {"order": (1,)}
        self.main = next(iter(self.axes))
        self.own_rows = own_rows

        self.items: dict[int, Any] = (
            {row: elements.items_of(row) for row in own_rows} if isinstance(elements, Items) else {}
        )
        item_rows = self.items.values()
        if item_rows and all(are_alike(row[at], row[movable[0]]) for row in item_rows for at in movable):
            raise SettingError("All items of the row are equal, so no order differs from another. Give other rows.")
        self.text_ids: dict[str, int] = {}
        self._item_ids: set[int] = set()  # to recognise an item that the model returns as its answer
        for row in item_rows:
            if type(row) in (list, tuple):
                self._item_ids.update(id(item) for item in row if not isinstance(item, Number))

    @property
    def description(self) -> str:
        """What the audit reorders, as the report says it."""
        text = f"{self.length} {self.elements.things}"
        count = len(self.elements.parts)
        if not self.tensors and count > 1:
            text += f" of {len(self.own_rows)} of the {count} rows, the longest"
        return text

    def full_orders(self, orders: Tensor) -> Tensor:
        """Extend permutations of the movable positions (rows, length) to all positions (rows, width)."""
        full = torch.arange(self.width).repeat(len(orders), 1)
        full[:, self.movable] = self.movable[orders]
        return full

    def reordered(self, rows: NamedTensors, orders: Tensor) -> NamedTensors:
        """Return `rows` with the movable elements of row k in the order `orders[k]`."""
        return gathered(rows, self.full_orders(orders), self.axes)

    def model_input(self, rows: NamedTensors) -> Any:
        """Return `rows` in the form that the model takes."""
        if self.tensors:
            return self.tensors.batch_of(rows)
        return self.elements.batch(rows["row"].tolist(), list(rows["order"].numpy()))

    def shown_items(self, rows: NamedTensors) -> list[Any]:
        """Return the items of a single row, in the order in which the model gets them."""
        items = self.items[int(rows["row"])]
        return [items[position] for position in rows["order"][0].tolist()]

    def output_tensors(self, output: Any, rows: NamedTensors) -> list[Tensor]:
        """Convert what the model returned for `rows` to a list of tensors."""
        if self.items:
            output = self._single_answer(output, rows)
        if output is None and not self.tensors:
            output = "None"
        return tensors_in(output, self.text_ids, self._item_ids)

    def _single_answer(self, output: Any, rows: NamedTensors) -> Any:
        """Unwrap a batch of one answer, and put the values of a dict in an order that can be compared."""
        is_batch = isinstance(output, list | tuple) or (isinstance(output, Tensor | np.ndarray) and output.ndim)
        if is_batch and len(output) == 1:
            (output,) = output
        if not isinstance(output, Mapping) or id(output) in self._item_ids:
            return output
        items = self.shown_items(rows)
        if all(isinstance(item, str | int) and item in output for item in items):
            return [output[item] for item in items]
        return {key: output[key] for key in sorted(output, key=str)}  # the model may have sorted the keys by score

    def holds_texts(self, output: Tensor) -> bool:
        """Return True if the numbers in this output tensor stand for texts."""
        return bool(self.text_ids) and output.dtype == _TEXT_DTYPE

    def shuffled_rows(self, count: int, generator: Generator) -> NamedTensors:
        """Return `count` rows: the example's own as they are, and then shuffled copies of them."""
        keys = torch.rand(count, self.length, generator=generator)
        orders = torch.tensor(sorted_within(self.part_of, keys.numpy()))
        orders[: len(self.own_rows)] = torch.arange(self.length)
        return self.reordered(take(self.rows, np.resize(self.own_rows, count).tolist()), orders)

    def random_rows(
        self, shuffled: NamedTensors, generator: Generator, accepts: Callable[[NamedTensors], Any]
    ) -> NamedTensors | None:
        """Return the `shuffled` rows with random values in all but the example's own, or None if none may be drawn.

        `accepts(rows)` is true if the model takes these rows without an error.
        """
        tensors = self.tensors
        if not tensors:
            return None
        movable = self.movable
        if np.isin(as_array(tensors.items_of(tensors.longest)[movable]), tensors.special).any():
            return None  # special tokens move, and random rows would lack them
        reserved = [*tensors.special, *(tensors.options.separators or ())]
        if tensors.pad is not None:
            reserved.append(tensors.pad)

        first = len(self.own_rows)
        may_move = torch.tensor(np.stack(tensors.parts) >= 0)
        rows = dict(shuffled)
        for name in self.drawable:
            rows[name] = probes = rows[name].clone()
            values = self.rows[name].cpu()[may_move]
            shape = (len(probes) - first, self.length, *values.shape[1:])
            is_main = name == self.main
            if values.is_floating_point():
                values = values.double().nan_to_num(0, 0, 0)
                low = values.amin(0)
                spread = values.amax(0) - low
                if is_main and not spread.any():
                    spread = low.abs().clamp(min=1)
                drawn = low + spread * torch.rand(shape, generator=generator, dtype=torch.float64)
            else:
                # Where an element has several ids, no single one of them marks it as special or as padding.
                excluded = torch.tensor(reserved if is_main and values.ndim == 1 else [])
                if len(excluded):
                    values = values[~torch.isin(values, excluded)]
                low, high = values.long().aminmax(dim=0)
                if is_main and values.dtype != torch.bool and (high - low).max() < _MIN_TOKENS - 1:
                    low, high = self._wider_range(rows, low, high, accepts)
                drawn = low + (torch.rand(shape, generator=generator) * (high - low + 1)).long()
                drawn[torch.isin(drawn, excluded)] = int(values.flatten()[0])
            # A model that tests for sortedness reacts only to a sorted row, which is rarely drawn.
            drawn[0] = drawn[0].sort(0).values
            probes[first:, movable] = drawn.to(probes)
        return rows

    def _wider_range(
        self, rows: NamedTensors, low: Tensor, high: Tensor, accepts: Callable[[NamedTensors], Any]
    ) -> tuple[Tensor, Tensor]:
        """Widen the range of token ids of a repetitive example, as far as the model accepts the new ids."""
        tokens = rows[self.main].clone()

        def accepts_token(token: Tensor) -> Any:
            tokens[:, self.movable] = token.to(tokens)
            return accepts(rows | {self.main: tokens})

        lower = (low - _MIN_TOKENS).clamp(min=0)
        if (low > 0).any() and accepts_token(lower):
            low = lower
        # On a GPU, an id beyond the embedding table ends the process, so only the smallest step is tried there.
        for span in (_MIN_TOKENS - 1, 3, 1) if tokens.is_cpu else (1,):
            higher = torch.maximum(high, low + span)
            if (high - low).max() < span and accepts_token(higher):
                return low, higher
        return low, high


def _is_drawable(tensors: Tensors, name: str) -> bool:
    """Return False for labels, flags, complex values, and a matrix over pairs, which may have to be symmetric."""
    layout = tensors.layout
    values = tensors.rows[name]
    if values.is_complex():
        return False

    is_labels = name != layout.main and names.is_labels(name, values)
    return not (is_labels or names.is_mask(name, values) or name in tensors.segments or len(layout.axes[name]) > 1)


def tensors_in(output: Any, text_ids: dict[str, int], item_ids: Container[int] = ()) -> list[Tensor]:
    """Return the non-empty arrays in a nested output as tensors.

    Each text becomes its number in `text_ids`, to which new texts are added. An object whose `id` is in `item_ids`
    counts as a text.
    """
    tensors = []
    for array in arrays_in(output, item_ids):
        if is_text(array):
            numbers = [text_ids.setdefault(str(text), len(text_ids)) for text in array.flat]
            array = torch.tensor(numbers, dtype=_TEXT_DTYPE).view(array.shape)
        elif isinstance(array, np.ndarray):
            array = torch.from_numpy(array.copy())
        if array.numel():
            tensors.append(array)
    return tensors
