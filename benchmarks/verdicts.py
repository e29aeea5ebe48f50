"""How often `permlab.order_matters` says "helps", on files whose truth is known.

The panel and the interval were tuned on seeds below 2,000, so figures to publish start there.
"""

import argparse
import itertools
import os

import numpy as np
from families import NO_GAIN, PLANTED, PLANTED_ACCURACY
from joblib import Parallel, delayed

import permlab

NULL_SIZES = (100, 200, 100, 400, 200, 1000, 100, 400, 200, 2000)


def answer_for(family, count, seed):
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # the files are in parallel already
    answer = permlab.order_matters(**family(np.random.default_rng(seed), count), progress=False)
    return answer.verdict, answer.interval


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--null", type=int, default=30, help="files of each family with no gain")
    parser.add_argument("--planted", type=int, default=15, help="files of 1,000 rows of each family with a gain")
    options = parser.parse_args()
    seeds = itertools.count(options.first_seed)
    kinds = [(PLANTED, [1000], options.planted, PLANTED_ACCURACY - 0.5), (NO_GAIN, NULL_SIZES, options.null, 0.0)]
    for families, sizes, files, truth in kinds:
        for family in families if files else ():
            jobs = zip(itertools.islice(itertools.cycle(sizes), files), seeds, strict=False)
            answers = Parallel(-1)(delayed(answer_for)(family, *job) for job in jobs)
            verdicts = [verdict for verdict, _ in answers]
            held = sum(interval[0] <= truth <= interval[1] for _, interval in answers if interval)
            tally = ", ".join(f"{name} {verdicts.count(name)}" for name in ("helps", "no_gain", "hurts", None))
            print(f"{family.__name__}: {tally}; the interval holds {truth:.1f} in {held} of {files}", flush=True)


if __name__ == "__main__":
    main()
