"""How often `permlab.order_matters` says "helps", on files whose truth is known.

The panel and the interval were tuned on seeds below 2,000, so figures to publish start there.
"""

import argparse
import itertools
import os
from collections import Counter
from functools import partial

import numpy as np
from families import NO_GAIN, PLANTED
from families_in_time import IN_TIME
from joblib import Parallel, delayed

import permlab
from permlab.scoring.metrics import CHOOSABLE

NULL_SIZES = (100, 200, 100, 400, 200, 1000, 100, 400, 200, 2000)
SIZES_IN_TIME = (200, 400, 200, 1000)
# A label's probability without the pattern and with it, the rows, and the true gain in accuracy and in bits.
GAINS = {
    "accuracy": ((0.4, 0.6), 1000, 0.1, 0.029),
    "accuracy, of twice the margin": ((0.44, 0.56), 1000, 0.06, 0.0104),
    "information": ((0.1, 0.3085), 2000, 0.0, 0.05),
}


def labels_for(metric, labels, source):
    """Each family serves both kinds of metric. Neither change lets order tell more."""
    are_numbers = labels.dtype.kind == "f"
    if CHOOSABLE[metric].has_classes != are_numbers:
        return labels
    return labels > np.median(labels) if are_numbers else labels + source.normal(0, 0.3, len(labels))


def answer_for(family, count, seed, metric, gain, bits):
    """The verdict, and what else holds of the answer."""
    os.environ["OMP_NUM_THREADS"] = "1"  # the files are in parallel already
    source = np.random.default_rng(seed)
    file = family(source, count)
    file |= {"y": labels_for(metric, file["y"], source)} if metric else {}
    answer = permlab.order_matters(**file, metric=metric, progress=False)
    facts = {
        "the interval holds the gain": answer.interval and answer.interval[0] <= gain <= answer.interval[1],
        "it holds the bits": answer.bits_interval and answer.bits_interval[0] <= bits <= answer.bits_interval[1],
        f"of {count} rows": True,
        f"inconclusive of {count} rows": answer.verdict == "inconclusive",
        "a pattern is shown": answer.patterns,
        "the planted words come first": answer.patterns and set(answer.patterns[0].elements) <= {"w0", "w1"},
    }
    return [answer.verdict or "no verdict", *(fact for fact, holds in facts.items() if holds)]


def tally(title, jobs):
    found = Counter(itertools.chain(*Parallel(-1)(delayed(answer_for)(*job) for job in jobs)), files=len(jobs), helps=0)
    show(title, found)
    return found


def tally_without_gain(title, families, sizes, count, seeds, metric=None):
    total = Counter()
    for index, family in enumerate(families[:count]):
        own = itertools.islice(itertools.cycle(sizes), len(range(index, count, len(families))))
        total.update(tally(family.__name__, [(family, size, next(seeds), metric, 0, 0) for size in own]))
    show(title, total)


def show(title, found):
    print(f"{title}: {', '.join(f'{name} {count}' for name, count in sorted(found.items()))}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--metric", choices=sorted(CHOOSABLE.keys() - {"ndcg"}), help="for the files with no gain")
    parser.add_argument("--null", type=int, default=300, help="files with no gain, shared among the families")
    parser.add_argument("--planted", type=int, default=15, help="files of each family with each kind of gain")
    parser.add_argument("--in-time", type=int, default=200, help="files from time with no gain")
    options = parser.parse_args()
    seeds, title = itertools.count(options.first_seed), f"No gain, in {options.metric or 'the default metrics'}"
    tally_without_gain(title, NO_GAIN, NULL_SIZES, options.null, seeds, options.metric)
    for name, (probabilities, size, *truth) in GAINS.items() if options.planted else ():
        total = Counter()
        for family in PLANTED:
            jobs = [
                (partial(family, probabilities=probabilities), size, next(seeds), None, *truth)
                for _ in range(options.planted)
            ]
            total.update(tally(family.__name__, jobs))
        show(f"A gain in {name}", total)
    tally_without_gain("No gain, in time", IN_TIME, SIZES_IN_TIME, options.in_time, seeds)


if __name__ == "__main__":
    main()
