"""The time and memory of `permlab ask` as a shop's log grows, with an item for every ten events."""

import tempfile
from pathlib import Path

import numpy as np
from families_in_time import shop
from measuring import PERMLAB, measure

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "log.csv")
    for users in (10_000, 100_000):
        log = shop(np.random.default_rng(0), users, items=users, follows=0.3)
        log.to_csv(path, index=False)
        asking = measure([*PERMLAB, "ask", str(path), "task.sequence=user", "task.input=item", "task.next=true"])
        headline = next(each for each in asking.output.splitlines() if each.startswith("In NDCG"))
        size = f"{len(log):,} events of {log['item'].nunique():,} items"
        print(f"{size}: {asking.seconds:.0f} s, {max(asking.megabytes):.0f} MB. {headline[:70]}", flush=True)
