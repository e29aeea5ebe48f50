"""Files from time in which order adds nothing. Each gives the arguments of `permlab.order_matters`."""

import numpy as np
import pandas
from numpy.lib.stride_tricks import sliding_window_view


def _windows(source, count, recordings, draw):
    """Of recordings that each have a random label, in a random order."""
    size, stride = source.choice([20, 40]), source.choice([1, 2, 5, 10])
    each = count // recordings
    cut = [sliding_window_view(draw(size + stride * (each - 1)), size)[::stride] for _ in range(recordings)]
    order = source.permutation(recordings * each)
    return np.concatenate(cut)[order], source.permutation(np.arange(recordings) % 2).repeat(each)[order]


def overlapping_windows(source, count):
    """Half the files scale each window by itself."""
    X, y = _windows(source, count, source.choice([3, 10, 30]), lambda size: source.normal(size=size))
    return {"X": (X - X.mean(1, keepdims=True)) / X.std(1, keepdims=True) if source.random() < 0.5 else X, "y": y}


def overlapping_letters(source, count):
    X, y = _windows(source, count, source.choice([10, 30]), lambda size: source.choice(list("ACGT"), size))
    return {"X": list(map("".join, X)), "y": y}


def noisy_copies(source, count):
    copies, length = source.choice([3, 5, 10]), source.choice([16, 40])
    originals = source.normal(size=(count // copies, length)).repeat(copies, 0)
    labels = source.integers(2, size=count // copies).repeat(copies)
    return {"X": originals + source.normal(0, source.choice([0.05, 0.2, 0.4]), originals.shape), "y": labels}


def mutated_copies(source, count):
    copies = source.choice([3, 5])
    rows = source.choice(list("ACGT"), (count // copies, 50)).repeat(copies, 0)
    rows = np.where(source.random(rows.shape) < 0.08, source.choice(list("ACGT"), rows.shape), rows)
    return {"X": list(map("".join, rows)), "y": source.integers(2, size=count // copies).repeat(copies)}


def forecast_of_noise(source, count):
    """Its tails may be heavy."""
    steps = source.standard_t(source.choice([3, 30]), (2 * count, 2))
    frame = pandas.DataFrame(steps, columns=["value", "other"])
    return {"X": frame, "label": "value", "window": 12, "horizon": int(source.choice([1, 5]))}


def forecast_of_levels(source, count):
    """Each series is noise about a level of its own, which a window's mean tells best."""
    series = np.arange(2 * count) % source.choice([4, 20])
    values = source.normal(0, 5, 20)[series] + source.normal(size=len(series))
    return {"X": pandas.DataFrame({"id": series, "value": values}), "sequence": "id", "window": 8}


def shop(source, users, items, follows=0.0):
    """Each user draws about ten items of one taste. A share `follows` are their last item's successor."""
    user = np.arange(users).repeat(source.integers(5, 16, users))
    tastes = max(2, items // 100)
    drawn = source.integers(tastes, size=users)[user] + tastes * (
        items // tastes * source.random(len(user)) ** 2
    ).astype(int)
    successor = source.permutation(items)
    for event in np.flatnonzero((source.random(len(user)) < follows) & (np.diff(user, prepend=-1) == 0)):
        drawn[event] = successor[drawn[event - 1]]
    return pandas.DataFrame({"user": user, "item": [f"item{each}" for each in drawn]})


def shuffled_shop(source, count):
    """In half the files, no user has an item twice."""
    log = shop(source, 2 * count, source.choice([300, 2000]), follows=0.4)
    log = log.drop_duplicates() if source.random() < 0.5 else log
    return {"X": log.iloc[source.permutation(len(log))], "sequence": "user", "input": "item", "next": True}


def telling_gaps(source, count):
    """The label is in the events' timing, and not in their order."""
    case, is_slow = np.arange(count).repeat(6), (source.random(count) < 0.5).repeat(6)
    times = source.exponential(1 + 3 * is_slow).reshape(count, 6).cumsum(1).ravel()
    log = pandas.DataFrame({"case": case, "time": times, "event": source.choice(list("abcd"), len(case)), "y": is_slow})
    return {"X": log, "sequence": "case", "time": "time", "input": "event", "label": "y"}


def changed_process(source, count):
    """Two steps change places and the outcome becomes commoner, at once in half the files and else gradually."""
    progress = np.linspace(0, 1, count)
    change = progress > source.uniform(0.3, 0.7) if source.random() < 0.5 else progress
    is_swapped, outcomes = source.random(count) < change, source.random(count) < 0.2 + 0.6 * change
    steps = np.where(is_swapped[:, None], ["pay", "check"], ["check", "pay"])
    events = np.hstack([source.choice(list("wxyz"), (count, 2)), steps, source.choice(list("wxyz"), (count, 2))])
    case = np.arange(count).repeat(6)
    log = pandas.DataFrame({"case": case, "time": np.arange(len(case)), "event": events.ravel(), "y": outcomes[case]})
    return {"X": log, "sequence": "case", "time": "time", "input": "event", "label": "y"}


def clustered_log(source, count):
    """The next event, in cases that each draw their events independently from a few favourite kinds."""
    cases = count // 5
    case = np.arange(cases).repeat(source.integers(3, 10, cases))
    tastes = source.dirichlet(np.full(10, 0.3), 5)[source.integers(5, size=cases)]
    events = (source.random((len(case), 1)) > tastes[case].cumsum(1)).sum(1)
    log = pandas.DataFrame({"case": case, "event": [f"e{each}" for each in events]})
    return {"X": log, "sequence": "case", "input": "event", "next": True}


IN_TIME = [
    overlapping_windows,
    overlapping_letters,
    noisy_copies,
    mutated_copies,
    forecast_of_noise,
    forecast_of_levels,
    shuffled_shop,
    telling_gaps,
    changed_process,
    clustered_log,
]
