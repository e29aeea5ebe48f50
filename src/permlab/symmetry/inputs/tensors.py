"""Examples that are tensors, arrays, numeric DataFrames or dicts of those, and the special tokens in rows of ids."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from permlab.symmetry.inputs import names
from permlab.symmetry.inputs.elements import PADDING, STAYS, Elements, Options, movable_positions
from permlab.symmetry.inputs.items import in_form_of
from permlab.symmetry.inputs.layout import AxesByInput, layout_of
from permlab.symmetry.inputs.padding import Padding, padding_in
from permlab.symmetry.outputs import as_array

NamedTensors = dict[str, Tensor]  # inputs by name, each with its axes in the order (rows, *the axes that move, ...)

_MAX_CHANNELS = 4
_ONLY_INPUT = "inputs"  # the name of an example that is not a dict

# The configs of these models do not name their special tokens.
_BERT_CLS = 101
_BERT_SEP = 102
_XLNET_SPECIAL_IDS = (3, 4)

_ROWS_TO_TRUST_ONE_END = 4  # fewer rows may share their first or last token by chance
_MOST_ROWS_TO_SCAN = 1000


class Tensors(Elements):
    """An example of tensors or arrays, whose rows can be reordered and shortened.

    Args:
        example: One (batch, length, ...) tensor, array or DataFrame, or a dict of the model's inputs.
        options: The caller's options.
        modules: The model's torch modules. Their configs name its special tokens, and say whether it has a decoder.

    Attributes:
        layout: The role of each input.
        rows: The inputs that have rows, with the batch axis first and the moving axes next.
        pad: The value that pads the main input, if it is known.
        segments: The name of the input that numbers the texts of a pair, in a list that may be empty.
        special: The ids of the special tokens.
    """

    def __init__(self, example: Any, options: Options, modules: Sequence[nn.Module]) -> None:
        options.refuse_all_but("arrays or a dict of them", "axes", "mask", "pad", "separators")
        layers: list[Any] = [layer for module in modules for layer in module.modules()]
        configs = [layer.config for layer in layers if hasattr(getattr(layer, "config", None), "is_encoder_decoder")]
        has_decoder = any(config.is_encoder_decoder for config in configs) if configs else None
        if any(isinstance(layer, nn.TransformerDecoderLayer) for layer in layers):
            has_decoder = True

        self.options = options
        self._is_dict = isinstance(example, Mapping)
        self._given = dict(example) if self._is_dict else {_ONLY_INPUT: example}
        tensors = _as_tensors(self._given, options.mask)
        self.layout = layout = layout_of(tensors, options, has_decoder)
        with_rows = layout.batch or [*layout.axes, *layout.masks]
        self.rows: NamedTensors = {name: self._batch_first(name, tensors[name]) for name in with_rows}

        main = as_array(self.rows[layout.main])
        padding = self._padding(main)
        real = padding.real
        self.question = padding.question
        self.pad = padding.value
        holds_integers = main.dtype.kind in "iu"
        if configs and holds_integers and self.pad is None:
            self.pad = getattr(configs[0], "pad_token_id", None)

        self.segments, starts_segment = self._segments(real)
        self.special: list[int] = []
        guessed = False
        if holds_integers and main.ndim == 2 and real.any():
            self.special, guessed = _special_ids(main, real, starts_segment, configs, layout.main == "input_ids")
        separators = self.special if options.separators is None else list(options.separators)
        stays = np.isin(main, separators) if main.ndim == 2 else np.zeros_like(real)
        parts = np.where(real, np.where(stays, STAYS, np.cumsum(stays | starts_segment, 1)), PADDING)
        moving = [_describe_axes(name, axes, tensors[name]) for name, axes in layout.axes.items()]
        super().__init__(parts, self._reordered_row, "positions along " + ", with ".join(moving))

        if stays.any():
            self.held.append(f"the special tokens {separators}")
        self.held += padding.held
        for name in tensors:
            if name not in layout.axes:
                self.held.append(f"{name}, which marks the padding" if name in layout.masks else name)
        if guessed and options.separators is None:
            self.notes.append(
                "The tokens that all rows share at their ends were taken for special tokens. If they are not, list "
                "the special tokens in separators=."
            )
        if options.axes is None and main.ndim > 2 and (main.ndim > 3 or _seem_channels(*main.shape[1:])):
            self.channels_question = (
                f"{layout.main} has the shape {main.shape}, so axis 1 may hold channels. Say axes=1 or axes=2. For the "
                "patches of an image, pass reorder=permlab.reorder.patches(16)."
            )

    def _leading_axes(self, name: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return where an input has its batch axis and moving axes: as it was given, and in `rows`."""
        axes = self.layout.axes.get(name, ())
        if self.layout.batch:
            axes = (self.layout.batch[name], *axes)
        return axes, tuple(range(len(axes)))

    def _batch_first(self, name: str, value: Tensor) -> Tensor:
        value = value.movedim(*self._leading_axes(name))
        return value if self.layout.batch else value[None]

    def _padding(self, main: np.ndarray) -> Padding:
        for mask in self.layout.masks.values():  # they all agree
            return Padding(mask.real)
        options = self.options
        is_plain_batch = self.layout.batch and not isinstance(options.axes, dict)
        if options.pad == "auto" and not is_plain_batch:
            options = options._replace(pad=None)
        return padding_in(main, options)

    def _segments(self, real: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Find the input that numbers a row's texts in rising order, and the positions where a new text starts."""
        separators = self.options.separators
        are_parts_wanted = separators is None or len(separators)
        for name in self.layout.axes:
            if are_parts_wanted and names.is_segments(name, self.rows[name]):
                steps = np.diff(as_array(self.rows[name]).astype(int)) * (real[:, 1:] & real[:, :-1])
                if (steps >= 0).all():
                    return [name], np.insert(steps > 0, 0, False, 1)
        return [], np.zeros_like(real)

    def items_of(self, row: int) -> Any:
        return self.rows[self.layout.main][row]

    def _reordered_row(self, row: int, order: list[int]) -> Any:
        """Return one row of the main input, for showing it to the user."""
        main = self.layout.main
        values = self.items_of(row)[order].movedim(0, max(0, self.layout.axes[main][0] - 1))
        return values if isinstance(self._given[main], Tensor) else values.numpy()

    def batch(self, rows: Sequence[int], orders: Sequence[np.ndarray]) -> Any:
        return self.batch_of(gathered(take(self.rows, list(rows)), torch.tensor(np.stack(orders)), self.layout.axes))

    def batch_of(self, rows: NamedTensors) -> Any:
        """Convert `rows` to the model's input, with the types and the order of axes that the example had."""
        inputs = dict(self._given)
        for name, value in rows.items():
            given_axes, leading_axes = self._leading_axes(name)
            value = value if self.layout.batch else value[0]
            inputs[name] = _as_type_of(inputs[name], value.movedim(leading_axes, given_axes).contiguous())
        return inputs if self._is_dict else inputs[_ONLY_INPUT]

    def cut(self, rows: NamedTensors, kept: Tensor) -> NamedTensors:
        """Return `rows` with only the positions that `kept` lists."""
        layout = self.layout
        axes = dict(layout.axes)
        for name, value in rows.items():
            if names.is_positions(name, value) and value.shape[1:2] == (layout.width,):
                axes.setdefault(name, (1,))
        shorter = gathered(rows, kept.expand(len(rows[layout.main]), -1), axes)
        for name, mask in layout.masks.items():
            shorter[name] = mask.written(torch.tensor(mask.decoded(rows[name]))[:, kept])
        return shorter

    def shortened(self, rows: NamedTensors) -> NamedTensors:
        """Remove one element from the middle of `rows`, which must be padded like the longest row."""
        movable = movable_positions(self.parts[self.longest])
        positions = torch.arange(self.layout.width)
        return self.cut(rows, positions[positions != movable[len(movable) // 2]])


def take(rows: NamedTensors, index: Tensor | slice | list[int]) -> NamedTensors:
    """Select the same rows from each input."""
    return {name: value[index] for name, value in rows.items()}


def gathered(rows: NamedTensors, index: Tensor, axes: AxesByInput) -> NamedTensors:
    """Reorder the inputs that `axes` names, so that position p of row k holds what was at position `index[k, p]`."""
    rows = dict(rows)
    row_index = torch.arange(len(index))[:, None]
    for name in axes:
        for axis in range(1, 1 + len(axes[name])):
            rows[name] = rows[name].movedim(axis, 1)[row_index, index].movedim(1, axis)
    return rows


def _describe_axes(name: str, axes: tuple[int, ...], value: Tensor) -> str:
    noun = "axis" if len(axes) == 1 else "axes"
    return f"{noun} {' and '.join(map(str, axes))} of {name} {tuple(value.shape)}"


def _as_tensors(inputs: dict[str, Any], mask: Any) -> dict[str, Tensor]:
    """Convert the arrays and the lists of lengths among `inputs`. Other inputs reach the model unchanged."""
    tensors = {}
    for name, value in inputs.items():
        is_int_list = isinstance(value, list | tuple) and all(type(item) is int for item in value)
        if isinstance(value, Tensor):
            tensors[name] = value.detach()
        elif is_int_list and (names.suggests_lengths(name) or (isinstance(mask, str) and name == mask)):
            tensors[name] = torch.tensor(value)
        elif hasattr(value, "take") and value.ndim:  # NumPy or pandas
            array = np.array(value)
            if array.dtype.kind not in "biufc":  # a tensor cannot hold texts, so row indices stand in for them
                array = np.arange(len(array))
            elif array.dtype.kind == "u" and array.itemsize > 1:  # torch cannot index such tensors
                array = array.astype(np.int64)
            tensors[name] = torch.from_numpy(array)
    return tensors


def _as_type_of(given: Any, tensor: Tensor) -> Any:
    """Undo `_as_tensors` for one input."""
    if isinstance(given, Tensor):
        return tensor
    if isinstance(given, list | tuple):
        return tensor.tolist()
    dtype = np.asarray(given[:1]).dtype
    if dtype.kind not in "biufc":
        return given.take(tensor.numpy(), 0)
    return in_form_of(given, tensor.numpy().astype(dtype, copy=False))


def _special_ids(
    ids: np.ndarray, real: np.ndarray, starts_segment: np.ndarray, configs: list[Any], may_guess: bool
) -> tuple[list[int], bool]:
    """Return the ids of the tokens that open, divide and close the rows, and whether some of them are a guess.

    BERT's ids and those that a Hugging Face config names are known. With `may_guess`, the ids that all rows have at the
    same boundary are added.
    """
    boundaries = {}  # of each distinct row
    for row, is_real, starts in zip(ids[:_MOST_ROWS_TO_SCAN], real, starts_segment, strict=False):
        tokens = tuple(row[is_real].tolist())
        if tokens:
            boundaries[tokens] = _boundary_tokens(tokens, np.flatnonzero(starts[is_real]))

    longest = max(boundaries, key=len)
    declared = _declared_ids(configs)
    special = declared & {token for _, token in boundaries[longest]}
    if longest[0] == _BERT_CLS and _BERT_SEP in longest:
        special |= {_BERT_CLS, _BERT_SEP}

    shared = set.intersection(*boundaries.values())
    roles = {role for role, _ in shared}
    has_clear_pattern = {"first", "last"} <= roles or "divider" in roles
    has_enough_rows = len(boundaries) >= (2 if has_clear_pattern else _ROWS_TO_TRUST_ONE_END)
    guessed = set()
    if may_guess and has_enough_rows and (special or not declared):
        # A tokenizer that opens a row with a special token closes it with only one.
        guessed = {token for role, token in shared if role != "second last" or "first" not in roles} - special

    found = sorted(special | guessed)
    leaves_two_elements = (real & ~np.isin(ids, found)).sum(1).max() > 1
    return (found, bool(guessed)) if leaves_two_elements else ([], False)


def _declared_ids(configs: list[Any]) -> set[int]:
    declared: list[Any] = []
    for config in configs:
        declared += [getattr(config, f"{role}_token_id", None) for role in ("bos", "cls", "eos", "sep")]
        if getattr(config, "model_type", None) == "xlnet":
            declared += _XLNET_SPECIAL_IDS
    return {token for token in declared if type(token) is int}


def _boundary_tokens(tokens: tuple[int, ...], segment_starts: np.ndarray) -> set[tuple[str, int]]:
    """Return the tokens of one row that could be special, each with its role."""
    last = tokens[-1]
    found = {("first", tokens[0]), ("last", last)}
    found |= {("divider", tokens[position]) for position in (*segment_starts, *(segment_starts - 1))}
    # Special tokens have consecutive ids, which tells a second closing token from a full stop.
    return found | {("second last", token) for token in tokens[-2:-1] if abs(token - last) == 1}


def _seem_channels(elements: int, values: int) -> bool:
    """Return True if a row of shape (elements, values) is more likely a few channels of a longer series."""
    return elements <= _MAX_CHANNELS and values >= 2 * elements
