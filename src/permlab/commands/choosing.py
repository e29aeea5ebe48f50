"""The run that a command's folder stands for."""

import glob
import sys
from pathlib import Path

from permlab.errors import SettingError
from permlab.report.results import Results, by_test_set, cells_of
from permlab.runs.folder import RunFolder


def folders_at(path: Path) -> list[Path]:
    """Not every shell expands a pattern."""
    matches = [path] if path.exists() else list(map(Path, sorted(glob.glob(str(path)))))
    return [each for each in matches if each.is_dir()]


def chosen_run(path: Path) -> Path:
    """A run's own folder, or of a sweep's folder or a pattern, the run that is best on validation."""
    folders = folders_at(path)
    if not folders or (len(folders) == 1 and RunFolder(folders[0]).result.exists()):
        return folders[0] if folders else path
    found = [run for folder in folders if any(folder.rglob("result.json")) for run in Results.read(folder).records]
    # A twin is there to be compared with, and is blind on purpose.
    cells = cells_of([run for run in found if not run.settings.get("twin")] or found)
    if not cells:
        raise SettingError(f"{path} holds no finished run. `permlab train` makes one; `permlab ask` keeps no model.")
    rivals = list(by_test_set(cells))
    if len(rivals) > 1:
        raise SettingError(
            f"{path} holds runs on different data ({'; '.join(rivals[:5])}), so none is the best. Name one run, such "
            f"as {cells[0].runs[0].folder}."
        )
    runs = [run for cell in cells for run in cell.runs]
    best = max(runs, key=lambda run: run.validation_merit)
    why = f"the best of {len(runs)} on the validation rows" if len(runs) > 1 else "the only run there"
    print(f"Using {best.folder}, {why}.", file=sys.stderr)
    return best.folder
