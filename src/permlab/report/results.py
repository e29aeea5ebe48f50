"""`permlab.read_results`, and the `Results` that it and `permlab.train` return."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from permlab.errors import PermlabError, SettingError, suggestion
from permlab.report.differences import Difference
from permlab.report.pages import render
from permlab.report.runs import Run, has_value, is_under, read_runs
from permlab.report.scores import TestSet
from permlab.report.setups import (
    TEST_SET_SETTINGS,
    TUNED_BY_DEFAULT,
    Setup,
    by_test_set,
    checked_tune,
    group_by,
    varying,
)
from permlab.report.sweep_tables import full_table, paper_table
from permlab.report.table import Table, aligned
from permlab.runs.folder import Manifest
from permlab.runs.integrity import DamagedRunError
from permlab.runs.plan import settings_of, shown
from permlab.scoring.metrics import monitored
from permlab.settings import user_path


@dataclass(frozen=True, repr=False)
class Results:
    """The runs of a sweep or a folder. It prints as a table with a line for each setup, averaged over the seeds.

    A setup is the runs that differ only in their seed. Use `compare` to test whether one is better than another.

    Attributes:
        folder: The folder that was read.
        runs: Each run's result.json as a dict, whether the run finished or failed.
        folders: Each run's folder, in the same order, for `permlab.load`.
        scores: A DataFrame with all test scores.
        missing: The folders of the runs that have no result yet.
        damaged: An error for each result that cannot be read.

    Example:
        >>> results = permlab.read_results("outputs/compare")
        >>> results.compare("pe", against="rope")
    """

    folder: Path
    records: list[Run]  # finished or failed
    missing: list[str]
    damaged: list[DamagedRunError]
    latest: Manifest | None = None  # lists the runs of the latest sweep in the folder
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
        """Each run's result.json as a dict, whether the run finished or failed."""
        return [run.on_disk.stored for run in self.records]

    @property
    def folders(self) -> list[Path]:
        """Each run's folder, in the order of `runs`, for `permlab.load`."""
        return [run.folder for run in self.records]

    @property
    def scores(self) -> pd.DataFrame:
        """All test scores, with a line for each run, test length and metric. A run that was copied counts once.

        The columns are `test_set`, the settings that vary, `seed`, `length` (NaN for the ordinary test rows),
        `metric`, `score`, `chance`, `chosen` (whether the run has the best values of the tuned settings) and `folder`.
        """
        names = varying(self.candidates)
        lines = []
        for test_set in self.test_sets:
            for line in test_set.scores.to_dict("records"):
                setup = line.pop("setup")
                line |= {"chosen": setup in test_set.grids, "folder": line.pop("run").folder}
                lines.append({"test_set": test_set.title, **setup.subset(names), **line})
        return _frame(lines)

    def compare(
        self, name: str, against: Any, metric: str | None = None, tune: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Compare each option of a setting with a baseline, paired by seed, at each test length.

        The 95% intervals cover both the seeds and the test rows. At each length of each test set, they are corrected
        for the number of pairs.

        Args:
            name: The setting to compare, such as "pe" or "model.layers".
            against: The baseline's value of it. Each setup is compared with the baseline that has its other settings.
            metric: A test score, such as "f1". By default it is the monitored one.
            tune: The settings to choose on validation first. By default they are the sweep's.

        Returns:
            A DataFrame with a line for each option and test condition, the baseline included. Its columns are
            `test_set`, `name`, the other settings that vary, `length` (NaN for the ordinary test rows), `metric`,
            `score`, `difference` (the score minus the baseline's), `low`, `high`, `seeds`, `finding` ("better",
            "worse", "not shown" or "baseline"), `seeds_needed`, `remark` and `against`.

        Example:
            >>> results.compare("pe", against="rope")[["pe", "difference", "low", "high", "finding"]]
        """
        lines = []
        known: set[str] = set()
        for test_set in self.tuned_by(tune).for_comparing(name, against).test_sets:
            known.update(test_set.objective.scores, test_set.chosen_metrics)
            chosen = test_set.metric
            if metric:
                chosen = monitored(metric.removeprefix("test/"), test_set.chosen_metrics.values())
                if chosen.higher_is_better is None or chosen.name not in set(test_set.scores.metric):
                    continue
            lines += difference_lines(test_set, test_set.against(name, against, chosen), name, chosen.name)
        if not lines:
            raise SettingError(
                f"metric={metric} is not a test score of these runs, or does not say whether higher is better. "
                f"These runs have {', '.join(sorted(known))}."
            )
        return _frame(lines)

    def to_pandas(self) -> pd.DataFrame:
        """Return a line for each run, with the columns of results.csv."""
        return pd.DataFrame(self.csv_rows())

    def to_latex(self) -> str:
        """Return each test set's main table for the booktabs package. It fits the width of an article's page."""
        return "\n".join(paper_table(test_set).to_latex() for test_set in self.test_sets)

    def __repr__(self) -> str:
        table = self._table()
        return "\n".join([str(table), *table.notes])

    def _repr_html_(self) -> str:
        return render("notebook_table.html", table=self._table())

    def _table(self) -> Table:
        table = full_table(self.test_sets)
        table.notes.extend(f"Failed: {run.result.plan.label}: {run.result.error}" for run in self.failed)
        table.notes.extend(self.unusable)
        return table

    # The remaining members serve the report, and are not part of the public API.

    @cached_property
    def test_sets(self) -> list[TestSet]:
        return [TestSet(title, setups, self.tune, self.compared) for title, setups in by_test_set(self.records).items()]

    @property
    def candidates(self) -> list[Setup]:
        return [setup for test_set in self.test_sets for setup in test_set.candidates]

    @property
    def failed(self) -> list[Run]:
        return [run for run in self.records if run.result.error is not None]

    @property
    def unusable(self) -> list[str]:
        """Sentences about the runs whose results are missing or damaged."""
        missing = [f"Runs with no result yet: {len(self.missing)}."] if self.missing else []
        return [*missing, *map(str, self.damaged)]

    def csv_rows(self) -> list[dict[str, Any]]:
        """Return the rows of results.csv, one for each run, all with the same keys."""
        return aligned([_csv_sections(run, self.folder) for run in self.records], blank=None)

    def of_latest_sweep(self) -> "Results":
        """Return only the runs of the latest sweep in the folder."""
        if self.latest is None:
            return self
        names = set(self.latest.folders)
        records = [run for run in self.records if str(run.folder.relative_to(self.folder)) in names]
        return replace(self, records=records, missing=[name for name in self.missing if name in names], damaged=[])

    def tuned_by(self, tune: Any) -> "Results":
        """Return the same runs with other settings tuned. None changes nothing."""
        names = checked_tune(tune, [run.result.plan.settings for run in self.records])
        return self if names is None else replace(self, tune=names)

    def matching(self, name: str, values: list[Any]) -> "Results":
        """Return the runs in which a setting has one of these values. Raise SettingError for a value that none has."""
        settings = {run: run.result.plan.settings | run.settings for run in self.records}
        known = sorted(set().union(*settings.values()))
        if name not in known:
            raise SettingError(f"{name} is not a setting of the runs in {self.folder}.{suggestion(name, known)}")
        kept = set()
        for value in values:
            found = {run for run in settings if has_value(settings[run], name, value)}
            if not found:
                present = dict.fromkeys(shown(name, each.get(name)) for each in settings.values())
                raise SettingError(f"No run has {name}={shown(name, value)}. They have {', '.join(present)}.")
            kept |= found
        return replace(self, records=[run for run in settings if run in kept])

    def for_comparing(self, name: str, against: Any) -> "Results":
        """Return the same runs without `name` among the tuned settings. Raise SettingError if it cannot be compared."""
        baselines = self.matching(name, [against])
        if baselines.failed == baselines.records:
            raise SettingError(f"Every run with {name}={shown(name, against)} has failed: choose another baseline.")
        if is_under(name, [*TEST_SET_SETTINGS, "seed"]):
            raise SettingError(f"{name} cannot be compared: a difference needs the same test rows and seeds.")
        results = replace(self, compared=name)
        if all(len(group_by(test_set.setups, [name])) == 1 for test_set in results.test_sets):
            raise SettingError(f"There is nothing to compare: all runs on the same test rows have the same {name}.")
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
    """Return differences in the setting `name` as the lines of `Results.compare`."""
    lines = []
    for difference in differences:
        fields = vars(difference).copy()
        setup = fields.pop("setup")
        baseline = fields.pop("baseline")
        lines.append(
            {
                "test_set": test_set.title,
                **setup.subset([name, *test_set.names, *test_set.tuned]),
                "length": fields.pop("length") or None,
                "metric": metric,
                **fields,
                "against": baseline and baseline.label(test_set.names),
            }
        )
    return lines


def _frame(lines: list[dict[str, Any]]) -> pd.DataFrame:
    """Return the lines as a DataFrame in which the ordinary test rows have the length NaN."""
    return pd.DataFrame([line | {"length": line["length"] or math.nan} for line in lines])


def _csv_sections(run: Run, folder: Path) -> list[dict[str, Any]]:
    result = run.result
    about_metrics = {
        f"{field}/{metric.name}": getattr(metric, field)
        for metric in result.chosen_metrics
        for field in ("chance", "higher_is_better")
    }
    audit = {
        f"symmetry/{field}": getattr(result.symmetry, field, None)
        for field in ("group", "decided", "architectural", "related_share")
    }
    return [
        result.choices,
        {"status": run.on_disk.stored["status"]},
        result.metrics,
        result.training.validation,
        {"chance": result.chance, "ceiling": result.ceiling},
        about_metrics,
        audit,
        settings_of(result.plan.config),
        {"version": run.settings["version"], "folder": str(run.folder.relative_to(folder)), "error": result.error},
    ]
