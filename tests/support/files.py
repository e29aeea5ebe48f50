"""Reading a file the way a run does, and getting back plain values."""

import csv
import io

import numpy as np

from permlab.data import DataSettings, FileTask


def splits_of(path, seed=0, **settings):
    return FileTask(path, **settings).splits(DataSettings(seed=seed, batch_size=10**6))


def subsets_of(splits):
    """For training, validation and test: each row's values or tokens, and its label."""
    vocabulary, classes = splits.encoding["vocabulary"], splits.encoding["classes"]

    def element(values):
        values = values if isinstance(values, list) else [values]
        named = (
            [["?", *field][value] for field, value in zip(vocabulary, values, strict=True)] if vocabulary else values
        )
        return named[0] if len(named) == 1 else tuple(named)

    return [
        sorted(
            (tuple(map(element, row[real].tolist())), classes[label] if classes else label)
            for batch in batches
            for row, real, label in zip(batch.inputs, batch.valid, batch.target.tolist(), strict=True)
        )
        for batches in ([next(splits.train(0))], splits.validation, splits.test)
    ]


def rows_of(path, **settings):
    return sorted(row for side in subsets_of(splits_of(path, **settings)) for row in side)


def examples_of(path, seed=0, **settings):
    """Each example as it was read, before any split: its values or tokens, and its label."""
    return plain(FileTask(path, **settings).read(seed).rows)


def elements_of(rows):
    """Each row as a tuple of elements, each of its tokens and then its numbers."""
    rows = rows.take(np.arange(len(rows)))  # windows and prefixes share their elements
    parts = [] if rows.codes is None else [np.array(rows.tokens, dtype=object)[rows.codes]]
    parts += [] if rows.values is None else [rows.values.astype(object)]
    return [
        tuple(element[0] if len(element) == 1 else tuple(element) for element in row.tolist())
        for row in np.split(np.hstack(parts), rows.starts[1:])
    ]


def plain(rows):
    labels = [rows.classes[label] if rows.classes else label for label in rows.targets.tolist()]
    return list(zip(elements_of(rows), labels, strict=True))


def notes_of(path, **settings):
    return " ".join(FileTask(path, **settings).read().log.notes)


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def saved(folder, contents, name="file"):
    path = folder / name
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path
