"""Whole sweeps against baseline.py, side by side."""

import sys
from pathlib import Path

from measuring import PERMLAB, measure

BASELINE = [sys.executable, str(Path(__file__).with_name("baseline.py").absolute())]
WORK = {
    "The same 16 runs of 300 steps of 64": (["seed=0,1"], ["300", "64", "2", "2"]),
    "12 runs to the reference accuracies": (["seed=0,1,2", "mask=none"], ["630", "128", "3", "1"]),
}

for name, (overrides, arguments) in WORK.items():
    ours = measure([*PERMLAB, "train", "experiment=quickstart", "trainer.accelerator=cpu", *overrides])
    theirs = measure([*BASELINE, *arguments])
    print(
        f"{name}: permlab {ours.seconds:.1f} s, baseline {theirs.seconds:.1f} s, ratio "
        f"{theirs.seconds / ours.seconds:.2f}"
    )
print(ours.output[ours.output.index("\ntask ") :])
print(
    "The baseline's accuracies:",
    *(line for line in theirs.output.splitlines() if line.startswith(("Sorted", "Sum"))),
    sep="\n",
)
