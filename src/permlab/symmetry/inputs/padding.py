"""Finding padding that no input of the model marks. Moved into a row, it would pass for an effect of order."""

from typing import Any, NamedTuple

import numpy as np

from permlab.errors import SettingError
from permlab.symmetry.inputs.elements import Options
from permlab.symmetry.outputs import as_array

_USUAL_PADS = (np.nan, 0, -1, -100)
_FEWEST_ROWS = 3  # that end in a value, for it to look like padding


class Padded(NamedTuple):
    real: np.ndarray  # (rows, length)
    held: tuple[str, ...] = ()  # for people
    value: Any = None
    question: str | None = None


def _holds(values: np.ndarray, value: Any) -> np.ndarray:
    equal = values != values if value != value else values == value
    return equal.reshape(*values.shape[:2], -1).all(2)


def _closing_run(flags: np.ndarray) -> np.ndarray:
    return np.logical_and.accumulate(flags[:, ::-1], 1)[:, ::-1]


def _gathers_at_end(flags: np.ndarray) -> tuple[bool, bool]:
    """Whether a value closes rows far more often than it stands inside them, and whether it hardly does the latter."""
    run = _closing_run(flags)
    closing, inside = int(run[:, -1].sum()), int((flags & ~run).sum())
    is_gathered = closing / len(flags) > 3 * inside / max(1, (~run).sum())
    has_long_runs = run[:, -2:].all(1).sum() >= min(_FEWEST_ROWS, len(flags) / 4)
    is_alone = inside <= 0.05 * run.sum()
    return is_gathered and (has_long_runs or (is_alone and closing >= _FEWEST_ROWS)), is_alone


def padding_in(values: np.ndarray, options: Options) -> Padded:
    """Of rows (rows, length, ...), by the caller's `mask` or `pad`, or else by the values at their ends."""
    if options.has_mask:
        return Padded(_real_by(as_array(options.mask), values.shape[:2]), ("the padding that mask= marks",))
    if options.has_pad:
        flags = _holds(values, options.pad)
        real = ~(_closing_run(flags) | _closing_run(flags[:, ::-1])[:, ::-1])
        return Padded(real, (f"the padding of {options.pad}",), options.pad)
    unpadded, telling = Padded(np.ones(values.shape[:2], bool)), values
    if values.ndim == 2 and values.dtype.kind in "iuf":  # in a sorted row, any value gathers at an end
        rises, falls = values[:, 1:] >= values[:, :-1], values[:, 1:] <= values[:, :-1]
        telling = values[~(rises.all(1) | falls.all(1))]
    if options.pad is None or options.mask is False:
        return unpadded
    if not len(telling):
        zeros = _closing_run(values == 0).sum(1)
        return unpadded._replace(question=_question(0, "end")) if zeros.max() > max(1, zeros.min()) else unpadded
    for end, rows in (("end", telling), ("start", telling[:, ::-1])):
        last = rows[:1000, -1].reshape(len(rows[:1000]), -1)[:, 0].tolist()
        for value in (*_USUAL_PADS, max(last, key=last.count)):
            flags = _holds(rows, value)
            is_gathered, is_alone = _gathers_at_end(flags)
            is_usual, runs = value in _USUAL_PADS, _closing_run(flags).sum(1)
            if is_gathered and is_alone and is_usual and end == "end" and runs.min() < values.shape[1] - 1:
                held = f"the {value} at a row's end, which is taken for padding (pad=)"
                return Padded(~_closing_run(_holds(values, value)), (held,), value)
            if is_gathered and runs.max() > 1 and not flags.all() and (is_usual or is_alone):
                return unpadded._replace(question=_question(value, end))
    return unpadded


def _question(value: Any, end: str) -> str:
    return (
        f"{value} gathers at the rows' {end}. Pass pad={value!r} if that is padding, which must stay in place, or else "
        "pad=None."
    )


def _real_by(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """From flags, or from a length for each row."""
    real = np.arange(shape[1]) < mask[:, None] if mask.ndim == 1 and mask.dtype.kind in "iu" else mask != 0
    if real.shape != shape or not real.any(1).all():
        raise SettingError(
            f"mask= must be {shape} and true at each row's real elements, or hold each row's length. If it is an input "
            "of the model, give its name."
        )
    if not real[:, 0].any():
        raise SettingError("mask= is false at the start of every row. If it is true at the padding, pass its opposite.")
    return real
