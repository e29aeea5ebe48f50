"""The kinds of ordered pattern that are looked for, and which rows have each."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from permlab.data.rows import Rows
from permlab.verdict.tokens import MOST_PLACES, occurrences_in, ordered_pairs, ranks_of

_LONGEST_RUN = 4
# For each kind: the pattern in words, and the rows that hold its tokens without it.
WORDS = {
    "before": ("{0} before {1}", "the other way round"),
    "first_before": ("the first {0} before the first {1}", "the other way round"),
    "start": ("{0} at the start", "that hold it elsewhere"),
    "end": ("{0} at the end", "that hold it elsewhere"),
    "place": ("{0} at position {place}", "that hold it elsewhere"),
    "run": ("{all} in a row", "that hold them otherwise"),
}


class Candidates(NamedTuple):
    kind: str
    has: sparse.csc_array  # (rows, patterns)
    elements: np.ndarray  # (patterns, tokens in their order)
    places: np.ndarray  # they count only for the kind "place"


def places_of(kind: str, elements: list[int], place: int | None, codes: np.ndarray) -> list[int]:
    """Where one row has a pattern. Empty if it does not."""
    if kind in ("before", "first_before"):
        earlier, later = (np.flatnonzero(codes == each).tolist() for each in elements)
        later = later[:1] if kind == "first_before" else later
        return next(([earlier[0], each] for each in later if earlier and each > earlier[0]), [])
    starts = {"start": [0], "end": [len(codes) - 1], "place": [place or 0], "run": range(len(codes))}[kind]
    found = (start for start in starts if codes[start : start + len(elements)].tolist() == elements)
    return next((list(range(start, start + len(elements))) for start in found), [])


def candidates_in(rows: Rows) -> Iterator[Candidates]:
    """All that occur in rows of one field, in the order of `WORDS`."""
    assert rows.codes is not None
    codes, every = rows.codes[:, 0].astype(np.int64), np.arange(len(rows))

    def gathered(kind: str, owners: np.ndarray, *parts: np.ndarray) -> Candidates:
        keys = np.zeros(len(owners), np.int64)
        for part in parts:  # numbered anew each time, so that they cannot overflow
            keys = ranks_of(keys * (part.max(initial=0) + 1) + part).astype(np.int64)
        examples = np.zeros(keys.max(initial=-1) + 1, np.int64)
        examples[keys] = np.arange(len(keys))
        has = sparse.csc_array((np.ones(len(keys), np.float32), (owners, keys)), (len(rows), len(examples))).sign()
        elements = np.column_stack([part[examples] for part in (parts[:1] if kind == "place" else parts)])
        return Candidates(kind, has, elements, parts[-1][examples])

    spans = occurrences_in(rows, len(rows))
    earlier, later = ordered_pairs(spans, len(rows))
    tokens = codes[rows.starts[spans.owner] + spans.first]
    overlap = spans.first[later] < spans.last[earlier]  # then each of the two stands before the other
    one, other = np.concatenate([earlier, later[overlap]]), np.concatenate([later, earlier[overlap]])
    yield gathered("before", spans.owner[one], tokens[one], tokens[other])
    if overlap.any():
        yield gathered("first_before", spans.owner[earlier], tokens[earlier], tokens[later])
    yield gathered("start", every, codes[rows.starts])
    yield gathered("end", every, codes[rows.lasts])
    near = rows.place < MOST_PLACES
    yield gathered("place", rows.owner[near], codes[near], rows.place[near])
    for size in range(2, _LONGEST_RUN + 1):
        starts = np.flatnonzero(rows.place + size <= rows.lengths[rows.owner])
        yield gathered("run", rows.owner[starts], *(codes[starts + step] for step in range(size)))
