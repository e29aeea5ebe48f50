"""The mean reciprocal rank of PEs beyond the training length, as Kazemnejad et al. (2023) report it."""

from typing import Any

import pandas as pd

from permlab.report.runs import is_under
from permlab.report.scores import TestSet
from permlab.report.setups import varying
from permlab.report.table import Table, number

_PE_SETTINGS = ("pe", "positions")


def ranking(test_sets: list[TestSet]) -> list[dict[str, Any]]:
    """Return the `ranking` of summary.json: a line for each PE, the best first."""
    scores = _contest_scores(test_sets)
    # A PE that met no other, as when it had another budget, must not cost the others their ranking.
    scores["rivals"] = scores.groupby("contest").pe.transform("size")
    scores = scores[scores.rivals > 1]
    scores = scores[scores.rivals == scores.pe.nunique()]

    scores["reciprocal"] = 1 / scores.groupby("contest").error.rank(method="first", na_option="bottom")
    ties = scores.groupby(["contest", "error"], dropna=False)
    scores["reciprocal"] = ties.reciprocal.transform("mean")
    lines = []
    for pe, own in scores.groupby("pe", sort=False):
        columns = own.groupby("column", sort=False).score
        means = {column: None if values.hasnans else values.mean() for column, values in columns}
        lines.append({"pe": pe, "mean_reciprocal_rank": own.reciprocal.mean(), "contests": len(own), "scores": means})
    return sorted(lines, key=lambda line: -line["mean_reciprocal_rank"])


def _contest_scores(test_sets: list[TestSet]) -> pd.DataFrame:
    """Return each PE's mean score in each contest: one test set at one longer length, with all other settings equal."""
    setups = [setup for test_set in test_sets for setup in test_set.setups]
    pe_names = ["pe", *(name for name in varying(setups) if is_under(name, _PE_SETTINGS) and name != "pe")]
    if any("version" in test_set.names for test_set in test_sets):
        pe_names.append("version")
    lines = []
    for test_set in test_sets:
        other_names = [name for name in test_set.names if not is_under(name, [*_PE_SETTINGS, "version"])]
        for (setup, metric, length), mean in test_set.means.items():
            takes_part = setup in test_set.grids and setup.value("pe") and mean.seeds > 1
            if takes_part and metric == test_set.metric.name and length > setup.training_length:
                contest = test_set.title, setup.label(other_names), length
                column = f"{test_set.metric_title}@{length}"
                lines.append((contest, setup.label(pe_names), column, mean.mean, -test_set.metric.sign * mean.mean))
    return pd.DataFrame(lines, columns=["contest", "pe", "column", "score", "error"])


def ranking_table(lines: list[dict[str, Any]]) -> Table:
    rows = [
        {"pe": line["pe"].removeprefix("pe="), "mean reciprocal rank": f"{line['mean_reciprocal_rank']:.2f}"}
        | {column: number(score) for column, score in line["scores"].items()}
        for line in lines
    ]
    note = (
        f"Means over the {lines[0]['contests']} contests that include all these PEs. A contest is one task at one "
        "longer length. Its best PE gets 1, however small its lead, the second gets 1/2, and so on. The ranks have no "
        "interval, so they do not show that one PE is better."
    )
    return Table(rows, [note])
