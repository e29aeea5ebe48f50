"""Both sides' accuracy on sets of the UCR archive, each with its own split into NAME_TRAIN.tsv and NAME_TEST.tsv."""

import argparse
from pathlib import Path

import numpy as np

import permlab

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

scores = []
for file in sorted(options.folder.rglob("*_TRAIN.tsv")):
    training, test = np.loadtxt(file), np.loadtxt(file.with_name(file.name.replace("_TRAIN", "_TEST")))
    (X, y), held_out = ((each[:, 1:], each[:, 0].astype(int)) for each in (training, test))
    answer = permlab.order_matters(X, y, test=held_out, seed=options.seed, progress=False)
    scores.append((answer.blind_score, answer.aware_score))
    print(f"{file.stem}: {answer.verdict}, {answer.blind_score:.3f} blind, {answer.aware_score:.3f} aware", flush=True)
blind, aware = np.mean(scores, axis=0)
print(f"Mean of {len(scores)}: {blind:.3f} blind, {aware:.3f} aware")
