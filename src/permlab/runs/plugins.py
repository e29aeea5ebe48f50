"""Importing the user's own code."""

import importlib
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from permlab.errors import SettingError, describe
from permlab.runs.fingerprint import MAIN, module_files
from permlab.runs.plan import is_installed
from permlab.settings import user_path


class PluginImportError(SettingError):
    """A `_target_` that cannot be imported."""


# The modules that were imported as plug-ins, with their files' stamps. Python would never read them again.
_imported: dict[str, tuple[Path, int | None]] = {}
_plain_folders: set[str] = set()  # that were imported as namespace packages


def config_folder(given: str | os.PathLike[str] | None) -> Path | None:
    """The folder of the user's own options and code, as an absolute path."""
    if not given:
        return None
    folder = user_path(given).resolve()
    if not folder.is_dir():
        raise SettingError(f"{given} is not a folder: check the path in --config-dir or config_dir=.")
    return folder


def code_folders(config_dir: Path | None, of_run: Iterable[str] = ()) -> list[str]:
    """Where the user's code is looked for, in this order."""
    return list(dict.fromkeys(str(each) for each in (config_dir, *of_run, Path.cwd()) if each))


def _stamp(file: Path) -> int | None:
    return file.stat().st_mtime_ns if file.exists() else None


def _comes_from(name: str, file: Path, folders: list[str]) -> bool:
    return module_files(name, folders)[-1:] == [file] and not is_installed(file)


def _forget_outdated(folders: list[str]) -> None:
    has_changed = any(
        stamp != _stamp(file) or not _comes_from(name, file, folders) for name, (file, stamp) in _imported.items()
    )
    hides_a_module = any(module_files(name, folders) for name in _plain_folders)
    if has_changed or hides_a_module:
        for name in (*_imported, *_plain_folders):
            sys.modules.pop(name, None)
        _imported.clear()
        _plain_folders.clear()


@contextmanager
def importing_from(folders: list[str]) -> Iterator[None]:
    """Within it, the modules in `folders` can be imported, and not an earlier run's modules of the same name."""
    importlib.invalidate_caches()
    _forget_outdated(folders)
    before = dict(sys.modules)
    start = time.time_ns()
    sys.path[:0] = folders
    try:
        yield
    finally:
        for folder in folders:
            sys.path.remove(folder)
        # By identity, since a nested call may have imported a known name anew.
        for name in [name for name, module in dict(sys.modules).items() if module is not before.get(name)]:
            file = _file_of(sys.modules[name])
            if isinstance(file, str) and _comes_from(name, Path(file), folders):
                stamp = _stamp(Path(file)) or start
                _imported[name] = Path(file), min(stamp, start)  # one that was edited meanwhile is outdated
            elif file is None and any(Path(folder, name).is_dir() for folder in folders):
                _plain_folders.add(name)


@contextmanager
def as_on_disk(files: Iterable[str], since: float) -> Iterator[None]:
    """Within it, those of `files` that were written after the time `since` are imported anew.

    The caller may have imported them before they were edited, and a run must be of the code that its digests name.
    """
    edited = {file for file in files if (_stamp(Path(file)) or 0) > since * 1e9}
    modules = list(sys.modules.items()) if edited else []
    outdated = {
        name: each for name, each in modules if name != MAIN and _file_of(each) in edited and name not in _imported
    }
    for name in outdated:
        del sys.modules[name]
    try:
        yield
    finally:
        sys.modules.update(outdated)
        for name in outdated:
            _imported.pop(name, None)


def _file_of(module: Any) -> str | None:
    """Without asking the module, since a lazy one would import something."""
    return getattr(module, "__dict__", {}).get("__file__")


def locate(target: str, setting: str) -> Any:
    """What a dotted name stands for."""
    # Cached bytecode goes by the second and the size, so it can hide a quick edit.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        first, *rest = target.split(".")
        found: Any = importlib.import_module(first)
        for part in rest:
            is_submodule = hasattr(found, "__path__") and not hasattr(found, part)
            found = importlib.import_module(f"{found.__name__}.{part}") if is_submodule else getattr(found, part)
        return found
    except (Exception, SystemExit) as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == target.partition(".")[0]
        remedy = "Put its file in --config-dir or the working directory." if missing else "Mend the name or the code."
        raise PluginImportError(f"{setting}: cannot import {target} ({describe(error)}). {remedy}") from error
    finally:
        sys.dont_write_bytecode = before
