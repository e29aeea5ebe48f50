"""The options that several commands share, and checking that --output overwrites nothing that must be kept."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from permlab.errors import SettingError
from permlab.report.best_run import chosen_run
from permlab.runs import migrate
from permlab.runs.folder import RunFolder, StoredRun, stored_plans
from permlab.runs.integrity import file_checksum
from permlab.runs.plugins import config_folder
from permlab.runs.writing import OutputFile
from permlab.settings import user_path
from permlab.training.trust import Trust


def given(options: Namespace, *names: str) -> dict[str, Any]:
    """Return those of the named options that the user typed, with their values."""
    values = vars(options)
    return {name: values[name] for name in names if values[name] is not None}


def file_arguments(arguments: list[str]) -> list[str]:
    """Return the arguments that name a file and not a setting. A file's name may hold an equals sign."""
    return [argument for argument in arguments if "=" not in argument or user_path(argument).is_file()]


def trust_of(options: Namespace) -> Trust:
    """Return what `--config-dir` and `--trust` allow a stored run to import."""
    return Trust(config_folder(options.config_dir), options.trust)


def best_run(path: Path) -> StoredRun:
    """Open the run in `path`, or the best run if `path` is a sweep's folder."""
    return RunFolder(chosen_run(path)).open()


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
