"""Find the runs that a command's folder argument refers to, and the best of them."""

import glob
import sys
from pathlib import Path

from permlab.errors import SettingError
from permlab.report.runs import Run, read_runs
from permlab.report.setups import by_test_set
from permlab.runs.folder import Manifest, RunFolder
from permlab.runs.integrity import DamagedRunError
from permlab.runs.plan import digest


def runs_at(path: Path) -> list[Run]:
    """Return the finished runs in a run's folder, in a sweep's folder, or in the folders that match a glob pattern.

    Raise DamagedRunError if a trained run's result cannot be read, since the other runs would be mistaken for all.
    """
    runs = []
    for folder in _matching_folders(path):
        if not any(folder.rglob("result.json")):
            continue
        found, _, damaged = read_runs(folder, Manifest.read(folder))
        for error in damaged:
            file = folder / error.path
            if RunFolder(file.parent).has_trained:
                raise DamagedRunError(file, error.problem)
        runs += [run for run in found if run.result.error is None]
    if not runs:
        raise SettingError(f"{path} holds no finished run. Name a folder that `permlab train` has written.")
    return runs


def chosen_run(path: Path, output_dir: Path | None = None) -> Path:
    """Return `path` if it is one run's folder, and otherwise the folder of its run that is best on validation.

    `output_dir` is that of a sweep which starts from the chosen run. The runs that this sweep wrote are passed over.
    """
    folders = _matching_folders(path)
    if not folders:
        return path
    if len(folders) == 1 and RunFolder(folders[0]).result.exists():
        return folders[0]
    found = runs_at(path)
    if output_dir:
        names = {run.folder.name for run in found}
        found = [run for run in found if not _continues_one_of(run, names, output_dir)] or found
    # A twin is blind on purpose, and is only there for comparison.
    test_sets = by_test_set([run for run in found if not run.settings.get("twin")] or found)
    runs = [run for setups in test_sets.values() for setup in setups for run in setup.runs]
    reason = _why_not_comparable(runs, list(test_sets))
    if reason:
        raise SettingError(f"{path} holds runs {reason}, so none is the best. Name one run, such as {runs[0].folder}.")
    best = max(runs, key=Run.validation_score)
    why = f"the best of {len(runs)} by validation {best.result.monitor.name}" if len(runs) > 1 else "the only run there"
    print(f"Using {best.folder}, {why}.", file=sys.stderr)
    return best.folder


def _matching_folders(path: Path) -> list[Path]:
    """Return the folders that match a path or a glob pattern, which not every shell expands."""
    matches = [path] if path.exists() else map(Path, sorted(glob.glob(str(path))))
    return list(filter(Path.is_dir, matches))


def _continues_one_of(run: Run, names: set[str], output_dir: Path) -> bool:
    """Return True if a run is in `output_dir`, and started from the weights in a folder with one of these names."""
    source = Path(run.result.plan.config.get("init_from") or "")
    return source.name in names and run.folder.resolve().parent == output_dir.resolve()


def _why_not_comparable(runs: list[Run], test_sets: list[str]) -> str:
    """Say why the runs' validation scores cannot be compared, or return "" if they can."""
    results = [run.result for run in runs]
    if len({result.training.validation_digest for result in results}) > 1:
        if len(test_sets) > 1:
            return f"on different data ({'; '.join(test_sets[:5])})"
        return "whose validation rows differ or are not known to be the same"
    monitors = sorted({result.monitor.name for result in results})
    if len(monitors) > 1:
        return f"that monitor different scores ({', '.join(monitors)})"
    # If the loss is one of a task's own scores, val/loss is that score, whichever loss the run was trained with.
    losses = {digest(result.plan.config.get("loss")) for result in results if "loss" not in result.objective.scores}
    if "loss" in monitors and len(losses) > 1:
        return "that monitor different losses"
    return ""
