"""The runs that a command's folder stands for, and the best of them."""

import glob
import sys
from pathlib import Path

from permlab.errors import SettingError
from permlab.report.runs import Run, read_runs
from permlab.report.setups import by_test_set
from permlab.runs.folder import Manifest, RunFolder
from permlab.runs.integrity import DamagedRunError
from permlab.runs.plan import digest


def _folders_at(path: Path) -> list[Path]:
    """The folders that match a path or a glob pattern, which not every shell expands."""
    matches = [path] if path.exists() else list(map(Path, sorted(glob.glob(str(path)))))
    return [each for each in matches if each.is_dir()]


def runs_at(path: Path) -> list[Run]:
    """The finished runs in a run's own folder, a sweep's, or those that a pattern matches.

    Raise DamagedRunError if a run's result cannot be read, since the others would pass for all.
    """
    runs = []
    for folder in _folders_at(path):
        if not any(folder.rglob("result.json")):
            continue
        found, _, damaged = read_runs(folder, Manifest.read(folder))
        for damage in damaged:
            if RunFolder(folder / damage.path.parent).has_trained:
                raise DamagedRunError(folder / damage.path, damage.problem)
        runs += [run for run in found if run.result.error is None]
    if not runs:
        raise SettingError(f"{path} holds no finished run, which would have a result.json. `permlab train` makes one.")
    return runs


def chosen_run(path: Path, output_dir: Path | None = None) -> Path:
    """A run's own folder, or of a sweep's folder or a pattern, the run that is best on validation.

    For a sweep that starts from this run and writes to `output_dir`, the runs that it wrote itself are passed over.
    """
    folders = _folders_at(path)
    if not folders or (len(folders) == 1 and RunFolder(folders[0]).result.exists()):
        return folders[0] if folders else path
    found = runs_at(path)
    if output_dir:
        names = {run.folder.name for run in found}
        found = [run for run in found if not (_source_name(run) in names and _lies_in(run, output_dir))] or found
    # A twin is there to be compared with, and is blind on purpose.
    test_sets = by_test_set([run for run in found if not run.settings.get("twin")] or found)
    runs = [run for setups in test_sets.values() for setup in setups for run in setup.runs]
    name_one = f"so none is the best. Name one run, such as {runs[0].folder}."
    if len({run.result.training.validation_digest for run in runs}) > 1:
        titles = list(test_sets)
        which = (
            f"on different data ({'; '.join(titles[:5])})"
            if len(titles) > 1
            else "whose validation rows differ or are not known to be the same"
        )
        raise SettingError(f"{path} holds runs {which}, {name_one}")
    if len(monitors := sorted({run.result.monitor.name for run in runs})) > 1:
        raise SettingError(f"{path} holds runs that monitor different scores ({', '.join(monitors)}), {name_one}")
    if (
        "loss" in monitors
        and len({digest(run.result.plan.config.get("loss")) for run in runs if _logs_its_loss(run)}) > 1
    ):
        raise SettingError(f"{path} holds runs that monitor different losses, {name_one}")
    best = max(runs, key=Run.validation_score)
    why = f"the best of {len(runs)} on the validation rows, by {monitors[0]}" if len(runs) > 1 else "the only run there"
    print(f"Using {best.folder}, {why}.", file=sys.stderr)
    return best.folder


def _logs_its_loss(run: Run) -> bool:
    """Where a loss is among a task's own scores, val/loss is that one, whatever the run was trained with."""
    return "loss" not in run.result.objective.scores


def _source_name(run: Run) -> str:
    return Path(run.result.plan.config.get("init_from") or "").name


def _lies_in(run: Run, folder: Path) -> bool:
    return run.folder.resolve().parent == folder.resolve()
