"""Importing the user's own code."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from permlab.errors import SettingError, describe
from permlab.runs.fingerprint import is_installed, module_files


class PluginImportError(SettingError):
    """A `_target_` that cannot be imported."""


@contextmanager
def importing_from(folders: list[str]) -> Iterator[None]:
    """Within it, modules in `folders` can be imported, even where one of that name was imported from elsewhere."""
    importlib.invalidate_caches()
    for name in {file.stem for folder in folders for file in Path(folder).glob("*")} & sys.modules.keys():
        loaded, wanted = getattr(sys.modules[name], "__file__", None), module_files(name, folders)
        foreign = name in (*sys.stdlib_module_names, "permlab", "__main__")
        if loaded and wanted and not foreign and not is_installed(Path(loaded)) and Path(loaded) != wanted[0]:
            for each in [each for each in sys.modules if each.partition(".")[0] == name]:
                del sys.modules[each]
    sys.path[:0] = folders
    try:
        yield
    finally:
        for folder in folders:
            sys.path.remove(folder)


def locate(target: str, setting: str) -> Any:
    """What a dotted name stands for."""
    # Cached bytecode goes by the second and the size, so it can hide a quick edit.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        first, *rest = target.split(".")
        found: Any = importlib.import_module(first)
        for part in rest:
            is_submodule = hasattr(found, "__path__") and not hasattr(found, part)
            found = (
                importlib.import_module(f"{found.__name__}.{part}") if is_submodule else getattr(found, part)
            )
        return found
    except (Exception, SystemExit) as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == target.partition(".")[0]
        remedy = (
            "Put its file in --config-dir or the working directory."
            if missing
            else "Mend the name or the code."
        )
        raise PluginImportError(f"{setting}: cannot import {target} ({describe(error)}). {remedy}") from error
    finally:
        sys.dont_write_bytecode = before
