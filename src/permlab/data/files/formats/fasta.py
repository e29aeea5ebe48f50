"""FASTA: a line with > and a name, then that sequence's letters on any number of lines."""

import re

import pandas as pd

from permlab.data.files.frames import Source, frame_of_columns
from permlab.data.lines import ContentError, check_size

# A table may start with > too, as in the label >50K, but then its next line holds a delimiter or a digit.
_START = re.compile(r"(\s*[;#].*\n)*+\s*>.*\n(\s*[>;].*\n)*+\s*[A-Za-z*.-]+ *(\n|$)")
_SUFFIXES = {".fa", ".fasta", ".fna", ".faa", ".fas", ".ffn"}
_NO_LETTER = re.compile(r"[^A-Za-z*.?-]")


def is_fasta(suffix: str, head: str) -> bool:
    return bool(_START.match(head) or (suffix in _SUFFIXES and re.search(r"(?m)^>", head)))


def read_fasta(text: str) -> pd.DataFrame:
    """Lower case only marks repeats, so it is folded."""
    names: dict[int, str] = {}  # by their lines
    pieces: list[list[str]] = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.startswith(">"):
            names[number] = line[1:].strip()
            pieces.append([])
            check_size(len(names))
        elif line and line[0] not in ";#":
            letters = "".join(line.split())
            if not pieces:
                raise ContentError("it comes before any line with > and a name. Add one above it.", number)
            if wrong := _NO_LETTER.search(letters):
                raise ContentError(f"{wrong[0]!r} is no letter of a sequence. Mend or remove it.", number)
            pieces[-1].append(letters.upper())
    defaults = {"input": ["sequence"], "tokens": "chars"}
    source = Source(["sequence", "name"], "FASTA", row_names="name", defaults=defaults)
    return frame_of_columns([map("".join, pieces), names.values()], list(names), source)
