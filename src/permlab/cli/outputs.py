"""Where a command's `--output` may go."""

from pathlib import Path

from permlab.errors import SettingError
from permlab.runs import migrate
from permlab.runs.folder import RunFolder, StoredRun, stored_plans
from permlab.runs.integrity import file_checksum
from permlab.runs.writing import OutputFile


def output_file(
    path: Path, run: StoredRun | None = None, file: Path | None = None, config_dir: Path | None = None
) -> OutputFile:
    """Raise SettingError if `path` is the command's input `file`, a file of any run, or the data or code of `run`."""
    inputs = [file] if file else []
    if not path.is_file():
        return OutputFile(path, inputs)
    folder = RunFolder(path.resolve().parent)
    if folder.stored_plan():
        inputs += folder.files
    if config_dir and path.suffix in (".py", ".yaml"):
        inputs.append(config_dir)
    if run:
        inputs += run.folder.files
        plans = [run.plan, *filter(None, stored_plans(run.path.absolute().parent).values())]
        inputs += [each for plan in plans for each in plan.input_files]
        known = {*run.plan.fingerprint.data.values(), *run.plan.fingerprint.plugins.values()}
        if file_checksum(path) in known:  # it has moved since training
            inputs.append(path)
    return OutputFile(path, inputs)


def default_page(command: str) -> Path:
    """The page that a command writes without `--output`. Since the user did not name it, it must be permlab's."""
    page = Path("outputs", f"{command}.html")
    if page.is_file() and not migrate.is_page(page):
        raise SettingError(f"{page} was not written by permlab: move it, or name a page with --output.")
    return page
