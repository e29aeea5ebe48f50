"""Missing values in sequences."""

from collections.abc import Callable

import numpy as np

from permlab.data.files.table import FileError, Table
from permlab.data.sequences import Sequences

REMEDY = "Fill it in, or set task.missing=drop or task.missing=fill."


def without_padding(table: Table, sequences: Sequences, missing: np.ndarray) -> tuple[Sequences, np.ndarray]:
    """Elements with no value at the end make a row shorter, as in the UCR archive. `missing` is cut to match."""
    present, lengths = ~missing.all(1), np.zeros_like(sequences.lengths)
    np.maximum.at(lengths, sequences.owners[present], sequences.places[present] + 1)
    if shortened := int((lengths < sequences.lengths).sum()):
        table.notes.append(f"{shortened:,} rows end in empty or NaN values, and are read as shorter sequences.")
    kept = sequences.places < lengths[sequences.owners]
    return Sequences(sequences.elements[kept], lengths), missing[kept]


def elements_to_keep(table: Table, missing: np.ndarray, policy: str, refusal: Callable[[int], FileError]) -> np.ndarray:
    """Obey `task.missing`. Values to fill stay marked, since only a split can say which rows are for training."""
    has_gap = np.any(missing, axis=1)
    if not has_gap.any() or policy == "fill":
        if has_gap.any():
            how = "numbers with the training rows' mean, and tokens with one of their own"
            table.notes.append(f"Filled {missing.sum():,} missing values: {how}.")
        return np.ones(len(missing), dtype=bool)
    if policy != "drop":
        raise refusal(int(has_gap.argmax()))
    table.notes.append(f"Dropped {has_gap.sum():,} of {len(missing):,} elements, which lack a value.")
    return np.asarray(~has_gap)
