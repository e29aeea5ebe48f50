"""`python train.py` is the same as `permlab train`. To follow one run, read src/permlab/training/recipe.py."""

import sys

from permlab.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
