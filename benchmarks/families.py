"""Files whose truth is known. Each function draws `count` rows, and gives the arguments of `permlab.order_matters`."""

import numpy as np

WORDS = np.array([f"w{index}" for index in range(1000)])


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
    """Rows follow one order only roughly, and the label follows from the bag."""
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
    groups, orders = source.integers(writers, size=count), source.random((writers, 12))
    rows = [row[orders[group][row].argsort()] for row, group in zip(_bags(source, count), groups, strict=True)]
    return {"X": _texts(rows), "y": source.random(count) < source.uniform(0.2, 0.8, writers)[groups], "groups": groups}


def numbers_of_sets(source, count):
    series = source.normal(size=(count, 8))
    return {"X": series, "y": series.max(1) + series.mean(1) + source.normal(0, 0.3, count)}


def smooth_series(source, count):
    """Random walks, as likely backwards as forwards. The label is their spread."""
    series = source.normal(size=(count, 20)).cumsum(1)
    return {"X": series, "y": _noisy(source, series.std(1) > np.median(series.std(1)))}


def rare_outcomes(source, count):
    """About one row in twenty has the outcome, and one word makes it likelier."""
    rows = _bags(source, count, 20)
    return {"X": _texts(rows), "y": source.random(count) < [0.1 if 0 in row else 0.03 for row in rows]}


def risk_from_the_bag(source, count):
    """The bag moves a risk from 5% to 40%, so the likeliest class never changes. Half the files are sorted."""
    rows, weights = _bags(source, count, 15), source.normal(size=15)
    rows = list(map(np.sort, rows)) if source.random() < 0.5 else rows
    shares = np.argsort(np.argsort([weights[row].max() + weights[row].mean() for row in rows])) / count
    return {"X": _texts(rows), "y": source.random(count) < 0.05 + 0.35 * shares}


def hidden_rule(source, count):
    """Many items, listed by a price that the file does not give. The label is the cheapest's or the dearest's."""
    items = source.choice([100, 300, 1000])
    prices, end = source.permutation(items), source.choice([0, -1])
    rows = [row[prices[row].argsort()] for row in _bags(source, count, items, (3, 9), replace=False)]
    ends = np.array([row[end] for row in rows])
    truth = ends % 2 if source.random() < 0.5 else prices[ends] > np.median(prices[ends])
    return {"X": _texts(rows), "y": _noisy(source, truth, 0.95)}


def _planted(source, count, probabilities, arrange):
    """`arrange(row, truth)` puts the words 0 and 1, which every row holds once, among the others."""
    truth = source.random(count) < 0.5
    rows = [
        np.array(arrange((2 + row).tolist(), int(each)))
        for row, each in zip(_bags(source, count, 10, (4, 9)), truth, strict=True)
    ]
    return {"X": _texts(rows), "y": source.random(count) < np.take(probabilities, truth)}


def first_word(source, count, probabilities):
    def arrange(row, truth):
        row.insert(source.integers(len(row) + 1), 1 - truth)
        return [truth, *row]

    return _planted(source, count, probabilities, arrange)


def adjacent_pair(source, count, probabilities):
    def arrange(row, truth):
        place = source.integers(len(row) + 1)
        return [*row[:place], truth, 1 - truth, *row[place:]]

    return _planted(source, count, probabilities, arrange)


def at_a_distance(source, count, probabilities):
    def arrange(row, truth):
        first, second = np.sort(source.choice(len(row) + 1, 2, replace=False))
        return [*row[:first], truth, *row[first:second], 1 - truth, *row[second:]]

    return _planted(source, count, probabilities, arrange)


def rising_series(source, count, probabilities):
    truth, series = source.random(count) < 0.5, np.linspace(-1, 1, 16) + source.normal(0, 0.3, (count, 16))
    return {
        "X": np.where(truth[:, None], series, series[:, ::-1]),
        "y": source.random(count) < np.take(probabilities, truth),
    }


def mostly_zero(source, count):
    """A cost that is mostly 0 and has a long tail. The bag sets its size."""
    X = source.integers(12, size=(count, 8))
    costs = (source.random(count) < 0.25) * source.lognormal(4 + 0.4 * (X == 0).sum(1))
    return {"X": [" ".join(f"w{each}" for each in row) for row in X], "y": costs}


def repeated_subjects(source, count):
    """Each subject gives several rows, with an order and a risk of their own. The subjects are named as groups."""
    subjects = source.integers(count // source.choice([3, 8]), size=count)
    orders, risks = source.random((count, 12)), source.beta(0.5, 0.5, count)
    rows = [row[orders[each][row].argsort()] for row, each in zip(_bags(source, count), subjects, strict=True)]
    return {"X": _texts(rows), "y": source.random(count) < risks[subjects], "groups": subjects}


NO_GAIN = [
    random_order,
    sorted_rows,
    private_order,
    loose_order,
    counts,
    lengths,
    two_columns,
    few_groups,
    numbers_of_sets,
    smooth_series,
    rare_outcomes,
    risk_from_the_bag,
    hidden_rule,
    mostly_zero,
    repeated_subjects,
]
# These also take the label's two probabilities: without the pattern, and with it.
PLANTED = [first_word, adjacent_pair, at_a_distance, rising_series]
