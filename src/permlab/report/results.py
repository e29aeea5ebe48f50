"""Reading a folder of runs."""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from permlab.errors import PermlabError
from permlab.report.cells import Cell, Run, group_by, varying
from permlab.runs.manifest import Manifest
from permlab.runs.plan import digest
from permlab.runs.result import UnreadableResultError, read_result


@dataclass(frozen=True)
class Results:
    folder: Path
    runs: list[Run]  # done or failed
    missing: list[str]
    damaged: list[str]
    latest: Manifest | None

    @classmethod
    def read(cls, folder: Path, latest: Manifest | None = None) -> "Results":
        if not folder.is_dir():
            raise PermlabError(f"{folder} is not a folder: name a sweep's output_dir.")
        latest = latest or Manifest.read(folder)
        found = {file.parent for name in ("result.json", "plan.json") for file in folder.rglob(name)}
        places = [folder / name for name in (latest.folders if latest else [])] + sorted(found)
        runs, missing, damaged = [], [], []
        for place in dict.fromkeys(places):
            relative = place.relative_to(folder)
            if any(part.startswith(".") for part in relative.parts):
                continue
            try:
                runs.append(Run(place, read_result(place / "result.json")))
            except FileNotFoundError:
                missing.append(str(relative))
            except UnreadableResultError as error:
                damaged.append(str(error).replace(str(place), str(relative)))
        if not (runs or missing or damaged):
            raise PermlabError(f"{folder} holds no runs: name a sweep's output_dir.")
        return cls(folder, runs, missing, damaged, latest)

    @property
    def failed(self) -> list[Run]:
        return [run for run in self.runs if run.result["status"] == "failed"]

    def is_latest(self, run: Run) -> bool:
        return self.latest is None or run.folder.name in self.latest.folders


def cells_of(runs: list[Run]) -> list[Cell]:
    """The finished runs as cells. A copy of a run is not a further seed."""
    seeds: dict[str, dict[str, Run]] = defaultdict(dict)
    for run in runs:
        if run.result["status"] == "done":
            seeds[digest(run.settings)].setdefault(str(run.result["choices"].get("seed")).zfill(10), run)
    cells = [Cell([by_seed[seed] for seed in sorted(by_seed)]) for by_seed in seeds.values()]
    names = varying(cells)
    first_seen = {name: [cell.value(name) for cell in cells] for name in names}

    def place(cell: Cell, name: str) -> tuple[bool, Any]:
        value = cell.settings.get(name)
        numeric = isinstance(value, int | float)
        return numeric, value if numeric else -1 if value == "none" else first_seen[name].index(cell.value(name))

    return sorted(cells, key=lambda cell: [place(cell, name) for name in names])


def by_task(cells: list[Cell]) -> dict[str, list[Cell]]:
    """Cells whose scores can be compared, under a title."""
    titled: dict[str, list[Cell]] = {}
    tasks = group_by(cells, ["task", "task.path", "task.label"])
    for group in filter(None, ([cell for cell in task if cell.sign == sign] for task in tasks for sign in (1, -1))):
        title = name = group[0].value("task.path" if group[0].settings.get("task.path") else "task")
        for count in itertools.count(2):
            if titled.setdefault(title, group) is group:
                break
            title = f"{name} ({count})"
    return titled
