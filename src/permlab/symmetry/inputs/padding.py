"""Find the padding in rows of one length. If padding were moved into a row, it would look like an effect of order."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from permlab.errors import SettingError
from permlab.symmetry.inputs.elements import Options
from permlab.symmetry.outputs import as_array

if TYPE_CHECKING:
    from torch import Tensor

_USUAL_PAD_VALUES = (np.nan, 0, -1, -100)
_FEWEST_PADDED_ROWS = 3  # fewer rows may end in the same value by chance


class Padding(NamedTuple):
    """Where some rows are padded.

    Attributes:
        real: (rows, length), True where there is an element and False where there is padding.
        held: Phrases that describe the padding, for `Elements.held`.
        value: The value that pads, if it is known.
        question: If the rows may be padded but that is not certain, a message that asks for `pad=`.
    """

    real: np.ndarray
    held: tuple[str, ...] = ()
    value: Any = None
    question: str | None = None


class PaddingMask:
    """An input of the model that marks padding.

    It holds a length for each row, or a flag for each position, or a bias that is added to attention scores. It may
    have further axes of size 1. A true flag means a real element, unless the name has "pad" in it, or unless that
    would leave a row with no real element.

    Attributes:
        real: (rows, width), True at the real elements.
    """

    def __init__(self, name: str, values: "Tensor", width: int) -> None:
        self._name = name
        self._values = values
        self._width = width
        self._holds_lengths = values.numel() == len(values)
        self._is_inverted = False
        if not self._holds_lengths:
            self._is_inverted = "pad" in name or bool(values.min() < 0)
            real = self.decoded(values)
            if not _no_row_is_empty(real) and _no_row_is_empty(~real):
                self._is_inverted = not self._is_inverted
        self.real = self.decoded(values)

    def decoded(self, values: "Tensor") -> np.ndarray:
        """Return the real positions that `values` mark, if they are in the format of this mask."""
        return _marked_positions(as_array(values), self._width) ^ self._is_inverted

    def written(self, real: "Tensor") -> "Tensor":
        """Encode `real` (rows, any width) in the format of this mask."""
        values = self._values
        if self._holds_lengths:
            encoded = real.sum(1)
        elif values.is_floating_point() and self._is_inverted and values.max() <= 0:  # a bias
            encoded = real.new_zeros(real.shape, dtype=values.dtype).where(real, float(values.min()) or -np.inf)
        else:
            encoded = real ^ self._is_inverted
        return encoded.to(values).view(len(real), *(1 if size == 1 else -1 for size in values.shape[1:]))

    @property
    def is_contiguous(self) -> bool:
        """Whether each row's real elements form one run that touches an end of the row."""
        return bool(np.diff(self.real).sum(1).max() <= 1) and _no_row_is_empty(self.real)

    def refuse_if_ambiguous(self) -> None:
        """Raise SettingError if the mask, which was recognised by its name alone, could well mean something else."""
        name = self._name
        if self._holds_lengths or not ("pad" in name or name == "mask"):
            return
        if not self.real[:, 0].any():
            raise SettingError(
                f"Going by its name, {name} marks the start of every row as padding. If that is right, pass "
                f"mask={name!r}. If it means the opposite, invert it, and wrap the model in a function that inverts "
                "it back."
            )
        if name == "mask" and np.array_equal(self.real, np.tri(self._width)):
            raise SettingError(
                "The input `mask` may be a causal mask or a padding mask, since the example has as many rows as "
                'positions. Give another number of rows, or if it marks padding, pass mask="mask".'
            )


def _marked_positions(mask: np.ndarray, width: int) -> np.ndarray:
    """Turn a length for each row, or a flag for each position, into booleans (rows, positions)."""
    mask = mask.reshape(len(mask), -1)
    return np.arange(width) < mask if mask.shape[1] == 1 else mask != 0


def _no_row_is_empty(real: np.ndarray) -> bool:
    return bool(real.any(1).all())


