"""Reading and splitting files of 100,000 and 1,000,000 rows."""

import json
import random
import sys
import tempfile
from pathlib import Path

from measuring import measure

SOURCE = random.Random(0)
WORDS = [f"word{index}" for index in range(5000)]
KINDS = {
    "CSV, 5 to 30 words": (
        "text,label",
        lambda label: f"{' '.join(SOURCE.choices(WORDS, k=SOURCE.randint(5, 30)))},{label}",
    ),
    "CSV, 20 reals": ("", lambda label: f"{','.join(f'{SOURCE.random():.5f}' for _ in range(20))},{label}"),
    "JSON Lines, 20 ids": ("", lambda label: json.dumps({"ids": SOURCE.choices(range(50), k=20), "label": label})),
}
READ = "import sys; from permlab.data import *; FileTask(sys.argv[1], label=-1).splits(DataSettings())"

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "rows")
    for name, (header, row) in KINDS.items():
        for rows in (100_000, 1_000_000):
            path.write_text("\n".join([header, *(row(index % 3) for index in range(rows))]))
            reading = measure([sys.executable, "-c", READ, str(path)])
            print(f"{name}, {rows:,} rows: {reading.seconds:.1f} s, {max(reading.megabytes):.0f} MB")
