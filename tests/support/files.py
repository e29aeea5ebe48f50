"""Reading a file the way a run does, and getting back plain values."""

from permlab.data import DataSettings, FileTask


def splits_of(path, seed=0, **settings):
    return FileTask(path, **settings).splits(DataSettings(seed=seed, batch_size=10**6))


def sides_of(splits):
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
    return sorted(row for side in sides_of(splits_of(path, **settings)) for row in side)
