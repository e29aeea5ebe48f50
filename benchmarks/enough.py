"""How often `answer.enough` names the view that made-up rows need."""

import argparse
import os
from collections import Counter

import numpy as np
from joblib import Parallel, delayed

import permlab


def tokens(source, view, truth):
    """Every row holds a and b once, and `view` is the simplest that tells the `truth`."""
    rows = []
    for is_true in truth:
        row = list(source.choice(list("cdefghij"), source.integers(10, 15)))
        first, second = ("a", "b") if is_true else ("b", "a")
        start = source.integers(1, 5)
        positions = {"ends": (0, -1), "neighbours": (start, start + 1), "everything": (start, source.integers(7, 9))}
        if view == "bag":
            row[source.integers(len(row))] = first
        else:
            row[positions[view][0]], row[positions[view][1]] = first, second
        rows.append(" ".join(row))
    return rows


def numbers(source, view, truth):
    series, signs = source.normal(size=(len(truth), 16)), np.where(truth, 1, -1)
    if view == "bag":
        series += 0.5 * signs[:, None]
    elif view == "ends":
        series[:, [0, -1]] += 1.5 * np.outer(signs, [1, -1])
    elif view == "neighbours":  # a rough series against the same values in a smooth order
        smooth = np.sort(series, 1)[:, np.r_[0:16:2, 15:0:-2]]
        rolled = np.take_along_axis(smooth, (np.arange(16) + source.integers(16, size=(len(truth), 1))) % 16, 1)
        series = np.where(truth[:, None], rolled, series)
    else:
        series[:, [5, 10]] += 1.5 * np.outer(signs, [1, -1])
    return series


def enough_for(kind, view, seed, rows):
    os.environ["OMP_NUM_THREADS"] = "1"  # the files are in parallel already
    source = np.random.default_rng(seed)
    truth = source.random(rows) < 0.5
    labels = truth ^ (source.random(rows) < source.uniform(0.05, 0.25))
    return permlab.order_matters(kind(source, view, truth), labels, progress=False).enough


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=7000)
    parser.add_argument("--files", type=int, default=20, help="of each kind, for each view")
    parser.add_argument("--rows", type=int, default=2000)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.files)
    for view in ("bag", "ends", "neighbours", "everything"):
        for kind in (tokens, numbers):
            found = Counter(Parallel(-1)(delayed(enough_for)(kind, view, seed, options.rows) for seed in seeds))
            print(f"{view}, {kind.__name__}: {found[view]} of {options.files} right, {dict(found)}", flush=True)
