"""Saying what was understood of a file."""

import warnings
from dataclasses import dataclass, field

import numpy as np

from permlab.data.rows import Rows
from permlab.data.schema import Schema
from permlab.data.table import Table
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

    def describe_table(self, table: Table) -> None:
        how = table.description + ("" if table.names else ", no header")
        files = ", ".join(path.name for path, _ in table.lines.sources)
        columns = counted(len(table.columns) - table.declared.named_by_file, "column")
        self.say(f"Read {files}: {counted(len(table), 'row')}, {columns} ({how}).", *table.notes)

    def describe_schema(self, table: Table, schema: Schema, rows: Rows) -> None:
        roles, layout, lengths = schema.roles, schema.layout, rows.lengths
        span = f"{lengths.min():,} to {lengths.max():,}" if lengths.min() < lengths.max() else f"{lengths.max():,}"
        kinds = schema.event_kinds or [layout.tokens] * len(roles.every_input)
        inputs = _columns(table, roles.every_input, kinds, rows, may_be_either=layout.numeric and len(set(kinds)) == 1)
        self.say(f"Input: {inputs}{', case folded' * layout.fold_case}, length {span}.")
        if rows.static:
            self.say(f"Static: {_columns(table, roles.static, schema.static_kinds, rows.static)}.")
        self.say(f"Label: {_label(table, schema, rows)}.")
        others = {"Group": roles.group, "Split": roles.side}
        self.say(*(f"{role}: column {table.name(index)}." for role, index in others.items() if index is not None))
        self.say(*schema.remarks)


def _columns(table: Table, indices: list[int], kinds: list[str], rows: Rows, may_be_either: bool = False) -> str:
    """`may_be_either` says that they are of one kind and written as numbers, so that task.tokens could change it."""
    parts = []
    for kind in dict.fromkeys(kinds):
        if kind == "numbers" and rows.values is not None:
            size = f"{rows.values.shape[1]} per element"
            if may_be_either and (rows.values[:10_000] % 1 == 0).all():
                size += "; if they are ids, set task.tokens=categories"
        elif rows.codes is not None:
            size = " × ".join(f"{np.count_nonzero(np.bincount(codes)):,}" for codes in rows.codes.T) + " different"
            if may_be_either and kind == "categories":
                size += "; if they are amounts, set task.tokens=numbers"
        columns = [index for index, each in zip(indices, kinds, strict=True) if each == kind]
        noun = "columns" if len(columns) > 1 else "column"
        parts.append(f"{noun} {table.listing(columns)} as {kind} ({size})")
    return " and ".join(parts)


def _label(table: Table, schema: Schema, rows: Rows) -> str:
    label, targets = schema.roles.label, rows.targets
    which = "for each element, " if rows.per_element else "the next value in " if schema.settings.next else ""
    which = "a later value in " if schema.settings.window and schema.settings.horizon else which
    source = which + f"column {table.name(schema.roles.inputs[0][0] if label is None else label)}"
    source = "good for the first of each pair" if schema.settings.pair else source
    if rows.classes is None:
        return f"{source}, an amount from {targets.min():g} to {targets.max():g} (regression)"
    counts = np.bincount(targets[targets != UNSCORED])
    shown = [f"{name!r} {count:,}" for name, count in zip(rows.classes, counts, strict=True)]
    listed = ", ".join(shown[:_MOST_CLASSES_SHOWN] + ["..."] * (len(shown) > _MOST_CLASSES_SHOWN))
    return f"{source}, {len(shown):,} classes ({listed}); the commonest has {counts.max() / counts.sum():.1%}"
