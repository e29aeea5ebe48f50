"""How often `order_matters` says "helps" on files whose rows were shuffled, so that order cannot help."""

import json
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from measuring import PERMLAB, measure

FILES = int(sys.argv[1]) if sys.argv[1:] else 20


def rows(source: random.Random) -> str:
    """The label follows noisily from which words a row holds, and how many."""
    lines = ["text,label"]
    for _ in range(200):
        words = source.choices("abcdefgh", k=source.randint(4, 8))
        lines.append(f"{' '.join(words)},{int(sum(word < 'e' for word in words) + source.gauss(0, 1) > 3)}")
    return "\n".join(lines)


with tempfile.TemporaryDirectory() as folder:
    paths = [Path(folder, f"{seed}.csv") for seed in range(FILES)]
    for seed, path in enumerate(paths):
        path.write_text(rows(random.Random(seed)))
    measure(
        [
            *PERMLAB,
            "train",
            "experiment=order_matters",
            f"task.path={','.join(map(str, paths))}",
            f"output_dir={folder}",
        ]
    )
    comparisons = json.loads(Path(folder, "summary.json").read_bytes())["comparisons"]
print(dict(Counter(comparison["verdict"] for comparison in comparisons)))
