"""The mean reciprocal rank of PEs past the training length, as Kazemnejad et al. (2023) report it."""

import statistics
from typing import Any

import pandas as pd

from permlab.report.runs import is_under
from permlab.report.scores import TestSet
from permlab.report.setups import varying
from permlab.report.table import Table, number

_OF_THE_PE = ("pe", "positions")


def ranking(test_sets: list[TestSet]) -> list[dict[str, Any]]:
    """A line for each PE, best first. A contest is a test set at a longer length, with all but the PE equal."""
    setups = [setup for test_set in test_sets for setup in test_set.setups]
    names = ["pe", *(name for name in varying(setups) if is_under(name, _OF_THE_PE) and name != "pe")]
    if any("version" in test_set.names for test_set in test_sets):
        names.append("version")
    lines = []
    for test_set in test_sets:
        others = [name for name in test_set.names if not is_under(name, [*_OF_THE_PE, "version"])]
        for (setup, metric, length), line in test_set.means.items():
            takes_part = setup in test_set.grids and setup.value("pe") and line.seeds > 1
            if takes_part and metric == test_set.metric.name and length > setup.training_length:
                contest = f"{test_set.title} {setup.label(others)} {length}"
                column = f"{test_set.title_of(metric)}@{length}"
                lines.append((contest, setup.label(names), column, line.mean, -test_set.metric.sign * line.mean))
    frame = pd.DataFrame(lines, columns=["contest", "pe", "column", "score", "error"])

    # A PE that met no other, as when it had another budget, must not cost the others their ranking.
    frame = frame[frame.groupby("contest").pe.transform("size") > 1]
    frame = frame[frame.groupby("contest").pe.transform("size") == frame.pe.nunique()]
    errors = frame.groupby("contest").error
    ranks = zip(*(errors.rank(method=end, na_option="bottom") for end in ("min", "max")), strict=True)
    frame["reciprocal"] = [statistics.fmean(1 / each for each in range(int(a), int(b) + 1)) for a, b in ranks]
    found = [
        {
            "pe": pe,
            "mean_reciprocal_rank": own.reciprocal.mean(),
            "contests": len(own),
            "scores": {
                column: None if scores.hasnans else scores.mean()
                for column, scores in own.groupby("column", sort=False).score
            },
        }
        for pe, own in frame.groupby("pe", sort=False)
    ]
    return sorted(found, key=lambda line: -line["mean_reciprocal_rank"])


def ranking_table(lines: list[dict[str, Any]]) -> Table:
    rows = [
        {"pe": line["pe"].removeprefix("pe="), "mean reciprocal rank": f"{line['mean_reciprocal_rank']:.2f}"}
        | {column: "n/a" if score is None else number(score) for column, score in line["scores"].items()}
        for line in lines
    ]
    note = (
        f"Means over the {lines[0]['contests']} contests that all these PEs took part in. A contest is one task at one "
        "longer length. Its best mean gets 1, however small the lead, the second 1/2 and so on. This is no test."
    )
    return Table(rows, [note])
