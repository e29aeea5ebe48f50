"""Saying what was understood of a file."""

from collections.abc import Iterator

import numpy as np

from permlab.data.files.examples import Examples
from permlab.data.files.sequences import Sequences
from permlab.data.files.table import Table
from permlab.limits import MAX_FILE_VOCABULARY
from permlab.spec import Spec

_MOST_CLASSES_SHOWN = 12


def describe_table(table: Table) -> Iterator[str]:
    how = table.description + ("" if table.names else ", no header")
    rows, columns = len(table.lines), len(table.columns)
    yield f"Read {table.path.name}: {rows:,} row{'s' * (rows > 1)}, {columns:,} column{'s' * (columns > 1)} ({how})."
    yield from dict.fromkeys(table.notes)


def describe_data(
    tables: list[Table], examples: Examples, encoded: Sequences, spec: Spec, splits: list[np.ndarray]
) -> Iterator[str]:
    for table in tables:
        yield from describe_table(table)
    yield _inputs(tables[0], examples, spec)
    yield _labels(tables[0], examples)
    training, validation, test = splits
    yield f"Split: {len(training):,} training, {len(validation):,} validation and {len(test):,} test examples."
    lengths = encoded.lengths
    facts = [f"Test rows longer than any training row: {(lengths[test] > lengths[training].max()).sum():,}"]
    if not spec.features:
        facts.append(f"test tokens that training lacks: {(encoded.elements_of(test) == 0).mean():.1%}")
    if examples.classes and (unseen := (~np.isin(examples.targets[test], examples.targets[training])).sum()):
        facts.append(f"test rows of a class that training lacks: {unseen:,}")
    yield "; ".join(facts) + "."
    if MAX_FILE_VOCABULARY + 1 in (spec.fields or [spec.vocab_size]):
        share = (encoded.elements_of(training) == 0).mean()
        yield (
            f"Only the {MAX_FILE_VOCABULARY:,} commonest tokens are kept, so {share:.1%} of the training tokens are "
            "unknown."
        )


def _inputs(table: Table, examples: Examples, spec: Spec) -> str:
    layout, lengths = examples.extractor.layout, examples.sequences.lengths
    columns = [index for each in examples.columns.inputs for index in each]
    if spec.features:
        what = f"{spec.features} per element"
    else:
        what = " × ".join(f"{size - 1:,}" for size in spec.fields or [spec.vocab_size or 0]) + " different in training"
    remarks = {
        ", case folded": layout.fold_case,
        "; if they are amounts, set task.tokens=numbers": layout.tokens == "categories" and layout.numeric,
        "; if they are ids, set task.tokens=categories": spec.features
        and (examples.sequences.elements[:10_000] % 1 == 0).all(),
    }
    what += "".join(remark for remark, applies in remarks.items() if applies)
    span = f"{lengths.min():,} to {lengths.max():,}" if lengths.min() < lengths.max() else f"{lengths.max():,}"
    return (
        f"Input: column{'s' * (len(columns) > 1)} {table.listing(columns)} as {layout.tokens} ({what}), length {span}."
    )


def _labels(table: Table, examples: Examples) -> str:
    label, targets = examples.columns.label, examples.targets
    source = "good for the first of each pair" if label is None else f"column {table.name(label)}"
    if examples.classes is None:
        return f"Label: {source}, an amount from {targets.min():g} to {targets.max():g} (regression)."
    counts = [f"{name!r} {count:,}" for name, count in zip(examples.classes, np.bincount(targets), strict=True)]
    more = ", ..." * (len(counts) > _MOST_CLASSES_SHOWN)
    majority = np.bincount(targets).max() / len(targets)
    return (
        f"Label: {source}, {len(counts):,} classes ({', '.join(counts[:_MOST_CLASSES_SHOWN])}{more}); the commonest "
        f"has {majority:.1%}."
    )
