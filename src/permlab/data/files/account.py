"""Saying what was understood of a file."""

import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from permlab.data.files.frames import Column, listing, source_of
from permlab.data.files.schema import Schema
from permlab.data.rows import Rows
from permlab.phrases import counted
from permlab.spec import UNSCORED

_MOST_CLASSES_SHOWN = 12


@dataclass
class Account:
    notes: list[str] = field(default_factory=list)
    dropped_rows: int = 0

    def say(self, *notes: str) -> None:
        self.notes += notes

    def drop(self, count: int | np.integer, what: str) -> None:
        self.dropped_rows += int(count)
        self.notes += [f"Dropped {count:,} {what}."] if count else []

    def warn(self, stacklevel: int) -> None:
        """In Python, where nothing prints the notes."""
        for note in self.notes:
            if note.startswith("Warning: "):
                warnings.warn(note.removeprefix("Warning: "), stacklevel=stacklevel)

    def describe_file(self, frame: pd.DataFrame) -> None:
        source = source_of(frame)
        files = ", ".join(path.name for path, _ in source.files)
        width = frame.shape[1] - source.named_by_file
        how = "text" if width == 1 and source.delimiter else source.description
        size = f"{counted(len(frame), 'row')}, {counted(width, 'column')}"
        self.say(f"Read {files}: {size} ({how}{'' if source.names else ', no header'}).", *source.notes)

    def describe_schema(self, frame: pd.DataFrame, schema: Schema, rows: Rows) -> None:
        roles, layout = schema.roles, schema.layout
        span = " to ".join(f"{length:,}" for length in sorted({rows.lengths.min(), rows.lengths.max()}))
        kinds = schema.event_kinds or [layout.tokens] * len(roles.input)
        inputs = _columns(roles.input, kinds, rows, may_be_either=layout.numeric and len(set(kinds)) == 1)
        turned = ", with its channels first" * layout.channels_first
        self.say(f"Input: {inputs}{', case folded' * layout.fold_case}{turned}, length {span}.")
        if rows.static:
            self.say(f"Static: {_columns(roles.static, schema.static_kinds, rows.static)}.")
        self.say(f"Label: {_label_source(frame, schema)}, {_labels(rows)}.")
        others = {"Group": roles.group, "Split": roles.side}
        self.say(*(f"{role}: column {listing(columns)}." for role, columns in others.items() if columns))
        self.say(*schema.remarks)


def _columns(names: list[Column], kinds: list[str], rows: Rows, may_be_either: bool = False) -> str:
    """`may_be_either` says that they are of one kind and written as numbers, so that task.tokens could change it."""
    parts = []
    for kind in dict.fromkeys(kinds):
        if kind == "numbers":
            values = np.asarray(rows.values)
            size = f"{values.shape[1]} per element"
            if may_be_either and (values[:10_000] % 1 == 0).all():
                size += "; if they are ids, set task.tokens=categories"
        else:
            size = " × ".join(f"{len(pd.unique(codes)):,}" for codes in np.asarray(rows.codes).T) + " different"
            if may_be_either and kind == "categories":
                size += "; if they are quantities, set task.tokens=numbers"
        columns = [name for name, each in zip(names, kinds, strict=True) if each == kind]
        parts.append(f"column{'s' * (len(columns) > 1)} {listing(columns)} as {kind} ({size})")
    return " and ".join(parts)


def _label_source(frame: pd.DataFrame, schema: Schema) -> str:
    settings = schema.settings
    if schema.is_pair:
        return "good for the first of each pair"
    column = (
        "column 'file name'"
        if source_of(frame).named_by_file
        else f"column {(schema.roles.label or schema.roles.input)[0]!r}"
    )
    if schema.layout.tagged:
        return f"for each element, {column}"
    if settings.window and settings.horizon:
        return f"a later value in {column}"
    return f"the next value in {column}" if settings.next else column


def _labels(rows: Rows) -> str:
    targets = rows.targets
    if rows.classes is None:
        return f"a number from {targets.min():g} to {targets.max():g} (regression)"
    counts = np.bincount(targets[targets != UNSCORED])
    shown = [f"{name!r} {count:,}" for name, count in zip(rows.classes[:_MOST_CLASSES_SHOWN], counts, strict=False)]
    listed = ", ".join(shown + ["..."] * (len(counts) > len(shown)))
    return f"{len(counts):,} classes ({listed}); the commonest has {counts.max() / counts.sum():.1%}"
