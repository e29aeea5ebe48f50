"""From a table's rows to examples: whole sequences, their ends, or their prefixes."""

from typing import NamedTuple

import numpy as np

from permlab.data.files.events import gather
from permlab.data.files.extraction import Extractor
from permlab.data.files.labels import texts_of
from permlab.data.files.selection import Columns, Selection
from permlab.data.files.table import MAX_FILE_CELLS, FileError, Table
from permlab.data.sequences import MISSING, Sequences
from permlab.spec import MAX_LENGTH


class Examples(NamedTuple):
    """Sequences, with a table that has a row for each of them."""

    sequences: Sequences
    table: Table
    columns: Columns
    origins: np.ndarray  # examples that share a number came from one row or one sequence
    events: Table | None = None  # for task.next on a long table: a row for each element

    def take(self, chosen: np.ndarray) -> "Examples":
        return Examples(self.sequences.take(chosen), self.table.select(chosen), self.columns, self.origins[chosen])


def sequences_of(
    table: Table, columns: Columns, inputs: list[int], extractor: Extractor, selection: Selection, seed: int
) -> Examples:
    """One for each row, or for each sequence of a long table, in whole."""
    table.check_readable(columns.used)
    if columns.sequence is None:
        sequences = extractor(table, inputs)
        found = Examples(sequences, table, columns, np.arange(len(table.lines)))
        if not sequences.lengths.any():
            raise FileError(f"{table.source}: every sequence is empty. Check task.input, or set task.missing=fill.")
        if empty := int((sequences.lengths == 0).sum()):
            table.notes.append(f"Dropped {empty:,} rows with no element.")
        return found.take(np.flatnonzero(sequences.lengths)) if empty else found
    log = gather(table, columns, extractor, selection, seed)
    each = log.table.select(log.rows[log.sequences.starts], [columns.sequence])
    constant = {"label": None if selection.next else columns.label, "group": columns.group, "split": columns.side}
    for what, index in constant.items():
        if index is not None:
            each.columns[index] = log.cell_of_each(index, what)
    events = log.table.select(log.rows, [] if columns.label is None else [columns.label]) if selection.next else None
    if events and columns.label in inputs:  # a label is never filled in
        for event in np.flatnonzero(log.gaps[:, inputs.index(columns.label)]).tolist():
            events.columns[columns.label][event] = ""
    return Examples(log.sequences, each, columns, np.arange(len(log.names)), events)


def examples_from(whole: Examples, tokens: list[str] | None, selection: Selection, as_prefixes: bool) -> Examples:
    """Each sequence's prefixes, or else its end, cut and sifted as the settings say."""
    if as_prefixes:
        return labelled(prefixes(whole, tokens, selection.most_elements or MAX_LENGTH), selection)
    return labelled(latest(whole, selection.most_elements), selection)


def latest(examples: Examples, most: int | None) -> Examples:
    """Each sequence's last `most` elements."""
    sequences, table = examples.sequences, examples.table
    if most is None:
        if (is_too_long := sequences.lengths > MAX_LENGTH).any():
            raise table.error(
                int(is_too_long.argmax()),
                f"its sequence is longer than the limit of {MAX_LENGTH:,} elements: shorten it, or keep the end of "
                "each with task.recent.",
            )
        return examples
    if cut := int((sequences.lengths > most).sum()):
        table.notes.append(f"{cut:,} sequences are cut to their last {most:,} elements (task.recent).")
    return examples._replace(sequences=sequences.before(sequences.starts + sequences.lengths, sequences.lengths, most))


def prefixes(whole: Examples, tokens: list[str] | None, most: int) -> Examples:
    """An example for each element but a sequence's first: the `most` before it, and itself as the label."""
    sequences, columns = whole.sequences, whole.columns
    following = np.flatnonzero(sequences.places > 0)
    lengths, owners = sequences.places[following], sequences.owners[following]
    if not len(following):
        raise FileError(f"{whole.table.source}: no sequence has a second element to predict. Check task.sequence.")
    if np.minimum(lengths, most).sum() * sequences.elements.shape[1] > MAX_FILE_CELLS:
        raise FileError(
            f"{whole.table.source}: its prefixes hold more than the limit of {MAX_FILE_CELLS:,} values. Lower "
            f"task.recent={most}, or use a sample of the sequences."
        )
    label = columns.inputs[0][0] if columns.label is None else columns.label
    inherited = [index for index in (columns.group, columns.side, columns.sequence) if index is not None]
    table = whole.table.select(owners, inherited)
    if whole.events:
        # The rows are those of the events to predict, so that a message names their lines.
        of_sequences, table = table, whole.events.select(following, [label])
        for index in inherited:
            if not table.columns[index]:  # the label may stand in one of these columns, and keeps its own values
                table.columns[index] = of_sequences.columns[index]
    else:
        values = sequences.elements[following, 0].tolist()
        names = None if tokens is None else ["" if token == MISSING else token for token in tokens]
        table.columns[label] = values if names is None else [names[code] for code in values]
    table.notes.append(
        f"Each of {len(following):,} prefixes is an example. It keeps its last {most:,} elements (task.recent), which "
        f"cuts {(lengths > most).mean():.1%} of them."
    )
    return Examples(sequences.before(following, lengths, most), table, columns._replace(label=label), owners)


def labelled(examples: Examples, selection: Selection) -> Examples:
    """Without those that lack a label, if the settings allow that. A label is never filled in."""
    may_drop = selection.missing == "drop" or (selection.next and selection.missing == "fill")
    if examples.columns.label is None or not may_drop:
        return examples
    labels = texts_of(examples.table, examples.columns.label, "label", required=False)
    kept = np.flatnonzero([label != "" for label in labels])
    if len(kept) in (0, len(labels)):
        return examples
    examples.table.notes.append(f"Dropped {len(labels) - len(kept):,} examples with no label.")
    return examples.take(kept)
