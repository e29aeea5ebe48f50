"""Saying what was understood of a file."""

from collections.abc import Iterator

import numpy as np

from permlab.data.files.layout import Layout
from permlab.data.files.table import Table
from permlab.data.sequences import Sequences
from permlab.phrases import counted, those_that_apply

_MOST_CLASSES_SHOWN = 12


def describe_table(table: Table) -> Iterator[str]:
    how = table.description + ("" if table.names else ", no header")
    rows, columns = len(table.lines), len(table.columns) - table.named_by_file
    names = ", ".join(path.name for path in table.files or [table.path])
    yield f"Read {names}: {counted(rows, 'row')}, {counted(columns, 'column')} ({how})."
    yield from dict.fromkeys(table.notes)


def describe_inputs(table: Table, columns: list[int], layout: Layout, sequences: Sequences) -> str:
    lengths, elements, is_real = sequences.lengths, sequences.elements, layout.tokens == "numbers"
    if is_real:
        what = f"{elements.shape[1]} per element"
    else:
        what = " × ".join(f"{np.count_nonzero(np.bincount(codes)):,}" for codes in elements.T) + " different"
    remarks = {
        ", case folded": layout.fold_case,
        "; if they are amounts, set task.tokens=numbers": layout.tokens == "categories" and layout.numeric,
        "; if they are ids, set task.tokens=categories": is_real and (elements[:10_000] % 1 == 0).all(),
    }
    what += "".join(those_that_apply(remarks))
    span = f"{lengths.min():,} to {lengths.max():,}" if lengths.min() < lengths.max() else f"{lengths.max():,}"
    noun = "columns" if len(columns) > 1 else "column"
    return f"Input: {noun} {table.listing(columns)} as {layout.tokens} ({what}), length {span}."


def describe_labels(table: Table, label: int | None, targets: np.ndarray, classes: list[str] | None, which: str) -> str:
    source = "good for the first of each pair" if label is None else which + f"column {table.name(label)}"
    if classes is None:
        return f"Label: {source}, an amount from {targets.min():g} to {targets.max():g} (regression)."
    counts = [f"{name!r} {count:,}" for name, count in zip(classes, np.bincount(targets), strict=True)]
    more = ", ..." if len(counts) > _MOST_CLASSES_SHOWN else ""
    majority = np.bincount(targets).max() / len(targets)
    return (
        f"Label: {source}, {len(counts):,} classes ({', '.join(counts[:_MOST_CLASSES_SHOWN])}{more}); the commonest "
        f"has {majority:.1%}."
    )
