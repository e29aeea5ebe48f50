"""A long table, with a line for each event, gathered into sequences."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from permlab.data.files import gaps
from permlab.data.files.extraction import Extractor
from permlab.data.files.labels import texts_of
from permlab.data.files.selection import Columns, Selection
from permlab.data.files.table import FileError, Table
from permlab.data.files.times import times_of
from permlab.data.files.values import NOT_AVAILABLE
from permlab.data.sequences import Sequences
from permlab.seeds import derive_seed


@dataclass(frozen=True)
class Log:
    table: Table
    sequences: Sequences  # in the order of their names
    rows: np.ndarray  # the table's row for each element
    names: list[str]
    gaps: np.ndarray  # which of the elements' values are yet to be filled

    def cell_of_each(self, index: int, what: str) -> list[Any]:
        """For each sequence, the one value that its lines have in a column. It may stand on only some of them."""
        texts = np.array(texts_of(self.table, index, what, required=False), dtype=object)[self.rows]
        owners, telling = self.sequences.owners, self.sequences.starts.copy()
        filled = np.flatnonzero(texts != "")
        with_value, first = np.unique(owners[filled], return_index=True)
        telling[with_value] = filled[first]
        disagreeing = filled[texts[filled] != texts[telling][owners[filled]]]
        if len(disagreeing):
            event = disagreeing[0]
            earlier = telling[owners[event]]
            hint = " To predict the next event, set task.next=true." if what == "label" else ""
            raise self.table.error(
                self.rows[event],
                f"the {what} in column {self.table.name(index)} is {texts[event]!r}, but {texts[earlier]!r} on "
                f"{self.table.unit} {self.table.lines[self.rows[earlier]]} of the same sequence, "
                f"{self.names[owners[event]]!r}. Give each sequence one {what}.{hint}",
            )
        return [self.table.columns[index][row] for row in self.rows[telling].tolist()]


def gather(table: Table, columns: Columns, extractor: Extractor, selection: Selection, seed: int) -> Log:
    """With a column of times, nothing here depends on the order of the file's lines."""
    assert columns.sequence is not None
    whole, table = table, _placeable_lines(table, columns, selection.missing)
    inputs = columns.inputs[0]
    elements, missing = extractor.events(table, inputs)

    def refusal(row: int) -> FileError:
        return table.error(
            row, f"the value in column {table.name(inputs[missing[row].argmax()])} is missing. {gaps.REMEDY}"
        )

    rows = np.flatnonzero(gaps.elements_to_keep(table, missing, selection.missing, refusal))
    if not len(rows):
        raise FileError(f"{table.source}: every event lacks a value. Check task.input, or set task.missing=fill.")
    names = texts_of(table, columns.sequence, "sequence")
    owners = _ranks(names)
    if table.named_by_file:  # each class's file may count its sequences from one
        owners = owners * len(table.files) + _ranks(table.columns[-1])
    if columns.time is None:
        rows = rows[owners[rows].argsort(kind="stable")]
        table.notes.append("Events are in the order of their lines, since task.time is not set.")
    else:
        contents = list((elements if extractor.reads_numbers else _ranks(list(extractor.codes))[elements]).T)
        if selection.next and columns.label is not None:
            contents.append(_ranks(texts_of(table, columns.label, "label", required=False)))
        rows = _in_time(table, columns.time, rows, owners, contents, selection, seed)
        whole.dates = table.dates
    _, starts, lengths = np.unique(owners[rows], return_index=True, return_counts=True)
    log = Log(
        table, Sequences(elements[rows], lengths), rows, [names[row] for row in rows[starts].tolist()], missing[rows]
    )
    table.notes.append(
        f"Gathered {len(rows):,} events into {len(lengths):,} sequences by {table.name(columns.sequence)}."
    )
    emptied = owners.max() + 1 - len(lengths)
    if emptied and not table.named_by_file:  # there the owners' numbers have gaps anyway
        table.notes.append(f"Left out {emptied:,} sequences, since all their events were dropped.")
    for index in _clocks_among(inputs, log, extractor.reads_numbers, columns.time):
        table.notes.append(
            f"Warning: column {table.name(index)} tells when an event came, so even a bag of events holds their order. "
            "Leave it out of task.input."
        )
    return log


