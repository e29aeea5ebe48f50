"""Checking that a command's `--output` would not overwrite a file that it must keep."""

from pathlib import Path

from permlab.errors import SettingError
from permlab.runs import migrate
from permlab.runs.folder import RunFolder, StoredRun, stored_plans
from permlab.runs.integrity import file_checksum
from permlab.runs.writing import OutputFile


def output_file(
    path: Path, run: StoredRun | None = None, file: Path | None = None, config_dir: Path | None = None
) -> OutputFile:
    """Return the file to write, or raise SettingError if it must not be overwritten.

    Args:
        path: The value of `--output`. It may never be one of the files in a run's folder.
        run: The run that the command uses. Its data and plug-ins are protected, as are those of the runs beside it.
        file: The command's input file.
        config_dir: The value of `--config-dir`, whose Python and YAML files are protected.
    """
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
        neighbours = stored_plans(run.path.absolute().parent).values()
        for plan in filter(None, [run.plan, *neighbours]):
            inputs += plan.input_files
        fingerprint = run.plan.fingerprint
        if file_checksum(path) in (fingerprint.data | fingerprint.plugins).values():  # it was moved after training
            inputs.append(path)
    return OutputFile(path, inputs)


def default_page(command: str) -> Path:
    """Return the page that a command writes without `--output`. It may only replace a page that permlab wrote."""
    page = Path("outputs", f"{command}.html")
    if page.is_file() and not migrate.is_page(page):
        raise SettingError(f"{page} was not written by permlab: move it, or name a page with --output.")
    return page
