"""The same as `permlab train`."""

import sys

from permlab.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
