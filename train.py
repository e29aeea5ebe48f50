"""The same as `permlab train`. One run is shown from top to bottom in src/permlab/training/recipe.py."""

import sys

from permlab.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
