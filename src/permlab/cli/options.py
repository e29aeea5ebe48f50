"""Reading the options that several commands share."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from permlab.report.best_run import chosen_run
from permlab.runs.folder import RunFolder, StoredRun
from permlab.runs.plugins import config_folder
from permlab.settings import user_path
from permlab.training.trust import Trust


def given(options: Namespace, *names: str) -> dict[str, Any]:
    """Return those of the named options that the user typed, with their values."""
    values = vars(options)
    return {name: values[name] for name in names if values[name] is not None}


def files_among(words: list[str]) -> list[str]:
    """Return the arguments that name a file and not a setting. A file's name may hold an equals sign."""
    return [word for word in words if "=" not in word or user_path(word).is_file()]


def trust_of(options: Namespace) -> Trust:
    """Return what `--config-dir` and `--trust` allow a stored run to import."""
    return Trust(config_folder(options.config_dir), options.trust)


def best_run(path: Path) -> StoredRun:
    """Open the run in `path`, or the best run if `path` is a sweep's folder."""
    return RunFolder(chosen_run(path)).open()
