"""The time and memory of `permlab ask`, on a growing file of text and on a timed log of mixed events."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import PERMLAB, measure

SOURCE = np.random.default_rng(0)
FREQUENCIES = 1 / np.arange(1, 20_001)  # as words have them
LOG_SETTINGS = ["task.sequence=case", "task.time=time", "task.input=[event,channel,amount]"]


def texts(rows: int) -> pd.DataFrame:
    """The label says whether the first word is commoner than the last."""
    lengths = SOURCE.integers(5, 31, rows)
    words = SOURCE.choice(len(FREQUENCIES), lengths.sum(), p=FREQUENCIES / FREQUENCIES.sum())
    split = np.split(words, lengths.cumsum()[:-1])
    return pd.DataFrame(
        {
            "text": [" ".join(f"w{word}" for word in row) for row in split],
            "label": [int(row[0] < row[-1]) for row in split],
        }
    )


def log(events: int, cases: int) -> pd.DataFrame:
    """Each event is near the one before it. The label says whether a case's last event is above its first."""
    case = np.sort(SOURCE.integers(cases, size=events))
    kinds = pd.Series(SOURCE.integers(1, 5, events).cumsum() % 20)
    minutes = (
        SOURCE.integers(500_000, size=cases)[case] + pd.Series(SOURCE.integers(1, 90, events)).groupby(case).cumsum()
    )
    return pd.DataFrame(
        {
            "case": case,
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes, "min"),
            "event": "step" + kinds.astype(str),
            "channel": SOURCE.choice(["web", "phone", "shop"], events),
            "amount": SOURCE.lognormal(3, 1, events).round(2),
            "label": kinds.groupby(case).transform("last") > kinds.groupby(case).transform("first"),
        }
    )


def report(name: str, table: pd.DataFrame, *settings: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        table.to_csv(path, index=False)
        asking = measure([*PERMLAB, "ask", str(path), *settings])
    sentence = next(each for each in asking.output.splitlines() if each.startswith(("Order", "Inconclusive")))
    print(f"{name}: {asking.seconds:.0f} s, {max(asking.megabytes):.0f} MB. {sentence}", flush=True)


if __name__ == "__main__":
    for cases in (5000, 500):
        table = log(50_000, cases)
        report(f"50,000 events in {cases:,} cases, a label", table, *LOG_SETTINGS, "task.label=label")
        report(f"50,000 events in {cases:,} cases, the next event", table, *LOG_SETTINGS, "task.next=true")
    for rows in (10_000, 40_000, 200_000):
        report(f"{rows:,} texts", texts(rows))
