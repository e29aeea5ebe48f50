"""Verdicts on given splits with random labels, where some test rows are noisy copies of training rows."""

import argparse
import os
from collections import Counter

import numpy as np
from joblib import Parallel, delayed

import permlab

LEAKS = (0.15, 0.4, 1.0)  # shares of the test rows


def verdict_on(seed: int, leak: float) -> str:
    os.environ["OMP_NUM_THREADS"] = "1"  # the files are in parallel already
    source = np.random.default_rng(seed)
    count, length, copies = source.integers(30, 101), source.choice([20, 40]), source.choice([3, 5])
    noise, tested = source.choice([0.05, 0.2, 0.4]), source.choice([100, 300])
    originals, labels = source.normal(size=(count, length)), source.integers(0, 2, count)
    known, leaked = np.arange(count).repeat(copies), source.integers(0, count, int(tested * leak))
    new = tested - len(leaked)
    training = originals[known] + source.normal(0, noise, (len(known), length))
    test = np.vstack([originals[leaked], source.normal(size=(new, length))]) + source.normal(0, noise, (tested, length))
    test_labels = np.append(labels[leaked], source.integers(0, 2, new))
    answer = permlab.order_matters(training, labels[known], test=(test, test_labels), progress=False)
    return answer.verdict or "no verdict"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--first-seed", type=int, default=6000)
parser.add_argument("--seeds", type=int, default=60, help="each gives a split for each share that leaks")
options = parser.parse_args()

seeds = range(options.first_seed, options.first_seed + options.seeds)
verdicts = Counter(Parallel(-1)(delayed(verdict_on)(seed, leak) for seed in seeds for leak in LEAKS))
print(f"Of {verdicts.total()} splits:", ", ".join(f"{count} {name}" for name, count in verdicts.most_common()))
