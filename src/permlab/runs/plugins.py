"""Importing the user's own code.

Python imports a module only once, but one process may train or load several runs whose plug-ins share a module name,
or whose files were edited in between. So this module records which plug-ins it imported, and removes them from
`sys.modules` when they no longer match the files.
"""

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

_imported_files: dict[str, tuple[Path, int]] = {}  # each plug-in's file and its modification time, by module name
_imported_namespaces: set[str] = set()  # the folders without an __init__.py that were imported as packages


class PluginImportError(SettingError):
    """A `_target_` cannot be imported."""


def config_folder(given: str | os.PathLike[str] | None) -> Path | None:
    """Return `--config-dir` as an absolute path, or None if it was not given. Raise SettingError if it is no folder."""
    if not given:
        return None
    folder = user_path(given).resolve()
    if not folder.is_dir():
        raise SettingError(f"{given} is not a folder: check the path in --config-dir or config_dir=.")
    return folder


def code_folders(config_dir: Path | None, of_run: Iterable[str] = ()) -> list[str]:
    """Return the folders to search for the user's code: `config_dir`, a stored run's own, and the working directory."""
    return list(dict.fromkeys(str(each) for each in (config_dir, *of_run, Path.cwd()) if each))


def locate(target: str, setting: str) -> Any:
    """Import and return the object with a dotted name. `setting` names the config entry in an error message."""
    package, *attributes = target.split(".")
    # Cached bytecode is matched to its source by size and by the second, so it could hide a quick edit.
    previous = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        found: Any = importlib.import_module(package)
        for name in attributes:
            is_submodule = hasattr(found, "__path__") and not hasattr(found, name)
            found = importlib.import_module(f"{found.__name__}.{name}") if is_submodule else getattr(found, name)
        return found
    except (Exception, SystemExit) as error:
        is_missing = isinstance(error, ModuleNotFoundError) and error.name == package
        remedy = "Put its file in --config-dir or the working directory." if is_missing else "Fix the name or the code."
        raise PluginImportError(f"{setting}: cannot import {target} ({describe(error)}). {remedy}") from error
    finally:
        sys.dont_write_bytecode = previous


@contextmanager
def importing_from(folders: list[str]) -> Iterator[None]:
    """Make the modules in `folders` importable within this block, in place of earlier plug-ins of the same names."""
    importlib.invalidate_caches()
    _unload_outdated_plugins(folders)
    before = dict(sys.modules)
    start = time.time_ns()
    sys.path[:0] = folders
    try:
        yield
    finally:
        for folder in folders:
            sys.path.remove(folder)
        for name, module in dict(sys.modules).items():
            if module is before.get(name):  # not by name, since a nested block may have imported a known name anew
                continue
            file = _file_of(module)
            if isinstance(file, str) and _is_own_module(name, Path(file), folders):
                # A file that was edited within the block is recorded with an earlier time, so it counts as outdated.
                _imported_files[name] = Path(file), min(_modified_at(Path(file)), start)
            elif file is None and any(Path(folder, name).is_dir() for folder in folders):
                _imported_namespaces.add(name)


@contextmanager
def importing_anew(files: Iterable[str], since: float) -> Iterator[None]:
    """Within this block, import anew each of `files` that was modified after the Unix time `since`.

    The caller's own script may have imported such a file before it was edited, and a run must use the code that its
    fingerprint describes. The caller's modules are put back afterwards.
    """
    edited = {file for file in files if _modified_at(Path(file)) > since * 1e9}
    outdated = {}
    for name, module in dict(sys.modules).items():
        if edited and _file_of(module) in edited and name != MAIN and name not in _imported_files:
            outdated[name] = sys.modules.pop(name)
    try:
        yield
    finally:
        sys.modules.update(outdated)
        for name in outdated:
            _imported_files.pop(name, None)


def _unload_outdated_plugins(folders: list[str]) -> None:
    """If any imported plug-in differs from what `folders` hold, unload them all, since they may import each other."""
    has_changed = any(
        modified_at != _modified_at(file) or not _is_own_module(name, file, folders)
        for name, (file, modified_at) in _imported_files.items()
    )
    hides_a_module = any(module_files(name, folders) for name in _imported_namespaces)
    if has_changed or hides_a_module:
        for name in (*_imported_files, *_imported_namespaces):
            sys.modules.pop(name, None)
        _imported_files.clear()
        _imported_namespaces.clear()


def _is_own_module(name: str, file: Path, folders: list[str]) -> bool:
    """Return True if importing `name` from `folders` gives `file`, and that is not part of an installed package."""
    return module_files(name, folders)[-1:] == [file] and not is_installed(file)


def _modified_at(file: Path) -> int:
    """Return a file's modification time in nanoseconds, or 0 if it is gone."""
    return file.stat().st_mtime_ns if file.exists() else 0


def _file_of(module: Any) -> str | None:
    """Return `module.__file__` without calling the module's `__getattr__`, which may import something."""
    return getattr(module, "__dict__", {}).get("__file__")
