"""Files whose truth is known. Each function draws `count` rows, and gives the arguments of `permlab.order_matters`."""

import numpy as np

WORDS = np.array([f"w{index}" for index in range(200)])
# A label that order decides is right this often. The bag says nothing, so the true gain is 0.1.
PLANTED_ACCURACY = 0.6


def _bags(source, count, words=12, lengths=(4, 11), replace=True):
    return [source.choice(words, source.integers(*lengths), replace=replace) for _ in range(count)]


def _texts(rows):
    return [" ".join(WORDS[row]) for row in rows]


def _noisy(source, truth, right=0.85):
    return np.asarray(truth, dtype=bool) ^ (source.random(len(truth)) > right)


def _by_weights(source, rows, words):
    weights = source.normal(size=words)
    sums = np.array([weights[row].sum() for row in rows])
    return _noisy(source, sums > np.median(sums))


def random_order(source, count):
    rows = _bags(source, count, 30)
    return {"X": _texts(rows), "y": _by_weights(source, rows, 30)}


def sorted_rows(source, count):
    """The label is the smallest and the largest element's, which sorting puts in plain view."""
    rows = [np.sort(row) for row in _bags(source, count, 20)]
    return {"X": _texts(rows), "y": _noisy(source, [(row[0] + row[-1]) % 2 for row in rows])}


def private_order(source, count):
    """A shop's aisles: every row follows one order, which nothing names."""
    aisle = source.permutation(60)
    rows = [row[aisle[row].argsort()] for row in _bags(source, count, 60, replace=False)]
    return {"X": _texts(rows), "y": _noisy(source, [row[0] % 2 for row in rows])}


def loose_order(source, count):
    """Rows follow a habit only roughly, and the label follows from the bag."""
    rows = [row[(row + source.normal(0, 3, len(row))).argsort()] for row in _bags(source, count, 20)]
    return {"X": _texts(rows), "y": _noisy(source, [row.min() % 2 for row in rows])}


def counts(source, count):
    """Equal tokens stand together, in runs whose order is random."""
    tallies = source.integers(1, 7, (count, 4))
    rows = [np.repeat(order, tally[order]) for tally in tallies for order in [source.permutation(4)]]
    return {"X": _texts(rows), "y": _noisy(source, tallies[:, 0] % 2)}


def lengths(source, count):
    rows = _bags(source, count, 6, (2, 20))
    return {"X": _texts(rows), "y": _noisy(source, [len(row) % 6 < 3 for row in rows])}


def two_columns(source, count):
    """It matters which column a word is in, and not where."""
    import pandas

    left, right = _bags(source, count, 8, (2, 6)), _bags(source, count, 8, (2, 6))
    truth = [(first == 0).sum() + (second == 1).sum() > 0 for first, second in zip(left, right, strict=True)]
    frame = pandas.DataFrame({"left": _texts(left), "right": _texts(right)})
    return {"X": frame, "y": _noisy(source, truth), "tokens": "words"}


def few_groups(source, count):
    """Each writer has an order and a favourite label of their own, which tell nothing of a new writer."""
    writers = source.choice([8, 12])
    groups, habits = source.integers(writers, size=count), source.random((writers, 12))
    rows = [row[habits[group][row].argsort()] for row, group in zip(_bags(source, count), groups, strict=True)]
    return {"X": _texts(rows), "y": source.random(count) < source.uniform(0.2, 0.8, writers)[groups], "groups": groups}


def amounts_of_sets(source, count):
    series = source.normal(size=(count, 8))
    return {"X": series, "y": series.max(1) + series.mean(1) + source.normal(0, 0.3, count)}


def smooth_series(source, count):
    """Random walks, as likely backwards as forwards. The label is their spread."""
    series = source.normal(size=(count, 20)).cumsum(1)
    return {"X": series, "y": _noisy(source, series.std(1) > np.median(series.std(1)))}


def _planted(source, count, arrange):
    """`arrange(row, truth)` puts the words 0 and 1, which every row holds once, among the others."""
    truth = source.random(count) < 0.5
    rows = [
        np.array(arrange((2 + row).tolist(), int(each)))
        for row, each in zip(_bags(source, count, 10, (4, 9)), truth, strict=True)
    ]
    return {"X": _texts(rows), "y": _noisy(source, truth, PLANTED_ACCURACY)}


def first_word(source, count):
    def arrange(row, truth):
        row.insert(source.integers(len(row) + 1), 1 - truth)
        return [truth, *row]

    return _planted(source, count, arrange)


def adjacent_pair(source, count):
    def arrange(row, truth):
        place = source.integers(len(row) + 1)
        return [*row[:place], truth, 1 - truth, *row[place:]]

    return _planted(source, count, arrange)


def at_a_distance(source, count):
    def arrange(row, truth):
        first, second = np.sort(source.choice(len(row) + 1, 2, replace=False))
        return [*row[:first], truth, *row[first:second], 1 - truth, *row[second:]]

    return _planted(source, count, arrange)


def rising_series(source, count):
    truth, series = source.random(count) < 0.5, np.linspace(-1, 1, 16) + source.normal(0, 0.3, (count, 16))
    return {"X": np.where(truth[:, None], series, series[:, ::-1]), "y": _noisy(source, truth, PLANTED_ACCURACY)}


NO_GAIN = [
    random_order,
    sorted_rows,
    private_order,
    loose_order,
    counts,
    lengths,
    two_columns,
    few_groups,
    amounts_of_sets,
    smooth_series,
]
PLANTED = [first_word, adjacent_pair, at_a_distance, rising_series]
