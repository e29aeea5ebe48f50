"""The time and memory of `permlab ask` as a file of text grows."""

import tempfile
from pathlib import Path

import numpy as np
from measuring import PERMLAB, measure

SOURCE = np.random.default_rng(0)
FREQUENCIES = 1 / np.arange(1, 20_001)  # as words have them


def line(words: np.ndarray) -> str:
    """The label says whether the first word is commoner than the last."""
    return f"{' '.join(f'w{word}' for word in words)},{int(words[0] < words[-1])}"


with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "rows.csv")
    for rows in (10_000, 40_000, 200_000):
        lengths = SOURCE.integers(5, 31, rows)
        words = SOURCE.choice(len(FREQUENCIES), lengths.sum(), p=FREQUENCIES / FREQUENCIES.sum())
        path.write_text("\n".join(["text,label", *map(line, np.split(words, lengths.cumsum()[:-1]))]))
        asking = measure([*PERMLAB, "ask", str(path)])
        sentence = next(each for each in asking.output.splitlines() if "95%" in each and "interval" in each)
        print(f"{rows:,} rows: {asking.seconds:.0f} s, {max(asking.megabytes):.0f} MB. {sentence}", flush=True)