def _ranks(texts: Any) -> np.ndarray:
    numbers = {text: number for number, text in enumerate(sorted(set(texts)))}
    return np.fromiter(map(numbers.__getitem__, texts), dtype=np.int64, count=len(texts))


def _placeable_lines(table: Table, columns: Columns, policy: str) -> Table:
    """Without those that lack their sequence or their time, if they may be dropped. Nothing could fill those."""
    for index, what in ((columns.sequence, "sequence"), (columns.time, "time")):
        if index is None:
            continue
        texts = texts_of(table, index, what, required=False)
        absent = _absent_among(texts, what, table)
        is_missing = np.fromiter(map(absent.__contains__, texts), dtype=bool)
        if is_missing.all() or (is_missing.any() and policy != "drop"):
            problem = f"the {what} in column {table.name(index)} is missing. Fill it in, or set task.missing=drop."
            raise table.error(int(is_missing.argmax()), problem)
        if is_missing.any():
            table.notes.append(f"Dropped {is_missing.sum():,} events with no {what}.")
            table = table.select(np.flatnonzero(~is_missing))
    return table


def _absent_among(texts: list[str], what: str, table: Table) -> set[str]:
    """NA is no time and no number, but may be a sequence's name among others of letters."""
    words = {text for text in texts if len(text) < 5 and text.lower() in (*NOT_AVAILABLE, "nat", "\\n")}
    if what == "time" or not words or all(text.isdecimal() for text in {*texts} - {*words, ""}):
        return {"", *words}
    table.notes.append(
        f"Warning: {min(words)!r} is taken for one sequence's name. If it means none, empty those cells."
    )
    return {""}


def _in_time(
    table: Table,
    index: int,
    rows: np.ndarray,
    owners: np.ndarray,
    contents: list[np.ndarray],
    selection: Selection,
    seed: int,
) -> np.ndarray:
    """`rows` by sequence and time. Ties are put in the order of their `contents` before lots are drawn."""
    texts = texts_of(table, index, "time")
    times = times_of(table, index, texts, selection.dates)
    at_random = selection.ties == "random"
    rows = rows[np.lexsort([key[rows] for key in (*(contents if at_random else []), times, owners)])]
    is_with_previous = np.append(False, (np.diff(owners[rows]) == 0) & (np.diff(times[rows]) == 0))
    if at_random:
        lots = np.random.default_rng(derive_seed(seed, "ties")).random(len(rows))
        rows = rows[np.lexsort((lots, np.cumsum(~is_with_previous)))]
    tied = is_with_previous | np.roll(is_with_previous, -1)
    order = (
        "a random order (task.ties=file keeps the file's)" if at_random else "the file's order, which may be made up"
    )
    table.notes.append(
        f"Ordered by {table.name(index)}, from {texts[times.argmin()]} to {texts[times.argmax()]}"
        + ("" if table.dates == "auto" else f", with the {table.dates.replace('_', ' ')}")
        + f". {tied.sum():,} events ({tied.mean():.1%}) are tied with another of their sequence"
        + (f", and are in {order}." if tied.any() else ".")
    )
    return rows


def _clocks_among(inputs: list[int], log: Log, are_numbers: bool, time: int | None) -> list[int]:
    """The input columns that are the time, or that rise from each event to the next."""
    follows = np.flatnonzero(log.sequences.places > 0)
    always_rise = (log.sequences.elements[follows] > log.sequences.elements[follows - 1]).all(0)
    rising = np.atleast_1d(always_rise) & are_numbers & (len(follows) > 20)
    return [index for index, rises in zip(inputs, rising, strict=True) if rises or index == time]
