"""A job is one run that a sweep has yet to train.

A sweep and its workers talk through small files in the sweep's working folder, which also works across machines.
"""

import pickle
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import NoneType

from filelock import FileLock

from permlab.runs.folder import RunFolder, varying_settings
from permlab.runs.plan import PARTS, Plan
from permlab.runs.progress import Progress
from permlab.runs.writing import write_file


@dataclass(frozen=True)
class Job:
    """All that a worker needs to train one run.

    Attributes:
        path: The job's file, in the sweep's working folder under `.sweeps`.
        plan: The run's plan.
        folder: The run's folder.
        runs_with_same_weights: The names of the other runs in the output folder that train the same weights.
        varying: The settings that vary in the output folder, each with True if its values are numbers.
    """

    path: Path
    plan: Plan
    folder: RunFolder
    runs_with_same_weights: list[str] = field(default_factory=list)
    varying: dict[str, bool] = field(default_factory=dict)

    @property
    def label(self) -> str:
        """The run's overrides, with every setting that the sweep varies."""
        return " ".join(self.plan.overrides_including(self.varying).values())

    def lock(self, name: str | None = None) -> FileLock:
        """Return the run's lock, or the lock of that name. All sweeps in the output folder share these."""
        identity = self.folder.path.name.rpartition("-")[2]
        return FileLock(self.path.parents[1] / f"{name or identity}.lock")

    @property
    def progress_path(self) -> Path:
        return self.path.parent / "progress" / self.path.name

    def write_progress(self, progress: Progress) -> None:
        with suppress(OSError):  # the outcome also comes back through the launcher
            write_file(self.progress_path, pickle.dumps(progress), durable=False)

    def read_progress(self) -> Progress | None:
        """Return the progress that the worker last wrote, or None if there is none."""
        try:
            return pickle.loads(self.progress_path.read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):  # a crashed node may leave it cut short
            return None


def jobs_for(runs: dict[RunFolder, Plan], all_plans: dict[str, Plan], working_folder: Path) -> list[Job]:
    """Return a job for each of `runs`. The jobs that can reuse another job's weights come last.

    Args:
        runs: The plan of each run to train, by its folder.
        all_plans: The plan of every run in the output folder, including those of `runs`, by the folder's name.
        working_folder: The sweep's working folder.
    """
    varying = {}
    for setting in sorted(varying_settings(all_plans.values())):
        values = [plan.settings.get(setting) for plan in all_plans.values()]
        distinct = set(map(repr, values))
        if setting in PARTS:  # None only means that a model ignores this part
            distinct.discard("None")
        if len(distinct) > 1:
            varying[setting] = all(type(value) in (int, float, NoneType) for value in values)

    names_by_weights = defaultdict(list)
    for name, plan in all_plans.items():
        if not plan.is_debug:
            names_by_weights[plan.weights].append(name)

    training: dict[str | None, Job] = {}
    reusing = []
    for index, (folder, plan) in enumerate(runs.items()):
        runs_with_same_weights = [name for name in names_by_weights[plan.weights] if name != folder.path.name]
        job = Job(working_folder / f"{index}.job", plan, folder, runs_with_same_weights, varying)
        if plan.weights in training:
            reusing.append(job)
        else:
            training[plan.weights] = job
    return [*training.values(), *reusing]
