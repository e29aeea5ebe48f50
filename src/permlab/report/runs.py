"""Reading the runs in a folder."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from permlab.errors import PermlabError
from permlab.runs.folder import Manifest, RunFolder, StoredRun
from permlab.runs.integrity import DamagedRunError
from permlab.runs.plan import digest, renamed
from permlab.runs.result import Result, Symmetry
from permlab.scoring.metrics import Metric

# These add scores to a run, and leave its other scores as they are.
_MORE_SCORES = ("audit", "probe", "metrics", "task.test_lengths")


@dataclass(frozen=True, eq=False)
class Run:
    """A finished or failed run of a report."""

    on_disk: StoredRun
    settings: dict[str, Any]  # all that can make its scores differ from another run's, except the seed

    @property
    def folder(self) -> Path:
        return self.on_disk.path

    @property
    def result(self) -> Result:
        return self.on_disk.result

    @property
    def seed(self) -> Any:
        return self.result.choices.get("seed")

    @property
    def symmetry(self) -> Symmetry:
        return self.result.symmetry or Symmetry()

    def validation_score(self, metric: Metric | None = None) -> tuple[float, float]:
        """The score, by default the monitored one, and then the loss. Both have the sign at which higher is better."""
        metric = metric or self.result.monitor
        scores = self.result.training.validation
        score = scores.get(f"val/{metric.name}")
        return (-float("inf") if score is None else metric.sign * score), -(scores.get("val/loss") or 0)


def read_runs(folder: Path, latest: Manifest | None) -> tuple[list[Run], list[str], list[DamagedRunError]]:
    """Return the runs in a folder and below it, the folders that have no result yet, and the unreadable results."""
    found = {file.parent for name in ("result.json", "plan.json") for file in folder.rglob(name)}
    paths = [folder / name for name in (latest.folders if latest else [])] + sorted(found)
    stored, missing, damaged = [], [], []
    for path in dict.fromkeys(paths):
        relative = path.relative_to(folder)
        if any(part.startswith(".") for part in relative.parts):
            continue
        try:
            stored.append(RunFolder(path).read())
        except FileNotFoundError:
            missing.append(str(relative))
        except DamagedRunError as error:
            damaged.append(DamagedRunError(relative / error.path.name, error.problem))
    # Other tools write files called result.json and plan.json too.
    if not (stored or latest or any(RunFolder(path).stored_plan() for path in found)):
        detail = f" {damaged[0]}" if damaged else ""
        raise PermlabError(f"{folder} holds no runs: name a sweep's output_dir.{detail}")
    return _with_settings(stored, dict(latest.data) if latest else {}), missing, damaged


def _with_settings(stored: list[StoredRun], path_of_data: dict[str, str]) -> list[Run]:
    """Code, and a metric's definition, count as settings only where the runs disagree on them."""
    edited = disagreements(code_of(run.result) for run in stored)
    redefined = [f"metrics.{name}" for name in disagreements(run.plan.config.get("metrics") or {} for run in stored)]
    runs = []
    for run in stored:
        # A data file that was moved or renamed is still one file.
        paths = {path: path_of_data.setdefault(each, path) for path, each in run.plan.fingerprint.data.items()}
        left_out = ["seed", *_MORE_SCORES, *run.result.ignored]
        settings = {
            name: value
            for name, value in renamed(run.plan.settings, paths).items()
            if not is_under(name, left_out) or is_under(name, redefined)
        }
        code = {name: each for name, each in code_of(run.result).items() if name in edited}
        version = digest(code)[:6] if code else None
        runs.append(Run(run, settings | dict.fromkeys(run.result.ignored) | {"version": version}))
    return runs


def code_of(result: Result) -> dict[str, Any]:
    """Digests of a run's code and first weights, under names that stay when a folder moves."""
    fingerprint = result.plan.fingerprint
    digests = defaultdict(list, {"permlab's code": [fingerprint.package]})
    for name, each in fingerprint.plugins.items():
        path = PurePath(name)
        digests[path.parent.name if path.stem == "__init__" else path.name].append(each)
    if fingerprint.start:
        digests[PurePath(result.plan.config["init_from"]).name].append(fingerprint.start)
    return digests


def disagreements(mappings: Iterable[dict[str, Any]]) -> list[str]:
    """The keys that have different values in two of the mappings."""
    values = defaultdict(set)
    for mapping in mappings:
        for name, value in mapping.items():
            values[name].add(repr(value))
    return [name for name in values if len(values[name]) > 1]


def is_under(name: str, sections: Iterable[str]) -> bool:
    """Return True if a setting is one of `sections`, or lies in one, as optimizer.lr does in optimizer."""
    return f"{name}.".startswith(tuple(f"{section}." for section in sections))
