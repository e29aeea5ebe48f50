"""How a sweep and its jobs talk: through small files, which works across processes and machines same_weights."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from types import NoneType

from filelock import FileLock

from permlab.runs.folder import RunFolder, varying_settings
from permlab.runs.plan import PARTS, Plan
from permlab.runs.writing import as_json, write_file


@dataclass
class Progress:
    share: float = 0.0  # from 0 to 1
    notes: list[str] = field(default_factory=list)
    outcome: str | None = None  # the score or the error, once the run has ended
    failed: bool = False
    passed_over: bool = False  # since another sweep is at it
    traceback: str = ""  # of an error in a plug-in, from where its code starts


@dataclass(frozen=True)
class Job:
    """One run's entry in the working folder of a sweep."""

    path: Path
    plan: Plan
    folder: RunFolder
    same_weights: list[str] = field(
        default_factory=list
    )  # the other runs in its folder that have, or will have, the same weights
    varying: dict[str, bool] = field(
        default_factory=dict
    )  # the settings that vary in its folder, and whether as numbers

    @classmethod
    def read(cls, path: Path) -> "Job":
        data = json.loads(path.read_bytes())
        return cls(
            path, Plan.from_json(data["plan"]), RunFolder(Path(data["folder"])), data["same_weights"], data["varying"]
        )

    def write(self) -> None:
        stored = {
            "plan": asdict(self.plan),
            "folder": str(self.folder.path),
            "same_weights": self.same_weights,
            "varying": self.varying,
        }
        write_file(self.path, as_json(stored), durable=False)

    def lock(self, name: str | None = None) -> FileLock:
        """The run's own, or another that the sweeps in its folder share."""
        return FileLock(self.path.parents[1] / f"{name or self.folder.path.name.rpartition('-')[2]}.lock")

    @property
    def progress_path(self) -> Path:
        return self.path.parent / "progress" / self.path.name

    def post(self, progress: Progress) -> None:
        with suppress(OSError):  # the outcome also comes back through the launcher
            write_file(self.progress_path, as_json(asdict(progress)), durable=False)

    def progress(self) -> Progress | None:
        try:
            return Progress(**json.loads(self.progress_path.read_bytes()))
        except (OSError, ValueError):
            return None


def jobs_for(runs: list[tuple[Plan, RunFolder]], runs_in_folder: dict[str, Plan], working_folder: Path) -> list[Job]:
    """A job for each of `runs`. Those that can take over another's weights come last."""
    plans, by_weights = list(runs_in_folder.values()), defaultdict(list)
    values = {name: [plan.settings.get(name) for plan in plans] for name in sorted(varying_settings(plans))}
    varying = {
        name: all(type(value) in (int, float, NoneType) for value in each)
        for name, each in values.items()
        if len(set(map(repr, each)) - ({"None"} if name in PARTS else set())) > 1  # a part may just not apply
    }
    for name, plan in runs_in_folder.items():
        by_weights[plan.weights].append(name)
    jobs = []
    for index, (plan, folder) in enumerate(runs):
        same_weights = [name for name in by_weights[plan.weights] if name != folder.path.name and not plan.is_debug]
        jobs.append(Job(working_folder / f"{index}.json", plan, folder, same_weights, varying))
    first_of_its_weights = {job.plan.weights: job.path for job in reversed(jobs)}
    return sorted(jobs, key=lambda job: job.path != first_of_its_weights[job.plan.weights])
