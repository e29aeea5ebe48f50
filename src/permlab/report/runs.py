"""Read the runs in a folder, with the settings by which a report tells them apart."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Any

from permlab.errors import PermlabError
from permlab.runs.folder import Manifest, RunFolder, StoredRun
from permlab.runs.integrity import DamagedRunError
from permlab.runs.plan import digest, renamed, shown
from permlab.runs.result import Result, Symmetry
from permlab.scoring.metrics import Metric

# Runs that differ only in these belong to one setup. All but the seed add scores, and change no other score.
_NOT_PART_OF_A_SETUP = ("seed", "audit", "probe", "metrics", "task.test_lengths")


class Run:
    """A finished or failed run, as a report sees it.

    Attributes:
        on_disk: The run's stored files.
        settings: Every setting but the seed that can make its scores differ from another run's. "version" is a digest
            of its code if the folder's runs have different code, and otherwise None.
    """

    def __init__(self, on_disk: StoredRun, settings: dict[str, Any]) -> None:
        result = on_disk.result
        self.on_disk = on_disk
        self.settings = settings
        self.folder = on_disk.path
        self.result = result
        self.seed: Any = result.choices.get("seed")
        self.symmetry = result.symmetry or Symmetry()

    def validation_score(self, metric: Metric | None = None) -> tuple[float, float]:
        """Return a validation score, by default the monitored one, and the loss, signed so that higher is better."""
        metric = metric or self.result.monitor
        scores = self.result.training.validation
        score = scores.get(f"val/{metric.name}")
        loss = scores.get("val/loss") or 0
        return (float("-inf") if score is None else metric.sign * score), -loss


def read_runs(folder: Path, latest: Manifest | None) -> tuple[list[Run], list[str], list[DamagedRunError]]:
    """Read every run in `folder` and below it, those of the `latest` sweep first.

    Returns:
        The runs, the folders that have no result yet, and an error for each result that cannot be read.
    """
    found = sorted({file.parent for name in ("result.json", "plan.json") for file in folder.rglob(name)})
    planned = [folder / name for name in latest.folders] if latest else []
    stored = []
    missing = []
    damaged = []
    for path in dict.fromkeys(planned + found):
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


def _with_settings(stored: list[StoredRun], path_by_digest: dict[str, str]) -> list[Run]:
    """Work out each run's settings. Code and the definitions of metrics count only where the runs disagree on them."""
    edited_code = disagreements(code_digests(run.result) for run in stored)
    definitions = (run.plan.config.get("metrics") or {} for run in stored)
    redefined_metrics = [f"metrics.{name}" for name in disagreements(definitions)]
    runs = []
    for run in stored:
        plan = run.plan
        ignored = run.result.ignored
        # A data file that was moved or renamed is still the same file.
        paths = {path: path_by_digest.setdefault(contents, path) for path, contents in plan.fingerprint.data.items()}
        settings = {
            name: value
            for name, value in renamed(plan.settings, paths).items()
            if not is_under(name, [*_NOT_PART_OF_A_SETUP, *ignored]) or is_under(name, redefined_metrics)
        }
        settings |= dict.fromkeys(ignored)
        code = {name: digests for name, digests in code_digests(run.result).items() if name in edited_code}
        settings["version"] = digest(code)[:6] if code else None
        runs.append(Run(run, settings))
    return runs


def code_digests(result: Result) -> dict[str, Any]:
    """Return the digests of a run's code and initial weights, under names that do not change when a folder moves."""
    fingerprint = result.plan.fingerprint
    digests = defaultdict(list, {"permlab's code": [fingerprint.package]})
    for name, contents in fingerprint.plugins.items():
        path = PurePath(name)
        digests[path.parent.name if path.stem == "__init__" else path.name].append(contents)
    if fingerprint.start:
        digests[PurePath(result.plan.config["init_from"]).name].append(fingerprint.start)
    return digests


def disagreements(mappings: Iterable[dict[str, Any]]) -> list[str]:
    """Return the keys that have different values in any two of the mappings."""
    values = defaultdict(set)
    for mapping in mappings:
        for name, value in mapping.items():
            values[name].add(repr(value))
    return [name for name in values if len(values[name]) > 1]


def is_under(name: str, sections: Iterable[str]) -> bool:
    """Return True if a setting is one of `sections`, or is inside one, as optimizer.lr is inside optimizer."""
    return f"{name}.".startswith(tuple(f"{section}." for section in sections))


def has_value(settings: dict[str, Any], name: str, value: Any) -> bool:
    """Return True if a setting has the value that a user typed. Paths are compared by their file names."""
    actual = settings.get(name)
    return actual == value or shown(name, actual) == shown(name, value)
