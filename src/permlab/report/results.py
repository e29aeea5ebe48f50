"""Reading a folder of runs."""

import itertools
import os
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from permlab.errors import PermlabError
from permlab.packaged import user_path
from permlab.report.cells import OF_A_TASK, Cell, Run, group_by, varying
from permlab.report.results_csv import run_rows
from permlab.report.results_table import Table, table_of
from permlab.runs.folder import Manifest, RunFolder
from permlab.runs.integrity import DamagedRunError
from permlab.runs.plan import digest

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, repr=False)
class Results:
    """The runs of a sweep or a folder. It prints as a table with a row for each setting, averaged over seeds."""

    folder: Path
    records: list[Run]  # done or failed
    missing: list[str]  # the folders of runs that have no result yet
    damaged: list[DamagedRunError]  # for each result that cannot be read, with its path within the folder
    latest: Manifest | None

    @classmethod
    def read(cls, folder: Path, latest: Manifest | None = None) -> "Results":
        if not folder.is_dir():
            raise PermlabError(f"{folder} is not a folder: name a sweep's output_dir.")
        latest = latest or Manifest.read(folder)
        found = {file.parent for name in ("result.json", "plan.json") for file in folder.rglob(name)}
        places = [folder / name for name in (latest.folders if latest else [])] + sorted(found)
        path_of = dict(latest.data) if latest else {}  # a file that was moved or renamed is still one file
        runs, missing, damaged = [], [], []
        for place in dict.fromkeys(places):
            relative = place.relative_to(folder)
            if any(part.startswith(".") for part in relative.parts):
                continue
            try:
                run = RunFolder(place).read()
            except FileNotFoundError:
                missing.append(str(relative))
            except DamagedRunError as error:
                damaged.append(DamagedRunError(relative / error.path.name, error.problem))
            else:
                paths = {path: path_of.setdefault(each, path) for path, each in run.plan.fingerprint.data.items()}
                runs.append(Run(run, paths))
        # Other tools write files called result.json and plan.json too.
        if not (runs or latest or any(RunFolder(place).stored_plan() for place in found)):
            detail = f" {damaged[0]}" if damaged else ""
            raise PermlabError(f"{folder} holds no runs: name a sweep's output_dir.{detail}")
        return cls(folder, runs, missing, damaged, latest)

    @property
    def runs(self) -> list[dict[str, Any]]:
        """Each run's result.json, done or failed."""
        return [run.on_disk.stored for run in self.records]

    @property
    def folders(self) -> list[Path]:
        """Each run's folder, in the order of `runs`, as `permlab.load` takes it."""
        return [run.folder for run in self.records]

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each run, with the columns of results.csv."""
        import pandas

        return pandas.DataFrame(run_rows(self.records, self.folder))

    def to_latex(self) -> str:
        """The table as a `tabular` for the booktabs package."""
        return self._table().to_latex()

    def __repr__(self) -> str:
        table = self._table()
        return "\n".join([str(table), *table.footnotes])

    def _repr_html_(self) -> str:
        return self._table().to_html()

    def _table(self) -> Table:
        table = table_of(self.cells) if self.cells else Table(["no finished runs"], [], [])
        failures = [f"Failed: {run.result.plan.label}: {run.result.error}" for run in self.failed]
        missing = [f"Runs with no result: {len(self.missing)}."] if self.missing else []
        return table._replace(footnotes=[*table.footnotes, *failures, *missing, *map(str, self.damaged)])

    @cached_property
    def cells(self) -> list[Cell]:
        return cells_of(self.records)

    @property
    def failed(self) -> list[Run]:
        return [run for run in self.records if run.result.error is not None]

    def of_latest_sweep(self) -> "Results":
        if self.latest is None:
            return self
        names = set(self.latest.folders)
        records = [run for run in self.records if run.folder.name in names and run.folder.parent == self.folder]
        return replace(self, records=records, missing=[name for name in self.missing if name in names], damaged=[])


def read_results(folder: str | os.PathLike[str]) -> Results:
    """All runs in a sweep's `output_dir`, and in the folders within it."""
    return Results.read(user_path(folder).absolute())


def cells_of(runs: list[Run]) -> list[Cell]:
    """The finished runs as cells. A copy of a run is not a further seed."""
    seeds: dict[str, dict[str, Run]] = defaultdict(dict)
    for run in runs:
        if run.result.error is None:
            seeds[digest(run.settings)].setdefault(str(run.choices.get("seed")).zfill(10), run)
    cells = [Cell([by_seed[seed] for seed in sorted(by_seed)]) for by_seed in seeds.values()]
    names = varying(cells)
    first_seen = {name: [cell.value(name) for cell in cells] for name in names}

    def place(cell: Cell, name: str) -> tuple[bool, Any]:
        value = cell.settings.get(name)
        numeric = isinstance(value, int | float)
        return numeric, value if numeric else -1 if value == "none" else first_seen[name].index(cell.value(name))

    return sorted(cells, key=lambda cell: [place(cell, name) for name in names])


def by_task(cells: list[Cell]) -> dict[str, list[Cell]]:
    """Cells whose scores can be compared, under the task's name or its file's, and what tells namesakes apart."""
    namesakes: dict[str, list[list[Cell]]] = defaultdict(list)
    for task in group_by(cells, OF_A_TASK):
        for metric in dict.fromkeys(cell.metric_name for cell in task):
            name = task[0].value("task.path" if task[0].settings.get("task.path") else "task")
            namesakes[name].append([cell for cell in task if cell.metric_name == metric])

    titled = {}
    for name, groups in namesakes.items():
        words = [
            [
                *(f"{key}={cell.settings.get(key)}" for key in OF_A_TASK),
                f"in {cell.metric_name}",
            ]
            for cell, *_ in groups
        ]
        differs = [len(set(column)) > 1 for column in zip(*words, strict=True)]
        for group, own in zip(groups, words, strict=True):
            titled[" ".join([name, *itertools.compress(own, differs)])] = group
    return titled


def by_test_rows(cells: list[Cell]) -> dict[str, list[Cell]]:
    """A task's cells that were scored on the same rows, under the settings that tell those apart."""
    names = [name for name in varying(cells) if name.startswith("task.") or name in ("data.seed", "data.test_rows")]
    found = {}
    for group in group_by(cells, names):
        # `init_from` may move rows to training. A run that does not say which rows it tested is taken to agree.
        usual = next(filter(None, (cell.runs[0].result.training.test_digest for cell in group)), None)
        keys = [(cell.runs[0].data_version, cell.runs[0].result.training.test_digest or usual) for cell in group]
        versions = list(dict.fromkeys(keys))
        for count, version in enumerate(versions, 1):
            which = f"(version {count})" if len(versions) > 1 else ""
            where = f"{group[0].label(names)} {which}".strip()
            found[where] = [cell for cell, key in zip(group, keys, strict=True) if key == version]
    return found


def by_test_set(cells: list[Cell]) -> dict[str, list[Cell]]:
    """Cells of any tasks that were scored on the same rows, under a title that names those rows."""
    return {
        f"{title} {where}".strip(): group
        for title, task in by_task(cells).items()
        for where, group in by_test_rows(task).items()
    }