def padding_in(values: np.ndarray, options: Options) -> Padding:
    """Find the padding in `values` (rows, length, ...), by `mask=` or `pad=`, or else by the values at the ends."""
    if options.has_mask:
        return Padding(_checked_mask(options.mask, values.shape[:2]), ("the padding that mask= marks",))
    if options.has_pad:
        is_pad = _equals(values, options.pad)
        leading_run = np.logical_and.accumulate(is_pad, 1)
        return Padding(~(leading_run | _trailing_run(is_pad)), (f"the padding of {options.pad}",), options.pad)
    no_padding = Padding(np.ones(values.shape[:2], bool))
    if options.pad is None or options.mask is False:
        return no_padding
    return _inferred_padding(values, no_padding)


def _checked_mask(given: Any, shape: tuple[int, ...]) -> np.ndarray:
    mask = np.atleast_1d(as_array(given))
    kinds = "iu" if mask.size == len(mask) else "biufO"  # one value for each row must be a length
    real = _marked_positions(mask, shape[1]) if mask.size and mask.dtype.kind in kinds else mask
    if real.shape != shape or not _no_row_is_empty(real):
        raise SettingError(
            f"mask= must have the shape {shape} and be true at each row's real elements, or it must hold each row's "
            "length. If the mask is an input of the model, give its name."
        )
    if not real[:, 0].any():
        raise SettingError("mask= is false at the start of every row. If it is true at the padding, invert it.")
    return real


def _inferred_padding(values: np.ndarray, no_padding: Padding) -> Padding:
    """Accept a usual pad value that stands only at the rows' ends. Ask about any other value that looks like one."""
    unsorted = values
    if values.ndim == 2 and values.dtype.kind in "iuf":  # a sorted row has its equal values at an end, padded or not
        left = values[:, :-1]
        right = values[:, 1:]
        unsorted = values[~((right >= left).all(1) | (right <= left).all(1))]
    if not len(unsorted):
        zeros = _trailing_run(values == 0).sum(1)
        return _with_question(no_padding, 0, "end") if zeros.max() > max(1, zeros.min()) else no_padding

    for side, rows in {"end": unsorted, "start": unsorted[:, ::-1]}.items():
        last_elements = rows[:1000, -1]
        last_values = last_elements.reshape(len(last_elements), -1)[:, 0].tolist()
        for value in (*_USUAL_PAD_VALUES, max(last_values, key=last_values.count)):
            is_value = _equals(rows, value)
            run = _trailing_run(is_value)
            run_lengths = run.sum(1)
            count_inside = (is_value & ~run).sum()
            rows_with_run = np.count_nonzero(run_lengths)

            is_mostly_at_end = rows_with_run / len(rows) > 3 * count_inside / max(1, (~run).sum())
            is_only_at_end = count_inside <= 0.05 * run.sum()
            has_long_runs = run[:, -2:].all(1).sum() >= min(_FEWEST_PADDED_ROWS, len(rows) / 4)
            has_enough_runs = has_long_runs or (is_only_at_end and rows_with_run >= _FEWEST_PADDED_ROWS)
            if not (is_mostly_at_end and has_enough_runs):
                continue

            is_usual = value in _USUAL_PAD_VALUES
            leaves_two_elements = run_lengths.min() < rows.shape[1] - 1
            if is_usual and is_only_at_end and side == "end" and leaves_two_elements:
                description = f"the {value} at a row's end, which is taken for padding (pad=)"
                return Padding(~_trailing_run(_equals(values, value)), (description,), value)
            if (is_usual or is_only_at_end) and run_lengths.max() > 1 and not run.all():
                return _with_question(no_padding, value, side)
    return no_padding


def _with_question(padding: Padding, value: Any, side: str) -> Padding:
    question = (
        f"Many rows {side} with the value {value}. If that is padding, pass pad={value!r}, so that it stays in place. "
        "Otherwise pass pad=None."
    )
    return padding._replace(question=question)


def _equals(values: np.ndarray, value: Any) -> np.ndarray:
    """Return (rows, length), True where all features of an element equal `value`, which may be NaN."""
    equal = values != values if value != value else values == value
    return equal.reshape(*values.shape[:2], -1).all(2)


def _trailing_run(flags: np.ndarray) -> np.ndarray:
    """Keep only the run of True that ends each row."""
    return np.logical_and.accumulate(flags[:, ::-1], 1)[:, ::-1]
