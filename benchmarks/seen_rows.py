"""How well the rows that a run has seen are told from new ones, on made-up files where the truth is known."""

import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from permlab.data import DataSettings, FileTask
from permlab.data.seen_rows import LeakError, SeenRows
from permlab.data.splits.stratified import TEST

SEEDS, CASES = 20, 300
LOG = {"sequence": "case", "input": "event", "next": True}


def texts(source, cases, words, length):
    rows = [" ".join(f"w{word}" for word in row) for row in source.integers(words, size=(len(cases), length))]
    return pd.DataFrame({"case": cases, "text": rows, "label": source.choice(["a", "b"], len(cases))})


def log(source, cases, events):
    """A Markov chain in which some steps are far likelier than others."""
    steps = np.random.default_rng(events).dirichlet(np.full(events, 0.3), events)
    lines = []
    for case in cases:
        event = 0
        for _ in range(source.integers(3, 9)):
            lines.append((case, f"e{event}"))
            event = source.choice(events, p=steps[event])
    return pd.DataFrame(lines, columns=["case", "event"])


KINDS = {
    "rows that never repeat": (lambda source, cases: texts(source, cases, 100, 6), {"input": "text"}),
    "rows from a set of 27": (lambda source, cases: texts(source, cases, 3, 3), {"input": "text"}),
    "a log of 5 events": (lambda source, cases: log(source, cases, 5), LOG),
    "a log of 30 events": (lambda source, cases: log(source, cases, 30), LOG),
}


def task_of(table, path, settings):
    table.to_csv(path, index=False)
    return FileTask(path, **settings)


def main(folder):
    shares = defaultdict(list)
    for kind, (make, settings) in KINDS.items():
        for seed in range(SEEDS):
            source = np.random.default_rng(seed)
            old = make(source, np.arange(CASES))
            splits = task_of(old, folder / "old.csv", settings).splits(DataSettings(seed=seed))
            seen = SeenRows().with_run(splits.row_ids)
            new = make(source, CASES + np.arange(CASES))
            files = {
                "new": new,
                "new, with the old ids": new.assign(case=new["case"] - CASES),
                "reordered": old.sort_values("case", ascending=False, kind="stable"),
                "grown at its end": pd.concat([old, new]),
                "grown at its start": pd.concat([new, old]),
                "a third of it": old[old["case"] % 3 == 0],
                "with other ids": old.assign(case=old["case"] + CASES),
            }
            for name, table in files.items():
                task = task_of(table, folder / "other.csv", settings)
                try:
                    shares[kind, name].append((seen.subsets_of(task.row_ids(task.read(seed))) < TEST).mean())
                except LeakError:  # no row gets a score
                    shares[kind, name].append(1)
    print("The share of a file's rows that count as seen: the mean, least and greatest. A run sees 85% of its file.")
    for (kind, name), values in shares.items():
        print(f"{kind:26}{name:24}{np.mean(values):6.0%}{min(values):6.0%}{max(values):6.0%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
