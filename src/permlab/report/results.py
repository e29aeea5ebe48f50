"""`permlab.read_results`, and the `Results` that it and `permlab.train` return."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from permlab.errors import PermlabError, SettingError, suggestion
from permlab.report.differences import Comparer, Difference, has_value
from permlab.report.latex import as_latex
from permlab.report.pages import render
from permlab.report.results_csv import run_rows
from permlab.report.runs import Run, is_under, read_runs
from permlab.report.scores import TestSet
from permlab.report.setups import OF_THE_TEST_SET, Setup, by_test_set, group_by, varying
from permlab.report.sweep_tables import full_table, paper_table
from permlab.report.table import Table
from permlab.report.tuning import TUNED_BY_DEFAULT, checked_tune
from permlab.runs.folder import Manifest
from permlab.runs.integrity import DamagedRunError
from permlab.runs.plan import shown
from permlab.scoring.metrics import monitored
from permlab.settings import user_path


@dataclass(frozen=True, repr=False)
class Results:
    """The runs of a sweep or a folder. It prints as a table with a line for each setup, averaged over the seeds.

    Example:
        >>> results = permlab.read_results("outputs/compare")
        >>> results.compare("pe", against="rope")
    """

    folder: Path
    records: list[Run]  # done or failed
    missing: list[str]  # the folders of runs that have no result yet
    damaged: list[DamagedRunError]  # for each result that cannot be read, with its path within the folder
    latest: Manifest | None = None
    tune: Sequence[str] = TUNED_BY_DEFAULT
    compared: str = ""  # a setting that is not tuned, whatever `tune` says

    @classmethod
    def read(cls, folder: Path, latest: Manifest | None = None) -> "Results":
        if not folder.is_dir():
            raise PermlabError(f"{folder} is not a folder: name a sweep's output_dir.")
        latest = latest or Manifest.read(folder)
        tune = latest.tune if latest and latest.tune is not None else TUNED_BY_DEFAULT
        return cls(folder, *read_runs(folder, latest), latest, tune)

    @property
    def runs(self) -> list[dict[str, Any]]:
        """Each run's result.json, done or failed."""
        return [run.on_disk.stored for run in self.records]

    @property
    def folders(self) -> list[Path]:
        """Each run's folder, in the order of `runs`, as `permlab.load` takes it."""
        return [run.folder for run in self.records]

    @property
    def scores(self) -> pd.DataFrame:
        """All test scores, with a line for each run, test length and metric. The same scores count once.

        Its columns are `test_set`, the settings that vary, `seed`, `length` (NaN for the ordinary test rows),
        `metric`, `score`, `chance`, `chosen` (whether the run has the tuned settings' best values) and `folder`.
        """
        names = varying(self.candidates)
        lines = []
        for test_set in self.test_sets:
            for line in test_set.scores.to_dict("records"):
                setup = line.pop("setup")
                line |= {"chosen": setup in test_set.grids, "folder": line.pop("run").folder}
                lines.append({"test_set": test_set.title, **_settings(setup, names), **line})
        return _frame(lines)

    def compare(
        self, name: str, against: Any, metric: str | None = None, tune: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Compare each option of a setting with a baseline, paired by seed, at each test length.

        The 95% intervals cover both the seeds and the test rows. At each length of each test set, they are corrected
        for the number of pairs.

        Args:
            name: The setting to compare, such as "pe" or "model.layers".
            against: Its value in the baseline. A setup meets the baseline that has the same other settings.
            metric: A test score, such as "f1". By default it is the monitored one.
            tune: The settings to choose on validation first. By default they are the sweep's.

        Returns:
            A DataFrame with a line for each option and test condition, the baseline included. Its columns are
            `test_set`, `name`, the other settings that vary, `length` (NaN for the ordinary test rows), `metric`,
            `score`, `difference` (the score less the baseline's), `low`, `high`, `seeds`, `finding` ("better",
            "worse", "not shown" or "baseline"), `seeds_needed`, `remark` and `against`.

        Example:
            >>> results.compare("pe", against="rope")[["pe", "difference", "low", "high", "finding"]]
        """
        results = self.tuned_by(tune).for_comparing(name, against)
        lines = []
        for test_set in results.test_sets:
            chosen = monitored(metric.removeprefix("test/"), test_set.chosen_metrics.values()) if metric else None
            if chosen and not (chosen.higher_is_better is not None and (test_set.scores.metric == chosen.name).any()):
                continue
            differences = Comparer(test_set, chosen).against(name, against)
            lines += difference_lines(test_set, differences, name, (chosen or test_set.metric).name)
        if not lines:
            known = [each for test_set in results.test_sets for each in test_set.objective.scores]
            known += [each for test_set in results.test_sets for each in test_set.chosen_metrics]
            raise SettingError(
                f"metric={metric} is no test score with a direction. These runs have {', '.join(sorted(set(known)))}."
            )
        return _frame(lines)

    def to_pandas(self) -> pd.DataFrame:
        """A line for each run, with the columns of results.csv."""
        return pd.DataFrame(run_rows(self.records, self.folder))

    def to_latex(self) -> str:
        """Each test set's main table, for the booktabs package. It fits the width of an article's page."""
        return "\n".join(as_latex(paper_table(each, Comparer(each))) for each in self.test_sets)

    def __repr__(self) -> str:
        table = self._table()
        return "\n".join([str(table), *table.notes])

    def _repr_html_(self) -> str:
        return render("notebook_table.html", table=self._table())

    def _table(self) -> Table:
        table = full_table({each: Comparer(each) for each in self.test_sets})
        failures = [f"Failed: {run.result.plan.label}: {run.result.error}" for run in self.failed]
        missing = [f"Runs with no result: {len(self.missing)}."] if self.missing else []
        return table._replace(notes=[*table.notes, *failures, *missing, *map(str, self.damaged)])

    @cached_property
    def test_sets(self) -> list[TestSet]:
        titled = by_test_set(self.records)
        return [TestSet(title, setups, self.tune, self.failed, self.compared) for title, setups in titled.items()]

    @property
    def candidates(self) -> list[Setup]:
        return [setup for test_set in self.test_sets for setup in test_set.candidates]

    @property
    def failed(self) -> list[Run]:
        return [run for run in self.records if run.result.error is not None]

    def of_latest_sweep(self) -> "Results":
        if self.latest is None:
            return self
        names = set(self.latest.folders)
        records = [run for run in self.records if run.folder.name in names and run.folder.parent == self.folder]
        return replace(self, records=records, missing=[name for name in self.missing if name in names], damaged=[])

    def tuned_by(self, tune: Any) -> "Results":
        """These results with other tuned settings, or with None, the same."""
        names = checked_tune(tune, [run.result.plan.settings for run in self.records])
        return self if names is None else replace(self, tune=names)

    def matching(self, name: str, values: list[Any]) -> "Results":
        """The runs in which a setting has one of these values. Raise SettingError for a value that none has."""
        settings = {run: run.result.plan.settings | run.settings for run in self.records}
        known = sorted({each for own in settings.values() for each in own})
        if name not in known:
            raise SettingError(f"{name} is not a setting of the runs in {self.folder}.{suggestion(name, known)}")
        for value in values:
            if not any(has_value(own, name, value) for own in settings.values()):
                present = dict.fromkeys(shown(name, own.get(name)) for own in settings.values())
                raise SettingError(f"No run has {name}={shown(name, value)}. They have {', '.join(present)}.")
        kept = [run for run in self.records if any(has_value(settings[run], name, value) for value in values)]
        return replace(self, records=kept)

    def for_comparing(self, name: str, against: Any) -> "Results":
        """These results without `name` among the tuned settings. Raise SettingError if it cannot be compared."""
        baselines = self.matching(name, [against])
        if baselines.failed == baselines.records:
            raise SettingError(f"Every run with {name}={shown(name, against)} has failed, so it is no baseline.")
        if is_under(name, [*OF_THE_TEST_SET, "seed"]):
            raise SettingError(f"{name} cannot be compared: a difference needs the same test rows and seeds.")
        results = replace(self, compared=name)
        if all(len(group_by(test_set.setups, [name])) == 1 for test_set in results.test_sets):
            raise SettingError(
                f"There is nothing to compare: on the same test rows, all runs have one value of {name}."
            )
        return results


def read_results(folder: str | os.PathLike[str]) -> Results:
    """Read all runs in a sweep's `output_dir`, and in the folders within it.

    Args:
        folder: A sweep's `output_dir`, or a folder that holds several.

    Returns:
        The runs, which print as a table.

    Example:
        >>> print(permlab.read_results("outputs/default"))
    """
    return Results.read(user_path(folder).absolute())


def difference_lines(test_set: TestSet, differences: list[Difference], name: str, metric: str) -> list[dict[str, Any]]:
    """The lines of `Results.compare`."""
    lines = []
    for each in differences:
        settings = _settings(each.setup, [name, *test_set.names, *test_set.tuned])
        line = {"test_set": test_set.title, **settings, "length": each.length, "metric": metric, **each._asdict()}
        line["against"] = each.baseline and each.baseline.label(test_set.names)
        del line["setup"], line["baseline"]
        lines.append(line)
    return lines


def _settings(setup: Setup, names: list[str]) -> dict[str, Any]:
    return {name: setup.settings.get(name) for name in names}


def _frame(lines: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame([line | {"length": line["length"] or float("nan")} for line in lines])
